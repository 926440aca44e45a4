"""Behaviour cloning: a network learns to give the recorded actions."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from thrust_rl_ros.learn.algorithms.base import Algorithm, TrainingSetup
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer
from thrust_rl_ros.learn.storage.rollout import Rollout


class BehaviourCloning(Algorithm):
    """Regression on recorded actions. It needs neither rewards nor probabilities, so it can clone any controller."""

    kept_policy = "the closest clone"

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        assert setup.bags is not None
        recipe = setup.recipe
        self.settings = settings = recipe.bc
        self._bags, self._is_discrete = setup.bags, setup.factory.actions.discrete
        self._steps = math.ceil(recipe.num_envs * settings.rollout_steps / settings.batch_size)
        self.random = seeded(derive_seed(recipe.seed, "cloning"))
        self.policy = setup.make_policy(0.01, seeded(derive_seed(recipe.seed, "weights")))
        self.to(self.group.device)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, self.group)

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        buffer = self._bags.training
        fit_normaliser(self.policy.normaliser, buffer, self.group)
        self.optimiser.learning_rate = self.settings.learning_rate * (1 - progress)
        [drawn], losses = buffer.draw(1, self._steps * self.settings.batch_size, self.random), []
        for indices in drawn.chunk(self._steps):
            loss = self._loss(buffer, indices)
            if self.optimiser.step(loss):
                losses.append(loss.detach())
        metrics = {"cloning_loss": float(torch.stack(losses).mean())} if losses else {}
        return metrics | ({"held_out_cloning_loss": self.held_out_loss()} if self._bags.held_out else {})

    def _loss(self, buffer: BagBuffer, indices: Tensor) -> Tensor:
        outputs, _ = self.policy.forward(buffer.observations(indices))
        compare = functional.cross_entropy if self._is_discrete else functional.mse_loss
        return compare(outputs, buffer.actions(indices))

    @torch.no_grad()
    def held_out_loss(self) -> float:
        buffer = self._bags.held_out
        return float(self._loss(buffer, buffer.probe()[0])) if buffer else 0.0

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        meaning = "The squared error of the actions, or for a table their cross-entropy."
        return [
            update_metric("cloning_loss", meaning, "", "lower"),
            update_metric("held_out_cloning_loss", "The same on the bags' held-out episodes.", "", "lower"),
        ]


def fit_normaliser(normaliser: Normaliser, buffer: BagBuffer, group: ProcessGroup) -> None:
    """Show every recorded observation to a normaliser that has seen nothing yet."""
    if not normaliser.count:
        for indices in buffer.blocks():
            normaliser.update(buffer.observations(indices), group)
