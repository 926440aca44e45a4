"""DQN on recorded steps, alone or beside the simulator's replay."""

import torch
from torch import Tensor

from thrust_rl_ros.learn.algorithms.base import TrainingSetup
from thrust_rl_ros.learn.algorithms.bc import fit_normaliser
from thrust_rl_ros.learn.algorithms.dqn import Dqn, QLoss
from thrust_rl_ros.learn.losses import conservative_loss
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer
from thrust_rl_ros.learn.storage.replay_buffer import n_step_transitions
from thrust_rl_ros.learn.storage.rollout import Rollout


class OfflineDqn(Dqn):
    """DQN with the term of conservative Q-learning (Kumar et al., 2020) on recorded steps.

    A recording cannot correct too high a Q for an action that it lacks, so that term holds those down.
    """

    kept_policy = "the last policy"

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        assert setup.bags is not None
        self._bags, self._share = setup.bags, setup.recipe.bag_share
        self._conservative_weight = setup.recipe.from_bags.conservative_weight

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        training, held_out = self._bags.training, self._bags.held_out
        fit_normaliser(self.policy.normaliser, training, self.group)
        metrics = self._run_steps(progress) if rollout is None else super().update(rollout, progress)
        with torch.no_grad():
            metrics["conservative_loss"] = float(self._recorded_losses(training)[1])
            if held_out:
                metrics["held_out_q_loss"] = float(self._recorded_losses(held_out)[0].loss)
        return metrics

    def _step(self, beta: float, other_loss: Tensor | None = None, other_share: float = 0.0) -> QLoss | None:
        recorded, conservative = self._recorded_losses(self._bags.training)
        total = recorded.loss + self._conservative_weight * conservative
        if self._share < 1:
            return super()._step(beta, total, self._share)
        return recorded if self.optimiser.step(total) else None

    def _recorded_losses(self, buffer: BagBuffer) -> tuple[QLoss, Tensor]:
        """Draw a batch, and return its Huber loss and its conservative term."""
        settings = self.settings
        indices = buffer.draw(settings.n_step, settings.batch_size, self.random)
        batch = n_step_transitions(buffer.rollout(indices), settings.n_step, settings.discount)
        loss = self._loss(batch)
        return loss, conservative_loss(loss.all_q, batch.actions)

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        return [
            *super().metrics(recipe),
            update_metric("conservative_loss", "The conservative term, before its weight."),
            update_metric("held_out_q_loss", "The mean Huber loss on the bags' held-out episodes.", "", "lower"),
        ]
