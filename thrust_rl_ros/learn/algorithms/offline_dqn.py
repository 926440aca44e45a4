"""DQN on recorded steps, alone or beside the simulator's replay."""

from collections.abc import Iterator

import torch
from torch import Tensor

from thrust_rl_ros.learn.algorithms.bc import show_log
from thrust_rl_ros.learn.algorithms.dqn import Batch, Dqn
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.losses import conservative_loss, gather_q, mean_huber_loss
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer, BagSplit
from thrust_rl_ros.learn.storage.replay_buffer import n_step_transitions
from thrust_rl_ros.learn.storage.rollout import Rollout


class OfflineDqn(Dqn):
    """A log cannot correct too high a Q for an action that it lacks, so a conservative term holds those down."""

    def __init__(
        self, recipe: Recipe, problem: EnvFactory, observation_size: int, ranks: ProcessGroup, logs: BagSplit
    ) -> None:
        super().__init__(recipe, problem, observation_size, ranks)
        self._logs, self._share, self._weight = logs, recipe.bag_share, recipe.from_bags.conservative_weight

    def learn(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        """Update on steps drawn from the bags, and on the replay if the simulator runs too."""
        show_log(self.policy.normaliser, self._logs.training, self._ranks)
        figures = self._descend(progress) if rollout is None else super().learn(rollout, progress)
        with torch.no_grad():
            log, held_out = self._logs.training, self._logs.held_out
            figures["conservative_loss"] = float(self._losses(log, self._draw(log))[1])
            if held_out:
                figures["held_out_q_loss"] = float(self._losses(held_out, self._draw(held_out))[0])
        return figures

    def _step(
        self, batches: Iterator[Batch], other: tuple[Tensor, float] | None = None
    ) -> tuple[Tensor, Tensor] | None:
        q_loss, conservative, q_values = self._losses(self._logs.training, self._draw(self._logs.training))
        loss = q_loss.add(conservative, alpha=self._weight)
        if self._share < 1:
            return super()._step(batches, (loss, self._share))
        return (q_loss.detach(), q_values.detach()) if self.optimiser.step(loss) else None

    def _draw(self, log: BagBuffer) -> Tensor:
        return log.draw(self.settings.n_step, self.settings.batch_size, self.random)

    def _losses(self, log: BagBuffer, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        batch = n_step_transitions(log.rollout(places), self.settings.n_step, self.settings.discount)
        all_q = self.policy.forward(batch.observations)
        q_values = gather_q(all_q, batch.actions)
        q_loss = mean_huber_loss(q_values - self._targets(batch), self.settings.huber_delta, None)
        return q_loss, conservative_loss(all_q, batch.actions), q_values
