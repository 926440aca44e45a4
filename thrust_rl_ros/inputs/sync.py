"""Which sensor samples to step on, and when."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.inputs.estimated_odometry import EstimatedOdometry
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import ImuInput, Input
from thrust_rl_ros.messages.cdr import NANOSECONDS, MalformedMessageError
from thrust_rl_ros.utils.types import Array

# Of a period:
_SAME_PACE = 0.05  # sensors whose period is this near to the policy's give one sample for each step;
_MOST_DRIFT = 0.005  # and a step may then move the grid this far, to follow their clock.

# In joint periods:
_SAME_RATE = 1.2  # a sensor this fast or faster belongs to the same sample as the joints;
_SAME_SAMPLE = 0.75  # a message older than this belongs to the sample before;
_LONGEST_WAIT = 1.5  # and the rest of a sample is awaited this long.

_STAMP_LEAD = 0.1
_PLAUSIBLE_STAMP_AGE = 10.0


class Schedule:
    """The grid of step deadlines, which lie one period apart however late each step is. Times are in seconds."""

    def __init__(self, period: float) -> None:
        self.period = period
        self.just_missed = 0
        self.restart()

    def restart(self) -> None:
        """Let the next step start a new grid."""
        self._deadline: float | None = None
        self.last_step = -math.inf
        self.next_step = -math.inf

    def change_period(self, period: float) -> None:
        """Let the next step follow the last by another period."""
        change, self.period = period - self.period, period
        if self._deadline is not None:
            self._deadline += change
            self.next_step += change

    def advance(self, now: float, sensor_period: float) -> None:
        """Note a step taken at `now`, and set `next_step`, and `just_missed` to the deadlines passed over."""
        period = self.period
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


class SensorSync:
    """The node's inputs, and the choice of the sample to step on: the first complete one after each deadline.

    The caller passes its clock, in seconds. `just_skipped` counts the samples that were due for the last step, and gave
    way to a newer one.
    """

    def __init__(
        self,
        period: float,
        joints: JointInput,
        others: Sequence[Input] = (),
        commands: Sequence[Input] = (),
        simulated_time: bool = False,
    ) -> None:
        self.joints = joints
        self.imu = next((sensor for sensor in others if isinstance(sensor, ImuInput)), None)
        self.estimate = next((sensor for sensor in others if isinstance(sensor, EstimatedOdometry)), None)
        self.sensors = [joints, *others]
        self.inputs = [*self.sensors, *commands]
        self.schedule = Schedule(period)
        self.simulated_time = simulated_time
        self.now = self._clock = self._sensed_at = -math.inf
        self.state = RobotState()
        self._incomplete_since = math.inf
        self.just_skipped = self._due_samples = 0
        # One array holds the time of the step and every stamp, as the step record wants them.
        counts = np.cumsum([1, *(len(source.stamps) for source in self.inputs)])
        self.stamps = np.zeros(counts[-1], dtype=np.int64)
        self._sensor_stamps: Array = self.stamps[1 : counts[len(self.sensors)]]
        for source, start, stop in zip(self.inputs, counts, counts[1:], strict=False):
            source.stamps = self.stamps[start:stop]

    def receive(self, source: Input, data: bytes) -> bool:
        """Take a serialised message that came at the time last told. A malformed one is counted and dropped."""
        if not source.is_listening:
            return False
        try:
            stamp = source.store(data) / NANOSECONDS
        except MalformedMessageError as error:
            source.malformed += 1
            source.last_malformed = str(error)
            return False
        # A simulator's sample may overtake the /clock message that belongs to it.
        if self.simulated_time and self.now < stamp < self._clock + _STAMP_LEAD:
            self.now = stamp
        source.received += 1
        source.note_arrival(self.now)
        if source is self.joints and self.joints.sets_pace and self.now >= self.schedule.next_step:
            self._due_samples += 1
        if source in self.sensors:
            self._sensed_at = self.now
        return True

    def update_time(self, clock: float) -> None:
        """Advance `now`. When the clock goes back, all that was known belongs to another run."""
        if clock < self._clock:
            self.now = clock
            for source in self.inputs:
                source.forget()
            self.restart()
        self._clock = clock
        if clock > self.now:
            self.now = clock

    def lock_sources(self, is_locked: bool) -> None:
        """While the robot moves, a topic that appears must not replace an estimate."""
        if self.estimate:
            self.estimate.is_locked = is_locked

    def restart(self) -> None:
        """Let the next complete sample start a new grid of deadlines."""
        self.schedule.restart()
        self._incomplete_since = math.inf

    @property
    def is_due(self) -> bool:
        """Whether a sensor has been heard since the deadline. Any other message would bring a step on an old sample."""
        return self._sensed_at >= self.schedule.next_step

    @property
    def awaits_clock(self) -> bool:
        """Whether simulated time has yet to begin."""
        return self.simulated_time and self._clock <= 0

    def take(self) -> bool:
        """Renew `state`, if a step is due and its sample is complete. Whether it is fit to use is not judged."""
        if not self.is_due or self.awaits_clock or not self._has_complete_sample():
            return False
        for sensor in self.sensors:
            sensor.prepare(self.now)
            if sensor.arrived == -math.inf:
                return False
            sensor.fill(self.state)
        self.schedule.advance(self.now, self.joints.period)
        self.just_skipped = max(self._due_samples - 1, 0)
        self._incomplete_since, self._due_samples = math.inf, 0
        return True

    def sensor_age(self, time: int) -> float:
        """Return the age of the oldest sensor at ROS time `time`: by stamp, or by arrival if stamps are of no use."""
        by_arrival = self.now - min([sensor.oldest_arrival() for sensor in self.sensors])
        stamps: list[int] = self._sensor_stamps.tolist()
        by_stamp = (time - min(stamps)) / NANOSECONDS
        return by_stamp if by_arrival < by_stamp < _PLAUSIBLE_STAMP_AGE and all(stamps) else by_arrival

    def _has_complete_sample(self) -> bool:
        period, oldest = self.joints.period, self.joints.oldest_driven_arrival
        if period == math.inf or oldest <= self.schedule.last_step:
            return False
        # Before the first step, whose frame fills the history, a sensor's rate may be unknown.
        is_first = self.schedule.last_step == -math.inf
        for sensor in self.sensors[1:]:
            if (is_first or sensor.period <= _SAME_RATE * period) and not sensor.is_estimated:
                oldest = min(oldest, sensor.arrived)
        if self.now - oldest <= _SAME_SAMPLE * period:
            return True
        self._incomplete_since = min(self._incomplete_since, self.now)
        return self.now - self._incomplete_since > _LONGEST_WAIT * period
