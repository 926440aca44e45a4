"""The policy node beside a plain node and the floor: latency as another process sees it, and CPU time."""

import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bench.humanoid import CONTROL_DT, HIDDEN, write_humanoid
from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.ros.benchmark.probe import Measurement
from thrust_rl_ros.ros.benchmark.session import node_timers

Rounds = Mapping[str, Sequence[Measurement]]

_USUAL_SENSOR_RATE = 500.0
_OVERSIZED = (4096, 4096)


@dataclass(frozen=True)
class Load:
    """What the nodes are asked to do. With a `rate` they step on every sample, and `is_overload` is more than fits."""

    rate: float | None = None
    is_overload: bool = False
    is_recorded: bool = False

    @property
    def sensor_rate(self) -> float:
        """In Hz."""
        return self.rate or _USUAL_SENSOR_RATE

    @property
    def control_dt(self) -> float:
        """In seconds."""
        return 1 / self.rate if self.rate else CONTROL_DT


def measure_nodes(
    load: Load,
    settings: Mapping[str, object],
    seconds: float,
    rounds: int,
    seed: int,
    on_progress: Callable[[float], None],
) -> Rounds:
    """Time each node for `seconds` in every round. `settings` are parameters of the policy node."""
    with tempfile.TemporaryDirectory() as folder:
        policy, hidden = Path(folder, "humanoid.onnx"), _OVERSIZED if load.is_overload else HIDDEN
        write_humanoid(policy, seed, hidden, control_dt=load.control_dt)
        # That guard would stop a network that is slower than its period.
        settings = {"black_box": folder, **({"guards_off": "overrun"} if load.is_overload else {}), **settings}
        settings |= {"record": str(Path(folder, "run"))} if load.is_recorded else {}
        with node_timers(policy, load.sensor_rate, settings, seconds, seed) as nodes:
            return alternate(nodes, rounds, on_progress)


def summary(rounds: Rounds, load: Load) -> dict[str, Any]:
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
        "sensor_hz": load.sensor_rate,
        "lowest_sent_hz": min(each.rate for runs in rounds.values() for each in runs),
        "control_hz": 1 / load.control_dt,
        "overload": load.is_overload,
        "nodes": nodes,
        **(_punctuality(rounds, load.control_dt) if load.rate else {}),
        "p50_to_floor": spread(p50["policy"], p50["floor"]),
        "p99_to_plain": spread(p99["policy"], p99["plain"]),
        "cpu_to_plain": spread(cpu["policy"], cpu["plain"]),
        "floor_p99_to_plain": spread(p99["floor"], p99["plain"]),
        "full_collections": sum(int(report["Realtime"]["full_collections"]) for report in reports),
        "missed_deadlines": sum(int(report["Timing"]["missed_deadlines"]) for report in reports),
        "timing": reports[-1]["Timing"]["message"],
        "device": reports[-1]["Device"]["device"],
        "realtime": reports[-1]["Realtime"]["message"],
    }


def pooled(rounds: Rounds) -> dict[str, list[float]]:
    """Return each node's latencies of all rounds, in seconds."""
    return {name: [latency for each in runs for latency in each.latencies] for name, runs in rounds.items()}


def _punctuality(rounds: Rounds, period: float) -> dict[str, Any]:
    """Stalls are rare, so all rounds are pooled: the median of the rounds would hide them."""

    def percent(runs: Sequence[Measurement]) -> float:
        on_time = sum(latency <= period for each in runs for latency in each.latencies)
        return 100 * on_time / sum(each.samples for each in runs)

    shares = {name: percent(runs) for name, runs in rounds.items()}
    gaps = [percent([floor]) - percent([ours]) for floor, ours in zip(rounds["floor"], rounds["policy"], strict=True)]
    return {
        "on_time_percent": shares,
        "behind_floor": {
            "points": shares["floor"] - shares["policy"],
            "points_min": min(gaps),
            "points_max": max(gaps),
        },
    }


def _milliseconds(latencies: Sequence[float], percent: float) -> float:
    return 1e3 * float(np.percentile(latencies, percent))
