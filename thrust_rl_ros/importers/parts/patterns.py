"""Joints chosen by regular expression, as Isaac Lab and a contract in YAML choose them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from thrust_rl_ros.errors import InputError, listed


def matching(pattern: object, names: Sequence[str]) -> list[str]:
    """Return the names that a pattern matches whole, of which there must be one."""
    if str(pattern) in names:
        return [str(pattern)]
    try:
        matches = [name for name in names if re.fullmatch(str(pattern), name)]
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"'{pattern!s:.80}' is no regular expression: {error}. Write .* for any text.") from None
    if not matches:
        raise InputError(
            f"'{pattern!s:.80}' matches none of the joints {listed(names)}. "
            "It must match a whole name, as .*_knee does; --rename OLD=NEW gives a joint the robot's name."
        )
    return matches


def by_pattern(values: Any, names: Sequence[str], default: Any = ...) -> list[Any]:
    """Return a value for each name, from one for all or from {pattern: value}, where the last that matches holds."""
    if not isinstance(values, Mapping):
        return [values] * len(names)
    chosen = {name: value for pattern, value in values.items() for name in matching(pattern, names)}
    if default is ... and (left := [name for name in names if name not in chosen]):
        raise InputError(f"there is no value for {listed(left)}. Add them, or start with '.*' for all.")
    return [chosen.get(name, default) for name in names]
