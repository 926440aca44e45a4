"""Rotor inertia, which many published models leave out although their policies were trained with it."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import mujoco

from thrust_rl_ros.contract.spec import PolicySpec, each
from thrust_rl_ros.sim.model import RobotModel


def armatures_of(robot: RobotModel) -> dict[str, float]:
    """Return each joint's armature in the model (kg m^2)."""
    return dict(zip(robot.joint_names, robot.model.dof_armature[robot.dofs].tolist(), strict=True))


def trained_armatures(spec: PolicySpec) -> dict[str, float]:
    """Return those that a contract states."""
    stated = each(spec.armature or [0.0], len(spec.joint_names), "armature")
    return {name: value for name, value in zip(spec.joint_names, stated, strict=True) if value}


def with_trained_armature(robot: RobotModel, spec: PolicySpec | None) -> RobotModel:
    """Fill in what the model does not state. A URDF states none."""
    own, trained = armatures_of(robot), trained_armatures(spec) if spec else {}
    lacking = {
        name: value for name, value in trained.items() if name in own and (robot.source.is_urdf or not own[name])
    }
    if not lacking:
        return robot
    note = f"{len(lacking)} joints state no armature, so they have that of the policy's training."
    return replace(
        with_armature(robot, lacking), source=replace(robot.source, assumptions=[*robot.source.assumptions, note])
    )


def with_armature(robot: RobotModel, armatures: Mapping[str, float]) -> RobotModel:
    """Return the robot with these in place of its own."""
    model, spec = copy.copy(robot.model), robot.spec.copy()
    for name, value in armatures.items():
        model.joint(name).armature[0] = spec.joint(name).armature = value
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return replace(robot, model=model, spec=spec)
