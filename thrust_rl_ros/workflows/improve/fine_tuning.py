"""PPO on a small residual of the action, which starts at zero and is held near it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.learn.losses import generalised_advantages, ppo_policy_loss, ppo_value_loss
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.adaptation import Adaptation, Layers, residual_columns
from thrust_rl_ros.workflows.improve.compensation import Search
from thrust_rl_ros.workflows.improve.holds import HOLDS_IN_A_RUN, Holds, sizes_of
from thrust_rl_ros.workflows.improve.simulation import HOLD_SECONDS, STEPS_PER_UPDATE, Loop

_HIDDEN, _NOISE = 32, 0.2  # The noise is in units of the raw action, and so is the residual.
_ANCHOR = 0.01  # Times the KL divergence from the policy without a residual.
_DISCOUNT, _LAMBDA, _RATES = 0.95, 0.9, (1e-3, 3e-3)
_EPOCHS, _BATCHES = 4, 4
_SMOOTHING_SECONDS = 0.3  # The velocity swings within a stride, which is no error.
_TOLERANCES, _REWARDS = (0.2, 0.4), (1.0, 0.4)
_PUSH, _PUSHES_PER_SECOND, _MOST_DELAY = 0.3, 0.1, 0.005


def fine_tune(search: Search, start: Adaptation, updates: int, random: np.random.Generator) -> Adaptation:
    """Return the adaptation with a residual. Pushes and delay during the training keep its margins."""
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**31)))
        task = _Task(search, start, random)
        seen = np.concatenate([task.step(0.0)[0] for _ in range(2 * STEPS_PER_UPDATE)])
        learner = _Learner(seen, task.inputs, task.outputs)
        for _ in range(updates):
            learner.update(task)
    return replace(start, residual=learner.layers())


class _Task:
    """An observation is what the residual reads, followed by the smoothed error, which only the critic sees."""

    def __init__(self, search: Search, start: Adaptation, random: np.random.Generator) -> None:
        self._search, self._random = search, random
        physics, self._commands = search.draw(search.robots, random)
        compiled = CompiledPolicy(*search.walker.policy)
        self._loop, self._columns = Loop(search.simulation, search.policy(start), physics), residual_columns(compiled)
        self._loop.robots.add_delay(random.uniform(0, _MOST_DELAY, search.robots))
        self.inputs, self.outputs = len(self._columns), compiled.ports.action.size
        self._times, self._error = random.uniform(0, HOLD_SECONDS, search.robots), np.zeros((search.robots, 3))
        self._command = self._commands[:, 0].copy()
        self.observation = self._observe()

    def step(self, residual: Array | float) -> tuple[Array, Array, Array]:
        """Return the next observation, the reward, and who fell."""
        loop, random = self._loop, self._random
        is_pushed = random.random((len(self._times), 1)) < _PUSHES_PER_SECOND * loop.period
        loop.robots.push(is_pushed * random.uniform(-_PUSH, _PUSH, (len(is_pushed), 2)))
        fell = loop.act(residual)
        velocity = self._search.reproduction.corrected(Holds(self._command, loop.velocity)).velocities
        self._error += (velocity - self._command - self._error) * min(loop.period / _SMOOTHING_SECONDS, 1.0)
        self._error[fell] = 0.0
        reward = np.exp(-sizes_of(self._error) / _TOLERANCES) @ _REWARDS * ~fell
        self._times += loop.period
        for robot in np.flatnonzero(self._times > HOLD_SECONDS):
            self._times[robot] = 0.0
            self._command[robot] = self._commands[random.integers(len(self._times)), random.integers(HOLDS_IN_A_RUN)]
        self.observation = self._observe()
        return self.observation, (1 - _DISCOUNT) * reward, fell

    def _observe(self) -> Array:
        return np.hstack([self._loop.observe(self._command)[:, self._columns], self._error])


class _Learner:
    def __init__(self, seen: Array, inputs: int, outputs: int) -> None:
        self._mean, self._deviation, self._inputs = seen.mean(axis=0), np.maximum(seen.std(axis=0), 0.05), inputs
        self._hidden, self._last = nn.Linear(inputs, _HIDDEN), nn.Linear(_HIDDEN, outputs)
        for values in self._last.parameters():
            nn.init.zeros_(values)
        self._actor = nn.Sequential(self._hidden, nn.Tanh(), self._last)
        self._critic = nn.Sequential(
            nn.Linear(len(self._mean), 64), nn.ELU(), nn.Linear(64, 64), nn.ELU(), nn.Linear(64, 1)
        )
        networks = zip((self._actor, self._critic), _RATES, strict=True)
        self._optimiser = torch.optim.Adam([{"params": network.parameters(), "lr": rate} for network, rate in networks])

    def update(self, task: _Task) -> None:
        """Collect a rollout, and learn from it. Actions are in units of the noise."""
        observations, actions, old, values, advantages = (each.flatten(0, 1) for each in self._rollout(task))
        returns, advantages = values + advantages, (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(actions)).chunk(_BATCHES):
                mean, value = self._actor(observations[rows, : self._inputs]), self._critic(observations[rows])[:, 0]
                loss = ppo_policy_loss(_log_density(actions[rows], mean), old[rows], advantages[rows])
                loss = (
                    loss
                    + ppo_value_loss(value, values[rows], returns[rows])
                    + _ANCHOR * mean.square().sum(-1).mean() / 2
                )
                self._optimiser.zero_grad()
                loss.backward()
                self._optimiser.step()

    def layers(self) -> Layers:
        """Return the actor, for raw frames and raw actions."""
        (first, bias), (last, offset) = (
            (layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in (self._hidden, self._last)
        )
        first = first / self._deviation[: self._inputs, None]
        return [(first, bias - self._mean[: self._inputs] @ first), (_NOISE * last, _NOISE * offset)]

    @torch.no_grad()
    def _rollout(self, task: _Task) -> tuple[Tensor, ...]:
        rows = []
        for _ in range(STEPS_PER_UPDATE):
            observation = self._normalised(task.observation)
            mean = self._actor(observation[:, : self._inputs])
            action = mean + torch.randn_like(mean)
            _, reward, fell = task.step(_NOISE * action.numpy())
            rows.append(
                (observation, action, _log_density(action, mean), torch.tensor(reward).float(), torch.tensor(fell))
            )
        observations, actions, densities, rewards, falls = (torch.stack(column) for column in zip(*rows, strict=True))
        values = self._critic(torch.cat([observations, self._normalised(task.observation)[None]]))[..., 0]
        advantages = generalised_advantages(rewards, values[:-1], values[1:], falls, falls, _DISCOUNT, _LAMBDA)
        return observations, actions, densities, values[:-1], advantages

    def _normalised(self, observation: Array) -> Tensor:
        return torch.tensor((observation - self._mean) / self._deviation).float()


def _log_density(actions: Tensor, means: Tensor) -> Tensor:
    return -(actions - means).square().sum(-1) / 2
