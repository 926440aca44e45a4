"""A task's robot as a MuJoCo model for batched stepping: the PD law as actuators, and only the sensors in use."""

import math
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.signals import has_value_per
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.sim.actuators import ON_A_JOINT
from thrust_rl_ros.sim.model import IMU_SITE, RobotModel
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.sim.terrain import GROUND_BIT
from thrust_rl_ros.utils.types import Array

_OBJECT, _SENSOR = mujoco.mjtObj, mujoco.mjtSensor
# A contact sensor's fields, reduction and slots.
_COUNT_CONTACTS, _NET_FORCE = (1, 0, 1), (2, 3, 1)


def servo_spec(robot: RobotModel, policy: PolicySpec, torque_limits: Array, physics_dt: float) -> tuple[Any, int]:
    """Return an MjSpec without sensors, and how many of its physics steps make a control period.

    Actuator i drives joint i of the contract. Its control is `kp position + kd velocity + effort`.
    """
    spec = robot.spec.copy()
    for element in (*spec.keys, *spec.sensors, *spec.actuators):
        spec.delete(element)
    substeps = math.ceil(policy.control_dt / physics_dt - 1e-9)
    spec.option.timestep = policy.control_dt / substeps
    # Euler would apply kd explicitly, which long steps do not bear.
    if spec.option.integrator in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4):
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # The simulator node drives the joints and reads the sensors whatever the file says about these.
    spec.option.disableflags &= ~(
        mujoco.mjtDisableBit.mjDSBL_ACTUATION.value | mujoco.mjtDisableBit.mjDSBL_SENSOR.value
    )
    spec.option.enableflags &= ~mujoco.mjtEnableBit.mjENBL_SLEEP.value
    spec.option.disableactuator = 0
    for old in robot.spec.actuators:
        # A motor's rotor stays on its joint, as it does in the simulator node.
        if old.trntype in ON_A_JOINT:
            joint = spec.joint(old.target)
            joint.armature += old.gear[0] ** 2 * old.armature
            joint.damping = joint.damping + old.gear[0] ** 2 * old.damping
    blank = mujoco.MjSpec()  # Its defaults keep the file's own delays, filters and gears out of the new motors.
    for name, kp, kd, limit in zip(policy.joint_names, policy.kp, policy.kd, torque_limits, strict=True):
        motor = spec.add_actuator(blank.default, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        motor.classname = spec.default
        motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        motor.biasprm[:3] = [0.0, -kp, -kd]
        motor.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
        motor.forcerange = np.clip(limit, 1e-9, 1e9) * np.array([-1, 1])
        # The motor has this limit, scaled by its strength.
        spec.joint(name).actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
    return spec, substeps


class BatchModel:
    """The compiled `model` of a task, as `servo_spec` makes it, which takes `substeps` physics steps in a period.

    `columns` says where in `sensordata` each group of sensors lies. `positions` and `base_pose` say where in `qpos` the
    contract's joints and a floating base are, and `speeds` and `base_twist` where in `qvel`.
    """

    def __init__(self, task: RobotTask) -> None:
        self._task = task
        self._spec, self.substeps = servo_spec(task.scene, task.spec, task.torque_limits, task.settings.physics_dt)
        self.columns: dict[str, slice] = {}
        if task.robot.base is not None:
            self._add_sensors()
        if "site_position" in task.needs:
            self._add_site_sensor()
        if not task.settings.self_collisions:
            self._collide_with_the_scene_alone()
        self.model = model = self._spec.compile()
        joints = [model.joint(name) for name in task.spec.joint_names]
        self.positions = np.array([joint.qposadr[0] for joint in joints])
        self.speeds = np.array([joint.dofadr[0] for joint in joints])
        if task.robot.base is not None:
            free = model.body_jntadr[task.robot.base]
            self.base_pose = slice(model.jnt_qposadr[free], model.jnt_qposadr[free] + 7)
            self.base_twist = slice(model.jnt_dofadr[free], model.jnt_dofadr[free] + 6)

    def _add_sensors(self) -> None:
        task = self._task
        needs = task.needs
        feet = [(_OBJECT.mjOBJ_GEOM if foot.is_geom else _OBJECT.mjOBJ_XBODY, foot.name) for foot in task.stance.feet]
        places = [
            own if foot.tip is None else self._named(foot.tip) for foot, own in zip(task.stance.feet, feet, strict=True)
        ]
        if "linear_acceleration" in needs:
            self._add_group("linear_acceleration", _SENSOR.mjSENS_ACCELEROMETER, [(_OBJECT.mjOBJ_SITE, IMU_SITE)], 3)
        if "body_contact" in needs or any(has_value_per(name, "feet") for name in needs):
            self._add_group("foot_contact", _SENSOR.mjSENS_CONTACT, feet, 1)
            self._add_group("foot_position", _SENSOR.mjSENS_FRAMEPOS, places, 3)
        if "foot_speed" in needs:
            self._add_group("foot_velocity", _SENSOR.mjSENS_FRAMELINVEL, places, 3)
        if "foot_force" in needs:
            self._add_group("foot_force", _SENSOR.mjSENS_CONTACT, feet, 3, _NET_FORCE)
        if "body_contact" in needs:
            base = self._spec.site(IMU_SITE).parent
            base.name = base.name or "thrust_rl_ros/base"
            self._add_group("any_contact", _SENSOR.mjSENS_CONTACT, [(_OBJECT.mjOBJ_XBODY, base.name)], 1)

    def _named(self, tip: int) -> tuple[Any, str]:
        """Find a geom of the task's robot by its place in its body. A terrain has changed the ids."""
        model = self._task.robot.model
        body = model.geom_bodyid[tip]
        geom = self._spec.bodies[body].geoms[tip - model.body_geomadr[body]]
        geom.name = geom.name or f"thrust_rl_ros/foot {tip}"
        return _OBJECT.mjOBJ_GEOM, geom.name

    def _add_site_sensor(self) -> None:
        reaching = self._task.end_effector
        kind = _OBJECT.mjOBJ_SITE if reaching.is_site else _OBJECT.mjOBJ_XBODY
        self._add_group("site_position", _SENSOR.mjSENS_FRAMEPOS, [(kind, reaching.name)], 3)
        sensor, base = self._spec.sensors[-1], self._spec.bodies[reaching.base]
        base.name = base.name or "thrust_rl_ros/base"
        sensor.reftype, sensor.refname = _OBJECT.mjOBJ_XBODY, base.name

    def _collide_with_the_scene_alone(self) -> None:
        model = self._spec.compile()  # It gives each geom its id.
        root = model.body_rootid[model.jnt_bodyid[model.joint(self._task.spec.joint_names[0]).id]]
        is_own = model.body_rootid[model.geom_bodyid] == root
        types, affinities = (
            int(np.bitwise_or.reduce(bits[~is_own])) for bits in (model.geom_contype, model.geom_conaffinity)
        )
        for geom in self._spec.geoms:
            if is_own[geom.id]:
                meets_scene = geom.contype & affinities or geom.conaffinity & types
                geom.contype, geom.conaffinity = GROUND_BIT if meets_scene else 0, 0
            elif geom.contype or geom.conaffinity:
                geom.conaffinity |= GROUND_BIT

    def _add_group(
        self,
        group: str,
        kind: Any,
        objects: list[tuple[Any, str]],
        width: int,
        contact: tuple[int, ...] = _COUNT_CONTACTS,
    ) -> None:
        first = max((columns.stop for columns in self.columns.values()), default=0)
        self.columns[group] = slice(first, first + width * len(objects))
        for object_type, name in objects:
            sensor = self._spec.add_sensor(type=kind, objtype=object_type, objname=name)
            if kind == _SENSOR.mjSENS_CONTACT:
                sensor.intprm[:3] = contact
