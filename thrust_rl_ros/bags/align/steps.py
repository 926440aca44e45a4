"""What was sensed and chosen at each step: from the policy node's records, or from any controller's commands."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.align.clock import ABSENT
from thrust_rl_ros.bags.align.faults import is_running
from thrust_rl_ros.bags.align.joint_commands import (
    ACTION_TOLERANCE,
    LONGEST_STEP,
    RATE_TOLERANCE,
    actions_behind,
    commands_of,
    step_times,
)
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.selection import Fetched, fetch
from thrust_rl_ros.bags.align.step_records import Records, message_used, sensors_used
from thrust_rl_ros.bags.align.topics import named_lack, named_topic
from thrust_rl_ros.bags.read.contents import Messages
from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import sensed_signals
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.terms.base import Signal
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.types import Array

_STEPS_COMPARED = 2000
_LEAST_AGREEMENT = 0.7  # The supervisor's limits change some commands.


@dataclass
class RecordedSteps:
    """One row for each step. A run is a stretch of steps in which the policy kept its history.

    `taken` is the raw action; for a table, its row. It is NaN where it is not known.
    `in_force` says whether the robot got that action and nothing else.
    `is_late` marks a step that came more than a period after the one before.
    `index` counts from the policy's reset if `index_is_known`, else from the start of the run.
    """

    times: Array
    begins: Array
    index: Array
    is_late: Array
    sensors: dict[str, Array]
    command: Array
    taken: Array
    in_force: Array
    records: Records | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def index_is_known(self) -> bool:
        """Whether the policy node counted the steps."""
        return self.records is not None


def require_inputs(recording: Recording, tables: ObservationTables) -> None:
    """Refuse a recording that lacks a joint or a sensor of the contract."""
    if lacks := input_lacks(recording, tables):
        raise recording.refusal(lacks)


def input_lacks(recording: Recording, tables: ObservationTables) -> list[str]:
    """Return a cause and a fix for each joint or sensor of the contract that the recording lacks."""
    if not tables.spec.joint_names:
        raise InputError("this policy has no joints, so no robot's recording fits it. Give a robot's policy.")
    sensors = {name: reader for name, reader in tables.needed_by.items() if name in sensed_signals()}
    lacks = recording.lacks(tables.spec.joint_names, sensors)
    for name, signal in tables.extras.items():
        reader = tables.needed_by[name]
        if signal.topic is None:
            lacks.append(f"{reader} names no topic for '{name}', so no recording has it. Give the term a topic.")
        elif lack := named_lack(recording.bag, signal.topic, (signal.message_type,), f"the topic of {reader}"):
            lacks.append(lack)
    return lacks


def from_records(recording: Recording, records: Records, tables: ObservationTables) -> RecordedSteps:
    """Return the steps that the policy node recorded, with the inputs that it used."""
    spec, fields = tables.spec, records.fields
    times, sensors = sensors_used(recording, records, spec.joint_names)
    sensors = recording.with_leg_velocity(times, sensors) | _extras(recording, tables, times, records)
    taken = fields["action"]
    if spec.action.table:
        taken = taken if taken.shape[1] == 1 else taken.argmax(axis=1)[:, None].astype(np.float64)
        taken = np.where((taken >= 0) & (taken < len(spec.action.table)), taken, math.nan)
    elapsed = np.diff(records.stamps("time")[:, 0], prepend=0)
    is_late = (elapsed > LONGEST_STEP * spec.control_dt * NANOSECONDS) | (elapsed < 0)
    in_force = fields["commanded"][:, 0] == 1
    return RecordedSteps(
        times, records.begins, records.index, is_late, sensors, fields["command"], taken, in_force, records
    )


def from_commands(recording: Recording, tables: ObservationTables, heeds_modes: bool = True) -> RecordedSteps:
    """Return the steps of a policy that would have sent the recorded commands.

    With `heeds_modes`, commands from outside the policy node's mode `run` are left out.
    """
    spec, period = tables.spec, tables.spec.control_dt * NANOSECONDS
    sent = recording.command_times(spec.action_joints)
    runs = is_running(recording, sent, period / 2) if heeds_modes else np.ones(len(sent), dtype=bool)
    if not runs.any():
        raise InputError(f"{recording.path}: the policy node never was in the mode `run`. Record it while it runs.")
    times = step_times(recording, spec, sent[runs])
    # A pause shorter than max_gap is bridged by the last command, though another mode may lie in it.
    pauses = np.cumsum(~runs)[np.searchsorted(sent, times, side="right") - 1]
    is_kept = runs[np.searchsorted(sent, times, side="right") - 1]
    times, pauses = times[is_kept], pauses[is_kept]
    begins = np.append(True, (np.diff(times) > LONGEST_STEP * period) | (np.diff(pauses) > 0))
    sensors = recording.with_leg_velocity(times, recording.sensors_at(times, spec.joint_names))
    sensors |= _extras(recording, tables, times, None)
    taken, is_rounded = actions_behind(commands_of(recording, spec, times), sensors, spec, begins)
    index = np.arange(len(times)) - run_starts(begins)
    command = _velocity_command(recording, tables, times)
    steps = RecordedSteps(times, begins, index, begins, sensors, command, taken, np.ones(len(times), dtype=bool))
    if count := np.count_nonzero(is_rounded):
        steps.notes.append(
            f"{count} of {len(times)} commands are no row of the action table, and count as the nearest."
        )
    return steps


def why_unfit(records: Records, tables: ObservationTables) -> str:
    """Return why these records cannot be steps of this contract, or nothing."""
    spec = tables.spec
    size = records.fields["action"].shape[1]
    if size not in ((1, len(spec.action.table)) if spec.action.table else (len(spec.action_joints),)):
        return f"its actions have {size} values"
    if (size := records.fields["command"].shape[1]) != tables.command.size:
        return f"its commands have {size} values"
    elapsed = np.diff(records.stamps("time")[:, 0])[~records.begins[1:]] / NANOSECONDS
    elapsed = elapsed[elapsed >= 0]
    longest = 2 * max(np.median(elapsed), spec.control_dt) if len(elapsed) else 0
    usual = elapsed[elapsed <= longest].mean() if len(elapsed) else spec.control_dt
    return f"it steps every {usual:.3g} s" if abs(usual / spec.control_dt - 1) > RATE_TOLERANCE else ""


def matches_commands(recording: Recording, recorded_steps: RecordedSteps, tables: ObservationTables) -> bool:
    """Return whether the contract maps the recorded actions to the recorded commands. Without any, it is believed."""
    spec, records = tables.spec, recorded_steps.records
    is_known = np.isfinite(np.column_stack([recorded_steps.sensors["joint_position"], recorded_steps.taken])).all(
        axis=1
    )
    steps = np.flatnonzero(recorded_steps.in_force & is_known)[:_STEPS_COMPARED]
    try:
        sent = recording.command_times(spec.action_joints)
    except InputError:  # The records need no commands, so those that cannot be read do no harm.
        return True
    if records is None or not len(steps):
        return True
    sensors = {name: values[steps] for name, values in recorded_steps.sensors.items()}
    expected = (
        recorded_steps.taken[steps] if spec.action.table else action_map(tables).choose(recorded_steps.taken[steps])[1]
    )
    # The command is the first after the sample or, if an effort followed that sample, the last before the record.
    after_sample = sent[np.searchsorted(sent, recorded_steps.times[steps]).clip(max=len(sent) - 1)]
    for times in (after_sample, recording.clock.arrivals(records.topic, records.rows[steps])):
        commands = commands_of(recording, spec, times)
        inverted, is_rounded = actions_behind(commands, sensors, spec, np.diff(steps, prepend=-2) > 1)
        known = np.isfinite(inverted).all(axis=1)
        agrees = (np.abs(inverted - expected) < ACTION_TOLERANCE) & ~is_rounded[:, None]
        if not known.any() or agrees[known].mean(axis=0).min() >= _LEAST_AGREEMENT:
            return True
    return False


def action_map(tables: ObservationTables) -> ActionMap:
    """Return the mapping of `RecordedSteps.taken`."""
    return ActionMap(tables.spec, 1 if tables.spec.action.table else len(tables.spec.action_joints))


def run_starts(begins: Array) -> Array:
    """Return the row at which each row's run began."""
    return np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))


def _velocity_command(recording: Recording, tables: ObservationTables, times: Array) -> Array:
    reader = tables.needed_by.get("command")
    if tables.command.kind != "velocity":
        raise InputError(
            f"{recording.path}: only step records hold a command of the kind '{tables.command.kind}'. "
            "Record with the policy node."
        )
    topic = recording.require_topic("cmd_vel", reader) if reader else recording.topic("cmd_vel")
    return velocity_commands(recording, topic, times) if topic else np.tile(tables.command.rest, (len(times), 1))


def velocity_commands(recording: Recording, topic: Messages, times: Array) -> Array:
    """Return the vx, vy and yaw rate that a cmd_vel topic asked for at each time."""
    timeout = recording.settings.cmd_vel_timeout * NANOSECONDS or math.inf
    rows = recording.series(topic).newest(times, timeout)[0]
    fetched = fetch(recording.bag, {topic.name: rows})[topic.name]
    if "sticks" in fetched.topic.values:
        recording.note("There is no cmd_vel, so the command is that of the remote's sticks, with 1 at full travel.")
        command = fetched.values("sticks", rows)
    else:
        linear, angular = fetched.values("linear_velocity", rows), fetched.values("angular_velocity", rows)
        command = np.column_stack([linear[:, :2], angular[:, 2]])
    return np.where(np.isfinite(command).all(axis=1, keepdims=True), command, 0.0)


def _extras(recording: Recording, tables: ObservationTables, times: Array, records: Records | None) -> dict[str, Array]:
    """Return the signals of users' terms, each through the term's own `decode`."""
    extras = {}
    for name, signal in tables.extras.items():
        with error_context(recording.path):
            asker = f"the topic of {tables.needed_by[name]}"
            topic = named_topic(recording.bag, str(signal.topic), (signal.message_type,), asker)
        if records and f"stamp:extra/{name}" in records.fields:
            rows = message_used(recording, records, f"extra/{name}", topic)
        else:
            age = signal.timeout * NANOSECONDS if signal.timeout else recording.max_gap
            rows = recording.series(topic).newest(times, age)[0]
        with error_context(recording.path), error_context(tables.needed_by[name]):
            extras[name] = _decoded(
                fetch(recording.bag, {topic.name: rows}, as_payloads=True)[topic.name], rows, signal
            )
    return extras


def _decoded(fetched: Fetched, rows: Array, signal: Signal) -> Array:
    """A message that cannot be decoded is a gap. Only if none can is it an error."""
    distinct, places = np.unique(rows, return_inverse=True)
    values, failures = np.full((len(distinct), signal.size), math.nan), []
    for place in np.flatnonzero(distinct != ABSENT):
        try:
            message = fetched.topic.deserialise(fetched.payload(distinct[place]))
            values[place] = np.reshape(signal.decode(message), signal.size)
        except InputError as error:
            failures.append(str(error))
        except Exception as error:  # It is the user's function.
            failures.append(f"could not decode {fetched.topic.name}: {one_line(error)}. Check its `decode` and size.")
    if failures and len(failures) == np.count_nonzero(distinct != ABSENT):
        raise InputError(failures[0])
    return values[places]


_TOLERANCE = 1e-6


class Behaviour(NamedTuple):
    """The distribution from which each recorded action was drawn.

    `intended` is the action before exploration, and `spread` the noise's standard deviation, or epsilon.

    Without exploration, `intended` is the action itself, and the other two are NaN.
    """

    log_probabilities: Array
    intended: Array
    spread: Array


def behaviour_of(steps: RecordedSteps, spec: PolicySpec) -> Behaviour:
    """Work out the spread from the recorded probabilities, which it then reproduces."""
    unknown = np.full(len(steps.times), math.nan)
    if steps.records is None or "output" not in steps.records.fields:
        return Behaviour(unknown, steps.taken, unknown)
    log_probabilities, intended = steps.records.fields["log_probability"][:, 0], steps.records.fields["output"]
    if spec.action.table:
        intended = intended if intended.shape[1] == 1 else intended.argmax(axis=1)[:, None].astype(np.float64)
        rows, chance = len(spec.action.table), np.exp(np.minimum(log_probabilities, 0.0))
        spread = np.where((intended == steps.taken)[:, 0], (1 - chance) * rows / (rows - 1), chance * rows)
    else:
        squares, size = np.square(steps.taken - intended).sum(axis=1), intended.shape[1]
        runs = np.split(np.arange(len(squares)), np.flatnonzero(steps.begins)[1:])
        spread = np.concatenate([_deviation(squares[run], log_probabilities[run], size) for run in runs])
    is_known = np.isfinite(log_probabilities + spread + intended.sum(axis=1)) & (spread > 0)
    return Behaviour(
        np.where(is_known, log_probabilities, math.nan), intended.copy(), np.where(is_known, spread, math.nan)
    )


def _deviation(squares: Array, log_probabilities: Array, size: int) -> Array:
    """A Gaussian's log density falls in a straight line with the squared noise."""
    with np.errstate(all="ignore"):
        centred = squares - squares.mean()
        variance = -0.5 * centred.dot(centred) / centred.dot(log_probabilities)
        expected = -0.5 * (squares / variance + size * np.log(math.tau * variance))
        return np.where(np.abs(expected - log_probabilities) < _TOLERANCE * size, np.sqrt(variance), math.nan)
