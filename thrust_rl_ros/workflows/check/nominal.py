"""The nominal runs, and the verdict on them. `check` and `import` both give it."""

from collections.abc import Sequence

from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.check.causes import hidden_mistake, likely_causes
from thrust_rl_ros.workflows.check.commands import choose_commands, on_the_move
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.record import allowing
from thrust_rl_ros.workflows.check.result import Check
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.trial import Trial, try_once
from thrust_rl_ros.workflows.check.verdict import distinct_warnings, drift_notes, verdict_on

_SECONDS_AFTER_CLIP = 1.0


def judge(
    subject: Subject, commands: Sequence[Sequence[float]], seconds: float, on_progress: OnProgress
) -> tuple[Check, list[Trial]]:
    """Return the verdict and its runs. Without `commands`, the usual ones are tried."""
    chosen, notes = choose_commands(subject, commands), subject.notes()
    seconds = max(seconds, _clip_seconds(subject))
    if commands:
        subject = allowing(subject, commands)
    trials = nominal_trials(subject, chosen, seconds, None if commands else notes, on_progress)
    runs, better = [trial.run for trial in trials], ""
    if all(run.outcome == "ok" for run in runs):
        better, cause = hidden_mistake(subject, trials, seconds, on_progress)
        causes = [cause] if cause else []
    else:
        causes = likely_causes(subject, trials, seconds, on_progress)
    result = Check(
        passed=not causes,
        verdict=verdict_on(subject, runs, better),
        likely_causes=causes,
        policy=subject.policy.digest,
        seconds=seconds,
        runs=runs,
        warnings=distinct_warnings([text for trial in trials for text in trial.warnings], subject.spec.joint_names),
        notes=[*notes, *drift_notes(subject, runs)],
        takes_goals=subject.takes_goal,
    )
    return result, trials


def nominal_trials(
    subject: Subject,
    commands: dict[str, Array | None],
    seconds: float,
    notes: list[str] | None,
    on_progress: OnProgress,
) -> list[Trial]:
    """Return a run for each command. With `notes` to say so in, one that is ignored is tried again on the move."""
    trials: list[Trial] = []
    for name, command in commands.items():
        on_progress(len(trials) / len(commands), f"the run '{name}'")
        trial = try_once(subject, name, command, seconds, Conditions())
        # A good policy without a clock may need more than a slow sidestep to start stepping.
        if notes is not None and trial.stood_still and (moving := on_the_move(subject, command)) is not None:
            notes.append(f"From a standstill it ignores the command '{name}', which was therefore tried on the move.")
            trial = try_once(subject, name, moving, seconds, Conditions())
        trials.append(trial)
    return trials


def _clip_seconds(subject: Subject) -> float:
    motion = subject.spec.motion
    return round(motion.frames * subject.spec.control_dt + _SECONDS_AFTER_CLIP, 6) if motion else 0.0
