"""What a replay found. Times are in seconds from the recording's first joint state."""

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any, Literal


class ActionSource(str, Enum):
    """Where the recorded actions came from."""

    OWN_RECORDS = "its own step records"
    OTHER_RECORDS = "another policy's step records"
    COMMANDS = "the joint commands"


@dataclass(frozen=True)
class Mismatch:
    """One value. None stands for one that is not finite."""

    name: str
    recorded: float | None
    replayed: float | None


@dataclass(frozen=True)
class TermMismatch:
    """When a term first left the recorded frames, and its value that was furthest off then."""

    term: str
    time: float
    worst: Mismatch


@dataclass(frozen=True)
class Difference:
    """The first step at which the replay differs from the recording.

    `run` counts from 1, and `step` from the policy's reset. `action` is the one that is furthest off.
    """

    time: float
    run: int
    step: int
    action: Mismatch
    cause: Literal["terms", "network", "unknown"]
    terms: list[TermMismatch]


@dataclass(frozen=True)
class OutOfRange:
    """When a term was far outside its training range, each as a start and an end, and what was found first."""

    term: str
    spans: list[tuple[float, float]]
    findings: list[str]


@dataclass(frozen=True)
class ReportedFault:
    """The first report of a fault."""

    time: float
    guard: str
    message: str


@dataclass(frozen=True)
class ReportedEvent:
    """A request, or a change of mode or policy with its cause."""

    time: float
    text: str


@dataclass(frozen=True)
class Replay:
    """The result of `replay`.

    A step is `compared` if the recording has its inputs, its action and the state that it started from. For a set,
    `policy` has the digest of each that ran.
    """

    policy: str
    device: str
    source: ActionSource
    runs: int
    steps: int
    compared: int
    differing: int
    tolerance: float
    largest_difference: float | None
    rms_difference: float | None
    first_difference: Difference | None
    out_of_range: list[OutOfRange] | None
    faults: list[ReportedFault]
    events: list[ReportedEvent]
    plot: str | None
    notes: list[str]

    @property
    def reproduced(self) -> bool:
        """Whether steps were compared, and none differs."""
        return self.compared > 0 and not self.differing

    def to_json(self) -> dict[str, Any]:
        """Return all of it as plain values."""
        return asdict(self) | {"source": self.source.name.lower(), "reproduced": self.reproduced}
