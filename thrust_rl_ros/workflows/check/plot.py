"""A picture of a check: the nominal runs side by side, and the sweeps below them."""

import numpy as np
from matplotlib.figure import Figure, SubFigure

from thrust_rl_ros.contract.commands import VELOCITY_AXES
from thrust_rl_ros.workflows.check.commands import velocity_in
from thrust_rl_ros.workflows.check.result import Check, Margin
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.sweeps import shown
from thrust_rl_ros.workflows.check.trial import Trial
from thrust_rl_ros.workflows.plotting import label, plain_style, png

_MOST_RUNS = 12
_COLOURS = {"ok": "tab:blue", "not_followed": "tab:orange"}
_FAILED = "tab:red"


def draw(result: Check, subject: Subject, trials: list[Trial]) -> bytes:
    """Return a PNG."""
    with plain_style():
        heights = [6.0, 2.4] if result.margins else [6.0]
        figure = Figure(figsize=(12, sum(heights)), layout="constrained")
        figure.suptitle(f"{label(subject.spec.name, 60)}\n{label(result.verdict, 180)}", fontsize=9)
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        _runs(parts[0], subject, trials[:_MOST_RUNS], result.seconds)
        if result.margins:
            _margins(parts[1], result.margins)
        return png(figure, "check")


def _runs(part: SubFigure, subject: Subject, trials: list[Trial], seconds: float) -> None:
    """A fixed base does not move, so each term that its policy saw is shown."""
    spec, floats = subject.spec, subject.robot.base is not None
    titles = [*(f"{axis.description} ({axis.unit})" for axis in VELOCITY_AXES), "tilt (degrees)"]
    starts = np.cumsum(subject.policy.runner.tables.term_sizes)
    if subject.takes_goal:
        titles, floats = ["distance from the goal (m)"], False
    elif not floats:
        titles = [label(term.label) for term in spec.observation[: len(titles)]]
    panels = part.subplots(len(titles), len(trials), sharex=True, sharey="row", squeeze=False)
    for column, trial in zip(panels.T, trials, strict=True):
        run, colour = trial.run, _COLOURS.get(trial.run.outcome, _FAILED)
        rows = [*trial.motion.T[:-1], np.degrees(trial.motion[:, -1])] if floats else np.split(trial.frames.T, starts)
        for axes, values in zip(column, [trial.distances] if subject.takes_goal else rows, strict=False):
            if values.size:
                axes.plot(np.arange(len(values.T)) * spec.control_dt, values.T, color=colour if floats else None)
        velocity = velocity_in(subject, run.command) if floats else None
        for axes, asked in zip(column, () if velocity is None else velocity, strict=False):
            axes.axhline(asked, color="black", linestyle="--")
        column[0].set_title(f"{run.name}: {run.outcome.replace('_', ' ')}", color=colour, fontsize=8)
        column[-1].set_xlim(0, seconds)
    for axes, title in zip(panels[:, 0], titles, strict=True):
        axes.set_ylabel(title)
    part.supxlabel("time (s)" + "; dashed: the command" * (floats and subject.reads_command), fontsize=8)


def _margins(part: SubFigure, margins: dict[str, Margin]) -> None:
    panels = part.subplots(1, len(margins), sharey=True, squeeze=False)[0]
    for axes, (name, margin) in zip(panels, margins.items(), strict=True):
        levels = margin.levels
        colours = [_COLOURS.get(level.outcome, _FAILED) for level in levels]
        axes.bar(range(len(levels)), np.degrees([level.largest_tilt for level in levels]), color=colours)
        axes.set_xticks(range(len(levels)), [shown(level.value, margin.unit) for level in levels], rotation=90)
        reach = f"{'at least ' * (margin.failed is None)}{shown(margin.held, margin.unit)}"
        axes.set_title(f"{name}: holds to {reach}", fontsize=8)
    panels[0].set_ylabel("largest tilt (degrees)")
    part.supxlabel("blue: held; orange: held, but lost the command; red: fell, stuck or was stopped", fontsize=8)
