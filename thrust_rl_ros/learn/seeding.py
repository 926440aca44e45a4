"""A seed of its own for each random choice of a run."""

import hashlib

import torch


def derive_seed(seed: int, purpose: str) -> int:
    """Return a seed of its own for each purpose. It has 31 bits, which every environment takes."""
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:4], "big") >> 1


def seeded(seed: int) -> torch.Generator:
    """Return a generator. It is on the CPU, so that a run draws the same numbers on any device."""
    return torch.Generator().manual_seed(seed)
