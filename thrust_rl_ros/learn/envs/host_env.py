"""Gymnasium's vector environments, which work in numpy on the host, as a VecEnv. They may reset in any mode."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.history import ObservationHistory
from thrust_rl_ros.learn.envs.vec_env import Episode, Step, StepReport, VecEnv
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.utils.types import Array

_STEPS_TO_REPLAY = 100_000
_EPISODES_TO_REPLAY = 3


class HostEnv(VecEnv):
    """Environments on the CPU: actions are copied to the host, and results to the device.

    The privileged values are `info["privileged"]`. Without `restarts`, a robot goes on after its episode.
    """

    def __init__(self, factory: EnvFactory, count: int, device: torch.device, seed: int, restarts: bool = True) -> None:
        self.vector, self.count = factory.make(count), count
        self._factory, self._device = factory, device
        mode = self.vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode: AutoresetMode | None = AutoresetMode(mode)
        if factory.is_robot and not restarts:
            robots: Any = self.vector
            robots.autoreset, self._mode = False, None
        tables = factory.tables
        self._history = ObservationHistory(count, tables.term_sizes, tables.depth, tables.spec.history.fill, device)
        self._index = self._history.upload(tables.history_index[None])
        self._stacks = tables.depth > 1 or factory.inputs != tables.frame_size
        self.reset(seed)

    def reset(self, seed: int) -> None:
        self.returns, self._lengths = np.zeros(self.count), np.zeros(self.count, dtype=np.int64)
        self._valid = np.ones(self.count, dtype=bool)
        self._history.clear()
        self.observations = self._advance(self._rows(*self.vector.reset(seed=seed)))

    def step(self, actions: torch.Tensor) -> Step:
        taken = actions.cpu().numpy()
        frames, rewards, terminated, truncated, info = self.vector.step(self._factory.actions.for_environment(taken))
        # Copies, because an environment may write to these again.
        rewards, terminated = np.array(rewards, dtype=np.float64), np.array(terminated, dtype=bool)
        valid, ended = self._valid, terminated | np.asarray(truncated, dtype=bool)
        finished = ended.nonzero()[0]
        rows = self._rows(frames, info)
        shows_next_episode = self._mode is AutoresetMode.SAME_STEP and len(finished) > 0
        successors = self._advance(self._with_final(rows, finished, info) if shows_next_episode else rows)
        self.observations = successors
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restart((~valid).nonzero()[0], rows)
            self._valid = ~ended
        elif shows_next_episode:
            self._restart(finished, rows)
        elif len(finished) and self._mode is AutoresetMode.DISABLED:
            self._restart(finished, self._rows(*self.vector.reset(options={"reset_mask": ended})))
        episodes = self._count(rewards, valid, terminated, finished)
        columns = (rewards.astype(np.float32), terminated, ended & ~terminated, valid)
        reward, is_terminated, is_truncated, is_valid = (torch.from_numpy(each).to(self._device) for each in columns)
        return Step(
            reward, is_terminated, is_truncated, is_valid, successors, StepReport(taken, rewards, valid, info, episodes)
        )

    def close(self) -> None:
        self.vector.close()

    def _count(self, rewards: Array, valid: Array, terminated: Array, finished: Array) -> list[Episode]:
        """Add a step to the episodes, and return those of the environments at the indices `finished`."""
        self.returns += rewards
        self._lengths += valid
        episodes = [
            Episode(index, float(self.returns[index]), int(self._lengths[index]), bool(terminated[index]))
            for index in finished.tolist()
        ]
        if episodes:
            self.returns[finished] = self._lengths[finished] = 0
        return episodes

    def _tensor(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows).to(self._device)

    def _flat(self, frames: Any) -> Array:
        space = self.vector.single_observation_space
        if isinstance(space, spaces.Box):
            return np.asarray(frames).reshape(self.count, -1)
        return np.array([spaces.flatten(space, frame) for frame in iterate(self.vector.observation_space, frames)])

    def _rows(self, observed: Any, info: dict[str, Any]) -> Array:
        frames = self._flat(observed)
        if "privileged" not in info:
            return frames.astype(np.float32)
        return np.concatenate([frames, np.reshape(info["privileged"], (self.count, -1))], axis=1, dtype=np.float32)

    def _with_final(self, rows: Array, finished: Array, info: dict[str, Any]) -> Array:
        final, size = rows.copy(), self._factory.tables.frame_size
        space = self.vector.single_observation_space
        final[finished, :size] = [spaces.flatten(space, info["final_obs"][index]) for index in finished]
        if "privileged" in info:
            final[finished, size:] = np.reshape(info["final_info"]["privileged"], (self.count, -1))[finished]
        return final

    def _advance(self, rows: Array) -> torch.Tensor:
        uploaded = self._tensor(rows)
        if not self._stacks:
            return uploaded
        size = self._factory.tables.frame_size
        self._history.insert(uploaded[:, :size])
        return torch.cat([self._history.gather(self._index), uploaded[:, size:]], dim=1)

    def _restart(self, begun: Array, rows: Array) -> None:
        """Make `rows` the first observations of the environments of these indices."""
        if not len(begun):
            return
        chosen, first = torch.from_numpy(begun).to(self._device), self._tensor(rows[begun])
        if self._stacks:
            size = self._factory.tables.frame_size
            self._history.restart(chosen, first[:, :size])
            first = torch.cat([self._history.gather(self._index)[chosen], first[:, size:]], dim=1)
        self.observations = self.observations.index_copy(0, chosen, first)


class ReplayedEnvironments(HostEnv):
    """Environments that a checkpoint keeps as their seed and every action since, to play again.

    Gymnasium has no way to save an environment. To keep the list short, all episodes are cut now and then, as by a time
    limit.
    """

    def __init__(self, factory: EnvFactory, count: int, device: torch.device, seed: int) -> None:
        self._longest = max(_STEPS_TO_REPLAY // count, _EPISODES_TO_REPLAY * factory.episode_steps)
        super().__init__(factory, count, device, seed)

    def reset(self, seed: int) -> None:
        self._seed = seed
        self._taken: list[Array] = []
        super().reset(seed)

    def step(self, actions: torch.Tensor) -> Step:
        step = super().step(actions)
        self._taken.append(step.report.actions.copy())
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
        for actions in state["actions"]:
            self.step(actions)
        return torch.equal(self.observations.cpu(), state["observations"])


class SnapshotEnvironments(HostEnv):
    """The environments of a robot task, whose state a checkpoint keeps as it is."""

    vector: Any

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        arrays, random_state = self.vector.snapshot()
        return {
            "arrays": [torch.tensor(array) for array in (self.returns, self._lengths, *arrays)],
            "random": random_state,
            "frames": self._history.read(range(self._factory.tables.depth)).cpu(),
            "observations": self.observations.cpu(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go back to `state`, and return whether that worked: another MuJoCo may lay its state out differently."""
        returns, lengths, *arrays = (tensor.numpy() for tensor in state["arrays"])
        if not self.vector.restore(arrays, state["random"]):
            return False
        self.returns, self._lengths = returns, lengths
        for frames in reversed(state["frames"].chunk(self._factory.tables.depth, dim=1)):
            self._history.insert(frames)
        self.observations = state["observations"].to(self._device)
        return True
