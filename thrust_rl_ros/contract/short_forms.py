"""The short forms in which people type a contract, for `import` and in a recipe alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from thrust_rl_ros.utils.errors import InputError, Key, did_you_mean, error_context, listed
from thrust_rl_ros.utils.yaml_io import TypedFile, lines_along

_PER_JOINT = {
    "": ("default_position", "kp", "kd", "damping_kd", "armature"),
    "action": ("mode", "scale", "offset", "low_pass"),
    "limits": ("position", "velocity", "torque", "target_rate"),
    "stand": ("position", "kp", "kd"),
    "lie": ("position", "kp", "kd"),
}


class ContractFile(TypedFile):
    """A file with a contract, alone or in a recipe, in which a term's key may have come from `every_term`."""

    def line(self, key: Key) -> int | None:
        """Return the line that a key's value comes from."""
        if "observation" in key[:-2] and len(lines_along(self.path, key)) < (start := key.index("observation")) + 3:
            shared = lines_along(self.path, (*key[:start], "every_term", *key[start + 2 :]))
            if len(shared) > start + 1:
                return shared[-1]
        return super().line(key)


def with_whole_terms(contract: Mapping[str, Any]) -> dict[str, Any]:
    """Write out the terms that are only a name, and give each the keys of `every_term`."""
    whole = dict(contract)
    shared = whole.pop("every_term", None) or {}
    if not isinstance(shared, dict):
        raise InputError("give 'key: value' pairs, such as history_length: 5.", "every_term")
    if isinstance(whole.get("observation"), list):
        terms = [{"term": term} if isinstance(term, str) else term for term in whole["observation"]]
        whole["observation"] = [shared | term if isinstance(term, dict) else term for term in terms]
    return whole


def with_patterns_spread(contract: Mapping[str, Any], driven: Sequence[str] | None = None) -> dict[str, Any]:
    """Turn each {pattern: value} into a value for each joint. The action has `driven`, unless it names its own."""
    whole = {key: dict(value) if isinstance(value, dict) else value for key, value in contract.items()}
    for section, keys in _PER_JOINT.items():
        part: Any = whole.get(section) if section else whole
        for key in (key for key in keys if isinstance(part, dict) and isinstance(part.get(key), dict)):
            names = (section == "action" and (part.get("joints") or driven)) or whole.get("joint_names")
            if isinstance(names, list):
                with error_context(f"{section}.{key}".lstrip(".")):
                    part[key] = by_pattern(part[key], [str(name) for name in names])
    return whole


def matching(pattern: object, names: Sequence[str]) -> list[str]:
    """Return the names that a pattern matches whole, of which there must be one."""
    if str(pattern) in names:
        return [str(pattern)]
    try:
        matches = [name for name in names if re.fullmatch(str(pattern), name)]
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"'{pattern!s:.80}' is no regular expression: {error}. Write .* for any text.") from None
    if not matches:
        hint = " " + did_you_mean(str(pattern), names)
        raise InputError(
            f"'{pattern!s:.80}' matches none of the joints {listed(names)}. "
            "It must match a whole name, as .*_knee does."
            + (hint if hint.startswith(" Did") else " In an import, --rename gives a source's joints other names.")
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
