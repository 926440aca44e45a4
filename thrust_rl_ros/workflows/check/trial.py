"""One run of the supervised policy, from its start to its end or its fall."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from thrust_rl_ros.contract.commands import VELOCITY_AXES
from thrust_rl_ros.sim.closed_loop import ClosedLoop
from thrust_rl_ros.sim.end_effector import EndEffector
from thrust_rl_ros.sim.model import IMU_SENSORS
from thrust_rl_ros.sim.robot import COLLAPSED_SHARE, FALLEN_HEIGHT_SHARE, UnstableError, mujoco_silenced
from thrust_rl_ros.supervisor.diagnostics.report import SupervisorReport
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import describe
from thrust_rl_ros.utils.status import Level
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.commands import goal_tolerance, velocity_in, why_not_followed
from thrust_rl_ros.workflows.check.conditions import (
    Conditions,
    ground_friction,
    has_climbed,
    robot_under,
    touches_obstacle,
)
from thrust_rl_ros.workflows.check.result import Ending, TrialResult
from thrust_rl_ros.workflows.check.subject import Subject

_LONGEST_SENSOR_PERIOD = 0.01
_SAMPLES_PER_COMMAND = 10
_SAMPLES_TO_START = 20
_SECONDS_PER_REPORT = 1.0
_SHARE_TO_SETTLE = 1 / 3
_NEARLY = 0.8
_STILL = 0.05
_NO_NEWS = ("guards switched off", "unknown limits")  # The check itself settles these.


@dataclass(frozen=True)
class Trial:
    """A run, with a row for each of the policy's steps in `frames` and `motion`: vx, vy, yaw rate and tilt.

    `friction` is that of the ground where the robot first touched it, and `warnings` are the supervisor's.
    `distances` are those from a goal, and `poses` the model's `qpos`, at each step.
    """

    run: TrialResult
    command: Array | None
    motion: Array
    frames: Array
    friction: float
    warnings: list[str]
    fastest_joint: float
    largest_action: float
    distances: Array
    poses: Array
    fastest_target: float
    met_obstacle: bool

    @property
    def stood_still(self) -> bool:
        """Whether the robot ignored its command altogether."""
        is_judged = self.run.outcome == "not_followed" and self.run.achieved is not None
        return is_judged and bool(np.abs(settled(self.motion).mean(axis=0)).max() < _STILL)


def try_once(subject: Subject, name: str, command: Array | None, seconds: float, conditions: Conditions) -> Trial:
    """Let the policy run for `seconds`, with the node's default parameters."""
    attempt = _Attempt(subject, command, conditions)
    try:
        with mujoco_silenced():
            outcome, reason = attempt.run(max(round(seconds / subject.spec.control_dt), 1))
    except (UnstableError, mujoco.FatalError):
        outcome, reason = "unstable", f"the simulation became unstable at {attempt.time:.1f} s"
    motion, achieved = np.reshape(attempt.motion, (-1, len(VELOCITY_AXES) + 1)), None
    if outcome == "ok" and subject.robot.base is not None:
        mean = settled(motion).mean(axis=0)
        achieved = mean.tolist()
        if (velocity := velocity_in(subject, command)) is not None and (reason := why_not_followed(velocity, mean)):
            outcome = "not_followed"
    distances, distance = np.array(attempt.distances), None
    if outcome == "ok" and len(distances):
        distance = float(distances[-math.ceil(_SHARE_TO_SETTLE * len(distances)) :].mean())
        if distance > (tolerance := goal_tolerance(subject)):
            outcome = "not_followed"
            reason = f"it stayed {100 * distance:.1f} cm from its goal, where {100 * tolerance:.0f} cm would pass"
    if reason and attempt.met_obstacle is not None:
        reason += f"; it had met an obstacle at {attempt.met_obstacle:.1f} s"
    asked, tilt = None if command is None else command.tolist(), float(motion[:, -1].max()) if len(motion) else None
    run = TrialResult(name, asked, achieved, round(attempt.time, 6), tilt, outcome, reason, distance)
    return Trial(
        run,
        command,
        motion,
        np.array(attempt.frames),
        attempt.friction,
        attempt.warnings,
        attempt.fastest_joint,
        attempt.largest_action,
        distances,
        np.array(attempt.poses),
        attempt.fastest_target,
        attempt.met_obstacle is not None,
    )


def rms_error(subject: Subject, trials: list[Trial]) -> float:
    """Return how far these runs were from their velocities, step by step, so that shaking counts.

    A radian counts as a metre. Of a goal, it is the distance.
    """
    asked = [(trial, velocity_in(subject, trial.command)) for trial in trials if len(trial.motion)]
    errors = [settled(trial.motion) - velocity for trial, velocity in asked if velocity is not None]
    if subject.takes_goal:
        errors = [trial.distances[len(trial.distances) // 2 :, None] for trial in trials]
    return math.sqrt(np.square(np.vstack(errors)).sum(axis=1).mean()) if errors else 0.0


def settled(motion: Array) -> Array:
    """Return a run's velocities once the robot has had time to take up its command."""
    return motion[int(_SHARE_TO_SETTLE * len(motion)) :, :-1]


class _Attempt:
    def __init__(self, subject: Subject, command: Array | None, conditions: Conditions) -> None:
        self._period, self._command, self._pushes = subject.spec.control_dt, command, list(conditions.pushes)
        # At least twice a period, as the node's guards run.
        self._samples_per_step = max(2, math.ceil(self._period / _LONGEST_SENSOR_PERIOD - 1e-9))
        self._sensor_period = self._period / self._samples_per_step
        self._robot = robot = robot_under(conditions, subject)
        self._step, self._start = conditions.step, robot.data.xpos[robot.robot.base or 0].copy()
        robot.model.opt.timestep = min(robot.model.opt.timestep, self._sensor_period)
        robot.fallen_tilt = max(robot.fallen_tilt, subject.spec.limits.tilt or 0.0)  # A handstand is no fall.
        settings = {"start_mode": "run", "guards_off": ["limits"] * bool(subject.missing_limits)}
        parameters = validate(PolicyParameters, settings | {"odometry": "topic" if subject.odometry else "legs"})
        self._loop = ClosedLoop(subject.policy, robot, parameters, odometry=subject.odometry)
        self._health = SupervisorReport(self._loop.supervisor)
        if robot.robot.base is not None:
            _, self._gyro, _, self._velocity = (robot.data.sensor(name).data for name in IMU_SENSORS)
        self.motion: list[tuple[float, ...]] = []
        self._reaching = EndEffector(subject.robot, subject.spec.command.body) if subject.takes_goal else None
        self.distances: list[float] = []
        self.frames: list[Array] = []
        self.warnings: list[str] = []
        self.poses: list[Array] = []
        self.met_obstacle: float | None = None
        self._targets: Array | None = None
        self.friction = self._standing_height = self.fastest_joint = self.fastest_target = self.largest_action = 0.0

    @property
    def time(self) -> float:
        """How long the policy has run. A robot that starts lying stands up before that."""
        return len(self.frames) * self._period

    def run(self, steps: int) -> tuple[Ending, str]:
        loop, supervisor, sample = self._loop, self._loop.supervisor, 0
        steps_per_report = max(round(_SECONDS_PER_REPORT / self._period), 1)
        while len(self.frames) < steps:
            if self._command is not None and sample % _SAMPLES_PER_COMMAND == 0:
                loop.command(self._command)
            loop.sample(self._sensor_period)
            sample += 1
            self.fastest_joint = max(self.fastest_joint, float(np.abs(supervisor.sync.joints.velocity).max()))
            if supervisor.switcher.active.index < len(self.frames):
                supervisor.watch()
            else:
                self._after_step()
                if len(self.frames) % steps_per_report == 0:
                    self._note_warnings()
            if ending := self._ending(sample):
                return ending
        self._note_warnings()
        # A robot may crouch on its way, but one that ends on its belly has not stayed up.
        if self._standing_height > 0 and self._robot.height < COLLAPSED_SHARE * self._standing_height:
            return "fell", "it collapsed, and ended at under half of its height"
        if self._step and not has_climbed(self._robot, self._step, self._start):
            return "stuck", "it did not get all of its legs onto the step"
        return "ok", ""

    def _after_step(self) -> None:
        robot, slot = self._robot, self._loop.supervisor.switcher.active
        self.frames.append(slot.frame.copy())
        self.largest_action = max(self.largest_action, float(np.abs(slot.output).max()))
        self.poses.append(robot.data.qpos.copy())
        last, self._targets = self._targets, robot.position_targets
        if last is not None:
            self.fastest_target = max(self.fastest_target, float(np.abs(self._targets - last).max()) / self._period)
        if self._reaching and self._command is not None:
            self.distances.append(math.dist(self._reaching.position(robot.data), self._command[:3]))
        if robot.robot.base is None:
            return
        # The true motion, whatever noise the policy sees.
        self.motion.append((self._velocity[0], self._velocity[1], self._gyro[2], self._tilt()))
        if not self.friction:
            self.friction, self._standing_height = ground_friction(robot), robot.height
        if self.met_obstacle is None and not self._step and touches_obstacle(robot):
            self.met_obstacle = self.time
        if self._pushes and self.time >= self._pushes[0].time:
            self._pushes.pop(0).apply(robot)

    def _tilt(self) -> float:
        return math.acos(np.clip(self._robot.data.xmat[self._robot.robot.base, 8], -1.0, 1.0))

    def _ending(self, sample: int) -> tuple[Ending, str] | None:
        supervisor, when = self._loop.supervisor, f"at {self.time:.1f} s"
        if fault := supervisor.fault:
            # A noisy IMU can trip the guard of a robot that is upright.
            limit = supervisor.switcher.active.posture.tilt_limit(len(self.frames))
            if fault.guard == "tilt" and self._tilt() > _NEARLY * limit:
                return "fell", f"it fell {when}, past the supervisor's tilt limit of {math.degrees(limit):.0f} degrees"
            if fault.guard == "fall":
                return "fell", f"it collapsed {when}"
            # The advice that follows the cause is for a real robot's driver.
            return "fault", f"the supervisor stopped it {when}: {describe(fault).partition('. ')[0]}"
        if self._robot.fell:
            has_tipped = self._tilt() > self._robot.fallen_tilt
            how = "tipped over" if has_tipped else f"sank below {FALLEN_HEIGHT_SHARE:.0%} of its height"
            return "fell", f"it fell {when}: its base {how}"
        if not supervisor.is_moving and sample > _SAMPLES_TO_START:
            blocking_fault = supervisor.blocking_fault()
            why = describe(blocking_fault).partition(". ")[0] if blocking_fault else "the robot was outside its limits"
            return "no_start", f"the supervisor would not start it: {why}"
        return None

    def _note_warnings(self) -> None:
        for status in self._health.report():
            if status.level is Level.WARN:
                self.warnings += [text for text in status.message.split("; ") if not text.startswith(_NO_NEWS)]
