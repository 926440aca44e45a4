"""All that a training run is, and so all that its checkpoint holds."""

import copy
import math
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import psutil
import torch

from thrust_rl_ros.learn.algorithms.base import Algorithm, TrainingSetup
from thrust_rl_ros.learn.algorithms.bc import BehaviourCloning
from thrust_rl_ros.learn.algorithms.registry import algorithm_for
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.device_env import training_environments
from thrust_rl_ros.learn.envs.factory import EnvFactory, environment_context
from thrust_rl_ros.learn.envs.vec_env import Episode
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.mlp import mlp_weights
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
    test_error: float | None = None
    comparison: dict[str, Any] | None = None
    cloned: bool = False
    least_held_out_loss: float | None = None

    @property
    def is_no_better(self) -> bool:
        """Whether the run has finished, and failed to beat its start."""
        return self.comparison is not None and not self.comparison["is_better"]

    def note_test(self, episodes: list[Episode], error: float | None) -> None:
        """Finish with the score of these episodes."""
        self.finished, self.test_error = True, error
        self.test_terminated = statistics.fmean(episode.terminated for episode in episodes)
        if math.isfinite(mean := mean_return(episodes)):
            self.test_return, self.test_return_std = mean, statistics.pstdev(each.total_reward for each in episodes)


def mean_return(episodes: list[Episode]) -> float:
    """Return the mean of the summed rewards."""
    return sum(episode.total_reward for episode in episodes) / len(episodes)


class TrainingState:
    """The learner, its environments and bags, the best policy so far, and the curves' points.

    `digest` changes with the robot's files, the recipe's code, the bags, the start and the teacher.
    """

    def __init__(self, recipe: Recipe, factory: EnvFactory, group: ProcessGroup) -> None:
        algorithm = algorithm_for(recipe)
        _require_fit(algorithm, recipe, factory, group)
        _require_memory(algorithm, recipe, factory.inputs, group.device)
        self.recipe, self._group = recipe, group
        seed = derive_seed(recipe.seed, f"training {group.rank}")
        self.environments = training_environments(factory, recipe.num_envs, group.device, seed)
        width = self.environments.observations.shape[1]
        self.start = read_start(recipe, factory, width) if recipe.start else None
        self.safeguards = Safeguards(factory.tables.spec, [], [])
        if self.start and recipe.task:
            self.safeguards = keep_safeguards(factory.tables.spec, self.start.spec, recipe.task.policy)
        self.bags = None
        if recipe.bags:
            self.bags = open_bags(recipe, factory, width, group.device, algorithm.needs_probabilities)
        self.digest = " ".join(part.digest for part in (factory, self.bags, self.start) if part)
        self._setup = TrainingSetup(recipe, factory, width, group, self.bags)
        self.learner = algorithm(self._setup)
        if self.start or recipe.clones_first:
            # Another scaling of its inputs would make it another policy.
            self.learner.policy.normaliser.frozen = factory.inputs
        if self.start:
            self.learner.adopt(self.start.policy.to(group.device), self.start.others)
        self.best = copy.deepcopy(self.learner.policy)
        self.progress = Progress()
        self.points: dict[str, list[tuple[int, float]]] = {}

    def metrics(self) -> list[Metric]:
        """Describe the values that the run's updates give."""
        recipe = self.recipe
        return self.learner.metrics(recipe) + (BehaviourCloning.metrics(recipe) if recipe.clones_first else [])

    def clone(self, on_update: Callable[[dict[str, float]], None]) -> None:
        """Make the policy a clone of the bags. If `on_update` raises, the run stays as it was."""
        recipe = self.recipe
        cloning = BehaviourCloning(self._setup)
        rounds = math.ceil(recipe.from_bags.cloning_steps / (recipe.num_envs * recipe.bc.rollout_steps))
        for number in range(rounds):
            on_update(cloning.update(None, number / rounds))
        self.learner.adopt(cloning.policy, {})
        self.progress.cloned = True

    def note_validation(self, score: float) -> bool:
        """Keep the policy if it is the best so far, and return whether it is. Of equals, the later has learnt more.

        The simulator does not judge what was learnt from a robot's bags. There the last policy is kept, or the clone
        that is closest to the held-out episodes.
        """
        progress = self.progress
        is_best = math.isfinite(score) and (progress.validation_return is None or score >= progress.validation_return)
        if self.recipe.bag_share:
            loss = self.learner.held_out_loss()
            is_best = math.isfinite(score) and (
                progress.least_held_out_loss is None or loss <= progress.least_held_out_loss
            )
            progress.least_held_out_loss = loss if is_best else progress.least_held_out_loss
        progress.worse_validations = 0 if is_best else progress.worse_validations + 1
        if is_best:
            progress.best_step, progress.validation_return = progress.steps, score
            self.best.load_state_dict(self.learner.policy.state_dict())
        return is_best

    def keep_start(self) -> None:
        """Make the start the best policy, so that a run that goes on from this one does not get a worse."""
        assert self.start is not None
        self.best.model.load_state_dict(self.start.policy.model.state_dict())  # Both scale their inputs alike.
        self.progress.best_step, self.progress.validation_return = 0, None

    def state(self) -> dict[str, Any]:
        """Return the checkpoint. Every rank must call this."""
        shared, own = self.learner.state()
        return {
            "recipe": self.recipe.as_stored(),
            "contract": self.safeguards.spec.model_dump(mode="json"),
            "robot_digest": self.digest,
            "asset_digest": self._setup.factory.asset_digest,
            "progress": asdict(self.progress),
            "learner": shared,
            "best": self.best.state_dict(),
            "points": self.points,
            "ranks": self._group.gather({"learner": own, "environments": self.environments.state()}),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go on from a checkpoint. Return whether the episodes go on too, or had to begin anew."""
        rank = self._group.rank
        own = state["ranks"][rank] if rank < len(state["ranks"]) else None
        self.progress, self.points = Progress(**state["progress"]), state["points"]
        self.best.load_state_dict(state["best"])
        self.learner.restore(state["learner"], own and own["learner"])
        if self.progress.finished or (own is not None and self.environments.restore(own["environments"])):
            return True
        self.environments.reset(derive_seed(self.recipe.seed, f"training {rank} from {self.progress.steps}"))
        self.learner.forget_episodes()
        return False


def _require_fit(algorithm: type[Algorithm], recipe: Recipe, factory: EnvFactory, group: ProcessGroup) -> None:
    name = recipe.algorithm.upper()
    if algorithm.needs_discrete_actions and not factory.actions.discrete:
        remedy = "give policy.action.table" if recipe.task else "choose another environment"
        with environment_context(recipe):
            raise InputError(f"its actions are continuous, and {name} needs discrete ones. Use PPO, or {remedy}.")
    if group.count > 1 and (recipe.bags or not algorithm.is_distributed):
        what = "a run with bags" if recipe.bags else name
        raise InputError(f"only PPO in a simulator spreads over processes. Run {what} without torchrun.")


def _require_memory(algorithm: type[Algorithm], recipe: Recipe, inputs: int, device: torch.device) -> None:
    """Refuse sizes that cannot fit, before the kernel ends the process without a word. The estimate is low."""
    rows = recipe.num_envs * recipe.learning.rollout_steps
    floats = {
        f"num_envs or {recipe.algorithm}.rollout_steps": rows * (4 * inputs + 8),
        "network.hidden": 4 * mlp_weights(inputs, recipe.network),
        **algorithm.memory(recipe, inputs),
    }
    needed = 4 * sum(floats.values())
    there = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > there:
        raise InputError(
            f"this run needs over {needed / 1e9:.0f} GB, and the {device.type} has {there / 1e9:.0f} GB. "
            f"Lower {max(floats, key=floats.__getitem__)}."
        )
