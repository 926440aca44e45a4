"""A recording as steps at the policy's rate, whose frames come from the contract's own code."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.behaviour import Behaviour, behaviour_of
from thrust_rl_ros.bags.decisions import (
    Decisions,
    action_map,
    from_commands,
    from_records,
    matches_commands,
    require_inputs,
    run_starts,
    why_unfit,
)
from thrust_rl_ros.bags.events import RecordedFault, read_faults
from thrust_rl_ros.bags.recording import Recording
from thrust_rl_ros.bags.step_records import read_states, read_steps, state_before
from thrust_rl_ros.contract.frames import LARGEST_SQUARE, SMALLEST_QUATERNION_SQUARE, FrameBuilder
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import SENSOR_SIZES, Array, RobotState
from thrust_rl_ros.errors import InputError, listed
from thrust_rl_ros.messages.cdr import NANOSECONDS

_STEPS_AT_ONCE = 8192
_SECONDS_TO_REPORT = 0.25


@dataclass(frozen=True)
class Aligned:
    """Steps of one policy or controller. A row's successor is the next row, if it `leads_on`.

    `signals` are what a reward reads on arriving at a row. `is_whole` says whether its frame and history are right,
    and `fails` whether the supervisor stopped the robot for the action of that row.
    """

    times: Array
    begins: Array
    frames: Array
    signals: dict[str, Array]
    taken: Array
    behaviour: Behaviour
    is_whole: Array
    leads_on: Array
    fails: Array


class Alignment(NamedTuple):
    """`notes` say what was lost or assumed. `source` is where the actions came from."""

    parts: list[Aligned]
    source: str
    notes: list[str]


def align(recording: Recording, tables: ObservationTables) -> Alignment:
    """Return the recording's steps under a contract, which need not be that of the policy that acted."""
    require_inputs(recording, tables)
    parts, notes = _fitting_records(recording, tables)
    source = "step records"
    if not parts:
        if notes and not recording.has_commands:
            raise recording.lack(f"{notes[0].removesuffix('.')}, and there are no joint commands", "joint_commands")
        parts, source = [from_commands(recording, tables)], "commands"
        if any(each.term.memory_size or each.label in _clocks(tables) for each in tables.computed):
            notes.append("Without step records, the clock or memory of a term starts anew with each episode.")
    faults = read_faults(recording)
    aligned = [_aligned(recording, part, tables, faults) for part in parts if len(part.times)]
    if not any(part.leads_on.any() for part in aligned):
        raise InputError(f"{recording.path}: {_why_empty(parts, tables)}")
    return Alignment(aligned, source, [*recording.notes, *notes])


def usable_inputs(sensors: dict[str, Array], tables: ObservationTables) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return what the contract reads, made finite, and for each such signal the rows in which it was."""
    inputs, is_good = {}, {}
    for name in [name for name in tables.needed_by if name != "command"]:
        values = sensors[name]
        is_finite = np.abs(values) < math.sqrt(LARGEST_SQUARE / tables.signal_size / _STEPS_AT_ONCE)
        inputs[name] = values = np.where(is_finite, values, 0.0)
        is_read = tables.columns_read(name) | (name == "orientation")
        is_good[name] = (is_finite | ~is_read).all(axis=1)
        if name == "orientation":
            is_good[name] &= np.square(values).sum(axis=1) > SMALLEST_QUATERNION_SQUARE
            values[~is_good[name]] = 0.0, 0.0, 0.0, 1.0
    return inputs, is_good


def state_of(inputs: dict[str, Array], rows: int | slice) -> RobotState:
    """Return some rows of `usable_inputs` as a state."""
    chosen = {name: values[rows] for name, values in inputs.items()}
    return RobotState(**{name: chosen.pop(name, None) for name in SENSOR_SIZES}, extra=chosen)


def _fitting_records(recording: Recording, tables: ObservationTables) -> tuple[list[Decisions], list[str]]:
    parts, notes = [], []
    for records in read_steps(recording):
        if not (records.fields["commanded"] == 1).any():
            notes.append(f"Policy {records.policy} commanded nothing, as in a dry run.")
            continue
        if not (reason := why_unfit(records, tables)):
            decisions = from_records(recording, records, tables)
            if matches_commands(recording, decisions, tables):
                parts.append(decisions)
                continue
            reason = "its actions became other commands than this contract makes of them"
        notes.append(f"The step records of policy {records.policy} are left out: {reason}.")
    return parts, notes


def _aligned(recording: Recording, steps: Decisions, tables: ObservationTables, faults: list[RecordedFault]) -> Aligned:
    behaviour = behaviour_of(steps, tables.spec)
    steps, source_rows, last_rows = _with_outcomes(recording, steps, tables, faults)
    begins, starts = steps.begins, run_starts(steps.begins)
    is_known = np.isfinite(steps.taken).all(axis=1)
    action, clipped = action_map(tables).choose(np.where(is_known[:, None], steps.taken, 0.0))
    command = np.clip(np.nan_to_num(steps.command), *tables.command_bounds)
    inputs, is_good = usable_inputs(steps.sensors, tables)
    own = {"step": steps.index[:, None].astype(np.float64), "last_action": _before(action, begins)}
    lasting = own | {"clipped_action": _before(clipped, begins)}
    frames = _frames(recording, steps, source_rows, tables, inputs, command, lasting)

    # After a start in mid-run, neither the last action nor the history is known.
    is_flawed = ~_before(is_known, begins, True) | (begins & ((steps.index > 0) | (not steps.index_is_known)))
    if (
        "last_action" not in [term.term for term in tables.spec.observation]
        and not tables.computed
        and tables.depth == 1
    ):
        is_flawed[:] = False
    is_flawed |= ~np.all([np.ones_like(begins), *is_good.values()], axis=0)
    rows = np.arange(len(begins))
    last_flaw = np.maximum.accumulate(np.where(is_flawed, rows, -1))
    is_whole = last_flaw < np.maximum(starts, rows - tables.depth + 1)
    leads_on = is_whole & is_known & steps.in_force & np.append((is_whole & ~begins & ~steps.is_late)[1:], False)
    fails = np.zeros_like(leads_on)
    for last in last_rows:
        # An action that was refused never reached the robot, so the step before it takes the blame.
        blamed = last if leads_on[last] or begins[last] else last - 1
        fails[blamed] = leads_on[blamed]

    signals = steps.sensors | {"step": own["step"], "action": own["last_action"]}
    signals |= {"last_action": _before(own["last_action"], begins)}
    signals |= {"command": np.where(begins[:, None], command, np.roll(command, 1, axis=0))}
    behaviour = Behaviour(*(column[source_rows] for column in behaviour))
    return Aligned(steps.times, begins, frames, signals, steps.taken, behaviour, is_whole, leads_on, fails)


def _with_outcomes(
    recording: Recording, steps: Decisions, tables: ObservationTables, faults: list[RecordedFault]
) -> tuple[Decisions, Array, Array]:
    """End runs at faults, and give the last step before a failure the state that it led to.

    Also return the old row of each new one, and the new rows of those last steps.
    """
    period, rows = round(tables.spec.control_dt * NANOSECONDS), np.arange(len(steps.times))
    times, begins, failed = np.maximum.accumulate(steps.times), steps.begins.copy(), set()
    for fault in faults:
        last = int(np.searchsorted(times, fault.time, side="right")) - 1
        if last >= 0 and fault.time - times[last] <= max(_SECONDS_TO_REPORT * NANOSECONDS, 2 * period):
            # Step records show where a run ends, and the fault may be that of another policy node.
            begins[last + 1 : last + 2] |= not steps.index_is_known
            if fault.is_failure and (last + 1 == len(rows) or begins[last + 1]):
                failed.add(last)
    last_rows = np.array(sorted(failed), dtype=np.int64)
    if not failed:
        return replace(steps, begins=begins), rows, last_rows
    source = np.insert(rows, last_rows + 1, last_rows)
    is_added = np.diff(source, prepend=-1) == 0
    sensors = {name: values[source] for name, values in steps.sensors.items()}
    for name, values in recording.sensors_at(steps.times[last_rows] + period, tables.spec.joint_names).items():
        sensors[name][is_added] = np.where(np.isfinite(values), values, sensors[name][is_added])
    closed = Decisions(
        steps.times[source] + period * is_added,
        begins[source] & ~is_added,
        steps.index[source] + is_added,
        steps.is_late[source] & ~is_added,
        sensors,
        steps.command[source],
        steps.taken[source],
        steps.in_force[source] & ~is_added,
        steps.records,
    )
    return closed, source, np.flatnonzero(is_added) - 1


def _frames(
    recording: Recording,
    steps: Decisions,
    record_rows: Array,
    tables: ObservationTables,
    inputs: dict[str, Array],
    command: Array,
    lasting: dict[str, Array],
) -> Array:
    """Steps are built side by side, as robots are, unless a term has a memory."""
    has_memory = any(each.term.memory_size for each in tables.computed)
    states = read_states(recording, steps.records.policy) if has_memory and steps.records else []
    size = 1 if has_memory else min(_STEPS_AT_ONCE, len(command))
    builder, frames = FrameBuilder(tables, size), np.empty((len(command), tables.frame_size), dtype=np.float32)
    for start in range(0, len(frames), size):
        rows = slice(min(start, len(frames) - size), start + size)
        values = {name: column[rows] for name, column in lasting.items()}
        if has_memory and steps.begins[start]:
            builder.reset()
            stored = steps.records and state_before(states, steps.records, record_rows[start])
            values = (stored or {}) | values
        for name, live in builder.named_state().items():
            if name in values and values[name].size == live.size:
                live[...] = values[name]
        frames[rows] = builder.build(state_of(inputs, rows), command[rows])
        builder.commit(values["last_action"], values["clipped_action"])
    return frames


def _before(values: Array, begins: Array, at_start: float = 0.0) -> Array:
    earlier = np.roll(values, 1, axis=0)
    earlier[begins] = at_start
    return earlier


def _clocks(tables: ObservationTables) -> list[str]:
    return [term.label for term in tables.spec.observation if term.term in ("gait_phase", "step_count")]


def _why_empty(parts: list[Decisions], tables: ObservationTables) -> str:
    if not (count := sum(len(part.times) for part in parts)):
        return "the policy node never was in the mode `run`. Record it while it runs."
    for name in usable_inputs(parts[0].sensors, tables)[1]:
        if not any(usable_inputs(part.sensors, tables)[1][name].any() for part in parts):
            values = parts[0].sensors[name]
            lacking = (
                [tables.spec.joint_names[joint] for joint in np.flatnonzero(np.isnan(values).all(axis=0))]
                if name.startswith("joint_")
                else []
            )
            return (
                f"{tables.needed_by[name]} needs {name}{f' of {listed(lacking)}' if lacking else ''}, which is absent, "
                f"not finite or older than max_gap at all {count} steps. Check its driver, or raise max_gap."
            )
    if not any(np.isfinite(part.taken).all(axis=1).any() for part in parts):
        return (
            f"none of its {count} commands has a target for each of {listed(tables.spec.action_joints)} that the "
            "policy's action could stand for. Record the controller of those joints, with its gains."
        )
    return (
        f"of its {count} steps, no two follow each other a control period of {tables.spec.control_dt:g} s apart "
        "with fresh sensors and a full history. Record for longer, or raise max_gap."
    )
