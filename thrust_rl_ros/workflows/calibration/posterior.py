"""Which robots are plausible after a fit, and what can be said of them."""

from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.fit import Fit
from thrust_rl_ros.workflows.calibration.parameters import JOINT_FIELDS, Parameter, physics_of

# What the model cannot express is the same in every clip, so their scatter understates the doubt.
_SCATTER_FACTOR = 4.0
_LEAST_ERROR = {"delay": 0.05}  # In scales.


@dataclass(frozen=True)
class Posterior:
    """A Gaussian over the parameters of a robot's model."""

    robot: RobotModel
    parameters: list[Parameter]
    values: Array
    covariance: Array

    @classmethod
    def of(cls, robot: RobotModel, parameters: list[Parameter], fit: Fit) -> "Posterior":
        """Return that of a fit."""
        rows = np.array([(each.scale, each.spread, _LEAST_ERROR.get(each.kind, 0.0)) for each in parameters])
        scales, spreads, least = rows.T
        squares = np.outer(scales, scales)
        covariance = np.linalg.inv(fit.information * squares / _SCATTER_FACTOR**2 + np.diag(spreads**-2.0))
        return cls(robot, parameters, fit.values, (covariance + np.diag(least**2)) * squares)

    @property
    def best(self) -> Physics:
        """The likeliest robot."""
        return physics_of(self.robot, self.parameters, self.values)

    def draw(self, count: int, random: np.random.Generator, spread: float = 1.0) -> list[Physics]:
        """Return an ensemble. Its members come in opposite pairs, so that its mean is the likeliest robot."""
        low, high = np.array([(each.low, each.high) for each in self.parameters]).T
        changes = spread * random.multivariate_normal(0 * self.values, self.covariance, count, method="cholesky")
        changes[1::2] = -changes[:-1:2]
        return [physics_of(self.robot, self.parameters, each) for each in (self.values + changes).clip(low, high)]


def quantities(robot: RobotModel, parameters: list[Parameter], physics: Physics) -> dict[str, float]:
    """Return what is reported of a robot, by name. A joint's strength counts against the mean of all."""
    model, fields, given = robot.model, physics.fields, Physics.of(robot)
    strength = physics.motor_strength[: robot.actuated].mean()
    found = {"delay": physics.delay, "motor_strength": strength}
    if robot.base is not None:
        (mass, centre), (given_mass, given_centre) = (_mass_and_centre(robot, each) for each in (physics, given))
        found |= {"payload": mass - given_mass, "strength_per_mass": strength * given_mass / mass}
        found |= {f"centre_of_mass:{axis}": shift for axis, shift in zip("xyz", centre - given_centre, strict=True)}
        found["ground_friction"] = fields["geom_friction"][:, 0].sum() / max(model.geom_friction[:, 0].sum(), 1e-9)
    for parameter in parameters:
        joints = [robot.joint_names.index(name) for name in parameter.joints]
        if parameter.kind == "zero":
            [place] = model.joint(parameter.joints[0]).qposadr
            found[parameter.name] = fields["qpos0"][place] - model.qpos0[place]
        elif parameter.kind == "joint_strength":
            found[parameter.name] = physics.motor_strength[joints[0]] / strength
        elif joints:
            found[parameter.name] = fields[JOINT_FIELDS[parameter.kind.removeprefix("joint_")]][
                robot.dofs[joints]
            ].mean()
    return {name: float(value) for name, value in found.items()}


def _mass_and_centre(robot: RobotModel, physics: Physics) -> tuple[float, Array]:
    """The centre is that of the keyframe's pose, along the base's axes."""
    data, axes = robot.at_rest, robot.at_rest.xmat.reshape(-1, 3, 3)
    masses = physics.fields["body_mass"] * (robot.model.body_rootid == robot.base)
    places = data.xpos + (axes @ physics.fields["body_ipos"][..., None])[..., 0]
    return masses.sum(), masses @ places / masses.sum() @ axes[robot.base]
