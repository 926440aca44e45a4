"""From what an importer read to a valid contract: the user's changes, the robot's names and its limits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.values import as_list, each
from thrust_rl_ros.errors import InputError, about, listed
from thrust_rl_ros.importers.parts.hints import Hints, Notes, Unknown
from thrust_rl_ros.importers.parts.patterns import by_pattern
from thrust_rl_ros.importers.parts.renaming import suggest_rule
from thrust_rl_ros.overrides import apply_overrides
from thrust_rl_ros.validation import validate

_PER_JOINT = {
    "": ("default_position", "kp", "kd", "damping_kd"),
    "action": ("mode", "scale", "offset"),
    "limits": ("position", "velocity", "torque", "target_rate"),
    "stand": ("position", "kp", "kd"),
    "lie": ("position", "kp", "kd"),
}
_OF_JOINTS = ("joint_position", "joint_velocity", "motion_joints")


def without_repeats(contract: dict[str, Any]) -> dict[str, Any]:
    """Leave out what only repeats the joints or their default position, so that it follows a change of those."""
    joints, action, pose = contract["joint_names"], contract["action"], contract["default_position"]
    if isinstance(pose, list) and len(pose) == len(joints) and action.get("offset"):
        driven, poses = action.get("joints") or joints, dict(zip(joints, pose, strict=True))
        modes = each(as_list(action.get("mode", "position")), len(driven), "action.mode")
        if action["offset"] == [
            poses.get(name) if mode == "position" else 0 for name, mode in zip(driven, modes, strict=True)
        ]:
            action["offset"] = None
    for part in (action, *(term.get("params", {}) for term in contract["observation"] if term["term"] in _OF_JOINTS)):
        if part.get("joints") == joints:
            del part["joints"]
    return contract


def with_changes(contract: dict[str, Any], changes: Sequence[str]) -> PolicySpec:
    """Apply --set, refuse what is still unknown, and spread values that are given by pattern over the joints."""
    contract = apply_overrides(contract, changes)
    for unknown in _unknowns(contract):
        raise InputError(unknown.reason if unknown.reason.endswith(".") else f"{unknown.reason}.")
    for section, keys in _PER_JOINT.items():
        part: Any = contract.get(section) if section else contract
        for key in (key for key in keys if isinstance(part, dict) and isinstance(part.get(key), dict)):
            names = (section == "action" and part.get("joints")) or contract.get("joint_names")
            if isinstance(names, list):
                with about(f"{section}.{key}".lstrip(".")):
                    part[key] = by_pattern(part[key], [str(name) for name in names])
    return validate(PolicySpec, contract)


def fitted_to_robot(spec: PolicySpec, hints: Hints, notes: Notes, keeps_limits: set[str]) -> PolicySpec:
    """Rename the joints, and take the model's position and torque limits, except those in `keeps_limits`."""
    contract: dict[str, Any] = spec.model_dump(exclude={"motion"}) | {"motion": spec.motion}
    hints.renaming.apply(contract)
    if (robot := hints.robot) and spec.joint_names:
        # The model may have either name: the other is then that of the driver.
        names = next(
            (own for own in (contract["joint_names"], spec.joint_names) if set(own) <= set(robot.joint_names)), None
        )
        if names is None:
            missing = [name for name in contract["joint_names"] if name not in robot.joint_names]
            spare = [name for name in robot.joint_names if name not in contract["joint_names"]]
            raise InputError(
                f"the robot has no joint {listed(missing)}, and has {listed(spare) or 'no other'}. "
                f"Check --robot, or give them its names, as with --rename '{suggest_rule(missing, spare)}'."
            )
        if idle := [name for name in robot.joint_names[: robot.actuated] if name not in names]:
            notes.warn(f"The policy does not command the robot's {listed(idle)}. Something else must hold them.")
        joints = [robot.joint_names.index(name) for name in names]
        limits = {"position": robot.position_limits[joints], "torque": robot.torque_limits[joints]}
        if not np.isfinite(limits["torque"]).all():
            del limits["torque"]
        if kept := [f"limits.{key}" for key in limits if key in keeps_limits]:
            notes.assume(f"The model's limits are not taken where the contract has its own: {', '.join(kept)}.")
        contract["limits"] |= {key: values for key, values in limits.items() if key not in keeps_limits}
    with about("with the robot's names and limits"):
        return validate(PolicySpec, contract)


def observation_tables(spec: PolicySpec) -> ObservationTables:
    """Compile the observation before there is a network to fit it to."""
    actions = len(spec.action.table[0]) if spec.action.table else len(spec.action_joints) or 1
    return ObservationTables(spec.model_copy(update={"statistics": None}), actions)


def without_stale_statistics(spec: PolicySpec, earlier: PolicySpec, notes: Notes) -> PolicySpec:
    """Statistics describe the frames of the contract that they were gathered under."""
    if spec.statistics is None or spec.statistics != earlier.statistics:
        return spec
    now, then = observation_tables(spec), observation_tables(earlier)
    if all(
        np.array_equal(getattr(now, name), getattr(then, name)) for name in ("gather", "offset", "scale", "low", "high")
    ):
        return spec
    notes.warn(
        "The statistics were dropped, because the observation has changed. `thrust-rl check` can store new ones."
    )
    return spec.model_copy(update={"statistics": None})


def _unknowns(value: Any) -> Iterator[Unknown]:
    if isinstance(value, Unknown):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _unknowns(part)
