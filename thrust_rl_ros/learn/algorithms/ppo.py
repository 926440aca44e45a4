"""Proximal policy optimisation (Schulman et al., 2017), in the order in which it runs."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.algorithms.base import Algorithm, Checkpoint, TrainingSetup
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.losses import gather_q, generalised_advantages, ppo_policy_loss, ppo_value_loss
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.base import Model
from thrust_rl_ros.learn.models.factory import make_model
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.storage.rollout import Rollout, Samples

_WARM_UP_EPOCHS, _WARM_UP_BATCH = 6, 256
_RAMP_SHARE = 0.1
_LOG_ROOT_TAU = math.log(math.tau) / 2
_RATE_STEP = 1.3
_RATE_BOUNDS = (0.01, 10.0)  # As multiples of the recipe's learning rate.


class PpoLoss(NamedTuple):
    """The loss of a minibatch and its parts. `log_ratios` (samples,) compare the policy with the one that acted."""

    total: Tensor
    log_ratios: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor


class Ppo(Algorithm):
    """An actor and a critic. The critic also sees the privileged end of each observation.

    Continuous actions are Gaussian around the actor's outputs, and discrete ones follow their softmax.
    """

    is_distributed = True

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        recipe, actions, device = setup.recipe, setup.factory.actions, setup.group.device
        self.settings = settings = recipe.ppo
        self._symmetry, self._discrete, self._outputs = setup.factory.symmetry, actions.discrete, actions.outputs
        self.random = seeded(derive_seed(recipe.seed, f"learner {self.group.rank}"))
        weights = seeded(derive_seed(recipe.seed, "weights"))
        self.policy = setup.make_policy(0.01, weights)
        has_start = bool(recipe.start or recipe.clones_first)
        # A warm-up is too short to unlearn large random values.
        self.critic = make_model(setup.observation_size, 1, recipe.network, 0.01 if has_start else 1.0, weights)
        if not self._discrete:
            self.log_std = nn.Parameter(torch.full((self._outputs,), math.log(settings.initial_std)))
        self.return_statistics = Normaliser(1)
        self.to(device)
        self._discounted = torch.zeros(recipe.num_envs, device=device)
        # A new critic's first estimates would undo a policy that is already good.
        self._warm_up_share = settings.warm_up_share if has_start else 0.0
        self._is_warming_up, self._rollout_size = False, recipe.num_envs * settings.rollout_steps
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, self.group)

    def act(self, observations: Tensor, progress: float) -> Tensor:
        return self._explore(self.policy.forward(observations)[0])

    def _explore(self, outputs: Tensor) -> Tensor:
        noise = torch.empty(outputs.shape)
        if self._discrete:
            # The largest score plus Gumbel noise is a draw from the softmax.
            return (outputs - noise.exponential_(generator=self.random).log_().to(outputs.device)).argmax(-1)
        # A broken sensor must not send NaN on into the environment.
        outputs.nan_to_num_(0.0, 0.0, 0.0)
        return outputs.addcmul_(noise.normal_(generator=self.random).to(outputs.device), self.log_std.exp())

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        assert rollout is not None
        self._schedule_learning_rate(progress)
        with torch.no_grad():
            every = self._estimate_advantages(rollout).flatten(rollout.valid)
            share = self.settings.held_out
            samples, held_out = every.split(share, self._new_seed()) if share else (every, None)
            samples = self._normalised_and_mirrored(samples)
        self._warm_up_critic(self.critic, samples)
        last_epoch = self._run_epochs(samples)
        metrics = self._summarise(last_epoch, every, held_out) if last_epoch else {}
        self._adapt_learning_rate(metrics)
        # Only now, so that the update saw each observation as the policy did when it acted.
        self.policy.normaliser.update(every.observations, self.group)
        return metrics

    def _estimate_advantages(self, rollout: Rollout) -> Samples:
        """Return samples (time, environments, ...). The networks are still those that acted."""
        settings = self.settings
        if settings.scale_rewards:
            rollout = rollout._replace(rewards=self._scaled_rewards(rollout))
        self._init_critic_bias(self.critic, rollout)
        values, next_values = rollout.values(lambda seen: values_of(self.critic, self.policy.normaliser(seen)))
        ends = (rollout.terminated, rollout.truncated)
        advantages = generalised_advantages(
            rollout.rewards, values, next_values, *ends, settings.discount, settings.gae_lambda
        )
        outputs, _ = self.policy(rollout.observations)
        log_probabilities = self._log_probabilities(outputs, rollout.actions)
        return Samples(
            rollout.observations, rollout.actions, log_probabilities, values, advantages, advantages + values
        )

    def _normalised_and_mirrored(self, samples: Samples) -> Samples:
        """Normalise once for all epochs, and give every column a second axis: the sample, and its mirror image."""
        advantages = standardised(samples.advantages, samples.advantages)
        samples = Samples(*(column[:, None] for column in samples._replace(advantages=advantages)))
        observations, actions = self._with_images(samples.observations, samples.actions)
        return samples._replace(observations=self.policy.normaliser(observations), actions=actions)

    def _with_images(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Add the mirror images along the second axis, which has a length of one."""
        if self._symmetry is not None:
            observations = torch.cat([observations, _reflected(observations, self._symmetry.observation)], dim=1)
            if self._discrete:
                mirrored = torch.as_tensor(self._symmetry.output.source, device=actions.device)[actions]
            else:
                mirrored = _reflected(actions, self._symmetry.output)
            actions = torch.cat([actions, mirrored], dim=1)
        return observations, actions

    def _run_epochs(self, samples: Samples) -> list[Tensor]:
        """Take a gradient step on each minibatch of each epoch. Return the statistics of the last epoch's."""
        settings, last_epoch = self.settings, []
        # Steps spent on resets are left out, so processes may differ by a few samples.
        [count] = self.group.agree([math.ceil(samples.size / settings.batch_size)], "MIN")
        is_one_batch = samples.size <= settings.batch_size  # Then its order does not matter.
        for epoch in range(settings.epochs):
            seed = self._new_seed()
            batches = [samples] if is_one_batch else samples.minibatches(settings.batch_size, seed)
            for batch in itertools.islice(batches, int(count)):
                loss = self._loss(batch)
                if self.optimiser.step(loss.total) and epoch == settings.epochs - 1:
                    last_epoch.append(self._statistics_of(loss))
        return last_epoch

    def _loss(self, batch: Samples) -> PpoLoss:
        """Take a minibatch of `_normalised_and_mirrored`, whose axes begin with (samples, images)."""
        outputs, _ = self.policy.model.forward(self.policy.unprivileged(batch.observations))
        return self._loss_of(outputs, values_of(self.critic, batch.observations), batch)

    def _loss_of(self, outputs: Tensor, values: Tensor, batch: Samples) -> PpoLoss:
        settings = self.settings
        log_probabilities, entropy = self._log_probabilities(outputs, batch.actions), self._entropy(outputs)
        policy_loss = ppo_policy_loss(log_probabilities, batch.old_log_probabilities, batch.advantages, settings.clip)
        value_loss = ppo_value_loss(values, batch.old_values, batch.returns, settings.value_clip)
        total = settings.value_weight * value_loss
        if not self._is_warming_up:
            total = total + policy_loss
            if settings.entropy_weight:
                total = total - settings.entropy_weight * entropy
        log_ratios = (log_probabilities.detach() - batch.old_log_probabilities)[:, 0]
        return PpoLoss(total, log_ratios, policy_loss, value_loss, entropy)

    def _log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if self._discrete:
            return gather_q(outputs.log_softmax(-1), actions)
        deviations = (actions - outputs) / self.log_std.exp()
        return -0.5 * deviations.square().sum(-1) - (self.log_std + _LOG_ROOT_TAU).sum()

    def _entropy(self, outputs: Tensor) -> Tensor:
        if self._discrete:
            logs = outputs.log_softmax(-1)
            return -(logs.exp() * logs).sum(-1).mean()
        return (self.log_std + _LOG_ROOT_TAU + 0.5).sum()

    def _scaled_rewards(self, rollout: Rollout) -> Tensor:
        """Divide the rewards by the running deviation of the discounted return."""
        returns = rollout.rewards.nan_to_num(0.0, 0.0, 0.0)
        discounted, goes_on = self._discounted, (~(rollout.terminated | rollout.truncated)).float()
        for row, going in zip(returns, goes_on, strict=True):
            discounted = row.add_(discounted, alpha=self.settings.discount) * going
        self._discounted = discounted
        self.return_statistics.update(returns[rollout.valid][:, None], self.group)
        return rollout.rewards * self.return_statistics.gain

    def _init_critic_bias(self, critic: Model, rollout: Rollout) -> None:
        """Set a new critic's output bias to mean reward / (1 - gamma), which would take its whole warm-up to learn."""
        if self._is_warming_up and not critic.output_bias.any():
            kept = rollout.valid & rollout.rewards.isfinite()
            # After a true end nothing follows, as if gamma were 0.
            decays = 1 - self.settings.discount * ~rollout.terminated[kept]
            reward, decay = self.group.reduce(torch.stack([rollout.rewards[kept].sum(), decays.sum()]))
            critic.output_bias.copy_((reward / decay).nan_to_num(0.0, 0.0, 0.0))

    def _warm_up_critic(self, critic: Model, samples: Samples) -> None:
        """A critic that lags makes the actor short-sighted, so it catches up in many small steps of its own."""
        passes = _WARM_UP_EPOCHS * self._rollout_size // _WARM_UP_BATCH + 1
        for _ in range(passes if self._is_warming_up else 0):
            drawn = torch.randint(max(1, samples.size), (min(samples.size, _WARM_UP_BATCH),), generator=self.random)
            batch = samples.rows(drawn)
            self.optimiser.step(ppo_value_loss(values_of(critic, batch.observations), batch.old_values, batch.returns))

    def _schedule_learning_rate(self, progress: float) -> None:
        settings, optimiser = self.settings, self.optimiser
        was_warming_up, self._is_warming_up = self._is_warming_up, progress < self._warm_up_share
        share = 1 - progress if settings.schedule == "linear" else 1.0
        if self._warm_up_share and not self._is_warming_up:
            # Adam's first steps are as long as its rate allows, which would undo a policy that is already good.
            share *= min(1.0, max(_RATE_BOUNDS[0], (progress - self._warm_up_share) / _RAMP_SHARE))
        actor_begins = was_warming_up and not self._is_warming_up
        if settings.schedule != "adaptive" or actor_begins:
            optimiser.learning_rate = settings.learning_rate * share
        if actor_begins:
            optimiser.reset_moments()  # The actor's are zero, which so late would make its first steps too long.

    def _adapt_learning_rate(self, metrics: dict[str, float]) -> None:
        if self.settings.schedule != "adaptive" or not metrics or self._is_warming_up:
            return
        kl, target, (lowest, highest) = metrics["kl"], self.settings.target_kl, _RATE_BOUNDS
        factor = 1 / _RATE_STEP if kl > 2 * target else _RATE_STEP if kl < target / 2 else 1.0
        start, adapted = self.settings.learning_rate, self.optimiser.learning_rate * factor
        self.optimiser.learning_rate = min(max(adapted, lowest * start), highest * start)

    @torch.no_grad()
    def _statistics_of(self, loss: PpoLoss) -> Tensor:
        excess = loss.log_ratios.expm1()
        kl, clipped = (excess - loss.log_ratios).mean(), (excess.abs() > self.settings.clip).float().mean()
        return torch.stack([kl, clipped, loss.policy_loss, loss.value_loss, loss.entropy])

    @torch.no_grad()
    def _summarise(self, statistics: list[Tensor], samples: Samples, held_out: Samples | None) -> dict[str, float]:
        means = self.group.reduce(torch.stack(statistics).mean(0)) / self.group.count
        names = ("kl", "clip_fraction", "policy_loss", "value_loss", "entropy")
        metrics = dict(zip(names, means.tolist(), strict=True))
        if self._discrete:
            metrics["exploration"] = metrics["entropy"] / math.log(self._outputs) if self._outputs > 1 else 1.0
        else:
            metrics["exploration"] = float(self.log_std.mean().exp()) / self.settings.initial_std
        unexplained = samples.advantages.var(correction=0) / samples.returns.var(correction=0)
        metrics["explained_variance"] = float(1 - unexplained)
        if held_out is not None:
            values = values_of(self.critic, self.policy.normaliser(held_out.observations))
            metrics["held_out_value_loss"] = float(ppo_value_loss(values, held_out.old_values, held_out.returns))
        return metrics

    def _new_seed(self) -> int:
        return int(torch.randint(2**62, (), generator=self.random))

    def state(self) -> tuple[Checkpoint, Checkpoint]:
        shared, own = super().state()
        return shared | {"warming_up": self._is_warming_up}, own | {"discounted": self._discounted.cpu()}

    def restore(self, shared: Checkpoint, own: Checkpoint | None) -> None:
        super().restore(shared, own)
        self._is_warming_up = shared["warming_up"]
        if own is not None:
            self._discounted.copy_(own["discounted"])

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        held_out = update_metric("held_out_value_loss", "The critic's squared error on held-out samples.", "", "lower")
        return [
            update_metric("policy_loss", "The clipped surrogate, negated."),
            update_metric("value_loss", "The critic's squared error.", "", "lower"),
            update_metric(
                "explained_variance", "Share of the returns' variance that the critic foresaw.", "", "higher"
            ),
            update_metric("entropy", "Entropy of the actions.", "nat"),
            update_metric("exploration", "Entropy as a share of the largest, or action noise as a share of the first."),
            update_metric("kl", "How far the update moved the policy.", "nat"),
            update_metric("clip_fraction", "Share of samples whose ratio was clipped."),
            *([held_out] if recipe.ppo.held_out else []),
        ]

    @classmethod
    def memory(cls, recipe: Recipe, inputs: int) -> dict[str, int]:
        rows = min(recipe.num_envs * recipe.ppo.rollout_steps, recipe.ppo.batch_size)
        return {"ppo.batch_size": 2 * rows * (inputs + sum(recipe.network.hidden))}


def standardised(values: Tensor, like: Tensor) -> Tensor:
    """Return the values less the mean of `like`, over its deviation."""
    mean = like.mean()
    return (values - mean) / ((like - mean).square().mean().sqrt() + 1e-8)


def values_of(critic: Model, normalised: Tensor) -> Tensor:
    """Return a critic's values (...) of normalised observations (..., observation size)."""
    values, _ = critic.forward(normalised)
    return values[..., 0]


def _reflected(values: Tensor, reflection: Any) -> Tensor:
    source = torch.as_tensor(reflection.source, device=values.device)
    return values.gather(-1, source.expand(values.shape)) * torch.as_tensor(reflection.sign).to(values)
