"""Our side of a race between learners: the trainer of `thrust-rl train`, with its metrics, curves and guards."""

import math
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from torch import nn

from thrust_rl_ros.bench.training.race import TimedTurn, require_steps
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.runner.trainer import open_trainer

# Steps spent on resets do not fill our replay, so it takes somewhat more of them to end DQN's warm-up.
_WARM_UP_MARGIN = 1.25


class _TimedEnoughError(Exception):
    """Leaves the trainer before it validates and saves."""


def rollout_size(recipe: Recipe) -> int:
    """Return the steps between two updates."""
    return recipe.num_envs * recipe.learning.rollout_steps


def untimed_steps(recipe: Recipe) -> int:
    """Return the steps of the start-up, which lasts until either side has made its first update."""
    warm_up = _WARM_UP_MARGIN * getattr(recipe.learning, "warm_up", 0)
    return (1 + int(warm_up // rollout_size(recipe))) * rollout_size(recipe)


def sized_for(recipe: Recipe, timed_steps: int) -> Recipe:
    """Return the recipe with just enough whole rollouts, and no validation before the last of them."""
    require_steps(timed_steps)
    steps = untimed_steps(recipe) + math.ceil(timed_steps / rollout_size(recipe)) * rollout_size(recipe)
    return recipe.model_copy(update={"steps": steps, "validation": recipe.validation.model_copy(update={"times": 1})})


def learning_work(steps: int, gradient_steps: int, parameters: Iterable[nn.Parameter]) -> dict[str, int]:
    """Return what two learners must have in common."""
    return {"steps": steps, "gradient_steps": gradient_steps, "parameters": sum(each.numel() for each in parameters)}


def time_trainer(recipe: Recipe) -> TimedTurn:
    """Train by a recipe from `sized_for`. A step that an environment spends on a reset is not a useful one."""
    readings = []
    with tempfile.TemporaryDirectory() as folder, open_trainer(recipe, Path(folder)) as trainer:
        progress, learner = trainer.run.progress, trainer.run.learner
        first = untimed_steps(recipe)

        def on_update() -> None:
            if progress.steps in (first, recipe.steps):
                learnt_from = int(learner.policy.normaliser.count)
                readings.append((time.process_time(), learnt_from, progress.steps, learner.optimiser.taken))
            if progress.steps >= recipe.steps:
                raise _TimedEnoughError

        with suppress(_TimedEnoughError):
            trainer.train(on_update)
    seconds, useful_steps, steps, gradient_steps = (last - first for first, last in zip(*readings, strict=True))
    trained = [each for each in learner.parameters() if each.requires_grad]
    return TimedTurn(seconds, useful_steps, learning_work(steps, gradient_steps, trained))
