"""What the trainer needs of a learning algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Generator, Tensor, nn

from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.vec_env import Step
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.factory import make_model
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.storage.bag_buffer import BagSplit
from thrust_rl_ros.learn.storage.rollout import Rollout

Checkpoint = dict[str, Any]


@dataclass(frozen=True)
class TrainingSetup:
    """What an algorithm is made from. `observation_size` counts the privileged values too."""

    recipe: Recipe
    factory: EnvFactory
    observation_size: int
    group: ProcessGroup
    bags: BagSplit | None = None

    def make_policy(self, output_gain: float, random: Generator) -> Policy:
        """Return an untrained policy of the recipe's shape."""
        shape = self.recipe.network
        model = make_model(self.factory.inputs, self.factory.actions.outputs, shape, output_gain, random)
        return Policy(Normaliser(self.observation_size, shape.normalise), model)


class Algorithm(nn.Module, ABC):
    """A way to improve `policy`. The trainer calls `act` and `after_step` at each step of a rollout, and then `update`.

    `progress` runs from 0 to 1 over the run. Draw all random numbers from `random`, which a checkpoint keeps.
    """

    policy: Policy
    optimiser: Optimiser
    random: Generator

    needs_discrete_actions: ClassVar[bool] = False
    # Whether it can use only those recorded steps whose action has a known probability.
    needs_probabilities: ClassVar[bool] = False
    # Whether several processes can train one policy together.
    is_distributed: ClassVar[bool] = False
    # The policy that a run ends with, for its summary.
    kept_policy: ClassVar[str] = "the best validated policy"

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__()
        self.group = setup.group

    @classmethod
    @abstractmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        """Describe the values that `update` returns."""

    @classmethod
    def memory(cls, recipe: Recipe, inputs: int) -> dict[str, int]:
        """Return at least how many floats it holds besides a rollout and the weights, by the key that decides it."""
        return {
            f"{recipe.algorithm}.batch_size": 2 * recipe.learning.batch_size * (inputs + sum(recipe.network.hidden))
        }

    def act(self, observations: Tensor, progress: float) -> Tensor:
        """Return exploring actions for `observations` (environments, observation size). Autograd is off.

        They are (environments, outputs), or (environments,) indices if discrete. Learning from bags alone needs none.
        """
        raise NotImplementedError

    def after_step(self, step: Step) -> None:
        """Take note of the step that followed `act`."""

    @abstractmethod
    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        """Learn from a rollout, which is None when the run learns from bags alone. Return the values of `metrics`."""

    def state(self) -> tuple[Checkpoint, Checkpoint]:
        """Return what a checkpoint keeps once, and what it keeps for each process."""
        return {"networks": self.state_dict(), "optimiser": self.optimiser.state()}, {"random": self.random.get_state()}

    def restore(self, shared: Checkpoint, own: Checkpoint | None) -> None:
        """Go on from `state`. A process that is new has no state of its own."""
        self.load_state_dict(shared["networks"])
        self.optimiser.restore(shared["optimiser"])
        if own is not None:
            self.random.set_state(own["random"])

    def adopt(self, policy: Policy, others: Mapping[str, Tensor]) -> None:
        """Start from a trained policy. `others` are more entries of an earlier `state_dict`, such as a critic's.

        The policy's scaling and ranges carry over. Its mean and variance are gathered anew.
        """
        self.policy.model.load_state_dict(policy.model.state_dict())
        for name in ("shift", "gain", "low", "high"):
            getattr(self.policy.normaliser, name).copy_(getattr(policy.normaliser, name))
        self.load_state_dict(others, strict=False)

    def forget_episodes(self) -> None:
        """Drop what belongs to the episodes in progress: the environments have begun anew."""

    def held_out_loss(self) -> float:
        """Return what chooses among policies that learnt from bags: the lowest is kept, and of equals the last."""
        return 0.0
