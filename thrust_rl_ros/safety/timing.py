"""How fast and how punctually the robot is commanded."""

import math

import numpy as np

from thrust_rl_ros.control.status import Level, Status

STEPS_KEPT = 500
METRICS = (
    "rate_hz",
    "missed_deadlines",
    *(f"{name}_{figure}_ms" for name in ("step_time", "sensor_age") for figure in ("p50", "p99", "max")),
)


class Timing:
    """Collects the timing of steps, and reports on the time since the last report."""

    def __init__(self) -> None:
        self._step_times, self._sensor_ages = np.zeros((2, STEPS_KEPT))
        self.steps = self.missed = 0
        self._reported_steps = self._reported_missed = 0
        self._last_step_at = self._reported_step_at = -math.inf
        self._is_first = True
        self.metrics: dict[str, float] = {}

    def restart(self) -> None:
        """Let the pause before the next step not count."""
        self._is_first = True

    def note_step(self, now: float, duration: float, sensor_age: float, missed: int) -> None:
        """Count a step, and the deadlines missed before it. Times are in seconds."""
        slot = self.steps % STEPS_KEPT
        self._step_times[slot] = duration
        self._sensor_ages[slot] = sensor_age
        self.steps += 1
        self._last_step_at = now
        if self._is_first:
            self._reported_steps, self._reported_step_at, self._is_first = self.steps, now, False
        else:
            self.missed += missed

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
        self._reported_steps, self._reported_step_at, self._reported_missed = (
            self.steps,
            self._last_step_at,
            self.missed,
        )
        if missed_any:
            message = "deadlines were missed. Check that the sensors are as fast as the policy, and the CPU's load"
            return Status("Timing", Level.WARN, message, dict(self.metrics))
        return Status("Timing", Level.OK, "on time" if steps else "not stepping", dict(self.metrics))
