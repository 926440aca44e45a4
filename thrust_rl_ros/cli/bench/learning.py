"""`thrust-rl bench bags`, `loop`, `calibrate` and `cart`: how fast bags are read, and what is learnt from them."""

import argparse
import os
from pathlib import Path
from statistics import fmean
from typing import Any

from thrust_rl_ros.cli.bench import training
from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, count, progress, seconds, seed
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.interrupts import uninterrupted

_SMALLEST_SCALE = 0.02


def register(benchmarks: Any) -> None:
    """Add the benchmarks."""
    training.register(benchmarks)
    summary = "time reading a bag beside rosbags, and making a training set of it"
    bags = add_subcommand(benchmarks, "bags", summary, "bench bags", _bags)
    advice = "how many messages each bag that is read holds; default: 200000"
    bags.add_argument("--messages", type=count, default=200_000, metavar="N", help=advice)
    bags.add_argument("--rounds", type=count, default=3, metavar="N", help="how often the sides alternate; default: 3")
    advice = "the length of the recording that becomes a training set; default: 3600"
    bags.add_argument("--seconds", type=seconds, default=3600.0, metavar="N", help=advice)
    bags.add_argument("--seed", type=seed, default=0, metavar="N", help="the seed of the bags' values; default: 0")

    parsers = {}
    for name, summary, run, seeds in (
        ("loop", "record flawed, simulated robots, and see what `improve` gains on them", _loop, 3),
        ("calibrate", "see how often the truth about a flawed robot lies within the stated interval", _calibrate, 20),
        ("cart", "learn to balance from recordings of random actions, with DQN and cloning", _cart, 3),
    ):
        parsers[name] = parser = add_subcommand(benchmarks, name, summary, f"bench {name} --out runs/{name}", run)
        advice = "the folder for the recordings and runs, where the same command goes on after a stop; required"
        parser.add_argument("--out", type=expand_path, required=True, metavar="DIR", help=advice)
        advice = f"how often to repeat the experiment, each time with another seed; default: {seeds}"
        parser.add_argument("--seeds", type=count, default=seeds, metavar="N", help=advice)
        jobs = min(6, len(os.sched_getaffinity(0)))
        advice = "how many processes work at once; default: one for each core, up to 6"
        parser.add_argument("--jobs", type=count, default=jobs, metavar="N", help=advice)
    for name in ("loop", "cart"):
        advice = f"shorten every part to this share, down to {_SMALLEST_SCALE}, to try the command out; default: 1"
        parsers[name].add_argument("--scale", type=share, default=1.0, metavar="SHARE", help=advice)
    for name in ("loop", "calibrate"):
        advice = "a policy file and its model; may be repeated; default: the shipped quadruped"
        parsers[name].add_argument(
            "--walker", type=expand_path, nargs=2, action="append", metavar=("ONNX", "XML"), help=advice
        )
        parsers[name].add_argument("--first-seed", type=count, default=101, metavar="N", help="default: 101")
    parsers["loop"].add_argument("--quick", action="store_true", help="run `improve --quick`")


def share(text: str) -> float:
    """Parse --scale."""
    if not _SMALLEST_SCALE <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"give a share from {_SMALLEST_SCALE} to 1, not {text}")
    return value


def _bags(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.bags import bench_reading
        from thrust_rl_ros.bench.training_set import bench_training_set

    with progress("making training sets", 1) as advance:
        sets = bench_training_set(arguments.seconds, arguments.seed, advance=advance)
    with progress("reading", arguments.rounds) as advance:
        reading = bench_reading(arguments.messages, arguments.rounds, arguments.seed, advance)
    rows = [
        (
            name,
            round(each["rosbags_per_second"]),
            round(each["ours_per_second"]),
            each["ratio"],
            f"{each['ratio_min']:.1f} to {each['ratio_max']:.1f}",
            each["target"],
        )
        for name, each in reading["storages"].items()
    ]
    text: list[str | Table] = [
        f"Messages per CPU second, file to arrays. Medians over {arguments.rounds} rounds of {arguments.messages}.",
        Table(("storage", "rosbags", "thrust_rl_ros", "ratio", "spread", "target"), rows),
        f"{arguments.seconds:g} s of sensors at 500 Hz became a training set in {sets['peak_mb']:.0f} MB (target: "
        f"under {sets['targets']['peak_mb']} for an hour). That took {sets['time_ratio']:.1f} times as long as a tenth "
        f"of it (target: at most {sets['targets']['time_ratio']}).",
    ]
    return Outcome({"reading": reading, "training_set": sets}, text)


def _walkers_and_seeds(arguments: argparse.Namespace) -> tuple[list[tuple[Path, Path]], range]:
    pairs = arguments.walker or [(shipped("models/quadruped_walk.onnx"), shipped("models/quadruped.xml"))]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    return [(policy.absolute(), robot.absolute()) for policy, robot in pairs], seeds


def _loop(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.loop.walkers import bench_loop

    options = (*_walkers_and_seeds(arguments), arguments.quick, arguments.jobs, arguments.scale)
    with progress("recording and improving", 1) as advance:
        result = bench_loop(arguments.out.absolute(), *options, advance)

    def both(trial: dict[str, Any], name: str, form: str) -> str:
        return " > ".join(format(trial[side][name], form) for side in ("before", "after") if side in trial)

    rows = [
        (
            *(trial["walker"], trial["seed"], "better" if trial["better"] else "no policy"),
            *(both(trial, "planar_error", ".3f") + " *" * trial["is_doubled"], f"{trial['left']:.0%}"),
            *(both(trial, "yaw_error", ".3f"), both(trial, "falls", "d"), trial.get("step_ratio")),
            *(round(trial["seconds"]), round(trial["peak_mb"])),
        )
        for trial in result["trials"]
    ]
    text: list[str | Table] = [
        "The robots are simulated. Seed 0 is the unchanged one, and * marks an error that is at least twice its own.",
        Table(("walker", "seed", "verdict", "error (m/s)", "left", "yaw (rad/s)", "falls", "step", "s", "MB"), rows),
        *(f"Target: {name}: {'yes' if is_met else 'NO'}." for name, is_met in result["targets"].items()),
    ]
    return Outcome(result, text, result["passed"])


def _calibrate(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.loop.intervals import bench_intervals

    with progress("recording and calibrating", 1) as advance:
        result = bench_intervals(arguments.out.absolute(), *_walkers_and_seeds(arguments), arguments.jobs, advance)
    rows = [
        (kind, row["count"], row["change"], row["error"], row["uncertainty"], f"{row['covered']:.0%}")
        for kind, row in result["kinds"].items()
    ]
    table = Table(
        ("quantity", "values", "RMS true change", "RMS error", "RMS uncertainty", "within the interval"), rows
    )
    text = (
        f"Over {result['robots']} simulated robots, the 95% intervals hold {result['covered']:.0%} of the true values."
    )
    return Outcome(result, [table, text], result["passed"])


def _cart(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.loop.cart import LOGS, bench_cart

    with progress("recording and training", 1) as advance:
        result = bench_cart(arguments.out.absolute(), arguments.seeds, arguments.jobs, arguments.scale, advance)
    rows = [
        (LOGS[name], *(f"{fmean(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in log.values()))
        for name, log in result["logs"].items()
    ]
    text = (
        f"The cart is simulated. Seconds upright, over {arguments.seeds} seed(s). Undisturbed, the shipped policy "
        f"lasts {result['undisturbed']:.2f}, and DQN's target is {result['target']:.0%} of that."
    )
    table = Table(("recorded from", "epsilon", "as recorded", "DQN", "cloning"), rows)
    return Outcome(result, [text, table], result["passed"])
