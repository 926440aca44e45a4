"""From a policy and a robot to a verdict, margins and a plot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.types import Array, OnProgress, unreported
from thrust_rl_ros.workflows.check import statistics
from thrust_rl_ros.workflows.check.commands import choose_commands, command_ends, on_the_move
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.corrections import better_contract
from thrust_rl_ros.workflows.check.plot import draw
from thrust_rl_ros.workflows.check.record import allowing, record_of, store
from thrust_rl_ros.workflows.check.result import Check, Margin, TrialResult
from thrust_rl_ros.workflows.check.subject import Subject, load_subject
from thrust_rl_ros.workflows.check.sweeps import Sweep, find_margin, plan_sweeps, shown
from thrust_rl_ros.workflows.check.trial import Trial, try_once
from thrust_rl_ros.workflows.check.verdict import distinct_warnings, likely_causes, verdict_on
from thrust_rl_ros.workflows.output_paths import default_plot, require_plot_file

_SECONDS = (2.0, 600.0)
_SECONDS_AFTER_CLIP = 1.0


def check(
    policy: Path,
    robot: Path,
    *,
    commands: Sequence[Sequence[float]] = (),
    seconds: float = 6.0,
    seed: int = 0,
    sweeps: bool = True,
    plot: Path | None = None,
    store_statistics: bool = False,
    odometry: bool = True,
    on_progress: OnProgress = unreported,
) -> Check:
    """Judge the policy by its nominal runs and, if it passes, find its margins. `seconds` is the length of a run."""
    if not _SECONDS[0] <= seconds <= _SECONDS[1]:
        raise InputError(f"give runs of {_SECONDS[0]:g} to {_SECONDS[1]:g} seconds.")
    subject = load_subject(policy, robot, odometry)
    chosen, plot = choose_commands(subject, commands), plot or default_plot(Path(policy.stem[:60]), "check")
    require_plot_file(plot, "check")
    if store_statistics:
        statistics.require_no_statistics(subject)
    seconds = max(seconds, _clip_seconds(subject))

    notes = subject.notes()
    if commands:
        subject = allowing(subject, commands)
    trials = nominal_trials(subject, chosen, seconds, None if commands else notes, on_progress)
    runs = [trial.run for trial in trials]
    better = better_contract(subject, trials, seconds, on_progress)
    result = Check(
        passed=all(run.outcome == "ok" for run in runs) and not better,
        verdict=verdict_on(subject, runs, better.how if better else ""),
        likely_causes=[better.finding] if better else likely_causes(subject, runs),
        policy=subject.policy.digest,
        seconds=seconds,
        seed=seed,
        runs=runs,
        swept_run=None,
        margins={},
        warnings=distinct_warnings([text for trial in trials for text in trial.warnings], subject.spec.joint_names),
        notes=notes,
        takes_goals=subject.takes_goal,
        plot=str(plot),
    )
    # Commands of the user's own say nothing of the usual ones.
    record = None if commands else record_of(subject, trials, result.passed, on_progress)
    if record and result.passed:
        subject = subject.under(record)
    if sweeps:
        result = _with_margins(result, subject, trials, on_progress)
    write_atomically(plot, draw(result, subject, trials))
    if store_statistics and result.passed:
        seen = statistics.survey(allowing(subject, command_ends(subject)), seconds, seed, on_progress)
        result = replace(result, stored_as=store(subject, record, statistics.statistics_of(trials + seen)))
    else:
        result.notes.extend(["No statistics were stored, because the check failed."] * store_statistics)
        try:
            store(subject, record, None)
        except InputError as error:
            return replace(result, notes=[*result.notes, f"The result is not recorded in the policy's file: {error}"])
    return replace(result, record=record.model_dump(exclude={"robot"}) if record else None)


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


def _with_margins(result: Check, subject: Subject, trials: list[Trial], on_progress: OnProgress) -> Check:
    if not result.passed or subject.robot.base is None:
        why = "a fixed robot cannot fall" if result.passed else "the nominal runs failed"
        return replace(result, notes=[*result.notes, f"The sweeps were skipped, because {why}."])
    nominal = next((trial for trial in trials if any(trial.run.command or ())), trials[0])
    name = nominal.run.name
    sweeps = plan_sweeps(subject.robot, nominal.friction, result.seconds, result.seed)

    def attempt(conditions: Conditions) -> TrialResult:
        return try_once(subject, name, nominal.command, result.seconds, conditions).run

    def margin_of(sweep: Sweep) -> Margin:
        def announce(place: int) -> None:
            share = (sweeps.index(sweep) + place / len(sweep.values)) / len(sweeps)
            on_progress(share, f"the margin of {sweep.name}, at {shown(sweep.values[place], sweep.unit)}")

        return find_margin(sweep, attempt, announce)

    margins = {sweep.name: margin_of(sweep) for sweep in sweeps}
    notes = [] if "friction" in margins else ["Friction was not swept, because the robot met next to none."]
    return replace(result, swept_run=name, margins=margins, notes=[*result.notes, *notes])
