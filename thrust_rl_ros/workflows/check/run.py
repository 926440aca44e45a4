"""From a policy and a robot to a verdict, margins and a plot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.check import statistics
from thrust_rl_ros.workflows.check.commands import command_ends
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.nominal import judge
from thrust_rl_ros.workflows.check.plot import draw
from thrust_rl_ros.workflows.check.proposals import proposals
from thrust_rl_ros.workflows.check.record import allowing, record_of, store
from thrust_rl_ros.workflows.check.result import Check, Margin, TrialResult
from thrust_rl_ros.workflows.check.subject import Subject, load_subject
from thrust_rl_ros.workflows.check.sweeps import Sweep, find_margin, plan_sweeps, shown, step_sweep
from thrust_rl_ros.workflows.check.trial import Trial, try_once
from thrust_rl_ros.workflows.check.video import film, require_video_file
from thrust_rl_ros.workflows.output_paths import default_plot, require_plot_file

_SECONDS = (2.0, 600.0)
_STEP_WAY = 0.8  # To a step's edge, and some to spare (m).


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
    terrain: bool = False,
    video: Path | None = None,
    on_progress: OnProgress = unreported,
) -> Check:
    """Judge the policy by its nominal runs and, if it passes, find its margins. `seconds` is the length of a run."""
    if not _SECONDS[0] <= seconds <= _SECONDS[1]:
        raise InputError(f"give runs of {_SECONDS[0]:g} to {_SECONDS[1]:g} seconds.")
    subject = load_subject(policy, robot, odometry, flat=not terrain)
    plot = plot or default_plot(Path(policy.stem[:60]), "check")
    require_plot_file(plot, "check")
    if video:
        require_video_file(video)
    if store_statistics:
        statistics.require_no_statistics(subject)

    result, trials = judge(subject, commands, seconds, on_progress)
    # Commands of the user's own say nothing of the usual ones.
    record = None if commands else record_of(subject, trials, result.passed, on_progress)
    result = replace(result, seed=seed, plot=str(plot), video=str(video) if video else None)
    if commands:
        subject = allowing(subject, commands)
    if record and result.passed:
        subject = subject.under(record)
    if sweeps:
        result = _with_margins(result, subject, trials, on_progress)
    if record and result.passed:
        result = replace(result, proposals=proposals(subject, trials, result.margins, result.seconds))
    write_atomically(plot, draw(result, subject, trials))
    if video:
        on_progress(1.0, "the video")
        write_atomically(video, film(subject.robot, trials, subject.spec.control_dt, video.suffix))
    if store_statistics and result.passed:
        seen = statistics.survey(allowing(subject, command_ends(subject)), result.seconds, seed, on_progress)
        result = replace(result, stored_as=store(subject, record, statistics.statistics_of(trials + seen)))
    else:
        result.notes.extend(["No statistics were stored, because the check failed."] * store_statistics)
        try:
            store(subject, record, None)
        except InputError as error:
            return replace(result, notes=[*result.notes, f"The result is not recorded in the policy's file: {error}"])
    return replace(result, record=record.model_dump(exclude={"robot"}) if record else None)


def _with_margins(result: Check, subject: Subject, trials: list[Trial], on_progress: OnProgress) -> Check:
    if not result.passed or subject.robot.base is None:
        why = "a fixed robot cannot fall" if result.passed else "the nominal runs failed"
        return replace(result, notes=[*result.notes, f"The sweeps were skipped, because {why}."])
    nominal = next((trial for trial in trials if any(trial.run.command or ())), trials[0])
    name = nominal.run.name
    sweeps = plan_sweeps(subject.robot, nominal.friction, result.seconds, result.seed)
    # Only then could it be over the step before the run ends.
    ahead = (nominal.run.achieved or [0.0])[0] * result.seconds
    takes_steps = (
        subject.robot.ground.is_flat and ahead > _STEP_WAY + 2 * Stance(subject.robot, subject.spec, "", []).reach()
    )
    sweeps += [step_sweep()] * takes_steps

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
