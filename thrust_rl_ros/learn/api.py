"""Training from Python, and the result that the command prints."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.utils.errors import explaining_missing_extras
from thrust_rl_ros.utils.files import expand_path

with explaining_missing_extras():
    from thrust_rl_ros.learn.runner.evaluation import verdict
    from thrust_rl_ros.learn.runner.trainer import Trainer, open_trainer


def train(
    recipe: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    out: str | os.PathLike[str],
    metrics: Iterable[Metric] = (),
) -> dict[str, Any]:
    """Do what `thrust-rl train RECIPE [key=value ...] --out DIR` does, and return what its --json prints.

    Raises ValueError for bad input.
    """
    with (
        explaining_missing_extras(),
        open_trainer(load_recipe(recipe, overrides), expand_path(out), metrics) as trainer,
    ):
        trainer.train()
    return result_of(trainer)


def result_of(trainer: Trainer) -> dict[str, Any]:
    """Return the facts of a run that has finished or stopped."""
    progress = asdict(trainer.run.progress)
    for name in ("validations", "worse_validations", "cloned", "least_held_out_loss"):
        del progress[name]
    return progress | {
        "policy": None if progress["best_step"] is None else str(trainer.folder.policy),
        "candidate": str(trainer.folder.candidate) if trainer.folder.candidate.exists() else None,
        "animation": str(trainer.folder.animation) if trainer.folder.animation.exists() else None,
        "test_error_unit": trainer.factory.error_unit or None,
        "test_episodes": trainer.recipe.validation.test_episodes,
        "skipped_updates": trainer.run.learner.optimiser.skipped,
        "device": trainer.group.device.type,
        "notes": trainer.remarks,
    }


def summary_of(trainer: Trainer) -> list[str]:
    """Return the same in lines of words."""
    progress = trainer.run.progress
    if not progress.finished:
        return [f"Stopped at step {progress.steps}, with a checkpoint. The same command goes on from there."]
    score = "that is not finite"
    if progress.test_return is not None:
        score = f"of {progress.test_return:.1f} (deviation {progress.test_return_std:.1f})"
    recipe = trainer.recipe
    kept = f"{trainer.run.learner.kept_policy}, from step {progress.best_step}"
    if progress.is_no_better:
        kept = f"the start, and the new policy is {trainer.folder.candidate}"
    lines = [
        f"Trained for {progress.steps} steps. {trainer.folder.policy} is {kept}.",
        f"On {recipe.validation.test_episodes} other{' simulated' * bool(recipe.bags)} episodes, "
        f"policy.onnx has a mean return {score}, and {progress.test_terminated:.1%} ended before the time limit.",
    ]
    if progress.test_error is not None:
        lines.append(f"Its mean error from a command is {progress.test_error:.3f} {trainer.factory.error_unit}.")
    if trainer.folder.animation.exists():
        lines.append(f"{trainer.folder.animation} shows it.")
    compared = progress.comparison and verdict(progress.comparison, recipe.bag_share > 0)
    return [line for line in (*lines, compared, trainer.run.safeguards.warning) if line]
