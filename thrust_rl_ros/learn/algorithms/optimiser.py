"""One gradient step: averaged over ranks, shortened, and skipped if it is not finite."""

import math
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.distributed import ProcessGroup

ADAM_EPSILON = 1e-6
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": ADAM_EPSILON, "weight_decay": 0.0}
_ADAM |= {"amsgrad": False, "maximize": False}
_ONE = torch.tensor(1.0)  # Quicker to add than a Python number.


class Optimiser:
    """Adam. The parameters become views of one vector, so that each part of a step is a single operation.

    `gradients` holds each parameter's part of another vector, for a learner that works them out without autograd.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, max_norm: float, ranks: ProcessGroup) -> None:
        self._parameters = list(parameters)
        self._vector = nn.utils.parameters_to_vector(self._parameters).detach()
        # Machines with different maths libraries draw slightly different weights from one seed.
        self._vector.copy_(ranks.from_writer(self._vector.cpu))
        nn.utils.vector_to_parameters(self._vector, self._parameters)
        # The kernel needs none of the bookkeeping of the Adam class, nor the compiler that the class imports.
        self._moments = {name: torch.zeros_like(self._vector) for name in ("first", "second")}
        self._moments["step"] = self._vector.new_zeros(())
        # The loss rides along at the end as a zero, which it is only if it is finite.
        self._checked_gradient = self._vector.new_zeros(len(self._vector) + 1)
        self._gradient, self._loss_check = self._checked_gradient[:-1], self._checked_gradient[-1]
        parts = torch.split(self._gradient, [parameter.numel() for parameter in self._parameters])
        self.gradients: dict[Tensor, Tensor] = {
            parameter: part.view_as(parameter) for parameter, part in zip(self._parameters, parts, strict=True)
        }
        self._max_norm, self._ranks = max_norm, ranks
        self.rate = rate
        self.taken = 0
        self.skipped = 0
        self.last_step = time.monotonic()

    def step(self, loss: Tensor) -> bool:
        """Descend on a loss that autograd has followed. See `descend`."""
        self._checked_gradient.copy_(self._differentiate(loss))
        return self.descend()

    def cleared_gradients(self) -> dict[Tensor, Tensor]:
        """Return `gradients`, all zero."""
        self._checked_gradient.zero_()
        return self.gradients

    def check(self, loss: Tensor) -> None:
        """Have the next descent skipped if the loss behind `gradients` is not finite."""
        torch.sub(loss, loss, out=self._loss_check)

    def blend(self, loss: Tensor, share: float) -> None:
        """Make `gradients` those of a mixture, with that share of a loss that autograd has followed."""
        self._checked_gradient.lerp_(self._differentiate(loss), share)

    def descend(self) -> bool:
        """Follow `gradients`, and return True. If any rank's loss or gradient is not finite, change nothing."""
        self.last_step = time.monotonic()
        norm = float(torch.linalg.vector_norm(self._ranks.reduce(self._checked_gradient))) / self._ranks.count
        if not math.isfinite(norm):
            self.skipped += 1
            return False
        if (factor := self._max_norm / max(norm, self._max_norm) / self._ranks.count) != 1:
            self._gradient.mul_(factor)
        first, second, step = self._moments.values()
        step.add_(_ONE)
        torch._fused_adam_([self._vector], [self._gradient], [first], [second], [], [step], lr=self.rate, **_ADAM)
        self.taken += 1
        return True

    def forget(self) -> None:
        """Start Adam's moments anew."""
        for moment in self._moments.values():
            moment.zero_()

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"moments": self._moments, "rate": self.rate, "taken": self.taken, "skipped": self.skipped}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        for name, moment in self._moments.items():
            moment.copy_(state["moments"][name])
        self.rate, self.taken, self.skipped = state["rate"], state["taken"], state["skipped"]

    def _differentiate(self, loss: Tensor) -> Tensor:
        parts = [*torch.autograd.grad(loss, self._parameters, materialize_grads=True), loss.detach() * 0.0]
        return torch.cat([part.reshape(-1) for part in parts])
