"""From the deflection of sticks or keys to a command that a policy can follow. Values go by their names."""

from collections.abc import Mapping
from typing import NamedTuple

# Of the acceleration: how fast each value that a stick gives may change.
_RATES = {"vx": 1.0, "vy": 1.0, "yaw_rate": 2.0, "height": 0.2}


class Span(NamedTuple):
    """What a policy takes of one value of its command."""

    low: float
    rest: float
    high: float

    @classmethod
    def parsed(cls, text: str) -> "Span":
        """Read what `described` wrote."""
        low, _, high, _, _, rest = text.replace(",", "").split()
        return cls(float(low), float(rest), float(high))

    def described(self) -> str:
        """Return it as the diagnostics show it."""
        return f"{self.low:g} to {self.high:g}, at rest {self.rest:g}"

    def at(self, deflection: float) -> float:
        """Return the value for a deflection from -1 to 1."""
        end = max(self.high, self.rest) if deflection > 0 else min(self.low, self.rest)
        return self.rest + abs(deflection) * (end - self.rest)


def past_dead_zone(travel: float, dead_zone: float) -> float:
    """Return a deflection that starts from 0 at the dead zone's edge. One that is not finite counts for nothing."""
    if not dead_zone < abs(travel) < 2:
        return 0.0
    return (min(abs(travel), 1.0) - dead_zone) / (1 - dead_zone) * (1 if travel > 0 else -1)


class Steering:
    """Leads the command to what the sticks ask for and, when they are let go, back to what the topics do."""

    def __init__(self, acceleration: float) -> None:
        self._acceleration = acceleration
        self.reset()

    def reset(self) -> None:
        """Start from rest."""
        self._values: Mapping[str, float] = {}
        self.is_steering = False

    def steer(
        self, asked: Mapping[str, float], deflections: Mapping[str, float], spans: Mapping[str, Span], seconds: float
    ) -> Mapping[str, float]:
        """Return the command, `seconds` after the last. A value that is missing is at rest."""
        names = spans.keys() & deflections.keys()
        is_deflected = any(deflections[name] for name in names)
        values, has_arrived = dict(asked), True
        for name in names if is_deflected or self.is_steering else ():
            span, reach = spans[name], _RATES[name] * self._acceleration * seconds
            wanted, last = (
                min(max(each.get(name, span.rest), span.at(-1)), span.at(1)) for each in (asked, self._values)
            )
            wanted = span.at(deflections[name]) if is_deflected else wanted
            values[name] = min(max(wanted, last - reach), last + reach)
            has_arrived &= values[name] == wanted
        self._values, self.is_steering = values, is_deflected or not has_arrived
        return values
