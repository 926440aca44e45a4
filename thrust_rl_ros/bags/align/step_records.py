"""The policy node's step and state records, and the very messages that each step used. See docs/formats.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.bags.align.clock import ABSENT
from thrust_rl_ros.bags.align.recording import BODY_SENSOR_TOPICS, Recording
from thrust_rl_ros.bags.align.selection import JointSelection, fetch
from thrust_rl_ros.bags.align.topics import ARRAYS, absolute
from thrust_rl_ros.bags.read.contents import Messages
from thrust_rl_ros.messages.bulk import Layout
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.step_record import FORMAT, STATE_FORMAT
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_SIZES = {
    FORMAT: {"index": 1, "commanded": 1, "log_probability": 1, "time": 2},
    STATE_FORMAT: {"index": 1},
}
_OF_ANY_SIZE = {FORMAT: {"stamp:joint_states", "command", "frame", "action"}, STATE_FORMAT: set()}
_LARGEST = 2.0**31


@dataclass(frozen=True)
class Records:
    """The records of one policy file, with one set of fields. `rows` are their places in `topic`."""

    policy: str
    topic: Messages
    rows: Array
    fields: dict[str, Array]

    @property
    def order(self) -> Array:
        """Their places among all of the bag's messages."""
        order: Array = self.topic.order[self.rows]
        return order

    @property
    def index(self) -> Array:
        """The steps since reset."""
        return _whole(self.fields["index"][:, 0])

    @property
    def begins(self) -> Array:
        """Where a record is not the successor of the one before."""
        begins: Array = np.diff(self.index, prepend=-2) != 1
        return begins

    def stamps(self, label: str) -> Array:
        """Return a field of times, in nanoseconds."""
        values = _whole(self.fields[label])
        stamps: Array = values[:, 0:-1:2] * NANOSECONDS + values[:, 1::2]
        return stamps

    def rows_used(self, label: str, topic: Messages, rows: Array) -> list[Array]:
        """Return which of a topic's `rows` have each stamp that the steps name, or ABSENT.

        Of several with one stamp, the last before the record was used.
        """
        named = self.stamps(f"stamp:{label}")
        if not len(rows):
            return [np.full(len(named), ABSENT)]
        if topic.stamps is None:
            # The reader has no stamps of a type that it does not know, so only the order is left to go by.
            return [np.append(rows, ABSENT)[np.searchsorted(topic.order[rows], self.order) - 1]]
        stamps = topic.stamps[rows]
        by_stamp = np.argsort(stamps, kind="stable")
        stamps, rows = stamps[by_stamp], rows[by_stamp]
        span = int(max(topic.order[-1], self.topic.order[-1])) + 1
        keys = np.searchsorted(stamps, stamps) * span + topic.order[rows]
        found = []
        for wanted in {column.tobytes(): column for column in named.T}.values():
            first = np.searchsorted(stamps, wanted)
            indices = np.maximum(np.searchsorted(keys, first * span + self.order) - 1, first).clip(0, len(rows) - 1)
            found.append(np.where(stamps[indices] == wanted, rows[indices], ABSENT))
        return found


def read_steps(recording: Recording) -> list[Records]:
    """Return the step records, if there are any."""
    topic = recording.topic("step")
    return _read(recording, topic, FORMAT) if topic else []


def is_dry_run(recorded: list[Records]) -> bool:
    """Return whether there are steps, and none of them had a share in a command."""
    return bool(recorded) and not any((records.fields["commanded"] > 0).any() for records in recorded)


def read_states(recording: Recording, policy: str) -> list[Records]:
    """Return that policy's state records."""
    topics = [each for each in recording.bag.topics.values() if absolute(each.name).endswith("/state")]
    found = [_read(recording, topic, STATE_FORMAT) for topic in topics if topic.message_type in ARRAYS]
    return [records for each in found for records in each if records.policy == policy]


def state_before(states: list[Records], steps: Records, step: int) -> dict[str, Array] | None:
    """Return the state that a step started from, if that was recorded just before it."""
    earliest = steps.order[step - 1] if step else -1
    for records in states:
        fits = (records.index == steps.index[step]) & (records.order > earliest) & (records.order < steps.order[step])
        if fits.any():
            return {label: values[fits][-1] for label, values in records.fields.items()}
    return None


def sensors_used(recording: Recording, steps: Records, joint_names: Sequence[str]) -> tuple[Array, dict[str, Array]]:
    """Return the time of each step's sample on the recording's clock, and the sensors as the policy had them."""
    joints = recording.require_topic("joint_states", "a step")
    selection, dates = JointSelection.nothing(joints, joint_names, len(steps.rows)), np.zeros_like(joints.received)
    for published, series in recording.publishers(joints).items():
        dates[series.rows] = series.times
        for named in steps.rows_used("joint_states", joints, np.sort(series.rows)):
            rows = _unless_guessed(recording, steps, joints, named)
            # The last to come before the step; another recorder may have heard the step first.
            lead = steps.order - joints.order[rows]
            rank = np.where(lead > 0, -lead, lead - 2**40)
            for joint, name in enumerate(joint_names):
                if name in published:
                    selection.offer(joint, rows, rank)
    newest = selection.rows.max(axis=1)
    times = np.where(newest == ABSENT, recording.clock.arrivals(steps.topic, steps.rows), dates[newest])
    others = {}
    for role, label in BODY_SENSOR_TOPICS.items():
        if f"stamp:{label}" in steps.fields and (topic := recording.topic(role)):
            others[role] = message_used(recording, steps, label, topic)
    return times, recording.sensors_at(times, joint_names, selection, others)


def message_used(recording: Recording, steps: Records, label: str, topic: Messages) -> Array:
    """Return the row of a topic without joint names that each step used, or ABSENT."""
    return _unless_guessed(recording, steps, topic, steps.rows_used(label, topic, np.flatnonzero(topic.layout >= 0))[0])


def _unless_guessed(recording: Recording, steps: Records, topic: Messages, rows: Array) -> Array:
    """A stamp of zero names no message. The last before the step stands in, unless the recorder left a gap."""
    if topic.stamps is None or (topic.stamps[rows] != 0).all():
        return rows
    age = recording.clock.arrivals(steps.topic, steps.rows) - recording.clock.arrivals(topic, rows)
    is_fresh = (topic.order[rows] < steps.order) & (age <= recording.max_gap)
    return np.where((topic.stamps[rows] != 0) | is_fresh, rows, ABSENT)


def _read(recording: Recording, topic: Messages, wanted: str) -> list[Records]:
    family = f"format={wanted.rpartition('.')[0]}."
    ours = {}
    for number, layout in enumerate(topic.layouts):
        if layout.names[:1] == (f"format={wanted}",) and _is_whole(layout, wanted):
            ours[number] = np.flatnonzero(topic.layout == number)
        elif layout.names and layout.names[0].startswith(family) and layout.names[0] != f"format={wanted}":
            raise InputError(
                f"{recording.path}: {topic.name} has records of {layout.names[0]:.80}, which this release does not "
                "read. Upgrade thrust_rl_ros."
            )
    if not ours:
        return []
    fetched, found = fetch(recording.bag, {topic.name: np.concatenate(list(ours.values()))})[topic.name], []
    for number, rows in ours.items():
        names, sizes = topic.layouts[number]
        parts = np.split(fetched.values("data", rows), np.cumsum(sizes[:-1]), axis=1)
        found.append(Records(names[1].removeprefix("policy="), topic, rows, dict(zip(names, parts, strict=False))))
    return found


def _is_whole(layout: Layout, kind: str) -> bool:
    sizes = dict(zip(layout.names, layout.sizes, strict=False))
    stamps_pair_up = all(size and size % 2 == 0 for label, size in sizes.items() if label.startswith("stamp:"))
    has_fields = _SIZES[kind].items() <= sizes.items() and all(sizes.get(label) for label in _OF_ANY_SIZE[kind])
    output_fits = sizes.get("output", sizes.get("action")) == sizes.get("action")
    return has_fields and stamps_pair_up and output_fits and sum(layout.sizes[:-1]) == layout.sizes[-1]


def _whole(values: Array) -> Array:
    return np.nan_to_num(values).clip(-_LARGEST, _LARGEST).astype(np.int64)
