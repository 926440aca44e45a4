"""The policy node beside a plain node and the floor: latency as another process sees it, and CPU time."""

import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bench.humanoid import write_humanoid
from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.ros.benchmark.probe import Measurement
from thrust_rl_ros.ros.benchmark.session import node_timers

Rounds = Mapping[str, Sequence[Measurement]]


def measure_nodes(
    settings: Mapping[str, object],
    seconds: float,
    rounds: int,
    seed: int,
    on_progress: Callable[[float], None],
) -> Rounds:
    """Time each node for `seconds` in every round. `settings` are parameters of the policy node."""
    with tempfile.TemporaryDirectory() as folder:
        write_humanoid(policy := Path(folder, "humanoid.onnx"), seed)
        with node_timers(policy, {"black_box": folder, **settings}, seconds, seed) as nodes:
            return alternate(nodes, rounds, on_progress)


def summary(rounds: Rounds) -> dict[str, Any]:
    """Return each node's figures over all its commands, and the policy node's ratios round by round."""
    p50, p99 = (
        {name: [_milliseconds(each.latencies, percent) for each in runs] for name, runs in rounds.items()}
        for percent in (50, 99)
    )
    cpu = {name: [each.cpu for each in runs] for name, runs in rounds.items()}
    reports = [each.diagnostics for each in rounds["policy"]]
    nodes = {}
    for name, latencies in pooled(rounds).items():
        figures = {
            f"{label}_ms": _milliseconds(latencies, at) for label, at in (("p50", 50), ("p99", 99), ("max", 100))
        }
        nodes[name] = {"commands": len(latencies), **figures, "cpu": statistics.median(cpu[name])}
    return {
        "nodes": nodes,
        "p50_to_floor": spread(p50["policy"], p50["floor"]),
        "p99_to_plain": spread(p99["policy"], p99["plain"]),
        "cpu_to_plain": spread(cpu["policy"], cpu["plain"]),
        "floor_p99_to_plain": spread(p99["floor"], p99["plain"]),
        "full_collections": sum(int(report["Realtime"]["full_collections"]) for report in reports),
        "missed_deadlines": sum(int(report["Timing"]["missed_deadlines"]) for report in reports),
        "device": reports[-1]["Device"]["device"],
        "realtime": reports[-1]["Realtime"]["message"],
    }


def pooled(rounds: Rounds) -> dict[str, list[float]]:
    """Return each node's latencies of all rounds, in seconds."""
    return {name: [latency for each in runs for latency in each.latencies] for name, runs in rounds.items()}


def _milliseconds(latencies: Sequence[float], percent: float) -> float:
    return 1e3 * float(np.percentile(latencies, percent))
