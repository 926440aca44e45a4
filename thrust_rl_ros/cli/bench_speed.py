"""`thrust-rl bench step` and `latency`: how fast a policy runs, alone and in its node."""

import argparse
from pathlib import Path
from typing import Any

from thrust_rl_ros.cli.common import Outcome, Table, add_device, add_subcommand, count, progress, seconds, seed
from thrust_rl_ros.errors import InputError
from thrust_rl_ros.files import require_writable_png, users_path, write_atomically
from thrust_rl_ros.interrupts import uninterrupted

_SHORTEST_RUN, _LONGEST_RUN = 1.0, 60.0
_NODES = {"floor": "floor", "plain": "plain node", "policy": "policy node"}
_TARGETS = {
    "p50_to_floor": ("policy node's p50 / floor's", 1.5),
    "p99_to_plain": ("policy node's p99 / plain node's", 0.5),
    "cpu_to_plain": ("policy node's CPU time / plain node's", 0.5),
    "floor_p99_to_plain": ("floor's p99 / plain node's: the machine's own jitter", None),
}
_REALTIME = {"realtime_priority": 50, "lock_memory": True}


def register(benchmarks: Any) -> None:
    """Add the benchmarks."""
    step = add_subcommand(benchmarks, "step", "time Controller.step beside the bare network", "bench step", _step)
    networks = step.add_mutually_exclusive_group()
    advice = "a policy file; default: a 29-joint humanoid, 480-512-256-128-29, random weights"
    networks.add_argument("--policy", type=users_path, help=advice)
    advice = "time humanoids of 20 thousand to 20 million weights; the default with --device cuda"
    networks.add_argument("--sizes", action="store_true", help=advice)

    summary = "time the policy node beside a plain node and an echo, on loopback"
    latency = add_subcommand(benchmarks, "latency", summary, "bench latency --plot latency.png", _latency)
    advice = "how long each node runs in a round; default: 10"
    latency.add_argument("--seconds", type=seconds, default=10.0, metavar="N", help=advice)
    latency.add_argument("--plot", type=users_path, metavar="PNG", help="draw the latencies")
    advice = "give the policy node, and only that, realtime_priority 50 and lock_memory"
    latency.add_argument("--realtime", action="store_true", help=advice)

    for parser, rounds in ((step, 15), (latency, 7)):
        advice = f"how often the sides alternate; default: {rounds}"
        parser.add_argument("--rounds", type=count, default=rounds, metavar="N", help=advice)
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
            row = [network["weights"], network["frames"], round(pace["bare_us"]), round(pace["step_us"]), _ratio(pace)]
            if "cuda_step_us" in pace:
                row += [round(pace["cuda_bare_us"]), round(pace["cuda_step_us"]), _ratio(pace["cuda_to_bare_cuda"])]
                row += [_ratio(pace["cuda_to_cpu"]), network["backend"]]
            rows.append(row)
        if on_cuda and "networks" in result:
            size = (result["paced"] if is_paced else result)["gpu_wins_from"]
            title += f", the GPU wins from {size:,} weights on" if size else ", the CPU wins at the largest size"
        text += [f"{title}:", Table(columns, rows)]
    return text


def _latency(arguments: argparse.Namespace) -> Outcome:
    if not _SHORTEST_RUN <= arguments.seconds <= _LONGEST_RUN:
        raise InputError(f"give --seconds from {_SHORTEST_RUN:g} to {_LONGEST_RUN:g}, not {arguments.seconds:g}.")
    plot: Path | None = arguments.plot
    if plot:
        require_writable_png(plot)
        from thrust_rl_ros.bench.latency_plot import draw_latencies
    with uninterrupted():
        from thrust_rl_ros.bench.latency import measure_nodes, pooled, summary

    settings = {"device": arguments.device, **(_REALTIME if arguments.realtime else {})}
    with progress("timing", arguments.rounds) as advance:
        runs = measure_nodes(settings, arguments.seconds, arguments.rounds, arguments.seed, advance)
    if plot:
        write_atomically(plot, draw_latencies({_NODES[name]: values for name, values in pooled(runs).items()}))
    result = summary(runs)
    nodes = [
        (_NODES[name], each["commands"], each["p50_ms"], each["p99_ms"], each["max_ms"], f"{each['cpu']:.1%}")
        for name, each in result["nodes"].items()
    ]
    ratios = [(title, _ratio(result[key]), target) for key, (title, target) in _TARGETS.items()]
    text: list[str | Table] = [
        f"A 480-input humanoid at 50 Hz on 500 Hz sensors, over {arguments.rounds} rounds.",
        Table(("", "commands", "p50 (ms)", "p99 (ms)", "longest (ms)", "of one core"), nodes),
        Table(("", "median (lowest to highest round)", "at most"), ratios),
        f"The policy node ran on {result['device']}, with {result['missed_deadlines']} missed deadlines and "
        f"{result['full_collections']} full garbage collections. Realtime: {result['realtime']}.",
    ]
    return Outcome(result, text)


def _ratio(spread: dict[str, float]) -> str:
    return f"{spread['ratio']:.2f} ({spread['ratio_min']:.2f} to {spread['ratio_max']:.2f})"
