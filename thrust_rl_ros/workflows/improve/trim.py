"""The command's trim: what to add to a command, so that the robot does as it was asked."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.holds import STANDING_BELOW, Holds, ridge
from thrust_rl_ros.workflows.improve.stored_array import StoredArray

LARGEST_TRIM = np.array([0.5, 0.4, 0.6])
_SHARE_BEYOND, _LEAST_BEYOND = 0.2, 0.1  # Far past its limits, a network is asked what it was never trained for.
_KNOTS = (0.0, 0.15, 0.55)  # In shares of an axis's range. The first pair can cross a dead band.
_RIDGE = 0.03
_RESPONSES = (0.6, 1.3)  # Of the velocity to the command. A robot that hardly responds must not wind the trim up.


@dataclass(frozen=True)
class Trim:
    """A piecewise linear function of the command, as two ReLU layers that are fixed and `weights` that are fitted.

    `limits` (2, 3) are those of the command. A command of zero has a trim of its own, so a robot that stands still goes
    on doing so.
    """

    limits: StoredArray
    weights: StoredArray | None = None

    @property
    def reach(self) -> Array:
        """The largest command on each axis."""
        reach: Array = np.abs(self.limits).max(axis=0)
        return reach

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """The weights and the bias of the two fixed layers."""
        axes, signs = np.diag(1 / np.maximum(self.reach, STANDING_BELOW)), (1, -1)
        units = [(sign * axis, -knot) for knot in _KNOTS for sign in signs for axis in axes]
        units += [
            ((a * one + b * other) / 2, 0.0) for one, other in combinations(axes, 2) for a, b in product(signs, signs)
        ]
        count = len(units)
        # The second layer passes these on, and adds a unit that is 1 at a standstill, and one that always is.
        second = np.eye(count, count + 2)
        second[:6, count] = -np.tile(1 / axes.diagonal(), 2) / STANDING_BELOW
        first = np.array([direction for direction, _ in units]).T, np.array([bias for _, bias in units])
        return [first, (second, np.append(np.zeros(count), [1.0, 1.0]))]

    def features(self, commands: Array) -> Array:
        """Return what the last layer reads."""
        for weights, bias in self.layers:
            commands = np.maximum(commands @ weights + bias, 0.0)
        return commands

    def __call__(self, commands: Array) -> Array:
        """Return the trim of each command."""
        return np.zeros_like(commands) if self.weights is None else self.features(commands) @ self.weights

    def corrected(self, holds: Holds, share: float = 1.0) -> "Trim":
        """Return the trim that would cancel this share of the errors which were left under this one."""
        holds = holds.upright()
        trim = self(holds.commands)
        given = holds.commands + trim
        response = np.clip(
            ridge(np.column_stack([given, np.ones(len(given))]), holds.velocities, 1e-3).diagonal(), *_RESPONSES
        )
        wanted = np.clip(trim + share * (holds.commands - holds.velocities) / response, -LARGEST_TRIM, LARGEST_TRIM)
        beyond = np.maximum(_SHARE_BEYOND * self.reach, _LEAST_BEYOND)
        wanted = np.clip(holds.commands + wanted, self.limits[0] - beyond, self.limits[1] + beyond) - holds.commands
        # An axis that the policy may not be asked to move along is left alone.
        return Trim(self.limits, ridge(self.features(holds.commands), wanted * (self.reach > 0), _RIDGE))
