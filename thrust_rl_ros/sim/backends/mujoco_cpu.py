"""Many robots on `mujoco.batch`, each with its own mass, friction, motors and delay."""

import math
import os
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.sim.backends.base import PhysicsBackend
from thrust_rl_ros.sim.backends.mujoco_model import BatchModel
from thrust_rl_ros.sim.backends.mujoco_signals import SignalReader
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
FASTEST = 1e6  # A simulation with a higher speed has blown up.
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value


class MujocoCpu(PhysicsBackend):
    """MuJoCo's C engine, on threads of the CPU.

    `dynamics` (robots, 4) holds each robot's added mass (kg), its factors on friction and motor strength, and its delay
    (s), on top of a calibrated model's own. `controls` (robots, physics steps, joints) holds what the motors were given
    in the last period.
    """

    def __init__(self, task: RobotTask, robots: int, threads: int, device: str = "cpu") -> None:
        self._task, spans = task, task.settings.randomise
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
        self._varied = {name: self.batch.expand(name) for name in _VARIED}
        strength = task.robot.motor_strength[list(map(task.robot.joint_names.index, task.spec.joint_names))]
        self._strength, self._relative_strength = strength[0], strength / strength[0]
        self._base = task.robot.base
        self._pushed = built.speeds if self._base is None else built.base_twist.start + np.arange(2)
        if self._base is not None and model.body_mass[self._base] * spans.mass[0] + spans.payload[0] <= 0:
            raise InputError("randomise.payload would leave the base without mass. Raise its lower bound.")

        self._live = self._live_arrays()
        self._reader = SignalReader(task, built, self._live, self.to_device)
        kept, joints = 1 + math.ceil((task.robot.delay + spans.delay[1]) / task.spec.control_dt), len(built.speeds)
        self._sent = self.to_device(np.zeros((robots, kept, joints)))  # The newest command first.
        self._shares = self.to_device(np.zeros((robots, built.substeps, kept)))
        self.controls = self.to_device(np.zeros((robots, built.substeps, joints)))
        self.dynamics = self.to_device(np.zeros((robots, 4)))
        # Each joint's factors on kp and kd, and what its encoder reads too much.
        self._servos = self.to_device(np.tile([[1.0], [1.0], [0.0]], (robots, 1, joints)))
        self._varies_servos = bool(spans.encoder_zero) or {*spans.kp, *spans.kd} != {1.0}
        self._renderer: Any = None

    def reset(self, robots: Array, random: np.random.Generator, places: Array | None = None) -> None:
        task, built, shape = self._task, self._built, (len(robots), len(self._built.speeds))
        stiffness, strength = self._randomise(robots, random)
        self.batch.reset(robots, stage=_NO_STAGE)
        position, velocity = np.tile(task.start.qpos, (len(robots), 1)), np.tile(task.start.qvel, (len(robots), 1))
        low, high = task.position_limits.T
        moved = position[:, built.positions] + task.settings.start.joint_position * random.uniform(-1, 1, shape)
        position[:, built.positions] = np.clip(moved, low, high)
        velocity[:, built.speeds] += task.settings.start.joint_velocity * random.uniform(-1, 1, shape)
        if places is not None:
            pose, half_turns = position[:, built.base_pose], places[:, 2] / 2
            turned = rotation.multiply((0.0, 0.0, np.sin(half_turns), np.cos(half_turns)), list(pose.T[[4, 5, 6, 3]]))
            pose[:, :2], pose[:, [4, 5, 6, 3]] = places[:, :2], np.stack(turned, axis=1)
        self._qpos[robots], self._qvel[robots] = position, velocity
        for field, values in self._mocap.items():
            values[robots] = getattr(task.start, field)
        # Until the first command arrives, the motors hold the pose.
        holding = self._relative_strength * task.spec.kp * stiffness * position[:, built.positions]
        self._sent[robots] = holding[:, None]
        self._ctrl[robots] = holding * strength * self._strength
        self.batch.forward(robots)
        self._reader.reset(robots)

    def step(self, targets: Targets) -> Array:
        position, kp, kd = targets.position, targets.kp, targets.kd
        if self._varies_servos:
            position, kp, kd = position - self._servos[:, 2], kp * self._servos[:, 0], kd * self._servos[:, 1]
        self._sent[:, 1:] = self._sent[:, :-1]
        self._sent[:, 0] = (kp * position + kd * targets.velocity + targets.effort) * self._relative_strength
        np.matmul(self._shares, self._sent, out=self.controls)
        unstable = self._advance()
        self._reader.advance()
        return unstable

    def push(self, robots: Array, random: np.random.Generator) -> None:
        kicks = self._task.settings.randomise.push * random.uniform(-1, 1, (len(robots), len(self._pushed)))
        self._live["qvel"][np.ix_(robots, self._pushed)] += kicks

    def read(self) -> dict[str, Array]:
        return self._reader.read() | {"dynamics": self.dynamics.copy(), "encoder_zero": self._servos[:, 2].copy()}

    def scan(self, points: Array) -> Array:
        return self._reader.scan(points)

    def poses(self) -> Array:
        return np.array(self._live["qpos"])

    def state_arrays(self) -> list[Array]:
        return [
            self.batch.state,
            *self._varied.values(),
            self._sent,
            self._shares,
            self.dynamics,
            *self._optional_state(),
        ]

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

    def _live_arrays(self) -> dict[str, Array]:
        """Return the engine's arrays that signals are read from."""
        return {name: self.batch.bind(name) for name in ("qpos", "qvel", "sensordata", "actuator_force")}

    def _optional_state(self) -> list[Array]:
        return [self._servos] * self._varies_servos + self._reader.state_arrays()

    def _advance(self) -> Array:
        """Run the physics on `controls`, and return which simulations became unstable."""
        expected = self._time + self._task.spec.control_dt
        self.batch.rollout(self._built.substeps, self.controls, record=())
        # MuJoCo answers a blow-up by restarting the simulation, or finds it only at the next step.
        unstable: Array = np.abs(self._time - expected) > 1e-6
        speeds = np.abs(self._qvel)
        if not speeds.max() < FASTEST or self._bad_accelerations.any():  # Looking at each robot takes longer.
            unstable |= ~(speeds.max(axis=1) < FASTEST) | self._bad_accelerations.reshape(len(speeds), -1).any(axis=1)
        if unstable.any():
            self.batch.reset(np.flatnonzero(unstable))
            self._qpos[unstable] = self._task.start.qpos
        return unstable

    def _randomise(self, robots: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Draw these robots' dynamics. Return their factors on kp (robots, joints) and on strength (robots, 1)."""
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
        gains = np.ones((count, *model.actuator_biasprm.shape))
        if self._varies_servos:
            ranges = (spans.kp, spans.kd, (-spans.encoder_zero, spans.encoder_zero))
            servos = np.stack([random.uniform(*span, (count, model.nu)) for span in ranges], axis=1)
            self._servos[robots], gains[..., 1], gains[..., 2] = servos, servos[:, 0], servos[:, 1]
        values = {
            "body_mass": mass,
            "body_inertia": model.body_inertia * growth[..., None],
            "body_ipos": centres,
            # A contact takes the larger friction of its two geoms, so the ground's changes too.
            "geom_friction": model.geom_friction * friction,
            "pair_friction": model.pair_friction * friction,
            "actuator_biasprm": model.actuator_biasprm * whole_strength * gains,
            "actuator_forcerange": model.actuator_forcerange * whole_strength,
        }
        for name, value in values.items():
            self._varied[name][robots] = value
        self.batch.set_const(robots)
        shares = delay_shares(whole_delay / model.opt.timestep, *self._shares.shape[1:])
        self._shares[robots] = self._strength * strength * shares
        added = mass.sum(axis=1) - model.body_mass.sum()
        self.dynamics[robots] = np.column_stack([added, friction.ravel(), strength.ravel(), delay.ravel()])
        return gains[..., 1], strength[:, 0]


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
