"""The messages that the nodes publish, written into templates.

Stamps are in ns. Joint values are (joints,), vectors (3,) and quaternions x, y, z, w, all in SI units.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from thrust_rl_ros.messages.cdr import Template
from thrust_rl_ros.utils.types import Array


class JointStateEncoder:
    """An encoder of sensor_msgs/JointState for fixed names."""

    def __init__(self, names: Sequence[str], with_effort: bool = True) -> None:
        self._template = template = Template()
        template.header()
        template.integer(len(names))
        for name in names:
            template.string(name)
        counts = (len(names), len(names), len(names) if with_effort else 0)
        self._position, self._velocity, self._effort = template.views([template.sequence(count) for count in counts])
        # Between two arrays lie a count and its padding, which take the room of one value.
        self._rows = as_strided(self._position, (2 + with_effort, len(names)), (8 * (len(names) + 1), 8))

    def __call__(self, stamp: int, position: ArrayLike, velocity: ArrayLike, effort: ArrayLike = ()) -> bytes:
        self._position[:] = position
        self._velocity[:] = velocity
        self._effort[:] = effort
        return self._template.finish(stamp)

    def from_rows(self, stamp: int, rows: Array) -> bytes:
        """Likewise, from one array with a row for each field."""
        self._rows[...] = rows
        return self._template.finish(stamp)


class ImuEncoder:
    """An encoder of sensor_msgs/Imu with unknown covariances."""

    def __init__(self, frame_id: str) -> None:
        self._template = template = Template()
        template.header(frame_id)
        fields = template.views([template.doubles(count) for count in (4, 9, 3, 9, 3, 9)])
        self._orientation, self._angular_velocity, self._acceleration = fields[::2]

    def __call__(
        self, stamp: int, orientation: ArrayLike, angular_velocity: ArrayLike, acceleration: ArrayLike
    ) -> bytes:
        self._orientation[:] = orientation
        self._angular_velocity[:] = angular_velocity
        self._acceleration[:] = acceleration
        return self._template.finish(stamp)


class OdometryEncoder:
    """An encoder of nav_msgs/Odometry with unknown covariances."""

    def __init__(self, frame_id: str, child_frame_id: str) -> None:
        self._template = template = Template()
        template.header(frame_id)
        template.string(child_frame_id)
        fields = template.views([template.doubles(count) for count in (3, 4, 36, 3, 3, 36)])
        self._position, self._orientation, _, self._linear, self._angular, _ = fields

    def __call__(
        self, stamp: int, position: ArrayLike, orientation: ArrayLike, linear: ArrayLike, angular: ArrayLike
    ) -> bytes:
        self._position[:] = position
        self._orientation[:] = orientation
        self._linear[:] = linear
        self._angular[:] = angular
        return self._template.finish(stamp)


class ArrayEncoder:
    """An encoder of std_msgs/Float64MultiArray without a layout, as ros2_control's forward controllers take it."""

    def __init__(self, size: int) -> None:
        self._template = template = Template()
        template.integer(0)
        template.integer(0)
        [self._values] = template.views([template.sequence(size)])

    def __call__(self, values: ArrayLike) -> bytes:
        self._values[:] = values
        return self._template.finish()


def encode_float32_array(values: ArrayLike) -> bytes:
    """Return a std_msgs/Float32MultiArray without a layout."""
    template, data = Template(), np.asarray(values, dtype="<f4")
    for number in (0, 0, data.size):
        template.integer(number)
    return template.finish() + data.tobytes()


def encode_string(text: str) -> bytes:
    """Return a std_msgs/String."""
    template = Template()
    template.string(text)
    return template.finish()


def encode_float(value: float) -> bytes:
    """Return a std_msgs/Float64."""
    return _of_doubles([value])


def encode_twist(vx: float, vy: float, yaw_rate: float, stamp: int | None = None) -> bytes:
    """Return a geometry_msgs/Twist or, with a stamp, a TwistStamped."""
    return _of_doubles([vx, vy, 0.0, 0.0, 0.0, yaw_rate], stamp)


def encode_pose(stamp: int, pose: Sequence[float], frame_id: str = "") -> bytes:
    """Return a geometry_msgs/PoseStamped of a position and a quaternion."""
    return _of_doubles(pose, stamp, frame_id)


def _of_doubles(values: Sequence[float], stamp: int | None = None, frame_id: str = "") -> bytes:
    template = Template()
    if stamp is not None:
        template.header(frame_id)
    template.views([template.doubles(len(values))])[0][:] = values
    return template.finish() if stamp is None else template.finish(stamp)


def encode_joy(stamp: int, axes: Sequence[float], buttons: Sequence[int]) -> bytes:
    """Return a sensor_msgs/Joy."""
    template = Template()
    template.header()
    template.integer(len(axes))  # This also aligns what follows.
    return template.finish(stamp) + struct.pack(f"<{len(axes)}fI{len(buttons)}i", *axes, len(buttons), *buttons)


def encode_diagnostics(stamp: int, host: str, statuses: Sequence[tuple[int, str, str, Mapping[str, str]]]) -> bytes:
    """Return a diagnostic_msgs/DiagnosticArray. Each status is a level, a name, a message and values."""
    template = Template()
    template.header()
    template.integer(len(statuses))
    for level, name, message, values in statuses:
        template.byte(level)
        for text in (name, message, host):
            template.string(text)
        template.integer(len(values))
        for key, value in values.items():
            template.string(key)
            template.string(value)
    return template.finish(stamp)


def encode_clock(time: int) -> bytes:
    """Return a rosgraph_msgs/Clock for a time in nanoseconds."""
    template = Template()
    template.doubles(1)  # A stamp's worth of room.
    return template.finish(time)
