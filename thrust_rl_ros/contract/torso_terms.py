"""The base's motion, for a robot whose IMU sits beyond a waist joint."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.kinematics import Axis, Hinge, apply, matrices
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.contract.terms import Term
from thrust_rl_ros.validation import validate


class _ThroughTheWaist(Term):
    size = 3

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        waist = validate(Hinge, params)
        [self._joint], self._axis = spec.joint_indices([waist.joint]), Axis(waist.axis)

    def _in_the_base(self, vectors: Array, inputs: Mapping[str, Array]) -> Array:
        return apply(self._axis.turns(inputs["joint_position"][:, self._joint]), vectors)


class BaseAngularVelocity(_ThroughTheWaist):
    """The gyro, without the waist's own turning."""

    needs = ("angular_velocity", "joint_position", "joint_velocity")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        waist = np.outer(inputs["joint_velocity"][:, self._joint], self._axis.direction)
        rate: Array = self._in_the_base(inputs["angular_velocity"], inputs) - waist
        return rate


class BaseProjectedGravity(_ThroughTheWaist):
    """The unit vector that points down."""

    needs = ("orientation", "joint_position")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return self._in_the_base(-matrices(inputs["orientation"])[:, 2], inputs)
