"""A robot task whose physics runs on the training device."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.host_env import ReplayedEnvironments, SnapshotEnvironments
from thrust_rl_ros.learn.envs.vec_env import Step, StepReport
from thrust_rl_ros.utils.device_array import DeviceArray
from thrust_rl_ros.utils.types import Array


class DeviceEnv(SnapshotEnvironments):
    """What the learner takes and gives never leaves the device. The metrics get one copy of a step's figures."""

    def step(self, actions: torch.Tensor) -> Step:
        taken: Any = DeviceArray(actions)
        frames, rewards, terminated, truncated, info = self.vector.step(taken)
        rows = self._rows(frames, info)
        successors = self._advance(self._rows(info["final_obs"], info["final_info"]) if "final_obs" in info else rows)
        self.observations = successors

        figures = {"actions": taken, "rewards": rewards, "terminated": terminated}
        figures |= {name: info[name] for name in ("reward_terms", "unstable", "tracking_error") if name in info}
        host = info | _on_host(figures)
        finished, valid = np.flatnonzero(info.get("_final_obs", ())), self._valid
        self._restart(finished, rows)
        episodes = self._count(host["rewards"], valid, host["terminated"], finished)
        report = StepReport(host["actions"], host["rewards"], valid, host, episodes)
        is_valid = torch.ones_like(terminated.tensor)
        return Step(rewards.tensor.float(), terminated.tensor, truncated.tensor, is_valid, successors, report)

    def _rows(self, observed: Any, info: dict[str, Any]) -> Array:
        return np.concatenate([observed, *([info["privileged"]] if "privileged" in info else [])], axis=1)

    def _tensor(self, rows: Any) -> torch.Tensor:
        tensor: torch.Tensor = rows.tensor
        return tensor


def _on_host(arrays: dict[str, Array]) -> dict[str, Array]:
    """Copy them all at once, since each copy waits for the device."""
    tables = [array.reshape(len(array), -1) for array in arrays.values()]
    joined = np.asarray(np.concatenate(tables, axis=1, dtype=np.float64))
    parts = np.hsplit(joined, np.cumsum([table.shape[1] for table in tables])[:-1])
    return {
        name: part.reshape(array.shape).astype(array.dtype)
        for (name, array), part in zip(arrays.items(), parts, strict=True)
    }


def training_environments(
    factory: EnvFactory, count: int, device: torch.device, seed: int
) -> ReplayedEnvironments | SnapshotEnvironments:
    """Return the kind that suits the factory's environments, which a checkpoint can keep."""
    if factory.make_on_device:
        return DeviceEnv(replace(factory, make=factory.make_on_device), count, device, seed)
    return (SnapshotEnvironments if factory.is_robot else ReplayedEnvironments)(factory, count, device, seed)
