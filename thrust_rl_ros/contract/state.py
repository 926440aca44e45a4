"""What goes into a control step and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from numpy.typing import ArrayLike

from thrust_rl_ros.utils.types import Array


@dataclass(slots=True)
class RobotState:
    """One sample of the sensors, in SI units and the body frame. Leave out what the policy does not read.

    Joint arrays follow `spec.joint_names`. `orientation` is the body's quaternion in the world, as x, y, z, w.
    """

    joint_position: ArrayLike | None = None
    joint_velocity: ArrayLike | None = None
    orientation: ArrayLike | None = None
    angular_velocity: ArrayLike | None = None
    linear_acceleration: ArrayLike | None = None
    linear_velocity: ArrayLike | None = None
    extra: Mapping[str, ArrayLike] | None = None


# Each is a signal of signals.py, which gives its size and its sensor.
STATE_FIELDS = tuple(field.name for field in fields(RobotState) if field.name != "extra")


@dataclass(slots=True)
class Targets:
    """What each joint should do: torque = kp (position - q) + kd (velocity - dq) + effort.

    `action` is the network's raw output. Later steps never change these arrays.
    """

    position: Array
    velocity: Array
    effort: Array
    kp: Array
    kd: Array
    action: Array
