"""What the two learning libraries share as baselines: their set-up of torch, and how they are timed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributions import Distribution

from thrust_rl_ros.bench.training.own_trainer import learning_work, untimed_steps
from thrust_rl_ros.bench.training.race import TimedTurn
from thrust_rl_ros.learn.algorithms.optimiser import ADAM_EPSILON
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.runner.trainer import torch_threads

# Neither library fuses Adam by default. We do, so they get it too.
ADAM_OPTIONS: dict[str, Any] = {"eps": ADAM_EPSILON, "fused": True}


@contextmanager
def torch_as_ours(recipe: Recipe) -> Iterator[None]:
    """Use the recipe's threads and seed, and spare the peer torch's checks of every distribution's arguments."""
    Distribution.set_default_validate_args(False)
    try:
        with torch_threads(recipe.threads), torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            yield
    finally:
        Distribution.set_default_validate_args(__debug__)


def time_peer(recipe: Recipe, learn: Callable[[int], int], adam: torch.optim.Optimizer) -> TimedTurn:
    """`learn` trains for that many more steps, and returns how many its environments have made in all."""
    parameters = [each for group in adam.param_groups for each in group["params"] if each.requires_grad]

    def read_after(steps: int) -> tuple[Any, ...]:
        made = learn(steps)
        return time.process_time(), made, int(adam.state[parameters[0]]["step"])

    readings = read_after(untimed_steps(recipe)), read_after(recipe.steps - untimed_steps(recipe))
    seconds, steps, gradient_steps = (last - first for first, last in zip(*readings, strict=True))
    return TimedTurn(seconds, steps, learning_work(steps, gradient_steps, parameters))
