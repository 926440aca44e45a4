"""What was sensed and chosen at each step: from the policy node's records, or from any controller's commands."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from thrust_rl_ros.bags.clock import ABSENT
from thrust_rl_ros.bags.commands import actions_behind, commands_of, decision_times
from thrust_rl_ros.bags.events import is_running
from thrust_rl_ros.bags.picks import fetch
from thrust_rl_ros.bags.recording import SOURCES, Recording
from thrust_rl_ros.bags.step_records import Records, sensors_used
from thrust_rl_ros.bags.topics import named_topic
from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.errors import InputError, about, one_line
from thrust_rl_ros.messages.cdr import NANOSECONDS

# A sensor that is hardly faster than the policy makes single steps up to this many periods long.
LONGEST_STEP = 1.75
_RATE_TOLERANCE = 0.1
_STEPS_COMPARED = 2000
_ACTION_TOLERANCE = 1e-3
_LEAST_AGREEMENT = 0.7  # The supervisor's limits change some commands.


@dataclass
class Decisions:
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

    @property
    def index_is_known(self) -> bool:
        """Whether the policy node counted the steps."""
        return self.records is not None


def require_inputs(recording: Recording, tables: ObservationTables) -> None:
    """Refuse a recording that lacks a joint or a sensor of the contract."""
    if not tables.spec.joint_names:
        raise InputError("this policy has no joints, so no robot's recording fits it. Give a robot's policy.")
    sensors = {name: reader for name, reader in tables.needed_by.items() if name in SOURCES}
    recording.require(tables.spec.joint_names, sensors)


def from_records(recording: Recording, records: Records, tables: ObservationTables) -> Decisions:
    """Return the steps that the policy node recorded, with the inputs that it used."""
    spec, fields = tables.spec, records.fields
    times, sensors = sensors_used(recording, records, spec.joint_names)
    sensors |= _extras(recording, tables, times, records)
    taken = fields["action"]
    if spec.action.table:
        taken = taken if taken.shape[1] == 1 else taken.argmax(axis=1)[:, None].astype(np.float64)
        taken = np.where((taken >= 0) & (taken < len(spec.action.table)), taken, math.nan)
    elapsed = np.diff(records.stamps("time")[:, 0], prepend=0)
    is_late = (elapsed > LONGEST_STEP * spec.control_dt * NANOSECONDS) | (elapsed < 0)
    in_force = fields["commanded"][:, 0] == 1
    return Decisions(
        times, records.begins, records.index, is_late, sensors, fields["command"], taken, in_force, records
    )


def from_commands(recording: Recording, tables: ObservationTables) -> Decisions:
    """Return the steps of a policy that would have sent the recorded commands."""
    spec, period = tables.spec, tables.spec.control_dt * NANOSECONDS
    times = decision_times(recording, spec)
    # A mode is announced just after its first command.
    times = times[is_running(recording, times + round(period / 2))]
    begins = np.diff(times, prepend=times[:1] - 2 * recording.max_gap - round(2 * period)) > LONGEST_STEP * period
    sensors = recording.sensors_at(times, spec.joint_names) | _extras(recording, tables, times, None)
    taken = _inverted(recording, tables, times, sensors, begins)
    index = np.arange(len(times)) - run_starts(begins)
    command = _velocity_command(recording, tables, times)
    return Decisions(times, begins, index, begins, sensors, command, taken, np.ones(len(times), dtype=bool))


def why_unfit(records: Records, tables: ObservationTables) -> str:
    """Return why these records cannot be steps of this contract, or nothing."""
    spec = tables.spec
    size = records.fields["action"].shape[1]
    if size not in ((1, len(spec.action.table)) if spec.action.table else (len(spec.action_joints),)):
        return f"its actions have {size} values"
    elapsed = np.diff(records.stamps("time")[:, 0])[~records.begins[1:]] / NANOSECONDS
    usual = elapsed[elapsed <= 2 * np.median(elapsed)].mean() if len(elapsed) else spec.control_dt
    return f"it steps every {usual:.3g} s" if abs(usual / spec.control_dt - 1) > _RATE_TOLERANCE else ""


def matches_commands(recording: Recording, decisions: Decisions, tables: ObservationTables) -> bool:
    """Return whether the contract maps the recorded actions to the recorded commands. Without any, it is believed."""
    steps = np.flatnonzero(decisions.in_force & np.isfinite(decisions.sensors["joint_position"]).all(axis=1))
    if not (recording.has_commands and len(steps)):
        return True
    steps = steps[:_STEPS_COMPARED]
    sent = recording.command_times(tables.spec.action_joints)
    times = sent[np.searchsorted(sent, decisions.times[steps]).clip(max=len(sent) - 1)]
    sensors = {name: values[steps] for name, values in decisions.sensors.items()}
    inverted = _inverted(recording, tables, times, sensors, np.diff(steps, prepend=-2) > 1)
    taken = decisions.taken[steps]
    expected = taken if tables.spec.action.table else action_map(tables).choose(taken)[1]
    known = np.isfinite(inverted).all(axis=1)
    agreement = np.abs(inverted - expected)[known] < _ACTION_TOLERANCE
    return not known.any() or bool(agreement.mean(axis=0).min() >= _LEAST_AGREEMENT)


def action_map(tables: ObservationTables) -> ActionMap:
    """Return the mapping of `Decisions.taken`."""
    return ActionMap(tables.spec, 1 if tables.spec.action.table else len(tables.spec.action_joints))


def run_starts(begins: Array) -> Array:
    """Return the row at which each row's run began."""
    return np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))


def _inverted(
    recording: Recording, tables: ObservationTables, times: Array, sensors: dict[str, Array], begins: Array
) -> Array:
    commands = commands_of(recording, tables.spec, times)
    return actions_behind(commands, sensors, tables.spec, action_map(tables), begins)


def _velocity_command(recording: Recording, tables: ObservationTables, times: Array) -> Array:
    reader = tables.needed_by.get("command")
    topic = recording.require_topic("cmd_vel", reader) if reader else recording.topic("cmd_vel")
    if topic is None:
        return np.zeros((len(times), 3))
    timeout = recording.settings.cmd_vel_timeout * NANOSECONDS or math.inf
    rows = recording.series(topic).newest(times, timeout)[0]
    fetched = fetch(recording.bag, {topic.name: rows})[topic.name]
    command = np.column_stack(
        [fetched.values("linear_velocity", rows)[:, :2], fetched.values("angular_velocity", rows)[:, 2]]
    )
    return np.where(np.isfinite(command).all(axis=1, keepdims=True), command, 0.0)


def _extras(recording: Recording, tables: ObservationTables, times: Array, records: Records | None) -> dict[str, Array]:
    """Return the signals of users' terms, each through the term's own `decode`."""
    extras = {}
    for name, signal in tables.extras.items():
        with about(recording.path):
            asker = f"the topic of {tables.needed_by[name]}"
            topic = named_topic(recording.bag, str(signal.topic), (signal.message_type,), asker)
        if records:
            readable = np.flatnonzero(topic.layout >= 0)
            rows = np.append(readable, ABSENT)[np.searchsorted(topic.order[readable], records.order) - 1]
        else:
            age = signal.timeout * NANOSECONDS if signal.timeout else recording.max_gap
            rows = recording.series(topic).newest(times, age)[0]
        fetched = fetch(recording.bag, {topic.name: rows})[topic.name]
        extras[name] = values = np.full((len(rows), signal.size), math.nan)
        for step in np.flatnonzero(rows != ABSENT):
            try:
                if "data" in fetched.topic.values:
                    sizes = topic.layouts[topic.layout[rows[step]]].sizes
                    data = fetched.values("data", rows[step : step + 1])[0]
                    message = SimpleNamespace(data=data[: sizes[-1]] if sizes else data[0])
                else:
                    message = topic.deserialise(fetched.payload(rows[step]))
                values[step] = np.ravel(signal.decode(message))
            except Exception as error:  # It is the user's function.
                raise InputError(
                    f"{recording.path}: {tables.needed_by[name]} could not decode {topic.name}: {one_line(error)}. "
                    "Check its `decode`."
                ) from None
    return extras
