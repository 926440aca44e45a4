"""Recorded steps as the algorithms see them. Frames are kept once, and stacked when they are drawn."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_ros.bags.read.folder import find_bags
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.vec_env import Episode, StepReport
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.learn.storage.rollout import Rollout
from thrust_rl_ros.tasks.bag_dataset import BagDataset, methods_allowed, read_bag_dataset, split_by_episode
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_ROWS_AT_ONCE = 16_384
_ROWS_PROBED = 4096
_REPORTS = 100


class BehaviourPolicy(NamedTuple):
    """The distribution that each recorded action was drawn from: its centre, and the noise's deviation or epsilon."""

    log_probabilities: Tensor
    intended: Tensor
    spread: Tensor


class BagBuffer:
    """Recorded episodes, end to end. An index is the number of one of their steps."""

    def __init__(
        self, dataset: BagDataset, rows: Array, ends: Array, factory: EnvFactory, width: int, device: torch.device
    ) -> None:
        self.size, self._dataset, self._device, self._width = len(rows), dataset, device, width
        self._rows, self._ends = torch.from_numpy(rows), torch.from_numpy(ends)
        self._is_discrete, self._fills_with_zeros = (
            factory.actions.discrete,
            factory.tables.spec.history.fill == "zeros",
        )
        index, size = torch.as_tensor(factory.tables.history_index[None]), factory.tables.frame_size
        self._ages, self._columns = index // size, index % size

    def draw(self, steps: int, count: int, random: torch.Generator) -> Tensor:
        """Return the indices (steps, count) of `count` sequences of so many steps."""
        return (torch.randint(self.size, (count,), generator=random) + torch.arange(steps)[:, None]) % self.size

    def probe(self, steps: int = 1) -> Tensor:
        """Return sequences that are evenly spread, and always the same."""
        count = max(1, min(self.size, _ROWS_PROBED) // steps)
        return (torch.arange(count) * self.size // count + torch.arange(steps)[:, None]) % self.size

    def blocks(self) -> Iterator[Tensor]:
        """Yield every index, in blocks."""
        yield from torch.split(torch.arange(self.size), _ROWS_AT_ONCE)

    def observations(self, indices: Tensor, ahead: int = 0) -> Tensor:
        """Return (..., observation size): the history of frames, then what only a critic sees, or zeros for that."""
        rows = self._rows[indices] + ahead
        first, wanted = torch.from_numpy(self._dataset.first)[rows][..., None], rows[..., None] - self._ages
        stacked = torch.from_numpy(self._dataset.frames)[torch.maximum(wanted, first), self._columns]
        if self._fills_with_zeros:
            stacked.masked_fill_(wanted < first, 0.0)
        seen = torch.cat([stacked, torch.from_numpy(self._dataset.privileged)[rows]], dim=-1)
        return torch.nn.functional.pad(seen, (0, self._width - seen.shape[-1])).to(self._device)

    def actions(self, indices: Tensor) -> Tensor:
        """Return the actions that the robot got: (..., outputs), or (...) rows of a table."""
        return self._as_actions(self._read("actions", indices))

    def behaviour(self, indices: Tensor) -> BehaviourPolicy:
        """Return what those actions were drawn from."""
        log_probabilities, intended, spread = (self._read(name, indices) for name in BehaviourPolicy._fields)
        return BehaviourPolicy(log_probabilities, self._as_actions(intended), spread)

    def rollout(self, indices: Tensor) -> Rollout:
        """Return sequences as a rollout. An end that is no failure counts as a time limit."""
        terminated = self._read("terminated", indices)
        return Rollout(
            self.observations(indices),
            self.actions(indices),
            self._read("rewards", indices),
            terminated,
            self._ends[indices].to(self._device) & ~terminated,
            torch.ones_like(terminated),
            self.observations(indices, ahead=1),
        )

    def reports(self) -> Iterator[StepReport]:
        """Yield all steps once, in about equal batches, as if each step were an environment."""
        dataset, rows, ends = self._dataset, self._rows.numpy(), self._ends.numpy()
        lasts = np.flatnonzero(ends)
        returns = np.diff(np.cumsum(dataset.rewards[rows], dtype=np.float64)[lasts], prepend=0.0)
        lengths = np.diff(lasts, prepend=-1)
        for indices in np.array_split(np.arange(self.size), min(_REPORTS, self.size)):
            own = rows[indices]
            none = np.zeros(len(own), dtype=bool)
            episodes = [
                Episode(last - indices[0], float(returns[n]), int(lengths[n]), bool(dataset.terminated[rows[last]]))
                for n in range(*np.searchsorted(lasts, [indices[0], indices[-1] + 1]))
                for last in [lasts[n]]
            ]
            info = {"reward_terms": dataset.reward_terms[own], "unstable": none}
            actions = self.actions(torch.from_numpy(indices)).cpu().numpy()
            yield StepReport(actions, dataset.rewards[own], ~none, info, episodes)

    def _read(self, name: str, indices: Tensor) -> Tensor:
        return torch.from_numpy(getattr(self._dataset, name))[self._rows[indices]].to(self._device)

    def _as_actions(self, values: Tensor) -> Tensor:
        return values[..., 0].long() if self._is_discrete else values


class BagSplit(NamedTuple):
    """A run's bags, split by episode. Of a few long episodes, none may be `held_out`."""

    training: BagBuffer
    held_out: BagBuffer | None
    notes: list[str]
    digest: str


def open_bags(
    recipe: Recipe, factory: EnvFactory, width: int, device: torch.device, needs_probabilities: bool
) -> BagSplit:
    """Read the recipe's bags, and keep the steps that its algorithm can use. `width` is that of an observation."""
    settings = recipe.from_bags
    described = BagSettings(**{name: getattr(settings, name) for name in BagSettings.model_fields})
    task = recipe.task if recipe.scores_bags else None
    robot = factory.describe_robot(factory.tables.spec).robot if factory.describe_robot else None
    dataset = read_bag_dataset(
        find_bags(map(Path, recipe.bags)), described, factory.tables, task, settings.reward_topic, robot
    )
    valid, notes = dataset.valid, dataset.notes
    if needs_probabilities:
        valid = valid & np.isfinite(dataset.log_probabilities)
        if not valid.any():
            knob = "exploration_epsilon" if factory.actions.discrete else "exploration_std"
            raise InputError(
                " ".join(["PPO needs the probability of each recorded action, and no usable step has one.", *notes[:3]])
                + f" It takes step records of a policy with this recipe's gains and actions, made with {knob} above 0. "
                f"As they are, the bags allow {', '.join(methods_allowed(False, factory.actions.discrete))}."
            )
        if left_out := int(dataset.valid.sum() - valid.sum()):
            notes.append(f"{left_out} steps have no recorded probability, so PPO leaves them out.")
    rows, ends = dataset.episodes(valid, factory.episode_steps)
    is_held = split_by_episode(ends, settings.held_out, derive_seed(recipe.seed, "split"))
    training, held_out = (BagBuffer(dataset, rows[m], ends[m], factory, width, device) for m in (~is_held, is_held))
    notes.append(
        f"The bags give {len(rows)} steps in {ends.sum()} episodes, of which {dataset.terminated[rows].sum()} end "
        f"in a failure. {ends[is_held].sum()} episodes are held out."
    )
    digest = hashlib.sha256(rows.tobytes() + dataset.actions[rows].tobytes()).hexdigest()
    return BagSplit(training, held_out if held_out.size else None, notes, digest)
