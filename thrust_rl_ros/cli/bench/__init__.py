"""`thrust-rl bench`."""

import argparse
from typing import Any

from thrust_rl_ros.cli.bench import latency, learning, step
from thrust_rl_ros.cli.common import (
    Outcome,
    Table,
    add_device,
    add_policy_and_robot,
    add_subcommand,
    count,
    help_texts,
    policy_and_robot,
    progress,
    seconds,
    seed,
)
from thrust_rl_ros.utils.interrupts import uninterrupted


def register(subcommands: Any) -> None:
    """Add the subcommand, with one of its own for each benchmark."""
    parser = subcommands.add_parser("bench", **help_texts("run a benchmark", "bench step"))
    benchmarks = parser.add_subparsers(title="benchmarks", metavar="NAME", required=True)

    step.register(benchmarks)
    latency.register(benchmarks)

    example = "bench memory --policy policy.onnx --robot robot.xml"
    memory = add_subcommand(benchmarks, "memory", "watch the policy node's memory during a demo", example, _memory)
    add_policy_and_robot(memory)
    memory.add_argument(
        "--seconds", type=seconds, default=600.0, metavar="N", help="simulated seconds to walk; default: 600"
    )
    add_device(memory, "cpu")

    summary = "put the supervisor through seeded sequences of faults, before a judge of its own"
    faults = add_subcommand(benchmarks, "faults", summary, "bench faults --runs 1000", _faults)
    faults.add_argument("--runs", type=count, default=10_000, metavar="N", help="how many sequences; default: 10000")
    faults.add_argument("--seed", type=seed, default=0, metavar="N", help="seed of the sequences; default: 0")
    faults.add_argument("--guards-off", default="", metavar="NAMES", help="see what happens without these guards")

    summary = "count needless stops of a sound robot with imperfect sensors"
    stops = add_subcommand(benchmarks, "stops", summary, "bench stops --policy policy.onnx --robot robot.xml", _stops)
    add_policy_and_robot(stops)
    stops.add_argument("--seconds", type=seconds, default=1800.0, metavar="N", help="simulated time; default: 1800")
    stops.add_argument("--seed", type=seed, default=0, metavar="N", help="seed of the run; default: 0")

    summary = "measure the error of the base's velocity from the legs"
    legs = add_subcommand(benchmarks, "legs", summary, "bench legs --policy policy.onnx --robot robot.xml", _legs)
    add_policy_and_robot(legs)
    legs.add_argument("--seconds", type=seconds, default=10.0, metavar="N", help="of each command; default: 10")
    legs.add_argument("--seed", type=seed, default=0, metavar="N", help="seed of the noise; default: 0")

    learning.register(benchmarks)


def _faults(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.faults.campaign import bench_faults

    with progress("injecting faults", arguments.runs) as advance:
        result = bench_faults(arguments.runs, arguments.seed, {"guards_off": arguments.guards_off}, advance)
    rows = [(kind, times, result["slowest_reaction_ms"].get(kind)) for kind, times in result["faults"].items()]
    text = f"{result['runs']} sequences, {result['commands']} commands, {result['violations']} violations."
    table = Table(("fault", "struck a moving robot", "slowest reaction (ms)"), rows)
    return Outcome(result, [table, text, *result["examples"]], passed=not result["violations"])


def _stops(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.false_stops import bench_false_stops

    with progress("walking", arguments.seconds) as advance:
        result = bench_false_stops(*policy_and_robot(arguments), arguments.seconds, arguments.seed, advance)
    text = f"{result['seconds']:.0f} s: {result['false_stops']} false stops, and {result['true_stops']} true ones."
    causes = [f"{kind}, {times} times: {cause}" for kind, of in result["causes"].items() for cause, times in of.items()]
    return Outcome(result, [text, *causes], passed=not result["false_stops"])


def _legs(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.leg_odometry import bench_leg_odometry

    result = bench_leg_odometry(*policy_and_robot(arguments), arguments.seconds, arguments.seed)
    columns = ("vx, vy, yaw rate", "speed (m/s)", "planar RMS error", "vertical RMS error")
    return Outcome(result, [Table(columns, [list(run.values()) for run in result["runs"]])])


def _memory(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.memory import bench_memory

    with progress("walking", arguments.seconds) as advance:
        result = bench_memory(*policy_and_robot(arguments), arguments.seconds, arguments.device, advance)
    text = (
        f"The policy node held {result['start_mb']:.1f} MB after {result['start_seconds']:.0f} s and "
        f"{result['end_mb']:.1f} MB after {result['seconds']:.0f} s; its peak was {result['peak_mb']:.1f} MB. "
        f"Its private memory changed by {result['growth_mb']:+.2f} MB. "
        f"It collected garbage {result['collections']} times, {result['full_collections']} of them in full."
    )
    return Outcome(result, [text])
