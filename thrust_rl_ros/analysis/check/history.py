"""Finds a reversed history by trying it the other way round. A sturdy policy walks either way, only worse."""

import math
from dataclasses import replace

import numpy as np

from thrust_rl_ros.analysis.check.conditions import Conditions
from thrust_rl_ros.analysis.check.subject import Subject
from thrust_rl_ros.analysis.check.trial import Trial, settled, try_once
from thrust_rl_ros.contract.compiled import CompiledPolicy
from thrust_rl_ros.contract.file import read_policy
from thrust_rl_ros.control.runner import Runner
from thrust_rl_ros.control.session import Backend

_PLAINLY_CLOSER = 2.0
_NEGLIGIBLE_ERROR = 0.1


def why_history_looks_reversed(subject: Subject, trials: list[Trial], seconds: float) -> str:
    """Return how the nominal runs go plainly better with the opposite order, or nothing."""
    has_failed = any(trial.run.outcome != "ok" for trial in trials)
    if subject.policy.runner.tables.depth == 1 or subject.robot.base is None:
        return ""
    if not has_failed and _rms_error(trials) < _NEGLIGIBLE_ERROR:
        return ""
    other, retried = _with_history_reversed(subject), []
    for trial in trials:
        retried.append(try_once(other, trial.run.name, trial.command, seconds, Conditions()))
        if retried[-1].run.outcome != "ok":
            return ""
    gain = "every run passes"
    if not has_failed:
        before, after = _rms_error(trials), _rms_error(retried)
        if before < _PLAINLY_CLOSER * after:
            return ""
        gain = f"the RMS error of the velocities drops from {before:.2f} to {after:.2f}"
    fix = f"Set history.order to {other.spec.history.order}"
    if any(term.ages for term in subject.spec.observation):
        fix += ", and reverse each term's ages"
    return f"The history looks reversed: the other way round, {gain}. {fix}."


def _with_history_reversed(subject: Subject) -> Subject:
    spec, network = subject.spec, read_policy(subject.path).network
    order = "newest_first" if spec.history.order == "oldest_first" else "oldest_first"
    terms = [term.model_copy(update={"ages": term.ages and term.ages[::-1]}) for term in spec.observation]
    spec = spec.model_copy(update={"history": spec.history.model_copy(update={"order": order}), "observation": terms})
    runner = Runner(network, CompiledPolicy(network, spec), Backend.CPU)
    return replace(subject, policy=replace(subject.policy, runner=runner))


def _rms_error(trials: list[Trial]) -> float:
    """Step by step, so that shaking counts. A radian counts as a metre."""
    errors = [settled(trial.motion) - trial.command for trial in trials if trial.command is not None]
    return math.sqrt(np.square(errors).sum(axis=2).mean()) if errors else 0.0
