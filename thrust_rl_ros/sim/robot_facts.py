"""What the supervisor must know of a robot, worked out from its model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.evidence import RobotFacts, SimulationRecord
from thrust_rl_ros.contract.kinematics import Body, Hinge
from thrust_rl_ros.contract.limits import KP, POSITION, JointLimits
from thrust_rl_ros.contract.spec import PolicySpec, Pose
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.model import IMU_SITE, RobotModel
from thrust_rl_ros.sim.robot import SimulatedRobot, UnstableError, mujoco_silenced
from thrust_rl_ros.sim.source import asset_files, digest_of
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate

_LIMBS_TO_REST_ON = 3
_SHARE_OF_HEIGHT = 0.15  # A stand pose may leave some feet this far above the others.
_MOST_FEET = _LONGEST_CHAIN = 16
_HOLDING_FREQUENCY = 20.0  # rad/s: slow enough for a loop that runs over DDS.
_POSES_TRIED = 8
_SECONDS_STANDING, _SAGGED_SHARE = 1.5, 0.75


def untried_record(robot: RobotModel, spec: PolicySpec, names: Sequence[str] = ()) -> SimulationRecord:
    """Return the facts of a policy's robot. `names` are the model's for the policy's joints, where they differ."""
    names = list(names or spec.joint_names)
    joints = [robot.joint_names.index(name) for name in names]
    torque, limits = robot.torque_limits[joints], JointLimits(spec, spec.joint_names)
    facts: dict[str, Any] = {"position": robot.position_limits[joints], "fixed_base": robot.base is None}
    facts["torque"] = torque if np.isfinite(torque).all() else None
    facts["velocity"] = robot.velocity_limits(names)
    if robot.base is None:
        facts["hold"] = _holding_gains(robot, names, limits)
    else:
        stance = Stance(robot, None, "", [], dict(zip(names, limits.stand[POSITION], strict=True)))
        facts |= _support(robot, stance, dict(zip(names, spec.joint_names, strict=True)))
        facts["sags"] = not facts["balances"] and _sags(robot, stance, tuple(names), limits)
    digest = digest_of([*robot.source.files, *asset_files(robot.spec)])[:16]
    return SimulationRecord(model=robot.path.name, model_digest=digest, robot=validate(RobotFacts, facts))


def leg_facts(robot: RobotModel, pose: Sequence[float]) -> RobotFacts:
    """Return the feet on which a robot with a floating base stands in a pose of all its joints."""
    names = robot.joint_names
    stance = Stance(robot, None, "", [], dict(zip(names, pose, strict=True)))
    support = _support(robot, stance, {name: name for name in names})
    return validate(RobotFacts, {"position": robot.position_limits, **support})


def body_from_imu(robot: RobotModel, name: str) -> Body | None:
    """Return the way from the IMU to a body, or None if there is no such body on the floating base."""
    body = mujoco.mj_name2id(robot.model, mujoco.mjtObj.mjOBJ_BODY, name)
    if body < 0 or robot.model.body_rootid[body] != robot.base:
        return None
    if not _are_hinges(robot, _joints_to(robot, body)):
        raise InputError(f"a joint between the base and '{name}' is no hinge. Only hinges can lead to an anchor.")
    return _way_to(robot, body, np.zeros(3), np.eye(3))


def hinge_axes(robot: RobotModel, spec: PolicySpec) -> dict[str, list[float]]:
    """Return the axis of each of a policy's hinges in its default pose, in the frame of the base."""
    data = Stance(robot, None, "", [], dict(zip(spec.joint_names, spec.default_position, strict=True))).data
    base = data.xmat[robot.base or 0].reshape(3, 3)
    hinges = [name for name in spec.joint_names if _are_hinges(robot, [robot.model.joint(name).id])]
    return {name: (data.joint(name).xaxis @ base).tolist() for name in hinges}


def _support(robot: RobotModel, stance: Stance, policy_names: dict[str, str]) -> dict[str, Any]:
    model, data = robot.model, stance.data
    geoms = stance.lowest_geoms(_SHARE_OF_HEIGHT * abs(data.site(IMU_SITE).xpos[2]))
    chains = {body: _joints_to(robot, body) for body in model.geom_bodyid[geoms].tolist()}
    limbs = {tuple(joints[:1]) for joints in chains.values()}
    feet, radii = {}, {}
    for body, joints in chains.items():
        is_inner = any(len(other) > len(joints) and other[: len(joints)] == joints for other in chains.values())
        is_measured = all(model.joint(joint).name in policy_names for joint in joints)
        if not (is_measured and _are_hinges(robot, joints) and len(joints) <= _LONGEST_CHAIN):
            return {"balances": len(limbs) < _LIMBS_TO_REST_ON}
        if not is_inner:
            axes = data.xmat[body].reshape(3, 3)
            own = [geom for geom in geoms if model.geom_bodyid[geom] == body]
            centre = data.geom_xpos[own].mean(axis=0)
            radii[tuple(joints)] = round(max(float(centre[2]) - stance.lowest_height(own), 0.0), 6)
            foot = _way_to(robot, body, (centre - data.xpos[body]) @ axes, axes.T)
            feet[tuple(joints)] = foot.renamed(policy_names.__getitem__)
    return {
        "balances": len(limbs) < _LIMBS_TO_REST_ON,
        "feet": list(feet.values())[:_MOST_FEET],
        "foot_radii": list(radii.values())[:_MOST_FEET],
    }


def _sags(robot: RobotModel, stance: Stance, names: tuple[str, ...], limits: JointLimits) -> bool:
    """Let the robot stand on its pose alone."""
    height = stance.data.site(IMU_SITE).xpos[2]
    simulated = SimulatedRobot(replace(robot, model=copy.copy(robot.model)), start=stance.data)
    is_actuated = np.isin(names, robot.joint_names[: robot.actuated])
    kp, kd = limits.stand[KP:] * is_actuated
    simulated.set_gains(JointSample(0, names, kp, kd, np.zeros(0)))
    simulated.command(JointSample(0, names, *limits.stand[:KP]))
    try:
        with mujoco_silenced():
            simulated.advance(_SECONDS_STANDING)
    except (UnstableError, mujoco.FatalError):
        return True
    return simulated.fell or bool(stance.data.site(IMU_SITE).xpos[2] < _SAGGED_SHARE * height)


def _joints_to(robot: RobotModel, body: int) -> list[int]:
    """Return the joints from the floating base out to one of its bodies."""
    model, joints = robot.model, list[int]()
    while body != robot.base:
        joints = [model.body_jntadr[body] + each for each in range(model.body_jntnum[body])] + joints
        body = model.body_parentid[body]
    return joints


def _are_hinges(robot: RobotModel, joints: list[int]) -> bool:
    return all(robot.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE for joint in joints)


def _way_to(robot: RobotModel, body: int, point: Any, rotation: Any) -> Body:
    """Return the way from the IMU to a frame that is given in a body's own."""
    model, data, joints = robot.model, mujoco.MjData(robot.model), _joints_to(robot, body)
    data.qpos[model.jnt_qposadr[joints]] = 0.0
    mujoco.mj_kinematics(model, data)
    origin, axes = data.site(IMU_SITE).xpos, data.site(IMU_SITE).xmat.reshape(3, 3)
    body_axes, orientation = data.xmat[body].reshape(3, 3), np.zeros(4)
    mujoco.mju_mat2Quat(orientation, (axes.T @ body_axes @ rotation).ravel())

    def seen(vector: Any) -> Any:
        return (vector @ axes).round(9).tolist()

    chain = [
        Hinge(joint=model.joint(joint).name, axis=seen(data.xaxis[joint]), point=seen(data.xanchor[joint] - origin))
        for joint in joints
    ]
    xyzw: Any = np.roll(orientation, -1).round(9).tolist()
    return Body(chain=chain, position=seen(data.xpos[body] + body_axes @ point - origin), orientation=xyzw)


def _holding_gains(robot: RobotModel, names: list[str], limits: JointLimits) -> Pose | None:
    """Return gains for the driven joints that have no stiffness, and that gravity would move."""
    model, data, random = robot.model, robot.posed(), np.random.default_rng(0)
    dofs, places = ([getattr(model.joint(name), field)[0] for name in names] for field in ("dofadr", "qposadr"))
    inverse_mass = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse_mass, np.eye(model.nv))
    inertia, is_loaded = 1 / inverse_mass.diagonal()[dofs], np.zeros(len(names), dtype=bool)
    for _ in range(_POSES_TRIED):
        data.qpos[places], data.qvel[:] = limits.stand[POSITION] + random.uniform(-1, 1, len(names)), 0.0
        mujoco.mj_forward(model, data)
        is_loaded |= np.abs(data.qfrc_bias[dofs] - data.qfrc_gravcomp[dofs]) > 0.1 * inertia
    inertia *= is_loaded & limits.is_driven & (limits.kp + limits.stand[KP] == 0)
    if not inertia.any():
        return None
    kp, kd = inertia * _HOLDING_FREQUENCY**2, 2 * inertia * _HOLDING_FREQUENCY
    return Pose(position=limits.stand[POSITION].tolist(), kp=kp.tolist(), kd=kd.tolist())
