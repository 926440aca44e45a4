"""Finds why a policy fails by trying corrections, and ranks them by how the runs then go."""

import math
from dataclasses import dataclass

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import OnProgress
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.suspects import Suspect, general, particular, survivable
from thrust_rl_ros.workflows.check.trial import Trial, rms_error, try_once

_PLAINLY_CLOSER = 2.0
_SOMEWHAT_CLOSER = 0.8
_NEGLIGIBLE_ERROR = 0.1
_MOST_RETRIED = 3
_SHORT_RUN = 3.0


@dataclass(frozen=True)
class Finding:
    """The nominal runs without a suspect: how many `failed`, and their RMS `error`."""

    suspect: Suspect
    failed: int
    error: float

    def sentence(self, gain: str) -> str:
        """Return what is wrong, the evidence and the fix."""
        return f"{self.suspect.claim}: {self.suspect.how}, {gain}. {self.suspect.fix}."


def hidden_mistake(subject: Subject, trials: list[Trial], seconds: float, on_progress: OnProgress) -> tuple[str, str]:
    """Of runs that all passed, return how they go plainly better and a sentence about it, or two empty texts."""
    before = rms_error(subject, trials)
    for suspect in survivable(subject) if before >= _NEGLIGIBLE_ERROR else ():
        found = _retried(suspect, trials, seconds, on_progress, tolerated=0)
        if found and before >= _PLAINLY_CLOSER * found.error:
            return suspect.how, found.sentence(
                f"the RMS error of the velocities drops from {before:.2f} to {found.error:.2f}"
            )
    return "", ""


def likely_causes(subject: Subject, trials: list[Trial], seconds: float, on_progress: OnProgress) -> list[str]:
    """Of runs that did not all pass, return the corrections that help, the best first, and then what is left."""
    failed = [trial for trial in trials if trial.run.outcome != "ok"]
    if any(trial.met_obstacle for trial in failed):
        return ["The ground: the robot met an obstacle. Leave out --terrain to try it on flat ground."]
    # A robot that is told to stand shows the least.
    probe = min(failed, key=lambda trial: (trial.run.held, not any(trial.run.command or ()), trial.run.seconds))
    short = min(seconds, _SHORT_RUN + (0 if probe.run.held else probe.run.seconds))
    # A run that only just missed its command may pass with any change.
    to_beat = _SOMEWHAT_CLOSER * rms_error(subject, trials) if all(it.run.held for it in failed) else math.inf
    tried, findings = list[Suspect](), list[Finding]()
    for group in (particular(subject, trials), general(subject)):
        promising = [found for each in group if (found := _retried(each, [probe], short, on_progress, tolerated=0))]
        findings += [
            found
            for first in sorted(promising, key=lambda found: found.error)[:_MOST_RETRIED]
            if (found := _retried(first.suspect, trials, seconds, on_progress, tolerated=len(failed) - 1))
        ]
        findings = [found for found in findings if found.error < to_beat]
        findings.sort(key=lambda found: (found.failed, found.error))
        if cures := [found for found in findings if not found.failed]:
            close = [found for found in cures if found.error <= _PLAINLY_CLOSER * cures[0].error]
            return [found.sentence("every run passes") for found in close]
        tried += group
    causes = [found.sentence(f"only {found.failed} of {len(trials)} runs fail") for found in findings]
    helpful = {found.suspect.kind for found in findings}
    useless = [kind for kind in dict.fromkeys(each.kind for each in tried) if kind not in helpful]
    return [*causes, *_untried(subject, trials), f"Tried without gain: changes of {', '.join(useless)}."]


def _retried(
    suspect: Suspect, trials: list[Trial], seconds: float, on_progress: OnProgress, tolerated: int
) -> Finding | None:
    """Run these again without the suspect, unless more than `tolerated` of them fail."""
    try:
        corrected = suspect.subject()
    except InputError:  # The correction does not fit this contract.
        return None
    retried, failed = list[Trial](), 0
    for trial in trials:
        on_progress(len(retried) / len(trials), f"a change of {suspect.kind}")
        retried.append(try_once(corrected, trial.run.name, trial.command, seconds, suspect.conditions))
        if (failed := failed + (retried[-1].run.outcome != "ok")) > tolerated:
            return None
    return Finding(suspect, failed, rms_error(corrected, retried))


def _untried(subject: Subject, trials: list[Trial]) -> list[str]:
    """Return what fits these runs, and cannot be tried."""
    outcomes, spec = {trial.run.outcome for trial in trials} - {"ok"}, subject.spec
    if outcomes == {"no_start"}:
        return ["The start: the model's keyframe, its joints' signs and zeros, and the contract's limits must agree."]
    if outcomes == {"not_followed"} and subject.takes_goal:
        return ["The goal's frame: the model's base and command.body must lie as in training, as must the zeros."]
    memory = "the pairs in network.recurrent" if spec.network.recurrent else "a recurrent state lost in the export"
    rest = f"Not tried: the terms' scales, the default pose, the joints' signs and zeros in the model, and {memory}."
    if outcomes == {"not_followed"} and any(it.run.outcome == "ok" and any(it.run.command or ()) for it in trials):
        return ["A command that it was not trained for, as it follows others. See command_limits, or --command.", rest]
    return [rest]
