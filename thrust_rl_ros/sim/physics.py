"""The ways in which one real robot may differ from its model, and how they get into MuJoCo."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.types import Array

_FIELDS = (
    *("dof_damping", "dof_frictionloss", "dof_armature"),
    *("body_mass", "body_inertia", "body_ipos"),
    *("qpos0", "qpos_spring", "jnt_range"),
    *("geom_friction", "pair_friction"),
)


@dataclass
class Physics:
    """`motor_strength` follows the robot's joints, and `fields` replaces those arrays of its MjModel."""

    delay: float
    motor_strength: Array
    fields: dict[str, Array]

    @classmethod
    def of(cls, robot: RobotModel) -> "Physics":
        """Return the model's own, to be changed."""
        fields = {name: getattr(robot.model, name).copy() for name in _FIELDS}
        return cls(robot.delay, robot.motor_strength.copy(), fields)

    def shift_zeros(self, robot: RobotModel, zeros: Array) -> None:
        """Make each joint's encoder read that much more than it did. The driver's servo is misled too."""
        for name, zero in zip(robot.joint_names, zeros, strict=True):
            joint = robot.model.joint(name)
            self.fields["qpos0"][joint.qposadr] += zero
            self.fields["qpos_spring"][joint.qposadr] += zero
            self.fields["jnt_range"][joint.id] += zero * joint.limited

    def add_payload(self, robot: RobotModel, mass: float) -> None:
        """Spread a mass over the trunk like its own."""
        growth = 1 + mass / self.fields["body_mass"][robot.trunk]
        self.fields["body_mass"][robot.trunk] *= growth
        self.fields["body_inertia"][robot.trunk] *= growth

    def shift_centre_of_mass(self, robot: RobotModel, shift: Array) -> None:
        """Move the whole robot's centre of mass, along the base's axes, by moving the trunk's."""
        masses, data = self.fields["body_mass"], robot.at_rest
        whole = masses[robot.model.body_rootid == robot.base].sum()
        axes = data.xmat[robot.trunk].reshape(3, 3).T @ data.xmat[robot.base].reshape(3, 3)
        self.fields["body_ipos"][robot.trunk] += axes @ shift * whole / masses[robot.trunk]

    def scale_ground_friction(self, factor: float) -> None:
        """A contact takes its friction from either geom or from an explicit pair, so all of them change."""
        self.fields["geom_friction"][:, 0] *= factor
        self.fields["pair_friction"][:, :2] *= factor

    def applied_to(self, robot: RobotModel) -> RobotModel:
        """Return the robot with these physics, on a model of its own."""
        model = copy.copy(robot.model)
        for name, values in self.fields.items():
            getattr(model, name)[:] = values
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return replace(robot, model=model, delay=self.delay, motor_strength=self.motor_strength)


def load_into(batch: Any, physics: Sequence[Physics]) -> None:
    """Give each simulation of a `mujoco.batch` its own fields, or all the same."""
    for name in _FIELDS:
        batch.expand(name)[:] = np.array([each.fields[name] for each in physics])
    batch.set_const()
