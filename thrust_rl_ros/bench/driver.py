"""The latency that the Unitree driver adds to that of the policy node."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from thrust_rl_ros.bench.humanoid import write_humanoid
from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.ros.benchmark.session import node_timers
from thrust_rl_ros.ros.benchmark.unitree_probe import MODEL
from thrust_rl_ros.unitree.model import load_model

STATE_RATE = 500.0


def bench_driver(
    rate: float, seconds: float, rounds: int, seed: int, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """Time a policy of `rate` Hz with and without the driver, for `seconds` in every round."""
    names = list(load_model(MODEL).slots())
    # The last target repeats its joint's position, for the probe. With these gains no wrist meets its torque limit.
    others = len(names) - 1
    action = {"mode": ["position"] * others + ["relative_position"], "scale": [0.25] * others + [0.0]}
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "humanoid.onnx")
        write_humanoid(
            policy, seed, control_dt=1 / rate, joint_names=names, default_position=0.1, kp=4, kd=0.1, action=action
        )
        with node_timers(policy, STATE_RATE, {"black_box": folder, "device": "cpu"}, seconds, seed, True) as sides:
            runs = alternate(sides, rounds, on_progress)
    alone, behind = ([1e3 * statistics.median(each.latencies) for each in runs[side]] for side in ("policy", "driver"))
    return {
        "control_hz": rate,
        "alone_ms": statistics.median(alone),
        "behind_driver_ms": statistics.median(behind),
        "added": spread([total - own for total, own in zip(behind, alone, strict=True)], alone),
        "driver_cpu": statistics.median(each.cpu for each in runs["driver"]),
    }
