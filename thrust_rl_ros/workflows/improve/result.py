"""What `improve` found, in numbers and in words."""

from dataclasses import asdict, dataclass
from typing import Any

from thrust_rl_ros.workflows.calibration.result import Calibration
from thrust_rl_ros.workflows.improve.reproduction import Reproduction
from thrust_rl_ros.workflows.improve.verdict import TrackingComparison, TrackingScore


@dataclass(frozen=True)
class Improvement:
    """`policy` is written only if it is better. Without a model that reproduces the recording, nothing is compared.

    `recorded` is the old policy's score in the recordings, and `advice` says what to do next.
    """

    policy: str | None
    model: str
    report: str
    verdict: str
    advice: str
    findings: list[str]
    changes: list[str]
    notes: list[str]
    recorded: TrackingScore
    reproduction: Reproduction
    comparison: TrackingComparison | None
    calibration: Calibration

    def to_json(self) -> dict[str, Any]:
        """Return what --json prints."""
        return asdict(self) | {"better": self.policy is not None}
