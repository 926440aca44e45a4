"""The command: what the operator asks of a policy. A *joint command* is what the robot gets; see limits.py."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thrust_rl_ros.contract.evidence import MODERATE_COMMAND, SimulationRecord
from thrust_rl_ros.contract.spec import PolicySpec, bounds
from thrust_rl_ros.utils.types import Array


@dataclass(frozen=True)
class CommandAxis:
    """One value of a command. `rest` asks for nothing, and `mirror_sign` gives its left-right mirror image."""

    name: str
    description: str
    unit: str
    mirror_sign: float
    rest: float = 0.0


# In the body frame.
VELOCITY_AXES = (
    CommandAxis("vx", "forward speed", "m/s", mirror_sign=1.0),
    CommandAxis("vy", "sideways speed", "m/s", mirror_sign=-1.0),
    CommandAxis("yaw rate", "yaw rate", "rad/s", mirror_sign=-1.0),
)


@dataclass(frozen=True)
class CommandSpec:
    """The command of one policy. `limits` are the lowest and the highest values, each (size,) and maybe infinite."""

    axes: tuple[CommandAxis, ...]
    limits: tuple[Array, Array]

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.axes)

    @property
    def names(self) -> list[str]:
        """The short name of each value."""
        return [axis.name for axis in self.axes]

    @cached_property
    def rest(self) -> tuple[float, ...]:
        """The command that stands when none is given."""
        return tuple(axis.rest for axis in self.axes)


def command_of(spec: PolicySpec) -> CommandSpec:
    """Return the command that a contract takes."""
    return CommandSpec(VELOCITY_AXES, bounds(spec.command_limits, len(VELOCITY_AXES), "command_limits"))


def safe_command_limits(command: CommandSpec, simulation: SimulationRecord | None) -> Array:
    """Return the lowest and the highest command (2, size). An end that the contract leaves open is a check's."""
    checked = simulation and simulation.command_limits
    fallback = bounds(checked or [(-size, size) for size in MODERATE_COMMAND], command.size, "command_limits")
    ends: Array = np.where(np.isfinite(command.limits), command.limits, np.clip(fallback, *command.limits))
    return ends
