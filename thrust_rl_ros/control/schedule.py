"""When to step: deadlines on a grid that no late step shifts."""

import math

# Of a period:
_SAME_PACE = 0.05  # sensors whose period is this near to the policy's give one sample for each step;
_MOST_DRIFT = 0.005  # and a step may then move the grid this far, to follow their clock.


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
        if abs(sensor_period - period) < _SAME_PACE * period:
            lag, most = now + period / 2 - self._deadline, _MOST_DRIFT * period
            self._deadline += max(-most, min(lag, most))
            # A pause after a late step would cost a sample, and there is none to spare.
            self.next_step = self._deadline
        else:
            # After a late step the grid is regained over several steps, not in a burst.
            self.next_step = max(self._deadline, now + period / 2)
