"""The policy node, with its default guards, on a computer whose cores all have other work."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bench.humanoid import CONTROL_DT, write_humanoid
from thrust_rl_ros.bench.latency import Load
from thrust_rl_ros.ros.benchmark.probe import VoidRunError
from thrust_rl_ros.ros.benchmark.session import node_timers
from thrust_rl_ros.ros.process import child_process
from thrust_rl_ros.ros.realtime import chosen_priority

# It multiplies arrays that fit no cache, for as long as it is left.
_WORK = ("timeit", "-n", str(10**12), "-s", "import numpy; values = numpy.ones(4_000_000)", "values *= 1")


def bench_busy(seconds: float, workers: int | None, is_ordinary: bool, seed: int) -> dict[str, Any]:
    """Run beside that many busy processes, or one for each core. `is_ordinary` takes the node's priority away."""
    workers = workers or len(os.sched_getaffinity(0))
    result: dict[str, Any] = {"seconds": seconds, "workers": workers, "control_hz": 1 / CONTROL_DT, "fault": None}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        write_humanoid(policy := Path(folder, "humanoid.onnx"), seed)
        for _ in range(workers):
            stack.enter_context(child_process(_WORK))
        settings = {"black_box": folder, "device": "cpu", "realtime_priority": 0 if is_ordinary else -1}
        measure = stack.enter_context(node_timers(policy, Load().sensor_rate, settings, seconds, seed))["policy"]
        # The probe stands for a robot, which no load on this computer would slow.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(chosen_priority(-1)))
        try:
            run = measure()
        except VoidRunError as stop:
            return result | {"fault": stop.reason}
    p50, p99, longest = (1e3 * np.percentile(run.latencies, (50, 99, 100))).tolist()
    result |= {"commands": len(run.latencies), "p50_ms": p50, "p99_ms": p99, "max_ms": longest}
    missed = int(run.diagnostics["Timing"]["missed_deadlines"])
    return result | {"missed_deadlines": missed, "scheduling": run.diagnostics["Realtime"]["scheduling"]}
