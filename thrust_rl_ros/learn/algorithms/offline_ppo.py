"""PPO on recorded steps, alone or beside the simulator's: correct for who acted, descend, and stay close to them."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from thrust_rl_ros.learn.algorithms.bc import show_log
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.algorithms.ppo import Ppo
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.losses import gather_q, ppo_policy_loss, ppo_value_loss, v_trace_advantages
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer, BagSplit, Behaviour
from thrust_rl_ros.learn.storage.rollout import Rollout, Samples
from thrust_rl_ros.utils.errors import InputError

_HALVINGS = 8


class _Recorded(NamedTuple):
    samples: Samples
    behaviour: Behaviour

    def rows(self, indices: Tensor) -> "_Recorded":
        indices = indices.to(self.samples.returns.device)
        return _Recorded(self.samples.rows(indices), Behaviour(*(column[indices] for column in self.behaviour)))


class OfflinePpo(Ppo):
    """On a recorded step, a continuous policy is judged with the noise that the robot had, and not its own."""

    drift_at_start: Tensor

    def __init__(
        self, recipe: Recipe, problem: EnvFactory, observation_size: int, ranks: ProcessGroup, logs: BagSplit
    ) -> None:
        super().__init__(recipe, problem, observation_size, ranks)
        self._logs, self._share, self._max_drift = logs, recipe.bag_share, recipe.from_bags.max_drift
        per_simulated = 1.0 if self._share == 1 else self._share / (1 - self._share)
        self._stretches = max(1, round(recipe.num_envs * per_simulated))
        self._batch_size = max(1, round(self.settings.batch_size * per_simulated))
        # The robot is not the simulator, so one critic could not be right about both.
        self.bag_critic = self.critic if self._share == 1 else copy.deepcopy(self.critic)
        self.register_buffer("drift_at_start", torch.zeros((), device=ranks.device))
        settings = self.settings
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, ranks)

    def check_start(self, is_a_clone: bool) -> None:
        """Refuse a policy that the cap would keep from moving at all."""
        drift = self._drift_on(self._logs.training)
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

    def learn(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        """Update on stretches drawn from the bags, and on the simulator's rollout if there is one."""
        log, length = self._logs.training, self.settings.rollout_steps
        show_log(self.policy.normaliser, log, self._ranks)
        self._begin_update(progress)
        before, drift_before = self._actor_vector(), self._drift_on(log)
        recorded = self._corrected(log, log.draw(length, self._stretches, self.random), rollout is None)
        self._warm_up(self.bag_critic, recorded.samples)
        self._batches = self._minibatches(recorded)
        figures = self._learn_from_bags_alone(recorded.samples) if rollout is None else super().learn(rollout, progress)
        figures["drift"] = self._hold_to_cap(before, max(self._cap_at(progress), drift_before))
        if held_out := self._logs.held_out:
            figures["held_out_bag_value_loss"] = self._value_loss_on(held_out)
        return figures

    def _learn_from_bags_alone(self, samples: Samples) -> dict[str, float]:
        last_epoch = []
        for epoch in range(self.settings.epochs):
            for _ in range(0, samples.size, self._batch_size):
                batch = next(self._batches)
                loss, (log_probabilities, *losses) = self._recorded_loss(batch)
                if self.optimiser.step(loss) and epoch == self.settings.epochs - 1:
                    last_epoch.append(
                        self._figures_of(log_probabilities - batch.samples.old_log_probabilities, *losses)
                    )
        raw = samples._replace(advantages=samples.returns - samples.old_values)
        figures = self._summarise(last_epoch, raw, None) if last_epoch else {}
        figures.pop("exploration", None)  # It was the robot that explored.
        self._adapt_rate(figures)
        return figures

    @torch.no_grad()
    def _corrected(self, log: BagBuffer, places: Tensor, measures_returns: bool = False) -> _Recorded:
        """Estimate this policy's advantages from steps that another may have taken."""
        rollout, behaviour, settings = log.rollout(places), log.behaviour(places), self.settings
        rewards = rollout.rewards
        if settings.scale_rewards:
            rewards = self._scaled_rewards(rollout) if measures_returns else rewards * self.return_statistics.gain
        self._level(self.bag_critic, rollout._replace(rewards=rewards))
        observations = self.policy.normaliser(rollout.observations)
        values, next_values = rollout.values(lambda seen: self.bag_critic.forward(self.policy.normaliser(seen))[..., 0])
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
        return _Recorded(flat, Behaviour(*(column.flatten(0, 1) for column in behaviour)))

    def _minibatches(self, recorded: _Recorded) -> Iterator[_Recorded]:
        while True:
            order = torch.randperm(recorded.samples.size, generator=self.random)
            yield from map(recorded.rows, torch.split(order, self._batch_size))

    def _distribution(self, normalised: Tensor, actions: Tensor, behaviour: Behaviour) -> tuple[Tensor, Tensor, Tensor]:
        """Return each action's log probability, the mean entropy, and the drift: KL(behaviour || policy)."""
        outputs = self.policy.on_normalised(normalised)
        if self._discrete:
            logs, epsilon = outputs.log_softmax(-1), behaviour.spread[..., None].clamp(max=1.0)
            chances = epsilon / self._outputs + (1 - epsilon) * nn.functional.one_hot(behaviour.intended, self._outputs)
            drift = (torch.xlogy(chances, chances) - chances * logs).sum(-1).mean()
            return gather_q(logs, actions), -(logs.exp() * logs).sum(-1).mean(), drift
        noise: Any = Normal(0.0, behaviour.spread[..., None], validate_args=False)
        drift = ((outputs - behaviour.intended) / noise.scale).square().sum(-1).mean() / 2
        return noise.log_prob(actions - outputs).sum(-1), noise.entropy().mean() * self._outputs, drift

    def _recorded_loss(self, batch: _Recorded) -> tuple[Tensor, tuple[Tensor, ...]]:
        samples, settings = batch.samples, self.settings
        log_probabilities, entropy, _ = self._distribution(samples.observations, samples.actions, batch.behaviour)
        values = self.bag_critic.forward(samples.observations).squeeze(-1)
        policy_loss = ppo_policy_loss(
            log_probabilities, samples.old_log_probabilities, samples.advantages, settings.clip
        )
        value_loss = ppo_value_loss(values, samples.old_values, samples.returns, settings.value_clip)
        loss = value_loss * settings.value_weight
        if not self._is_warming_up:
            loss = loss + policy_loss
        return loss, (log_probabilities, policy_loss, value_loss, entropy)

    def _find_gradients(self, batch: Samples) -> tuple[Tensor, Tensor]:
        simulated = super()._find_gradients(batch)
        with torch.inference_mode(False):
            self.optimiser.blend(self._recorded_loss(next(self._batches))[0], self._share)
        return simulated

    def _cap_at(self, progress: float) -> float:
        """The cap is reached only at the end. A policy that got there early would go on to learn the log's noise."""
        share = max(0.0, progress - self._warm_up_share) / (1 - self._warm_up_share)
        return float(self.drift_at_start) + self._max_drift * share**2

    @torch.no_grad()
    def _hold_to_cap(self, before: Tensor, cap: float) -> float:
        """Shorten the update until the drift is within the cap, and return the drift."""
        after, drift = self._actor_vector(), self._drift_on(self._logs.training)
        for kept in [*(0.5 ** (1 + halving) for halving in range(_HALVINGS)), 0.0]:
            if drift <= cap:
                break
            parameters = list(self.policy.parameters())
            parts = torch.split(torch.lerp(before, after, kept), [parameter.numel() for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.copy_(part.view_as(parameter))
            drift = self._drift_on(self._logs.training)
        return drift

    @torch.no_grad()
    def _drift_on(self, log: BagBuffer) -> float:
        [places] = log.probe()
        normalised = self.policy.normaliser(log.observations(places))
        return float(self._distribution(normalised, log.actions(places), log.behaviour(places))[2])

    def _value_loss_on(self, log: BagBuffer) -> float:
        samples = self._corrected(log, log.probe(self.settings.rollout_steps)).samples
        return float(ppo_value_loss(samples.old_values, samples.old_values, samples.returns))

    def _actor_vector(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.policy.parameters()).detach()
