"""PPO on recorded steps, alone or beside the simulator's."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from thrust_rl_ros.learn.algorithms.base import TrainingSetup
from thrust_rl_ros.learn.algorithms.bc import fit_normaliser
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.algorithms.ppo import Ppo, PpoLoss, values_of
from thrust_rl_ros.learn.losses import gather_q, ppo_policy_loss, ppo_value_loss, v_trace_advantages
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer, BehaviourPolicy
from thrust_rl_ros.learn.storage.rollout import Rollout, Samples
from thrust_rl_ros.utils.errors import InputError

_HALVINGS = 8


class _RecordedSamples(NamedTuple):
    samples: Samples
    behaviour: BehaviourPolicy

    def rows(self, indices: Tensor) -> "_RecordedSamples":
        indices = indices.to(self.samples.returns.device)
        return _RecordedSamples(
            self.samples.rows(indices), BehaviourPolicy(*(column[indices] for column in self.behaviour))
        )


class OfflinePpo(Ppo):
    """PPO whose advantages on recorded steps are corrected by V-trace (Espeholt et al., 2018).

    Its *drift*, the KL from the policy that acted, is held under a cap. On a recorded step, a continuous policy is
    judged with the noise that the robot had, and not its own.
    """

    needs_probabilities = True
    is_distributed = False
    kept_policy = "the last policy"
    drift_at_start: Tensor

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        assert setup.bags is not None
        recipe, group = setup.recipe, setup.group
        self._starts_as_clone = recipe.clones_first
        self._bags, self._share, self._max_drift = setup.bags, recipe.bag_share, recipe.from_bags.max_drift
        per_simulated = 1.0 if self._share == 1 else self._share / (1 - self._share)
        self._sequences = max(1, round(recipe.num_envs * per_simulated))
        self._batch_size = max(1, round(self.settings.batch_size * per_simulated))
        # The robot is not the simulator, so one critic could not be right about both.
        self.bag_critic = self.critic if self._share == 1 else copy.deepcopy(self.critic)
        self.register_buffer("drift_at_start", torch.zeros((), device=group.device))
        settings = self.settings
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, group)

    def adopt(self, policy: Policy, others: Mapping[str, Tensor]) -> None:
        """Refuse a policy that the cap would keep from moving at all."""
        super().adopt(policy, others)
        drift, is_a_clone = self._drift_on(self._bags.training), self._starts_as_clone
        if self._discrete:
            # A softmax differs from epsilon-greedy even where both come from one network.
            self.drift_at_start.fill_(drift)
        elif not drift < self._max_drift:
            remedy = "Raise from_bags.cloning_steps" if is_a_clone else "Start from the policy that recorded them"
            raise InputError(
                f"the {'clone' if is_a_clone else 'start'} is far from the policy that acted in the bags: its drift is "
                f"{drift:.3g}, and from_bags.max_drift is {self._max_drift:g}. {remedy}, and give only one "
                "policy's bags."
            )

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        """Update on sequences drawn from the bags, and on the simulator's rollout if there is one."""
        buffer, length = self._bags.training, self.settings.rollout_steps
        fit_normaliser(self.policy.normaliser, buffer, self.group)
        self._schedule_learning_rate(progress)
        before, drift_before = self._actor_vector(), self._drift_on(buffer)
        recorded = self._v_trace_samples(buffer, buffer.draw(length, self._sequences, self.random), rollout is None)
        self._warm_up_critic(self.bag_critic, recorded.samples)
        self._batches = self._minibatches(recorded)
        metrics = (
            self._update_from_bags_alone(recorded.samples) if rollout is None else super().update(rollout, progress)
        )
        metrics["drift"] = self._hold_to_cap(before, max(self._cap_at(progress), drift_before))
        if held_out := self._bags.held_out:
            metrics["held_out_bag_value_loss"] = self._value_loss_on(held_out)
        return metrics

    def _update_from_bags_alone(self, samples: Samples) -> dict[str, float]:
        last_epoch = []
        for epoch in range(self.settings.epochs):
            for _ in range(0, samples.size, self._batch_size):
                loss = self._recorded_loss(next(self._batches))
                if self.optimiser.step(loss.total) and epoch == self.settings.epochs - 1:
                    last_epoch.append(self._statistics_of(loss))
        raw = samples._replace(advantages=samples.returns - samples.old_values)
        metrics = self._summarise(last_epoch, raw, None) if last_epoch else {}
        metrics.pop("exploration", None)  # It was the robot that explored.
        self._adapt_learning_rate(metrics)
        return metrics

    @torch.no_grad()
    def _v_trace_samples(self, buffer: BagBuffer, indices: Tensor, measures_returns: bool = False) -> _RecordedSamples:
        """Estimate this policy's advantages from steps that another may have taken."""
        rollout, behaviour, settings = buffer.rollout(indices), buffer.behaviour(indices), self.settings
        rewards = rollout.rewards
        if settings.scale_rewards:
            rewards = self._scaled_rewards(rollout) if measures_returns else rewards * self.return_statistics.gain
        self._init_critic_bias(self.bag_critic, rollout._replace(rewards=rewards))
        observations = self.policy.normaliser(rollout.observations)
        values, next_values = rollout.values(lambda seen: values_of(self.bag_critic, self.policy.normaliser(seen)))
        log_probabilities = self._distribution(observations, rollout.actions, behaviour)[0]
        ratios = (log_probabilities - behaviour.log_probabilities).exp()
        ends = (rollout.terminated, rollout.truncated)
        gains = v_trace_advantages(rewards, values, next_values, *ends, ratios, settings.discount, settings.gae_lambda)
        # Each advantage carries its truncated ratio, so the mean is taken out with the same weights.
        weights = ratios.clamp(max=1.0)
        advantages = gains - weights * (gains.sum() / (weights.sum() + 1e-8))
        advantages /= advantages.square().mean().sqrt() + 1e-8
        columns = (observations, rollout.actions, log_probabilities, values, advantages, values + gains)
        flat = Samples(*(column.flatten(0, 1) for column in columns))
        return _RecordedSamples(flat, BehaviourPolicy(*(column.flatten(0, 1) for column in behaviour)))

    def _minibatches(self, recorded: _RecordedSamples) -> Iterator[_RecordedSamples]:
        while True:
            order = torch.randperm(recorded.samples.size, generator=self.random)
            yield from map(recorded.rows, torch.split(order, self._batch_size))

    def _distribution(
        self, normalised: Tensor, actions: Tensor, behaviour: BehaviourPolicy
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each action's log probability, the mean entropy, and the drift: KL(behaviour || policy)."""
        outputs, _ = self.policy.model.forward(self.policy.unprivileged(normalised))
        if self._discrete:
            logs, epsilon = outputs.log_softmax(-1), behaviour.spread[..., None].clamp(max=1.0)
            chances = epsilon / self._outputs + (1 - epsilon) * nn.functional.one_hot(behaviour.intended, self._outputs)
            drift = (torch.xlogy(chances, chances) - chances * logs).sum(-1).mean()
            return gather_q(logs, actions), -(logs.exp() * logs).sum(-1).mean(), drift
        noise: Any = Normal(0.0, behaviour.spread[..., None], validate_args=False)
        drift = ((outputs - behaviour.intended) / noise.scale).square().sum(-1).mean() / 2
        return noise.log_prob(actions - outputs).sum(-1), noise.entropy().mean() * self._outputs, drift

    def _recorded_loss(self, batch: _RecordedSamples) -> PpoLoss:
        samples, settings = batch.samples, self.settings
        log_probabilities, entropy, _ = self._distribution(samples.observations, samples.actions, batch.behaviour)
        values = values_of(self.bag_critic, samples.observations)
        policy_loss = ppo_policy_loss(
            log_probabilities, samples.old_log_probabilities, samples.advantages, settings.clip
        )
        value_loss = ppo_value_loss(values, samples.old_values, samples.returns, settings.value_clip)
        total = settings.value_weight * value_loss
        if not self._is_warming_up:
            total = total + policy_loss
        log_ratios = log_probabilities.detach() - samples.old_log_probabilities
        return PpoLoss(total, log_ratios, policy_loss, value_loss, entropy)

    def _loss(self, batch: Samples) -> PpoLoss:
        simulated, recorded = super()._loss(batch), self._recorded_loss(next(self._batches))
        return simulated._replace(total=torch.lerp(simulated.total, recorded.total, self._share))

    def _cap_at(self, progress: float) -> float:
        """The cap is reached only at the end. A policy that got there early would go on to learn the bags' noise."""
        share = max(0.0, progress - self._warm_up_share) / (1 - self._warm_up_share)
        return float(self.drift_at_start) + self._max_drift * share**2

    @torch.no_grad()
    def _hold_to_cap(self, before: Tensor, cap: float) -> float:
        """Shorten the update until the drift is within the cap, and return the drift."""
        after, drift = self._actor_vector(), self._drift_on(self._bags.training)
        for kept in [*(0.5 ** (1 + halving) for halving in range(_HALVINGS)), 0.0]:
            if drift <= cap:
                break
            parameters = list(self.policy.parameters())
            parts = torch.split(torch.lerp(before, after, kept), [parameter.numel() for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.copy_(part.view_as(parameter))
            drift = self._drift_on(self._bags.training)
        return drift

    @torch.no_grad()
    def _drift_on(self, buffer: BagBuffer) -> float:
        [indices] = buffer.probe()
        normalised = self.policy.normaliser(buffer.observations(indices))
        return float(self._distribution(normalised, buffer.actions(indices), buffer.behaviour(indices))[2])

    def _value_loss_on(self, buffer: BagBuffer) -> float:
        samples = self._v_trace_samples(buffer, buffer.probe(self.settings.rollout_steps)).samples
        return float(ppo_value_loss(samples.old_values, samples.old_values, samples.returns))

    def _actor_vector(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.policy.parameters()).detach()

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        held_out = "The critic's squared error on the bags' held-out episodes."
        return [
            *super().metrics(recipe),
            update_metric("drift", "KL from the policy that acted in the bags.", "nat"),
            update_metric("held_out_bag_value_loss", held_out, "", "lower"),
        ]
