"""Sides that take turns, so that a machine whose speed drifts favours none of them."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from thrust_rl_ros.utils.errors import InputError

MAX_ROUNDS = 1000

ResultT = TypeVar("ResultT")


def alternate(
    sides: Mapping[str, Callable[[], ResultT]], rounds: int, on_progress: Callable[[float], None] = lambda done: None
) -> dict[str, list[ResultT]]:
    """Run every side once in each round, and return their results. Each round begins with the next side."""
    if not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"give --rounds from 1 to {MAX_ROUNDS}, not {rounds}.")
    names = list(sides)
    results: dict[str, list[ResultT]] = {name: [] for name in names}
    for done in range(rounds):
        for turn in range(len(names)):
            name = names[(done + turn) % len(names)]
            results[name].append(sides[name]())
            on_progress(done + (turn + 1) / len(names))
    return results


def spread(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, float]:
    """Return the median, the lowest and the highest of the rounds' ratios."""
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    return {"ratio": statistics.median(ratios), "ratio_min": min(ratios), "ratio_max": max(ratios)}
