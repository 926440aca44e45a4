"""All that a training run is, and so all that its checkpoint holds."""

import copy
import itertools
import math
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import psutil
import torch

from thrust_rl_ros.learn.algorithms.bc import BehaviourCloning
from thrust_rl_ros.learn.algorithms.dqn import Dqn
from thrust_rl_ros.learn.algorithms.offline_dqn import OfflineDqn
from thrust_rl_ros.learn.algorithms.offline_ppo import OfflinePpo
from thrust_rl_ros.learn.algorithms.ppo import Ppo
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.vec_env import Episode, training_environments
from thrust_rl_ros.learn.models.mlp import Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.runner.warm_start import Safeguards, keep_safeguards, read_start
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.learn.storage.bag_buffer import open_bags
from thrust_rl_ros.utils.errors import InputError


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
    comparison: dict[str, Any] | None = None
    cloned: bool = False
    least_held_out_loss: float | None = None

    def note_test(self, episodes: list[Episode]) -> None:
        """Finish with the score of these episodes."""
        self.finished = True
        self.test_terminated = statistics.fmean(episode.terminated for episode in episodes)
        if math.isfinite(mean := mean_return(episodes)):
            self.test_return, self.test_return_std = mean, statistics.pstdev(each.total_reward for each in episodes)


def mean_return(episodes: list[Episode]) -> float:
    """Return the mean of the summed rewards."""
    return sum(episode.total_reward for episode in episodes) / len(episodes)


class TrainingState:
    """The learner, its environments and bags, the best policy so far, and the curves' points.

    `digest` changes with the robot's files, the bags and the start.
    """

    def __init__(self, recipe: Recipe, problem: EnvFactory, ranks: ProcessGroup) -> None:
        if ranks.count > 1 and (recipe.algorithm != "ppo" or recipe.bags):
            what = "a run with bags" if recipe.bags else "DQN"
            raise InputError(f"only PPO in a simulator spreads over processes. Run {what} without torchrun.")
        _require_memory(recipe, problem, ranks.device)
        self._recipe, self._problem, self._ranks = recipe, problem, ranks
        seed = derive_seed(recipe.seed, f"training {ranks.rank}")
        self.environments = training_environments(problem, recipe.num_envs, ranks.device, seed)
        self._width = width = self.environments.observations.shape[1]
        self.start = read_start(recipe, problem, width) if recipe.start else None
        self.safeguards = Safeguards(problem.tables.spec, [], [])
        if self.start and recipe.task:
            self.safeguards = keep_safeguards(problem.tables.spec, self.start.spec, recipe.task.policy)
        self.logs = open_bags(recipe, problem, width, ranks.device) if recipe.bags else None
        self.digest = " ".join(part.digest for part in (problem, self.logs, self.start) if part)
        self.learner = self._make_learner()
        if self.start or recipe.clones_first:
            # Another scaling of its inputs would make it another policy.
            self.learner.policy.normaliser.frozen = problem.inputs
        if self.start:
            self._adopt(self.start.policy.to(ranks.device))
            self.learner.load_state_dict(self.start.rest, strict=False)
        self.best = copy.deepcopy(self.learner.policy)
        self.progress = Progress()
        self.points: dict[str, list[tuple[int, float]]] = {}

    def clone(self, on_update: Callable[[dict[str, float]], None]) -> None:
        """Make the policy a clone of the bags. If `on_update` raises, the run stays as it was."""
        assert self.logs is not None
        recipe = self._recipe
        cloning = BehaviourCloning(recipe, self._problem, self._width, self._ranks, self.logs)
        rounds = math.ceil(recipe.from_bags.cloning_steps / (recipe.num_envs * recipe.bc.rollout_steps))
        for number in range(rounds):
            on_update(cloning.learn(None, number / rounds))
        self._adopt(cloning.policy)
        self.progress.cloned = True

    def note_validation(self, score: float) -> bool:
        """Keep the policy if it is the best so far, and return whether it is. Of equals, the later has learnt more.

        The simulator does not judge what was learnt from a robot's bags. There the last policy is kept, or the clone
        that is closest to the held-out episodes.
        """
        progress = self.progress
        is_best = math.isfinite(score) and (progress.validation_return is None or score >= progress.validation_return)
        if self._recipe.bag_share:
            loss = self.learner.held_out_loss() if isinstance(self.learner, BehaviourCloning) else 0.0
            is_best = math.isfinite(score) and (
                progress.least_held_out_loss is None or loss <= progress.least_held_out_loss
            )
            progress.least_held_out_loss = loss if is_best else progress.least_held_out_loss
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
            "contract": self.safeguards.spec.model_dump(mode="json"),
            "robot_digest": self.digest,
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

    def _make_learner(self) -> Ppo | Dqn | BehaviourCloning:
        recipe = self._recipe
        common = (recipe, self._problem, self._width, self._ranks)
        if self.logs is None or not recipe.bag_share:
            return Ppo(*common) if recipe.algorithm == "ppo" else Dqn(*common)
        if recipe.algorithm == "bc":
            return BehaviourCloning(*common, self.logs)
        return OfflinePpo(*common, self.logs) if recipe.algorithm == "ppo" else OfflineDqn(*common, self.logs)

    def _adopt(self, policy: Policy) -> None:
        """Its scaling and its ranges carry over. The statistics are gathered anew."""
        own = self.learner.policy
        own.perceptron.load_state_dict(policy.perceptron.state_dict())
        for name in ("shift", "gain", "low", "high"):
            getattr(own.normaliser, name).copy_(getattr(policy.normaliser, name))
        if isinstance(self.learner, Dqn):
            self.learner.target.load_state_dict(policy.perceptron.state_dict())
        if isinstance(self.learner, OfflinePpo):
            self.learner.check_start(is_a_clone=self.start is None)


def _require_memory(recipe: Recipe, problem: EnvFactory, device: torch.device) -> None:
    """Refuse sizes that cannot fit, before the kernel ends the process without a word. The estimate is low."""
    widths = [problem.inputs, *recipe.network.hidden]
    rows = recipe.num_envs * recipe.learning.rollout_steps
    batch = min(rows, recipe.ppo.batch_size) if recipe.algorithm == "ppo" else recipe.learning.batch_size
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
