"""The first difference, the terms out of range, and the faults."""

import math

import numpy as np

from thrust_rl_ros.bags.align.faults import RecordedFault
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.supervisor.diagnostics.observation_range import far_outside
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.replay.result import Difference, Mismatch, OutOfRange, ReportedFault, TermMismatch
from thrust_rl_ros.workflows.replay.stepping import ReplayedRun

_FRAME_TOLERANCE = 1e-7  # About the rounding of a float32, relative to 1 or more.
_STEPS_JUDGED_AT_ONCE = 10


def first_difference(runs: list[ReplayedRun], tolerance: float) -> Difference | None:
    """Return the earliest step whose action is further off than the tolerance, and why."""
    firsts = [
        (float(run.times[row]), number, int(row))
        for number, run in enumerate(runs)
        for row in np.flatnonzero(run.differences > tolerance)[:1]
    ]
    if not firsts:
        return None
    time, number, row = min(firsts)
    run = runs[number]
    action = _worst(run.names, run.recorded[row], run.replayed[row])
    if run.recorded_frames is None:
        return Difference(time, number + 1, int(run.index[row]), action, "unknown", [])
    terms = _differing_terms(run, run.recorded_frames, row, run.tables)
    return Difference(time, number + 1, int(run.index[row]), action, "terms" if terms else "network", terms)


def out_of_range(runs: list[ReplayedRun], on_progress: OnProgress) -> list[OutOfRange] | None:
    """Judge short stretches as the policy node does. Without statistics, there is no answer."""
    if runs and not any(run.tables.spec.statistics for run in runs):
        return None
    found: dict[str, OutOfRange] = {}
    judged, steps = 0, sum(len(run.times) for run in runs)
    for run in runs:
        if (statistics := (tables := run.tables).spec.statistics) is None:
            continue
        # They count back from the end, so that the steps before a fault are judged together.
        for stop in range(len(run.times), 0, -_STEPS_JUDGED_AT_ONCE)[::-1]:
            rows = slice(max(stop - _STEPS_JUDGED_AT_ONCE, 0), stop)
            on_progress(judged / steps, "comparing with the training range")
            judged += stop - rows.start
            if not far_outside(tables, statistics, run.frames[rows], is_running=True):
                continue
            for label, columns in _term_columns(tables).items():
                alone = np.full_like(run.frames[rows], np.nan)
                alone[:, columns] = run.frames[rows, columns]
                if findings := far_outside(tables, statistics, alone, is_running=True):
                    spans = found.setdefault(label, OutOfRange(label, [], findings)).spans
                    goes_on = bool(rows.start and spans) and spans[-1][1] == run.times[rows.start - 1]
                    began = spans.pop()[0] if goes_on else float(run.times[rows.start])
                    spans.append((began, float(run.times[stop - 1])))
    return list(found.values())


def distinct_faults(reports: list[RecordedFault], runs: list[ReplayedRun], start: int) -> list[ReportedFault]:
    """A fault is reported for as long as it is latched. The same one after further steps is a new one."""
    steps = np.sort([time for run in runs for time in run.times])
    faults: dict[tuple[int, str, str], ReportedFault] = {}
    for report in sorted(reports):
        fault = ReportedFault((report.time - start) / NANOSECONDS, report.guard, report.message)
        faults.setdefault((int(steps.searchsorted(fault.time, side="right")), fault.guard, fault.message), fault)
    return list(faults.values())


def _differing_terms(run: ReplayedRun, recorded: Array, last: int, tables: ObservationTables) -> list[TermMismatch]:
    """Return the terms that differ in the frames which can reach the action of row `last`, the earliest first."""
    first = 0 if tables.spec.network.recurrent else max(last + 1 - tables.depth, 0)
    rows, terms = slice(first, last + 1), []
    differs = np.abs(run.frames[rows] - recorded[rows]) > _FRAME_TOLERANCE * np.maximum(np.abs(run.frames[rows]), 1)
    for term, columns in zip(tables.spec.observation, _term_columns(tables).values(), strict=True):
        for row in first + np.flatnonzero(differs[:, columns].any(axis=1))[:1]:
            worst = _worst(_column_names(tables, columns), recorded[row, columns], run.frames[row, columns])
            terms.append(TermMismatch(term.label, float(run.times[row]), worst))
    return sorted(terms, key=lambda term: term.time)


def _worst(names: list[str], recorded: Array, replayed: Array) -> Mismatch:
    column = int(np.abs(recorded - replayed).argmax())
    values = (float(each[column]) for each in (recorded, replayed))
    return Mismatch(names[column], *(value if math.isfinite(value) else None for value in values))


def _term_columns(tables: ObservationTables) -> dict[str, slice]:
    ends = np.cumsum(tables.term_sizes).tolist()
    sizes = zip(tables.spec.observation, tables.term_sizes, ends, strict=True)
    return {term.label: slice(end - size, end) for term, size, end in sizes}


def _column_names(tables: ObservationTables, columns: slice) -> list[str]:
    joints = {
        tables.slots[signal].start + place: name
        for signal in ("joint_position", "joint_velocity")
        for place, name in enumerate(tables.spec.joint_names)
    }
    return [joints.get(source, f"value {place}") for place, source in enumerate(tables.gather[columns].tolist())]
