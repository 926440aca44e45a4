"""Quaternions as x, y, z, w. Components may be floats, which is fastest for one robot, or arrays of many."""

import math
from collections.abc import Sequence
from typing import Any

Vector = tuple[Any, Any, Any]
Quaternion = tuple[Any, Any, Any, Any]


def projected_gravity(x: Any, y: Any, z: Any, w: Any) -> Vector:
    """Return the world's (0, 0, -1) in the body frame. The quaternion need not have unit length."""
    twice = 2.0 / (x * x + y * y + z * z + w * w)
    return (w * y - x * z) * twice, -(w * x + y * z) * twice, (x * x + y * y) * twice - 1.0


def multiply(left: Sequence[Any], right: Sequence[Any]) -> Quaternion:
    """Return the rotation `right` followed by `left`."""
    ax, ay, az, aw = left
    bx, by, bz, bw = right
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def inverse(quaternion: Sequence[Any]) -> Quaternion:
    """Return the opposite of a unit rotation."""
    x, y, z, w = quaternion
    return -x, -y, -z, w


def rotate(quaternion: Sequence[Any], vector: Sequence[Any]) -> Vector:
    """Turn a vector by a unit rotation."""
    return multiply(multiply(quaternion, (*vector, 0.0)), inverse(quaternion))[:3]


def from_roll_pitch_yaw(roll: float, pitch: float, yaw: float) -> Quaternion:
    """Return the rotation about the fixed x, y and z axes in turn, as in URDF."""
    about_x = (math.sin(roll / 2), 0.0, 0.0, math.cos(roll / 2))
    about_y = (0.0, math.sin(pitch / 2), 0.0, math.cos(pitch / 2))
    about_z = (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    return multiply(about_z, multiply(about_y, about_x))


def heading(x: Any, y: Any, z: Any, w: Any) -> tuple[Any, Any]:
    """Return the cosine and the sine of the yaw."""
    east, north = w * w + x * x - y * y - z * z, 2 * (w * z + x * y)
    length = (east * east + north * north + 1e-18) ** 0.5
    return east / length, north / length
