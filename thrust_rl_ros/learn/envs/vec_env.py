"""Many environments as the algorithms see them: tensors on the training device, in and out."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from thrust_rl_ros.utils.types import Array


class Episode(NamedTuple):
    """A finished episode. It `terminated` if it ended by itself, and not at a time limit."""

    environment: int
    total_reward: float
    length: int
    terminated: bool


class StepReport(NamedTuple):
    """A step as the metrics read it, on the host. Each array has a row for each environment."""

    actions: Array
    rewards: Array
    valid: Array
    info: dict[str, Any]
    episodes: list[Episode]


class Step(NamedTuple):
    """One step of every environment. The first four tensors are (environments,).

    `next_observations` (environments, observation size) are the true successors, even where a new episode has begun.
    A step is not `valid` if the environment spent it on a reset.
    """

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_observations: Tensor
    report: StepReport

    @property
    def ends(self) -> Tensor:
        """The environments whose next observation has no past."""
        return self.terminated | self.truncated | ~self.valid


class VecEnv(ABC):
    """A batch of `count` environments that step together, and restart by themselves.

    `observations` (environments, observation size) is what to act on next: the history of frames, then the privileged
    values if there are any. `returns` (environments,) sums the rewards of the episodes in progress.
    """

    count: int
    observations: Tensor
    returns: Array

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Begin new episodes everywhere."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step:
        """Take the network's actions: (environments, outputs), or (environments,) indices if they are discrete."""

    @abstractmethod
    def close(self) -> None:
        """Free the environments."""
