"""Walks a sound robot for a long time behind imperfect sensors, and counts the stops that it did not need."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import encode_float32_array
from thrust_rl_ros.messages.topics import IMU_TOPIC, JOINT_STATES_TOPIC, ODOMETRY_TOPIC
from thrust_rl_ros.sim.closed_loop import ClosedLoop
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import describe
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.conditions import Conditions, Push, robot_under
from thrust_rl_ros.workflows.check.subject import Subject, load_subject
from thrust_rl_ros.workflows.check.sweeps import TYPICAL_NOISE

_SENSOR_PERIOD = 0.004
_COMMAND_DELAY = 0.002
_MEAN_LATENCY, _LOST_SHARE = 0.001, 0.01
_STALL, _SECONDS_BETWEEN_STALLS = 0.03, 10.0
_CLOCK_OFFSET, _CLOCK_DRIFT = 1000.0, 1e-4
_ENCODER_STEP, _GYRO_BIAS = math.tau / 2**14, 0.01
_FILTER_LAG_SAMPLES = 2
_COMPASS_JUMP, _SECONDS_BETWEEN_JUMPS = 0.1, 20.0
_SECONDS_PER_COMMAND, _ZERO_SHARE, _STAND_SHARE, _PUSH = (2.0, 6.0), 0.3, 0.1, 0.3
_SECONDS_AFTER_CLIP = 2.0
_SAMPLES_PER_COMMAND = 25
_NEARLY = 0.9


class _ImperfectLoop(ClosedLoop):
    """Messages come late, in bursts or not at all, from a driver with its own clock and an IMU with a compass."""

    def __init__(self, subject: Subject, robot: SimulatedRobot, random: np.random.Generator) -> None:
        super().__init__(subject.policy, robot, validate(PolicyParameters, {"start_mode": "run"}))
        self._random, self._heading, self._stalled_until = random, 0.0, 0
        self._gyro_bias = random.uniform(-_GYRO_BIAS, _GYRO_BIAS, 3)
        self._orientations: deque[Any] = deque(maxlen=1 + _FILTER_LAG_SAMPLES)
        self._in_flight: deque[tuple[int, str, bytes]] = deque()

    def sample(self, seconds: float) -> None:
        self.robot.advance(seconds)
        end, random = self.now + round(seconds * NANOSECONDS), self._random
        while self._in_flight and self._in_flight[0][0] <= end:
            due, topic, data = self._in_flight.popleft()
            self.now = max(self.now, due)
            self._receive(topic, data)
            # The node takes all that waits before it steps.
            if self.supervisor.is_due and not (self._in_flight and self._in_flight[0][0] <= self.now):
                self.supervisor.step()
        self.now = end
        self.supervisor.watch()
        if random.random() < seconds / _SECONDS_BETWEEN_STALLS:
            self._stalled_until = end + round(_STALL * NANOSECONDS)
        if random.random() < seconds / _SECONDS_BETWEEN_JUMPS:
            self._heading += random.uniform(-_COMPASS_JUMP, _COMPASS_JUMP)
        for topic, data in self._messages(round(end * (1 - _CLOCK_DRIFT) + _CLOCK_OFFSET * NANOSECONDS)):
            if random.random() > _LOST_SHARE:
                due = end + round(random.exponential(_MEAN_LATENCY) * NANOSECONDS)
                self._in_flight.append((max(due, self._stalled_until), topic, data))

    def _messages(self, stamp: int) -> list[tuple[str, bytes]]:
        joints, imu, odometry = self._encoders
        position, velocity, effort = self.robot.read_joints()
        messages = [
            (JOINT_STATES_TOPIC, joints(stamp, _ENCODER_STEP * np.round(position / _ENCODER_STEP), velocity, effort))
        ]
        if self.robot.robot.base is not None:
            body = self.robot.read_body()
            self._orientations.append(body.orientation.tolist())
            turned = rotation.multiply(rotation.from_roll_pitch_yaw(0.0, 0.0, self._heading), self._orientations[0])
            gyro = body.angular_velocity + self._gyro_bias
            messages.append((IMU_TOPIC, imu(stamp, turned, gyro, body.linear_acceleration)))
            messages.append((ODOMETRY_TOPIC, odometry(stamp, 0.0, turned, body.linear_velocity, gyro)))
            if self._scan:
                messages.append((self._scan.topic, encode_float32_array(self.robot.read_heights(self._scan.points))))
        return messages


def bench_false_stops(
    policy: Path,
    robot: Path,
    seconds: float,
    seed: int,
    on_progress: Callable[[float], None] = lambda seconds_run: None,
) -> dict[str, Any]:
    """Return the stops by their cause. One is true if the robot itself was at the limit that the guard names."""
    subject, random = load_subject(policy, robot), np.random.default_rng(seed)
    subject = subject.under(load_policy(policy, "cpu").simulation or subject.record)
    if subject.takes_goal:
        raise InputError(f"{policy}: it takes a goal, and this benchmark drives about. Give a policy that walks.")
    motion, done, starts = subject.spec.motion, 0.0, 0
    longest = motion.frames * subject.spec.control_dt + _SECONDS_AFTER_CLIP if motion else math.inf
    stops = {"true": Counter[str](), "false": Counter[str]()}
    while done < seconds:
        conditions = Conditions(delay=_COMMAND_DELAY, noise=TYPICAL_NOISE, seed=int(random.integers(2**31)))
        loop = _ImperfectLoop(subject, robot_under(conditions, subject), random)
        for ran in _operate(loop, subject, min(longest, seconds - done), random):
            on_progress(done + ran)
        done, starts = done + loop.robot.time, starts + 1
        if fault := loop.supervisor.fault:
            stops["true" if _was_needed(loop, fault.guard) else "false"][describe(fault).partition(". ")[0]] += 1
    return {
        "seconds": round(done, 3),
        "seed": seed,
        "starts": starts,
        "false_stops": stops["false"].total(),
        "true_stops": stops["true"].total(),
        "causes": {name: dict(causes) for name, causes in stops.items()},
    }


def _operate(loop: ClosedLoop, subject: Subject, seconds: float, random: np.random.Generator) -> Iterator[float]:
    """Drive about, stand now and then, and get pushed, until a stop. Yield the time that has passed."""
    supervisor, robot, next_change = loop.supervisor, loop.robot, _SECONDS_PER_COMMAND[0]
    low, high = safe_command_limits(subject.command, subject.record)
    command = np.array(subject.command.rest)
    while robot.time < seconds and not supervisor.fault:
        if robot.time >= next_change:
            if not supervisor.is_moving:
                raise InputError(f"the supervisor does not start {subject.path}. See what `thrust-rl check` says.")
            next_change = robot.time + random.uniform(*_SECONDS_PER_COMMAND)
            command = np.where(random.random(len(low)) < _ZERO_SHARE, subject.command.rest, random.uniform(low, high))
            supervisor.ask("stand" if random.random() < _STAND_SHARE else "run")
            if robot.robot.base is not None and supervisor.is_running:
                Push(0.0, _PUSH * random.random(), random.uniform(0, math.tau)).apply(robot)
            yield robot.time
        loop.command(command)
        for _ in range(_SAMPLES_PER_COMMAND):
            if not supervisor.fault:
                loop.sample(_SENSOR_PERIOD)


def _was_needed(loop: ClosedLoop, guard: str) -> bool:
    """Ask the simulator, which has no noise."""
    robot, slot = loop.robot, loop.supervisor.switcher.active
    if guard == "position":
        position = np.array([robot.data.joint(name).qpos[0] for name in loop.supervisor.sync.joints.names])
        beyond = np.maximum(slot.joint_limits.low - position, position - slot.joint_limits.high)
        return bool(beyond.max() > loop.supervisor.parameters.position_margin / 2)
    if guard == "tilt":
        return bool(robot.data.xmat[robot.robot.base, 8] < math.cos(_NEARLY * slot.posture.tilt_limit(slot.index)))
    return robot.fell
