"""An environment of a legged robot's sizes that costs next to nothing, so that only the learner is timed."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from thrust_rl_ros.utils.types import Array

NOISE_ID = "ThrustRlNoise-v0"
OBSERVATIONS, ACTIONS, EPISODE_STEPS = 45, 12, 1000
_FRAMES = 97

Info = dict[str, Any]


class NoiseEnv(VectorEnv[Array, Array, Array]):
    """An environment that shows noise drawn in advance, and rewards small actions. Only time limits end it."""

    def __init__(self, num_envs: int = 1) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATIONS,))
        self.single_action_space = gymnasium.spaces.Box(-np.inf, np.inf, (ACTIONS,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if options is None:
            super().reset(seed=seed)
            self._frames = self.np_random.standard_normal((_FRAMES, self.num_envs, OBSERVATIONS), dtype=np.float32)
        return self._frames[self.steps % _FRAMES], {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        self.steps += 1
        rewards = np.einsum("ij,ij->i", actions, actions) / -ACTIONS
        truncated = (self.steps + np.arange(self.num_envs)) % EPISODE_STEPS == 0
        return self._frames[self.steps % _FRAMES], rewards, np.zeros_like(truncated), truncated, {}


class _Single(gymnasium.Env[Array, Array]):
    """Gymnasium wants one of these for every id. It is only looked at."""

    def __init__(self) -> None:
        vector = NoiseEnv()
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space


gymnasium.register(NOISE_ID, f"{__name__}:_Single", vector_entry_point=f"{__name__}:NoiseEnv")
