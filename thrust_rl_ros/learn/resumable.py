"""Environments that a checkpoint can put back in mid-episode, so that a resumed run is the same run."""

from typing import Any

import numpy as np
import torch

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.learn.environments import Environments, Step
from thrust_rl_ros.learn.problem import Problem
from thrust_rl_ros.learn.sampling import derive_seed

_STEPS_TO_REPLAY = 100_000
_EPISODES_TO_REPLAY = 3


class ReplayedEnvironments(Environments):
    """Gymnasium has no way to save an environment, so this keeps the seed and every action since, to play again.

    To keep that short, all episodes are cut now and then, as by a time limit.
    """

    def __init__(self, problem: Problem, count: int, device: torch.device, seed: int) -> None:
        self._longest = max(_STEPS_TO_REPLAY // count, _EPISODES_TO_REPLAY * problem.episode_steps)
        super().__init__(problem, count, device, seed)

    def reset(self, seed: int) -> None:
        self._seed = seed
        self._taken: list[Array] = []
        super().reset(seed)

    def step(self, actions: Array) -> Step:
        step = super().step(actions)
        self._taken.append(actions.copy())
        if len(self._taken) < self._longest:
            return step
        self.reset(derive_seed(self._seed, "next"))
        return step._replace(truncated=~step.terminated)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        taken = torch.from_numpy(np.array(self._taken))
        return {"seed": self._seed, "actions": taken, "observations": self.observations.cpu()}

    def restore(self, state: dict[str, Any]) -> bool:
        """Go back to `state`, and return whether that worked: an environment may ignore its seed."""
        self.reset(state["seed"])
        for actions in state["actions"].numpy():
            self.step(actions)
        return torch.equal(self.observations.cpu(), state["observations"])


class SnapshotEnvironments(Environments):
    """A robot task, which can be saved as it is."""

    vector: Any

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        arrays, random_state = self.vector.snapshot()
        return {
            "arrays": [torch.tensor(array) for array in (self.returns, self._lengths, *arrays)],
            "random": random_state,
            "frames": self._history.read(range(self._problem.tables.depth)).cpu(),
            "observations": self.observations.cpu(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go back to `state`, and return whether that worked: another MuJoCo may lay its state out differently."""
        returns, lengths, *arrays = (tensor.numpy() for tensor in state["arrays"])
        if not self.vector.restore(arrays, state["random"]):
            return False
        self.returns, self._lengths = returns, lengths
        for frames in reversed(state["frames"].chunk(self._problem.tables.depth, dim=1)):
            self._history.insert(frames)
        self.observations = state["observations"].to(self._device)
        return True


def training_environments(
    problem: Problem, count: int, device: torch.device, seed: int
) -> ReplayedEnvironments | SnapshotEnvironments:
    """Return the kind that suits the problem."""
    return (SnapshotEnvironments if problem.is_robot else ReplayedEnvironments)(problem, count, device, seed)
