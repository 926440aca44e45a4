"""Any robot, made ready to be driven by joint torques."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.sim.actuators import longest_delay, motors_by_joint, torque_limit
from thrust_rl_ros.sim.ground import Ground
from thrust_rl_ros.sim.source import ModelSource, read_model
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line, refuse_misspelt, refuse_newer
from thrust_rl_ros.utils.types import Array

IMU_SITE = "thrust_rl_ros/imu"
IMU_SENSORS = {
    "thrust_rl_ros/orientation": mujoco.mjtSensor.mjSENS_FRAMEQUAT,
    "thrust_rl_ros/gyro": mujoco.mjtSensor.mjSENS_GYRO,
    "thrust_rl_ros/accelerometer": mujoco.mjtSensor.mjSENS_ACCELEROMETER,
    "thrust_rl_ros/velocity": mujoco.mjtSensor.mjSENS_VELOCIMETER,
}
# What a calibrated model has under <custom>, as MJCF has no place of its own for it.
VERSION_NUMERIC, DELAY_NUMERIC, STRENGTH_NUMERIC = NUMERICS = (
    "thrust_rl_ros/version",
    "thrust_rl_ros/delay",
    "thrust_rl_ros/motor_strength",
)
JOINT_STRENGTH_NUMERIC = "thrust_rl_ros/strength/{}"
VERSION = 2  # Version 1 has one strength for all joints.
LONGEST_DELAY = 1.0
# In a sound trot, the ground throws a Go2's knee to 1.4 times its motor's top speed. A stop would drop the robot.
_BACK_DRIVEN = 2.0
_BELOW_THE_TRUNK = 0.1
_NAMED_LIKE_AN_IMU = re.compile(r"(?<![A-Za-z])(?i:imu)|(?<=[a-z])I(?i:mu)")  # As imu_link or baseImu, not maximum.
_SINGLE_AXIS = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)


@dataclass(frozen=True)
class RobotModel:
    """A compiled model. Joints come in actuator order, then the passive ones, whose torque limit is zero.

    `base` is the id of the floating body, or None for a robot that is fixed to the world and has no IMU.
    `spec` is the MjSpec that the model was compiled from: the `source` at `path`, with an IMU and a floor. `delay` is
    the time that a command takes to reach the motors, and `motor_strength` each joint's factor on its torque and on
    `torque_limits`, the nominal ones.
    """

    model: Any
    spec: Any
    path: Path
    source: ModelSource
    joint_names: list[str]
    actuated: int
    torque_limits: Array
    position_limits: Array
    base: int | None
    delay: float
    motor_strength: Array

    @cached_property
    def dofs(self) -> Array:
        """Each joint's place in `qvel`."""
        return np.array([self.model.joint(name).dofadr[0] for name in self.joint_names])

    @cached_property
    def trunk(self) -> int:
        """The body that carries a load: the heaviest that is fixed to the base, which may be a frame without mass."""
        return int(np.where(self.model.body_weldid == self.base, self.model.body_mass, -1.0).argmax())

    @cached_property
    def limbs(self) -> Array:
        """For each joint, the first joint of the unbranched chain that it is in, such as a leg."""
        parents = self.model.dof_parentid[self.dofs].tolist()
        places, limbs = {dof: place for place, dof in enumerate(self.dofs.tolist())}, np.arange(len(parents))
        for joint in np.argsort(self.dofs):
            if parents[joint] in places and parents.count(parents[joint]) == 1:
                limbs[joint] = limbs[places[parents[joint]]]
        return limbs

    @cached_property
    def at_rest(self) -> Any:
        """An MjData of the usual keyframe, to be read only."""
        return self.posed()

    @cached_property
    def ground(self) -> Ground:
        """The scene's ground."""
        return Ground(self.model, self.at_rest, self.at_rest.subtree_com[self.base or 0])

    @property
    def notes(self) -> list[str]:
        """What had to be assumed, for the user."""
        return [f"Assumed of {self.path.name}: {text}" for text in self.source.assumptions]

    def velocity_limits(self, names: list[str]) -> list[float] | None:
        """Return how fast these joints may move, if the file states the top speed of all their motors."""
        stated = self.source.velocity_limits
        if not stated.keys() >= set(names):
            return None
        has_range = {
            name: np.isfinite(ends).all() for name, ends in zip(self.joint_names, self.position_limits, strict=True)
        }
        return [stated[name] * (_BACK_DRIVEN if self.base is not None and has_range[name] else 1) for name in names]

    def keyframe(self, name: str = "") -> int | None:
        """Return the id of the named keyframe; by default `home`, `start`, the first, or none."""
        names = [self.model.key(index).name for index in range(self.model.nkey)]
        if name and name not in names:
            raise InputError(f"the robot has no keyframe '{name}'. {did_you_mean(name, names) if names else 'Add it.'}")
        return next((names.index(choice) for choice in (name or "home", "start", *names) if choice in names), None)

    def posed(self, keyframe: str = "") -> Any:
        """Return an MjData of the robot in a keyframe, at time zero."""
        data = mujoco.MjData(self.model)
        if (key := self.keyframe(keyframe)) is not None:
            mujoco.mj_resetDataKeyframe(self.model, data, key)
        data.time = 0.0
        mujoco.mj_forward(self.model, data)
        return data

    def require_joints(self, names: list[str]) -> None:
        """Refuse a policy that names a joint which the robot lacks."""
        for name in names:
            if name not in self.joint_names:
                raise InputError(
                    f"the robot has no joint '{name}' for the policy. {did_you_mean(name, self.joint_names)} "
                    "`thrust-rl import --rename` gives a policy's joints other names."
                )

    def require_actuators(self, names: list[str]) -> None:
        """Refuse to drive a joint that would stay limp."""
        for name in names:
            if self.joint_names.index(name) >= self.actuated:
                raise InputError(f"joint '{name}' has no actuator. Give it one of its own; a tendon's does not count.")


def load_robot(path: Path, flat: bool = False) -> RobotModel:
    """Compile an MJCF, URDF or xacro file, with an IMU and, if it has none, a floor. `flat` clears the floor."""
    with error_context(path):
        try:
            source = read_model(path)
            spec = source.spec.copy()
            _add_paired_floor(spec)
            plain = spec.compile()
            base = _floating_base(spec)
            if base is not None:
                # Adding to a spec takes the ids from its parts.
                place, cleared = _imu_place(plain, base.id), flat and _clear_obstacles(spec, plain, base.id)
                if cleared:
                    note = f"The ground is flat: {cleared} shapes of the scene are left out. --terrain keeps them."
                    source = replace(source, assumptions=[*source.assumptions, note])
                _add_imu(spec, base, place)
                add_floor(spec)
            model = spec.compile()
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"MuJoCo cannot load this robot: {one_line(error)}. Give an MJCF .xml file, or a URDF."
            ) from None
        ranges = {joint.name: joint for joint in spec.joints if joint.type in _SINGLE_AXIS and joint.name}
        if not ranges:
            raise InputError("the robot has no named hinge or slide joint. Give its joints names.")
        motors = motors_by_joint(spec, ranges)
        limits = {name: torque_limit(own) for name, own in motors.items()} or dict.fromkeys(ranges, math.inf)
        names = [*limits, *(name for name in ranges if name not in limits)]
        delay, motor_strength = _calibration(model, names, longest_delay(motors))
    ids = [model.joint(name).id for name in names]
    at_joint = np.where(model.jnt_actfrclimited[ids], np.abs(model.jnt_actfrcrange[ids]).max(axis=1), math.inf)
    # The model's own actuators may be servos with gains of their own. The policy's gains replace them.
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    return RobotModel(
        model=model,
        spec=spec,
        path=path,
        source=source,
        joint_names=names,
        actuated=len(limits),
        torque_limits=np.minimum([limits.get(name, 0.0) for name in names], at_joint),
        position_limits=np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-math.inf, math.inf]),
        base=None if base is None else int(model.site(IMU_SITE).bodyid[0]),
        delay=delay,
        motor_strength=motor_strength,
    )


def _calibration(model: Any, joints: list[str], actuator_delay: float) -> tuple[float, Array]:
    """Return the delay and each joint's motor strength. A measured delay includes that of the actuators."""
    given = {numeric.name: numeric.data for numeric in map(model.numeric, range(model.nnumeric))}

    def number(name: str, default: float) -> float:
        values = given.get(name, [default])
        if len(values) != 1 or not math.isfinite(values[0]):
            raise InputError(f"the numeric '{name}' is not one finite number. Correct it.")
        return float(values[0])

    refuse_newer(math.ceil(number(VERSION_NUMERIC, VERSION)), VERSION)
    own = [JOINT_STRENGTH_NUMERIC.format(joint) for joint in joints]
    refuse_misspelt(given, (*NUMERICS, *own), "numeric")
    delay = number(DELAY_NUMERIC, min(actuator_delay, LONGEST_DELAY))
    if not 0 <= delay <= LONGEST_DELAY:
        raise InputError(f"the numeric '{DELAY_NUMERIC}' is {delay:g}. Give 0 to {LONGEST_DELAY:g} seconds.")
    for name in (STRENGTH_NUMERIC, *own):
        if (strength := number(name, 1.0)) <= 0:
            raise InputError(f"the numeric '{name}' is {strength:g}. Give a factor above 0.")
    return delay, number(STRENGTH_NUMERIC, 1.0) * np.array([number(name, 1.0) for name in own])


def _floating_base(spec: Any) -> Any:
    """Return the free body with the most joints under it: a scene may also hold loose objects."""
    free = [body for body in spec.bodies if any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in body.joints)]
    robots = [body for body in free if len(body.find_all("joint")) > 1]
    return max(robots, key=lambda body: len(body.find_all("joint")), default=None)


def _imu_place(model: Any, base: int) -> Array:
    """Of the sites that are fixed to the base, take `imu`, one named like that, or a gyro's; else the base's origin."""
    fixed = [site for site in map(model.site, range(model.nsite)) if model.body_weldid[site.bodyid[0]] == base]
    gyros = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_GYRO.value]
    choices = [site for site in fixed if site.name.lower() == "imu"]
    choices += [site for site in fixed if _NAMED_LIKE_AN_IMU.search(site.name)]
    choices += [site for site in fixed if site.id in gyros]
    if not choices:
        return _place_in_trunk(model, base)
    place, body = choices[0].pos.copy(), choices[0].bodyid[0]
    while body != base:
        mujoco.mju_rotVecQuat(place, place.copy(), model.body_quat[body])
        place, body = place + model.body_pos[body], model.body_parentid[body]
    return np.asarray(place)


def _place_in_trunk(model: Any, base: int) -> Array:
    """Return the base's origin or, where that lies down by the feet, the trunk's centre of mass."""
    data, masses = mujoco.MjData(model), model.body_mass * (model.body_weldid == base)
    mujoco.mj_kinematics(model, data)
    centre, own = masses @ data.xipos / masses.sum(), model.body_rootid[model.geom_bodyid] == base
    lowest = data.geom_xpos[own, 2].min(initial=centre[2])
    if data.xpos[base, 2] > min((centre[2] + lowest) / 2, centre[2] - _BELOW_THE_TRUNK):
        return np.zeros(3)
    return np.asarray((centre - data.xpos[base]) @ data.xmat[base].reshape(3, 3))


def _add_imu(spec: Any, base: Any, place: Array) -> None:
    base.add_site(name=IMU_SITE, pos=place, quat=[1, 0, 0, 0], group=5)
    for name, kind in IMU_SENSORS.items():
        spec.add_sensor(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=IMU_SITE)


def add_floor(spec: Any) -> None:
    """Put a plane under a robot that has nothing to stand on."""
    _add_paired_floor(spec)
    grounds = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
    supports = [*spec.worldbody.geoms, *(geom for geom in spec.geoms if geom.type in grounds)]
    paired = _paired_geoms(spec)
    if not any(geom.contype or geom.conaffinity or geom.name in paired for geom in supports):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05], contype=1, conaffinity=0xFFFF)


def _add_paired_floor(spec: Any) -> None:
    """A robot's own file may pair its feet with a floor that only its scene has."""
    if len(absent := _paired_geoms(spec) - {geom.name for geom in spec.geoms}) == 1:
        spec.worldbody.add_geom(name=absent.pop(), type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])


def _paired_geoms(spec: Any) -> set[str]:
    return {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}


def _clear_obstacles(spec: Any, model: Any, base: int) -> int:
    """Let the robot pass through all of its scene but planes, and return how many shapes those are."""
    paired = _paired_geoms(spec)
    scene = [geom for geom in spec.geoms if model.body_rootid[model.geom_bodyid[geom.id]] != base]
    solid = [geom for geom in scene if (geom.contype or geom.conaffinity) and geom.name not in paired]
    obstacles = [geom for geom in solid if geom.type != mujoco.mjtGeom.mjGEOM_PLANE]
    for geom in obstacles:
        geom.contype = geom.conaffinity = 0
    return len(obstacles)
