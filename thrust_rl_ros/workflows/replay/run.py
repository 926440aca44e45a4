"""From a bag and a policy to what differs, what is out of range, and a plot."""

import importlib.util
import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from thrust_rl_ros.bags.align.faults import read_events, read_faults
from thrust_rl_ros.bags.align.joint_commands import ACTION_TOLERANCE
from thrust_rl_ros.bags.align.recording import Purpose, Recording
from thrust_rl_ros.bags.align.step_records import read_states
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.loading import load_policies
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.output_paths import default_plot, require_outside, require_plot_file, stem_named_after
from thrust_rl_ros.workflows.replay.findings import distinct_faults, first_difference, out_of_range
from thrust_rl_ros.workflows.replay.result import ActionSource, Replay, ReportedEvent
from thrust_rl_ros.workflows.replay.sources import choose_steps, steps_of_set
from thrust_rl_ros.workflows.replay.stepping import ReplayedRun, Stepper

_RECORD_TOLERANCE = 1e-6
_PLOTTED_SAMPLES = 2000
_SHARE_AFTER = 0.05  # Of the plotted seconds, this much more follows the moment of interest.


def replay(
    bag: Path,
    policy: Path,
    *,
    settings: BagSettings | None = None,
    device: str = "auto",
    tolerance: float | None = None,
    plot: Path | Literal["on_fault"] | None = None,
    seconds: float = 5.0,
    until: float | None = None,
    on_progress: OnProgress = unreported,
) -> Replay:
    """Run the recording through a policy, or through each of a set.

    The plot shows the `seconds` before `until`: by default the last fault, the first difference or the last step.
    """
    if not (tolerance is None or 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance is {tolerance}. Give a finite number of 0 or more.")
    if isinstance(plot, Path):
        require_outside(plot, bag)
        require_plot_file(plot, "replay")
    loaded = load_policies(policy, device)
    first, is_one_file = loaded.first, loaded.listing.is_one_file
    reads_velocity = any("linear_velocity" in each.runner.tables.needed_by for each in loaded.policies.values())
    spec, record = loaded.whole
    recording = Recording(
        bag, settings, on_progress, Purpose(spec, record.robot if record and reads_velocity else None)
    )
    chosen = {first.digest: (first, choose_steps(recording, first))} if is_one_file else steps_of_set(recording, loaded)
    _, (source, _, notes) = next(iter(chosen.values()))
    samples = recording.sample_times(first.runner.spec.joint_names)
    start, length = int(samples[0]), float(np.ptp(samples)) / NANOSECONDS
    if until is not None and not 0 < until < length + seconds:
        raise InputError(f"{bag}: it lasts {length:.2f} s, so no plot ends at {until:g} s. Give a time within it.")
    runs: list[ReplayedRun] = []
    for digest, (each, (_, parts, _)) in chosen.items():
        states = read_states(recording, digest) if source is ActionSource.OWN_RECORDS else []
        with error_context(f"{each.path} fails on {bag}"):
            runs += [
                run for steps in parts for run in Stepper(each.runner, source, steps, states, start).runs(on_progress)
            ]
    runs.sort(key=lambda run: run.times[0])

    if tolerance is None:
        tolerance = ACTION_TOLERANCE if source is ActionSource.COMMANDS else _RECORD_TOLERANCE
    by_run = [np.abs(run.replayed - run.recorded)[run.is_compared] for run in runs]
    errors = np.concatenate([[], *(each.ravel() for each in by_run)])
    result = Replay(
        policy=", ".join(chosen),
        device=first.runner.backend.device,
        source=source,
        runs=len(runs),
        steps=sum(len(run.times) for run in runs),
        compared=sum(map(len, by_run)),
        differing=sum(int(np.count_nonzero((each > tolerance).any(axis=1))) for each in by_run),
        tolerance=tolerance,
        largest_difference=float(errors.max()) if len(errors) else None,
        rms_difference=float(np.sqrt(np.mean(errors**2))) if len(errors) else None,
        first_difference=first_difference(runs, tolerance),
        out_of_range=out_of_range(runs, on_progress),
        faults=distinct_faults(read_faults(recording), runs, start),
        events=[ReportedEvent((time - start) / NANOSECONDS, text) for time, text in read_events(recording)],
        plot=None,
        notes=[*recording.notes, *notes, *_why_not_compared(runs)],
    )
    if first.warning:
        result.notes.append(f"The policy is {first.warning}")
    if plot is None or (plot == "on_fault" and not result.faults and until is None):
        return result
    if plot == "on_fault" and importlib.util.find_spec("matplotlib") is None:
        return replace(result, notes=[*result.notes, "There is no plot, because matplotlib is not installed."])

    with uninterrupted():
        from thrust_rl_ros.workflows.replay.plot import draw

    end = until or max(_moment_of_interest(result, runs, length) + _SHARE_AFTER * seconds, min(seconds, length))
    times = np.linspace(max(min(end, length) - seconds, 0), end, _PLOTTED_SAMPLES)
    sensors = recording.sensors_at(start + (times * NANOSECONDS).astype(np.int64), spec.joint_names)
    picture = draw(result, runs, times, sensors, spec.joint_names)
    file = plot if isinstance(plot, Path) else default_plot(stem_named_after(bag), "replay")
    write_atomically(file, picture)
    return replace(result, plot=str(file))


def _moment_of_interest(result: Replay, runs: list[ReplayedRun], length: float) -> float:
    if result.faults:
        return result.faults[-1].time
    if result.first_difference:
        return result.first_difference.time
    return max((float(run.times[-1]) for run in runs), default=length)


def _why_not_compared(runs: list[ReplayedRun]) -> list[str]:
    unsensed = sum(int(np.isnan(run.frames[:, 0]).sum()) for run in runs)
    others = sum(int(np.count_nonzero(~run.is_compared)) for run in runs) - unsensed
    reasons = {
        "lack an input that is fit to use": unsensed,
        "lack their action, or the policy's state after a gap or a start in mid-run": others,
    }
    return [f"Not compared: {count} steps that {reason}." for reason, count in reasons.items() if count]
