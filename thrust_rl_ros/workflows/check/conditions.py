"""What a run has to cope with, and how that gets into the physics."""

import math
from dataclasses import dataclass, field

import mujoco
import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.sim.stance import Stance, starting_state
from thrust_rl_ros.sim.terrain import with_step
from thrust_rl_ros.utils.types import Array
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
class StepUp:
    """A step up, across the robot's way. Its edge lies `gap` ahead of the robot's furthest part (m)."""

    height: float
    gap: float


@dataclass(frozen=True)
class Conditions:
    """The defaults leave the model as it is. `delay` and `payload` add to it, and `friction` replaces its own.

    `start` has the positions of the policy's joints, in place of the model's keyframe.
    """

    delay: float = 0.0
    step: StepUp | None = None
    friction: float | None = None
    payload: float = 0.0
    noise: Noise = field(default_factory=Noise)
    pushes: tuple[Push, ...] = ()
    seed: int = 0
    start: tuple[float, ...] | None = None


def robot_under(conditions: Conditions, subject: Subject) -> SimulatedRobot:
    """Return a robot at its start."""
    physics = Physics.of(subject.robot)
    if conditions.friction is not None:
        # A contact takes its friction from either geom or from an explicit pair, so all of them get it.
        physics.fields["geom_friction"][:, 0] = physics.fields["pair_friction"][:, :2] = conditions.friction
    if conditions.payload:
        physics.add_payload(subject.robot, conditions.payload)
    # Copying a model with its meshes takes as long as a second of its run.
    robot = (
        physics.applied_to(subject.robot) if conditions.payload or conditions.friction is not None else subject.robot
    )
    if conditions.start:
        start = Stance(robot, None, "", [], dict(zip(subject.spec.joint_names, conditions.start, strict=True))).data
    else:
        start = starting_state(robot, spec=subject.spec)
    if conditions.step:
        heading = math.atan2(*start.xmat[robot.base, [3, 0]])
        ahead = Stance(robot, subject.spec, "", []).reach() + conditions.step.gap
        edge = start.xpos[robot.base, :2] + ahead * np.array([math.cos(heading), math.sin(heading)])
        robot = with_step(robot, edge, heading, conditions.step.height)
        start = starting_state(robot, spec=subject.spec)
    return SimulatedRobot(robot, delay=conditions.delay, noise=conditions.noise, seed=conditions.seed, start=start)


def touches_obstacle(robot: SimulatedRobot) -> bool:
    """Return whether the robot touches anything but itself and a plane."""
    model, geoms = robot.model, robot.data.contact.geom
    is_own = model.body_rootid[model.geom_bodyid[geoms]] == robot.robot.base
    others = geoms[~is_own & is_own[:, ::-1]]
    return bool((model.geom_type[others] != mujoco.mjtGeom.mjGEOM_PLANE.value).any())


def has_climbed(robot: SimulatedRobot, step: StepUp, start: Array) -> bool:
    """Return whether the ground under every part of the robot is that of the step. `start` is where it began."""
    places = robot.data.xpos[robot.model.body_rootid == robot.robot.base]
    ground = robot.robot.ground
    return bool((ground.height(*places.T[:2]) - ground.height(start[:1], start[1:2]) > step.height / 2).all())


def ground_friction(robot: SimulatedRobot) -> float:
    """Return the largest friction where the robot now touches the ground, or 0."""
    model, contacts = robot.model, robot.data.contact
    bodies = model.geom_bodyid[contacts.geom]
    touches = (model.body_weldid[bodies] == 0).any(axis=1) & (model.body_rootid[bodies] == robot.robot.base).any(axis=1)
    return float(contacts.friction[touches & (contacts.dim > 1), 0].max(initial=0.0))
