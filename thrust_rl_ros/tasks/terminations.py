"""Failures that end an episode. They declare their signals as rewards do, and return one flag for each robot.

Each signal is (robots, size), in SI units and the body frame: see contract/signals.py. Each result is (robots,).
"""

import math

import numpy as np
from pydantic import PositiveFloat

from thrust_rl_ros.utils.types import Array


def tilted(projected_gravity: Array, *, angle: PositiveFloat = 1.0) -> Array:
    """The base tilts by more than `angle`."""
    return -projected_gravity[:, 2] < math.cos(min(angle, math.pi))


def too_low(base_height: Array, *, height: float) -> Array:
    """The base is below `height`."""
    return base_height[:, 0] < height


def strayed(joint_offset: Array, *, distance: PositiveFloat) -> Array:
    """A joint is more than `distance` from its default position."""
    farthest: Array = np.abs(joint_offset).max(axis=1)
    return farthest > distance


def collided(body_contact: Array) -> Array:
    """Anything but a foot touches."""
    return body_contact[:, 0] > 0
