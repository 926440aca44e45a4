"""`thrust-rl bench bags`, `loop` and `cart`: how fast recordings are read, and what is learnt from them."""

import argparse
import os
from statistics import fmean
from typing import Any

from thrust_rl_ros.cli.bench import training
from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, count, progress, seconds, seed
from thrust_rl_ros.utils.files import expand_path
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

    for name, summary, run in (
        ("loop", "record a simulated stand-in robot, and improve its policy in every way", _loop),
        ("cart", "learn to balance from recordings of random actions, with DQN and cloning", _cart),
    ):
        parser = add_subcommand(benchmarks, name, summary, f"bench {name} --out runs/{name}", run)
        advice = "the folder for the recordings and runs, where the same command goes on after a stop; required"
        parser.add_argument("--out", type=expand_path, required=True, metavar="DIR", help=advice)
        advice = "how often to repeat the experiment, each time with another seed; default: 3"
        parser.add_argument("--seeds", type=count, default=3, metavar="N", help=advice)
        jobs = min(6, len(os.sched_getaffinity(0)))
        advice = "how many processes work at once; default: one for each core, up to 6"
        parser.add_argument("--jobs", type=count, default=jobs, metavar="N", help=advice)
        advice = f"shorten every part to this share, down to {_SMALLEST_SCALE}, to try the command out; default: 1"
        parser.add_argument("--scale", type=share, default=1.0, metavar="SHARE", help=advice)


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


def _loop(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.loop.quadruped import ROWS, bench_loop

    with progress("recording and training", 1) as advance:
        result = bench_loop(arguments.out.absolute(), arguments.seeds, arguments.jobs, arguments.scale, advance)
    rows = [
        (
            start,
            ROWS[name],
            f"{row['error']:.4f}",
            f"{min(row['errors']):.4f} to {max(row['errors']):.4f}",
            None if row["gap_closed"] is None else f"{row['gap_closed']:.0%}",
            f"{row['falls']} of {row['episodes']}",
        )
        for start, own in result["starts"].items()
        for name, row in own["rows"].items()
    ]
    targets = result["starts"]["unrandomised"]["targets"]
    text: list[str | Table] = [
        f"The robot is simulated. Errors are those of its planar velocity, over {arguments.seeds} seed(s).",
        Table(("start", "training", "error (m/s)", "spread", "gap closed", "falls"), rows),
        *(f"From the unrandomised start, {name}: {'yes' if is_met else 'NO'}." for name, is_met in targets.items()),
    ]
    return Outcome(result, text, result["passed"])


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
