"""One gradient step: averaged over processes, clipped, and skipped if it is not finite."""

import math
import time
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.utils.interrupts import uninterrupted

ADAM_EPSILON = 1e-6
# Adam's state, by the names that checkpoints give it.
_MOMENTS = {"first": "exp_avg", "second": "exp_avg_sq", "step": "step"}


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
        with uninterrupted():  # The first Adam of a process imports torch's compiler.
            self._adam = torch.optim.Adam([self._vector], learning_rate, eps=ADAM_EPSILON, fused=True)
        self.reset_moments()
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
        self._vector.grad = summed[:-1].mul_(self._max_norm / max(norm, self._max_norm) / self._group.count)
        self._adam.param_groups[0]["lr"] = self.learning_rate
        self._adam.step()
        self.taken += 1
        return True

    def reset_moments(self) -> None:
        """Start Adam's moments, and its count of steps, from zero."""
        state = {name: torch.zeros_like(self._vector) for name in ("exp_avg", "exp_avg_sq")} | {"step": torch.zeros(())}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": {0: state}})

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        moments = {name: self._adam.state[self._vector][key] for name, key in _MOMENTS.items()}
        return {"moments": moments, "rate": self.learning_rate, "taken": self.taken, "skipped": self.skipped}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        # A copy in place refuses moments of another size, which Adam's own loading would take.
        for name, moment in self.state()["moments"].items():
            moment.copy_(state["moments"][name])
        self.learning_rate, self.taken, self.skipped = state["rate"], state["taken"], state["skipped"]
