"""All that a training run is, and so all that its checkpoint holds."""

import copy
import itertools
import math
import statistics
from dataclasses import asdict, dataclass
from typing import Any

import psutil
import torch

from thrust_rl_ros.errors import InputError
from thrust_rl_ros.learn.dqn import Dqn
from thrust_rl_ros.learn.environments import Episode
from thrust_rl_ros.learn.ppo import Ppo
from thrust_rl_ros.learn.problem import Problem
from thrust_rl_ros.learn.ranks import Ranks
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.resumable import training_environments
from thrust_rl_ros.learn.sampling import derive_seed


@dataclass
class Progress:
    """How far a run has come. The test figures are there once it has finished."""

    steps: int = 0
    seconds: float = 0.0
    validations: int = 0
    worse_validations: int = 0
    best_step: int | None = None
    validation_return: float | None = None
    finished: bool = False
    test_return: float | None = None
    test_return_std: float | None = None
    test_terminated: float | None = None

    def note_test(self, episodes: list[Episode]) -> None:
        """Finish with the score of these episodes."""
        self.finished = True
        self.test_terminated = statistics.fmean(episode.terminated for episode in episodes)
        if math.isfinite(mean := mean_return(episodes)):
            self.test_return, self.test_return_std = mean, statistics.pstdev(each.total_reward for each in episodes)


def mean_return(episodes: list[Episode]) -> float:
    """Return the mean of the summed rewards."""
    return sum(episode.total_reward for episode in episodes) / len(episodes)


class Run:
    """The learner, its environments, the best policy so far, and the curves' points."""

    def __init__(self, recipe: Recipe, problem: Problem, ranks: Ranks) -> None:
        if ranks.count > 1 and recipe.algorithm != "ppo":
            raise InputError("only PPO spreads over processes. Run DQN without torchrun.")
        _require_memory(recipe, problem, ranks.device)
        self._recipe, self._problem, self._ranks = recipe, problem, ranks
        seed = derive_seed(recipe.seed, f"training {ranks.rank}")
        self.environments = training_environments(problem, recipe.num_envs, ranks.device, seed)
        kind = Ppo if recipe.algorithm == "ppo" else Dqn
        self.learner = kind(recipe, problem, self.environments.observations.shape[1], ranks)
        self.best = copy.deepcopy(self.learner.policy)
        self.progress = Progress()
        self.points: dict[str, list[tuple[int, float]]] = {}

    def note_validation(self, score: float) -> bool:
        """Keep the policy if it is the best so far, and return whether it is. Of equals, the later has learnt more."""
        progress = self.progress
        is_best = math.isfinite(score) and (progress.validation_return is None or score >= progress.validation_return)
        progress.worse_validations = 0 if is_best else progress.worse_validations + 1
        if is_best:
            progress.best_step, progress.validation_return = progress.steps, score
            self.best.load_state_dict(self.learner.policy.state_dict())
        return is_best

    def state(self) -> dict[str, Any]:
        """Return the checkpoint. Every rank must call this."""
        own = {"learner": self.learner.own_state(), "environments": self.environments.state()}
        return {
            "recipe": self._recipe.as_stored(),
            "robot_digest": self._problem.digest,
            "progress": asdict(self.progress),
            "learner": self.learner.shared_state(),
            "best": self.best.state_dict(),
            "points": self.points,
            "ranks": self._ranks.gather(own),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go on from a checkpoint. Return whether the episodes go on too, or had to begin anew."""
        rank = self._ranks.rank
        own = state["ranks"][rank] if rank < len(state["ranks"]) else None
        self.progress, self.points = Progress(**state["progress"]), state["points"]
        self.best.load_state_dict(state["best"])
        self.learner.restore(state["learner"], own and own["learner"])
        if self.progress.finished or (own is not None and self.environments.restore(own["environments"])):
            return True
        self.environments.reset(derive_seed(self._recipe.seed, f"training {rank} from {self.progress.steps}"))
        if isinstance(self.learner, Dqn):
            self.learner.forget_episodes()
        return False


def _require_memory(recipe: Recipe, problem: Problem, device: torch.device) -> None:
    """Refuse sizes that cannot fit, before the kernel ends the process without a word. The estimate is low."""
    widths = [problem.inputs, *recipe.network.hidden]
    rows = recipe.num_envs * recipe.learning.rollout_steps
    batch = min(rows, recipe.ppo.batch_size) if recipe.algorithm == "ppo" else recipe.dqn.batch_size
    floats = {
        f"num_envs or {recipe.algorithm}.rollout_steps": rows * (4 * problem.inputs + 8),
        "network.hidden": 4 * sum(before * after for before, after in itertools.pairwise(widths)),
        f"{recipe.algorithm}.batch_size": 2 * batch * sum(widths),
        "dqn.capacity": min(recipe.dqn.capacity, recipe.steps) * (2 * problem.inputs + 4) * (recipe.algorithm == "dqn"),
    }
    needed = 4 * sum(floats.values())
    there = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > there:
        raise InputError(
            f"this run needs over {needed / 1e9:.0f} GB, and the {device.type} has {there / 1e9:.0f} GB. "
            f"Lower {max(floats, key=floats.__getitem__)}."
        )
