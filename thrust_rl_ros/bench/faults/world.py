"""Made-up sensors and clocks around the real supervisor. The judge is told of everything first."""

import math
import random
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from thrust_rl_ros.bench.faults.judge import JOINTS, PERIOD, Judge, Setup
from thrust_rl_ros.bench.faults.switch_judge import FIRST
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inference.loading import LoadedSet
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.messages.cdr import NANOSECONDS, Template
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import Clocks, Supervisor
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate

_CONTROLLERS: tuple[dict[str, list[str]], ...] = (
    {},
    {"position": ["neck", "knee", "hip"], "velocity": ["wheel"], "effort": ["tail"]},
    {"effort": ["wheel", "neck", "tail", "knee", "hip"]},
)
_SWAY, _SWAY_AXIS, _GYRO_BIAS = 0.2, (0.8, 0.6, 0.0), 0.01
_SENSORS = ("joint_states", "imu/data", "odom")
_PUBLISHED = (*_SENSORS, "cmd_vel", "joy")
_IMU, _ODOMETRY = ImuEncoder("imu"), OdometryEncoder("odom", "base")
_COVARIANCE_FROM_END = -8 * 33


@dataclass
class Sample:
    """What is about to be published. A fault changes it."""

    names: list[str]
    position: list[float]
    velocity: list[float]
    orientation: list[float]
    gyro: list[float]
    odometry: list[float]
    vx: float
    holds_deadman: bool = True
    presses_stop: bool = False
    has_orientation: bool = True
    silent: set[str] = field(default_factory=set)
    cut: set[str] = field(default_factory=set)
    lags: dict[str, float] = field(default_factory=dict)

    def lean(self, angle: float, rate: float) -> None:
        """Tilt the body further, in a way that its gyro agrees with."""
        half = math.asin(self.orientation[0] / _SWAY_AXIS[0]) + angle / 2
        self.orientation = [*(math.sin(half) * part for part in _SWAY_AXIS), math.cos(half)]
        self.gyro = [before + rate * part for before, part in zip(self.gyro, _SWAY_AXIS, strict=True)]


class World:
    """One supervisor with random settings. `now` is steady time, and `clock` the node's."""

    def __init__(
        self, policies: LoadedSet, generator: random.Random, needs: set[str], changes: Mapping[str, Any]
    ) -> None:
        """`needs` may hold "simulated", "gamepad", "stamps" and "set". The judge is not told of `changes`."""
        self.generator = generator
        self.is_simulated = "simulated" in needs or generator.random() < 0.2
        controllers = generator.choice(_CONTROLLERS)
        timeouts = {
            "sensor_timeout": generator.choice((0.07, 0.07, 0.1)),
            "frozen_timeout": generator.choice((0.085, 0.085, 0.2)),
            "clock_timeout": generator.uniform(0.05, 0.15),
            "cmd_vel_timeout": generator.uniform(0.05, 0.1),
            "gamepad_timeout": generator.uniform(0.05, 0.15),
        }
        topics = {f"{name}_commands": [JOINTS.index(each) for each in joints] for name, joints in controllers.items()}
        every_joint = list(range(len(JOINTS)))
        self.setup = Setup(**timeouts, topics=topics or dict.fromkeys(("joint_gains", "joint_commands"), every_joint))
        self.judge = Judge(self.setup)
        settings: dict[str, Any] = {f"{name}_joints": joints for name, joints in controllers.items()} | timeouts
        settings |= {
            name: generator.uniform(0.01, 0.12)
            for name in ("blend_seconds", "pose_seconds", "settle_seconds", "swap_seconds")
        }
        settings["gamepad"] = "gamepad" in needs or generator.random() < 0.1
        self.now = self.clock = generator.uniform(5, 100)
        self.is_clock_running = True
        self.network_seconds = 0.0
        self._sample_period = generator.choice((0.005, 0.01, 0.01, 0.01, 0.005 if "set" in needs else 0.02))
        self._has_stamps = "stamps" in needs or generator.random() < 0.8
        # A driver may have a clock of its own.
        self._stamp_offset = 0.0 if self.is_simulated else generator.choice((0.0, 0.0, 1e6, -0.5))
        self._next_sample, self._next_watch = self.now, self.now + generator.uniform(0, PERIOD)
        self._phases = [generator.uniform(0, math.tau) for _ in JOINTS]
        self._centre = generator.choice(((0.0, 0.2, 0.0, 0.0, 0.0), (-0.4, -0.9, 50.0, 0.5, -0.2)))
        self._folder = policies.first.path.parent
        for policy in policies.policies.values():
            vars(policy.runner).pop("infer", None)  # The judge does not see the trial steps of the start.
        clocks = Clocks(lambda: self.now, lambda: round(self.clock * NANOSECONDS), self.is_simulated)
        parameters = validate(PolicyParameters, settings | dict(changes))
        self.supervisor = Supervisor(policies, make_driver(parameters), parameters, clocks, self.judge.message)
        for policy in policies.policies.values():
            name = FIRST if policy is policies.first else policy.path.stem
            vars(policy.runner)["infer"] = partial(self._timed_infer, name, policy.runner)
        self._inputs = {source.topic: source for source in self.supervisor.inputs if source.topic in _PUBLISHED}
        self.judge.update_time(self.now, self.clock)
        self.supervisor.activate()

    def next_sample(self) -> Sample:
        """Let the time pass until the next sample, and return a healthy one."""
        while self._next_watch < self._next_sample:
            self.pass_time(self._next_watch - self.now)
            self._next_watch = self.now + self.supervisor.watch_period
            self.supervisor.watch()
        self.pass_time(self._next_sample - self.now)
        self._next_sample = self.now + self._sample_period * self.generator.uniform(0.9, 1.0)
        waves = [math.sin(7 * self.now + phase) for phase in self._phases]
        half_angle, rate = _SWAY / 2 * waves[0], _SWAY * 7 * math.cos(7 * self.now + self._phases[0])
        return Sample(
            names=list(JOINTS),
            position=[centre + 0.3 * wave for centre, wave in zip(self._centre, waves, strict=True)],
            # Never near zero, so that a frozen value contradicts itself.
            velocity=[math.copysign(0.3, wave) + 9 * wave**3 for wave in waves],
            orientation=[*(math.sin(half_angle) * part for part in _SWAY_AXIS), math.cos(half_angle)],
            gyro=[rate * part + _GYRO_BIAS for part in _SWAY_AXIS],
            odometry=[0.4, 0.1 * waves[2], 0.1 * waves[3]],
            vx=1.0 + 0.5 * waves[4],
        )

    def pass_time(self, seconds: float) -> None:
        """Let time pass in which the supervisor is not called."""
        self.now += max(seconds, 0.0)
        self.clock += max(seconds, 0.0) * self.is_clock_running
        self.judge.update_time(self.now, self.clock)

    def publish(self, sample: Sample) -> None:
        """Send each topic's part of a sample, in any order."""
        topics = [topic for topic in self._inputs if topic not in sample.silent]
        self.generator.shuffle(topics)
        for topic in topics:
            # Without the rounding, a stamp that stands still could seem to go back.
            stamp = round(self.clock + self._stamp_offset - sample.lags.get(topic, 0.0), 6) * self._has_stamps
            data = self._encode(topic, sample, round(stamp * NANOSECONDS))
            if topic in sample.cut:
                data = data[: self.generator.randrange(len(data) // 2)]
            else:
                self._tell_judge(topic, sample)
                if stamp and topic in _SENSORS:
                    self.judge.stamp(topic, stamp)
            self.supervisor.receive(self._inputs[topic], data)
            if self.supervisor.is_due:
                self.supervisor.step()

    def ask(self, request: str) -> None:
        """Make a request, which may be refused."""
        self.judge.request(request)
        with suppress(InputError):
            self.supervisor.ask(request)

    def swap(self, name: str) -> None:
        """Load another of the policies. No time passes meanwhile."""
        self.supervisor.begin_swap(self._folder / f"{name}.onnx")
        while self.supervisor.switcher.is_loading:
            time.sleep(1e-3)
        self.supervisor.poll_swap()

    def press_emergency_stop(self, is_pressed: bool) -> None:
        """Publish the state of the hardware button."""
        if is_pressed:
            self.judge.request("stop")
        source = next(source for source in self.supervisor.inputs if source.topic == "emergency_stop")
        self.supervisor.receive(source, b"\0\1\0\0" + bytes([is_pressed]))

    def deactivate(self) -> None:
        """Deactivate the node, as its end does too."""
        self.judge.request("deactivate")
        self.supervisor.deactivate()
        self.judge.finish()

    def _timed_infer(self, name: str, runner: PolicyRunner, *arguments: Any) -> Any:
        if self.network_seconds:
            self.pass_time(self.network_seconds)
        self.judge.network_ran(name, self.network_seconds)
        output = PolicyRunner.infer(runner, *arguments)
        self.judge.network_gave(float(abs(output).max()))
        return output

    def _tell_judge(self, topic: str, sample: Sample) -> None:
        judge = self.judge
        if topic == "joint_states":
            judge.joints(sample.names, sample.position, sample.velocity)
        elif topic == "imu/data":
            judge.imu(sample.orientation if sample.has_orientation else [math.nan] * 4, sample.gyro)
        elif topic == "odom":
            judge.odometry(sample.odometry)
        elif topic == "cmd_vel":
            judge.velocity_command()
        else:
            judge.gamepad(sample.holds_deadman)
            if sample.presses_stop:
                judge.request("stop")

    def _encode(self, topic: str, sample: Sample, stamp: int) -> bytes:
        if topic == "joint_states":
            if all(map(math.isnan, sample.velocity)):
                return _without_velocity(sample.names, sample.position, stamp)
            return _joint_encoder(tuple(sample.names))(stamp, sample.position, sample.velocity, 0.0)
        if topic == "imu/data":
            data = bytearray(_IMU(stamp, sample.orientation, sample.gyro, 0.0))
            struct.pack_into("<d", data, _COVARIANCE_FROM_END, 0.0 if sample.has_orientation else -1.0)
            return bytes(data)
        if topic == "odom":
            return _ODOMETRY(stamp, 0.0, 0.0, sample.odometry, 0.0)
        if topic == "cmd_vel":
            return b"\0\1\0\0" + struct.pack("<d40x", sample.vx)
        buttons = self.supervisor.parameters.buttons
        return _joy(buttons["deadman"] if sample.holds_deadman else -1, buttons["stop"] if sample.presses_stop else -1)


@cache
def _joint_encoder(names: tuple[str, ...]) -> JointStateEncoder:
    return JointStateEncoder(names)


def _without_velocity(names: list[str], position: list[float], stamp: int) -> bytes:
    template = Template()
    template.header()
    template.integer(len(names))
    for name in names:
        template.string(name)
    template.views([template.sequence(count) for count in (len(names), 0, 0)])[0][:] = position
    return template.finish(stamp)


@cache
def _joy(*pressed: int) -> bytes:
    template = Template()
    template.header()
    for value in (0, 11, *(button in pressed for button in range(11))):
        template.integer(value)
    return template.finish()
