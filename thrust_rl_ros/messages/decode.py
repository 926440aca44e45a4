"""The messages that the nodes take, read by offset. Each decoder remembers the layouts that it has seen."""

import struct
from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_ros.messages.cdr import MalformedMessageError, Reader, Shape, stamp_of
from thrust_rl_ros.utils.types import Array

_LAYOUTS_KEPT = 16

LayoutT = TypeVar("LayoutT")


class _Decoder(Generic[LayoutT]):
    def __init__(self) -> None:
        self._known: deque[tuple[Shape, LayoutT]] = deque(maxlen=_LAYOUTS_KEPT)

    def layout(self, data: bytes) -> LayoutT:
        """Return where the values of a message lie, or raise MalformedMessageError."""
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


@dataclass(frozen=True, eq=False)
class JointLayout:
    """The names in a JointState, and the count and the offset of its positions, velocities and efforts."""

    names: tuple[str, ...]
    dtype: np.dtype
    arrays: list[tuple[int, int]]


class JointStateDecoder(_Decoder[JointLayout]):
    """A decoder of sensor_msgs/JointState."""

    def __call__(self, data: bytes) -> JointSample:
        layout = self.layout(data)
        arrays = (np.frombuffer(data, layout.dtype, *place) for place in layout.arrays)
        return JointSample(stamp_of(data), layout.names, *arrays)

    def _walk(self, reader: Reader) -> JointLayout:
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
        return JointLayout(names, np.dtype(reader.order + "f8"), arrays)


class FixedDecoder(_Decoder[tuple[struct.Struct, int]]):
    """A message that ends in a fixed run of float64. Calling it gives the stamp and the values of interest."""

    has_header = True
    _strings: tuple[str, ...] = ()
    _format: str

    def __call__(self, data: bytes) -> tuple[int, tuple[float, ...]]:
        values, start = self.layout(data)
        return stamp_of(data) if self.has_header else 0, values.unpack_from(data, start)

    def _walk(self, reader: Reader) -> tuple[struct.Struct, int]:
        if self.has_header:
            reader.header()
        for field in self._strings:
            reader.string(field)
        values = struct.Struct(reader.order + self._format)
        return values, reader.doubles(values.size // 8, "its values")


class ImuDecoder(FixedDecoder):
    """A decoder of sensor_msgs/Imu: orientation, angular velocity and acceleration, each with its first covariance."""

    _format = "5d64x4d64x4d64x"
    ORIENTATION, ANGULAR_VELOCITY, LINEAR_ACCELERATION = slice(0, 4), slice(5, 8), slice(9, 12)


class OdometryDecoder(FixedDecoder):
    """A decoder of nav_msgs/Odometry: the linear velocity in the child frame."""

    _strings = ("child_frame_id",)
    _format = "344x3d312x"


class TwistStampedDecoder(FixedDecoder):
    """A decoder of geometry_msgs/TwistStamped: vx, vy and yaw rate."""

    _format = "2d24xd"


class TwistDecoder(TwistStampedDecoder):
    """A decoder of geometry_msgs/Twist: vx, vy and yaw rate."""

    has_header = False


class PoseStampedDecoder(FixedDecoder):
    """A decoder of geometry_msgs/PoseStamped: the position, and the orientation as x, y, z, w."""

    _format = "7d"


class Float64Decoder(FixedDecoder):
    """A decoder of std_msgs/Float64."""

    has_header = False
    _format = "d"


class JoyDecoder(_Decoder[list[tuple[struct.Struct, int]]]):
    """A decoder of sensor_msgs/Joy: the axes, and the buttons."""

    def __call__(self, data: bytes) -> tuple[tuple[float, ...], tuple[int, ...]]:
        axes, buttons = (values.unpack_from(data, start) for values, start in self.layout(data))
        return axes, buttons

    def _walk(self, reader: Reader) -> list[tuple[struct.Struct, int]]:
        reader.header()
        arrays = []
        for field, code in (("axes", "f"), ("buttons", "i")):
            count = reader.length(field)
            arrays.append((struct.Struct(f"{reader.order}{count}{code}"), reader.skip(4 * count, 4, field)))
        return arrays


class ArrayDecoder(_Decoder[tuple[np.dtype, int, int]]):
    """A decoder of std_msgs/Float64MultiArray: the data."""

    _width = 8

    def __call__(self, data: bytes) -> Array:
        return np.frombuffer(data, *self.layout(data))

    def _walk(self, reader: Reader) -> tuple[np.dtype, int, int]:
        for _ in range(reader.length("layout.dim")):
            reader.string("layout.dim")
            reader.skip(8, 4, "layout.dim")
        reader.skip(4, 4, "layout.data_offset")
        count = reader.length("data")
        start = reader.skip(self._width * count, self._width, "data")
        return np.dtype(f"{reader.order}f{self._width}"), count, start


class Float32ArrayDecoder(ArrayDecoder):
    """A decoder of std_msgs/Float32MultiArray: the data."""

    _width = 4
