"""The resident memory of the policy node while it walks a simulated robot."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from thrust_rl_ros.ros.demo import run_demo

_SETTLING_SECONDS = 40.0  # The black box takes over 30 s to fill.


def bench_memory(
    policy: Path, robot: Path, seconds: float, device: str, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """Sample the node's resident set throughout a demo, loading included. A megabyte is 10^6 bytes.

    Growth is that of the private part: the system may drop the pages of libraries, which would hide a leak.
    """
    samples: list[tuple[float, float, float]] = []

    def sample(seconds_run: float, pid: int) -> None:
        memory = psutil.Process(pid).memory_info()
        samples.append((seconds_run, memory.rss / 1e6, (memory.rss - memory.shared) / 1e6))
        on_progress(seconds_run)

    demo = run_demo(policy, robot, seconds, device, on_progress=sample)
    settled = min(_SETTLING_SECONDS, seconds / 2)
    start_seconds, start, private = next((each for each in samples if each[0] >= settled), samples[-1])
    return {
        "start_seconds": start_seconds,
        "start_mb": start,
        "seconds": demo.seconds,
        "end_mb": samples[-1][1],
        "peak_mb": max(size for _, size, _ in samples),
        "growth_mb": samples[-1][2] - private,
        "full_collections": int(demo.diagnostics["Realtime"]["full_collections"]),
        "collections": int(demo.diagnostics["Realtime"]["collections"]),
        "fell": demo.fell,
        "diagnostics": demo.diagnostics,
    }
