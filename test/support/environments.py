"""Small Gymnasium environments whose every number is known. Name one as `toy("Counter")`."""

import itertools
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv


def toy(name):
    return f"{__name__}:{name}-v0"


class Counter(gymnasium.Env):
    """Shows 1, 2, 3, ... and pays 1. Action 1 fails; after `limit` steps time is up. The critic sees ten times that."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, limit=3):
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.advance()

    def advance(self):
        self.count += 1
        return np.float32([self.count]), {"privileged": np.float32([10 * self.count])}

    def step(self, action):
        observation, info = self.advance()
        return observation, 1.0, bool(action), self.count > self.limit, info


class Aim(gymnasium.Env):
    """Shows a number and pays for an action near 30 + 5 times it. Some rewards or observations may be NaN."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(20, 40, (1,))
    _made = itertools.count()

    def __init__(self, broken_rewards=0.0, broken_observations=0.0, seeded=True, seconds=0.0):
        self.broken_rewards, self.broken_observations = broken_rewards, broken_observations
        self.seeded, self.seconds = seeded, seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else next(self._made))
        return self.show(), {}

    def show(self):
        self.number = self.np_random.uniform(-1, 1)
        return np.float32([np.nan if self.np_random.random() < self.broken_observations else self.number])

    def miss(self, action):
        assert self.action_space.contains(action)
        return abs(action[0] - 30 - 5 * self.number)

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        reward = np.nan if self.np_random.random() < self.broken_rewards else -self.miss(action)
        return self.show(), reward, False, False, {}


class Pick(Aim):
    """The same with a choice: 5 for a negative number, and 6 for a positive one."""

    action_space = spaces.Discrete(2, start=5)

    def miss(self, action):
        return abs(action - 5 - (self.number > 0))


class Switches(Aim):
    action_space = spaces.MultiBinary(3)


class Recall(gymnasium.Env):
    """It shows one of two signs at the start, and pays 1 for naming it in the last of four steps."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = int(self.np_random.integers(2)), 0
        return np.array([2 * self.sign - 1, 0], dtype=np.float32), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 4
        return (
            np.array([0, self.steps / 4], dtype=np.float32),
            float(is_over and action == self.sign),
            is_over,
            False,
            {},
        )


def counters(mode, num_envs, **options):
    return SyncVectorEnv([partial(Counter, **options)] * num_envs, autoreset_mode=mode)


for mode in AutoresetMode:
    gymnasium.register(f"Counter{mode.value}-v0", Counter, vector_entry_point=partial(counters, mode))
gymnasium.register("Counter-v0", Counter)
gymnasium.register("Recall-v0", Recall, max_episode_steps=10)
for kind in (Aim, Pick, Switches):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=10, disable_env_checker=True)
