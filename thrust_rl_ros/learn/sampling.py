"""Seeds, and flat samples in minibatches."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor


def derive_seed(seed: int, purpose: str) -> int:
    """Return a seed of its own for each purpose. It has 31 bits, which every environment takes."""
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:4], "big") >> 1


def seeded(seed: int) -> torch.Generator:
    """Return a generator. It is on the CPU, so that a run draws the same numbers on any device."""
    return torch.Generator().manual_seed(seed)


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
