"""The rollout buffer: some steps of many environments, on the training device."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_ros.learn.envs.vec_env import Step, VecEnv
from thrust_rl_ros.learn.losses import generalised_advantages
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.utils.types import Array


class Samples(NamedTuple):
    """What PPO learns from, one row for each sample. A minibatch is the same, with fewer rows."""

    observations: Tensor
    actions: Tensor
    old_log_probabilities: Tensor
    old_values: Tensor
    advantages: Tensor
    returns: Tensor

    @property
    def size(self) -> int:
        """The number of samples."""
        return len(self.returns)

    def rows(self, indices: Tensor) -> "Samples":
        """Return the samples at these indices."""
        indices = indices.to(self.returns.device)
        return Samples(*(column.index_select(0, indices) for column in self))

    def minibatches(self, batch_size: int, seed: int | None = None) -> Iterator["Samples"]:
        """Yield every sample once: shuffled by `seed`, or in order without one. The last batch may be short."""
        if batch_size < 1:
            raise ValueError("batch_size must be at least 1.")
        ordered = self if seed is None else self.rows(torch.randperm(self.size, generator=seeded(seed)))
        for start in range(0, self.size, batch_size):
            yield Samples(*(column[start : start + batch_size] for column in ordered))

    def split(self, validation_share: float, seed: int) -> tuple["Samples", "Samples"]:
        """Return a training and a validation part. The same seed gives the same parts."""
        if not 0 <= validation_share <= 1:
            raise ValueError("validation_share must lie between 0 and 1.")
        order, held = torch.randperm(self.size, generator=seeded(seed)), int(self.size * validation_share + 1e-9)
        return self.rows(order[held:].sort().values), self.rows(order[:held].sort().values)


class Rollout(NamedTuple):
    """Every tensor's axes begin with time and environment. The fields mean what they do in a Step."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_observations: Tensor

    def values(self, value_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value of each step's observation, and that of its successor."""
        values = value_of(self.observations)
        next_values = values.roll(-1, dims=0)
        # Where the next row is not the successor, the value is that of the true final observation.
        cut = self.truncated.clone()
        cut[-1] = True
        next_values[cut] = value_of(self.next_observations[cut])
        return values, next_values

    def samples(
        self,
        value_of: Callable[[Tensor], Tensor],
        log_probability_of: Callable[[Tensor, Tensor], Tensor],
        gamma: float,
        lam: float,
    ) -> Samples:
        """Estimate advantages, and flatten the valid steps.

        Values and probabilities are worked out here, in one batch, by the networks that acted.
        """
        values, next_values = self.values(value_of)
        advantages = generalised_advantages(
            self.rewards, values, next_values, self.terminated, self.truncated, gamma, lam
        )
        log_probabilities = log_probability_of(self.observations, self.actions)
        columns = (self.observations, self.actions, log_probabilities, values, advantages, advantages + values)
        return Samples(*(column.flatten(0, 1) for column in columns)).rows(self.valid.flatten().nonzero()[:, 0])


@torch.no_grad()
def collect(
    environments: VecEnv, act: Callable[[Tensor], Tensor], steps: int, on_step: Callable[[Array, Step], None]
) -> Rollout:
    """Let `act` drive the environments."""
    observations, actions, results = [], [], []
    for _ in range(steps):
        observations.append(environments.observations)
        with torch.inference_mode():  # It is quicker, but would restrict an environment that uses torch itself.
            actions.append(act(observations[-1]))
        taken = actions[-1].cpu().numpy()
        results.append(environments.step(taken))
        on_step(taken, results[-1])

    def uploaded(field: str) -> Tensor:
        return torch.from_numpy(np.array([getattr(step, field) for step in results])).to(observations[0].device)

    return Rollout(
        torch.stack(observations),
        torch.stack(actions),
        uploaded("rewards").float(),
        uploaded("terminated"),
        uploaded("truncated"),
        uploaded("valid"),
        torch.stack([step.next_observations for step in results]),
    )
