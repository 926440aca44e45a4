"""`thrust-rl bench latency`, `busy` and `driver`: how fast the policy node answers."""

import argparse
from pathlib import Path
from typing import Any

from thrust_rl_ros.cli.bench.step import add_rounds, ratio_text
from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, count, progress, seconds, seed
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import expand_path, write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted

_SHORTEST_RUN, _LONGEST_RUN = 1.0, 60.0
_LONGEST_BUSY_RUN, _MOST_WORKERS = 3600.0, 256
_LOWEST_RATE, _HIGHEST_RATE = 50.0, 1000.0
# Seconds and rounds. At a rate of the user's, they keep the machine under that load for less than a minute.
_USUAL_LENGTH, _LENGTH_AT_A_RATE = (10.0, 7), (4.0, 2)
_NODES = {"floor": "floor", "plain": "plain node", "policy": "policy node"}
_RATIOS = {
    "p50_to_floor": "policy node's p50 / floor's",
    "p99_to_plain": "policy node's p99 / plain node's",
    "cpu_to_plain": "policy node's CPU time / plain node's",
    "floor_p99_to_plain": "floor's p99 / plain node's: the machine's own jitter",
}
_USUAL_TARGETS = {"p50_to_floor": 1.25, "p99_to_plain": 0.5, "cpu_to_plain": 0.25}
_TARGETS_AT_A_RATE = {"p50_to_floor": 1.3, "cpu_to_plain": 0.6, "behind_floor": 0.1}
_REALTIME = {"realtime_priority": 50, "lock_memory": True}


def register(benchmarks: Any) -> None:
    """Add the benchmark."""
    summary = "time the policy node beside a plain node and an echo, on loopback"
    parser = add_subcommand(benchmarks, "latency", summary, "bench latency --rate 500 --plot latency.png", _run)
    advice = "step on every sample at this rate, from 50 to 1000; default: step at 50 Hz on 500 Hz sensors"
    parser.add_argument("--rate", type=float, metavar="HZ", help=advice)
    advice = "with --rate: use a network of 19 million weights, to see what the nodes do when they cannot keep up"
    parser.add_argument("--overload", action="store_true", help=advice)
    advice = "how long each node runs in a round; default: 10, or 4 with --rate"
    parser.add_argument("--seconds", type=seconds, metavar="N", help=advice)
    parser.add_argument("--plot", type=expand_path, metavar="PNG", help="draw the latencies")
    advice = "give the policy node, and only that, realtime_priority 50 and lock_memory"
    parser.add_argument("--realtime", action="store_true", help=advice)
    parser.add_argument("--record", action="store_true", help="let the policy node record the whole run")
    add_rounds(parser, None, "7, or 2 with --rate")

    summary = "see whether the policy node keeps a robot going while every core is busy, on loopback"
    busy = add_subcommand(benchmarks, "busy", summary, "bench busy --seconds 60", _busy)
    busy.add_argument("--seconds", type=seconds, default=600.0, metavar="N", help="default: 600")
    busy.add_argument("--workers", type=count, metavar="N", help="busy processes; default: one for each core")
    busy.add_argument("--no-priority", action="store_true", help="as where real-time priority is not allowed")
    busy.add_argument("--seed", type=seed, default=0, metavar="N", help="of the weights and the readings; default: 0")

    summary = "time the policy node alone and behind the Unitree driver, on loopback"
    driver = add_subcommand(benchmarks, "driver", summary, "bench driver --rate 50", _driver)
    advice = "the policy's rate; the states come at 500 Hz; default: 500"
    driver.add_argument(
        "--rate", type=float, choices=(50.0, 100.0, 250.0, 500.0), default=500.0, metavar="HZ", help=advice
    )
    driver.add_argument("--seconds", type=seconds, default=4.0, metavar="N", help="of each turn; default: 4")
    driver.add_argument("--rounds", type=count, default=5, metavar="N", help="default: 5")
    driver.add_argument("--seed", type=seed, default=0, metavar="N", help="of the weights and the readings; default: 0")


def _busy(arguments: argparse.Namespace) -> Outcome:
    if not _SHORTEST_RUN <= arguments.seconds <= _LONGEST_BUSY_RUN or (arguments.workers or 0) > _MOST_WORKERS:
        raise InputError(
            f"give --seconds from {_SHORTEST_RUN:g} to {_LONGEST_BUSY_RUN:g}, and at most {_MOST_WORKERS} --workers."
        )
    with uninterrupted():
        from thrust_rl_ros.bench.busy import bench_busy

    result = bench_busy(arguments.seconds, arguments.workers, arguments.no_priority, arguments.seed)
    start = "Beside {workers} busy processes, the policy node ".format(**result)
    if result["fault"]:
        return Outcome(result, [f"{start}stopped the robot: {result['fault']}."], passed=False)
    figures = (
        "ran at {control_hz:g} Hz for {seconds:g} s, with {scheduling} scheduling and no fault. It sent {commands} "
        "commands and missed {missed_deadlines} deadlines. Its latency was {p50_ms:.2f} ms at the median, "
        "{p99_ms:.2f} ms at the 99th percentile and {max_ms:.1f} ms at the most."
    )
    return Outcome(result, [start + figures.format(**result)])


def _driver(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.driver import bench_driver

    with progress("timing", arguments.rounds) as advance:
        result = bench_driver(arguments.rate, arguments.seconds, arguments.rounds, arguments.seed, advance)
    text = (
        f"At {result['control_hz']:g} Hz the policy node answers in {result['alone_ms']:.2f} ms at the median, "
        f"and behind the driver in {result['behind_driver_ms']:.2f} ms. "
        f"The driver adds {ratio_text(result['added'])} times the node's own latency, against a target of 0.5. "
        f"It takes {result['driver_cpu']:.0%} of a core."
    )
    return Outcome(result, [text])


def _run(arguments: argparse.Namespace) -> Outcome:
    _check(arguments)
    turn, rounds = _LENGTH_AT_A_RATE if arguments.rate else _USUAL_LENGTH
    turn, rounds = arguments.seconds or turn, arguments.rounds or rounds
    plot: Path | None = arguments.plot
    if plot:
        from thrust_rl_ros.bench.latency_plot import draw_latencies
        from thrust_rl_ros.workflows.output_paths import require_plot_file

        require_plot_file(plot, "bench latency")
    with uninterrupted():
        from thrust_rl_ros.bench.latency import Load, measure_nodes, pooled, summary

    load = Load(arguments.rate, arguments.overload, arguments.record)
    settings = {"device": arguments.device, **(_REALTIME if arguments.realtime else {})}
    with progress("timing", rounds) as advance:
        runs = measure_nodes(load, settings, turn, rounds, arguments.seed, advance)
    if plot:
        write_atomically(plot, draw_latencies({_NODES[name]: values for name, values in pooled(runs).items()}))
    result = summary(runs, load)
    return Outcome(result, latency_text(result, rounds))


def _check(arguments: argparse.Namespace) -> None:
    for name, low, high in (("seconds", _SHORTEST_RUN, _LONGEST_RUN), ("rate", _LOWEST_RATE, _HIGHEST_RATE)):
        if (value := getattr(arguments, name)) is not None and not low <= value <= high:
            raise InputError(f"give --{name} from {low:g} to {high:g}, not {value:g}.")
    if arguments.overload and not arguments.rate:
        raise InputError("--overload needs the sensors' rate. Add --rate 500, for example.")


def latency_text(result: dict[str, Any], rounds: int) -> list[str | Table]:
    """Return what the benchmark prints."""
    shares = result.get("on_time_percent")
    targets = {} if result["overload"] else _TARGETS_AT_A_RATE if shares else _USUAL_TARGETS
    columns = ["", "commands", "p50 (ms)", "p99 (ms)", "longest (ms)", "of one core"]
    nodes = {
        name: [_NODES[name], each["commands"], each["p50_ms"], each["p99_ms"], each["max_ms"], f"{each['cpu']:.1%}"]
        for name, each in result["nodes"].items()
    }
    comparisons = [(title, ratio_text(result[key]), targets.get(key)) for key, title in _RATIOS.items()]
    if shares:
        columns.append("samples answered within a period")
        for name, row in nodes.items():
            row.append(f"{shares[name]:.2f}%")
        gap = "{points:.2f} ({points_min:.2f} to {points_max:.2f})".format(**result["behind_floor"])
        comparisons.insert(0, ("floor's share less the policy node's, in points", gap, targets.get("behind_floor")))
    return [
        f"A 480-input humanoid at {result['control_hz']:g} Hz on {result['sensor_hz']:g} Hz sensors, "
        f"over {rounds} rounds. In the slowest turn the sensors reached {result['lowest_sent_hz']:.0f} Hz.",
        *(["The network is oversized, and the overrun guard is off."] if result["overload"] else []),
        Table(columns, list(nodes.values())),
        Table(("", "(lowest to highest round)", "at most"), comparisons),
        f"The policy node ran on {result['device']}, with {result['missed_deadlines']} missed deadlines and "
        f"{result['full_collections']} full garbage collections. Realtime: {result['realtime']}.",
        f"Its last Timing status: {result['timing']}.",
    ]
