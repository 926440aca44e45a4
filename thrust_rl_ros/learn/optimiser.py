"""One gradient step: averaged over ranks, shortened, and skipped if it is not finite."""

import math
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from thrust_rl_ros.learn.ranks import Ranks

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-6, "weight_decay": 0.0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


class Optimiser:
    """Adam. The parameters become views of one vector, so that each part of a step is a single operation."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, max_norm: float, ranks: Ranks) -> None:
        self._parameters = list(parameters)
        self._vector = nn.utils.parameters_to_vector(self._parameters).detach()
        # Machines with different maths libraries draw slightly different weights from one seed.
        self._vector.copy_(ranks.from_writer(self._vector.cpu))
        nn.utils.vector_to_parameters(self._vector, self._parameters)
        # The function needs none of the bookkeeping of the Adam class, nor the compiler that the class imports.
        self._moments = {name: torch.zeros_like(self._vector) for name in ("first", "second")}
        self._moments["step"] = self._vector.new_zeros(())
        self._max_norm, self._ranks = max_norm, ranks
        self.rate = rate
        self.taken = 0
        self.skipped = 0
        self.last_step = time.monotonic()

    def step(self, loss: Tensor) -> bool:
        """Descend, and return True. If any rank's loss or gradient is not finite, change nothing."""
        self.last_step = time.monotonic()
        # The loss rides along as a zero, which it is only if it is finite.
        parts = [*torch.autograd.grad(loss, self._parameters, materialize_grads=True), loss.detach() * 0.0]
        summed = self._ranks.reduce(torch.cat([part.reshape(-1) for part in parts]))
        norm = float(torch.linalg.vector_norm(summed)) / self._ranks.count
        if not math.isfinite(norm):
            self.skipped += 1
            return False
        gradient = summed[:-1].mul_(self._max_norm / max(norm, self._max_norm) / self._ranks.count)
        first, second, step = self._moments.values()
        adam([self._vector], [gradient], [first], [second], [], [step], lr=self.rate, **_ADAM)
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
