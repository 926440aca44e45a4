"""Whether values lie within bounds. In a control step, each call to numpy costs more than its arithmetic."""

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.utils.types import Array


class Bounds:
    """Lower and upper bounds on an array, checked with one numpy call.

    `low`, `values` and `high` lie end to end, so one comparison of overlapping views judges both sides.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        chain = np.array([low, low, high], dtype=np.float64)
        self.low: Array = chain[0]
        self.values: Array = chain[1]
        self.high: Array = chain[2]
        self._lesser, self._greater = chain[:2].reshape(-1), chain[1:].reshape(-1)
        self._all_true = np.ones(self._lesser.shape, dtype=bool).tobytes()

    def contains(self, values: Array | None = None) -> bool:
        """Judge these values, or else those in `values`. The bounds themselves are inside, and NaN is outside."""
        if values is not None:
            self.values[...] = values
        return bool((self._lesser <= self._greater).tobytes() == self._all_true)
