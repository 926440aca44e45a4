"""How soon `quadruped_ppo` reaches the validation return of the learner's settings that it had in 0.1.0."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.trainer import open_trainer

TARGET = 0.5
# The task is today's on both sides, since returns under other rewards cannot be compared.
_BASELINE = (
    *("steps=6000000", "num_envs=256", "network={hidden: [128, 128], activation: elu}"),
    "ppo={rollout_steps: 24, batch_size: 1536, epochs: 3, learning_rate: 1e-3, schedule: linear, discount: 0.98, "
    "entropy_weight: 0.003, initial_std: 0.6, mirror: true}",
)
_VALIDATION = "validation={times: 12, episodes: 256, test_episodes: 1}"


def bench_trot(seed: int, share: float, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Train one side after the other, for that `share` of its steps. The ratio is None if ours never gets there."""
    curves = {}
    for done, (side, changes) in enumerate({"baseline": _BASELINE, "ours": ()}.items()):
        recipe = load_recipe("quadruped_ppo", [*changes, _VALIDATION, f"seed={seed}"])
        recipe = recipe.model_copy(update={"steps": math.ceil(share * recipe.steps)})
        curves[side] = _best_returns(recipe, partial(lambda done, part: on_progress((done + part) / 2), done))
    return time_to_the_same_return(**curves) | {"target": TARGET, "curves": curves}


def time_to_the_same_return(baseline: dict[float, float], ours: dict[float, float]) -> dict[str, Any]:
    """Compare two curves, each of which has the seconds at which a return was first reached."""
    goal = max(baseline)
    seconds = min((seconds for reached, seconds in ours.items() if reached >= goal), default=None)
    result = {"return": goal, "baseline_seconds": baseline[goal], "our_return": max(ours), "our_seconds": seconds}
    return result | {"ratio": None if seconds is None else seconds / baseline[goal]}


def _best_returns(recipe: Recipe, on_progress: Callable[[float], None]) -> dict[float, float]:
    """Return when each best validation came, in seconds of rollouts and updates."""
    curve: dict[float, float] = {}
    with tempfile.TemporaryDirectory() as folder, open_trainer(recipe, Path(folder)) as trainer:
        progress = trainer.run.progress

        def note() -> None:
            if progress.validation_return is not None:  # It is called after each validation, too.
                curve.setdefault(progress.validation_return, progress.seconds)
            on_progress(min(progress.steps / recipe.steps, 1.0))

        trainer.train(note)
    return curve
