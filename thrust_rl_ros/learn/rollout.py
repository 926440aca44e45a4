"""The rollout buffer: some steps of many environments, on the training device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.learn.environments import Environments, Step
from thrust_rl_ros.learn.losses import generalised_advantages
from thrust_rl_ros.learn.sampling import Samples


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
    environments: Environments, act: Callable[[Tensor], Tensor], steps: int, on_step: Callable[[Array, Step], None]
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
