"""A simulated robot that differs from its model as a real one may, to try `improve` without hardware."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

SENSOR_NOISE = Noise(0.002, 0.1, 0.005, 0.03, 0.05)
_FRICTION_SHARE = 0.008  # The most, of the robot's weight times its height.
_WEAK_LIMB = 0.8


@dataclass(frozen=True)
class Flaws:
    """Per-joint arrays follow the robot's joints. `load_place` counts from the trunk's centre of mass.

    Calibration cannot express three of them: a factor on each body's mass, the play of each joint (rad), and the
    speed (rad/s) at which a motor's torque would have fallen to nothing. `size` is the share of the flaws as drawn.
    """

    delay: float
    strength: Array
    friction: Array
    zeros: Array
    load: float
    load_place: Array
    ground_friction: float
    masses: Array
    backlash: float
    no_load_speed: float
    size: float = 1.0

    def __str__(self) -> str:
        """Ends a sentence about the robot."""
        if not self.load:
            return "is as its model says"
        return (
            f"carries {self.load:.1f} kg, has motors of {self.strength.min():.0%} to {self.strength.max():.0%}, "
            f"{1e3 * self.delay:.0f} ms of delay, encoders that are up to {np.degrees(np.abs(self.zeros).max()):.1f} "
            "degrees off, friction and backlash"
        )

    def lessened(self, share: float) -> "Flaws":
        """Return each flaw at this share of its size."""
        sizes = {name: share * getattr(self, name) for name in ("delay", "friction", "zeros", "load", "backlash")}
        factors = {name: 1 + share * (getattr(self, name) - 1) for name in ("strength", "ground_friction", "masses")}
        return replace(self, **sizes, **factors, no_load_speed=self.no_load_speed / share, size=share * self.size)

    def physics(self, robot: RobotModel) -> Physics:
        """Return what MuJoCo itself simulates of them."""
        physics = Physics.of(robot)
        fields, trunk = physics.fields, robot.trunk
        physics.delay += self.delay
        physics.motor_strength *= self.strength
        physics.shift_zeros(robot, self.zeros)
        physics.scale_ground_friction(self.ground_friction)
        fields["dof_frictionloss"][robot.dofs] += self.friction
        fields["body_mass"] *= self.masses
        fields["body_inertia"] *= self.masses[:, None]
        share = self.load / (self.load + fields["body_mass"][trunk])
        fields["body_inertia"][trunk] += share * fields["body_mass"][trunk] * (self.load_place @ self.load_place)
        fields["body_ipos"][trunk] += share * self.load_place
        fields["body_mass"][trunk] += self.load
        return physics


def draw_flaws(robot: RobotModel, seed: int) -> Flaws:
    """Seed 0 has none. An odd seed is weak, heavy and late. An even one is lopsided, which higher gains do not help."""
    if robot.base is None:
        raise InputError(f"{robot.path}: flaws are drawn for a robot that walks, and this one is fixed to the world.")
    model, random, joints = robot.model, np.random.default_rng(seed), len(robot.joint_names)
    if not seed:
        none = np.zeros(joints)
        return Flaws(0.0, none + 1, none, none, 0.0, np.zeros(3), 1.0, np.ones(model.nbody), 0.0, math.inf)
    is_weak, mass = seed % 2 == 1, float(model.body_subtreemass[robot.base])
    height = float(robot.at_rest.subtree_com[robot.base, 2])
    strength = random.uniform(0.95, 1.05, joints)
    if is_weak:
        limbs = robot.limbs
        strength *= random.uniform(0.75, 0.9) * np.where(limbs == random.choice(np.unique(limbs)[:4]), _WEAK_LIMB, 1)
    most_friction = np.minimum(_FRICTION_SHARE * mass * 9.81 * height, 0.02 * robot.torque_limits)
    angle, reach = random.uniform(0, math.tau), height * random.uniform(*((0.1, 0.2) if is_weak else (0.2, 0.35)))
    return Flaws(
        delay=random.uniform(0.005, 0.015) if is_weak else random.uniform(0.0, 0.005),
        strength=strength,
        friction=most_friction * random.uniform(0.1, 1.0, joints),
        zeros=random.normal(0.0, 0.02 if is_weak else 0.035, joints) * np.isfinite(robot.position_limits[:, 0]),
        load=mass * random.uniform(0.08, 0.2),
        load_place=np.array([reach * math.cos(angle), 0.6 * reach * math.sin(angle), 0.15 * height]),
        ground_friction=random.uniform(0.7, 1.0),
        masses=np.where(np.arange(model.nbody) == robot.trunk, 1.0, random.uniform(0.95, 1.05, model.nbody)),
        backlash=random.uniform(0.002, 0.008),
        no_load_speed=random.uniform(50, 100),
    )


class FlawedRobot(SimulatedRobot):
    """Its `robot` has the flaws' physics already. This adds what the drives do besides."""

    def __init__(self, robot: RobotModel, flaws: Flaws, **options: Any) -> None:
        super().__init__(robot, **options)
        self._flaws = flaws

    def _delivered(self, torque: Array, kp: Array) -> Array:
        play = kp * self._flaws.backlash / 2
        torque = super()._delivered(torque - np.minimum(np.maximum(torque, -play), play), kp)
        driving = np.maximum(np.sign(torque) * self.data.qvel[self._dofs], 0.0)
        delivered: Array = torque * np.maximum(1 - driving / self._flaws.no_load_speed, 0.0)
        return delivered
