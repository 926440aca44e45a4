"""Plays the commands of many clips to simulated robots, and compares their sensors with the recorded ones."""

import copy
import math

import mujoco
import numpy as np
from scipy.interpolate import make_interp_spline

from thrust_rl_ros.sim.backends.mujoco_cpu import batch_class
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics, load_into
from thrust_rl_ros.sim.robot import LONGEST_PHYSICS_STEP
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.clips import LEAD_IN, Clip
from thrust_rl_ros.workflows.calibration.states import States

_PULL_SECONDS = 0.03
_STEPS_PER_DEPTH = 20
_VELOCITY_DOUBT = 0.05
_HEIGHT_SECONDS = 0.025  # After this, the simulated contacts know the height better than the kinematics do.


class Predictor:
    """One noisy sample is a poor start, so each robot is pulled towards the recording for a lead-in, and then let go.

    `recorded` has the signals after the lead-in, by clip, sample and channel, and `times` says when.
    """

    def __init__(self, robot: RobotModel, clips: list[Clip], threads: int = 1) -> None:
        self._robot, self.clips, self._states = robot, clips, States(robot)
        model = copy.copy(robot.model)
        model.opt.timestep = self._step = _physics_step(robot, clips)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._batch = batch_class()(model, len(clips), threads)
        times = np.array([clip.times for clip in clips])
        self._grid = self._step * np.arange(math.floor(times.max() / self._step) + 2)
        guided = int(np.argmax(times.mean(axis=0) > LEAD_IN - self._step)) + 1
        self.times = times[:, guided:]
        sensors = {name: np.array([clip.sensors[name][guided:] for clip in clips]) for name in clips[0].sensors}
        self.recorded = _signals(sensors)
        self._guide = np.stack([self._lead_in(clip, guided) for clip in clips], axis=1)
        self._depth = 0.0
        self._servo: tuple[float, Array] = math.nan, np.zeros(0)

    def settle(self, physics: Physics) -> None:
        """Start as deep in the ground as these physics end. Contacts are soft, and a robot set on top would drop."""
        self._depth = self._states.depth(
            self._simulate(physics)[len(self._guide) :: _STEPS_PER_DEPTH].reshape(-1, self._guide.shape[2])
        )

    def doubts(self) -> list[Array]:
        """Return the likely errors of a lead-in's state: those of the base's velocity, if no odometry has it."""
        unmeasured = self._states.linear[: 0 if "linear_velocity" in self.recorded else None]
        return list(_VELOCITY_DOUBT * np.eye(self._guide.shape[2])[unmeasured])

    def predict(self, physics: Physics, doubt: Array | float = 0.0) -> dict[str, Array]:
        """Return the counterpart of `recorded`. A `doubt` is added to the states of the lead-in."""
        trace = self._simulate(physics, doubt)
        step, share = np.divmod(self.times / self._step, 1)
        before, after = (trace[step.astype(int) + later, np.arange(len(step))[:, None]] for later in (0, 1))
        signals = _signals(self._states.sensed(before + share[..., None] * (after - before)))
        return {name: signals[name] for name in self.recorded}

    def errors(self, physics: Physics, doubt: Array | float = 0.0) -> dict[str, Array]:
        """Return the prediction less the recording."""
        return {name: values - self.recorded[name] for name, values in self.predict(physics, doubt).items()}

    def _lead_in(self, clip: Clip, samples: int) -> Array:
        """Return the measured state at each physics step of the lead-in."""
        states = self._states.measured({name: values[:samples] for name, values in clip.guide.items()})
        steps = np.minimum(self._grid[self._grid <= LEAD_IN], clip.times[samples - 1])
        guide: Array = make_interp_spline(clip.times[:samples], states, 1)(steps)
        return guide

    def _simulate(self, physics: Physics, doubt: Array | float = 0.0) -> Array:
        """Return the states by step and clip. The motors are those of the simulator node."""
        batch, states, limits, nq = self._batch, self._states, self._robot.torque_limits, self._robot.model.nq
        load_into(batch, [physics])
        batch.reset()
        qpos, qvel, applied = (batch.bind(field) for field in ("qpos", "qvel", "qfrc_applied"))
        pulled = np.concatenate([states.positions, states.speeds, states.attitude, states.angular])
        if "linear_velocity" in self.clips[0].guide:
            pulled = np.concatenate([pulled, states.linear])
        if self._servo[0] != physics.delay:
            self._servo = (
                physics.delay,
                np.stack([self._commands_by_step(clip, physics.delay) for clip in self.clips], 2),
            )
        guide = self._guide + doubt
        guide[..., states.height] += states.rise(self._guide[0], physics) - self._depth
        trace = [guide[0]]
        for step, (drive, kp, kd) in enumerate(self._servo[1], 1):
            state = trace[-1]
            qpos[:], qvel[:] = state[:, :nq], state[:, nq:]
            torque = drive - kp * state[:, states.positions] - kd * state[:, states.speeds]
            applied[:, states.speeds - nq] = physics.motor_strength * np.clip(torque, -limits, limits)
            batch.step()
            state = np.hstack([qpos, qvel])
            if step < len(guide):
                time = self._grid[step]
                columns = np.concatenate([pulled, states.height]) if time < _HEIGHT_SECONDS else pulled
                # The pull starts as a running mean, which forgets the first sample's noise fastest.
                share = self._step / min(time + 2.5 * self._step, _PULL_SECONDS)
                state[:, columns] += share * (guide[step] - state)[:, columns]
            trace.append(state)
        return np.array(trace)

    def _commands_by_step(self, clip: Clip, delay: float) -> Array:
        """Return the mean command over each physics step, so that the error is continuous in the delay."""
        sent, commands, edges = clip.command_times, clip.commands, self._grid - delay
        integral = np.cumsum(commands[:-1] * np.diff(sent)[:, None, None], axis=0)
        integral = np.concatenate([np.zeros_like(commands[:1]), integral])
        newest = np.maximum(np.searchsorted(sent, edges, side="right") - 1, 0)
        at_edges = integral[newest] + commands[newest] * (edges - sent[newest])[:, None, None]
        means: Array = np.diff(at_edges, axis=0) / self._step
        return means


def _physics_step(robot: RobotModel, clips: list[Clip]) -> float:
    """Return the simulator's longest step or, where the servos are too stiff for that, the model's own."""
    step, (_, kp, kd) = LONGEST_PHYSICS_STEP, np.concatenate([clip.commands for clip in clips]).max(axis=0)
    is_steady = (step * (kd + step * kp) * robot.model.dof_invweight0[robot.dofs] < 1).all()
    return step if is_steady else float(min(robot.model.opt.timestep, step))


def _signals(sensors: dict[str, Array]) -> dict[str, Array]:
    """Of the orientation only the tilt counts, as an IMU's heading drifts and may jump."""
    signals = dict(sensors)
    if "orientation" in signals:
        signals["tilt"] = np.stack(rotation.projected_gravity(*signals.pop("orientation").T)[:2]).T
    return signals
