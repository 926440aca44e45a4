"""Held commands, and how well a robot followed them. A velocity is vx, vy (m/s) and yaw rate (rad/s)."""

from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.stored_array import StoredArray

SECONDS_TO_SETTLE = 0.5  # After a change of command. The mean velocity is that of the rest of the hold.
STANDING_BELOW = 0.05
HOLDS_IN_A_RUN = 5
_ZERO_SHARE = 0.2


@dataclass(frozen=True)
class Holds:
    """`commands` and the mean `velocities` are (..., 3). The velocity of a hold in which the robot fell is NaN."""

    commands: StoredArray
    velocities: StoredArray

    @property
    def fell(self) -> Array:
        """In which holds the robot fell."""
        fell: Array = np.isnan(self.velocities[..., 0])
        return fell

    @property
    def errors(self) -> Array:
        """The planar error (m/s) and that of the yaw rate (rad/s) in each hold, as (..., 2)."""
        return sizes_of(self.velocities - self.commands)

    @property
    def mean_errors(self) -> Array:
        """Their means (2,) over the holds without a fall, or NaN if there is none."""
        kept = self.errors[~self.fell]
        return kept.mean(axis=0) if len(kept) else np.full(2, np.nan)

    def upright(self) -> "Holds":
        """Return those without a fall, in one row."""
        return Holds(self.commands[~self.fell], self.velocities[~self.fell])


def draw_commands(limits: Array, robots: int, random: np.random.Generator, recorded: Array | None = None) -> Array:
    """Return (robots, holds, 3). Half are `recorded` ones, and the rest lie anywhere within the limits."""
    shape = (robots, HOLDS_IN_A_RUN)
    commands = random.uniform(limits[0], limits[1], (*shape, 3)) * (random.random((*shape, 3)) > _ZERO_SHARE)
    if recorded is not None:
        commands = np.where(random.random((*shape, 1)) < 0.5, random.choice(recorded, shape), commands)
    commands[::2, 0] = 0.0  # As after `run`, where a robot that creeps is most unwelcome.
    within: Array = commands.clip(*limits)
    return within


def sizes_of(velocities: Array) -> Array:
    """Return the planar speed and the size of the yaw rate."""
    return np.stack([np.hypot(velocities[..., 0], velocities[..., 1]), np.abs(velocities[..., 2])], axis=-1)


def ridge(features: Array, targets: Array, weight: float) -> Array:
    """Return the least-squares weights, each drawn towards zero as by `weight` samples of unit size."""
    weights: Array = np.linalg.solve(features.T @ features + weight * np.eye(features.shape[1]), features.T @ targets)
    return weights
