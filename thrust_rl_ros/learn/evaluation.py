"""Greedy episodes, to validate or to score a policy."""

from collections.abc import Callable

import numpy as np
import torch

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.learn.environments import Environments, Episode, Step
from thrust_rl_ros.learn.networks import Policy
from thrust_rl_ros.learn.problem import Problem
from thrust_rl_ros.learn.sampling import derive_seed

_MOST_ROBOTS = 256
_MOST_ENVIRONMENTS = 25


@torch.no_grad()
def evaluate(
    policy: Policy, problem: Problem, episodes: int, seed: int, on_step: Callable[[Array, Step], None]
) -> list[Episode]:
    """Run that many episodes. The seed decides each, and their order. For `on_step`, only their steps are `valid`."""
    finished: list[Episode] = []
    while len(finished) < episodes:
        count = min(episodes - len(finished), _MOST_ROBOTS if problem.is_robot else _MOST_ENVIRONMENTS)
        device = policy.normaliser.mean.device
        # Robots share one random generator, so the restart of one would change the episodes of all.
        environments = Environments(problem, count, device, derive_seed(seed, str(len(finished))), restarts=False)
        try:
            finished += sorted(_first_episodes(policy, problem, environments, on_step))
        finally:
            environments.vector.close()
    return finished


def _first_episodes(
    policy: Policy, problem: Problem, environments: Environments, on_step: Callable[[Array, Step], None]
) -> list[Episode]:
    """Each environment gives one episode. Taking those that end first would favour the short ones."""
    running = np.ones(environments.count, dtype=bool)
    finished = []
    for _ in range(problem.episode_steps):
        outputs = policy.forward(environments.observations)
        actions = (outputs.argmax(-1) if problem.actions.discrete else outputs.nan_to_num_(0.0, 0.0, 0.0)).cpu().numpy()
        step = environments.step(actions)
        on_step(actions, step._replace(valid=running.copy()))
        finished += [episode for episode in step.episodes if running[episode.environment]]
        running &= ~(step.terminated | step.truncated)
        if not running.any():
            break
    unfinished, returns = np.flatnonzero(running).tolist(), environments.returns
    return finished + [Episode(index, float(returns[index]), problem.episode_steps, False) for index in unfinished]
