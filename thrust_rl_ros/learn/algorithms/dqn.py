"""Deep Q-learning (Mnih et al., 2015), in the order in which it runs."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_ros.learn.algorithms.base import Algorithm, Checkpoint, TrainingSetup
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.losses import double_dqn_target, dqn_target, gather_q, mean_huber_loss
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.storage.replay_buffer import PrioritisedReplay, Transitions, UniformReplay, n_step_transitions
from thrust_rl_ros.learn.storage.rollout import Rollout

_GREEDY = -1


class QLoss(NamedTuple):
    """The Huber loss of some transitions. `all_q` is (transitions, actions), and the others are (transitions,)."""

    loss: Tensor
    all_q: Tensor
    q_values: Tensor
    errors: Tensor


class Dqn(Algorithm):
    """A Q network, a slower copy of it for the targets, and a replay buffer."""

    needs_discrete_actions = True

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        recipe, device = setup.recipe, setup.group.device
        self.settings = settings = recipe.dqn
        self._outputs, self._has_start = setup.factory.actions.outputs, recipe.start is not None
        self.random = seeded(derive_seed(recipe.seed, "learner 0"))
        self.policy = setup.make_policy(0.1, seeded(derive_seed(recipe.seed, "weights")))
        self.target = copy.deepcopy(self.policy.model).requires_grad_(False)
        self.to(device)
        parameters = self.policy.parameters()
        self.optimiser = Optimiser(parameters, settings.learning_rate, settings.max_gradient_norm, self.group)
        shape = (settings.capacity if recipe.bag_share < 1 else 1, setup.observation_size, device)
        prioritised = settings.prioritised
        self.replay = PrioritisedReplay(*shape, settings.priority_exponent) if prioritised else UniformReplay(*shape)
        self._choices = np.full(recipe.num_envs, _GREEDY, dtype=np.int64)
        self._unfinished: list[Tensor] = []  # The newest steps, whose n rewards are not all known yet.

    def act(self, observations: Tensor, progress: float) -> Tensor:
        """Take the best action, or with a chance of epsilon any. Either choice lasts `hold_steps` on average."""
        chance, choice, renewal = torch.rand(3, len(observations), generator=self.random).numpy()
        drawn = np.where(chance < self._epsilon(progress), (choice * self._outputs).astype(np.int64), _GREEDY)
        self._choices = choices = np.where(renewal < 1 / self.settings.hold_steps, drawn, self._choices)
        if _GREEDY in choices:
            all_q, _ = self.policy.forward(observations)
            choices = np.where(choices == _GREEDY, all_q.argmax(-1).cpu().numpy(), choices)
        return torch.from_numpy(choices).to(observations.device)

    def _epsilon(self, progress: float) -> float:
        fallen = 1.0 if self._has_start else min(1.0, progress / self.settings.exploration_share)
        return 1 - (1 - self.settings.final_epsilon) * fallen

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        assert rollout is not None
        self._remember(rollout)
        metrics = {"epsilon": self._epsilon(progress), "replay_size": float(self.replay.size)}
        return metrics if self.replay.size < self.settings.warm_up else metrics | self._run_steps(progress)

    def _remember(self, rollout: Rollout) -> None:
        self.policy.normaliser.update(rollout.observations[rollout.valid], self.group)
        if self._unfinished:
            rollout = Rollout(*(torch.cat(pair) for pair in zip(self._unfinished, rollout, strict=True)))
        if (waiting := self.settings.n_step - 1) > 0:
            self._unfinished = [column[-waiting:].clone() for column in rollout]
        # What is not finite would spoil every update that drew it, so it counts as one that was skipped.
        transitions = n_step_transitions(rollout, self.settings.n_step, self.settings.discount)
        self.optimiser.skipped += self.replay.add(transitions)

    def _run_steps(self, progress: float) -> dict[str, float]:
        settings = self.settings
        if settings.schedule == "linear":
            self.optimiser.learning_rate = settings.learning_rate * (1 - progress)
        beta = settings.weight_exponent + (1 - settings.weight_exponent) * progress
        losses, q_values = [], None
        for _ in range(settings.updates):
            if taken := self._step(beta):
                losses.append(taken.loss.detach())
                q_values = taken.q_values.detach()
                if self.optimiser.taken % settings.target_period == 0:
                    self.target.load_state_dict(self.policy.model.state_dict())
        if q_values is None:
            return {}
        return {"q_loss": float(torch.stack(losses).mean()), "q_value": float(q_values.mean())}

    def _step(self, beta: float, other_loss: Tensor | None = None, other_share: float = 0.0) -> QLoss | None:
        """Take a gradient step on a replayed batch, mixed with any other loss. Return None if it was skipped."""
        batch, slots, weights = self.replay.sample(self.settings.batch_size, self.random, beta)
        replayed = self._loss(batch, weights)
        total = replayed.loss if other_loss is None else torch.lerp(replayed.loss, other_loss, other_share)
        if not self.optimiser.step(total):
            return None
        self.replay.report_errors(slots, replayed.errors)
        return replayed

    def _loss(self, batch: Transitions, weights: Tensor | None = None) -> QLoss:
        all_q, _ = self.policy.forward(batch.observations)
        q_values = gather_q(all_q, batch.actions)
        errors = q_values - self._targets(batch)
        return QLoss(mean_huber_loss(errors, self.settings.huber_delta, weights), all_q, q_values, errors)

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> Tensor:
        successors = self.policy.inputs_of(batch.next_observations)
        next_q, _ = self.target.forward(successors)
        if not self.settings.double:
            return dqn_target(batch.rewards, batch.done, next_q, batch.discounts)
        next_online_q, _ = self.policy.model.forward(successors)
        return double_dqn_target(batch.rewards, batch.done, next_online_q, next_q, batch.discounts)

    def state(self) -> tuple[Checkpoint, Checkpoint]:
        shared, own = super().state()
        own |= {"choices": torch.tensor(self._choices), "unfinished": [column.cpu() for column in self._unfinished]}
        return shared | {"replay": self.replay.state()}, own

    def restore(self, shared: Checkpoint, own: Checkpoint | None) -> None:
        super().restore(shared, own)
        self.replay.restore(shared["replay"])
        if own is not None:
            self._choices = own["choices"].numpy()
            self._unfinished = [column.to(self.group.device) for column in own["unfinished"]]

    def adopt(self, policy: Policy, others: Mapping[str, Tensor]) -> None:
        super().adopt(policy, others)
        self.target.load_state_dict(policy.model.state_dict())

    def forget_episodes(self) -> None:
        self._unfinished = []

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        return [
            update_metric("q_loss", "The mean Huber loss.", "", "lower"),
            update_metric("q_value", "The mean Q of the actions taken."),
            update_metric("epsilon", "Share of random actions."),
            update_metric("replay_size", "Transitions in the replay."),
        ]

    @classmethod
    def memory(cls, recipe: Recipe, inputs: int) -> dict[str, int]:
        replay = min(recipe.dqn.capacity, recipe.steps) * (2 * inputs + 4)
        return super().memory(recipe, inputs) | {"dqn.capacity": replay}
