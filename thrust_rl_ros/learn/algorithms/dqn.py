"""Deep Q-learning, in the order in which it runs: explore, remember, replay, descend."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.backpropagation import Pass
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.losses import double_dqn_target, dqn_target, gather_q, mean_huber_loss
from thrust_rl_ros.learn.models.mlp import Mlp, Normaliser, Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.slopes import gather_q_slope, mean_huber_slope
from thrust_rl_ros.learn.storage.replay_buffer import PrioritisedReplay, Transitions, UniformReplay, n_step_transitions
from thrust_rl_ros.learn.storage.rollout import Rollout

_GREEDY = -1
_ROWS_PREPARED_AT_ONCE = 1024


class Batch(NamedTuple):
    """Replayed transitions, ready for the network. `weights` are importance weights."""

    inputs: Tensor
    actions: Tensor
    targets: Tensor
    slots: Tensor
    weights: Tensor | None = None


class Dqn(nn.Module):
    """A Q network, a slower copy of it for the targets, and a replay."""

    def __init__(self, recipe: Recipe, problem: EnvFactory, observation_size: int, ranks: ProcessGroup) -> None:
        super().__init__()
        self.settings = settings = recipe.dqn
        self._ranks, self._outputs, self._has_start = ranks, problem.actions.outputs, recipe.start is not None
        self.random = seeded(derive_seed(recipe.seed, "learner 0"))
        weights = seeded(derive_seed(recipe.seed, "weights"))
        online = Mlp(problem.inputs, self._outputs, recipe.network, 0.1, weights)
        self.policy = Policy(Normaliser(observation_size, recipe.network.normalise), online)
        self.target = copy.deepcopy(online).requires_grad_(False)
        self.to(ranks.device)
        self.optimiser = Optimiser(online.parameters(), settings.learning_rate, settings.max_gradient_norm, ranks)
        shape = (settings.capacity if recipe.bag_share < 1 else 1, observation_size, ranks.device)
        prioritised = settings.prioritised
        self.replay = PrioritisedReplay(*shape, settings.priority_exponent) if prioritised else UniformReplay(*shape)
        self._choices = np.full(recipe.num_envs, _GREEDY, dtype=np.int64)
        self._unfinished: list[Tensor] = []  # The newest steps, whose n rewards are not all known yet.

    def explore(self, observations: Tensor, progress: float) -> Tensor:
        """Take the best action, or with a chance of epsilon any. Either choice lasts `hold_steps` on average."""
        chance, choice, renewal = torch.rand(3, len(observations), generator=self.random).numpy()
        drawn = np.where(chance < self._epsilon(progress), (choice * self._outputs).astype(np.int64), _GREEDY)
        self._choices = choices = np.where(renewal < 1 / self.settings.hold_steps, drawn, self._choices)
        if _GREEDY in choices:
            choices = np.where(choices == _GREEDY, self.policy.forward(observations).argmax(-1).cpu().numpy(), choices)
        return torch.from_numpy(choices).to(observations.device)

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Remember one rollout, update, and return figures about it. `progress` runs from 0 to 1."""
        self._remember(rollout)
        figures = {"epsilon": self._epsilon(progress), "replay_size": float(self.replay.size)}
        return figures if self.replay.size < self.settings.warm_up else figures | self._descend(progress)

    def shared_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps once."""
        return {"networks": self.state_dict(), "optimiser": self.optimiser.state(), "replay": self.replay.state()}

    def own_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for each rank."""
        unfinished = [column.cpu() for column in self._unfinished]
        return {"random": self.random.get_state(), "choices": torch.tensor(self._choices), "unfinished": unfinished}

    def restore(self, shared: dict[str, Any], own: dict[str, Any] | None) -> None:
        """Go on from a checkpoint."""
        self.load_state_dict(shared["networks"])
        self.optimiser.restore(shared["optimiser"])
        self.replay.restore(shared["replay"])
        if own is not None:
            self.random.set_state(own["random"])
            self._choices = own["choices"].numpy()
            self._unfinished = [column.to(self._ranks.device) for column in own["unfinished"]]

    def forget_episodes(self) -> None:
        """The environments have begun anew."""
        self._unfinished = []

    def _epsilon(self, progress: float) -> float:
        fallen = 1.0 if self._has_start else min(1.0, progress / self.settings.exploration_share)
        return 1 - (1 - self.settings.final_epsilon) * fallen

    def _remember(self, rollout: Rollout) -> None:
        self.policy.normaliser.update(rollout.observations[rollout.valid], self._ranks)
        if self._unfinished:
            rollout = Rollout(*(torch.cat(pair) for pair in zip(self._unfinished, rollout, strict=True)))
        if (waiting := self.settings.n_step - 1) > 0:
            self._unfinished = [column[-waiting:].clone() for column in rollout]
        # What is not finite would spoil every update that drew it, so it counts as one that was skipped.
        transitions = n_step_transitions(rollout, self.settings.n_step, self.settings.discount)
        self.optimiser.skipped += self.replay.add(transitions)

    def _descend(self, progress: float) -> dict[str, float]:
        settings = self.settings
        if settings.schedule == "linear":
            self.optimiser.rate = settings.learning_rate * (1 - progress)
        beta = settings.weight_exponent + (1 - settings.weight_exponent) * progress
        taken, batches = [], self._batches(beta)
        for _ in range(settings.updates):
            if step := self._step(batches):
                taken.append(step)
                if self.optimiser.taken % settings.target_period == 0:
                    self.target.load_state_dict(self.policy.perceptron.state_dict())
        if not taken:
            return {}
        return {"q_loss": float(torch.stack([loss for loss, _ in taken]).mean()), "q_value": float(taken[-1][1].mean())}

    def _batches(self, beta: float) -> Iterator[Batch]:
        """Yield a rollout's batches. Those that do not depend on the steps between them are prepared together."""
        settings, left = self.settings, self.settings.updates
        most = 1 if settings.double or settings.prioritised else max(1, _ROWS_PREPARED_AT_ONCE // settings.batch_size)
        while left:
            count = min(left, most, settings.target_period - self.optimiser.taken % settings.target_period)
            left -= count
            with torch.inference_mode():
                drawn, slots, weights = self.replay.sample(count * settings.batch_size, self.random, beta)
                columns = (self.policy.inputs_of(drawn.observations), drawn.actions, self._targets(drawn), slots)
            if count == 1:
                yield Batch(*columns, weights)
            else:
                yield from map(Batch, *(column.chunk(count) for column in columns))

    def _step(
        self, batches: Iterator[Batch], other: tuple[Tensor, float] | None = None
    ) -> tuple[Tensor, Tensor] | None:
        """Descend on the next batch, mixed with any `other` loss by its share. Return our loss and the Q values."""
        batch, delta = next(batches), self.settings.huber_delta
        with torch.inference_mode():
            online = Pass(self.policy.perceptron, batch.inputs)
            q_values = gather_q(online.outputs, batch.actions)
            errors = q_values - batch.targets
            self.optimiser.check(loss := mean_huber_loss(errors, delta, batch.weights))
            slope = gather_q_slope(online.outputs, batch.actions, mean_huber_slope(errors, delta, batch.weights))
            online.backward(slope, self.optimiser.gradients)
        if other is not None:
            self.optimiser.blend(*other)
        if not self.optimiser.descend():
            return None
        self.replay.report_errors(batch.slots, errors)
        return loss, q_values

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> Tensor:
        successors = self.policy.inputs_of(batch.next_observations)
        next_q = self.target.forward(successors)
        if not self.settings.double:
            return dqn_target(batch.rewards, batch.done, next_q, batch.discounts)
        next_online_q = self.policy.perceptron.forward(successors)
        return double_dqn_target(batch.rewards, batch.done, next_online_q, next_q, batch.discounts)
