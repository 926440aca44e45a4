"""The rollout buffer: some steps of many environments, on the training device."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from thrust_rl_ros.learn.envs.vec_env import Step, StepReport, VecEnv
from thrust_rl_ros.learn.seeding import seeded


class Samples(NamedTuple):
    """What PPO learns from. The axes begin with (time, environments) until `flatten`, and then with (samples,)."""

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

    def flatten(self, valid: Tensor) -> "Samples":
        """Merge the first two axes, and keep the steps that `valid` (time, environments) marks."""
        return Samples(*(column.flatten(0, 1) for column in self)).rows(valid.flatten().nonzero()[:, 0])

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
    """Some steps of many environments. Each tensor's axes begin with (time, environments); see Step for the fields."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_observations: Tensor

    @property
    def ends(self) -> Tensor:
        """The steps after which a memory starts from zero."""
        return self.terminated | self.truncated | ~self.valid

    def values(self, value_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Return the value of each step's observation, and that of its successor, both (time, environments)."""
        values = value_of(self.observations)
        next_values = values.roll(-1, dims=0)
        # Where the next row is not the successor, the value is that of the true final observation.
        cut = self.truncated.clone()
        cut[-1] = True
        next_values[cut] = value_of(self.next_observations[cut])
        return values, next_values


@torch.no_grad()
def collect(
    environments: VecEnv,
    act: Callable[[Tensor], Tensor],
    steps: int,
    on_step: Callable[[StepReport], None],
    after_step: Callable[[Step], None] = lambda step: None,
) -> Rollout:
    """Let `act` drive the environments for that many steps."""
    rows = []
    for _ in range(steps):
        observations = environments.observations
        with torch.inference_mode():  # It is quicker, but would restrict an environment that uses torch itself.
            actions = act(observations)
        step = environments.step(actions)
        on_step(step.report)
        after_step(step)
        ends = (step.terminated, step.truncated)
        rows.append(Rollout(observations, actions, step.rewards, *ends, step.valid, step.next_observations))
    return Rollout(*map(torch.stack, zip(*rows, strict=True)))


def sequence_batches(valid: Tensor, batch_size: int, random: torch.Generator) -> list[Tensor]:
    """Shuffle the environments of a rollout (time, environments) into minibatches of about that many steps."""
    time, environments = valid.shape
    order = torch.randperm(environments, generator=random).to(valid.device)
    return list(torch.split(order, max(1, batch_size // time)))
