"""Whether each joint is the one that the policy means, turns the right way, and is in the right units."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.doctor.readings import Readings

_VIEWS = ("the front", "the robot's left", "above")
_PLAIN_MOVE = 0.2
_NOT_RADIANS = 2 * math.tau
_RANGE_TOLERANCE = 0.1
_ALONE = 0.6  # Any other joint may move by this share.
_SAME = (0.7, 1.4)
_UNITS = {"degrees a second": math.degrees(1), "turns a minute": 60 / math.tau, "turns a second": 1 / math.tau}


@dataclass(frozen=True)
class JointCheck:
    """`axes` has the axis of each hinge that is known, in the body frame. `ask` tells the user what to do."""

    readings: Readings
    limits: JointLimits
    axes: Mapping[str, Sequence[float]]
    ask: Callable[[str], None]

    def unit(self, position: Array) -> float:
        """Return what a radian reads as. No joint with a range turns by that many."""
        is_limited = self.limits.high - self.limits.low < _NOT_RADIANS
        return math.degrees(1) if (np.abs(position[is_limited]) > _NOT_RADIANS).any() else 1.0

    def at_rest(self, position: Array) -> Iterator[str]:
        """Yield what the positions (joints,) show by themselves."""
        names, limits = self.readings.names, self.limits
        if missing := [name for name in names if name not in self.readings.names_heard]:
            others = listed([name for name in self.readings.names_heard if name not in names]) or "no others"
            advice = "Give the policy its names: `thrust-rl import FILE --rename OLD=NEW -o FILE`"
            yield f"The robot has no joint {listed(missing)}, and has {others}. {advice}."
        if (unit := self.unit(position)) > 1:
            yield "The joints' positions are in degrees. Make the driver publish radians."
        is_outside = np.maximum(limits.low - position / unit, position / unit - limits.high) > _RANGE_TOLERANCE
        if is_outside.any():
            outside = listed([name for name, is_so in zip(names, is_outside, strict=True) if is_so])
            yield f"The position of {outside} is outside its range. Check its name, its sign and its zero."

    def moved(self, name: str) -> Iterator[str]:
        """Have one joint moved, and yield what is wrong with it."""
        readings, joint = self.readings, self.readings.names.index(name)
        readings.listen()
        if not len(resting := readings.joints().values):
            yield "The joint states have stopped. Check their driver."
            return
        start = np.median(resting[:, 0], axis=0)
        unit, low, high = self.unit(start), self.limits.low[joint], self.limits.high[joint]
        direction = -1.0 if high - start[joint] / unit < start[joint] / unit - low else 1.0  # Where there is room.
        self.ask(self._instruction(name, direction))

        def moves() -> Array:
            values = readings.joints().values
            return np.nan_to_num(values[:, 0] - start) / unit if len(values) else np.zeros((0, len(start)))

        peak = readings.follow_motion(lambda: np.abs(moves()).max(axis=1), _PLAIN_MOVE)
        if peak is None:
            yield f"No joint moved when {name} should have. Check its encoder and its driver."
            return
        samples, move = readings.joints(), moves()[peak]
        *_, second, most = np.argsort(np.abs(np.append(move, 0.0)))
        if abs(np.append(move, 0.0)[second]) > _ALONE * abs(move[most]):
            both = listed([readings.names[most], readings.names[second]])
            yield f"{both} both moved, so {name} is not judged. Hold the others still, and try it again with --joints."
            return
        seen = readings.names[most]
        if seen != name:
            advice = f"Correct the driver's order, or import with --rename {name}={seen}"
            yield f"What the policy calls {name} reads as {seen}. {advice}."
        if name in self.axes and move[most] * direction < 0:
            yield f"{seen} counts the wrong way. Reverse its readings and its commands in the driver."
        if cause := _velocity_flaw(float(samples.integral(samples.values[:, 1, most], peak) / move[most])):
            yield f"The velocity of {seen} {cause}. Make the driver publish the rate of its position, in rad/s."

    def _instruction(self, name: str, direction: float) -> str:
        if name not in self.axes:
            return f"Move {name} either way, by a good part of its range, and back."
        axis = np.multiply(self.axes[name], direction)
        along = int(np.abs(axis).argmax())
        way = "anticlockwise" if axis[along] > 0 else "clockwise"
        return f"Turn {name} {way} as seen from {_VIEWS[along]}, by about 30 degrees, and back."


def _velocity_flaw(ratio: float) -> str:
    """`ratio` is what the velocity adds up to, for each radian that the joint has turned."""
    if not math.isfinite(ratio) or abs(ratio) < 0.05:
        return "is not measured"
    scale = "" if _SAME[0] < abs(ratio) < _SAME[1] else f"is {abs(ratio):.2g} times what it should be"
    scale = next((f"is in {unit}" for unit, size in _UNITS.items() if _SAME[0] < abs(ratio) / size < _SAME[1]), scale)
    return " and ".join(filter(None, ["has the wrong sign" * (ratio < 0), scale]))
