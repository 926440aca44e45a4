"""JointState, Imu, Odometry, Twist and Joy, read by offset. Each decoder remembers the layouts that it has seen."""

import struct
from collections import deque
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.messages.cdr import MalformedMessageError, Reader, Shape, stamp_of

_LAYOUTS_KEPT = 16

LayoutT = TypeVar("LayoutT")


class _Decoder(Generic[LayoutT]):
    def __init__(self) -> None:
        self._known: deque[tuple[Shape, LayoutT]] = deque(maxlen=_LAYOUTS_KEPT)

    def _layout(self, data: bytes) -> LayoutT:
        for shape, layout in self._known:
            if shape.fits(data):
                return layout
        reader = Reader(data)
        layout = self._walk(reader)
        self._known.appendleft((Shape(data, reader), layout))
        return layout

    def _walk(self, reader: Reader) -> LayoutT:
        raise NotImplementedError


class JointSample(NamedTuple):
    """A JointState. Each array is empty or has one value for each name."""

    stamp: int
    names: tuple[str, ...]
    position: Array
    velocity: Array
    effort: Array


class JointStateDecoder(_Decoder[tuple[tuple[str, ...], np.dtype, list[tuple[int, int]]]]):
    """sensor_msgs/JointState."""

    def __call__(self, data: bytes) -> JointSample:
        names, dtype, (position, velocity, effort) = self._layout(data)
        return JointSample(
            stamp_of(data),
            names,
            np.frombuffer(data, dtype, *position),
            np.frombuffer(data, dtype, *velocity),
            np.frombuffer(data, dtype, *effort),
        )

    def _walk(self, reader: Reader) -> tuple[tuple[str, ...], np.dtype, list[tuple[int, int]]]:
        reader.header()
        names = tuple(reader.string("name") for _ in range(reader.length("name")))
        if len(set(names)) != len(names):
            raise MalformedMessageError("it names a joint twice")
        arrays = []
        for field in ("position", "velocity", "effort"):
            count = reader.length(field)
            if count not in (0, len(names)):
                raise MalformedMessageError(f"it has {len(names)} names but {count} values in '{field}'")
            arrays.append((count, reader.doubles(count, field)))
        return names, np.dtype(reader.order + "f8"), arrays


class FixedDecoder(_Decoder[tuple[struct.Struct, int]]):
    """A message that ends in a fixed run of float64. Calling it gives the stamp and the values of interest."""

    has_header = True
    _strings: tuple[str, ...] = ()
    _format: str

    def __call__(self, data: bytes) -> tuple[int, tuple[float, ...]]:
        values, start = self._layout(data)
        return stamp_of(data) if self.has_header else 0, values.unpack_from(data, start)

    def numbers(self, data: bytes) -> bytes:
        """Return the whole run of float64 as bytes, which compare equal even where they hold NaN."""
        values, start = self._layout(data)
        return data[start : start + values.size]

    def _walk(self, reader: Reader) -> tuple[struct.Struct, int]:
        if self.has_header:
            reader.header()
        for field in self._strings:
            reader.string(field)
        values = struct.Struct(reader.order + self._format)
        return values, reader.doubles(values.size // 8, "its values")


class ImuDecoder(FixedDecoder):
    """sensor_msgs/Imu: orientation, angular velocity and acceleration, each followed by its first covariance."""

    _format = "5d64x4d64x4d64x"
    ORIENTATION, ANGULAR_VELOCITY, LINEAR_ACCELERATION = slice(0, 4), slice(5, 8), slice(9, 12)


class OdometryDecoder(FixedDecoder):
    """nav_msgs/Odometry: the linear velocity in the child frame."""

    _strings = ("child_frame_id",)
    _format = "344x3d312x"


class TwistStampedDecoder(FixedDecoder):
    """geometry_msgs/TwistStamped: vx, vy and yaw rate."""

    _format = "2d24xd"


class TwistDecoder(TwistStampedDecoder):
    """geometry_msgs/Twist: vx, vy and yaw rate."""

    has_header = False


class JoyDecoder(_Decoder[tuple[struct.Struct, int]]):
    """sensor_msgs/Joy: the buttons."""

    def __call__(self, data: bytes) -> tuple[int, ...]:
        buttons, start = self._layout(data)
        return buttons.unpack_from(data, start)

    def _walk(self, reader: Reader) -> tuple[struct.Struct, int]:
        reader.header()
        reader.skip(4 * reader.length("axes"), 4, "axes")
        count = reader.length("buttons")
        start = reader.skip(4 * count, 4, "buttons")
        return struct.Struct(f"{reader.order}{count}i"), start


class ArrayDecoder(_Decoder[tuple[np.dtype, int, int]]):
    """std_msgs/Float64MultiArray: the data."""

    def __call__(self, data: bytes) -> Array:
        return np.frombuffer(data, *self._layout(data))

    def _walk(self, reader: Reader) -> tuple[np.dtype, int, int]:
        for _ in range(reader.length("layout.dim")):
            reader.string("layout.dim")
            reader.skip(8, 4, "layout.dim")
        reader.skip(4, 4, "layout.data_offset")
        count = reader.length("data")
        return np.dtype(reader.order + "f8"), count, reader.doubles(count, "data")
