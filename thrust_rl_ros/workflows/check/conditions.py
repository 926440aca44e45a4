"""What a run has to cope with, and how that gets into the physics."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.sim.stance import starting_state
from thrust_rl_ros.workflows.check.subject import Subject


@dataclass(frozen=True)
class Push:
    """A sudden change of the base's velocity, at `angle` to the left of where it faces."""

    time: float
    speed: float
    angle: float

    def apply(self, robot: SimulatedRobot) -> None:
        """Push the robot."""
        model, base = robot.model, robot.robot.base
        axes, first = robot.data.xmat[base], model.body_dofadr[base]
        angle = math.atan2(axes[3], axes[0]) + self.angle
        robot.data.qvel[first : first + 2] += self.speed * math.cos(angle), self.speed * math.sin(angle)


@dataclass(frozen=True)
class Conditions:
    """The defaults leave the model as it is. `delay` and `payload` add to it, and `friction` replaces its own."""

    delay: float = 0.0
    friction: float | None = None
    payload: float = 0.0
    noise: Noise = field(default_factory=Noise)
    pushes: tuple[Push, ...] = ()
    seed: int = 0


def robot_under(conditions: Conditions, subject: Subject) -> SimulatedRobot:
    """Return a robot at its start, on a model of its own."""
    robot = replace(subject.robot, model=copy.copy(subject.robot.model))
    model = robot.model
    if conditions.friction is not None:
        # A contact takes its friction from either geom or from an explicit pair, so all of them get it.
        model.geom_friction[:, 0] = model.pair_friction[:, :2] = conditions.friction
    if conditions.payload:
        _load(model, robot.base, conditions.payload)
    start = starting_state(robot, spec=subject.spec)
    return SimulatedRobot(robot, delay=conditions.delay, noise=conditions.noise, seed=conditions.seed, start=start)


def ground_friction(robot: SimulatedRobot) -> float:
    """Return the largest friction where the robot now touches the ground, or 0."""
    model, contacts = robot.model, robot.data.contact
    bodies = model.geom_bodyid[contacts.geom]
    touches = (model.body_weldid[bodies] == 0).any(axis=1) & (model.body_rootid[bodies] == robot.robot.base).any(axis=1)
    return float(contacts.friction[touches & (contacts.dim > 1), 0].max(initial=0.0))


def _load(model: Any, base: int | None, payload: float) -> None:
    """The base may be a frame without mass, so the heaviest body that is fixed to it carries the load."""
    carrier = np.where(model.body_weldid == base, model.body_mass, 0.0).argmax()
    # As in training and calibration, the inertia grows with the mass.
    growth = 1 + payload / model.body_mass[carrier]
    model.body_mass[carrier] *= growth
    model.body_inertia[carrier] *= growth
    mujoco.mj_setConst(model, mujoco.MjData(model))
