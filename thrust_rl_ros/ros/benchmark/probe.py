"""A robot's topics without a robot: it publishes sensors, and times the commands that answer them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, Vector3
from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu, JointState

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.messages.cdr import NANOSECONDS, stamp_of
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder
from thrust_rl_ros.messages.topics import (
    CMD_VEL_TOPIC,
    DIAGNOSTICS_TOPIC,
    IMU_TOPIC,
    JOINT_COMMANDS_TOPIC,
    JOINT_STATES_TOPIC,
)
from thrust_rl_ros.ros.diagnostics import by_status
from thrust_rl_ros.ros.executor import message_taker
from thrust_rl_ros.ros.topics import EVERY_QOS, INPUT_QOS, NEWEST_QOS
from thrust_rl_ros.utils.errors import InputError

# A robot's clock drifts against its computer's. This takes a node's timer through every phase in 1,000 samples.
_SLOWNESS = 1.001
_COMMAND_RATE = 20.0
_READINGS = 997
_LONGEST_START = 60.0
_SECONDS_TO_SETTLE = 0.5
_SECONDS_FOR_LAST_ANSWERS = 0.2
_LONGEST_REPORT = 5.0


@dataclass(frozen=True)
class Measurement:
    """One node's turn in the latency benchmark.

    `latencies` are in seconds, one for each of the `samples` that was answered.

    `rate` is how fast they really went out, `cpu` is a share of one core, and `diagnostics` is the node's last report.
    """

    samples: int
    rate: float
    latencies: list[float]
    cpu: float
    diagnostics: dict[str, dict[str, str]]


class Probe(Node):
    """A node that publishes a robot's sensors, and times the answers.

    It never spins: DDS dates each command as it arrives, so no wake-up of Python is part of a latency.
    """

    def __init__(self, spec: PolicySpec, rate: float, seed: int, namespace: str) -> None:
        super().__init__("probe", namespace=namespace)
        generator, joints = np.random.default_rng(seed), len(spec.joint_names)
        self._positions = spec.default_position + generator.normal(0, 0.02, (_READINGS, joints))
        self._velocities = generator.normal(0, 0.2, (_READINGS, joints))
        self._gyros = generator.normal(0, 0.05, (_READINGS, 3))
        self._orientations = generator.normal((0, 0, 0, 1), 0.002, (_READINGS, 4))
        self._orientations /= np.linalg.norm(self._orientations, axis=1, keepdims=True)
        self._encode_joints, self._encode_imu = JointStateEncoder(spec.joint_names), ImuEncoder("imu")
        self._velocity_command = serialize_message(Twist(linear=Vector3(x=0.5)))
        self._cmd_vel = self.create_publisher(Twist, CMD_VEL_TOPIC, NEWEST_QOS)
        self._reports = self.create_subscription(DiagnosticArray, DIAGNOSTICS_TOPIC, lambda _: None, EVERY_QOS)
        self._rate, self._period = rate, _SLOWNESS / rate
        self._samples, self._next_sample = 0, -math.inf
        self._answered_at: dict[int, int] = {}
        self._connect()

    def measure(self, pid: int, seconds: float, is_supervised: bool, keep_waiting: Callable[[], None]) -> Measurement:
        """Time the node in a process, once it has answered for a while. `keep_waiting` raises to end a run early."""
        give_up_at = time.monotonic() + _LONGEST_START
        while not (self._is_heard() and self._latencies(self._run(0.1, keep_waiting))):
            if is_supervised:
                self._require_no_fault()
            if time.monotonic() > give_up_at:
                raise InputError(f"the node did not answer within {_LONGEST_START:g} s. See its messages above.")
            keep_waiting()
            time.sleep(self._period)
        self._run(_SECONDS_TO_SETTLE, keep_waiting)
        process = psutil.Process(pid)
        processes = [process, *process.children()]  # The watchdog's time counts.
        began, used = time.monotonic(), _cpu_seconds(processes)
        stamps = self._run(seconds, keep_waiting)
        cpu = (_cpu_seconds(processes) - used) / (time.monotonic() - began)
        self._run(_SECONDS_FOR_LAST_ANSWERS, keep_waiting)
        report = self._next_report(keep_waiting) if is_supervised else {}
        # A stopped robot's node runs no network, which would flatter its CPU time.
        if report and report["Policy"]["mode"] != "run":
            raise VoidRunError(report)
        if not (latencies := self._latencies(stamps)):
            raise InputError("the node has stopped answering. See its messages above, and the machine's load.")
        rate = (len(stamps) - 1) * NANOSECONDS / (stamps[-1] - stamps[0])
        return Measurement(len(stamps), rate, latencies, cpu, report)

    def _connect(self) -> None:
        self._joints = self.create_publisher(JointState, JOINT_STATES_TOPIC, NEWEST_QOS)
        self._imu = self.create_publisher(Imu, IMU_TOPIC, NEWEST_QOS)
        self._commands = self.create_subscription(JointState, JOINT_COMMANDS_TOPIC, lambda _: None, INPUT_QOS)

    def _is_heard(self) -> bool:
        return bool(self._joints.get_subscription_count())

    def _take_answers(self) -> None:
        for data, arrival in _queued(self._commands):
            self._answered_at.setdefault(stamp_of(data), arrival)

    def _policy_reports(self) -> list[dict[str, dict[str, str]]]:
        reports = [by_status(deserialize_message(data, DiagnosticArray)) for data, _ in _queued(self._reports)]
        return [report for report in reports if "Policy" in report]

    def _require_no_fault(self) -> None:
        """A node that stops before its first answer would otherwise be waited for."""
        for report in self._policy_reports():
            if report["Policy"].get("mode") == "damping":
                raise VoidRunError(report)

    def _next_report(self, keep_waiting: Callable[[], None]) -> dict[str, dict[str, str]]:
        """A report after the turn shows any fault in it. The sensors go on until then, or they would cause one."""
        list(_queued(self._reports))
        give_up_at = time.monotonic() + _LONGEST_REPORT
        while not (reports := self._policy_reports()):
            if time.monotonic() > give_up_at:
                raise InputError(f"the node sent no diagnostics for {_LONGEST_REPORT:g} s. See its messages above.")
            self._run(0.05, keep_waiting)
        return reports[0]

    def _latencies(self, stamps: list[int]) -> list[float]:
        """A command repeats the stamp of its joint state. A safe command has the node's own time, and answers none."""
        return [(self._answered_at[stamp] - stamp) / NANOSECONDS for stamp in stamps if stamp in self._answered_at]

    def _run(self, seconds: float, keep_waiting: Callable[[], None]) -> list[int]:
        """Return the stamps of the joint states, which are when they were published."""
        stamps = []
        for _ in range(math.ceil(seconds * self._rate)):
            self._await_next_sample()
            # Between a sample and its answer, the node has both cores to itself.
            self._take_answers()
            self._samples += 1
            stamps.append(self._publish_sample(self._samples % _READINGS))
            if self._samples % round(self._rate / _COMMAND_RATE) == 0:
                time.sleep(self._period / 2)
                self._cmd_vel.publish(self._velocity_command)
                keep_waiting()
        return stamps

    def _await_next_sample(self) -> None:
        self._next_sample += self._period
        time.sleep(max(0.0, self._next_sample - time.monotonic()))
        # After a stall the samples go on from there, and do not come in a burst.
        if (now := time.monotonic()) > self._next_sample + self._period:
            self._next_sample = now

    def _publish_sample(self, row: int) -> int:
        self._imu.publish(self._encode_imu(time.time_ns(), self._orientations[row], self._gyros[row], (0, 0, 9.81)))
        stamp = time.time_ns()
        self._joints.publish(self._encode_joints(stamp, self._positions[row], self._velocities[row], 0.0))
        return stamp


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


class VoidRunError(InputError):
    """The policy node has stopped the robot, for a `reason`."""

    def __init__(self, report: dict[str, dict[str, str]]) -> None:
        self.reason = report["Safety"]["message"]
        super().__init__(f"the run is void, because the policy node stopped ({self.reason}). Try on a quieter machine.")


def _queued(subscription: Any) -> Iterator[tuple[bytes, int]]:
    """Yield each waiting message, and when DDS received it."""
    take = message_taker(subscription)
    while taken := take():
        yield taken[0], taken[1]["received_timestamp"]
