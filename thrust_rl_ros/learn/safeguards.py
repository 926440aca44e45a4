"""What keeps a robot safe goes from the policy that a run starts from into the one that replaces it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_ros.contract.spec import Limits, PolicySpec, Pose
from thrust_rl_ros.contract.values import bounds
from thrust_rl_ros.validation import validate

_RANGES = ("command_limits", "limits.position")
_KEYS = ("command_limits", *(f"limits.{name}" for name in Limits.model_fields), "stand", "lie", "damping_kd")


class Safeguards(NamedTuple):
    """The contract to export, the keys that the start `gave` it, and those that the recipe `changed`."""

    spec: PolicySpec
    gave: list[str]
    changed: list[str]

    @property
    def warning(self) -> str:
        """What to check before the swap, or nothing."""
        keys = ", ".join(self.changed)
        return keys and f"The new policy has the recipe's {keys}, and not the start's. Check that before you swap."

    @property
    def notes(self) -> list[str]:
        """Both lists in words."""
        kept = self.gave and f"The new policy keeps the start's {', '.join(self.gave)}."
        return [note for note in (kept, self.warning) if note]


def keep_safeguards(new: PolicySpec, old: PolicySpec, stated: Mapping[str, Any]) -> Safeguards:
    """What the recipe has `stated` holds. Of a limit that it leaves to the model, the tighter is taken."""
    merged, gave, changed = new.model_dump(), [], []
    for key in _KEYS:
        section, _, name = key.rpartition(".")
        ours, theirs = (getattr(spec.limits if section else spec, name) for spec in (new, old))
        if key in _RANGES:
            ours, theirs = (each and np.stack(bounds(each, len(each), key), axis=1) for each in (ours, theirs))
        if theirs is None or _is_same(ours, theirs):
            continue
        if ((stated.get(section) or {}) if section else stated).get(name) is not None:
            changed.append(key)
            continue
        value = theirs if ours is None else _tighter(ours, theirs, key in _RANGES)
        if not _is_same(ours, value):
            (merged[section] if section else merged)[name] = value
            gave.append(key)
    return Safeguards(validate(PolicySpec, merged) if gave else new, gave, changed)


def _is_same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Pose):
        return all(_is_same(value, getattr(theirs, name)) for name, value in ours)
    return ours is not None and bool(np.allclose(ours, theirs))


def _tighter(ours: Any, theirs: Any, is_range: bool) -> Any:
    ours, theirs = np.broadcast_arrays(ours, theirs)
    # Ranges that do not meet leave the nearest end of the start's.
    return (np.clip(ours, theirs[:, :1], theirs[:, 1:]) if is_range else np.minimum(ours, theirs)).tolist()
