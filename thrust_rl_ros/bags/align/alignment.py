"""A recording as steps at the policy's rate, whose frames come from the contract's own code."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.align.faults import RecordedFault, read_faults
from thrust_rl_ros.bags.align.joint_commands import LONGEST_STEP
from thrust_rl_ros.bags.align.recording import NO_COMMANDS, Recording
from thrust_rl_ros.bags.align.selection import LARGEST_INPUT
from thrust_rl_ros.bags.align.step_records import Records, is_dry_run, read_states, read_steps, state_before
from thrust_rl_ros.bags.align.steps import (
    Behaviour,
    RecordedSteps,
    action_map,
    behaviour_of,
    from_commands,
    from_records,
    input_lacks,
    matches_commands,
    run_starts,
    why_unfit,
)
from thrust_rl_ros.bags.align.topics import topic_lack
from thrust_rl_ros.contract.frames import SMALLEST_QUATERNION_SQUARE, FrameBuilder
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array

_STEPS_AT_ONCE = 8192
_SECONDS_TO_REPORT = 0.25
_FRAME_TOLERANCE = 1e-5
_LEAST_TURN_RATE = 0.1


@dataclass(frozen=True)
class Aligned:
    """Steps of one policy or controller. A row's successor is the next row, if it `leads_on`.

    `signals` are what a reward reads on arriving at a row. `is_whole` says whether its frame and history are right, and
    `fails` whether the supervisor stopped the robot for the action of that row.

    Each array has a row for each step: `times` (steps,) in ns, `frames` (steps, frame size), `taken` (steps, outputs).
    `cuts` counts, by their cause, the places where one episode ends before another.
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
    cuts: Counter[str]


class Alignment(NamedTuple):
    """A recording as steps under a contract, in one part for each policy or controller that acted.

    `notes` say what was lost or assumed. `source` is where the actions came from.
    """

    parts: list[Aligned]
    source: str
    notes: list[str]


def align(recording: Recording, tables: ObservationTables) -> Alignment:
    """Return the recording's steps under a contract, which need not be that of the policy that acted."""
    if lacks := lacks_for(recording, tables):
        raise recording.refusal(lacks)
    recorded = read_steps(recording)
    # In a dry run the commands are another controller's, which the node's modes and faults say nothing about.
    is_dry = is_dry_run(recorded)
    parts, notes = _fitting_records(recording, recorded, tables)
    source = "step records"
    del recorded
    if not parts:
        if lacks := _command_lacks(recording, tables):
            raise recording.refusal([*notes, *lacks])
        parts, source = [from_commands(recording, tables, heeds_modes=not is_dry)], "commands"
        if any(each.term.memory_size or each.term.counts_steps for each in tables.computed):
            notes.append("Without step records, the clock or memory of a term starts anew with each episode.")
    faults = [] if is_dry else read_faults(recording)
    aligned = [_aligned(recording, part, tables, faults) for part in parts]
    if not any(part.leads_on.any() for part in aligned):
        raise InputError(f"{recording.path}: {_why_empty(parts, tables)}")
    notes += [note for part in parts for note in part.notes]
    if all(_has_idle_orientation(part.sensors) for part in parts):
        notes.append("The IMU's orientation never changes though its gyro turns. Use an orientation filter's topic.")
    return Alignment(aligned, source, [*recording.notes, *notes])


def lacks_for(recording: Recording, tables: ObservationTables) -> list[str]:
    """Return a cause and a fix for every topic or joint that `align` needs and the recording has not."""
    lacks = input_lacks(recording, tables)
    return lacks if recording.topic("step") else lacks + _command_lacks(recording, tables)


def usable_inputs(sensors: dict[str, Array], tables: ObservationTables) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return what the contract reads, made finite, and for each such signal the rows in which it was."""
    inputs: dict[str, Array] = {}
    is_good: dict[str, Array] = {}
    for name in [name for name in tables.needed_by if name != "command"]:
        values = sensors[name]
        is_finite = np.abs(values) < LARGEST_INPUT
        inputs[name] = values = np.where(is_finite, values, 0.0)
        is_read = tables.columns_read(name) | (name == "orientation")
        is_good[name] = np.asarray((is_finite | ~is_read).all(axis=1))
        if name == "orientation":
            is_good[name] &= np.square(values).sum(axis=1) > SMALLEST_QUATERNION_SQUARE
            values[~is_good[name]] = 0.0, 0.0, 0.0, 1.0
    return inputs, is_good


def state_of(inputs: dict[str, Array], rows: int | slice) -> RobotState:
    """Return some rows of `usable_inputs` as a state."""
    chosen = {name: values[rows] for name, values in inputs.items()}
    return RobotState(**{name: chosen.pop(name, None) for name in STATE_FIELDS}, extra=chosen)


def keeps_memory(tables: ObservationTables) -> bool:
    """Return whether a term carries values of its own from step to step."""
    return any(each.term.memory_size for each in tables.computed)


def reads_action(tables: ObservationTables) -> bool:
    """Return whether a frame may depend on the last action. Any term with code of its own can read it."""
    return bool(tables.computed) or any(term.term == "last_action" for term in tables.spec.observation)


def _command_lacks(recording: Recording, tables: ObservationTables) -> list[str]:
    lacks = [] if recording.has_commands else [NO_COMMANDS]
    if (reader := tables.needed_by.get("command")) and not recording.topic("cmd_vel"):
        lacks.append(topic_lack("cmd_vel", reader))
    return lacks


def _fitting_records(
    recording: Recording, recorded: list[Records], tables: ObservationTables
) -> tuple[list[RecordedSteps], list[str]]:
    parts, notes = [], []
    for records in recorded:
        if not (records.fields["commanded"] == 1).any():
            notes.append(f"Policy {records.policy} never commanded alone, as in a dry run.")
            continue
        if not (reason := why_unfit(records, tables)):
            policy_steps = from_records(recording, records, tables)
            if matches_commands(recording, policy_steps, tables):
                parts.append(policy_steps)
                continue
            reason = "its actions became other commands than this contract makes of them"
        notes.append(f"The step records of policy {records.policy} are left out: {reason}.")
    return parts, notes


def _aligned(
    recording: Recording, steps: RecordedSteps, tables: ObservationTables, faults: list[RecordedFault]
) -> Aligned:
    behaviour = behaviour_of(steps, tables.spec)
    steps, source_rows, last_rows = _with_outcomes(recording, steps, tables, faults)
    inputs, is_good = usable_inputs(steps.sensors, tables)
    is_sensed = np.asarray(np.all([np.ones_like(steps.begins), *is_good.values()], axis=0))
    is_known = np.asarray(np.isfinite(steps.taken).all(axis=1))
    rows, has_memory = np.arange(len(is_known)), keeps_memory(tables)
    if not steps.index_is_known:
        # A gap would spoil a memory for good.
        begins = steps.begins | (has_memory & ~np.roll(is_sensed, 1))
        steps = replace(steps, begins=begins, index=rows - run_starts(begins))
    begins, starts = steps.begins, run_starts(steps.begins)
    action, clipped = action_map(tables).choose(np.where(is_known[:, None], steps.taken, 0.0))
    command = np.clip(np.nan_to_num(steps.command), *tables.command.limits)
    own = {"step": steps.index[:, None].astype(np.float64), "last_action": _before(action, begins)}
    lasting = own | {"clipped_action": _before(clipped, begins)}
    frames, is_restored = _frames(recording, steps, source_rows, tables, inputs, command, lasting)

    # After a start in mid-run, neither the last action nor the history is known.
    is_mid_run = begins & ((steps.index > 0) | (not steps.index_is_known))
    lacks_action = ~_before(is_known, begins, True) | is_mid_run
    is_flawed = ~is_sensed | (lacks_action & reads_action(tables))
    if has_memory and steps.records:
        is_forgotten = _latest(~is_sensed | (is_mid_run & ~is_restored)) >= starts
        is_flawed |= is_forgotten & ~_equals_recorded(frames, steps.records, source_rows)
    has_history = ~is_mid_run[starts] | (rows - starts >= tables.depth - 1)
    is_whole = has_history & (_latest(is_flawed) < np.maximum(starts, rows - tables.depth + 1))
    leads_on = is_whole & is_known & steps.in_force & np.append((is_whole & ~begins & ~steps.is_late)[1:], False)
    fails = np.zeros_like(leads_on)
    for last in last_rows:
        # An action that was refused never reached the robot, so the step before it takes the blame.
        blamed = last if leads_on[last] or begins[last] else last - 1
        fails[blamed] = leads_on[blamed]

    led_here = np.where(lacks_action[:, None], np.nan, own["last_action"])
    signals = steps.sensors | {"step": own["step"], "action": led_here, "last_action": _before(led_here, begins)}
    if "stamp:cmd_vel" in steps.records.fields if steps.records else recording.topic("cmd_vel"):
        signals["command"] = np.where(begins[:, None], command, np.roll(command, 1, axis=0))
    behaviour = Behaviour(*(column[source_rows] for column in behaviour))
    cuts = _cuts(steps, leads_on, fails, is_known, is_good)
    return Aligned(steps.times, begins, frames, signals, steps.taken, behaviour, is_whole, leads_on, fails, cuts)


def _cuts(
    steps: RecordedSteps, leads_on: Array, fails: Array, is_known: Array, is_good: dict[str, Array]
) -> Counter[str]:
    ends = np.flatnonzero(leads_on[:-1] & ~leads_on[1:])[:-1] + 1
    pause = f"more than {LONGEST_STEP:g} control periods"
    causes = {
        "the supervisor stopped the robot": fails[ends - 1],
        "the policy started anew" if steps.records else f"the commands paused for {pause}": steps.begins[ends + 1],
        f"a step came {pause} after the last": steps.is_late[ends + 1],
        **{f"{name} was missing, not finite or older than max_gap": ~good[ends + 1] for name, good in is_good.items()},
        "the policy did not command alone, as in a blend": ~steps.in_force[ends],
        "a command stood for no action of this policy": ~is_known[ends],
    }
    return Counter(
        next((cause for cause, holds in causes.items() if holds[end]), "a frame was not whole")
        for end in range(len(ends))
    )


def _with_outcomes(
    recording: Recording, steps: RecordedSteps, tables: ObservationTables, faults: list[RecordedFault]
) -> tuple[RecordedSteps, Array, Array]:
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
    closed = RecordedSteps(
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
    steps: RecordedSteps,
    record_rows: Array,
    tables: ObservationTables,
    inputs: dict[str, Array],
    command: Array,
    lasting: dict[str, Array],
) -> tuple[Array, Array]:
    """Steps are built side by side, as robots are, unless a term has a memory. Also say where one was restored."""
    has_memory = keeps_memory(tables)
    states = read_states(recording, steps.records.policy) if has_memory and steps.records else []
    size = 1 if has_memory else min(_STEPS_AT_ONCE, len(command))
    builder, frames = FrameBuilder(tables, size), np.empty((len(command), tables.frame_size), dtype=np.float32)
    is_restored = np.zeros(len(frames), dtype=bool)
    for start in range(0, len(frames), size):
        recording.bag.on_progress(start / len(frames), "building the policy's frames")
        rows = slice(min(start, len(frames) - size), start + size)
        values = {name: column[rows] for name, column in lasting.items()}
        if has_memory and steps.begins[start]:
            builder.reset()
            stored = steps.records and state_before(states, steps.records, record_rows[start])
            if stored:
                values = values | stored | {"step": values["step"]}
                is_restored[start] = builder.named_state().keys() - values.keys() <= _without_memory(tables)
        for name, live in builder.named_state().items():
            if name in values and values[name].size == live.size:
                live[...] = values[name]
        frames[rows] = builder.build(state_of(inputs, rows), command[rows])
        builder.commit(lasting["last_action"][rows], lasting["clipped_action"][rows])
    return frames, is_restored


def _without_memory(tables: ObservationTables) -> set[str]:
    return {f"memory:{each.label}" for each in tables.computed if not each.term.memory_size}


def _equals_recorded(frames: Array, records: Records, record_rows: Array) -> Array:
    """A memory that was lost may grow back, which only the frames that the policy saw can show."""
    recorded = records.fields["frame"]
    if recorded.shape[1] != frames.shape[1]:
        return np.zeros(len(frames), dtype=bool)
    return np.asarray((np.abs(frames - recorded[record_rows]) < _FRAME_TOLERANCE).all(axis=1))


def _has_idle_orientation(sensors: dict[str, Array]) -> bool:
    if "orientation" not in sensors:
        return False
    orientation = sensors["orientation"][np.isfinite(sensors["orientation"]).all(axis=1)]
    turns = np.abs(sensors["angular_velocity"]) > _LEAST_TURN_RATE
    return bool(len(orientation) and orientation.any() and (orientation == orientation[0]).all() and turns.any())


def _latest(flags: Array) -> Array:
    """Return the last row up to each that has its flag set, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def _before(values: Array, begins: Array, at_start: float = 0.0) -> Array:
    earlier = np.roll(values, 1, axis=0)
    earlier[begins] = at_start
    return earlier


def _why_empty(parts: list[RecordedSteps], tables: ObservationTables) -> str:
    count = sum(len(part.times) for part in parts)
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
