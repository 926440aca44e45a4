"""Where a body is, given the hinges between it and the IMU. Every array has one row for each robot.

Rotations are matrices (robots, 3, 3), vectors are (robots, 3) in m, and joint positions (robots, joints) in rad.
"""

from collections.abc import Callable

import numpy as np
from pydantic import Field, field_validator

from thrust_rl_ros.contract.spec import Name
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import Section

Point = tuple[float, float, float]

_IDENTITY = np.eye(3)
# `vector @ _CROSS` is the matrix, flattened, that takes the cross product with that vector.
_CROSS = np.cross(_IDENTITY[:, None], _IDENTITY).transpose(0, 2, 1).reshape(3, 9)


class Hinge(Section):
    """A joint's axis and a point on it, in the IMU's frame while every joint is at zero."""

    joint: Name
    axis: Point = (0.0, 0.0, 1.0)
    point: Point = (0.0, 0.0, 0.0)

    @field_validator("axis")
    @classmethod
    def _unit(cls, axis: Point) -> Point:
        if not any(axis):
            raise ValueError("it has no direction. Give one such as [0, 0, 1].")
        x, y, z = np.divide(axis, np.linalg.norm(axis)).tolist()
        return x, y, z


class Body(Section):
    """The hinges from the IMU outwards, and the body's pose in the IMU's frame while they are at zero."""

    chain: list[Hinge] = Field(default_factory=list, max_length=16)
    position: Point = (0.0, 0.0, 0.0)
    orientation: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)

    @field_validator("orientation")
    @classmethod
    def _not_zero(cls, orientation: tuple[float, ...]) -> tuple[float, ...]:
        if not any(orientation):
            raise ValueError("it is all zeros. Give a unit quaternion as x, y, z, w.")
        return orientation

    def renamed(self, new_name: Callable[[str], str]) -> "Body":
        """Return it with other names for its joints."""
        chain = [hinge.model_copy(update={"joint": new_name(hinge.joint)}) for hinge in self.chain]
        return self.model_copy(update={"chain": chain})


def cross_matrices(vectors: Array) -> Array:
    """Return, for each vector (..., 3), the matrix that takes the cross product with it."""
    result: Array = (vectors @ _CROSS).reshape(*vectors.shape, 3)
    return result


def matrices(quaternions: Array) -> Array:
    """Return the rotation matrices of quaternions given as x, y, z, w, of any length."""
    unit = quaternions / np.sqrt(np.square(quaternions).sum(axis=1, keepdims=True))
    cross = cross_matrices(unit[:, :3])
    result: Array = _IDENTITY + 2 * (unit[:, 3, None, None] * cross + cross @ cross)
    return result


class Axis:
    """A unit axis to turn about."""

    def __init__(self, direction: Point) -> None:
        self.direction = np.array(direction)
        self._cross = cross_matrices(self.direction)
        self._square = self._cross @ self._cross

    def turns(self, angles: Array) -> Array:
        """Return a rotation matrix for each angle."""
        angles = angles[:, None, None]
        result: Array = _IDENTITY + np.sin(angles) * self._cross + (1 - np.cos(angles)) * self._square
        return result


def headings(rotations: Array) -> Array:
    """Return the yaw of rotation matrices."""
    result: Array = np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0])
    return result


def apply(rotations: Array, vectors: Array) -> Array:
    """Return each vector, turned by its matrix."""
    result: Array = (rotations @ vectors[..., None])[..., 0]
    return result


class Chain:
    """The hinges between the IMU and a `Body`, for forward kinematics."""

    def __init__(self, body: Body, indices_of: Callable[[list[str]], list[int]]) -> None:
        """`indices_of` says where named joints stand in a row of joint positions."""
        self.joints = joints = indices_of([hinge.joint for hinge in body.chain])
        self._hinges = [(joint, Axis(h.axis), np.array(h.point)) for joint, h in zip(joints, body.chain, strict=True)]
        self._position, self._orientation = np.array(body.position), matrices(np.array([body.orientation]))

    def rotation(self, imu: Array, joint_position: Array) -> Array:
        """Return the body's rotation, in the frame in which `imu` are rotations."""
        for joint, axis, _ in self._hinges:
            imu = imu @ axis.turns(joint_position[:, joint])
        rotation: Array = imu @ self._orientation
        return rotation

    def pose(self, imu: Array, joint_position: Array) -> tuple[Array, Array]:
        """Likewise, and also its offset from the IMU."""
        rotation, offset = imu, np.zeros((len(imu), 3))
        for joint, axis, point in self._hinges:
            turned = rotation @ axis.turns(joint_position[:, joint])
            rotation, offset = turned, offset + (rotation - turned) @ point
        return rotation @ self._orientation, offset + rotation @ self._position
