"""Bounded, robust least squares on the prediction error, and how well it pins each parameter down."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import lsq_linear

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.calibration.clips import Clip
from thrust_rl_ros.workflows.calibration.parameters import PER_JOINT, Parameter, physics_of
from thrust_rl_ros.workflows.calibration.prediction import Predictor

_ROUGH_CLIPS = 16
_ROUGH_ROUNDS = 3
_DELAYS_TRIED = 6
_FINER = np.array([-0.4, -0.2, 0.2, 0.4])  # Around the best of those, in their spacing.
_STEPS_PER_JACOBIAN = 5
_LEAST_GAIN = 2e-3  # Of the cost, for a step to be worth another.
_SECONDS_PER_RESIDUAL = 0.02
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


@dataclass(frozen=True)
class Fit:
    """The arrays follow the parameters. `information` is the inverse covariance that the scatter of clips gives."""

    values: Array
    information: Array
    converged: bool


def fit(
    robot: RobotModel, parameters: list[Parameter], clips: list[Clip], threads: int, on_progress: OnProgress
) -> Fit:
    """Come close with the shared parameters on a few clips, which is cheap, and then take in all of both."""
    shared = sum(each.kind not in PER_JOINT for each in parameters)
    stages = [(shared, _ROUGH_CLIPS)] * _ROUGH_ROUNDS + [
        (len(parameters), len(clips) // 3),
        (len(parameters), len(clips)),
    ]
    stages = [(free, min(max(count, _ROUGH_CLIPS), len(clips))) for free, count in stages]
    work, done = sum((free + 2 * _STEPS_PER_JACOBIAN) * count for free, count in stages), 0

    def on_prediction(count: int) -> None:
        nonlocal done
        on_progress(min(done / work, 1.0), f"fitting {count} clips")
        done += count

    problem = _Problem(robot, parameters, shared, on_prediction)
    for stage, (free, count) in enumerate(stages):
        predictor = Predictor(robot, clips[:count], threads)
        if not stage:
            problem.try_delays(predictor)
        found = problem.descend(predictor, free)
    return found


class _Problem:
    """A point holds the parameters' values over their scales."""

    def __init__(
        self, robot: RobotModel, parameters: list[Parameter], shared: int, on_prediction: Callable[[int], None]
    ) -> None:
        self._robot, self._parameters, self._shared, self._on_prediction = robot, parameters, shared, on_prediction
        rows = np.array([(each.scale, each.start, each.low, each.high) for each in parameters]).T
        self._scales, (self._given, self._low, self._high) = rows[0], rows[1:] / rows[0]
        self._prior = np.array([each.spread for each in parameters]) ** -2.0
        self._point = self._given.copy()
        self._steps = np.diag(np.where(np.arange(len(parameters)) < shared, _FIRST_STEP, _LONGEST_STEP))

    def try_delays(self, predictor: Predictor) -> None:
        """Start from the best delay of several. A gait repeats, so the error has several valleys."""
        column = [each.kind for each in self._parameters].index("delay")
        spacing, self._predictor = self._high[column] / (_DELAYS_TRIED - 1), predictor
        for is_fine in (False, True):
            delays = self._point[column] + spacing * _FINER if is_fine else spacing * np.arange(_DELAYS_TRIED)
            points = np.tile(self._point, (1 + len(delays), 1))
            points[1:, column] = np.clip(delays, 0, self._high[column])
            self._point = min(points, key=lambda point: np.abs(self._errors(point)["joint_velocity"]).mean())

    def descend(self, predictor: Predictor, free: int) -> Fit:
        """Take Gauss-Newton steps in the first `free` parameters. They share one Jacobian, which is what takes long."""
        self._predictor = predictor
        predictor.settle(physics_of(self._robot, self._parameters, self._point * self._scales))
        self._typical = {
            name: _typical(errors, _LEAST_ERROR[name]) for name, errors in self._errors(self._point).items()
        }
        self._find_start_effects()
        residuals = self._residuals(self._point)
        jacobian, converged = self._differences(residuals, free), False
        for _ in range(_STEPS_PER_JACOBIAN):
            curvature, gradient, redundancy = _normal_equations(jacobian, residuals, len(predictor.clips))
            step, cost = self._step(curvature, gradient), self._cost(self._point, residuals, redundancy)
            for share in (1.0, 0.5, 0.2):
                point = self._point + share * step
                if (gain := cost - self._cost(point, tried := self._residuals(point), redundancy)) > 0:
                    self._point, residuals = point, tried
                    break
            if converged := gain < _LEAST_GAIN * cost:
                break
        return Fit(
            self._point * self._scales, curvature / np.outer(self._scales[:free], self._scales[:free]), converged
        )

    def _errors(self, point: Array, doubt: Array | float = 0.0) -> dict[str, Array]:
        """Neighbouring samples are averaged. They say nearly the same, and memory would not hold them all."""
        self._on_prediction(len(self._predictor.clips))
        errors = self._predictor.errors(physics_of(self._robot, self._parameters, point * self._scales), doubt)
        times = self._predictor.times[0]
        starts = np.unique((times - times[0] + 1e-6) // _SECONDS_PER_RESIDUAL, return_index=True)[1]
        counts = np.diff(starts, append=len(times))[:, None]
        return {name: np.add.reduceat(values, starts, axis=1) / counts for name, values in errors.items()}

    def _weighted(self, point: Array, doubt: Array | float = 0.0) -> Array:
        """Return the errors (clips, residuals, 1) over their typical sizes."""
        weighted = [errors / self._typical[name] for name, errors in self._errors(point, doubt).items()]
        return np.concatenate(weighted, axis=2).reshape(len(self._predictor.clips), -1, 1)

    def _find_start_effects(self) -> None:
        """An error in a clip's start would be blamed on the robot, so the residuals that it can explain count less."""
        here = self._weighted(self._point)
        effects = [
            self._weighted(self._point, doubt) - self._weighted(self._point, -doubt)
            for doubt in self._predictor.doubts()
        ]
        directions, sizes, _ = np.linalg.svd(np.concatenate([0 * here, *effects], axis=2) / 2, full_matrices=False)
        self._start_effects = directions * np.sqrt(1 - (1 + sizes**2) ** -0.5)[:, None]

    def _residuals(self, point: Array) -> Array:
        errors, effects = self._weighted(point), self._start_effects
        residuals: Array = (errors - effects @ (effects.swapaxes(1, 2) @ errors)).ravel()
        return residuals

    def _cost(self, point: Array, residuals: Array, redundancy: float) -> float:
        misfit = 2 * _OUTLIER**2 * (np.sqrt(1 + (residuals / _OUTLIER) ** 2) - 1).sum() / redundancy
        return float(misfit + self._prior @ (point - self._given) ** 2)

    def _differences(self, here: Array, free: int) -> Array:
        point, shared = self._point, self._shared
        steps = np.maximum(self._steps, self._low - point)[:free]
        changes = np.array([self._residuals(point + step) - here for step in steps])
        jacobian: Array = np.linalg.solve(steps[:, :free], changes).T
        effect = max(_LEAST_EFFECT, _EFFECT_OVER_ROUGHNESS * float(np.std(here - self._residuals(point + _TINY_STEP))))
        self._steps[:shared, :shared] = _even_steps(jacobian[:, :shared], effect)
        return jacobian

    def _step(self, curvature: Array, gradient: Array) -> Array:
        free, step = slice(len(gradient)), np.zeros(len(self._point))
        root = np.linalg.cholesky(curvature + np.diag(self._prior[free]))
        pull = gradient + (self._prior * (self._point - self._given))[free]
        bounds = (self._low - self._point)[free], (self._high - self._point)[free]
        step[free] = lsq_linear(root.T, -solve_triangular(root, pull, lower=True), bounds, "bvls").x
        return step


def _normal_equations(jacobian: Array, residuals: Array, clips: int) -> tuple[Array, Array, float]:
    """Errors within a clip are far from independent. The scatter between clips says how many of them count as one."""
    weighted = jacobian * ((1 + (residuals / _OUTLIER) ** 2) ** -0.5)[:, None]
    curvature = weighted.T @ jacobian
    gradients = np.einsum("crp,cr->cp", weighted.reshape(clips, -1, jacobian.shape[1]), residuals.reshape(clips, -1))
    centred = gradients - gradients.mean(axis=0)
    scatter = np.trace(np.linalg.pinv(curvature) @ centred.T @ centred)
    redundancy = max(scatter / max(np.linalg.matrix_rank(curvature), 1), 1.0)
    return curvature / redundancy, gradients.sum(axis=0) / redundancy, redundancy


def _even_steps(jacobian: Array, effect: float) -> Array:
    """Return a step for each parameter, in which those before it make up for it as far as they can.

    Stronger motors under a heavier body move almost alike. One at a time, the roughness of contacts would hide that.
    """
    root = np.linalg.cholesky(jacobian.T @ jacobian + np.eye(jacobian.shape[1]))
    steps = np.linalg.inv(root) * effect * np.sqrt(len(jacobian))
    bounded: Array = steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_STEP, 1.0)
    return bounded


def _typical(errors: Array, least: float) -> Array:
    """Return each channel's robust deviation. One that happens to have no error must not outweigh the rest."""
    deviations = 1.48 * np.median(np.abs(errors), axis=(0, 1))
    typical: Array = np.maximum(deviations, max(0.25 * deviations.mean(), least))
    return typical
