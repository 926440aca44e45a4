"""The command: what the operator asks of a policy. A *joint command* is what the robot gets; see limits.py."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thrust_rl_ros.contract.evidence import MODERATE_COMMAND, SimulationRecord
from thrust_rl_ros.contract.spec import PolicySpec, bounds, each
from thrust_rl_ros.utils.errors import InputError, wrong_value
from thrust_rl_ros.utils.types import Array


@dataclass(frozen=True)
class CommandAxis:
    """One value of a command. `rest` asks for nothing, and `mirror_sign` gives its left-right mirror image."""

    name: str
    description: str
    unit: str
    mirror_sign: float = 1.0
    rest: float = 0.0


# In the body frame.
VELOCITY_AXES = (
    CommandAxis("vx", "forward speed", "m/s"),
    CommandAxis("vy", "sideways speed", "m/s", mirror_sign=-1.0),
    CommandAxis("yaw_rate", "yaw rate", "rad/s", mirror_sign=-1.0),
)
VELOCITY_NAMES = tuple(axis.name for axis in VELOCITY_AXES)
_HEIGHT = CommandAxis("height", "height", "m")
# In the frame of the robot's base.
_POSE_AXES = (
    *(CommandAxis(name, f"goal's {name}", "m") for name in "xyz"),
    *(CommandAxis(f"q{name}", f"goal's q{name}", "") for name in "xyzw"),
)
_KNOWN_AXES = {axis.name: axis for axis in (*VELOCITY_AXES, _HEIGHT)}
# A goal may pass its limits by this much: a centimetre, and about six degrees.
_GOAL_SLACK = np.repeat([0.01, 0.05], [3, 4])
_QUATERNION_TOLERANCE = 0.02


@dataclass(frozen=True)
class CommandSpec:
    """The command of one policy. `limits` are the lowest and the highest values, each (size,) and maybe infinite."""

    kind: str
    axes: tuple[CommandAxis, ...]
    limits: tuple[Array, Array]

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.axes)

    @cached_property
    def names(self) -> list[str]:
        """The short name of each value."""
        return [axis.name for axis in self.axes]

    @cached_property
    def rest(self) -> tuple[float, ...]:
        """The command that stands when none is given."""
        return tuple(axis.rest for axis in self.axes)

    def checked_goal(self, pose: Sequence[float] | Array) -> tuple[float, ...]:
        """Return a pose as the network knows it, or refuse one that it was not trained for."""
        goal = np.array(pose, dtype=np.float64)
        if goal.shape != (self.size,) or not np.isfinite(goal).all():
            raise InputError("a goal is seven finite numbers. Give x, y and z, and a quaternion as x, y, z, w.")
        if abs((length := math.hypot(*goal[3:])) - 1) > _QUATERNION_TOLERANCE:
            raise InputError("the goal's orientation is no unit quaternion. Give one as x, y, z, w.")
        # A quaternion and its negative are one rotation, but not one input.
        goal[3:] /= math.copysign(length, goal[3:] @ self.rest[3:])
        low, high = self.limits
        for index in np.flatnonzero((goal < low - _GOAL_SLACK) | (goal > high + _GOAL_SLACK)):
            raise InputError(
                f"the {self.axes[index].description} is {goal[index]:.3g}, and the policy takes {low[index]:.3g} to "
                f"{high[index]:.3g}. Give a goal such as {', '.join(f'{value:.3g}' for value in self.rest)}."
            )
        return tuple(goal.tolist())


def command_of(spec: PolicySpec) -> CommandSpec:
    """Return the command that a contract takes."""
    section = spec.command
    named = [_KNOWN_AXES.get(name) or CommandAxis(name, name, "") for name in section.names or ()]
    axes = {"velocity": VELOCITY_AXES, "pose": _POSE_AXES, "height": (_HEIGHT,), "values": tuple(named)}[section.kind]
    low, high = bounds(spec.command_limits, len(axes), "command_limits")
    rest = each(section.rest or [0.0], len(axes), "command.rest")
    for axis, value, least, most in zip(axes, rest, low, high, strict=True):
        if value and axis in VELOCITY_AXES:
            raise wrong_value("command.rest", f"has a {axis.description}, so the robot could not halt. Make that 0.")
        if section.kind != "velocity" and axis not in _POSE_AXES[3:] and not math.isfinite(most - least):
            raise wrong_value("command_limits", f"leaves {axis.name} open. Give its range in training.")
        if section.kind != "velocity" and not least <= value <= most:
            raise wrong_value("command.rest", f"has {axis.name} outside command_limits. Correct one of them.")
    if section.kind == "pose" and abs(math.hypot(*rest[3:]) - 1) > _QUATERNION_TOLERANCE:
        raise wrong_value("command.rest", "must end in a unit quaternion. Give it as x, y, z, w.")
    at_rest = tuple(replace(axis, rest=value) for axis, value in zip(axes, rest, strict=True))
    return CommandSpec(section.kind, at_rest, (low, high))


def safe_command_limits(command: CommandSpec, simulation: SimulationRecord | None) -> Array:
    """Return the lowest and the highest command (2, size). An end that a velocity leaves open is a check's."""
    if command.kind != "velocity":
        return np.array(command.limits)
    checked = simulation and simulation.command_limits
    fallback = bounds(checked or [(-size, size) for size in MODERATE_COMMAND], command.size, "command_limits")
    ends: Array = np.where(np.isfinite(command.limits), command.limits, np.clip(fallback, *command.limits))
    return ends
