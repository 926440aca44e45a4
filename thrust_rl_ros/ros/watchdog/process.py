"""The watchdog's own process. It is not in the path of the commands, and publishes nothing while heartbeats come."""

import copy
import math
import os
import pickle
import select
import socket
import sys
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np
from rclpy.node import Node

from thrust_rl_ros.bags.write.spool import read_spool
from thrust_rl_ros.contract.limits import POSITION, ROWS
from thrust_rl_ros.drivers.base import CommandContext
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.ros.command_listener import WATCHDOG_LEASE, CommandListener
from thrust_rl_ros.ros.executor import message_taker, raw_publisher
from thrust_rl_ros.ros.process import ros_context
from thrust_rl_ros.ros.realtime import chosen_priority
from thrust_rl_ros.ros.topics import INPUT_QOS, LATCHED_QOS, NEWEST_QOS, message_class
from thrust_rl_ros.ros.watchdog.protocol import HEARTBEAT, READY, Duty, WatchdogSetup
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_SECONDS_OF_DAMPING = _SECONDS_UNHEARD = 1.0
_SECONDS_TO_DELIVER = 0.15
_SECONDS_TO_DISCOVER = 10.0
_SECONDS_BETWEEN_REPEATS = 0.01
_POLL_SECONDS = 5e-4
_LARGEST_HEARTBEAT = 32 * 1024


class _Heartbeats:
    """The newest heartbeat."""

    def __init__(self, link: socket.socket, timeout: float) -> None:
        self._link, self._timeout = link, timeout
        self.duty, self.time, self.safe_command = Duty.NOTHING, -math.inf, np.zeros((ROWS, 0))
        self.has_ended = False

    def wait(self, seconds: float | None) -> bool:
        """Take all that come first within that time, or the node's end. Return whether any did."""
        if self.has_ended:
            time.sleep(seconds or 0.0)
            return False
        before = self.time
        while not self.has_ended and select.select([self._link], [], [], seconds)[0]:
            data, seconds = self._link.recv(_LARGEST_HEARTBEAT), 0.0
            self.has_ended = not data
            if data:
                duty, self.time = HEARTBEAT.unpack_from(data)
                self.duty, self.safe_command = Duty(duty), np.frombuffer(data, offset=HEARTBEAT.size).reshape(ROWS, -1)
        return self.time > before

    def wait_until_needed(self) -> bool:
        """Return True when the robot needs its safe command, or False when the node has ended and it does not."""
        while self.duty is not Duty.HOLD and not self.has_ended:
            if self.duty is Duty.NOTHING:
                self.wait(None)
            elif not self.wait(max(self.time + self._timeout - time.monotonic(), 0.0)):
                break
        return self.duty is not Duty.NOTHING


class _Watchdog:
    def __init__(self, setup: WatchdogSetup, link: socket.socket, stop_signals: list[int]) -> None:
        self._setup, self._stop_signals = setup, stop_signals
        self._beats = _Heartbeats(link, setup.parameters.watchdog_timeout)
        self._node = node = Node(
            f"{setup.name}_watchdog",
            namespace=setup.namespace,
            use_global_arguments=False,
            start_parameter_services=False,
        )
        self._joints = joints = JointInput(setup.spec, setup.parameters.sensor_timeout, setup.needed)
        self._driver = make_driver(setup.parameters)
        self._driver.attach(joints, setup.spec.control_dt)
        self._advertise()
        self._take_joints: Any = lambda: None
        if self._driver.computes_torque or setup.holds:
            kind, topic = message_class(joints.message_type), setup.topics[joints.topic]
            self._take_joints = message_taker(
                node.create_subscription(kind, topic, lambda _: None, INPUT_QOS, raw=True)
            )

    def has_met_the_node(self) -> bool:
        """The node listens to the commands too, which shows that discovery works."""
        end = time.monotonic() + _SECONDS_TO_DISCOVER
        while not all(publisher.get_subscription_count() for publisher in self._publishers.values()):
            if time.monotonic() > end:
                return False
            time.sleep(_SECONDS_BETWEEN_REPEATS)
        return True

    def run(self) -> None:
        while self._beats.wait_until_needed():
            self._take_over()
            if self._beats.has_ended:
                return
            # A driver that starts later must not find our gains latched beside the node's.
            for publisher in self._publishers.values():
                self._node.destroy_publisher(publisher)
            self._advertise()

    def _advertise(self) -> None:
        self._publishers = {}
        for topic, kind in self._driver.topics.items():
            profile = copy.copy(LATCHED_QOS if topic == self._driver.gains_topic else NEWEST_QOS)
            profile.liveliness_lease_duration = WATCHDOG_LEASE
            self._publishers[topic] = self._node.create_publisher(
                message_class(kind), self._setup.topics[topic], profile
            )

    def _take_over(self) -> None:
        """Command the robot until the node does so again or, if that has ended, until the robot needs nothing more."""
        beats, began = self._beats, time.monotonic()
        is_fault, commanding = beats.duty is not Duty.HOLD, self._commanding(beats.safe_command)
        next(commanding)
        self._announce(is_fault)
        saving = threading.Thread(target=self._save_black_box)
        with closing(commanding):
            while (is_needed := next(commanding, False)) or not beats.has_ended:
                if beats.wait(_POLL_SECONDS if is_needed else _SECONDS_BETWEEN_REPEATS) and self._is_back(is_fault):
                    return
                # A node that wakes soon writes its own.
                is_lost = beats.has_ended or time.monotonic() - began > _SECONDS_OF_DAMPING
                if is_fault and is_lost and saving.ident is None:
                    saving.start()
        if is_fault and saving.ident is None:
            saving.start()
        if is_fault:
            saving.join()

    def _is_back(self, is_fault: bool) -> bool:
        """A heartbeat of motion may have been held up with the node, which then has yet to learn of its fault."""
        return self._beats.duty is not Duty.HOLD and not (is_fault and self._beats.duty is Duty.GUARD_MOTION)

    def _commanding(self, joint_command: Array) -> Generator[bool, None, None]:
        """Keep the safe command going, and yield True after each turn, for as long as the robot needs it."""
        driver, holds = self._driver, self._setup.holds
        joint_command, of_held = np.hsplit(joint_command, [len(self._joints.names)])
        driver.held.targets[:] = of_held[POSITION]
        began = heard_at = sent_at = now = time.monotonic()
        self._hear_joints(now)
        self._joints.forget()  # Those have waited for an unknown time.
        self._send(joint_command, now)
        self._stop_signals.clear()
        topics = {self._setup.topics[topic]: kind for topic, kind in driver.topics.items()}
        with closing(CommandListener(self._node, topics)) as listener:
            while now - heard_at < _SECONDS_UNHEARD and (holds or now - began < _SECONDS_OF_DAMPING):
                yield True
                if self._beats.has_ended and holds:
                    if self._stop_signals:
                        break
                    if listener.foreign_topics():
                        return
                now = time.monotonic()
                has_sample = self._hear_joints(now)
                heard_at = now if has_sample else heard_at
                if (has_sample and driver.computes_torque) or now - sent_at > _SECONDS_BETWEEN_REPEATS:
                    self._send(joint_command, now, listener)
                    sent_at = now
        self._send(joint_command, math.inf)  # By the end of time every joint is stale, so an effort is zero.
        time.sleep(_SECONDS_TO_DELIVER)

    def _hear_joints(self, now: float) -> bool:
        has_sample = False
        for data, _ in islice(iter(self._take_joints, None), INPUT_QOS.depth):
            with suppress(MalformedMessageError):
                self._joints.store(data)
                self._joints.note_arrival(now)
                self._driver.held.note(data, now, is_commanding=True)
                has_sample = True
        return has_sample

    def _send(self, joint_command: Array, now: float, listener: CommandListener | None = None) -> None:
        context = CommandContext(self._setup.joint_limits, time.time_ns(), now, is_safe=True)
        for topic, data in self._driver.encode(joint_command, context):
            raw_publisher(self._publishers[topic])(data)
            if listener:
                listener.note_own(self._setup.topics[topic], data)

    def _announce(self, is_fault: bool) -> None:
        log = self._node.get_logger()
        if is_fault:
            log.error(f"the policy node {'has died' if self._beats.has_ended else 'hangs'}: sending the safe command")
        if self._setup.holds:
            log.warning(f"holding the robot until a node commands it or its driver stops. `kill {os.getpid()}` lets go")

    def _save_black_box(self) -> None:
        boxes, (segments, has_lead_in) = self._setup.boxes, read_spool(self._setup.spool)
        try:
            if segments:
                boxes.write(path := boxes.new_path("watchdog"), segments, has_lead_in, "the policy node hung or died")
                self._node.get_logger().info(f"wrote the black box to {path}")
        except InputError as error:
            self._node.get_logger().error(f"a black box was lost: {error}")


def main() -> None:
    """Run until the node has ended. A signal does not end it before that."""
    link, setup = socket.socket(fileno=int(sys.argv[1])), pickle.load(sys.stdin.buffer)
    sys.setswitchinterval(1e-4)
    if priority := chosen_priority(setup.parameters.realtime_priority):
        with suppress(OSError):  # The node reports a refusal. One that spins must not keep us from running.
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(min(priority + 1, 99)))
    with ros_context(setup.ros_arguments) as stop_signals:
        watchdog = _Watchdog(setup, link, stop_signals)
        if not watchdog.has_met_the_node():
            sys.exit("error: the watchdog cannot reach the policy node over DDS. Check the discovery settings.")
        link.send(READY)
        watchdog.run()


if __name__ == "__main__":
    main()
