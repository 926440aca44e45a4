"""What is fitted, and where each value goes in a model."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array

JOINT_FIELDS = {"damping": "dof_damping", "friction": "dof_frictionloss", "armature": "dof_armature"}
PER_JOINT = ("joint_strength", "joint_friction", "zero")
_UNITS = {"damping": ("N m s/rad", "N s/m"), "friction": ("N m", "N"), "armature": ("kg m^2", "kg")}
_LONGEST_DELAY = 0.1
_DECAY_RATE = 10.0  # Damping or friction matters if it would stop a joint at this rate (1/s).
_AXES = ("x", "y", "z")


@dataclass(frozen=True)
class Parameter:
    """One physical quantity to fit.

    `start` is the given model's value, and `scale` a change that alters the motion markedly. `spread` says how far from
    the start a real robot usually is, as a standard deviation in scales.
    """

    kind: str
    unit: str
    start: float
    scale: float
    low: float = 0.0
    high: float = math.inf
    joints: tuple[str, ...] = ()
    suffix: str = ""
    spread: float = 3.0

    @property
    def name(self) -> str:
        """The kind and, if it has several parameters, their axis or the first of their joints."""
        return self.kind + self.suffix


def longest_delay(robot: RobotModel) -> float:
    """Return the delay's upper bound."""
    return max(_LONGEST_DELAY, robot.delay)


def common_strength(robot: RobotModel) -> float:
    """Return the mean of the motors' strengths."""
    return float(robot.motor_strength[: robot.actuated].mean())


def choose_parameters(robot: RobotModel, joint_speeds: Array) -> list[Parameter]:
    """Return those of the whole robot and of its kinds of drive, and then each joint's deviations from them."""
    drives = _of_the_drives(robot, joint_speeds)
    return [
        Parameter("delay", "s", robot.delay, 0.01, high=longest_delay(robot), spread=5.0),
        Parameter("motor_strength", "", common_strength(robot), 0.2, low=0.2, high=3.0, spread=1.5),
        *_of_the_trunk(robot),
        *drives,
        *_of_each_joint(robot, drives),
    ]


def physics_of(robot: RobotModel, parameters: list[Parameter], values: Array) -> Physics:
    """Put the values in their places."""
    physics, named = Physics.of(robot), {each.name: value for each, value in zip(parameters, values, strict=True)}
    fields, per_joint = physics.fields, {kind: np.zeros(len(robot.joint_names)) for kind in PER_JOINT}
    for parameter in parameters:
        joints = [robot.joint_names.index(joint) for joint in parameter.joints]
        if parameter.kind in PER_JOINT:
            per_joint[parameter.kind][joints] = named[parameter.name]
        elif joints:
            fields[JOINT_FIELDS[parameter.kind]][robot.dofs[joints]] += named[parameter.name] - parameter.start
    fields["dof_frictionloss"][robot.dofs] += per_joint["joint_friction"]
    for field in JOINT_FIELDS.values():
        np.maximum(fields[field], 0.0, out=fields[field])
    physics.delay = float(named["delay"])
    physics.motor_strength *= named["motor_strength"] / common_strength(robot) * (1 + per_joint["joint_strength"])
    physics.shift_zeros(robot, per_joint["zero"])
    if robot.base is not None:
        physics.add_payload(robot, named["payload"])
        fields["body_inertia"][robot.trunk] += max(
            named["trunk_inertia"], -0.8 * fields["body_inertia"][robot.trunk].min()
        )
        physics.shift_centre_of_mass(robot, np.array([named[f"centre_of_mass:{axis}"] for axis in _AXES]))
        physics.scale_ground_friction(named["ground_friction"])
    return physics


def _of_the_trunk(robot: RobotModel) -> list[Parameter]:
    if robot.base is None:
        return []
    own, whole = float(robot.model.body_mass[robot.trunk]), float(robot.model.body_subtreemass[robot.base])
    height = max(float(robot.at_rest.subtree_com[robot.base, 2]), 0.1)
    shift, inertia = 0.03 * height, 0.01 * whole * height**2
    return [
        Parameter("payload", "kg", 0.0, 0.2 * whole, low=-0.8 * own, high=2 * whole, spread=1.0),
        *(Parameter("centre_of_mass", "m", 0.0, shift, -height, height, (), f":{axis}", 1.5) for axis in _AXES),
        Parameter("trunk_inertia", "kg m^2", 0.0, inertia, low=-math.inf, spread=1.0),
        Parameter("ground_friction", "", 1.0, 0.3, low=0.1, high=3.0, spread=0.7),
    ]


def _of_the_drives(robot: RobotModel, joint_speeds: Array) -> list[Parameter]:
    """Joints that the model describes alike, but for their friction, are taken to have the same kind of drive."""
    model, groups, parameters = robot.model, dict[tuple[float, ...], list[int]](), []
    for index, (dof, limit) in enumerate(zip(robot.dofs, robot.torque_limits, strict=True)):
        key = model.jnt_type[model.dof_jntid[dof]], limit, model.dof_damping[dof], model.dof_armature[dof]
        groups.setdefault(key, []).append(index)
    for (joint_type, *_), members in groups.items():
        names, dofs = tuple(robot.joint_names[index] for index in members), robot.dofs[members]
        inertia = float(np.median(1 / model.dof_invweight0[dofs]))
        speed = max(float(joint_speeds[members].mean()), 0.1)
        scales = (inertia * _DECAY_RATE, inertia * _DECAY_RATE * speed / 2, inertia / 2)
        suffix = f":{names[0]}" if len(groups) > 1 else ""
        slides = int(joint_type == mujoco.mjtJoint.mjJNT_SLIDE)
        for (kind, field), scale in zip(JOINT_FIELDS.items(), scales, strict=True):
            start = float(getattr(model, field)[dofs].mean())
            parameters.append(Parameter(kind, _UNITS[kind][slides], start, scale, joints=names, suffix=suffix))
    return parameters


def _of_each_joint(robot: RobotModel, drives: list[Parameter]) -> list[Parameter]:
    frictions = {joint: each for each in drives if each.kind == "friction" for joint in each.joints}
    parameters = []
    for index, name in enumerate(robot.joint_names):
        joint, friction = robot.model.joint(name), frictions[name]
        own = [("joint_strength", "", 0.2, 0.8, 0.5)] * (index < robot.actuated > 1)
        own += [("joint_friction", friction.unit, friction.scale, math.inf, 1.0)] * (len(friction.joints) > 1)
        # Nothing depends on where a wheel's angle starts.
        if joint.type[0] == mujoco.mjtJoint.mjJNT_HINGE and (joint.limited[0] or robot.base is None):
            own.append(("zero", "rad", 0.04, 0.5, 0.8))
        parameters += [
            Parameter(kind, unit, 0.0, scale, -most, most, (name,), f":{name}", spread)
            for kind, unit, scale, most, spread in own
        ]
    return parameters
