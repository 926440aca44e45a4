"""What a calibration found."""

import math
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from thrust_rl_ros.workflows.calibration.fit import Fit
from thrust_rl_ros.workflows.calibration.parameters import Parameter

_POOR_SHARE = 0.25  # Of a parameter's scale.
_STRONG_CORRELATION = 0.8
_IMPROVED_RATIO = 0.98  # Less of a change than this is chance.


@dataclass(frozen=True)
class Estimate:
    """One parameter. `uncertainty` is a standard error, and leaves out what the model cannot express."""

    before: float
    value: float
    uncertainty: float
    unit: str
    joints: tuple[str, ...]
    poorly_determined: bool
    on_bound: bool


@dataclass(frozen=True)
class Confounded:
    """Two parameters of which one can stand in for the other."""

    first: str
    second: str
    correlation: float


@dataclass(frozen=True)
class HeldOutError:
    """The root mean square error of one signal, with the given model and the calibrated one."""

    before: float
    after: float
    unit: str


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`.

    `passed_over` counts, by reason, the stretches that were looked at and not used.
    """

    model: str
    plot: str
    parameters: dict[str, Estimate]
    confounded: list[Confounded]
    errors: dict[str, HeldOutError]
    fitted_clips: int
    held_out_clips: int
    passed_over: dict[str, int]
    notes: list[str]

    @property
    def error_ratio(self) -> float:
        """The held-out error after over that before, as a geometric mean over the signals."""
        ratios = [max(each.after, 1e-9) / max(each.before, 1e-9) for each in self.errors.values()]
        return float(math.prod(ratios) ** (1 / len(ratios)))

    @property
    def improved(self) -> bool:
        """Whether the calibrated model predicts the held-out clips better."""
        return self.error_ratio < _IMPROVED_RATIO

    def to_json(self) -> dict[str, Any]:
        """Return all of it as plain values."""
        return asdict(self) | {"error_ratio": self.error_ratio, "improved": self.improved}


def estimates(parameters: list[Parameter], fit: Fit) -> dict[str, Estimate]:
    """Return each parameter's value, and how far to trust it."""
    columns = (fit.values.tolist(), np.sqrt(np.diag(fit.covariance)).tolist(), fit.on_bound.tolist())
    return {
        each.name: Estimate(each.start, value, error, each.unit, each.joints, error > _POOR_SHARE * each.scale, bound)
        for each, value, error, bound in zip(parameters, *columns, strict=True)
    }


def confounded(parameters: list[Parameter], fit: Fit) -> list[Confounded]:
    """Return the strongly correlated pairs, the strongest first."""
    deviations = np.sqrt(np.diag(fit.covariance))
    correlation = fit.covariance / np.outer(deviations, deviations)
    pairs = [
        Confounded(parameters[first].name, parameters[second].name, float(correlation[first, second]))
        for first, second in combinations(range(len(parameters)), 2)
        if abs(correlation[first, second]) > _STRONG_CORRELATION
    ]
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))
