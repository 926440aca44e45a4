"""DQN's memory: n-step transitions, replayed uniformly or by priority."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thrust_rl_ros.learn.storage.rollout import Rollout

_SMALLEST_ERROR = 1e-6


class Transitions(NamedTuple):
    """N-step transitions, one in each row.

    `rewards` are discounted sums over some steps, and `discounts` is gamma to the power of their number.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    done: Tensor
    discounts: Tensor
    next_observations: Tensor


def n_step_transitions(rollout: Rollout, n: int, gamma: float) -> Transitions:
    """Return a transition for each valid step but the last n - 1. None reaches past the end of its episode."""
    steps = max(0, len(rollout.rewards) - n + 1)
    rewards, done, successors = rollout.rewards[:steps], rollout.terminated[:steps], rollout.next_observations[:steps]
    discounts, ended = torch.full_like(rewards, gamma), rollout.terminated | rollout.truncated
    going = ~ended[:steps]
    for ahead in range(1, n):
        later = slice(ahead, ahead + steps)
        rewards = torch.where(going, rewards + discounts * rollout.rewards[later], rewards)
        done = torch.where(going, rollout.terminated[later], done)
        successors = torch.where(going[..., None], rollout.next_observations[later], successors)
        discounts = torch.where(going, discounts * gamma, discounts)
        going = going & ~ended[later]
    columns = (rollout.observations[:steps], rollout.actions[:steps], rewards, done, discounts, successors)
    return Transitions(*(column[rollout.valid[:steps]] for column in columns))


class UniformReplay:
    """A ring of the newest transitions."""

    def __init__(self, capacity: int, observation_size: int, device: torch.device) -> None:
        self.capacity, self.size = capacity, 0
        self._next, self._device = 0, device
        wide, flat = (capacity, observation_size), (capacity,)
        layout = [(wide, None), (flat, torch.int64), (flat, None), (flat, torch.bool), (flat, None), (wide, None)]
        self._columns = Transitions(*(torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layout))

    def add(self, transitions: Transitions) -> int:
        """Store transitions, and return how many were left out because they are not finite."""
        finite = (
            transitions.observations.sum(1) + transitions.next_observations.sum(1) + transitions.rewards
        ).isfinite()
        kept = finite.nonzero()[:, 0]
        newest = kept[-self.capacity :]
        slots = (self._next + torch.arange(len(newest), device=self._device)) % self.capacity
        for column, values in zip(self._columns, transitions, strict=True):
            column[slots] = values[newest]
        self._next, self.size = (self._next + len(newest)) % self.capacity, min(self.size + len(newest), self.capacity)
        self._on_added(slots)
        return len(finite) - len(kept)

    def sample(self, count: int, random: torch.Generator, beta: float) -> tuple[Transitions, Tensor, Tensor | None]:
        """Draw with replacement. Return the transitions, their slots, and their importance weights if any."""
        slots, weights = self._draw(count, random, beta)
        return Transitions(*(column.index_select(0, slots) for column in self._columns)), slots, weights

    def report_errors(self, slots: Tensor, errors: Tensor) -> None:
        """Learn how wrong the network was about some transitions."""

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        # A copy, because torch would save all the storage behind a view.
        columns = {name: column[: self.size].to("cpu", copy=True) for name, column in self._columns._asdict().items()}
        return {"next": self._next, "transitions": columns}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        self._next, self.size = state["next"], len(state["transitions"]["rewards"])
        for name, column in self._columns._asdict().items():
            column[: self.size] = state["transitions"][name]

    def _draw(self, count: int, random: torch.Generator, beta: float) -> tuple[Tensor, Tensor | None]:
        return torch.randint(self.size, (count,), generator=random).to(self._device), None

    def _on_added(self, slots: Tensor) -> None:
        pass


class PrioritisedReplay(UniformReplay):
    """A replay that draws a transition in proportion to its last error to the power `alpha`.

    New ones get the largest priority so far. Priorities lie in a square, and a draw chooses a row by its sum and then a
    column in it: a sum tree of two levels, which takes a few tensor operations where a binary one takes some for every
    level.
    """

    def __init__(self, capacity: int, observation_size: int, device: torch.device, alpha: float) -> None:
        super().__init__(capacity, observation_size, device)
        self._alpha, self._side = alpha, math.isqrt(capacity - 1) + 1
        self._priorities = torch.zeros(self._side, self._side, device=device)
        self._row_sums = torch.zeros(self._side, device=device)
        self._largest = 1.0

    def report_errors(self, slots: Tensor, errors: Tensor) -> None:
        priorities = (errors.detach().abs() + _SMALLEST_ERROR).pow(self._alpha)
        self._largest = max(self._largest, float(priorities.max()))
        self._set(slots, priorities)

    def state(self) -> dict[str, Any]:
        priorities = self._priorities.view(-1)[: self.size].to("cpu", copy=True)
        return super().state() | {"priorities": priorities, "largest": self._largest}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._largest = state["largest"]
        self._set(torch.arange(self.size, device=self._device), state["priorities"].to(self._device))

    def _draw(self, count: int, random: torch.Generator, beta: float) -> tuple[Tensor, Tensor | None]:
        # In (0, 1], so that a search from the left never stops at a priority of zero.
        for_rows, for_columns = 1.0 - torch.rand(2, count, generator=random).to(self._device)
        totals = self._row_sums.cumsum(0)
        rows = torch.searchsorted(totals, for_rows * totals[-1])
        totals = self._priorities.index_select(0, rows).cumsum(1)
        slots = rows * self._side + torch.searchsorted(totals, for_columns[:, None] * totals[:, -1:])[:, 0]
        # A GPU sums in parallel, and its rounding can make a total rise over the empty slots at the end.
        priorities = self._priorities.view(-1)[slots.clamp_(max=self.size - 1)]
        return slots, (priorities.min() / priorities).pow(beta)

    def _on_added(self, slots: Tensor) -> None:
        self._set(slots, self._largest)

    def _set(self, slots: Tensor, priorities: Tensor | float) -> None:
        self._priorities.view(-1)[slots] = priorities
        rows = torch.unique(slots // self._side)
        self._row_sums[rows] = self._priorities.index_select(0, rows).sum(1)
