"""When to step: deadlines on a grid that does not drift."""

import math

# Of a period. A little over half, so that of two ticks in a period one is always early, though steps jitter.
_EARLY_SHARE = 0.625


class Schedule:
    """Deadlines lie one period apart, however late each step is. Times are in seconds."""

    def __init__(self, period: float) -> None:
        self._period = period
        self.just_missed = 0
        self.restart()

    def restart(self) -> None:
        """Let the next step start a new grid."""
        self._deadline: float | None = None
        self.last_step = -math.inf
        self.next_step = -math.inf

    def is_step_near(self, now: float) -> bool:
        """Judge by the last step: the next comes a period after it, which may be well after its deadline."""
        return now - self.last_step > _EARLY_SHARE * self._period

    def advance(self, now: float, sensor_period: float) -> None:
        """Note a step taken at `now`, and set `next_step`, and `just_missed` to the deadlines passed over."""
        period = self._period
        half_sample = min(sensor_period, period) / 2
        if self._deadline is None:
            # Deadlines between samples, not on them, keep jitter from deciding which sample is taken.
            self._deadline = now - half_sample
        # A sensor as slow as the policy is rightly up to a period late. Half a sample more is a miss.
        self.just_missed = missed = max(0, math.floor((now - self._deadline - half_sample) / period))
        self._deadline += (1 + missed) * period
        self.last_step = now
        # After a late step the grid is regained over several steps, not in a burst.
        self.next_step = max(self._deadline, now + period / 2)
