"""Joint names: pairing left with right, and renaming them."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.utils.errors import InputError, listed

_SIDES = (("left", "right"), ("Left", "Right"), (r"^([FRH])L(?=_)", r"\1R"), (r"^L(?=[FHL]?_)", "R"), (r"^l(?=_)", "r"))


def unlike_their_twins(values: Mapping[str, Any]) -> list[str]:
    """Return the joints whose values are not as large as those of the same joint on the other side."""
    return [
        name
        for name, own in values.items()
        if not np.allclose(np.abs([values.get(re.sub(*side, name), own) for side in _SIDES]), np.abs(own), rtol=0.05)
    ]


class Renaming:
    """Rules of the form OLD=NEW, where a * on both sides stands for any text. The first that fits a name holds."""

    def __init__(self, rules: Sequence[str] = ()) -> None:
        self._rules = []
        for rule in rules:
            old, _, new = (part.strip() for part in rule.partition("="))
            if not (old and new and old.count("*") == new.count("*") <= 1):
                raise InputError(f"--rename {rule:.80}: write it as OLD=NEW, with one * on both sides or on neither.")
            self._rules.append((old, new))

    def __call__(self, name: str) -> str:
        """Return the new name."""
        return _translate(name, self._rules)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def undo(self, name: str) -> str:
        """Return the old name."""
        return _translate(name, [(new, old) for old, new in self._rules])

    def apply(self, contract: dict[str, Any]) -> None:
        """Rename the joints wherever a contract, as `model_dump` gives it, names them."""
        names = contract["joint_names"]
        for old, new in self._rules:
            if not any(_pattern(old).fullmatch(name) for name in names):
                raise InputError(f"--rename {old}={new} fits no joint. The policy has {listed(names, 40)}.")
        contract["joint_names"] = [self(name) for name in names]
        for part in (contract["action"], *(term["params"] for term in contract["observation"])):
            self._apply_under(part, set(names))

    def _apply_under(self, value: Any, names: set[str], is_joint: bool = False) -> Any:
        if isinstance(value, dict):
            value |= {key: self._apply_under(part, names, key in ("joint", "joints")) for key, part in value.items()}
        elif isinstance(value, list):
            return [self._apply_under(part, names, is_joint) for part in value]
        return self(value) if is_joint and isinstance(value, str) and value in names else value


def suggest_rule(missing: list[str], spare: list[str]) -> str:
    """Return a rule that may turn the names which a robot lacks into those that it has left."""
    old = missing[0]
    new = next(iter(difflib.get_close_matches(old, spare, n=1, cutoff=0.0)), "NAME")
    for kept in range(1, min(len(old), len(new)) + 1):
        rule = f"*{old[kept:]}=*{new[kept:]}"
        renamed = [Renaming([rule])(name) for name in missing] if rule.count("*") == 2 else []
        if len(missing) > 1 and renamed and set(renamed) <= set(spare):
            return rule
    return f"{old}={new}"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile("(.*)".join(map(re.escape, text.split("*"))))


def _translate(name: str, rules: list[tuple[str, str]]) -> str:
    for old, new in rules:
        if match := _pattern(old).fullmatch(name):
            return new.replace("*", "".join(match.groups()))
    return name
