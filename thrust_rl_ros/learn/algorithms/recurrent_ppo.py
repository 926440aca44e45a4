"""PPO for networks with memory. It learns from each environment's whole sequence, back through the rollout's time."""

import torch
from torch import Tensor

from thrust_rl_ros.learn.algorithms.base import Checkpoint, TrainingSetup
from thrust_rl_ros.learn.algorithms.ppo import Ppo, standardised
from thrust_rl_ros.learn.envs.vec_env import Step
from thrust_rl_ros.learn.losses import generalised_advantages
from thrust_rl_ros.learn.models.base import State, restarted
from thrust_rl_ros.learn.storage.rollout import Rollout, Samples, sequence_batches


class RecurrentPpo(Ppo):
    """The actor and the critic each have a memory, and so has the mirror image of each environment."""

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        self.forget_episodes()

    def forget_episodes(self) -> None:
        self._acting: State = None
        # The actor's and the critic's (environments, images, state size), at the start of the rollout.
        self._starts: list[State] = [None, None]

    def act(self, observations: Tensor, progress: float) -> Tensor:
        outputs, self._acting = self.policy.forward(observations, self._acting)
        return self._explore(outputs)

    def after_step(self, step: Step) -> None:
        self._acting = restarted(self._acting, step.ends)

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        assert rollout is not None
        self._schedule_learning_rate(progress)
        settings, ends, valid, last_epoch = self.settings, rollout.ends, rollout.valid, []
        with torch.no_grad():
            samples, next_starts = self._sequences(rollout)
            every = Samples(*(column[valid][:, 0] for column in samples))
            samples = samples._replace(advantages=standardised(samples.advantages, every.advantages))
        for epoch in range(settings.epochs):
            for chosen in sequence_batches(valid, settings.batch_size, self.random):
                starts = [None if start is None else start[chosen] for start in self._starts]
                (outputs, _), (values, _) = self._unroll(samples.observations[:, chosen], starts, ends[:, chosen])
                kept = valid[:, chosen]
                batch = Samples(*(column[:, chosen][kept] for column in samples))
                loss = self._loss_of(outputs[kept], values[kept][..., 0], batch)
                if self.optimiser.step(loss.total) and epoch == settings.epochs - 1:
                    last_epoch.append(self._statistics_of(loss))
        self._starts = next_starts
        metrics = self._summarise(last_epoch, every, None) if last_epoch else {}
        self._adapt_learning_rate(metrics)
        self.policy.normaliser.update(rollout.observations[valid], self.group)
        return metrics

    def _sequences(self, rollout: Rollout) -> tuple[Samples, list[State]]:
        """Return samples whose axes begin with (time, environments, images), and the states of the next rollout."""
        settings, normalised, ends = self.settings, self.policy.normaliser, rollout.ends
        if settings.scale_rewards:
            rollout = rollout._replace(rewards=self._scaled_rewards(rollout))
        self._init_critic_bias(self.critic, rollout)
        flat = self._with_images(*(column.flatten(0, 1)[:, None] for column in (rollout.observations, rollout.actions)))
        observations, actions = (torch.unflatten(column, 0, ends.shape) for column in flat)
        observations = normalised(observations)
        (outputs, actor_states), (values, critic_states) = self._unroll(observations, self._starts, ends)
        assert actor_states is not None
        assert critic_states is not None
        values = values[:, :, 0, 0]
        next_values = self.critic.forward(normalised(rollout.next_observations), critic_states[:, :, 0])[0][..., 0]
        advantages = generalised_advantages(
            rollout.rewards,
            values,
            next_values,
            rollout.terminated,
            rollout.truncated,
            settings.discount,
            settings.gae_lambda,
        )
        columns = (self._log_probabilities(outputs[:, :, 0], rollout.actions), values, advantages, advantages + values)
        samples = Samples(observations, actions, *(column[:, :, None] for column in columns))
        return samples, [restarted(states[-1], ends[-1]) for states in (actor_states, critic_states)]

    def _unroll(self, observations: Tensor, starts: list[State], ends: Tensor) -> list[tuple[Tensor, State]]:
        actor = self.policy.model.unroll(self.policy.unprivileged(observations), starts[0], ends)
        return [actor, self.critic.unroll(observations, starts[1], ends)]

    def state(self) -> tuple[Checkpoint, Checkpoint]:
        shared, own = super().state()
        return shared, own | {
            "memories": [None if each is None else each.cpu() for each in (self._acting, *self._starts)]
        }

    def restore(self, shared: Checkpoint, own: Checkpoint | None) -> None:
        super().restore(shared, own)
        if own is not None:
            self._acting, *self._starts = (
                None if each is None else each.to(self.group.device) for each in own["memories"]
            )
