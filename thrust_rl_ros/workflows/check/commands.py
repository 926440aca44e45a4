"""Which commands are tried, and whether one was followed."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from thrust_rl_ros.contract.commands import VELOCITY_AXES, VELOCITY_NAMES
from thrust_rl_ros.contract.evidence import MODERATE_COMMAND
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.check.subject import Subject

# Turns are made on the move, because a good policy may ignore a slow turn on the spot.
_MODERATE = {
    "stand": (0.0, 0.0, 0.0),
    "forward": (0.5, 0.0, 0.0),
    "backward": (-0.5, 0.0, 0.0),
    "left": (0.0, 0.3, 0.0),
    "right": (0.0, -0.3, 0.0),
    "turn left": (0.5, 0.0, 0.5),
    "turn right": (0.5, 0.0, -0.5),
}
_BRISK = (1.0, 0.5, 1.0)
# Good policies follow sideways and turning commands more loosely than forward ones.
_LEAST_SHARE = (1 / 3, 1 / 6, 1 / 6)
_MOST_SHARE, _SMALL_EXCESS = 1.6, 0.15
_NEGLIGIBLE_ERROR = 0.05
_LARGEST_STRAY = (0.4, 0.4, 0.5)
_SHARE_TO_CORNER = 0.7
_GOAL_TOLERANCES = (0.02, 0.1)


def choose_commands(subject: Subject, given: Sequence[Sequence[float]]) -> dict[str, Array | None]:
    """Return the commands of the nominal runs by name: those given, or else moderate ones within the limits."""
    if not subject.reads_command:
        if given:
            raise InputError(f"{subject.path}: this policy reads no command. Leave out --command.")
        return {"no command": None}
    low, high = subject.command.limits
    if given:
        return {f"command {number}": _checked(subject, command) for number, command in enumerate(given, 1)}
    if subject.command.kind == "pose":
        return _goals(subject)
    rest, names = np.array(subject.command.rest), dict[tuple[float, ...], str]()
    for name, moderate in _MODERATE.items():
        names.setdefault(tuple(np.clip(rest + _as_change(subject, moderate), low, high)), name)
    for place, axis in enumerate(subject.command.axes):
        for word, ends in (("least", low), ("most", high)) if axis not in VELOCITY_AXES else ():
            names.setdefault((*rest[:place], ends[place], *rest[place + 1 :]), f"{word} {axis.name}")
    return {name: np.array(command) for command, name in names.items()}


def velocity_in(subject: Subject, command: Sequence[float] | Array | None) -> Array | None:
    """Return the vx, vy and yaw rate that a command asks for. A goal asks for none."""
    if command is None or subject.command.kind == "pose":
        return None
    values = dict(zip(subject.command.names, command, strict=True))
    return np.array([values.get(name, 0.0) for name in VELOCITY_NAMES])


def on_the_move(subject: Subject, command: Array | None) -> Array | None:
    """Return a sideways command with a forward one added, if that is another command."""
    if command is None or (velocity := velocity_in(subject, command)) is None or not velocity[1]:
        return None
    moving: Array = np.clip(command + _as_change(subject, _MODERATE["forward"]), *subject.command.limits)
    return None if np.array_equal(moving, command) else moving


def goal_tolerance(subject: Subject) -> float:
    """Return how near a goal must be reached (m). A policy that ignores its goals misses the corners by more."""
    low, high = subject.command.limits
    return float(np.clip(np.linalg.norm((high - low)[:3]) / 2 * _SHARE_TO_CORNER / 2, *_GOAL_TOLERANCES))


def _as_change(subject: Subject, velocity: Sequence[float]) -> Array:
    values = dict(zip(VELOCITY_NAMES, velocity, strict=True))
    return np.array([values.get(name, 0.0) for name in subject.command.names])


def _goals(subject: Subject) -> dict[str, Array | None]:
    """The usual goal, and one towards each corner of the limits."""
    (low, high), rest = subject.command.limits, np.array(subject.command.rest)
    corners = dict.fromkeys(product(*zip(low[:3], high[:3], strict=True)))
    places = [rest[:3] + _SHARE_TO_CORNER * (corner - rest[:3]) for corner in corners]
    goals = {f"corner {count}": np.append(place, rest[3:]) for count, place in enumerate(places, 1)}
    return {"rest": rest, **goals}


def _checked(subject: Subject, command: Sequence[float]) -> Array:
    taken = subject.command
    if taken.kind == "pose":
        return np.array(taken.checked_goal([*command, *taken.rest[3:]] if len(command) == 3 else command))
    if len(command) != taken.size:
        raise InputError(f"a command has {len(command)} values. Give {taken.size}: {', '.join(taken.names)}.")
    for axis, value, least, most in zip(taken.axes, command, *taken.limits, strict=True):
        if not (math.isfinite(value) and least <= value <= most):
            raise InputError(
                f"a {axis.description} of {value:g} {axis.unit} is outside the policy's command_limits. "
                f"Give a finite value from {least:g} to {most:g}."
            )
    return np.array(command, dtype=float)


def command_ends(subject: Subject, share: float = 1.0) -> Array:
    """Return the lowest and the highest command. A `share` of the way from moderate to brisk stands in for no limit."""
    low, high = subject.command.limits
    if subject.command.kind != "velocity":
        return np.array([low, high])
    size = np.add(MODERATE_COMMAND, share * np.subtract(_BRISK, MODERATE_COMMAND))
    ends: Array = np.where(np.isfinite([low, high]), [low, high], np.clip([-size, size], low, high))
    return ends


def extreme_commands(subject: Subject, share: float = 1.0) -> list[Array | None]:
    """Return each of the `command_ends` alone, and all their corners."""
    if not subject.reads_command:
        return [None]
    if subject.command.kind != "velocity":
        return list(choose_commands(subject, ()).values())
    (low, high), ends = subject.command.limits, command_ends(subject, share)
    commands = np.clip([subject.command.rest, *np.diag(ends[0]), *np.diag(ends[1]), *product(*ends.T)], low, high)
    return list(np.unique(commands, axis=0))


def why_not_followed(command: Array, achieved: Array) -> str:
    """Return how the mean velocities plainly miss a command, or nothing."""
    for axis, asked, got, least, stray in zip(
        VELOCITY_AXES, command, achieved, _LEAST_SHARE, _LARGEST_STRAY, strict=True
    ):
        error = abs(got - asked)
        share = got / asked if abs(asked) > _NEGLIGIBLE_ERROR else 1.0
        if share < least or (share > _MOST_SHARE and error > _SMALL_EXCESS) or error > max(stray, abs(asked)):
            return f"its {axis.description} was {round(got, 2) + 0.0:.2f} {axis.unit}, where {asked:g} was commanded"
    return ""
