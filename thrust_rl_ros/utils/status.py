"""One line of diagnostics, without ROS."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum


class Level(IntEnum):
    """The levels of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Status:
    """One line in rqt. Its message stays the same while the condition does, so that it is logged once."""

    name: str
    level: Level
    message: str
    values: dict[str, object] = field(default_factory=dict)
    worth_logging: bool = True


def warning_or(name: str, findings: Sequence[str], all_well: str, values: dict[str, object] | None = None) -> Status:
    """Return a warning that lists the findings, or say that there are none."""
    return Status(name, Level.WARN if findings else Level.OK, "; ".join(findings) or all_well, values or {})
