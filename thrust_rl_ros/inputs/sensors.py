"""The newest sample of each topic, and whether it is fit to use. Times are in seconds, stamps in nanoseconds."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_ros.contract.frames import LARGEST_SQUARE, SMALLEST_QUATERNION_SQUARE
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.contract.terms.base import Signal
from thrust_rl_ros.messages.cdr import MalformedMessageError, stamp_of
from thrust_rl_ros.messages.decode import FixedDecoder, ImuDecoder, OdometryDecoder
from thrust_rl_ros.messages.topics import IMU, IMU_TOPIC, ODOMETRY, ODOMETRY_TOPIC
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import one_line
from thrust_rl_ros.utils.types import Array

_PERIODS_AVERAGED = 20
_MOST_AVERAGED = 256
LARGEST_VALUE = math.sqrt(LARGEST_SQUARE)
_QUATERNION_TOLERANCE = 0.02
_UPRIGHT = (0.0, 0.0, 0.0, 1.0)


class Fault(NamedTuple):
    """What is wrong, and which guard it concerns. `message` holds no reading, so it lasts as long as its cause."""

    guard: str
    message: str
    reading: str = ""


class Input:
    """The newest sample of one topic. Subclasses say how to store a message, and what can be wrong with it.

    `provides` names the signals that it gives a policy. `flaw` is what is wrong with the values stored last.
    """

    provides: tuple[str, ...] = ()
    is_latched = False  # Its last message holds for good, and may be older than the node.
    is_estimated = False  # It is worked out from other sensors, in `prepare`.

    def __init__(self, topic: str, message_type: str, needed_by: str, timeout: float, stamps: int = 1) -> None:
        self.topic = self.label = topic
        self.message_type = message_type
        self.needed_by = needed_by
        self.timeout = timeout
        self.stamps = np.zeros(stamps, dtype=np.int64)
        self.flaw: Fault | None = None
        self.received = 0
        self.malformed = 0
        self.last_malformed = ""
        self.forget()

    def forget(self) -> None:
        """Behave as if nothing had arrived."""
        self.arrived = -math.inf
        self.period = math.inf
        self._periods_seen = 0

    @property
    def is_listening(self) -> bool:
        """Whether its topic's messages count."""
        return True

    def store(self, data: bytes) -> int:
        """Keep the values of a serialised message and return its stamp, or raise MalformedMessageError."""
        raise NotImplementedError

    def note_arrival(self, now: float) -> None:
        """Date the message just stored."""
        if self.arrived > -math.inf:
            if (seen := self._periods_seen) < _PERIODS_AVERAGED:
                self._periods_seen = seen = seen + 1
            if (interval := now - self.arrived) > self.timeout:
                interval = self.timeout
            self.period = interval if seen == 1 else self.period + (interval - self.period) / seen
        self.arrived = now

    def oldest_arrival(self) -> float:
        """Return when the oldest part of the sample came."""
        return self.arrived

    def problem(self, now: float) -> Fault | None:
        """Return why the sample must not be used, if so."""
        if self.arrived == -math.inf:
            advice = f"Publish {self.message_type} there"
            return Fault("absent", f"no valid message yet, so {self.needed_by} has no source. {advice}")
        if now - self.arrived > self.timeout:
            return Fault("stale", f"no valid message for over {self.timeout:g} s. Check its driver")
        return self.flaw

    def remark(self, now: float) -> str:
        """Return what to say of a topic that has no problem."""
        if self.is_estimated:
            return "estimated from the legs and the IMU"
        return f"fresh, at {1 / self.period:.0f} Hz" if 0 < self.period < math.inf else "fresh"

    def prepare(self, now: float) -> None:
        """Get ready for a step on the other sensors' newest samples."""

    def fill(self, state: RobotState) -> None:
        """Put the sample into a state."""


class FixedInput(Input):
    """A message of fixed size. `changed` is when its values last differed from those before."""

    _decode: FixedDecoder
    _values: tuple[float, ...] = ()
    _numbers = b""

    def forget(self) -> None:
        super().forget()
        self.changed = -math.inf

    def store(self, data: bytes) -> int:
        values, start = self._decode.layout(data)
        numbers = data[start : start + values.size]  # Bytes compare equal even where they hold NaN.
        self._differs, self._numbers, self._values = numbers != self._numbers, numbers, values.unpack(numbers)
        stamp = stamp_of(data) if self._decode.has_header else 0
        self.flaw = self._find_flaw()
        self.stamps[0] = stamp
        return stamp

    def note_arrival(self, now: float) -> None:
        if self._differs or self.arrived == -math.inf:
            self.changed = now
        super().note_arrival(now)

    @property
    def claims_motion(self) -> bool:
        """Whether the values hold a speed at which they could not stay as they are."""
        return False

    def _find_flaw(self) -> Fault | None:
        raise NotImplementedError


class ImuInput(FixedInput):
    """The IMU, turned from the frame in which it is mounted into the body's."""

    FIELDS = {  # noqa: RUF012
        "orientation": ImuDecoder.ORIENTATION,
        "angular_velocity": ImuDecoder.ANGULAR_VELOCITY,
        "linear_acceleration": ImuDecoder.LINEAR_ACCELERATION,
    }
    _LEAST_NOISE = 1e-4  # rad/s. No gyro at rest reads less, and a noiseless simulator at rest reads no more.

    def __init__(self, fields: Collection[str], needed_by: str, timeout: float, mounting: Sequence[float]) -> None:
        """`mounting` is the roll, pitch and yaw of the IMU in the body frame (rad)."""
        self.fields = {name: place for name, place in self.FIELDS.items() if name in fields}
        self.provides = tuple(self.fields)
        super().__init__(IMU_TOPIC, IMU, needed_by, timeout)
        self._decode = ImuDecoder()
        self._mounting = rotation.from_roll_pitch_yaw(*mounting) if any(mounting) else None
        self._recent: deque[tuple[float, ...]] = deque(maxlen=_MOST_AVERAGED)
        self._accelerations: deque[tuple[float, ...]] | None = None

    def note_arrival(self, now: float) -> None:
        self._recent.append(self._values)
        if self._accelerations is not None:
            self._accelerations.append(self._values[ImuDecoder.LINEAR_ACCELERATION])
        super().note_arrival(now)

    def fill(self, state: RobotState) -> None:
        for name, place in self.fields.items():
            setattr(state, name, self._in_body_frame(name) if self._mounting else self._values[place])

    def orientation(self) -> Sequence[float]:
        """Return the body's orientation. Without one, it is upright."""
        return self._in_body_frame("orientation") if self._values and "orientation" in self.fields else _UPRIGHT

    def tilt(self) -> float:
        """Return the angle between the body's z axis and the world's."""
        x, y, z, w = self.orientation()
        return 2 * math.atan2(math.hypot(x, y), math.hypot(z, w))

    def up(self) -> Sequence[float]:
        """Return the world's z axis in the body frame."""
        return rotation.rotate(rotation.inverse(self.orientation()), (0.0, 0.0, 1.0))

    def take_mean_gyro(self) -> Sequence[float]:
        """Return the mean angular velocity since the last call. One sample could be a foot's impact."""
        if "angular_velocity" not in self.fields:
            return (0.0, 0.0, 0.0)
        rates = [values[ImuDecoder.ANGULAR_VELOCITY] for values in self._recent]
        self._recent.clear()
        self._recent.append(self._values)
        return self._mean_in_body_frame(rates)

    def gyro(self) -> Sequence[float]:
        """Return the body's angular velocity."""
        return self._in_body_frame("angular_velocity")

    def keep_accelerations(self) -> None:
        """Make `take_mean_acceleration` work."""
        self._accelerations = deque(maxlen=_MOST_AVERAGED)

    def take_mean_acceleration(self) -> Array:
        """Return the accelerometer's mean since the last call, in the body frame."""
        assert self._accelerations is not None
        mean = self._mean_in_body_frame(self._accelerations or [self._values[ImuDecoder.LINEAR_ACCELERATION]])
        self._accelerations.clear()
        return np.array(mean)

    def as_published(self) -> tuple[Sequence[float], Sequence[float]]:
        """Return the orientation and the acceleration, in the IMU's own frame."""
        return self._values[ImuDecoder.ORIENTATION], self._values[ImuDecoder.LINEAR_ACCELERATION]

    def orientation_and_speed(self) -> tuple[Sequence[float], float]:
        """Return the orientation as it came, and how fast the gyro turns: 0 if that is not measured."""
        speed = math.hypot(*self._values[ImuDecoder.ANGULAR_VELOCITY])
        return self._values[ImuDecoder.ORIENTATION], speed if speed < LARGEST_VALUE else 0.0

    @property
    def claims_motion(self) -> bool:
        return self.orientation_and_speed()[1] > self._LEAST_NOISE

    def _mean_in_body_frame(self, vectors: Sequence[Sequence[float]]) -> Sequence[float]:
        mean = [sum(axis) / len(vectors) for axis in zip(*vectors, strict=True)]
        return rotation.rotate(self._mounting, mean) if self._mounting else mean

    def _in_body_frame(self, name: str) -> Sequence[float]:
        values = self._values[self.fields[name]]
        if self._mounting and name == "orientation":
            return rotation.multiply(values, rotation.inverse(self._mounting))
        return rotation.rotate(self._mounting, values) if self._mounting else values

    def _find_flaw(self) -> Fault | None:
        for name, place in self.fields.items():
            length = math.hypot(*self._values[place])
            if not length < LARGEST_VALUE:
                return Fault("values", f"its {name} is not finite. Check its driver")
            # A first covariance of -1 means "not measured".
            if self._values[place.stop] == -1:
                return Fault("values", f"it has no {name}. Use a topic that has, such as an orientation filter's")
            if name == "orientation" and length * length <= SMALLEST_QUATERNION_SQUARE:
                return Fault("quaternion", "it has no orientation, only zeros. Use an orientation filter's topic")
            if name == "orientation" and abs(length - 1) > _QUATERNION_TOLERANCE:
                message = "its orientation is no unit quaternion. Check its driver"
                return Fault("quaternion", message, f"length {length:.3g}")
        return None


class OdometryInput(FixedInput):
    """The body's linear velocity."""

    provides = ("linear_velocity",)
    _LEAST_SPEED = 0.05

    def __init__(self, needed_by: str, timeout: float, advice: str = "") -> None:
        """`advice` is for the user while no message has come."""
        super().__init__(ODOMETRY_TOPIC, ODOMETRY, needed_by, timeout)
        self._decode, self._advice = OdometryDecoder(), advice

    def problem(self, now: float) -> Fault | None:
        fault = super().problem(now)
        if fault and self._advice and self.arrived == -math.inf:
            return fault._replace(message=f"{fault.message}. {self._advice}")
        return fault

    @property
    def velocity(self) -> tuple[float, ...]:
        """In m/s, along the body's axes. Empty before the first message."""
        return self._values

    def fill(self, state: RobotState) -> None:
        state.linear_velocity = self._values

    @property
    def claims_motion(self) -> bool:
        return math.hypot(*self._values) > self._LEAST_SPEED

    def _find_flaw(self) -> Fault | None:
        if math.hypot(*self._values) < LARGEST_VALUE:
            return None
        return Fault("values", "its velocity is not finite. Check the estimator")


class SignalInput(Input):
    """The topic of a user's term."""

    def __init__(
        self, name: str, tables: ObservationTables, timeout: float, deserialise: Callable[[bytes], Any]
    ) -> None:
        signal: Signal = tables.extras[name]
        super().__init__(str(signal.topic), signal.message_type, tables.needed_by[name], signal.timeout or timeout)
        self.name, self.provides = name, (name,)
        self.label = f"extra/{name}"
        self.signal = signal
        self._deserialise = deserialise
        self._values = np.zeros(signal.size)

    def store(self, data: bytes) -> int:
        try:
            message = self._deserialise(data)
            values = np.asarray(self.signal.decode(message), dtype=np.float64).ravel()
        except Exception as error:
            raise MalformedMessageError(f"{self.needed_by} could not decode it: {one_line(error)}") from error
        if len(values) != len(self._values):
            raise MalformedMessageError(f"it has {len(values)} values, but {self.needed_by} takes {len(self._values)}")
        self._values = values
        is_finite = values.dot(values) < LARGEST_SQUARE
        self.flaw = None if is_finite else Fault("values", "a value is not finite. Check its source")
        stamp = getattr(getattr(message, "header", None), "stamp", None)
        self.stamps[0] = stamp.sec * 10**9 + stamp.nanosec if stamp else 0
        return int(self.stamps[0])

    def fill(self, state: RobotState) -> None:
        state.extra = {**(state.extra or {}), self.name: self._values}
