"""Many robots on `mujoco.batch`, each with its own mass, friction, motors and delay."""

import math
import os
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.sim.backends.base import PhysicsBackend
from thrust_rl_ros.sim.backends.mujoco_model import BatchModel
from thrust_rl_ros.sim.model import IMU_SITE
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.types import Array

_VARIED = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "geom_friction",
    "pair_friction",
    "actuator_biasprm",
    "actuator_forcerange",
)
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value


class MujocoCpu(PhysicsBackend):
    """MuJoCo's C engine, on threads of the CPU.

    `dynamics` (robots, 4) holds each robot's added mass (kg), its factors on friction and motor strength, and its delay
    (s), on top of a calibrated model's own. `controls` (robots, physics steps, joints) holds what the motors were given
    in the last period.
    """

    def __init__(self, task: RobotTask, robots: int, threads: int) -> None:
        self._task = task
        make_batch = batch_class()
        try:
            self._built = built = BatchModel(task)
            self.model = model = built.model
            self.batch = make_batch(model, robots, min(threads, robots))
        except ValueError as error:
            raise InputError(f"MuJoCo cannot run many of this robot: {one_line(error)}. Simplify the model.") from None
        self._qpos, self._qvel = self.batch.bind("qpos"), self.batch.bind("qvel")
        self._time, self._ctrl = self.batch.bind("time"), self.batch.bind("ctrl")
        self._mocap = {field: self.batch.bind(field) for field in ("mocap_pos", "mocap_quat") if model.nmocap}
        self._bad_accelerations = self.batch.warning[:, mujoco.mjtWarning.mjWARN_BADQACC.value]
        self._sensors, self._effort = self.batch.bind("sensordata"), self.batch.bind("actuator_force")
        self._varied = {name: self.batch.expand(name) for name in _VARIED}
        joints = [model.joint(name) for name in task.spec.joint_names]
        self._positions = np.array([joint.qposadr[0] for joint in joints])
        self._speeds = np.array([joint.dofadr[0] for joint in joints])
        strength = task.robot.motor_strength[list(map(task.robot.joint_names.index, task.spec.joint_names))]
        self._strength, self._relative_strength = strength[0], strength / strength[0]
        self._base = task.robot.base
        self._pushed = self._speeds
        if self._base is not None:
            free = model.body_jntadr[self._base]
            self._pose = self._qpos[:, model.jnt_qposadr[free] :][:, :7]
            self._twist = self._qvel[:, model.jnt_dofadr[free] :][:, :6]
            self._pushed = model.jnt_dofadr[free] + np.arange(2)
            # angular_velocity @ this is the IMU's speed about the base's origin.
            self._lever = np.cross(np.eye(3), model.site(IMU_SITE).pos)
            if model.body_mass[self._base] * task.settings.randomise.mass[0] + task.settings.randomise.payload[0] <= 0:
                raise InputError("randomise.payload would leave the base without mass. Raise its lower bound.")

        kept = 1 + math.ceil((task.robot.delay + task.settings.randomise.delay[1]) / task.spec.control_dt)
        self._sent = np.zeros((robots, kept, len(joints)))  # The newest command first.
        self._shares = np.zeros((robots, built.substeps, kept))
        self.controls = np.zeros((robots, built.substeps, len(joints)))
        self.dynamics = np.zeros((robots, 4))
        self._renderer: Any = None

    def reset(self, robots: Array, random: np.random.Generator) -> None:
        task, shape = self._task, (len(robots), len(self._positions))
        self._randomise(robots, random)
        self.batch.reset(robots, stage=_NO_STAGE)
        position, velocity = np.tile(task.start.qpos, (len(robots), 1)), np.tile(task.start.qvel, (len(robots), 1))
        low, high = task.position_limits.T
        moved = position[:, self._positions] + task.settings.start.joint_position * random.uniform(-1, 1, shape)
        position[:, self._positions] = np.clip(moved, low, high)
        velocity[:, self._speeds] += task.settings.start.joint_velocity * random.uniform(-1, 1, shape)
        self._qpos[robots], self._qvel[robots] = position, velocity
        for field, values in self._mocap.items():
            values[robots] = getattr(task.start, field)
        # Until the first command arrives, the motors hold the pose.
        holding = self._relative_strength * task.spec.kp * position[:, self._positions]
        self._sent[robots] = holding[:, None]
        self._ctrl[robots] = holding * self.dynamics[robots, 2:3] * self._strength
        self.batch.forward(robots)

    def step(self, targets: Targets) -> Array:
        self._sent[:, 1:] = self._sent[:, :-1]
        self._sent[:, 0] = targets.kp * targets.position + targets.kd * targets.velocity + targets.effort
        expected = self._time + self._task.spec.control_dt
        self._sent[:, 0] *= self._relative_strength
        self.batch.rollout(self._built.substeps, np.matmul(self._shares, self._sent, out=self.controls), record=())
        # MuJoCo answers a blow-up by restarting the simulation, or finds it only at the next step.
        unstable: Array = np.abs(self._time - expected) > 1e-6
        speeds = np.abs(self._qvel)
        if not speeds.max() < 1e6 or self._bad_accelerations.any():  # Looking at each robot takes longer.
            unstable |= ~(speeds.max(axis=1) < 1e6) | self._bad_accelerations.reshape(len(speeds), -1).any(axis=1)
        if unstable.any():
            self.batch.reset(np.flatnonzero(unstable))
            self._qpos[unstable] = self._task.start.qpos
        return unstable

    def push(self, robots: Array, random: np.random.Generator) -> None:
        kicks = self._task.settings.randomise.push * random.uniform(-1, 1, (len(robots), len(self._pushed)))
        self._qvel[np.ix_(robots, self._pushed)] += kicks

    def read(self) -> dict[str, Array]:
        """The signals of feet, contacts, effort and acceleration are one physics step old."""
        signals = {
            "joint_position": self._qpos[:, self._positions],
            "joint_velocity": self._qvel[:, self._speeds],
            "joint_effort": self._effort.copy(),
            "dynamics": self.dynamics.copy(),
        }
        if self._base is None:
            return signals
        orientation, spin = self._pose[:, [4, 5, 6, 3]], self._twist[:, 3:].copy()
        velocity = rotation.rotate(rotation.inverse(list(orientation.T)), list(self._twist.T[:3]))
        signals |= {
            "orientation": orientation,
            "angular_velocity": spin,
            "linear_velocity": np.stack(velocity, axis=1) + spin @ self._lever,
            "base_height": self._pose[:, 2:3].copy(),
        }
        sensed = {group: self._sensors[:, columns] for group, columns in self._built.columns.items()}
        if "linear_acceleration" in sensed:
            signals["linear_acceleration"] = sensed["linear_acceleration"].copy()
        if "foot_contact" in sensed:
            signals["foot_contact"] = np.minimum(sensed["foot_contact"], 1.0)
            signals["foot_height"] = sensed["foot_position"][:, 2::3] - self._task.stance.rest_heights
        if "foot_velocity" in sensed:
            signals["foot_speed"] = np.hypot(sensed["foot_velocity"][:, 0::3], sensed["foot_velocity"][:, 1::3])
        if "any_contact" in sensed:
            others = sensed["any_contact"] - sensed["foot_contact"].sum(axis=1, keepdims=True)
            signals["body_contact"] = np.minimum(np.maximum(others, 0.0), 1.0)
        return signals

    def state_arrays(self) -> list[Array]:
        return [self.batch.state, *self._varied.values(), self._sent, self._shares, self.dynamics]

    def restore(self, arrays: list[Array]) -> None:
        for live, saved in zip(self.state_arrays(), arrays, strict=True):
            live[...] = saved
        self.batch.set_const()

    def render(self) -> Array:
        self._renderer = self._renderer or mujoco.Renderer(self.model, 360, 480)
        data, camera = self.batch.get_data(0), mujoco.MjvCamera()
        mujoco.mj_forward(self.model, data)
        mujoco.mjv_defaultFreeCamera(self.model, camera)
        camera.elevation = -12
        if self._base is not None:
            camera.lookat, camera.azimuth = data.subtree_com[self._base], 110
        self._renderer.update_scene(data, camera)
        picture: Array = self._renderer.render()
        return picture

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _randomise(self, robots: Array, random: np.random.Generator) -> None:
        spans, model, count = self._task.settings.randomise, self.model, len(robots)
        friction, strength, delay = (
            random.uniform(*span, (count, 1, 1)) for span in (spans.friction, spans.motor_strength, spans.delay)
        )
        mass = model.body_mass * random.uniform(*spans.mass, (count, model.nbody))
        centres = np.tile(model.body_ipos, (count, 1, 1))
        if self._base is not None:
            mass[:, self._base] += random.uniform(*spans.payload, count)
            centres[:, self._base] += spans.centre_of_mass * random.uniform(-1, 1, (count, 3))
        growth = np.divide(mass, model.body_mass, out=np.ones_like(mass), where=model.body_mass > 0)
        whole_strength, whole_delay = (
            self._strength * self._relative_strength[:, None] * strength,
            self._task.robot.delay + delay,
        )
        values = {
            "body_mass": mass,
            "body_inertia": model.body_inertia * growth[..., None],
            "body_ipos": centres,
            # A contact takes the larger friction of its two geoms, so the ground's changes too.
            "geom_friction": model.geom_friction * friction,
            "pair_friction": model.pair_friction * friction,
            "actuator_biasprm": model.actuator_biasprm * whole_strength,
            "actuator_forcerange": model.actuator_forcerange * whole_strength,
        }
        for name, value in values.items():
            self._varied[name][robots] = value
        self.batch.set_const(robots)
        shares = delay_shares(whole_delay / model.opt.timestep, *self._shares.shape[1:])
        self._shares[robots] = self._strength * strength * shares
        added = mass.sum(axis=1) - model.body_mass.sum()
        self.dynamics[robots] = np.column_stack([added, friction.ravel(), strength.ravel(), delay.ravel()])


def delay_shares(steps: Array, substeps: int, kept: int) -> Array:
    """Return for what share of each physics step each past command is in force, so a delay needs no grid.

    `steps` (robots, 1, 1) is the delay in physics steps, and the result is (robots, substeps, kept).
    """
    arrives, starts = steps - substeps * np.arange(kept), np.arange(substeps)[:, None]
    shares: Array = np.maximum(np.minimum(starts + 1, arrives + substeps) - np.maximum(starts, arrives), 0.0)
    return shares


def usable_cores() -> int:
    """Return how many threads are worth their while in a batch of some dozen robots."""
    return min(len(os.sched_getaffinity(0)), 16)


def batch_class() -> Any:
    """Return the class that runs many simulations, which older versions of MuJoCo lack."""
    try:
        from mujoco.batch import Batch
    except ModuleNotFoundError:
        raise InputError(
            f"robot tasks need mujoco.batch, which MuJoCo {mujoco.__version__} lacks. Install 3.17 or later."
        ) from None
    return Batch
