"""Recorded steps as the learners see them. Frames are kept once, and stacked when they are drawn."""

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
from thrust_rl_ros.learn.envs.vec_env import Episode, Step
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.learn.storage.rollout import Rollout
from thrust_rl_ros.tasks.bag_dataset import BagDataset, methods_allowed, read_bag_dataset, split_by_episode
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_ROWS_AT_ONCE = 16_384
_ROWS_PROBED = 4096
_EVENTS = 100


class Behaviour(NamedTuple):
    """What each action was drawn from: see bags.behaviour."""

    log_probabilities: Tensor
    intended: Tensor
    spread: Tensor


class BagBuffer:
    """Whole episodes, end to end. A place is the number of one of their steps."""

    def __init__(
        self, experience: BagDataset, rows: Array, ends: Array, problem: EnvFactory, width: int, device: torch.device
    ) -> None:
        self.size, self._experience, self._device, self._width = len(rows), experience, device, width
        self._rows, self._ends = torch.from_numpy(rows), torch.from_numpy(ends)
        self._is_discrete, self._fills_with_zeros = (
            problem.actions.discrete,
            problem.tables.spec.history.fill == "zeros",
        )
        index, size = torch.as_tensor(problem.tables.history_index[None]), problem.tables.frame_size
        self._ages, self._columns = index // size, index % size

    def draw(self, steps: int, count: int, random: torch.Generator) -> Tensor:
        """Return the places of `count` stretches of so many steps. The first axis is time."""
        return (torch.randint(self.size, (count,), generator=random) + torch.arange(steps)[:, None]) % self.size

    def probe(self, steps: int = 1) -> Tensor:
        """Return stretches that are evenly spread, and always the same."""
        count = max(1, min(self.size, _ROWS_PROBED) // steps)
        return (torch.arange(count) * self.size // count + torch.arange(steps)[:, None]) % self.size

    def blocks(self) -> Iterator[Tensor]:
        """Yield every place."""
        yield from torch.split(torch.arange(self.size), _ROWS_AT_ONCE)

    def observations(self, places: Tensor, ahead: int = 0) -> Tensor:
        """Return the history of frames, then what only a critic sees. Where that is not needed, it is zero."""
        rows = self._rows[places] + ahead
        first, wanted = torch.from_numpy(self._experience.first)[rows][..., None], rows[..., None] - self._ages
        stacked = torch.from_numpy(self._experience.frames)[torch.maximum(wanted, first), self._columns]
        if self._fills_with_zeros:
            stacked.masked_fill_(wanted < first, 0.0)
        seen = torch.cat([stacked, torch.from_numpy(self._experience.privileged)[rows]], dim=-1)
        return torch.nn.functional.pad(seen, (0, self._width - seen.shape[-1])).to(self._device)

    def actions(self, places: Tensor) -> Tensor:
        """Return the actions that the robot got."""
        return self._as_actions(self._read("actions", places))

    def behaviour(self, places: Tensor) -> Behaviour:
        """Return what they were drawn from."""
        log_probabilities, intended, spread = (self._read(name, places) for name in Behaviour._fields)
        return Behaviour(log_probabilities, self._as_actions(intended), spread)

    def rollout(self, places: Tensor) -> Rollout:
        """Return stretches as a rollout. An end that is no failure counts as a time limit."""
        terminated = self._read("terminated", places)
        return Rollout(
            self.observations(places),
            self.actions(places),
            self._read("rewards", places),
            terminated,
            self._ends[places].to(self._device) & ~terminated,
            torch.ones_like(terminated),
            self.observations(places, ahead=1),
        )

    def events(self) -> Iterator[tuple[Array, Step]]:
        """Yield all steps once, in about equal batches, as if each step were an environment."""
        experience, rows, ends = self._experience, self._rows.numpy(), self._ends.numpy()
        lasts = np.flatnonzero(ends)
        returns = np.diff(np.cumsum(experience.rewards[rows], dtype=np.float64)[lasts], prepend=0.0)
        lengths = np.diff(lasts, prepend=-1)
        for places in np.array_split(np.arange(self.size), min(_EVENTS, self.size)):
            own = rows[places]
            terminated, none = experience.terminated[own], np.zeros(len(own), dtype=bool)
            episodes = [
                Episode(last - places[0], float(returns[n]), int(lengths[n]), bool(experience.terminated[rows[last]]))
                for n in range(*np.searchsorted(lasts, [places[0], places[-1] + 1]))
                for last in [lasts[n]]
            ]
            info = {"reward_terms": experience.reward_terms[own], "unstable": none}
            chosen = torch.from_numpy(places)
            step = (experience.rewards[own], terminated, ends[places] & ~terminated, ~none)
            yield self.actions(chosen).cpu().numpy(), Step(*step, self.observations(chosen, 1), episodes, info)

    def _read(self, name: str, places: Tensor) -> Tensor:
        return torch.from_numpy(getattr(self._experience, name))[self._rows[places]].to(self._device)

    def _as_actions(self, values: Tensor) -> Tensor:
        return values[..., 0].long() if self._is_discrete else values


class BagSplit(NamedTuple):
    """A run's bags. Of a few long episodes, none may be `held_out`."""

    training: BagBuffer
    held_out: BagBuffer | None
    notes: list[str]
    digest: str


def open_bags(recipe: Recipe, problem: EnvFactory, width: int, device: torch.device) -> BagSplit:
    """Read the recipe's bags, and keep the steps that its algorithm can use. `width` is that of an observation."""
    settings = recipe.from_bags
    described = BagSettings(**{name: getattr(settings, name) for name in BagSettings.model_fields})
    task = recipe.task if recipe.scores_bags else None
    experience = read_bag_dataset(
        find_bags(map(Path, recipe.bags)), described, problem.tables, task, settings.reward_topic
    )
    valid, notes = experience.valid, experience.notes
    if recipe.algorithm == "ppo" and recipe.scores_bags:
        valid = valid & np.isfinite(experience.log_probabilities)
        if not valid.any():
            knob = "exploration_epsilon" if problem.actions.discrete else "exploration_std"
            raise InputError(
                " ".join(["PPO needs the probability of each recorded action, and no usable step has one.", *notes[:3]])
                + f" It takes step records of a policy with this recipe's gains and actions, made with {knob} above 0. "
                f"As they are, the bags allow {', '.join(methods_allowed(False, problem.actions.discrete))}."
            )
        if left_out := int(experience.valid.sum() - valid.sum()):
            notes.append(f"{left_out} steps have no recorded probability, so PPO leaves them out.")
    rows, ends = experience.episodes(valid, problem.episode_steps)
    is_held = split_by_episode(ends, settings.held_out, derive_seed(recipe.seed, "split"))
    training, held_out = (BagBuffer(experience, rows[m], ends[m], problem, width, device) for m in (~is_held, is_held))
    notes.append(
        f"The bags give {len(rows)} steps in {ends.sum()} episodes, of which {experience.terminated[rows].sum()} end "
        f"in a failure. {ends[is_held].sum()} episodes are held out."
    )
    digest = hashlib.sha256(rows.tobytes() + experience.actions[rows].tobytes()).hexdigest()
    return BagSplit(training, held_out if held_out.size else None, notes, digest)
