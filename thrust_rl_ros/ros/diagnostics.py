"""Statuses to /diagnostics and the log, and numbers to topics that rqt_plot can draw."""

import socket
from collections.abc import Iterable, Mapping

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_msgs.msg import Float64

from thrust_rl_ros.control.status import Level, Status
from thrust_rl_ros.messages.encode import encode_diagnostics
from thrust_rl_ros.ros import qos


class Diagnostics:
    """Publishes for one node."""

    def __init__(self, node: Node, metrics: Iterable[str]) -> None:
        self._node = node
        self._prefix = f"{node.get_namespace()}/{node.get_name()}".lstrip("/").replace("/", " ")
        self._host = socket.gethostname()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos.EVERY)
        self._metrics = {name: node.create_publisher(Float64, f"~/metrics/{name}", qos.NEWEST) for name in metrics}
        self._logged: dict[str, str] = {}

    def publish(self, statuses: list[Status], metrics: Mapping[str, float]) -> bytes:
        """Publish and log a report, and return it serialised. Building message objects would take milliseconds."""
        rows = [
            (each.level, f"{self._prefix}: {each.name}", each.message, {k: _text(v) for k, v in each.values.items()})
            for each in statuses
        ]
        array = encode_diagnostics(self._node.get_clock().now().nanoseconds, self._host, rows)
        self._publisher.publish(array)
        for name, value in metrics.items():
            self._metrics[name].publish(Float64(data=float(value)))
        self.log(statuses)
        return array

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
        logger, text = self._node.get_logger(), f"{status.name}: {status.message}"
        # rclpy ties a severity to each line that logs.
        if status.level == Level.ERROR:
            logger.error(text)
        elif status.level == Level.WARN:
            logger.warning(text)
        else:
            logger.info(text)


def by_status(report: DiagnosticArray) -> dict[str, dict[str, str]]:
    """Return the message and the values of each status in one node's report."""
    return {
        status.name.partition(": ")[2]: {"message": status.message} | {pair.key: pair.value for pair in status.values}
        for status in report.status
    }


def _text(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
