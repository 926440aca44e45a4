"""Compares the files that state the same fact. The network has learnt what its training said."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.spec import as_list, each
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.utils.errors import listed

# Exporters round to three digits, or to three decimals.
_RELATIVE, _ABSOLUTE = 0.006, 0.0006
# A robot's own gains are often tuned on purpose, and leave the meaning of the network's values as it is.
_TUNED = ("kp", "kd")


def reconcile(
    contract: dict[str, Any], own: str, training: dict[str, Any], theirs: str, options: ImportOptions, notes: Notes
) -> None:
    """Settle where `contract`, from the file `own`, differs from the part of one that `training` is, from `theirs`."""

    def settled(key: str, ours: Any, trained: Any, difference: str) -> Any:
        answers = {own: ours, theirs: trained} if key in _TUNED else {theirs: trained, own: ours}
        chosen = options.answers.choose(key, f"{key}, on which its files differ", answers, minor=True)
        taken = own if chosen is ours else theirs
        notes.warn(f"{own} and {theirs} differ in {key}: {difference}. That of {taken} is taken.", key)
        return chosen

    def by_joint(key: str, values: Any, names: list[str], trained: Any, their_names: list[str]) -> Any:
        if not isinstance(trained, list) or len(values := as_list(values)) not in (1, len(names)):
            return values
        ours = each(values, len(names), key)
        stated = dict(zip(their_names, each(trained, len(their_names), f"{key} of {theirs}"), strict=True))
        trained = [stated.get(name, value) for name, value in zip(names, ours, strict=True)]
        if not (differing := np.flatnonzero(~_are_close(ours, trained)).tolist()):
            return values
        first, where = differing[0], listed([names[joint] for joint in differing], 2)
        return settled(key, ours, trained, f"{ours[first]:.3g} and {trained[first]:.3g}, at {where}")

    joints, action, their_action = contract["joint_names"], contract["action"], training.get("action", {})
    driven, pose = action.get("joints") or joints, contract["default_position"]
    for key in ("default_position", *_TUNED):
        contract[key] = by_joint(key, contract[key], joints, training.get(key), training["joint_names"])
    action["scale"] = by_joint(
        "action.scale", action["scale"], driven, their_action.get("scale"), their_action.get("joints", [])
    )
    if action.get("offset") and contract["default_position"] != pose:
        moved = {name: new for name, old, new in zip(joints, pose, contract["default_position"], strict=True)}
        was = dict(zip(joints, pose, strict=True))
        action["offset"] = [
            moved[name] if offset == was[name] else offset
            for name, offset in zip(driven, action["offset"], strict=True)
        ]
    period, trained = contract.get("control_dt"), training.get("control_dt")
    if isinstance(period, float) and isinstance(trained, float) and not _are_close([period], [trained]).all():
        contract["control_dt"] = settled("control_dt", period, trained, f"{period:g} and {trained:g}")
    if "observation" in training:
        ours, trained = (
            {key: each.get(key, {}) for key in ("observation", "history")} for each in (contract, training)
        )
        if difference := _difference(ours, trained):
            contract |= settled("observation", ours, trained, difference)
        else:
            for term, same in zip(contract["observation"], training["observation"], strict=True):
                term |= {"delay": same["delay"]} if "delay" in same else {}


def _are_close(ours: Sequence[float], theirs: Sequence[float]) -> Any:
    return np.isclose(ours, theirs, rtol=_RELATIVE, atol=_ABSOLUTE)


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    """Return the first way in which two observations differ, or nothing."""
    kinds = [[term["term"] for term in each["observation"]] for each in (ours, theirs)]
    if kinds[0] != kinds[1]:
        return f"the terms {listed(kinds[0], 12)}, and {listed(kinds[1], 12)}"
    for pair in zip(ours["observation"], theirs["observation"], strict=True):
        facts = {
            "scale": [as_list(term.get("scale", 1.0)) for term in pair],
            "history": [[term.get("history_length", 1)] for term in pair],
            "period": [[term.get("params", {}).get("period")] for term in pair],
        }
        for what, (one, other) in facts.items():
            is_stated = all(isinstance(value, (int, float)) for value in (*one, *other))
            if is_stated and (len({len(one), len(other)} - {1}) > 1 or not _are_close(one, other).all()):
                return f"the {what} of {pair[0]['term']}, {one[0]:g} and {other[0]:g}"
    layouts = [each["history"].get("layout", "term_major") for each in (ours, theirs)]
    has_history = any(term.get("history_length", 1) > 1 for term in ours["observation"])
    return f"the history, {' and '.join(layouts)}" if has_history and layouts[0] != layouts[1] else ""
