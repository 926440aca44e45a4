"""Connects a loaded policy to its topics, for as long as the policy node is configured."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.control.health import Health, Status
from thrust_rl_ros.control.inputs import Input, SignalInput
from thrust_rl_ros.control.loading import load_policy
from thrust_rl_ros.errors import InputError
from thrust_rl_ros.files import users_path
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.messages.step_record import StepEncoder
from thrust_rl_ros.ros import qos
from thrust_rl_ros.ros.parameters import PolicyParameters
from thrust_rl_ros.ros.sources import build_loop, message_class


class PolicyLink:
    """Feeds raw messages to the control loop, and publishes what it decides."""

    def __init__(self, node: Node, parameters: PolicyParameters) -> None:
        if not parameters.policy:
            raise InputError("no policy was given. Set the parameter `policy` to a policy file.")
        path = users_path(parameters.policy)
        policy = load_policy(path, parameters.device)
        runner, simulated = policy.runner, bool(node.get_parameter("use_sim_time").value)
        self._node = node
        self._loop = loop = build_loop(runner, parameters, simulated)
        self.health = Health(loop, policy, {"file": path.absolute()})
        self._dry_run = parameters.dry_run
        self._active = self._gains_are_out = False
        self._ros_time: Callable[[], int] = time.time_ns
        self._clock: Callable[[], float] = time.monotonic
        if simulated:
            self._ros_time = lambda: node.get_clock().now().nanoseconds
            self._clock = lambda: self._ros_time() / NANOSECONDS

        self._encode_command = JointStateEncoder(runner.spec.joint_names)
        self._encode_gains = JointStateEncoder(runner.spec.joint_names, with_effort=False)
        stamp_counts = {
            f"extra/{source.name}" if isinstance(source, SignalInput) else source.topic: len(source.stamps)
            for source in loop.inputs
        }
        self._encode_step = StepEncoder(
            policy.digest, stamp_counts, runner.frame.size, runner.output_size, commanded=not self._dry_run
        )
        self._publishers: list[Any] = []
        self._subscriptions: list[tuple[Input, Any]] = []
        try:
            self._connect()
        except InvalidTopicNameException as error:
            self.close()
            raise InputError(f"a term has a bad topic. {error}") from None

    def set_active(self, active: bool) -> None:
        """Start stepping afresh, or stop."""
        self._active = active
        self._gains_are_out = False
        self._loop.restart()

    def report(self) -> list[Status]:
        """Return the diagnostics as of now."""
        self._loop.tell_time(self._clock())
        return self.health.report(self._active, self._dry_run)

    def close(self) -> None:
        """Leave every topic."""
        self._active = False
        for _, subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)

    def _connect(self) -> None:
        node = self._node
        self._steps = node.create_publisher(Float64MultiArray, "~/step", qos.EVERY)
        self._publishers.append(self._steps)
        if not self._dry_run:
            self._gains = node.create_publisher(JointState, "joint_gains", qos.LATCHED)
            self._commands = node.create_publisher(JointState, "joint_commands", qos.NEWEST)
            self._publishers += [self._gains, self._commands]
        for source in self._loop.inputs:
            kind, callback = message_class(source.message_type), partial(self._on_message, source)
            self._subscriptions.append(
                (source, node.create_subscription(kind, source.topic, callback, qos.INPUT, raw=True))
            )

    def _on_message(self, source: Input, data: bytes) -> None:
        loop = self._loop
        loop.receive(source, data, self._clock())
        if not (self._active and loop.is_due):
            return
        started = time.perf_counter()
        self._take_queued()
        targets = loop.step()
        if targets is None:
            return
        loop.stamps[0] = now = self._ros_time()
        if not self._dry_run:
            self._command(targets, int(loop.joints.stamps[loop.joints.stamps.argmax()]) or now)
        duration = time.perf_counter() - started
        self._steps.publish(
            self._encode_step(loop.index, loop.stamps, loop.last_command, loop.runner.frame, targets.action)
        )
        self.health.note_step(duration, loop.sensor_age(now))

    def _take_queued(self) -> None:
        """After a stall the executor hands over the oldest message first, but the policy must see the newest."""
        for source, subscription in self._subscriptions:
            with subscription.handle:
                for _ in range(qos.INPUT.depth):
                    taken = subscription.handle.take_message(subscription.msg_type, True)
                    if taken is None:
                        break
                    self._loop.receive(source, taken[0], self._clock())

    def _command(self, targets: Targets, stamp: int) -> None:
        if not self._gains_are_out:
            self._gains.publish(self._encode_gains(stamp, targets.kp, targets.kd))
            self._gains_are_out = True
        self._commands.publish(self._encode_command(stamp, targets.position, targets.velocity, targets.effort))
