"""The ground around the robot, as a grid of heights."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from thrust_rl_ros.contract.spec import Name, PolicySpec
from thrust_rl_ros.contract.terms.base import Signal, Term
from thrust_rl_ros.utils.errors import wrong_value
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import Section, validate

SIGNAL = "height_scan"
MAX_POINTS = 10_000
_Length = Annotated[float, Field(ge=0, le=100)]


class _HeightScanParams(Section):
    size: tuple[_Length, _Length] = (1.6, 1.0)
    resolution: float = Field(default=0.1, ge=0.001)
    centre: tuple[float, float] = (0.0, 0.0)
    offset: float = 0.0
    topic: Name = SIGNAL
    timeout: float | None = Field(default=None, gt=0, le=10)


class HeightScan(Term):
    """How far the base is above the ground at each point of a level grid that turns with it, less `offset`.

    `points` (size, 2) are ahead of the base and to its left (m). They run from back to front, and then from right to
    left.
    """

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        scan = validate(_HeightScanParams, params)
        counts = [int(length / scan.resolution + 1e-6) + 1 for length in scan.size]
        self.size = counts[0] * counts[1]
        if self.size > MAX_POINTS:
            raise wrong_value("resolution", f"gives {self.size} points, of at most {MAX_POINTS}. Raise it.")
        ahead, left = (scan.resolution * (np.arange(count) - (count - 1) / 2) for count in counts)
        self.points: Array = np.stack(np.meshgrid(ahead, left), axis=2).reshape(-1, 2) + scan.centre
        self.signals = {SIGNAL: Signal(self.size, scan.topic, timeout=scan.timeout)}
        self.topic, self._offset = scan.topic, scan.offset

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return inputs[SIGNAL] - self._offset
