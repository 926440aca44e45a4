"""Finds a mistake by trying its correction: a sturdy policy walks with a reversed history or stiff wheels too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.spec import PolicySpec, TermSpec, each
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.session import Backend
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import OnProgress
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.commands import velocity_in
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.trial import Trial, settled, try_once

_PLAINLY_CLOSER = 2.0
_NEGLIGIBLE_ERROR = 0.1


@dataclass(frozen=True)
class Correction:
    """Another contract for the same network. `how` ends a sentence about it, and `finding` has a place for the gain."""

    spec: PolicySpec
    how: str
    finding: str


def better_contract(
    subject: Subject, trials: list[Trial], seconds: float, on_progress: OnProgress
) -> Correction | None:
    """Return a correction with which the nominal runs go plainly better, if there is one."""
    has_failed = any(trial.run.outcome != "ok" for trial in trials)
    if subject.robot.base is None or (not has_failed and _rms_error(subject, trials) < _NEGLIGIBLE_ERROR):
        return None
    for correction in _corrections(subject):
        if retried := _all_passing(subject, correction, trials, seconds, on_progress):
            gain = "every run passes"
            if not has_failed:
                before, after = _rms_error(subject, trials), _rms_error(subject, retried)
                if before < _PLAINLY_CLOSER * after:
                    continue
                gain = f"the RMS error of the velocities drops from {before:.2f} to {after:.2f}"
            return replace(correction, finding=correction.finding.replace("{gain}", gain, 1))
    return None


def _corrections(subject: Subject) -> Iterator[Correction]:
    spec = subject.spec
    if subject.policy.runner.tables.depth > 1:
        order = "newest_first" if spec.history.order == "oldest_first" else "oldest_first"
        terms = [term.model_copy(update={"ages": term.ages and term.ages[::-1]}) for term in spec.observation]
        history = spec.history.model_copy(update={"order": order})
        fix = f"Set history.order to {order}" + ", and reverse each term's ages" * any(term.ages for term in terms)
        yield Correction(
            spec.model_copy(update={"history": history, "observation": terms}),
            "with the history reversed",
            f"The history looks reversed: the other way round, {{gain}}. {fix}.",
        )
    if wheels := subject.wheels_on_position():
        yield Correction(
            _with_rolling_wheels(spec, wheels),
            "with its wheels driven by velocity",
            f"Wheels driven by position: by velocity, {{gain}}. For {listed(wheels)}, set action.mode to velocity, "
            "kp to 0, and the scale of their position in the observation to 0.",
        )


def _with_rolling_wheels(spec: PolicySpec, wheels: list[str]) -> PolicySpec:
    def blind(term: TermSpec) -> TermSpec:
        joints = term.params.get("joints") or spec.joint_names
        scales = zip(each(term.scale, len(joints), ""), joints, strict=True)
        return term.model_copy(update={"scale": [scale * (name not in wheels) for scale, name in scales]})

    modes = ["velocity" if name in wheels else mode for name, mode in spec.action_modes.items()]
    changes = {
        "kp": np.where(np.isin(spec.joint_names, wheels), 0.0, spec.kp),
        "action": spec.action.model_copy(update={"mode": modes}),
        "observation": [blind(term) if term.term == "joint_position" else term for term in spec.observation],
    }
    return validate(PolicySpec, dict(spec) | changes)


def _all_passing(
    subject: Subject, correction: Correction, trials: list[Trial], seconds: float, on_progress: OnProgress
) -> list[Trial]:
    """Return the same runs under another contract, or none if one of them fails."""
    network = read_policy(subject.path).network
    retried: list[Trial] = []
    runner = PolicyRunner(network, CompiledPolicy(network, correction.spec), Backend.CPU)
    other = replace(subject, policy=replace(subject.policy, runner=runner))
    for trial in trials:
        on_progress(len(retried) / len(trials), f"the same runs {correction.how}")
        retried.append(try_once(other, trial.run.name, trial.command, seconds, Conditions()))
        if retried[-1].run.outcome != "ok":
            return []
    return retried


def _rms_error(subject: Subject, trials: list[Trial]) -> float:
    """Step by step, so that shaking counts. A radian counts as a metre."""
    asked = [(trial, velocity_in(subject, trial.command)) for trial in trials]
    errors = [settled(trial.motion) - velocity for trial, velocity in asked if velocity is not None]
    return math.sqrt(np.square(errors).sum(axis=2).mean()) if errors else 0.0
