"""What a check found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Ending = Literal["ok", "not_followed", "stuck", "fell", "fault", "no_start", "unstable"]


@dataclass(frozen=True)
class TrialResult:
    """One run at one command. `achieved` is the mean of vx, vy and yaw rate, if a floating base lasted to the end.

    `distance` is the mean distance from a goal over the last third of the run (m).
    """

    name: str
    command: list[float] | None
    achieved: list[float] | None
    seconds: float
    largest_tilt: float | None
    outcome: Ending
    reason: str
    distance: float | None = None

    @property
    def held(self) -> bool:
        """Whether the robot stayed up and the supervisor let it run, wherever it went."""
        return self.outcome in ("ok", "not_followed")


@dataclass(frozen=True)
class SweepPoint:
    """The worst of the runs at one value of a sweep."""

    value: float
    outcome: Ending
    largest_tilt: float


@dataclass(frozen=True)
class Margin:
    """The last value that `held`, and the first that `failed`: None if the sweep's range ended first.

    `lost_command` is the first value at which the robot stayed up but did not follow. `basis` says what was varied.
    """

    unit: str
    held: float
    failed: float | None
    reason: str
    lost_command: float | None
    basis: str
    levels: list[SweepPoint]


@dataclass(frozen=True)
class Check:
    """The result of `check`.

    `policy` is the digest of the file as it was checked, and `stored_as` that with the new statistics.
    `record` has the outcome, and the limits that were found to be safe. `proposals` are for the contract.
    """

    passed: bool
    verdict: str
    likely_causes: list[str]
    policy: str
    seconds: float
    runs: list[TrialResult]
    warnings: list[str]
    notes: list[str]
    takes_goals: bool = False
    seed: int = 0
    swept_run: str | None = None
    margins: dict[str, Margin] = field(default_factory=dict)
    plot: str | None = None
    stored_as: str | None = None
    record: dict[str, Any] | None = None
    proposals: dict[str, Any] = field(default_factory=dict)
    video: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return what --json prints."""
        return asdict(self)
