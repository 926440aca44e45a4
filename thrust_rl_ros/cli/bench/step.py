"""`thrust-rl bench step`: how fast a policy runs, beside its bare network."""

import argparse
from typing import Any

from thrust_rl_ros.cli.common import Outcome, Table, add_device, add_subcommand, count, progress, seed
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

_ROUNDS = 15


def register(benchmarks: Any) -> None:
    """Add the benchmark."""
    step = add_subcommand(benchmarks, "step", "time Controller.step beside the bare network", "bench step", _step)
    networks = step.add_mutually_exclusive_group()
    advice = "a policy file; default: a 29-joint humanoid, 480-512-256-128-29, random weights"
    networks.add_argument("--policy", type=expand_path, help=advice)
    advice = "time humanoids of 20 thousand to 20 million weights; the default with --device cuda"
    networks.add_argument("--sizes", action="store_true", help=advice)
    add_rounds(step, _ROUNDS, str(_ROUNDS))


def add_rounds(parser: argparse.ArgumentParser, default: int | None, default_in_words: str) -> None:
    """Add the flags of a benchmark whose sides take turns to run a network."""
    advice = f"how often the sides alternate; default: {default_in_words}"
    parser.add_argument("--rounds", type=count, default=default, metavar="N", help=advice)
    parser.add_argument("--seed", type=seed, default=0, metavar="N", help="seed of all inputs; default: 0")
    add_device(parser, "cpu")


def _step(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.step import SIZES, bench_sizes, bench_step

    settings = arguments.device, arguments.rounds, arguments.seed
    has_sizes = arguments.sizes or (arguments.device == "cuda" and not arguments.policy)
    with progress("timing", arguments.rounds * (len(SIZES) if has_sizes else 1)) as advance:
        result = bench_sizes(*settings, advance) if has_sizes else bench_step(arguments.policy, *settings, advance)
    return Outcome(result, step_text(result, arguments.rounds))


def step_text(result: dict[str, Any], rounds: int) -> list[str | Table]:
    """Return what `bench step` prints."""
    networks, on_cuda = result.get("networks", [result]), result["device"] == "cuda"
    columns = ["weights", "frames", "CPU: bare run", "step", "step / bare"]
    columns += ["CUDA: bare run", "step", "step / bare", "CUDA's step / CPU's", "backend"] * on_cuda
    text: list[str | Table] = [f"Times of {networks[0]['policy']} in microseconds: medians over {rounds} rounds."]
    for title, is_paced in (("In a hot loop", False), ("At the control period", True)):
        rows = []
        for network in networks:
            pace = network["paced"] if is_paced else network
            row = [
                network["weights"],
                network["frames"],
                round(pace["bare_us"]),
                round(pace["step_us"]),
                ratio_text(pace),
            ]
            if "cuda_step_us" in pace:
                row += [round(pace["cuda_bare_us"]), round(pace["cuda_step_us"]), ratio_text(pace["cuda_to_bare_cuda"])]
                row += [ratio_text(pace["cuda_to_cpu"]), network["backend"]]
            rows.append(row)
        if on_cuda and "networks" in result:
            size = (result["paced"] if is_paced else result)["gpu_wins_from"]
            title += f", the GPU wins from {size:,} weights on" if size else ", the CPU wins at the largest size"
        text += [f"{title}:", Table(columns, rows)]
    return text


def ratio_text(spread: dict[str, float]) -> str:
    """Return a ratio with its lowest and highest round."""
    return f"{spread['ratio']:.2f} ({spread['ratio_min']:.2f} to {spread['ratio_max']:.2f})"
