"""Two sides do the same work in turn, and their speeds are compared."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.utils.errors import InputError

_MOST_STEPS = 10**7


class TimedTurn(NamedTuple):
    """One side's turn. `work` holds the counts that both sides must share, and `useful_steps` earn its speed."""

    cpu_seconds: float
    useful_steps: int
    work: dict[str, int]


class Race(NamedTuple):
    """Our side, and the baseline's."""

    ours: Callable[[], TimedTurn]
    baseline: Callable[[], TimedTurn]


def require_steps(steps: int) -> None:
    """Refuse a number of steps that would take days."""
    if not 1 <= steps <= _MOST_STEPS:
        raise InputError(f"give --steps from 1 to {_MOST_STEPS}, not {steps}.")


def run_races(races: Mapping[str, Race], rounds: int, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Return the figures of each race. Progress runs from 0 to 1."""
    results: dict[str, Any] = {}

    def on_turn(done: float) -> None:
        on_progress((len(results) + done / rounds) / len(races))

    for name, race in races.items():
        results[name] = figures_of(**alternate(race._asdict(), rounds, on_turn))
    return results


def figures_of(ours: Sequence[TimedTurn], baseline: Sequence[TimedTurn]) -> dict[str, Any]:
    """Compare the rounds of two sides."""
    own, other = ([each.useful_steps / each.cpu_seconds for each in side] for side in (ours, baseline))
    return {
        "ours_per_second": statistics.median(own),
        "baseline_per_second": statistics.median(other),
        **spread(own, other),
        "work": {"ours": ours[0].work, "baseline": baseline[0].work},
        "same_work": [each.work for each in ours] == [each.work for each in baseline],
    }
