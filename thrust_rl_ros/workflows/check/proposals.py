"""Values for the limits and poses that a contract lacks. The policy has run once more with all of them."""

from typing import Any

import numpy as np

from thrust_rl_ros.contract.legs import Legs
from thrust_rl_ros.contract.limits import FALLBACK_TILT, JointLimits
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.record import HEADROOM
from thrust_rl_ros.workflows.check.result import Margin
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.trial import Trial, try_once

_LEAST_TILT, _TILT_HEADROOM = 0.6, 1.5
_STIFFENINGS = (2.0, 4.0, 8.0)
_LYING_SHARE, _FOLDING_STEPS, _CLEARANCE = 0.4, 30, 0.05


def proposals(subject: Subject, trials: list[Trial], margins: dict[str, Margin], seconds: float) -> dict[str, Any]:
    """Return values by their key in the contract. `subject` has the record of its pass."""
    if subject.robot.base is None:
        return {}
    nominal = next((trial for trial in trials if any(trial.run.command or ())), trials[0])
    limits = _limits(subject, trials, margins)
    for proposed in (limits | _poses(subject), limits):
        if not proposed:
            break
        # From lying, the run also shows that the robot gets up.
        start = Conditions(start=tuple(proposed["lie"]["position"]) if "lie" in proposed else None)
        if try_once(_with(subject, proposed), "", nominal.command, seconds, start).run.outcome == "ok":
            return {key: _shortened(value) if key in ("stand", "lie") else value for key, value in proposed.items()}
    return {}


def _shortened(pose: dict[str, list[float]]) -> dict[str, Any]:
    """A gain that all joints share is written once."""
    return pose | {gain: pose[gain][0] for gain in ("kp", "kd") if len(set(pose[gain])) == 1}


def _with(subject: Subject, proposed: dict[str, Any]) -> Subject:
    limits = {key.removeprefix("limits."): value for key, value in proposed.items() if key.startswith("limits.")}
    others = {key: value for key, value in proposed.items() if not key.startswith("limits.")}
    contract = dict(subject.spec) | others | {"limits": dict(subject.spec.limits) | limits}
    return subject.with_contract(validate(PolicySpec, contract))


def _limits(subject: Subject, trials: list[Trial], margins: dict[str, Margin]) -> dict[str, Any]:
    spec, record = subject.spec, subject.record
    unknown = JointLimits(spec, spec.joint_names, simulation=record.model_copy(update={"velocity_limit": None})).unknown
    levels = [level for margin in margins.values() for level in margin.levels if level.outcome == "ok"]
    tilt = max([trial.run.largest_tilt or 0.0 for trial in trials] + [level.largest_tilt for level in levels])
    found = {
        "velocity": record.velocity_limit,
        "target_rate": round(HEADROOM * max(trial.fastest_target for trial in trials)),
        "tilt": round(float(np.clip(_TILT_HEADROOM * tilt, _LEAST_TILT, FALLBACK_TILT)), 2),
    }
    proposed: dict[str, Any] = {f"limits.{key}": value for key, value in found.items() if value and key in unknown}
    if spec.limits.action is None and not spec.action.table:
        proposed["limits.action"] = record.action_limit
    return proposed | ({"command_limits": record.command_limits} if record.command_limits else {})


def _poses(subject: Subject) -> dict[str, Any]:
    """A robot that balances can neither hold a pose nor get up from one."""
    spec, facts, poses = subject.spec, subject.record.robot, dict[str, Any]()
    if facts.balances or not facts.feet:
        return {}
    stand = (spec.stand or spec.default_pose).model_dump()
    if spec.stand is None and facts.sags:
        stiffer = (
            stand | {"kp": (spec.kp * factor).round(1).tolist(), "kd": (spec.kd * factor**0.5).round(2).tolist()}
            for factor in _STIFFENINGS
        )
        firm = next((pose for pose in stiffer if not _with(subject, {"stand": pose}).record.robot.sags), None)
        if firm is None:
            return {}
        poses["stand"] = stand = firm
    if spec.lie is None:
        poses["lie"] = stand | {"position": _folded(subject)}
    return poses


def _folded(subject: Subject) -> list[float]:
    """Lower the body straight down over its feet, as far as the joints allow."""
    spec = subject.spec
    legs = Legs(subject.record.robot.feet, spec.joint_names)
    limits = JointLimits(spec, spec.joint_names, simulation=subject.record)
    position = limits.stand[0].copy()
    step = (1 - _LYING_SHARE) * legs.height(position) / _FOLDING_STEPS
    for _ in range(_FOLDING_STEPS):
        lower = position + legs.lowering(position, limits.is_stiff, step)
        if (
            (lower < np.minimum(limits.low + _CLEARANCE, position))
            | (lower > np.maximum(limits.high - _CLEARANCE, position))
        ).any():
            break
        position = lower
    return [round(angle, 2) + 0.0 for angle in position.tolist()]
