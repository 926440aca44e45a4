"""Statuses to /diagnostics and the log, and numbers to topics that rqt_plot can draw."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from rclpy.qos import QoSCompatibility, qos_check_compatible
from std_msgs.msg import Float64

from thrust_rl_ros.inputs.sensors import Input
from thrust_rl_ros.messages.encode import encode_diagnostics
from thrust_rl_ros.messages.topics import CMD_VEL_TOPIC, DIAGNOSTICS_TOPIC
from thrust_rl_ros.ros.command_listener import name_of, other_publishers
from thrust_rl_ros.ros.executor import log_line
from thrust_rl_ros.ros.topics import EVERY_QOS, NEWEST_QOS
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.status import Level, Status, warning_or

_SEVERITIES = {Level.OK: LoggingSeverity.INFO, Level.WARN: LoggingSeverity.WARN, Level.ERROR: LoggingSeverity.ERROR}


class Diagnostics:
    """One node's publishers of /diagnostics and of its metrics, and its log of problems."""

    def __init__(self, node: Node, metrics: Iterable[str]) -> None:
        self._node = node
        self._prefix = status_prefix(node.get_fully_qualified_name())
        self._host = socket.gethostname()
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS_TOPIC, EVERY_QOS)
        self._metrics = {name: node.create_publisher(Float64, f"~/metrics/{name}", NEWEST_QOS) for name in metrics}
        self._logged: dict[str, str] = {}

    def publish(self, statuses: list[Status], metrics: Mapping[str, float]) -> None:
        """Publish and log a report."""
        for _ in self.sending(self.encode(statuses), statuses, metrics):
            pass

    def encode(self, statuses: list[Status]) -> bytes:
        """Return a report, serialised. Building message objects would take milliseconds."""
        rows = [
            (each.level, f"{self._prefix}: {each.name}", each.message, {k: _text(v) for k, v in each.values.items()})
            for each in statuses
        ]
        return encode_diagnostics(self._node.get_clock().now().nanoseconds, self._host, rows)

    def sending(self, report: bytes, statuses: list[Status], metrics: Mapping[str, float]) -> Iterator[None]:
        """Publish and log an encoded report, and yield after each message."""
        self._publisher.publish(report)
        for name, value in metrics.items():
            yield
            self._metrics[name].publish(Float64(data=float(value)))
        for status in statuses:
            yield
            self.log([status])

    def log(self, statuses: list[Status]) -> None:
        """Log each problem when it first appears, and when it ends."""
        for status in statuses:
            if status.worth_logging:
                self._log_change(status)

    def log_event(self, text: str) -> None:
        """Log something that has happened."""
        log_line(self._node.get_logger().name, LoggingSeverity.INFO, text)

    def _log_change(self, status: Status) -> None:
        problem = "" if status.level == Level.OK else status.message
        if problem == self._logged.get(status.name, ""):
            return
        self._logged[status.name] = problem
        log_line(self._node.get_logger().name, _SEVERITIES[status.level], f"{status.name}: {status.message}")


def status_prefix(node: str) -> str:
    """Return how the statuses of the node with that full name begin."""
    return node.lstrip("/").replace("/", " ")


def by_status(report: DiagnosticArray) -> dict[str, dict[str, str]]:
    """Return the message and the values of each status in one node's report."""
    return {
        status.name.partition(": ")[2]: {"message": status.message} | {pair.key: pair.value for pair in status.values}
        for status in report.status
    }


def _text(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)


class Reporter:
    """A scheduler that spreads a diagnostics report over the pauses between steps.

    `slices` makes and publishes one report, and yields wherever it can be interrupted.
    """

    def __init__(self, slices: Callable[[], Iterator[None]], seconds_at_a_time: float) -> None:
        self._slices, self._seconds_at_a_time = slices, seconds_at_a_time
        self._under_way: Iterator[None] | None = None
        self.is_due = False

    def work(self) -> None:
        """Go on with the report that is under way or due: by one slice, and by more while there is time."""
        if self._under_way is None:
            if not self.is_due:
                return
            self._under_way, self.is_due = self._slices(), False
        end = time.monotonic() + self._seconds_at_a_time
        for _ in self._under_way:
            if time.monotonic() >= end:
                return
        self._under_way = None

    def finish(self) -> None:
        """Complete the report under way. It holds findings that no later one repeats."""
        for _ in self._under_way or ():
            pass
        self._under_way = None

    def report_now(self) -> None:
        """Make a whole report as of now."""
        self.finish()
        self._under_way, self.is_due = self._slices(), False
        self.finish()


def connections_status(
    node: Node,
    commands: Iterable[Any],
    inputs: Iterable[tuple[Input, Any]],
    is_commanding: bool,
    own_publishers: int,
    others: list[str],
) -> Status:
    """Judge the publishers of commands, and each input with its subscription. The watchdog's are among our own.

    `others` are further findings.
    """
    findings = [
        finding for publisher in commands for finding in _of_command(node, publisher, is_commanding, own_publishers)
    ]
    for source, subscription in inputs:
        if not source.received:
            findings += _of_silent_input(node, source, subscription.topic_name)
    return warning_or("Connections", findings + others, "no conflict")


def _of_command(node: Node, publisher: Any, is_commanding: bool, own_publishers: int) -> Iterator[str]:
    topic = publisher.topic_name
    # Counting is cheap, and listing is not.
    if node.count_publishers(topic) > own_publishers and (names := other_publishers(node, topic)):
        yield f"{topic} has a second publisher: {listed(names)}. The robot stops if that sends anything"
    matched = publisher.get_subscription_count()
    if node.count_subscribers(topic) > matched:
        for peer in node.get_subscriptions_info_by_topic(topic):
            verdict, reason = qos_check_compatible(publisher.qos_profile, peer.qos_profile)
            if verdict == QoSCompatibility.ERROR:
                cause = reason.removeprefix("ERROR: ").split(";")[0]
                yield f"{name_of(peer)} gets nothing on {topic}: incompatible QoS ({cause}). Change its QoS"
            elif peer.topic_type != _type_of(publisher):
                yield f"{name_of(peer)} gets nothing on {topic}: it expects {peer.topic_type}. See the outputs' types"
    # One subscription is the node's own.
    elif is_commanding and matched <= 1 and not topic.endswith("gains"):
        yield f"nothing subscribes to {topic}. Start the driver, or remap the topic"


def _of_silent_input(node: Node, source: Input, topic: str) -> Iterator[str]:
    """A best-effort, volatile subscription fits any QoS, so only the type can keep a publisher from it."""
    for peer in node.get_publishers_info_by_topic(topic):
        if peer.topic_type != source.message_type:
            advice = "See cmd_vel_stamped" if source.topic == CMD_VEL_TOPIC else "Remap the topic"
            yield f"{name_of(peer)} publishes {peer.topic_type} on {topic}, and not {source.message_type}. {advice}"


def _type_of(publisher: Any) -> str:
    return f"{publisher.msg_type.__module__.partition('.')[0]}/msg/{publisher.msg_type.__name__}"
