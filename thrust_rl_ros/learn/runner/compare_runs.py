"""Two runs' policies on the same episodes."""

import statistics
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.evaluation import FinalScore, compare, final_score
from thrust_rl_ros.learn.runner.run_folder import RunFolder, read_checkpoint
from thrust_rl_ros.learn.runner.trainer import torch_threads
from thrust_rl_ros.learn.runner.training_state import mean_return
from thrust_rl_ros.learn.runner.warm_start import read_start, with_start_defaults
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.utils.errors import error_context
from thrust_rl_ros.utils.types import OnProgress, unreported


def compare_runs(first: Path, second: Path, seed: int = 0, on_progress: OnProgress = unreported) -> dict[str, Any]:
    """Score the best policy of each run, under its own contract, on the task of the first."""
    recipe, runs, scores = load_recipe(RunFolder(first).recipe), [], list[FinalScore]()
    for folder in (first, second):
        on_progress(len(scores) / 2, folder.name)
        progress = read_checkpoint(RunFolder(folder).checkpoint)["progress"]
        with error_context(f"the policy of {folder}"), torch_threads(1):  # More would spin beside the physics.
            score, unit = _score(recipe, folder, derive_seed(seed, "comparison"))
        scores.append(score)
        figures = {"folder": str(folder), "steps": progress["steps"], "seconds": progress["seconds"]}
        figures |= {"return": mean_return(score.episodes), "error": score.error}
        runs.append(figures | {"terminated": statistics.fmean(episode.terminated for episode in score.episodes)})
    comparison = compare(scores[0].episodes, scores[1].episodes, ends_are_failures=recipe.task is not None)
    result = {key: comparison[key] for key in ("fails_more", "gain", "gain_error")}
    return result | {
        "better": comparison["is_better"],
        "episodes": len(score.episodes),
        "error_unit": unit,
        "runs": runs,
    }


def _score(recipe: Recipe, folder: Path, seed: int) -> tuple[FinalScore, str]:
    alone: dict[str, Any] = {
        "start": str(folder),
        "teacher": None,
        "bags": [],
        "ppo": recipe.ppo.model_copy(update={"mirror": False}),
    }
    recipe = with_start_defaults(recipe.model_copy(update=alone))
    factory = make_env_factory(recipe)
    with closing(HostEnv(factory, 1, torch.device("cpu"), seed)) as probe:
        policy = read_start(recipe, factory, probe.observations.shape[1]).policy
    score = final_score(policy, factory, recipe.validation.test_episodes, seed, lambda: None)
    return score, factory.error_unit
