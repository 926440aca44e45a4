"""Behaviour cloning: a network learns to give the recorded actions."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.models.mlp import Mlp, Normaliser, Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.storage.bag_buffer import BagBuffer, BagSplit


class BehaviourCloning(nn.Module):
    """It needs neither rewards nor probabilities, so it takes the log of any controller."""

    def __init__(
        self, recipe: Recipe, problem: EnvFactory, observation_size: int, ranks: ProcessGroup, logs: BagSplit
    ) -> None:
        super().__init__()
        self.settings = settings = recipe.bc
        self._logs, self._is_discrete = logs, problem.actions.discrete
        self._updates = math.ceil(recipe.num_envs * settings.rollout_steps / settings.batch_size)
        self.random = seeded(derive_seed(recipe.seed, "cloning"))
        weights = seeded(derive_seed(recipe.seed, "weights"))
        network = Mlp(problem.inputs, problem.actions.outputs, recipe.network, 0.01, weights)
        self.policy = Policy(Normaliser(observation_size, recipe.network.normalise), network)
        self.to(ranks.device)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, ranks)
        self._ranks = ranks

    def learn(self, rollout: None, progress: float) -> dict[str, float]:
        """Update on steps drawn from the bags, and return figures about it. `progress` runs from 0 to 1."""
        log = self._logs.training
        show_log(self.policy.normaliser, log, self._ranks)
        self.optimiser.rate = self.settings.learning_rate * (1 - progress)
        losses = []
        for places in log.draw(1, self._updates * self.settings.batch_size, self.random)[0].chunk(self._updates):
            if self.optimiser.step(loss := self._loss(log, places)):
                losses.append(loss.detach())
        figures = {"cloning_loss": float(torch.stack(losses).mean())} if losses else {}
        return figures | ({"held_out_cloning_loss": self.held_out_loss()} if self._logs.held_out else {})

    @torch.no_grad()
    def held_out_loss(self) -> float:
        """Return the loss on episodes that are not learnt from; without any, zero."""
        log = self._logs.held_out
        return float(self._loss(log, log.probe()[0])) if log else 0.0

    def shared_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps once."""
        return {"networks": self.state_dict(), "optimiser": self.optimiser.state()}

    def own_state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for each rank."""
        return {"random": self.random.get_state()}

    def restore(self, shared: dict[str, Any], own: dict[str, Any] | None) -> None:
        """Go on from a checkpoint."""
        self.load_state_dict(shared["networks"])
        self.optimiser.restore(shared["optimiser"])
        if own is not None:
            self.random.set_state(own["random"])

    def _loss(self, log: BagBuffer, places: Tensor) -> Tensor:
        compare = functional.cross_entropy if self._is_discrete else functional.mse_loss
        return compare(self.policy.forward(log.observations(places)), log.actions(places))


def show_log(normaliser: Normaliser, log: BagBuffer, ranks: ProcessGroup) -> None:
    """Give a normaliser that has seen nothing yet the whole of a log."""
    if not normaliser.count:
        for places in log.blocks():
            normaliser.update(log.observations(places), ranks)
