"""What is fitted, and where each value goes in a model."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.types import Array

JOINT_FIELDS = {"damping": "dof_damping", "friction": "dof_frictionloss", "armature": "dof_armature"}
_UNITS = {"damping": ("N m s/rad", "N s/m"), "friction": ("N m", "N"), "armature": ("kg m^2", "kg")}
_LONGEST_DELAY = 0.1
_DECAY_RATE = 10.0  # Damping or friction matters if it would stop a joint at this rate (1/s).


@dataclass(frozen=True)
class Parameter:
    """One physical quantity to fit.

    `start` is the given model's value, and `scale` a change that alters the motion markedly.
    """

    kind: str
    unit: str
    start: float
    scale: float
    low: float = 0.0
    high: float = math.inf
    joints: tuple[str, ...] = ()
    suffix: str = ""

    @property
    def name(self) -> str:
        """The kind and, if the robot has several groups of joints, the first joint of this one."""
        return self.kind + self.suffix


def longest_delay(robot: RobotModel) -> float:
    """Return the delay's upper bound."""
    return max(_LONGEST_DELAY, robot.delay)


def choose_parameters(robot: RobotModel, joint_speeds: Array) -> list[Parameter]:
    """Joints that the model describes alike are taken to have the same drive, and share their values."""
    model = robot.model
    parameters = [
        Parameter("delay", "s", robot.delay, 0.01, high=longest_delay(robot)),
        Parameter("motor_strength", "", robot.motor_strength, 0.2, low=0.2, high=3.0),
    ]
    if robot.base is not None:
        own, whole = float(model.body_mass[robot.base]), float(model.body_subtreemass[robot.base])
        if own > 0:
            parameters.append(Parameter("payload", "kg", 0.0, 0.2 * whole, low=-0.8 * own, high=2 * whole))
    joints = [model.joint(name) for name in robot.joint_names]
    groups: dict[tuple[float, ...], list[int]] = {}
    for index, (joint, limit) in enumerate(zip(joints, robot.torque_limits, strict=True)):
        values = (float(getattr(model, field)[joint.dofadr[0]]) for field in JOINT_FIELDS.values())
        groups.setdefault((joint.type[0], limit, *values), []).append(index)
    for (joint_type, _, *starts), members in groups.items():
        names = tuple(robot.joint_names[index] for index in members)
        inertia = float(np.median([1 / model.dof_invweight0[joints[index].dofadr[0]] for index in members]))
        speed = max(float(joint_speeds[members].mean()), 0.1)
        scales = (inertia * _DECAY_RATE, inertia * _DECAY_RATE * speed / 2, inertia / 2)
        suffix = f":{names[0]}" if len(groups) > 1 else ""
        slides = int(joint_type == mujoco.mjtJoint.mjJNT_SLIDE)
        parameters += [
            Parameter(kind, _UNITS[kind][slides], start, scale, joints=names, suffix=suffix)
            for kind, start, scale in zip(JOINT_FIELDS, starts, scales, strict=True)
        ]
    return parameters


@dataclass(frozen=True)
class Physics:
    """A value for each parameter, as a simulator takes them. `fields` replaces those arrays of the MjModel."""

    delay: float
    motor_strength: float
    fields: dict[str, Array]


def physics_of(robot: RobotModel, parameters: list[Parameter], values: Array) -> Physics:
    """Put the values in their places."""
    model = robot.model
    fields = {field: getattr(model, field).copy() for field in (*JOINT_FIELDS.values(), "body_mass", "body_inertia")}
    named = {parameter.name: float(value) for parameter, value in zip(parameters, values, strict=True)}
    for parameter in parameters:
        for joint in parameter.joints:
            fields[JOINT_FIELDS[parameter.kind]][model.joint(joint).dofadr[0]] = named[parameter.name]
    if "payload" in named:
        # As in `randomise.payload`, the inertia grows with the mass.
        growth = 1 + named["payload"] / model.body_mass[robot.base]
        fields["body_mass"][robot.base] *= growth
        fields["body_inertia"][robot.base] *= growth
    return Physics(named["delay"], named["motor_strength"], fields)
