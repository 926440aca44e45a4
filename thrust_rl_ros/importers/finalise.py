"""From what an importer read to a valid contract: the user's changes, the robot's names and its limits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.limits import tighter
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.short_forms import with_patterns_spread
from thrust_rl_ros.contract.spec import PolicySpec, as_list, bounds, each
from thrust_rl_ros.importers.joint_names import suggest_rule, unlike_their_twins
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.overrides import apply_overrides
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

GAP = "TODO"  # Marks what a draft of a contract lacks.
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
    for gap in _gaps(contract):
        raise InputError(f"this is still {GAP}. Fill it in from the training's or the deployment's program.", gap)
    return validate(PolicySpec, with_patterns_spread(contract))


def fitted_to_robot(
    spec: PolicySpec, options: ImportOptions, notes: Notes, keeps_limits: set[str]
) -> tuple[PolicySpec, list[str]]:
    """Rename the joints, and tighten the limits to the model's, except those in `keeps_limits`.

    Also return the model's names for the joints.
    """
    contract: dict[str, Any] = spec.model_dump(exclude={"motion"}) | {"motion": spec.motion}
    options.match_names(lambda own: set(spec.joint_names) <= set(own), notes)
    options.renaming.apply(contract)
    names: list[str] | None = None
    if (robot := options.robot) and spec.joint_names:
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
        limits = {"position": robot.position_limits[joints].tolist(), "torque": robot.torque_limits[joints].tolist()}
        if not np.isfinite(limits["torque"]).all():
            del limits["torque"]
        if speeds := robot.velocity_limits(names):
            limits["velocity"] = speeds
        if kept := [f"limits.{key}" for key in limits if key in keeps_limits]:
            notes.assume(f"The model's limits are not taken where the contract has its own: {', '.join(kept)}.")
        for key in limits.keys() - keeps_limits:
            contract["limits"][key] = tighter(contract["limits"][key], limits[key], key == "position")
    with error_context("with the robot's names and limits"):
        return validate(PolicySpec, contract), names or []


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


def _gaps(value: Any, key: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    if isinstance(value, str) and value == GAP:
        yield key
    for name, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _gaps(part, (*key, name))


_STIFFEST = 5000.0
_LEAST_DAMPING = 0.002  # Of kd over kp, in seconds. Published policies have 0.01 to 0.25.
_SMALLEST_ERROR = 0.01  # No joint should reach its torque limit within this many radians.
_LARGEST_ERROR = 100.0  # Nor need this many to reach it.
_PAST_LIMIT = 0.05


def doubts(spec: PolicySpec) -> Iterator[str]:
    """Yield a sentence for each kind of value that looks wrong."""
    names, kp, kd = spec.joint_names, spec.kp, spec.kd
    modes = spec.action_modes
    takes_position = np.array(["position" in modes.get(name, "") for name in names], dtype=bool)
    takes_velocity = np.array([modes.get(name) == "velocity" for name in names], dtype=bool)
    torque = np.array(each(spec.limits.torque or [np.nan], len(names), ""))
    low, high = bounds(spec.limits.position, len(names), "")
    is_stiff, pose = kp > 0, spec.default_position
    too_stiff = (kp > _STIFFEST) | ((torque > 0) & (kp * _SMALLEST_ERROR > torque))
    lopsided = unlike_their_twins(dict(zip(names, zip(kp, kd, strict=True), strict=True)))
    findings: list[tuple[Array, str]] = [
        (takes_position & ~is_stiff, "kp is 0 at {}, so position targets do nothing there. Give --set kp=..."),
        (takes_velocity & (kd == 0), "kd is 0 at {}, so velocity targets do nothing there. Give --set kd=..."),
        (is_stiff & (kd < _LEAST_DAMPING * kp), "kd is next to nothing beside kp at {}, which may shake. Check kd."),
        (is_stiff & (kd > kp), "kd is above kp at {}. Check that they are not swapped."),
        (too_stiff, "kp is very high for the motor at {}. Check its unit, N m/rad."),
        (is_stiff & (kp * _LARGEST_ERROR < torque), "kp is very low for the motor at {}. Check its unit, N m/rad."),
        (np.isin(names, lopsided), "The gains of {} differ from those of the other side. Check the joints' order."),
        (
            (pose < low - _PAST_LIMIT) | (pose > high + _PAST_LIMIT),
            "The default position of {} is outside the joint's range. Check the joints' order, and that it is radians.",
        ),
    ]
    for flagged, text in findings:
        if flagged.any():
            yield text.format(listed([names[joint] for joint in np.flatnonzero(flagged)]))
