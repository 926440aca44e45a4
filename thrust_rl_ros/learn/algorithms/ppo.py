"""Proximal policy optimisation, in the order in which it runs: explore, estimate advantages, descend."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.backpropagation import Pass
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.losses import gather_q, ppo_policy_loss, ppo_value_loss
from thrust_rl_ros.learn.models.mlp import Mlp, Normaliser, Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.slopes import ppo_policy_slope, ppo_value_slope
from thrust_rl_ros.learn.storage.rollout import Rollout, Samples

_WARM_UP_EPOCHS, _WARM_UP_BATCH = 6, 256
_RAMP_SHARE = 0.1
_LOG_ROOT_TAU = math.log(math.tau) / 2
_RATE_STEP = 1.3
_RATE_BOUNDS = (0.01, 10.0)  # As multiples of the recipe's rate.


class Ppo(nn.Module):
    """An actor and a critic. The critic also sees the privileged end of each observation."""

    def __init__(self, recipe: Recipe, problem: EnvFactory, observation_size: int, ranks: ProcessGroup) -> None:
        super().__init__()
        self.settings = settings = recipe.ppo
        self._ranks, self._symmetry = ranks, problem.symmetry
        self._discrete, self._outputs = problem.actions.discrete, problem.actions.outputs
        self.random = seeded(derive_seed(recipe.seed, f"learner {ranks.rank}"))
        weights = seeded(derive_seed(recipe.seed, "weights"))
        actor = Mlp(problem.inputs, self._outputs, recipe.network, 0.01, weights)
        self.policy = Policy(Normaliser(observation_size, recipe.network.normalise), actor)
        has_start = bool(recipe.start or recipe.clones_first)
        # A warm-up is too short to unlearn large random values.
        self.critic = Mlp(observation_size, 1, recipe.network, 0.01 if has_start else 1.0, weights)
        if not self._discrete:
            self.log_std = nn.Parameter(torch.full((self._outputs,), math.log(settings.initial_std)))
        self.return_statistics = Normaliser(1)
        self.to(ranks.device)
        self._discounted = torch.zeros(recipe.num_envs, device=ranks.device)
        # A new critic's first estimates would undo a policy that is already good.
        self._warm_up_share = settings.warm_up_share if has_start else 0.0
        self._is_warming_up, self._rollout_size = False, recipe.num_envs * settings.rollout_steps
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, ranks)

    def explore(self, observations: Tensor, progress: float) -> Tensor:
        """Draw actions. Call it where autograd is off."""
        outputs = self._outputs_for(observations)
        noise = torch.empty(outputs.shape)
        if self._discrete:
            # The largest score plus Gumbel noise is a draw from the softmax.
            return (outputs - noise.exponential_(generator=self.random).log_().to(outputs.device)).argmax(-1)
        # A broken sensor must not send NaN on into the environment.
        outputs.nan_to_num_(0.0, 0.0, 0.0)
        return outputs.addcmul_(noise.normal_(generator=self.random).to(outputs.device), self.log_std.exp())

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Update on one rollout, and return figures about it. `progress` runs from 0 to 1."""
        settings = self.settings
        self._begin_update(progress)
        with torch.no_grad():
            raw = self._estimate(rollout)
            samples, held_out = raw.split(settings.held_out, self._new_seed()) if settings.held_out else (raw, None)
            samples = self._prepared(samples)
        self._warm_up(self.critic, samples)
        last_epoch = self._descend(samples)
        figures = self._summarise(last_epoch, raw, held_out) if last_epoch else {}
        self._adapt_rate(figures)
        # Only now, so that the update saw each observation as the policy did when it acted.
        self.policy.normaliser.update(raw.observations, self._ranks)
        return figures

    def shared_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps once."""
        return {"networks": self.state_dict(), "optimiser": self.optimiser.state(), "warming_up": self._is_warming_up}

    def own_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for each rank."""
        return {"random": self.random.get_state(), "discounted": self._discounted.cpu()}

    def restore(self, shared: dict[str, Any], own: dict[str, Any] | None) -> None:
        """Go on from a checkpoint. A rank that is new has no state of its own."""
        self.load_state_dict(shared["networks"])
        self.optimiser.restore(shared["optimiser"])
        self._is_warming_up = shared["warming_up"]
        if own is not None:
            self.random.set_state(own["random"])
            self._discounted.copy_(own["discounted"])

    def _begin_update(self, progress: float) -> None:
        settings, optimiser = self.settings, self.optimiser
        was_warming_up, self._is_warming_up = self._is_warming_up, progress < self._warm_up_share
        share = 1 - progress if settings.schedule == "linear" else 1.0
        if self._warm_up_share and not self._is_warming_up:
            # Adam's first steps are as long as its rate allows, which would undo a policy that is already good.
            share *= min(1.0, max(_RATE_BOUNDS[0], (progress - self._warm_up_share) / _RAMP_SHARE))
        actor_begins = was_warming_up and not self._is_warming_up
        if settings.schedule != "adaptive" or actor_begins:
            optimiser.rate = settings.learning_rate * share
        if actor_begins:
            optimiser.forget()  # The actor's moments are zero, which so late would make its first steps too long.

    def _outputs_for(self, observations: Tensor) -> Tensor:
        return Pass(self.policy.perceptron, self.policy.inputs_of(observations)).outputs

    def _value_of(self, observations: Tensor) -> Tensor:
        return Pass(self.critic, self.policy.normaliser.forward(observations)).outputs[..., 0]

    def _estimate(self, rollout: Rollout) -> Samples:
        if self.settings.scale_rewards:
            rollout = rollout._replace(rewards=self._scaled_rewards(rollout))
        self._level(self.critic, rollout)
        return rollout.samples(
            self._value_of,
            lambda observations, actions: self._log_probabilities(self._outputs_for(observations), actions),
            self.settings.discount,
            self.settings.gae_lambda,
        )

    def _level(self, critic: Mlp, rollout: Rollout) -> None:
        """Start a new critic at a trained policy's mean value, which would take all of its warm-up to reach."""
        if self._is_warming_up and not (bias := critic.biases[-1]).any():
            kept = rollout.valid & rollout.rewards.isfinite()
            lost = 1 - self.settings.discount * ~rollout.terminated[kept]
            reward, loss = self._ranks.reduce(torch.stack([rollout.rewards[kept].sum(), lost.sum()]))
            bias.copy_((reward / loss).nan_to_num(0.0, 0.0, 0.0))

    def _warm_up(self, critic: Mlp, samples: Samples) -> None:
        """A critic that lags makes the actor short-sighted, so it catches up in many small steps of its own."""
        passes = _WARM_UP_EPOCHS * self._rollout_size // _WARM_UP_BATCH + 1
        for _ in range(passes if self._is_warming_up else 0):
            drawn = torch.randint(max(1, samples.size), (min(samples.size, _WARM_UP_BATCH),), generator=self.random)
            batch = samples.rows(drawn.to(samples.returns.device))
            values = critic.forward(batch.observations).squeeze(-1)
            self.optimiser.step(ppo_value_loss(values, batch.old_values, batch.returns))

    def _scaled_rewards(self, rollout: Rollout) -> Tensor:
        returns = rollout.rewards.nan_to_num(0.0, 0.0, 0.0)
        discounted, goes_on = self._discounted, (~(rollout.terminated | rollout.truncated)).float()
        for row, going in zip(returns, goes_on, strict=True):
            discounted = row.add_(discounted, alpha=self.settings.discount) * going
        self._discounted = discounted
        self.return_statistics.update(returns[rollout.valid][:, None], self._ranks)
        return rollout.rewards * self.return_statistics.gain

    def _prepared(self, samples: Samples) -> Samples:
        """Normalise once for all epochs, and give every column a second axis: the sample, and its mirror image."""
        advantages = samples.advantages - samples.advantages.mean()
        advantages /= advantages.square().mean().sqrt() + 1e-8
        samples = Samples(*(column[:, None] for column in samples._replace(advantages=advantages)))
        observations, actions = samples.observations, samples.actions
        if self._symmetry is not None:
            observations = torch.cat([observations, _reflected(observations, self._symmetry.observation)], dim=1)
            if self._discrete:
                mirrored = torch.as_tensor(self._symmetry.output.source, device=actions.device)[actions]
            else:
                mirrored = _reflected(actions, self._symmetry.output)
            actions = torch.cat([actions, mirrored], dim=1)
        return samples._replace(observations=self.policy.normaliser(observations), actions=actions)

    def _log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if self._discrete:
            return gather_q(outputs.log_softmax(-1), actions)
        deviations = (actions - outputs).div_(self.log_std.exp())
        return deviations.square_().sum(-1).mul_(-0.5).sub_((self.log_std + _LOG_ROOT_TAU).sum())

    def _entropy(self, outputs: Tensor) -> Tensor:
        if self._discrete:
            return torch.special.entr(outputs.softmax(-1)).sum(-1).mean()  # type: ignore[no-any-return]
        return (self.log_std + _LOG_ROOT_TAU + 0.5).sum()

    @torch.inference_mode()
    def _descend(self, samples: Samples) -> list[Tensor]:
        """Return the figures of each minibatch of the last epoch."""
        settings, last_epoch = self.settings, []
        # Steps spent on resets are left out, so ranks may differ by a few samples.
        [count] = self._ranks.agree([math.ceil(samples.size / settings.batch_size)], "MIN")
        is_one_batch = samples.size <= settings.batch_size  # Then its order does not matter.
        for epoch in range(settings.epochs):
            seed = self._new_seed()
            batches = [samples] if is_one_batch else samples.minibatches(settings.batch_size, seed)
            for batch in itertools.islice(batches, int(count)):
                outputs, values = self._find_gradients(batch)
                if self.optimiser.descend() and epoch == settings.epochs - 1:
                    last_epoch.append(self._figures_on(batch, outputs, values))
        return last_epoch

    def _find_gradients(self, batch: Samples) -> tuple[Tensor, Tensor]:
        """Differentiate policy loss + weighted value loss - weighted entropy. Return both networks' outputs."""
        settings, gradients = self.settings, self.optimiser.cleared_gradients()
        rows, shape = batch.observations.flatten(0, 1), batch.observations.shape[:2]
        critic = Pass(self.critic, rows)
        values = critic.outputs.view(shape)
        slope = ppo_value_slope(values, batch.old_values, batch.returns, settings.value_clip, settings.value_weight)
        critic.backward(slope.view_as(critic.outputs), gradients)

        policy = self.policy
        actor = Pass(policy.perceptron, policy.unprivileged(rows))
        outputs = actor.outputs.view(*shape, -1)
        if not self._is_warming_up:
            slope = (self._slope_by_scores if self._discrete else self._slope_by_means)(outputs, batch)
            actor.backward(slope.view_as(actor.outputs), gradients)
        return outputs, values

    def _slope_by_scores(self, scores: Tensor, batch: Samples) -> Tensor:
        settings, logs, actions = self.settings, scores.log_softmax(-1), batch.actions.unsqueeze(-1)
        taken, chances = logs.gather(-1, actions).squeeze(-1), logs.exp()
        by_taken = ppo_policy_slope(taken, batch.old_log_probabilities, batch.advantages, settings.clip).unsqueeze(-1)
        slope = (chances * by_taken).neg_().scatter_add_(-1, actions, by_taken)
        if settings.entropy_weight:
            entropies = -(chances * logs).sum(-1, keepdim=True)
            slope.addcmul_(chances, logs + entropies, value=settings.entropy_weight / taken.numel())
        return slope

    def _slope_by_means(self, means: Tensor, batch: Samples) -> Tensor:
        """This also writes the gradient of `log_std`."""
        settings, std = self.settings, self.log_std.exp()
        taken = self._log_probabilities(means, batch.actions)
        by_taken = ppo_policy_slope(taken, batch.old_log_probabilities, batch.advantages, settings.clip)
        deviations = (batch.actions - means).div_(std)
        weighted = deviations * by_taken.unsqueeze(-1)
        by_log_std = (weighted * deviations).sum((0, 1)) - by_taken.sum() - settings.entropy_weight
        self.optimiser.gradients[self.log_std].copy_(by_log_std)
        return weighted.div_(std)

    def _figures_on(self, batch: Samples, outputs: Tensor, values: Tensor) -> Tensor:
        settings, taken = self.settings, self._log_probabilities(outputs, batch.actions)
        return self._figures_of(
            (taken - batch.old_log_probabilities)[:, 0],
            ppo_policy_loss(taken, batch.old_log_probabilities, batch.advantages, settings.clip),
            ppo_value_loss(values, batch.old_values, batch.returns, settings.value_clip),
            self._entropy(outputs),
        )

    @torch.no_grad()
    def _figures_of(self, log_ratio: Tensor, *losses: Tensor) -> Tensor:
        excess = log_ratio.expm1()
        clipped = (excess.abs() > self.settings.clip).float().mean()
        return torch.stack([(excess - log_ratio).mean(), clipped, *losses])

    @torch.no_grad()
    def _summarise(self, batches: list[Tensor], samples: Samples, held_out: Samples | None) -> dict[str, float]:
        means = self._ranks.reduce(torch.stack(batches).mean(0)) / self._ranks.count
        names = ("kl", "clip_fraction", "policy_loss", "value_loss", "entropy")
        figures = dict(zip(names, means.tolist(), strict=True))
        if self._discrete:
            figures["exploration"] = figures["entropy"] / math.log(self._outputs) if self._outputs > 1 else 1.0
        else:
            figures["exploration"] = float(self.log_std.mean().exp()) / self.settings.initial_std
        unexplained = samples.advantages.var(correction=0) / samples.returns.var(correction=0)
        figures["explained_variance"] = float(1 - unexplained)
        if held_out is not None:
            values = self._value_of(held_out.observations)
            figures["held_out_value_loss"] = float(ppo_value_loss(values, held_out.old_values, held_out.returns))
        return figures

    def _adapt_rate(self, figures: dict[str, float]) -> None:
        if self.settings.schedule != "adaptive" or not figures or self._is_warming_up:
            return
        kl, target, (lowest, highest) = figures["kl"], self.settings.target_kl, _RATE_BOUNDS
        factor = 1 / _RATE_STEP if kl > 2 * target else _RATE_STEP if kl < target / 2 else 1.0
        start = self.settings.learning_rate
        self.optimiser.rate = min(max(self.optimiser.rate * factor, lowest * start), highest * start)

    def _new_seed(self) -> int:
        return int(torch.randint(2**62, (), generator=self.random))


def _reflected(values: Tensor, reflection: Any) -> Tensor:
    source = torch.as_tensor(reflection.source, device=values.device)
    return values.gather(-1, source.expand(values.shape)) * torch.as_tensor(reflection.sign).to(values)
