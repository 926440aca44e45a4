"""Drives a policy node by key presses, whether they come from a terminal or from the viewer."""

import math
import time
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_srvs.srv import Trigger

from thrust_rl_ros.contract.commands import VELOCITY_NAMES
from thrust_rl_ros.contract.policy_set import REQUESTS
from thrust_rl_ros.messages import topics
from thrust_rl_ros.messages.encode import encode_float, encode_twist
from thrust_rl_ros.ros.diagnostics import by_status, status_prefix
from thrust_rl_ros.ros.executor import send_request, take_response
from thrust_rl_ros.ros.topics import EVERY_QOS, NEWEST_QOS, message_class
from thrust_rl_ros.supervisor.driving import Span, Steering
from thrust_rl_ros.supervisor.parameters import PolicyParameters

PERIOD = 0.05
_STEP = 0.25  # Of full travel, for each press.
_SECONDS_UNHEARD = 3.0


class KeyboardDriver:
    """Each press moves a stick by a step. Call `tick` once in each PERIOD.

    The sticks return to the middle `hold_seconds` after the last press. `tell` gets each reply of the node.
    """

    def __init__(self, node: Node, policy_node: str, hold_seconds: float, tell: Callable[[str], None]) -> None:
        self._node, self._hold_seconds, self._tell = node, hold_seconds, tell
        self._name = f"{node.get_namespace().rstrip('/')}/{policy_node}"
        self._steering = Steering(PolicyParameters.model_fields["acceleration"].default)
        self._deflections = dict.fromkeys((*VELOCITY_NAMES, "height"), 0.0)
        self._pressed_at = self._heard_at = -math.inf
        self._spans: dict[str, Span] = {}
        self._publishers: dict[str, Any] = {}
        self._clients: dict[str, Any] = {}
        self.command: dict[str, float] = {}
        self.policies: list[str] = []
        self.state = ""
        node.create_subscription(DiagnosticArray, topics.DIAGNOSTICS_TOPIC, self._on_report, EVERY_QOS)
        for request in REQUESTS:
            self._clients[request] = node.create_client(Trigger, f"{self._name}/{request}")

    @property
    def is_connected(self) -> bool:
        """Whether the policy node is heard."""
        return time.monotonic() - self._heard_at < _SECONDS_UNHEARD

    def push(self, name: str, direction: int) -> None:
        """Move the stick of one value of the command."""
        self._deflections[name] = min(max(self._deflections[name] + direction * _STEP, -1.0), 1.0)
        self._pressed_at = time.monotonic()

    def take_over(self, command: dict[str, float]) -> None:
        """Go on from a command that something else has given until now."""
        self._steering.steer(command, {}, {}, 0.0)
        for name in command.keys() & self._spans.keys():
            self._deflections[name] = min(command[name] / (self._spans[name].high or math.inf), 1.0)

    def let_go(self) -> None:
        """Return every stick to the middle."""
        self._deflections = dict.fromkeys(self._deflections, 0.0)

    def ask(self, request: str) -> None:
        """Make a request, or ask for the policy of that name."""
        self.let_go()
        if self._clients[request].service_is_ready():
            send_request(self._clients[request], Trigger.Request())
        else:
            self._tell(f"{request}: {self._name} does not answer, so nothing was asked")

    def tick(self) -> None:
        """Publish the command, unless it has come to rest. Another node may then give one."""
        if time.monotonic() - self._pressed_at > self._hold_seconds or not self.is_connected:
            self.let_go()
        self.command = dict(self._steering.steer({}, self._deflections, self._spans, PERIOD))
        if self.command.keys() & VELOCITY_NAMES:
            stamp = self._node.get_clock().now().nanoseconds if self._is_stamped() else None
            vx, vy, yaw_rate = (self.command.get(name, 0.0) for name in VELOCITY_NAMES)
            kind = topics.TWIST if stamp is None else topics.TWIST_STAMPED
            self._publish(topics.CMD_VEL_TOPIC, kind, encode_twist(vx, vy, yaw_rate, stamp))
        if "height" in self.command:
            self._publish(
                topics.VALUE_TOPIC.format(name="height"), topics.FLOAT64, encode_float(self.command["height"])
            )
        for request, client in self._clients.items():
            if reply := take_response(client):
                self._tell(f"{request}{'' if reply.success else ' is refused'}: {reply.message}")

    def _is_stamped(self) -> bool:
        if publisher := self._publishers.get(topics.CMD_VEL_TOPIC):
            return bool(publisher.msg_type is message_class(topics.TWIST_STAMPED))
        peers = self._node.get_subscriptions_info_by_topic(self._node.resolve_topic_name(topics.CMD_VEL_TOPIC))
        return any(peer.topic_type == topics.TWIST_STAMPED for peer in peers)

    def _publish(self, topic: str, kind: str, data: bytes) -> None:
        if topic not in self._publishers:
            self._publishers[topic] = self._node.create_publisher(message_class(kind), topic, NEWEST_QOS)
        self._publishers[topic].publish(data)

    def _on_report(self, report: DiagnosticArray) -> None:
        if not any(status.name == f"{status_prefix(self._name)}: Safety" for status in report.status):
            return
        statuses, self._heard_at = by_status(report), time.monotonic()
        policy, safety = statuses["Policy"], statuses["Safety"]
        self.state = safety["message"] if safety["guard"] else policy["message"]
        self.policies = policy.get("policies", "").split()
        self._spans = {
            key.removeprefix("command_"): Span.parsed(text)
            for key, text in policy.items()
            if key.startswith("command_")
        }
        if policy["mode"] in ("passive", "damping", "lie"):
            self.let_go()
        for name in (name for name in self.policies if name not in self._clients):
            service = f"{self._name}{topics.SWITCH_TOPIC.lstrip('~')}/{name}"
            self._clients[name] = self._node.create_client(Trigger, service)
