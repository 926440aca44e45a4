"""The old policy against the new, on the same seeded episodes."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from thrust_rl_ros.learn.environments import Episode

_STANDARD_ERRORS = 2.0


def compare(old: list[Episode], new: list[Episode], ends_are_failures: bool) -> dict[str, Any]:
    """The new one is better only if, episode for episode and beyond chance, it gains, and does not fail more often."""
    pairs = list(zip(old, new, strict=True))
    gain, error = _mean_and_error([after.total_reward - before.total_reward for before, after in pairs])
    more_ends, ends_error = _mean_and_error([int(after.terminated) - int(before.terminated) for before, after in pairs])
    fails_more = ends_are_failures and more_ends > _STANDARD_ERRORS * ends_error
    figures = {"gain": gain, "gain_error": error}
    for name, episodes in (("old", old), ("new", new)):
        figures[f"{name}_return"] = sum(episode.total_reward for episode in episodes) / len(episodes)
        figures[f"{name}_terminated"] = statistics.fmean(episode.terminated for episode in episodes)
    finite = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    return {"is_better": gain > _STANDARD_ERRORS * error and not fails_more, "fails_more": fails_more, **finite}


def _mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    mean = sum(values) / len(values)
    is_known = len(values) > 1 and math.isfinite(mean)
    return mean, statistics.stdev(values) / math.sqrt(len(values)) if is_known else math.nan


def verdict(comparison: dict[str, Any], learnt_from_bags: bool) -> str:
    """Return the result in words."""
    old, new, gain, error = (
        math.nan if comparison[name] is None else comparison[name]
        for name in ("old_return", "new_return", "gain", "gain_error")
    )
    text = (
        f"The new policy is {'better' if comparison['is_better'] else 'NOT better'} than the one it started from. "
        f"On the same simulated episodes, the return went from {old:.4g} to {new:.4g} ({gain:+.3g}, with a standard "
        f"error of {error:.2g}), and early ends from {comparison['old_terminated']:.1%} to "
        f"{comparison['new_terminated']:.1%}."
    )
    if comparison["is_better"]:
        return text
    if comparison["fails_more"]:
        return f"{text} It fails more often, so keep the old policy."
    if math.isnan(error) and math.isfinite(gain):
        return f"{text} One episode shows nothing: raise validation.test_episodes."
    if learnt_from_bags:
        return f"{text} The simulator is not the robot: keep the old one, unless the new wins on a calibrated model."
    return f"{text} Keep the old policy."
