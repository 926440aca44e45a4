"""How fast and how punctually the robot is commanded."""

import math

import numpy as np

from thrust_rl_ros.utils.status import Level, Status

_FEWEST_STEPS_KEPT = 500
_FEWEST_SECONDS_KEPT = 2.0  # More than lies between two reports, so that none overlooks a slow step.
METRICS = (
    "rate_hz",
    "missed_deadlines",
    *(f"{name}_{figure}_ms" for name in ("step_time", "sensor_age") for figure in ("p50", "p99", "max")),
)
_TELLING_SHARE = 0.25  # Of missed deadlines. With slow sensors, hardly any had a sample.
_OUTRUN = (
    "samples came faster than the node could step, so it answered the newest and skipped the rest. "
    "Check the CPU's load, the step time against the control period, and whether the driver sends in bursts"
)
_MISSED = "deadlines were missed. Check that the sensors are as fast as the policy, and the CPU's load"


class Timing:
    """The timing of the steps since the last report."""

    def __init__(self, period: float) -> None:
        self._kept = max(_FEWEST_STEPS_KEPT, round(_FEWEST_SECONDS_KEPT / period))
        self._step_times, self._sensor_ages = np.zeros((2, self._kept))
        self.steps = self.missed = self._skipped = 0
        self._reported_steps = self._reported_missed = self._missed_before = self._skipped_before = 0
        self._last_step_at = self._reported_step_at = -math.inf
        self._is_first = True
        self.metrics: dict[str, float] = {}

    def restart(self) -> None:
        """Let the pause before the next step not count."""
        self._is_first = True

    def note_step(self, now: float, duration: float, sensor_age: float, missed: int, skipped: int) -> None:
        """Count a step, and the deadlines missed and samples skipped before it. Times are in seconds."""
        slot = self.steps % self._kept
        self._step_times[slot] = duration
        self._sensor_ages[slot] = sensor_age
        self.steps += 1
        self._last_step_at = now
        if self._is_first:
            self._reported_steps, self._reported_step_at, self._is_first = self.steps, now, False
        else:
            self.missed += missed
            self._skipped += skipped

    def report(self) -> Status:
        """Return the status, and renew `metrics`."""
        # From step to step, so that the figure does not depend on where the report falls between two.
        steps, span = self.steps - self._reported_steps, self._last_step_at - self._reported_step_at
        self.metrics = {"rate_hz": steps / span if steps and span > 0 else 0.0, "missed_deadlines": self.missed}
        for name, ring in (("step_time", self._step_times), ("sensor_age", self._sensor_ages)):
            ordered = np.sort(ring[: self.steps])
            for figure, share in (("p50", 0.5), ("p99", 0.99), ("max", 1.0)) if self.steps else ():
                self.metrics[f"{name}_{figure}_ms"] = 1e3 * float(ordered[math.ceil(share * len(ordered)) - 1])
        missed_any = self.missed > self._reported_missed
        self._reported_steps, self._reported_step_at = self.steps, self._last_step_at
        self._reported_missed = self.missed
        values: dict[str, object] = {**self.metrics, "skipped_samples": self._skipped}
        if not missed_any:
            self._missed_before, self._skipped_before = self.missed, self._skipped
            return Status("Timing", Level.OK, "on time" if steps else "not stepping", values)
        # Over the whole spell of misses, so that the message does not change with each report.
        is_outrun = self._skipped - self._skipped_before > _TELLING_SHARE * (self.missed - self._missed_before)
        return Status("Timing", Level.WARN, _OUTRUN if is_outrun else _MISSED, values)
