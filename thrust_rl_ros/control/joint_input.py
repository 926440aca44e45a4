"""The newest reading of each joint."""

import math
from functools import lru_cache

import numpy as np

from thrust_rl_ros.contract.frames import LARGEST_SQUARE
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import Array, RobotState
from thrust_rl_ros.control.inputs import LARGEST_VALUE, Fault, Input
from thrust_rl_ros.errors import listed
from thrust_rl_ros.messages.decode import JointStateDecoder


class JointInput(Input):
    """Joints by name: in any order, among others, or spread over several publishers.

    Each joint has its own time of arrival and of change. `position` and `velocity` are the last finite readings,
    and `held_position` is the last one within the range given to `hold_within`.
    """

    def __init__(self, tables: ObservationTables, timeout: float, needed: Array) -> None:
        """`needed` marks, in two rows, the positions and velocities that must be measured."""
        spec = tables.spec
        self.names = spec.joint_names
        self.needed = needed
        self.arrivals, self.changes = np.empty((2, len(self.names)))
        # These set the pace. Others, such as an arm with a slow driver of its own, need only be fresh.
        self._driven = np.array(spec.joint_indices(spec.action_joints))
        super().__init__("joint_states", "sensor_msgs/msg/JointState", "the policy", timeout, len(self.names))
        self._decode = JointStateDecoder()
        self._route = lru_cache(maxsize=64)(self._find_route)
        self._finite = np.array([spec.default_position, np.zeros(len(self.names))])
        self.position, self.velocity = self._finite
        self._measured = np.full_like(self._finite, math.nan)
        self._measured_position, self._measured_velocity = self._measured
        self.is_finite = self._all_finite = np.ones(needed.shape, dtype=bool)
        self.hold_within(np.full(len(self.names), -math.inf), np.full(len(self.names), math.inf))
        self.held_position = np.where(needed[0], math.nan, spec.default_position)
        self._last_names: tuple[str, ...] = ()

    def forget(self) -> None:
        super().forget()
        self.arrivals[:] = self.changes[:] = -math.inf
        self._has_every_joint = False

    def hold_within(self, low: Array, high: Array) -> None:
        """Let no reading outside a range become the held position, to which a driver would go at full force."""
        self._lowest, self._highest = np.maximum(low, -LARGEST_VALUE), np.minimum(high, LARGEST_VALUE)

    def store(self, data: bytes) -> int:
        sample = self._decode(data)
        self._last_names = sample.names
        theirs, ours, self._has_first_joint = self._route(sample.names)
        self._stored = ours
        self._measured_position[ours] = sample.position[theirs] if len(sample.position) else math.nan
        self._measured_velocity[ours] = sample.velocity[theirs] if len(sample.velocity) else math.nan
        self.stamps[ours] = sample.stamp
        return sample.stamp

    def note_arrival(self, now: float) -> None:
        self.arrivals[self._stored] = now
        # One joint sets the period, which would otherwise shrink with the number of publishers.
        if self._has_first_joint:
            super().note_arrival(now)
        readings = self._finite_readings()
        differs = readings != self._finite
        self.changes[differs[0] | differs[1]] = now
        if not self._has_every_joint:
            np.copyto(self.changes, self.arrivals, where=self.changes == -math.inf)
            self._has_every_joint = self.oldest_arrival() > -math.inf
        self._finite[...] = readings
        measured = self._measured_position
        np.copyto(self.held_position, measured, where=(measured >= self._lowest) & (measured <= self._highest))

    def oldest_arrival(self) -> float:
        return float(self.arrivals[self.arrivals.argmin()])

    def oldest_driven_arrival(self) -> float:
        """Return when the oldest of the driven joints came."""
        arrivals = self.arrivals.take(self._driven)
        return float(arrivals[arrivals.argmin()])

    def problem(self, now: float) -> Fault | None:
        if now - self.oldest_arrival() <= self.timeout:
            return self.flaw
        missing, stale = self.arrivals == -math.inf, now - self.arrivals > self.timeout
        if missing.any() and self._last_names:
            others = [name for name in self._last_names if name not in self.names]
            hint = f"; it has {listed(others)}" if others else ""
            advice = "Publish every joint under the policy's name for it"
            return Fault("absent", f"missing joint {self.chosen(missing)}{hint}. {advice}")
        if stale.all():
            return super().problem(now)
        return Fault(
            "stale", f"no message for over {self.timeout:g} s has joint {self.chosen(stale)}. Check its driver"
        )

    def fill(self, state: RobotState) -> None:
        state.joint_position, state.joint_velocity = self.position, self.velocity

    def chosen(self, mask: Array) -> str:
        """Return the names of the marked joints."""
        return listed([self.names[joint] for joint in np.flatnonzero(mask)])

    def _finite_readings(self) -> Array:
        self.flaw, self.is_finite = None, self._all_finite
        if np.vdot(self._measured, self._measured) < LARGEST_SQUARE:
            return self._measured
        self.is_finite = np.abs(self._measured) < LARGEST_VALUE
        # Drivers give NaN for what they do not measure, which matters only if it is needed.
        missing = self.needed & ~self.is_finite
        if missing.any():
            field = 0 if missing[0].any() else 1
            what = f"the {('position', 'velocity')[field]} of {self.chosen(missing[field])}"
            self.flaw = Fault("values", f"{what} is absent or not finite. Check its driver")
        return np.where(self.is_finite, self._measured, self._finite)

    def _find_route(self, names: tuple[str, ...]) -> tuple[Array, Array, bool]:
        places = {name: place for place, name in enumerate(names)}
        ours = [joint for joint, name in enumerate(self.names) if name in places]
        theirs = [places[self.names[joint]] for joint in ours]
        return np.array(theirs, dtype=np.intp), np.array(ours, dtype=np.intp), self._driven[0] in ours
