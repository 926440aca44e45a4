"""A picture of some seconds of a replay: the sensors, the actions, and what was found."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thrust_rl_ros.bags.align.selection import LARGEST_INPUT
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.plotting import label, plain_style, png
from thrust_rl_ros.workflows.replay.result import Replay
from thrust_rl_ros.workflows.replay.stepping import ReplayedRun

_MOST_LABELS = 12
_MOST_CAPTIONS = 8
_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])


def draw(
    result: Replay, runs: list[ReplayedRun], times: Array, sensors: dict[str, Array], joint_names: list[str]
) -> bytes:
    """Return a PNG of the stretch in `times`, at which the `sensors` were read."""
    signals = {
        "joint position": (sensors["joint_position"], joint_names),
        "joint velocity": (sensors["joint_velocity"], joint_names),
    }
    if "orientation" in sensors:
        with np.errstate(all="ignore"):
            gravity = np.stack(rotation.projected_gravity(*sensors["orientation"].T), axis=1)
        signals |= {"gravity": (gravity, list("xyz")), "gyro (rad/s)": (sensors["angular_velocity"], list("xyz"))}
    with plain_style():
        count = len(signals) + 3 + bool(result.out_of_range)
        figure = Figure(figsize=(11, 1.6 * count), layout="constrained")
        panels = list(figure.subplots(count, sharex=True))
        for axes, (title, (values, names)) in zip(panels, signals.items(), strict=False):
            axes.set_ylabel(title)
            _lines(axes, times, values, names)
        _steps(panels[len(signals) :], runs, times, result.tolerance)
        if result.out_of_range:
            for row, each in enumerate(result.out_of_range):
                panels[-1].barh(row, np.diff(each.spans)[:, 0], left=np.array(each.spans)[:, 0], color="tab:orange")
            panels[-1].set_ylim(-1, len(result.out_of_range))
            panels[-1].set_yticks(range(len(result.out_of_range)), [label(each.term) for each in result.out_of_range])
            panels[-1].set_title("far outside the training range", loc="left", fontsize=8)
        _mark(panels, result, times)
        panels[-1].set(xlim=(times[0], times[-1]), xlabel="time in the recording (s)")
        return png(figure, "replay")


def _steps(panels: list[Axes], runs: list[ReplayedRun], times: Array, tolerance: float) -> None:
    command, action, difference = panels[:3]
    for run in runs:
        if (shown := (run.times >= times[0]) & (run.times <= times[-1])).any():
            _lines(command, run.times[shown], run.command[shown], run.tables.command.names)
            _lines(action, run.times[shown], run.replayed[shown], [], style=":")
            _lines(action, run.times[shown], run.recorded[shown], run.names)
            difference.plot(run.times[shown], run.differences[shown], ".-", color="black", markersize=2)
    command.set_ylabel("command")
    action.set_ylabel("recorded action\n(dotted: replayed)")
    difference.axhline(tolerance, color="grey", linestyle="--")
    difference.set_ylabel("largest difference\n(dashed: tolerance)")


def _lines(axes: Axes, times: Array, values: Array, names: list[str], style: str = "-") -> None:
    axes.set_prop_cycle(color=_COLOURS)
    lines = axes.plot(times, np.where(np.abs(values) < LARGEST_INPUT, values, np.nan), style)
    if labels := [label(name) for name in names[:_MOST_LABELS]]:
        columns = 1 + (len(labels) > _MOST_LABELS // 2)
        axes.legend(lines[: len(labels)], labels, loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, fontsize=7)


def _mark(panels: list[Axes], result: Replay, times: Array) -> None:
    marks = [(fault.time, "red", f"fault, {fault.message}") for fault in result.faults]
    if first := result.first_difference:
        marks.append((first.time, "blue", f"first difference, in step {first.step}"))
    marks += [(event.time, "green", event.text) for event in result.events]
    marks = sorted((mark for mark in marks if times[0] <= mark[0] <= times[-1]), key=lambda mark: mark[0])
    for time, colour, _ in marks:
        for axes in panels:
            axes.axvline(time, color=colour, alpha=0.6)
    captions = [f"{colour} line at {time:.2f} s: {label(text, 110)}" for time, colour, text in marks[-_MOST_CAPTIONS:]]
    # The request that led to all of this may be older than the plot.
    for event in [event for event in result.events if event.time < times[0] and " asks for " in event.text][-1:]:
        captions.insert(0, f"earlier, at {event.time:.2f} s: {label(event.text, 110)}")
    panels[0].set_title("\n".join(captions), loc="left", fontsize=9)
