"""A robot's model, rebuilt for speed: MuJoCo runs the PD law itself, and has only the sensors that a task reads."""

import math
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.errors import InputError, nearest
from thrust_rl_ros.sim.model import IMU_SITE
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.tasks.signals import OF_FEET

_OBJECT, _SENSOR = mujoco.mjtObj, mujoco.mjtSensor
_COUNT_CONTACTS = [1, 0, 1]  # A contact sensor's fields, reduction and slots.
_FAR = 10.0


class BatchModel:
    """Actuator i drives joint i of the contract. Its control is `kp position + kd velocity + effort`.

    `columns` says where in `sensordata` each group of sensors lies.
    """

    def __init__(self, task: RobotTask) -> None:
        self._task = task
        self._spec = spec = task.robot.spec.copy()
        for element in (*spec.keys, *spec.sensors, *spec.actuators):
            spec.delete(element)
        self.substeps = math.ceil(task.spec.control_dt / task.settings.physics_dt - 1e-9)
        spec.option.timestep = task.spec.control_dt / self.substeps
        # Euler would apply kd explicitly, which long steps do not bear.
        if spec.option.integrator in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4):
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        self._add_motors()
        self.columns: dict[str, slice] = {}
        self.rest_heights = np.zeros(0)
        if task.robot.base is not None:
            self._add_sensors()
        self.model = spec.compile()

    def _add_motors(self) -> None:
        robot, contract = self._task.robot, self._task.spec
        for name, kp, kd in zip(contract.joint_names, contract.kp, contract.kd, strict=True):
            motor = self._spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            # The file's own defaults apply to a new actuator too, so every field is set.
            motor.set_to_motor()
            motor.gear[:] = [1, 0, 0, 0, 0, 0]
            motor.ctrllimited, motor.inheritrange = mujoco.mjtLimited.mjLIMITED_FALSE, 0
            motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            motor.biasprm[:3] = [0.0, -kp, -kd]
            limit = np.clip(robot.torque_limits[robot.joint_names.index(name)], 1e-9, 1e9)
            motor.forcelimited, motor.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, [-limit, limit]

    def _add_sensors(self) -> None:
        task = self._task
        needs = {*task.scoring.needs, *task.tables.needed_by}
        feet = [self._foot(name) for name in task.settings.feet]
        if "linear_acceleration" in needs:
            self._add_group("linear_acceleration", _SENSOR.mjSENS_ACCELEROMETER, [(_OBJECT.mjOBJ_SITE, IMU_SITE)], 3)
        if needs & {*OF_FEET, "body_contact"}:
            self._add_group("foot_contact", _SENSOR.mjSENS_CONTACT, feet, 1)
            self._add_group("foot_position", _SENSOR.mjSENS_FRAMEPOS, feet, 3)
            self.rest_heights = foot_positions(task)[:, 2] - _gap_to_ground(task)
        if "foot_speed" in needs:
            self._add_group("foot_velocity", _SENSOR.mjSENS_FRAMELINVEL, feet, 3)
        if "body_contact" in needs:
            base = self._spec.site(IMU_SITE).parent
            base.name = base.name or "thrust_rl_ros/base"
            self._add_group("any_contact", _SENSOR.mjSENS_CONTACT, [(_OBJECT.mjOBJ_XBODY, base.name)], 1)

    def _add_group(self, group: str, kind: Any, objects: list[tuple[Any, str]], width: int) -> None:
        first = max((columns.stop for columns in self.columns.values()), default=0)
        self.columns[group] = slice(first, first + width * len(objects))
        for object_type, name in objects:
            sensor = self._spec.add_sensor(type=kind, objtype=object_type, objname=name)
            if kind == _SENSOR.mjSENS_CONTACT:
                sensor.intprm[:3] = _COUNT_CONTACTS

    def _foot(self, name: str) -> tuple[Any, str]:
        if self._spec.geom(name) is not None:
            return _OBJECT.mjOBJ_GEOM, name
        if self._spec.body(name) is not None:
            return _OBJECT.mjOBJ_XBODY, name
        known = [each.name for each in (*self._spec.geoms, *self._spec.bodies) if each.name]
        raise InputError(f"feet: the robot has no geom or body '{name}'. {nearest(name, known)}")


def foot_positions(task: RobotTask) -> Array:
    """Return where in the world each foot is in the keyframe."""
    data, spec = task.start, task.robot.spec
    places = [(data.geom if spec.geom(name) is not None else data.body)(name).xpos for name in task.settings.feet]
    return np.reshape(places, (-1, 3))


def _gap_to_ground(task: RobotTask) -> float:
    """A keyframe may hover, or sink in."""
    model = task.robot.model
    solid = (model.geom_contype | model.geom_conaffinity).astype(bool)
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    ground = np.flatnonzero(solid & (model.body_weldid[model.geom_bodyid] == 0))
    own = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == task.robot.base))
    gaps = (mujoco.mj_geomDistance(model, task.start, a, b, _FAR, None) for a in ground for b in own)
    return float(min(gaps, default=0.0))
