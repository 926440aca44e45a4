"""What a robot task needs of a physics engine."""

from abc import ABC, abstractmethod

import numpy as np

from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils.types import Array


class PhysicsBackend(ABC):
    """Many copies of a task's robot, each with its own dynamics. `robots` arguments are (chosen,) indices on the host.

    Its other arrays are on its device, where `to_device` puts more.
    """

    def to_device(self, array: Array) -> Array:
        """Return an array where this engine computes."""
        return array

    @abstractmethod
    def __init__(self, task: RobotTask, robots: int, threads: int, device: str = "cpu") -> None:
        """Make that many robots. `threads` of 0 leaves the number to the engine."""

    @abstractmethod
    def reset(self, robots: Array, random: np.random.Generator, places: Array | None = None) -> None:
        """Put these robots near the keyframe, with dynamics drawn anew from the task's `randomise`.

        `places` (chosen, 3) move them along the ground: to x and y, and by a turn about z.
        """

    @abstractmethod
    def step(self, targets: Targets) -> Array:
        """Run one control period on targets (robots, joints), in SI units.

        Return which simulations (robots,) became unstable. Those are put back in the keyframe.
        """

    @abstractmethod
    def read(self) -> dict[str, Array]:
        """Return the true value (robots, size) of each signal that the task needs from the physics."""

    @abstractmethod
    def scan(self, points: Array) -> Array:
        """Return how far each base is above the ground at `points` (points, 2) of its level frame."""

    @abstractmethod
    def poses(self) -> Array:
        """Return each robot's `qpos` in the task's scene, on the host."""

    @abstractmethod
    def push(self, robots: Array, random: np.random.Generator) -> None:
        """Kick the base of these robots along the ground or, if it is fixed, every joint."""

    @abstractmethod
    def state_arrays(self) -> list[Array]:
        """Return all that one step hands to the next. Later steps may overwrite the arrays."""

    @abstractmethod
    def restore(self, arrays: list[Array]) -> None:
        """Go back to a copy of `state_arrays`."""

    @abstractmethod
    def render(self) -> Array:
        """Return a picture (height, width, 3) of the first robot, as RGB bytes."""

    @abstractmethod
    def close(self) -> None:
        """Free what rendering holds."""
