"""Statuses to /diagnostics and the log, and numbers to topics that rqt_plot can draw."""

import socket
from collections.abc import Iterable, Iterator, Mapping

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from std_msgs.msg import Float64

from thrust_rl_ros.control.status import Level, Status
from thrust_rl_ros.messages.encode import encode_diagnostics
from thrust_rl_ros.ros import qos

_SEVERITIES = {Level.OK: LoggingSeverity.INFO, Level.WARN: LoggingSeverity.WARN, Level.ERROR: LoggingSeverity.ERROR}


class Diagnostics:
    """Publishes for one node."""

    def __init__(self, node: Node, metrics: Iterable[str]) -> None:
        self._node = node
        self._prefix = f"{node.get_namespace()}/{node.get_name()}".lstrip("/").replace("/", " ")
        self._host = socket.gethostname()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos.EVERY)
        self._metrics = {name: node.create_publisher(Float64, f"~/metrics/{name}", qos.NEWEST) for name in metrics}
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

    def _log_change(self, status: Status) -> None:
        problem = "" if status.level == Level.OK else status.message
        if problem == self._logged.get(status.name, ""):
            return
        self._logged[status.name] = problem
        # A node's logger inspects the call stack for each line, which takes most of a millisecond.
        name, text = self._node.get_logger().name, f"{status.name}: {status.message}"
        rclpy_implementation.rclpy_logging_rcutils_log(_SEVERITIES[status.level], name, text, "log", __file__, 0)


def by_status(report: DiagnosticArray) -> dict[str, dict[str, str]]:
    """Return the message and the values of each status in one node's report."""
    return {
        status.name.partition(": ")[2]: {"message": status.message} | {pair.key: pair.value for pair in status.values}
        for status in report.status
    }


def _text(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
