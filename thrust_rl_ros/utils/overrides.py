"""The `key=value` pairs of a command line, applied to nested data."""

import os
from collections.abc import Collection, Iterable
from typing import Any

from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context
from thrust_rl_ros.utils.yaml_io import MAX_DEPTH, parse_yaml


def apply_overrides(data: dict[str, Any], overrides: Iterable[str], paths: Collection[str] = ()) -> dict[str, Any]:
    """Return a changed copy of `data`. Values are YAML, but those of a key in `paths` stay as they are typed."""
    changed: dict[str, Any] = _unshared(data)
    keys: list[str] = []
    for override in overrides:
        with error_context(f"override '{override:.80}'"):
            key = override.partition("=")[0].strip()
            if key in keys:
                raise InputError(f"{key:.80} is given twice. Give it once, and several values as {key:.80}=[a,b].")
            if lost := [earlier for earlier in keys if earlier.startswith(f"{key}.")]:
                raise InputError(f"it would undo the earlier {lost[0]:.80}. Put it before that.")
            _apply(changed, override, paths)
            keys.append(key)
    return changed


def _unshared(value: Any) -> Any:
    """A list that stands in several places, as after a YAML alias, must change in only one of them."""
    if isinstance(value, dict):
        return {key: _unshared(part) for key, part in value.items()}
    return [_unshared(part) for part in value] if type(value) in (list, tuple) else value


def _apply(data: Any, override: str, paths: Collection[str]) -> None:
    key, equals, text = override.partition("=")
    *parents, last = parts = key.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        raise InputError("write it as key=value, such as seed=1 or ppo.learning_rate=1e-3, and a list as key=[a,b].")
    if not text.strip():
        raise InputError("it has no value. Give one, or null to remove the key.")
    value = _as_paths(text) if key.strip() in paths and text != "null" else parse_yaml(os.fsencode(text))
    for part in parents:
        place = _place(data, part)
        if isinstance(data, dict) and data.get(place) is None:
            data[place] = {}
        data = data[place]
    place = _place(data, last)
    if value is not None:
        data[place] = _unshared(value)
    elif isinstance(data, list) or place in data:
        del data[place]
    else:
        raise InputError(f"there is no '{last}' to remove. {did_you_mean(last, data) if data else 'Leave this out.'}")


def _as_paths(text: str) -> Any:
    """YAML would read a name such as 2025_01_02 as a number, so a list is YAML only if it has quotes."""
    if not (text.startswith("[") and text.endswith("]")):
        return text
    if {'"', "'"} & set(text):
        return parse_yaml(os.fsencode(text))
    return [name.strip() for name in text[1:-1].split(",") if name.strip()]


def _place(container: Any, part: str) -> Any:
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise InputError(f"'{part}' stands under a single value, which has no keys. Give the whole value.")
    names = [item.get("term") if isinstance(item, dict) else item for item in container]
    if not part.isdecimal() and names.count(part) == 1:
        return names.index(part)
    if not (part.isdecimal() and len(part) < 9 and int(part) < len(container)):
        advice = "Give an index from 0, the name of a term that it has once, or the whole list."
        raise InputError(f"'{part}' stands under a list of {len(container)}. {advice}")
    return int(part)
