"""Greedy episodes, to validate or to score a policy."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.envs.vec_env import Episode, StepReport, VecEnv
from thrust_rl_ros.learn.metrics.built_in import step_event, tracking_errors
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.seeding import derive_seed

_MOST_ROBOTS = 256
_MOST_ENVIRONMENTS = 25
_STANDARD_ERRORS = 2.0


@torch.no_grad()
def evaluate(
    policy: Policy, factory: EnvFactory, episodes: int, seed: int, on_step: Callable[[StepReport], None]
) -> list[Episode]:
    """Run that many episodes. The seed decides each, and their order. For `on_step`, only their steps are `valid`."""
    finished: list[Episode] = []
    while len(finished) < episodes:
        count = min(episodes - len(finished), _MOST_ROBOTS if factory.is_robot else _MOST_ENVIRONMENTS)
        device = policy.normaliser.mean.device
        # Robots share one random generator, so the restart of one would change the episodes of all.
        environments = HostEnv(factory, count, device, derive_seed(seed, str(len(finished))), restarts=False)
        try:
            finished += sorted(_first_episodes(policy, factory, environments, on_step))
        finally:
            environments.close()
    return finished


class FinalScore(NamedTuple):
    """Episodes, and their mean tracking error if the task has one."""

    episodes: list[Episode]
    error: float | None


def final_score(
    policy: Policy, factory: EnvFactory, episodes: int, seed: int, on_step: Callable[[], None]
) -> FinalScore:
    """Like `evaluate`, with the tracking error."""
    sums = np.zeros(2)

    def add(report: StepReport) -> None:
        on_step()
        errors = tracking_errors(step_event(report))
        sums[:] += errors.sum(), len(errors)

    return FinalScore(evaluate(policy, factory, episodes, seed, add), float(sums[0] / sums[1]) if sums[1] else None)


def greedy_actions(outputs: torch.Tensor, factory: EnvFactory) -> torch.Tensor:
    """Return the actions of a policy's outputs, without exploration."""
    return outputs.argmax(-1) if factory.actions.discrete else outputs.nan_to_num_(0.0, 0.0, 0.0)


def _first_episodes(
    policy: Policy, factory: EnvFactory, environments: VecEnv, on_step: Callable[[StepReport], None]
) -> list[Episode]:
    """Each environment gives one episode. Taking those that end first would favour the short ones."""
    running = np.ones(environments.count, dtype=bool)
    finished, state = [], None
    for _ in range(factory.episode_steps):
        outputs, state = policy.forward(environments.observations, state)
        step = environments.step(greedy_actions(outputs, factory))
        on_step(step.report._replace(valid=running.copy()))
        for episode in step.report.episodes:
            if running[episode.environment]:
                finished.append(episode)
                running[episode.environment] = False
        if not running.any():
            break
    unfinished, returns = np.flatnonzero(running).tolist(), environments.returns
    return finished + [Episode(index, float(returns[index]), factory.episode_steps, False) for index in unfinished]


def compare(old: list[Episode], new: list[Episode], ends_are_failures: bool) -> dict[str, Any]:
    """The new one is better only if, episode for episode and beyond chance, it gains, and does not fail more often."""
    pairs = list(zip(old, new, strict=True))
    gain, error = _mean_and_error([after.total_reward - before.total_reward for before, after in pairs])
    more_ends, ends_error = _mean_and_error([int(after.terminated) - int(before.terminated) for before, after in pairs])
    fails_more = ends_are_failures and more_ends > _STANDARD_ERRORS * ends_error
    values = {"gain": gain, "gain_error": error}
    for name, episodes in (("old", old), ("new", new)):
        values[f"{name}_return"] = sum(episode.total_reward for episode in episodes) / len(episodes)
        values[f"{name}_terminated"] = statistics.fmean(episode.terminated for episode in episodes)
    finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
    is_better = gain > _standard_errors_needed(len(pairs)) * error and not fails_more
    return {"is_better": is_better, "fails_more": fails_more, **finite}


def _standard_errors_needed(episodes: int) -> float:
    """Few episodes give an uncertain error. This is the series of Student's t at the level of two standard errors."""
    freedom = max(episodes - 1, 1)
    return _STANDARD_ERRORS + 2.5 / freedom + 3.06 / freedom**2 + 2.86 / freedom**3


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
        return f"{text} The simulator is not the robot: compare the two on a calibrated model."
    return f"{text} Keep the old policy."
