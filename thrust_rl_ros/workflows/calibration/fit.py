"""Bounded, robust least squares on the prediction error, and how well it pins each parameter down."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.calibration.clips import Clip
from thrust_rl_ros.workflows.calibration.parameters import Parameter, physics_of
from thrust_rl_ros.workflows.calibration.prediction import Predictor

_ROUGH_CLIPS = 16
_DELAYS_TRIED = 6
_FINER = np.array([-0.4, -0.2, 0.2, 0.4])  # Around the best of those, in their spacing.
_MOST_STEPS = 8
_OUTLIER = 1.5  # In typical errors of a channel. Larger ones count linearly.
# No sensor is trusted further. In a signal that hardly moves, the chatter of contacts would outweigh all else.
_LEAST_ERROR = {
    "joint_position": 1e-4,
    "joint_velocity": 1e-3,
    "tilt": 2e-3,
    "angular_velocity": 0.01,
    "linear_velocity": 0.01,
}
# The rest is in units of each parameter's scale.
_LEAST_EFFECT = 0.4  # Of a step on the residuals.
_EFFECT_OVER_ROUGHNESS = 3.0  # Else chatter passes for a slope, which shortens the next steps, until the fit is stuck.
_TINY_STEP, _FIRST_STEP, _LONGEST_STEP = 0.01, 0.1, 0.5
_ANCHOR = 1.0  # The pull towards the given model, which decides only what the data leave open.
_PRIOR_DEVIATION = 10.0


@dataclass(frozen=True)
class Fit:
    """The arrays follow the parameters."""

    values: Array
    covariance: Array
    on_bound: Array
    converged: bool


def fit(robot: RobotModel, parameters: list[Parameter], clips: list[Clip], on_progress: OnProgress) -> Fit:
    """Come close on a few clips, which is cheap, and finish on all."""
    rough = _Problem(robot, parameters, clips[:_ROUGH_CLIPS], on_progress)
    close = rough.solve(rough.with_best_delay(), _FIRST_STEP * np.eye(len(parameters)))
    return _Problem(robot, parameters, clips, on_progress).solve(close.values, rough.steps)


class _Problem:
    """A point holds the parameters' values over their scales."""

    def __init__(
        self, robot: RobotModel, parameters: list[Parameter], clips: list[Clip], on_progress: OnProgress
    ) -> None:
        self._robot, self._parameters, self._predictor = robot, parameters, Predictor(robot, clips)
        rows = np.array([(each.scale, each.start, each.low, each.high) for each in parameters]).T
        self._scales, (self._given, *self._bounds) = rows[0], rows[1:] / rows[0]
        self._newest: tuple[Array, dict[str, Array]] = (np.zeros(0), {})
        self._on_progress, self._predictions = on_progress, 0

    def with_best_delay(self) -> Array:
        """Return the given values with the best delay of several. A gait repeats, so the error has several valleys."""
        column = [each.kind for each in self._parameters].index("delay")
        best, longest = self._given, self._bounds[1][column]
        spacing = longest / (_DELAYS_TRIED - 1)
        for is_fine in (False, True):
            delays = best[column] + spacing * _FINER if is_fine else np.linspace(0, longest, _DELAYS_TRIED)
            points = np.tile(best, (1 + len(delays), 1))
            points[1:, column] = np.clip(delays, 0, longest)
            best = min(points, key=lambda point: np.abs(self._errors(point)["joint_velocity"]).mean())
        values: Array = best * self._scales
        return values

    def solve(self, values: Array, steps: Array) -> Fit:
        """Start from these values, whose errors also set each channel's weight, and differentiate along `steps`."""
        start = np.clip(values / self._scales, *self._bounds)
        self._predictor.settle(physics_of(self._robot, self._parameters, values))
        self._newest = (np.zeros(0), {})
        self._typical = {name: _typical(errors, _LEAST_ERROR[name]) for name, errors in self._errors(start).items()}
        roughness = float(np.std(self._residuals(start) - self._residuals(start + _TINY_STEP)))
        self._effect = max(_LEAST_EFFECT, _EFFECT_OVER_ROUGHNESS * roughness)
        self.steps = steps
        solution = least_squares(
            self._residuals,
            start,
            self._differences,
            self._bounds,
            method="dogbox",
            loss="soft_l1",
            f_scale=_OUTLIER,
            ftol=2e-3,
            xtol=2e-3,
            max_nfev=_MOST_STEPS,
        )
        covariance = self._covariance(solution.fun) * np.outer(self._scales, self._scales)
        return Fit(solution.x * self._scales, covariance, solution.active_mask != 0, solution.status > 0)

    def _errors(self, point: Array) -> dict[str, Array]:
        if not np.array_equal(point, self._newest[0]):
            self._report()
            physics = physics_of(self._robot, self._parameters, point * self._scales)
            self._newest = point.copy(), self._predictor.errors(physics)
        return self._newest[1]

    def _report(self) -> None:
        """The solver may settle early, so the share is that of the most predictions that it can ask for."""
        most = _DELAYS_TRIED + len(_FINER) + (_MOST_STEPS + 1) * (len(self._parameters) + 2)
        self._on_progress(self._predictions / most, f"fitting {len(self._predictor.clips)} clips")
        self._predictions += 1

    def _residuals(self, point: Array) -> Array:
        weighted = [errors / self._typical[name] for name, errors in self._errors(point).items()]
        return np.concatenate([np.concatenate(weighted, axis=2).ravel(), _ANCHOR * (point - self._given)])

    def _differences(self, point: Array) -> Array:
        here, steps = self._residuals(point), np.maximum(self.steps, self._bounds[0] - point)
        self._jacobian = np.linalg.solve(steps, [self._residuals(point + step) - here for step in steps]).T
        self.steps = _even_steps(self._jacobian, self._effect)
        return self._jacobian.copy()  # The solver scales it in place.

    def _covariance(self, residuals: Array) -> Array:
        """Errors within a clip are far from independent, so the scatter between clips sets the size."""
        size, clips = len(self._parameters), len(self._predictor.clips)
        jacobian, residuals = self._jacobian[:-size], residuals[:-size]
        weights = (1 + (residuals / _OUTLIER) ** 2) ** -0.5
        curvature = jacobian.T @ (jacobian * weights[:, None] ** 3)
        gradients = (jacobian * (weights * residuals)[:, None]).reshape(clips, -1, size).sum(axis=1)
        scatter = np.trace(np.linalg.pinv(curvature) @ gradients.T @ gradients)
        inflation = max(scatter / max(np.linalg.matrix_rank(curvature), 1), 1.0)
        return np.linalg.inv(curvature / inflation + np.eye(size) / _PRIOR_DEVIATION**2)


def _even_steps(jacobian: Array, effect: float) -> Array:
    """Return a step for each parameter, in which those before it make up for it as far as they can.

    Stronger motors under a heavier body move almost alike. One at a time, the roughness of contacts would hide that.
    """
    steps = np.linalg.inv(np.linalg.cholesky(jacobian.T @ jacobian)) * effect * np.sqrt(len(jacobian))
    bounded: Array = steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_STEP, 1.0)
    return bounded


def _typical(errors: Array, least: float) -> Array:
    """Return each channel's robust deviation. One that happens to have no error must not outweigh the rest."""
    deviations = 1.48 * np.median(np.abs(errors), axis=(0, 1))
    typical: Array = np.maximum(deviations, max(0.25 * deviations.mean(), least))
    return typical
