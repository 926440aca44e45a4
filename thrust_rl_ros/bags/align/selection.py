"""Chosen messages, and their values. A row is a message's place in its topic, or ABSENT."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from thrust_rl_ros.bags.align.clock import ABSENT, Series
from thrust_rl_ros.bags.read.contents import Bag, Messages
from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

LARGEST_INPUT = 1e18  # Its square fits a float32.
MAX_JOINT_SETS = 256
NEVER = np.iinfo(np.int64).min

Publishers = dict[frozenset[str], Series]


@dataclass(frozen=True)
class Fetched:
    """A topic with the values of `rows` alone."""

    topic: Messages
    rows: Array

    def values(self, field: str, rows: Array, columns: Array | None = None) -> Array:
        """Return a field of each of these rows, or one column of it. An absent row, or a wild value, gives NaN."""
        table = self.topic.values[field]
        indices = np.searchsorted(self.rows, rows)
        values: Array = table[indices] if columns is None else table[indices, columns]
        values[rows == ABSENT] = math.nan
        values[(values >= LARGEST_INPUT) | (values <= -LARGEST_INPUT)] = math.nan
        return values

    def payload(self, row: int) -> bytes:
        """Return a message that was kept as it is stored."""
        return self.topic.payloads[int(np.searchsorted(self.rows, row))]


def fetch(bag: Bag, wanted: Mapping[str, Array], as_payloads: bool = False) -> dict[str, Fetched]:
    """Read the bag again, and keep only these rows of these topics. A topic that it has kept whole is not read."""
    whole = [name for name in wanted if bag.topics[name].payloads or (bag.topics[name].values and not as_payloads)]
    fetched = {name: Fetched(bag.topics[name], np.arange(len(bag.topics[name].received))) for name in whole}
    # The first row stands in for those that are absent.
    rows = {name: np.unique(np.append(np.maximum(wanted[name], 0), 0)) for name in wanted if name not in whole}
    topics = read_bag(bag.path, rows, known=bag, as_payloads=as_payloads).topics if rows else {}
    return fetched | {name: Fetched(topics[name], chosen) for name, chosen in rows.items()}


def publishers_of(topic: Messages) -> dict[frozenset[str], Array]:
    """Return the rows of a JointState topic by their set of joints. A bag does not record who sent what."""
    sets = [frozenset(layout.names) for layout in topic.layouts]
    numbers = {names: number for number, names in enumerate(dict.fromkeys(sets))}
    if len(numbers) > MAX_JOINT_SETS:
        raise InputError(f"{topic.name} names over {MAX_JOINT_SETS} different sets of joints. Check its publishers.")
    owners = np.array([*(numbers[names] for names in sets), ABSENT], dtype=np.int16)[topic.layout]
    return {names: np.flatnonzero(owners == number) for names, number in numbers.items()}


@dataclass(frozen=True)
class JointSelection:
    """The messages of a JointState topic from which each joint is read at each moment.

    `rows` (moments, joints) index the topic, and `times` (moments, joints) date those messages, in ns.
    """

    topic: Messages
    names: Sequence[str]
    rows: Array
    times: Array

    @classmethod
    def nothing(cls, topic: Messages, names: Sequence[str], moments: int) -> "JointSelection":
        """Return a selection in which every joint is absent."""
        return cls(topic, names, np.full((moments, len(names)), ABSENT), np.full((moments, len(names)), NEVER))

    @classmethod
    def newest(
        cls, topic: Messages, publishers: Publishers, names: Sequence[str], times: Array, max_age: float
    ) -> "JointSelection":
        """Select each joint's newest message at or before each of `times` (moments,), in ns."""
        selection = cls.nothing(topic, names, len(times))
        for published, series in publishers.items():
            found = series.newest(times, max_age)
            for joint, name in enumerate(names):
                if name in published:
                    selection.offer(joint, *found)
        return selection

    def offer(self, joint: int, rows: Array, times: Array) -> None:
        """Take these messages for a joint, where they are newer than those selected so far."""
        is_newer = (rows != ABSENT) & (times >= self.times[:, joint])
        self.rows[is_newer, joint], self.times[is_newer, joint] = rows[is_newer], times[is_newer]

    def values(self, fetched: Mapping[str, Fetched], field: str) -> Array:
        """Return the position, velocity or effort (moments, joints) of the selected messages."""
        indices = dict(zip(self.topic.joint_names, self.topic.joint_columns or count(), strict=False))
        columns = np.array([indices.get(name, 0) for name in self.names], dtype=np.intp)
        return fetched[self.topic.name].values(field, self.rows, columns)
