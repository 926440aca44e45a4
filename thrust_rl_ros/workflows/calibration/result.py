"""What a calibration found."""

import math
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.workflows.calibration.parameters import PER_JOINT
from thrust_rl_ros.workflows.calibration.posterior import Posterior, quantities

INTERVAL = 1.96  # In uncertainties, for 95%.
_DRAWS = 1000
# What the model lacks is put down to what it has, which then moves much the same: a torque that falls with speed passes
# for damping, and backlash for friction. These errors come on top: an amount, and a share of the fitted change.
# `bench calibrate` shows whether they suffice.
_BIAS = {"motor_strength": 0.03, "strength_per_mass": 0.013, "joint_strength": 0.008, "zero": 0.011, "delay": 0.0008}
_BIAS |= {"friction": 0.12, "joint_friction": 0.12}
_BIAS_SHARE = {"damping": 0.5, "friction": 0.15, "joint_friction": 0.15, "payload": 0.2}

_POOR_SHARE = 0.5  # Of a parameter's scale.
_STRONG_CORRELATION = 0.8
_IMPROVED_RATIO = 0.98  # Less of a change than this is chance.


@dataclass(frozen=True)
class Estimate:
    """One quantity. `uncertainty` is a standard error, which allows for what the model cannot express."""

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


def estimates(posterior: Posterior) -> dict[str, Estimate]:
    """Return each quantity's value, and how far to trust it."""
    robot, parameters = posterior.robot, posterior.parameters
    before, best = (quantities(robot, parameters, physics) for physics in (Physics.of(robot), posterior.best))
    drawn = [quantities(robot, parameters, each) for each in posterior.draw(_DRAWS, np.random.default_rng(0))]
    named = {each.name: (each, value) for each, value in zip(parameters, posterior.values, strict=True)}
    found = {}
    for name, value in best.items():
        parameter, fitted = named.get(name, named["motor_strength"])
        kind, spread = name.partition(":")[0], math.sqrt(np.mean([(each[name] - value) ** 2 for each in drawn]))
        error = math.hypot(spread, _BIAS.get(kind, 0.0), _BIAS_SHARE.get(kind, 0.0) * (value - before[name]))
        on_bound = name in named and min(fitted - parameter.low, parameter.high - fitted) < 1e-6 * parameter.scale
        is_poor = error > _POOR_SHARE * parameter.scale
        found[name] = Estimate(before[name], value, error, parameter.unit, parameter.joints, is_poor, bool(on_bound))
    return found


def confounded(posterior: Posterior) -> list[Confounded]:
    """Return the strongly correlated pairs among the parameters of the whole robot, the strongest first."""
    deviations = np.sqrt(np.diag(posterior.covariance))
    correlation = posterior.covariance / np.outer(deviations, deviations)
    shared = [(place, each.name) for place, each in enumerate(posterior.parameters) if each.kind not in PER_JOINT]
    pairs = [
        Confounded(first, second, float(correlation[row, column]))
        for (row, first), (column, second) in combinations(shared, 2)
        if abs(correlation[row, column]) > _STRONG_CORRELATION
    ]
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))
