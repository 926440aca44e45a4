"""One gradient step: averaged over processes, clipped, and skipped if it is not finite."""

import math
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from thrust_rl_ros.learn.distributed import ProcessGroup

ADAM_EPSILON = 1e-6
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": ADAM_EPSILON, "weight_decay": 0.0}
_ADAM |= {"amsgrad": False, "maximize": False}


class Optimiser:
    """torch's Adam, with gradient clipping and a guard against values that are not finite.

    The parameters become views of one vector, so averaging over processes, clipping and Adam are one operation each.
    `taken` and `skipped` count the steps, and `last_step` is the monotonic time of the last (s).
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, max_norm: float, group: ProcessGroup
    ) -> None:
        self._parameters = list(parameters)
        self._vector = nn.utils.parameters_to_vector(self._parameters).detach()
        # Machines with different maths libraries draw slightly different weights from one seed.
        self._vector.copy_(group.from_writer(self._vector.cpu))
        nn.utils.vector_to_parameters(self._vector, self._parameters)
        # By the names that checkpoints give them. torch's Adam class would take as long as its arithmetic.
        self._moments = {name: torch.zeros_like(self._vector) for name in ("first", "second")}
        self._moments["step"] = self._vector.new_zeros(())
        self._max_norm, self._group = max_norm, group
        self.learning_rate = learning_rate
        self.taken = 0
        self.skipped = 0
        self.last_step = time.monotonic()

    def step(self, loss: Tensor) -> bool:
        """Descend on a loss, and return True. If any process's loss or gradient is not finite, change nothing."""
        self.last_step = time.monotonic()
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        # The last value is zero if the loss is finite, and otherwise spoils the norm in every process.
        summed = self._group.reduce(torch.cat([part.reshape(-1) for part in (*parts, loss.detach() * 0.0)]))
        norm = float(torch.linalg.vector_norm(summed)) / self._group.count
        if not math.isfinite(norm):
            self.skipped += 1
            return False
        gradient = summed[:-1].mul_(self._max_norm / max(norm, self._max_norm) / self._group.count)
        first, second, steps = self._moments.values()
        adam([self._vector], [gradient], [first], [second], [], [steps], fused=True, lr=self.learning_rate, **_ADAM)
        self.taken += 1
        return True

    def reset_moments(self) -> None:
        """Start Adam's moments, and its count of steps, from zero."""
        for moment in self._moments.values():
            moment.zero_()

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"moments": self._moments, "rate": self.learning_rate, "taken": self.taken, "skipped": self.skipped}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        for name, moment in self._moments.items():
            moment.copy_(state["moments"][name])
        self.learning_rate, self.taken, self.skipped = state["rate"], state["taken"], state["skipped"]
