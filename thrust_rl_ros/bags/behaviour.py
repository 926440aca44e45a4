"""The distribution that each recorded action was drawn from. Where none was recorded, none is made up."""

import math
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.decisions import Decisions
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import Array

_TOLERANCE = 1e-6


class Behaviour(NamedTuple):
    """`intended` is the action before exploration, and `spread` the noise's standard deviation, or epsilon.

    Without exploration, `intended` is the action itself, and the other two are NaN.
    """

    log_probabilities: Array
    intended: Array
    spread: Array


def behaviour_of(steps: Decisions, spec: PolicySpec) -> Behaviour:
    """Work out the spread from the recorded probabilities, which it then reproduces."""
    unknown = np.full(len(steps.times), math.nan)
    if steps.records is None or "output" not in steps.records.fields:
        return Behaviour(unknown, steps.taken, unknown)
    log_probabilities, intended = steps.records.fields["log_probability"][:, 0], steps.records.fields["output"]
    if spec.action.table:
        intended = intended if intended.shape[1] == 1 else intended.argmax(axis=1)[:, None].astype(np.float64)
        rows, chance = len(spec.action.table), np.exp(np.minimum(log_probabilities, 0.0))
        spread = np.where((intended == steps.taken)[:, 0], (1 - chance) * rows / (rows - 1), chance * rows)
    else:
        squares, size = np.square(steps.taken - intended).sum(axis=1), intended.shape[1]
        runs = np.split(np.arange(len(squares)), np.flatnonzero(steps.begins)[1:])
        spread = np.concatenate([_deviation(squares[run], log_probabilities[run], size) for run in runs])
    is_known = np.isfinite(log_probabilities + spread + intended.sum(axis=1)) & (spread > 0)
    return Behaviour(
        np.where(is_known, log_probabilities, math.nan), intended.copy(), np.where(is_known, spread, math.nan)
    )


def _deviation(squares: Array, log_probabilities: Array, size: int) -> Array:
    """A Gaussian's log density falls in a straight line with the squared noise."""
    with np.errstate(all="ignore"):
        centred = squares - squares.mean()
        variance = -0.5 * centred.dot(centred) / centred.dot(log_probabilities)
        expected = -0.5 * (squares / variance + size * np.log(math.tau * variance))
        return np.where(np.abs(expected - log_probabilities) < _TOLERANCE * size, np.sqrt(variance), math.nan)
