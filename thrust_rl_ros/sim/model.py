"""Any MJCF robot, made ready to be driven by joint torques."""

import hashlib
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line, refuse_misspelt, refuse_newer
from thrust_rl_ros.utils.files import MIB, check_readable, read_bytes
from thrust_rl_ros.utils.types import Array

MAX_FILE_BYTES = 64 * MIB
IMU_SITE = "thrust_rl_ros/imu"
IMU_SENSORS = {
    "thrust_rl_ros/orientation": mujoco.mjtSensor.mjSENS_FRAMEQUAT,
    "thrust_rl_ros/gyro": mujoco.mjtSensor.mjSENS_GYRO,
    "thrust_rl_ros/accelerometer": mujoco.mjtSensor.mjSENS_ACCELEROMETER,
    "thrust_rl_ros/velocity": mujoco.mjtSensor.mjSENS_VELOCIMETER,
}
ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
# What a calibrated model has under <custom>, as MJCF has no place of its own for it.
VERSION_NUMERIC, DELAY_NUMERIC, STRENGTH_NUMERIC = NUMERICS = (
    "thrust_rl_ros/version",
    "thrust_rl_ros/delay",
    "thrust_rl_ros/motor_strength",
)
VERSION = 1
LONGEST_DELAY = 1.0
_INCLUDED = re.compile(rb"""<(?:include|model)\b[^>]*?\bfile\s*=\s*["']([^"']+)""")
_NAMED_LIKE_AN_IMU = re.compile(r"(?<![A-Za-z])(?i:imu)|(?<=[a-z])I(?i:mu)")  # As imu_link or baseImu, not maximum.
_SINGLE_AXIS = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)


@dataclass(frozen=True)
class RobotModel:
    """A compiled model. Joints come in actuator order, then the passive ones, whose torque limit is zero.

    `base` is the id of the floating body, or None for a robot that is fixed to the world and has no IMU.
    `spec` is the MjSpec that the model was compiled from, and `path` its file. `delay` is the time that a command takes
    to reach the motors, and `motor_strength` a factor on their torque and on `torque_limits`, the nominal ones.
    """

    model: Any
    spec: Any
    path: Path
    joint_names: list[str]
    actuated: int
    torque_limits: Array
    position_limits: Array
    base: int | None
    delay: float = 0.0
    motor_strength: float = 1.0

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
                    f"the robot has no joint '{name}' for the policy. {did_you_mean(name, self.joint_names)}"
                )

    def require_actuators(self, names: list[str]) -> None:
        """Refuse to drive a joint that would stay limp."""
        for name in names:
            if self.joint_names.index(name) >= self.actuated:
                raise InputError(f"joint '{name}' has no actuator. Give it one of its own; a tendon's does not count.")


def load_robot(path: Path) -> RobotModel:
    """Compile an MJCF file, with an IMU and, if it has none, a floor."""
    with error_context(path):
        check_readable(path, MAX_FILE_BYTES)
        try:
            spec = read_spec(path)
            plain = spec.compile()
            base = floating_base(spec)
            if base is not None:
                _add_imu(spec, base, _imu_place(plain, base.id))
                _add_floor(spec)
            model = spec.compile()
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"MuJoCo cannot load this robot: {one_line(error)}. Give an MJCF .xml file.") from None
        ranges = {joint.name: joint for joint in spec.joints if joint.type in _SINGLE_AXIS and joint.name}
        if not ranges:
            raise InputError("the robot has no named hinge or slide joint. Give its joints names.")
        delay, motor_strength = _calibration(model)
    limits = _actuator_limits(spec, set(ranges)) or dict.fromkeys(ranges, math.inf)
    names = [*limits, *(name for name in ranges if name not in limits)]
    ids = [model.joint(name).id for name in names]
    at_joint = np.where(model.jnt_actfrclimited[ids], np.abs(model.jnt_actfrcrange[ids]).max(axis=1), math.inf)
    # The model's own actuators may be servos with gains of their own. The policy's gains replace them.
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    return RobotModel(
        model=model,
        spec=spec,
        path=path,
        joint_names=names,
        actuated=len(limits),
        torque_limits=np.minimum([limits.get(name, 0.0) for name in names], at_joint),
        position_limits=np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-math.inf, math.inf]),
        base=None if base is None else int(model.site(IMU_SITE).bodyid[0]),
        delay=delay,
        motor_strength=motor_strength,
    )


def read_spec(path: Path) -> Any:
    """Parse an MJCF file. From a relative path, MuJoCo would miss the meshes of included files."""
    model_files(path)
    whole = path.parent.resolve() / path.name
    if path.suffix == ".xml" or path.suffix.lower() != ".xml":
        return mujoco.MjSpec.from_file(str(whole))
    alias = str(whole.with_suffix(".xml"))  # MuJoCo knows the ending only in lower case.
    return mujoco.MjSpec.from_file(alias, include={alias: path.read_bytes()})


def model_files(path: Path) -> list[Path]:
    """Return an MJCF file and those that it includes. Together they must be within the limit."""
    files, size = [path.resolve()], 0
    for file in files:
        if (size := size + file.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"with the files that it includes, it is larger than the limit of {MAX_FILE_BYTES // MIB} MiB. "
                f"Check {file.name}."
            )
        with error_context(file.name):
            text = read_bytes(file, MAX_FILE_BYTES)
        for name in _INCLUDED.findall(text):
            places = [(folder / os.fsdecode(name)).resolve() for folder in (path.parent, file.parent)]
            files += [place for place in dict.fromkeys(places) if place.is_file() and place not in files]
    return files


def asset_files(spec: Any) -> list[Path]:
    """Return the files that shape an MjSpec's physics: its meshes and height fields."""
    meshes = [asset_file(spec, mesh.compiler.meshdir, mesh.file) for mesh in spec.meshes]
    fields = [asset_file(spec, spec.meshdir, field.file) for field in spec.hfields]
    return [Path(file) for file in (*meshes, *fields) if os.path.isfile(file)]


def asset_file(spec: Any, folder: str, file: str) -> str:
    """Return where MuJoCo looks for a model's file."""
    name = Path(file).name if spec.strippath else file
    return os.path.abspath(Path(spec.modelfiledir, folder, name)) if file else ""


def digest_of(files: Iterable[Path]) -> str:
    """Hash a model's files. The compiled model would change with MuJoCo's version."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _calibration(model: Any) -> tuple[float, float]:
    """Return the delay and the motor strength."""
    given = {numeric.name: numeric.data for numeric in map(model.numeric, range(model.nnumeric))}

    def number(name: str, default: float) -> float:
        values = given.get(name, [default])
        if len(values) != 1 or not math.isfinite(values[0]):
            raise InputError(f"the numeric '{name}' is not one finite number. Correct it.")
        return float(values[0])

    refuse_newer(math.ceil(number(VERSION_NUMERIC, VERSION)), VERSION)
    refuse_misspelt(given, NUMERICS, "numeric")
    delay, strength = number(DELAY_NUMERIC, 0.0), number(STRENGTH_NUMERIC, 1.0)
    if not 0 <= delay <= LONGEST_DELAY:
        raise InputError(f"the numeric '{DELAY_NUMERIC}' is {delay:g}. Give 0 to {LONGEST_DELAY:g} seconds.")
    if strength <= 0:
        raise InputError(f"the numeric '{STRENGTH_NUMERIC}' is {strength:g}. Give a factor above 0.")
    return delay, strength


def floating_base(spec: Any) -> Any:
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
        return np.zeros(3)
    place, body = choices[0].pos.copy(), choices[0].bodyid[0]
    while body != base:
        mujoco.mju_rotVecQuat(place, place.copy(), model.body_quat[body])
        place, body = place + model.body_pos[body], model.body_parentid[body]
    return np.asarray(place)


def _add_imu(spec: Any, base: Any, place: Array) -> None:
    base.add_site(name=IMU_SITE, pos=place, quat=[1, 0, 0, 0], group=5)
    for name, kind in IMU_SENSORS.items():
        spec.add_sensor(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=IMU_SITE)


def _add_floor(spec: Any) -> None:
    grounds = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
    supports = [*spec.worldbody.geoms, *(geom for geom in spec.geoms if geom.type in grounds)]
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    if not any(geom.contype or geom.conaffinity or geom.name in paired for geom in supports):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05], contype=1, conaffinity=0xFFFF)


def _actuator_limits(spec: Any, joints: set[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for actuator in spec.actuators:
        if actuator.trntype not in ON_A_JOINT or actuator.target not in joints:
            continue
        force = _largest(actuator.forcerange, actuator.forcelimited)
        # The control range of a servo is a position or a speed, not a force.
        if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE:
            force = min(force, _largest(actuator.ctrlrange, actuator.ctrllimited) * abs(actuator.gainprm[0]))
        limits[actuator.target] = max(limits.get(actuator.target, 0.0), force * abs(actuator.gear[0]))
    return limits


def _largest(limits: Array, limited: int) -> float:
    return float(np.abs(limits).max()) if limited != mujoco.mjtLimited.mjLIMITED_FALSE and limits.any() else math.inf
