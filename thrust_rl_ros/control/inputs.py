"""The newest sample of each topic, and whether it is fit to use. Times are in seconds, stamps in nanoseconds."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from thrust_rl_ros.contract import rotation
from thrust_rl_ros.contract.frames import LARGEST_SQUARE, SMALLEST_QUATERNION_SQUARE
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import Array, RobotState
from thrust_rl_ros.contract.terms import Signal
from thrust_rl_ros.errors import one_line
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.messages.decode import FixedDecoder, ImuDecoder, JointStateDecoder, OdometryDecoder

_PERIODS_AVERAGED = 20


class Input:
    """One topic. Subclasses say how to store a message, what can be wrong with it, and where it goes."""

    def __init__(self, topic: str, message_type: str, needed_by: str, timeout: float, stamps: int = 1) -> None:
        self.topic = topic
        self.message_type = message_type
        self.needed_by = needed_by
        self.timeout = timeout
        self.stamps = np.zeros(stamps, dtype=np.int64)
        self.received = 0
        self.malformed = 0
        self.last_malformed = ""
        self.forget()

    def forget(self) -> None:
        """Behave as if nothing had arrived."""
        self.arrived = -math.inf
        self.period = math.inf
        self._periods_seen = 0

    def store(self, data: bytes) -> int:
        """Keep the values of a serialised message and return its stamp, or raise MalformedMessageError."""
        raise NotImplementedError

    def note_arrival(self, now: float) -> None:
        """Date the message just stored."""
        if self.arrived > -math.inf:
            self._periods_seen = seen = min(self._periods_seen + 1, _PERIODS_AVERAGED)
            interval = min(now - self.arrived, self.timeout)
            self.period = interval if seen == 1 else self.period + (interval - self.period) / seen
        self.arrived = now

    def oldest_arrival(self) -> float:
        """Return when the oldest part of the sample came."""
        return self.arrived

    def problem(self, now: float) -> str:
        """Return why the sample must not be used, or nothing."""
        if self.arrived == -math.inf:
            return f"no valid message yet, so {self.needed_by} has no source. Publish {self.message_type} there"
        if now - self.arrived > self.timeout:
            return f"no valid message for over {self.timeout:g} s. Check its driver"
        return self._bad_value()

    def fill(self, state: RobotState) -> None:
        """Put the sample into a state."""

    def _bad_value(self) -> str:
        return ""


class JointInput(Input):
    """Joints by name: in any order, among others, or spread over several publishers."""

    def __init__(self, tables: ObservationTables, timeout: float) -> None:
        self._names = tables.spec.joint_names
        self._arrivals = np.empty(len(self._names))
        # These set the pace. Others, such as an arm with a slow driver of its own, need only be fresh.
        self._driven = np.array(tables.spec.joint_indices(tables.spec.action_joints))
        super().__init__("joint_states", "sensor_msgs/msg/JointState", "the policy", timeout, len(self._names))
        self._decode = JointStateDecoder()
        self._route = lru_cache(maxsize=64)(self._find_route)
        self._measured = np.zeros((2, len(self._names)))
        self._position, self._velocity = self._measured
        self._read = np.array([tables.columns_read("joint_position"), tables.columns_read("joint_velocity")])
        self._used = np.zeros_like(self._measured)
        self._used_position, self._used_velocity = self._used
        self._last_names: tuple[str, ...] = ()

    def forget(self) -> None:
        super().forget()
        self._arrivals[:] = -math.inf

    def store(self, data: bytes) -> int:
        sample = self._decode(data)
        self._last_names = sample.names
        theirs, ours, self._has_first_joint = self._route(sample.names)
        self._stored = ours
        self._position[ours] = sample.position[theirs] if len(sample.position) else math.nan
        self._velocity[ours] = sample.velocity[theirs] if len(sample.velocity) else math.nan
        self.stamps[ours] = sample.stamp
        return sample.stamp

    def note_arrival(self, now: float) -> None:
        self._arrivals[self._stored] = now
        # One joint sets the period, which would otherwise shrink with the number of publishers.
        if self._has_first_joint:
            super().note_arrival(now)

    def oldest_arrival(self) -> float:
        return float(self._arrivals[self._arrivals.argmin()])

    def oldest_driven_arrival(self) -> float:
        """Return when the oldest of the driven joints came."""
        arrivals = self._arrivals.take(self._driven)
        return float(arrivals[arrivals.argmin()])

    def problem(self, now: float) -> str:
        if now - self.oldest_arrival() <= self.timeout:
            return self._bad_value()
        missing, stale = self._arrivals == -math.inf, now - self._arrivals > self.timeout
        if missing.any() and self._last_names:
            others = [name for name in self._last_names if name not in self._names]
            hint = f"; it has {_listed(others)}" if others else ""
            return f"missing joint {self._chosen(missing)}{hint}. Publish every joint under the policy's name for it"
        if stale.all():
            return super().problem(now)
        return f"no message for over {self.timeout:g} s has joint {self._chosen(stale)}. Check its driver"

    def fill(self, state: RobotState) -> None:
        state.joint_position, state.joint_velocity = self._used_position, self._used_velocity

    def _bad_value(self) -> str:
        # Drivers give NaN for what they do not measure, which matters only if the policy reads it.
        np.copyto(self._used, self._measured, where=self._read)
        if np.vdot(self._used, self._used) < LARGEST_SQUARE:
            return ""
        field, joint = np.unravel_index(np.nan_to_num(np.abs(self._used), nan=np.inf).argmax(), self._used.shape)
        return (
            f"the {('position', 'velocity')[field]} of {self._names[joint]} is absent or not finite. Check its driver"
        )

    def _find_route(self, names: tuple[str, ...]) -> tuple[Array, Array, bool]:
        places = {name: place for place, name in enumerate(names)}
        ours = [joint for joint, name in enumerate(self._names) if name in places]
        theirs = [places[self._names[joint]] for joint in ours]
        return np.array(theirs, dtype=np.intp), np.array(ours, dtype=np.intp), self._driven[0] in ours

    def _chosen(self, mask: Array) -> str:
        return _listed([self._names[joint] for joint in np.flatnonzero(mask)])


class _FixedInput(Input):
    _decode: FixedDecoder
    _values: tuple[float, ...] = ()

    def store(self, data: bytes) -> int:
        stamp, self._values = self._decode(data)
        self.stamps[0] = stamp
        return stamp


class ImuInput(_FixedInput):
    """The IMU, turned from the frame in which it is mounted into the body's."""

    FIELDS = {  # noqa: RUF012
        "orientation": ImuDecoder.ORIENTATION,
        "angular_velocity": ImuDecoder.ANGULAR_VELOCITY,
        "linear_acceleration": ImuDecoder.LINEAR_ACCELERATION,
    }

    def __init__(self, tables: ObservationTables, timeout: float, mounting: Sequence[float]) -> None:
        """`mounting` is the roll, pitch and yaw of the IMU in the body frame."""
        self._fields = {name: place for name, place in self.FIELDS.items() if name in tables.needed_by}
        super().__init__("imu/data", "sensor_msgs/msg/Imu", tables.needed_by[next(iter(self._fields))], timeout)
        self._decode = ImuDecoder()
        self._mounting = rotation.from_roll_pitch_yaw(*mounting) if any(mounting) else None

    def fill(self, state: RobotState) -> None:
        for name, place in self._fields.items():
            values = self._values[place]
            if self._mounting and name == "orientation":
                values = rotation.multiply(values, rotation.inverse(self._mounting))
            elif self._mounting:
                values = rotation.rotate(self._mounting, values)
            setattr(state, name, values)

    def _bad_value(self) -> str:
        for name, place in self._fields.items():
            square = _square(self._values[place])
            if not square < LARGEST_SQUARE:
                return f"its {name} is not finite. Check its driver"
            # A first covariance of -1 means "not measured".
            if self._values[place.stop] == -1 or (name == "orientation" and square <= SMALLEST_QUATERNION_SQUARE):
                return f"it has no {name}. Use a topic that has, such as the output of an orientation filter"
        return ""


class OdometryInput(_FixedInput):
    """The body's linear velocity."""

    def __init__(self, tables: ObservationTables, timeout: float) -> None:
        super().__init__("odom", "nav_msgs/msg/Odometry", tables.needed_by["linear_velocity"], timeout)
        self._decode = OdometryDecoder()

    def fill(self, state: RobotState) -> None:
        state.linear_velocity = self._values

    def _bad_value(self) -> str:
        return "" if _square(self._values) < LARGEST_SQUARE else "its velocity is not finite. Check the estimator"


class CommandInput(_FixedInput):
    """The velocity command. It never holds the policy up: without a good one, the command is zero."""

    def __init__(self, decode: FixedDecoder, timeout: float) -> None:
        name = "TwistStamped" if decode.has_header else "Twist"
        super().__init__("cmd_vel", f"geometry_msgs/msg/{name}", "the command", timeout)
        self._decode = decode

    def value(self, now: float) -> tuple[float, ...]:
        """Return vx, vy and yaw rate."""
        return self._values if self.is_live(now) and not self._bad_value() else (0.0, 0.0, 0.0)

    def is_live(self, now: float) -> bool:
        """Return whether a recent message stands."""
        return now - self.arrived < self.timeout

    def problem(self, now: float) -> str:
        return self._bad_value() if self.is_live(now) else ""

    def _bad_value(self) -> str:
        return "" if _square(self._values) < LARGEST_SQUARE else "it is not finite, so zero is used. Check its source"


class SignalInput(Input):
    """The topic of a user's term."""

    def __init__(
        self, name: str, tables: ObservationTables, timeout: float, deserialise: Callable[[bytes], Any]
    ) -> None:
        signal: Signal = tables.extras[name]
        super().__init__(str(signal.topic), signal.message_type, tables.needed_by[name], signal.timeout or timeout)
        self.name = name
        self._signal = signal
        self._deserialise = deserialise
        self._values = np.zeros(signal.size)

    def store(self, data: bytes) -> int:
        try:
            message = self._deserialise(data)
            values = np.asarray(self._signal.decode(message), dtype=np.float64).ravel()
        except Exception as error:
            raise MalformedMessageError(f"{self.needed_by} could not decode it: {one_line(error)}") from error
        if len(values) != len(self._values):
            raise MalformedMessageError(f"it has {len(values)} values, but {self.needed_by} takes {len(self._values)}")
        self._values = values
        stamp = getattr(getattr(message, "header", None), "stamp", None)
        self.stamps[0] = stamp.sec * 10**9 + stamp.nanosec if stamp else 0
        return int(self.stamps[0])

    def fill(self, state: RobotState) -> None:
        state.extra = {**(state.extra or {}), self.name: self._values}

    def _bad_value(self) -> str:
        return "" if self._values.dot(self._values) < LARGEST_SQUARE else "a value is not finite. Check its source"


def _square(values: Sequence[float]) -> float:
    length = math.hypot(*values)
    return length * length


def _listed(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"{name:.64}" for name in names[:most]) + more
