"""Turns batches of stored messages into each topic's arrays."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from thrust_rl_ros.bags.read.batches import Batch, Catalogue, Channel, counted
from thrust_rl_ros.bags.read.compression import unpacked_messages
from thrust_rl_ros.bags.read.contents import Bag, Messages
from thrust_rl_ros.bags.read.unitree import UNITREE_TYPES, UnitreeDecoder
from thrust_rl_ros.messages.bulk import (
    JOINT_STATE,
    KINDS,
    MALFORMED,
    MAX_JOINTS,
    MAX_LAYOUTS,
    BulkDecoder,
    Layout,
    Piece,
    groups,
)
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MIB
from thrust_rl_ros.utils.types import Array

# One very wide message among many narrow ones would fill the memory with NaN.
MAX_PADDING = 64
FREELY_PADDED_BYTES = 256 * MIB

_CHANGED = "the bag changed while it was read, or is damaged. Wait until the recording has ended, or copy it again."


def _decoder_of(channel: Channel, layouts: list[Layout]) -> BulkDecoder | UnitreeDecoder | None:
    if channel.message_type in KINDS and channel.encoding in ("cdr", "ros1"):
        return BulkDecoder(channel.message_type, channel.encoding == "ros1", layouts)
    is_unitree = channel.message_type in UNITREE_TYPES and channel.encoding == "cdr"
    return UnitreeDecoder(channel.message_type) if is_unitree else None


class _Topic:
    """The values or payloads of the messages that it is given, in the order of the files."""

    def __init__(self, channel: Channel, keeps: bool, layouts: list[Layout], as_payloads: bool = False) -> None:
        self.channel, self.keeps = channel, keeps
        self.decoder = None if as_payloads else _decoder_of(channel, layouts)
        self.count = self.not_unpacked = 0
        self._pieces: list[Piece] = []
        self._payloads: list[bytes] = []

    def take(self, data: bytes, starts: Array, ends: Array) -> Iterator[tuple[Array, Array]]:
        """Yield stamps and layouts, for a type that is decoded in bulk."""
        for part in unpacked_messages(data, starts, ends, self.channel.encoding):
            self.not_unpacked += part.failures
            if self.decoder:
                stamps, layouts, pieces = self.decoder(part.data, part.starts, part.ends, self.keeps)
                self._pieces += [piece._replace(rows=piece.rows + self.count) for piece in pieces]
                yield stamps, layouts
            else:
                spans = zip(part.starts.tolist(), part.ends.tolist(), strict=True)
                self._payloads += [part.data[start:end] for start, end in spans]
            self.count += len(part.starts)

    def fill(self, messages: Messages, taken_as: Array | None) -> Messages:
        """Add what was kept. Row i of the result is the message that was taken as number `taken_as[i]`."""
        if not self.decoder:
            kept = self._payloads
            return replace(messages, payloads=kept if taken_as is None else [kept[i] for i in taken_as.tolist()])
        widths = self.decoder.widths()
        self._refuse_padding(messages.name, sum(widths.values()))
        values = {field: np.full((self.count, width), np.nan) for field, width in widths.items()}
        row_of = None if taken_as is None else np.argsort(taken_as, kind="stable")
        column_of = {name: column for column, name in enumerate(messages.joint_names)}
        columns = [[column_of[name] for name in layout.names] if column_of else [] for layout in self.decoder.layouts]
        while self._pieces:
            rows, layout, fields = self._pieces.pop()
            rows = rows if row_of is None else row_of[rows]
            is_in_order = columns[layout] == list(range(len(columns[layout])))
            for field, numbers in fields.items():
                where = (rows, slice(numbers.shape[1])) if is_in_order else (rows[:, None], columns[layout])
                with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
                    values[field][where] = numbers
        return replace(messages, values=values)

    def losses(self, name: str) -> list[str]:
        """Return a sentence if messages could not be unpacked."""
        if not self.not_unpacked:
            return []
        return [f"{name}: {counted(self.not_unpacked)} could not be unpacked, being damaged or too large."]

    def _refuse_padding(self, name: str, width: int) -> None:
        stored = self.count + sum(numbers.size for piece in self._pieces for numbers in piece.fields.values())
        if self.count * width > max(FREELY_PADDED_BYTES // 8, MAX_PADDING * stored):
            raise InputError(
                f"{name}: its messages differ so much in width that {self.count} rows of {width} values would be "
                "nearly all padding. Use another topic, or record its publishers apart."
            )


class Survey:
    """A pass that indexes every message, and keeps all values of the topics that are wanted."""

    def __init__(self, wanted: Callable[[str, str], bool]) -> None:
        self.catalogue = Catalogue(self._open)
        self._wanted = wanted
        self._topics: list[_Topic] = []
        # These grow in place, where a list of arrays would be held twice while it is joined.
        self._columns = {"topic": array("H"), "received": array("q"), "stamps": array("q"), "layout": array("h")}

    def _open(self, name: str, channel: Channel) -> bool:
        self._topics.append(topic := _Topic(channel, self._wanted(name, channel.message_type), []))
        return topic.keeps or topic.decoder is not None

    def add(self, batch: Batch) -> None:
        """Take the next messages of the files."""
        stamps, layout = np.zeros(len(batch.topics), np.int64), np.zeros(len(batch.topics), np.int16)
        for index, rows in groups(batch.topics):
            if self.catalogue.needs_payloads[index]:
                for some_stamps, layouts in self._topics[index].take(batch.data, batch.starts[rows], batch.ends[rows]):
                    done, rows = rows[: len(layouts)], rows[len(layouts) :]
                    stamps[done], layout[done] = some_stamps, layouts
        added: tuple[Array, ...] = (batch.topics, batch.times, stamps, layout)
        for column, new in zip(self._columns.values(), added, strict=True):
            column.frombytes(new.astype(column.typecode, copy=False).tobytes())

    def finish(self) -> tuple[dict[str, Messages], list[str]]:
        """Return the topics, and what was lost of them."""
        topics, losses = {}, []
        columns, bounds = self._sorted()
        for index, (name, channel) in enumerate(self.catalogue.channels.items()):
            topic = self._topics[index]
            own = {key: column[bounds[index] : bounds[index + 1]] for key, column in columns.items()}
            layouts = _renumber(own["layout"], list(topic.decoder.layouts)) if topic.decoder else [Layout((), ())]
            names = [name for layout in layouts for name in layout.names if channel.message_type == JOINT_STATE]
            messages = Messages(
                name=name,
                message_type=channel.message_type,
                definition=channel.definition,
                received=own["received"],
                order=own["order"],
                stamps=own["stamps"] if topic.decoder and topic.decoder.has_header else None,
                layout=own["layout"],
                layouts=layouts,
                joint_names=list(dict.fromkeys(names)),
                values={},
                payloads=[],
                encoding=channel.encoding,
                stored_at=_ranks(own["place"]),
            )
            topics[name] = topic.fill(messages, messages.stored_at) if topic.keeps else messages
            losses += topic.losses(name) + _malformed(messages, topic)
        return topics, losses

    def _sorted(self) -> tuple[dict[str, Array], Array]:
        """Sort by topic and then time, letting go of each long array as soon as it has been used."""
        topic = np.frombuffer(self._columns.pop("topic"), np.uint16)
        bounds = np.cumsum([0, *np.bincount(topic, minlength=len(self._topics))])
        small = np.int32 if len(topic) < 2**31 else np.int64
        place: Array = np.argsort(np.frombuffer(self._columns["received"], np.int64), kind="stable").astype(small)
        order = np.argsort(topic[place], kind="stable")
        columns = {"order": order, "place": (place := place[order])}
        for key in list(self._columns):
            column = self._columns.pop(key)
            columns[key] = np.frombuffer(column, column.typecode)[place]
        return columns, bounds


def _ranks(places: Array) -> Array | None:
    if (places[1:] > places[:-1]).all():
        return None
    ranks = np.empty_like(places)
    ranks[np.argsort(places, kind="stable")] = np.arange(len(places), dtype=places.dtype)
    return ranks


def _renumber(layout: Array, layouts: list[Layout]) -> list[Layout]:
    """Number the layouts in the order of receipt, so that nothing depends on how the files were stored."""
    if len(layouts) < 2:
        return layouts
    order = np.argsort([rows[0] for number, rows in groups(layout) if number != MALFORMED])
    layout[:] = np.append(np.argsort(order), MALFORMED).astype(layout.dtype)[layout]
    return [layouts[number] for number in order]


def _malformed(messages: Messages, topic: _Topic) -> list[str]:
    if not topic.decoder or not (count := np.count_nonzero(messages.layout == MALFORMED) - topic.not_unpacked):
        return []
    cause = f"not well formed as {messages.message_type}"
    if topic.decoder.is_over_limit:
        cause += f", or past a topic's limit of {MAX_LAYOUTS} layouts and {MAX_JOINTS} joints"
    return [f"{messages.name}: {counted(int(count))} gave no values, being {cause}."]


class Selection:
    """A pass over a bag that is already indexed, which keeps the values of chosen rows."""

    def __init__(self, known: Bag, rows: dict[str, Array], as_payloads: bool) -> None:
        self.catalogue = Catalogue(self._open)
        self._known, self._rows, self._as_payloads = known, rows, as_payloads
        self._topics: dict[str, _Topic] = {}
        self._names: list[str] = []
        self._passed = dict.fromkeys(rows, 0)
        self._chosen: dict[str, tuple[Array, Array]] = {}  # Places in the files, and the times to expect there.
        for name, some in rows.items():
            messages = known.topics[name]
            places = some if messages.stored_at is None else messages.stored_at[some].astype(np.int64)
            order = np.argsort(places, kind="stable")
            self._chosen[name] = places[order], messages.received[some[order]]

    def _open(self, name: str, channel: Channel) -> bool:
        self._names.append(name)
        if name in self._rows:
            self._topics[name] = _Topic(channel, True, self._known.topics[name].layouts, self._as_payloads)
        return name in self._rows

    def add(self, batch: Batch) -> None:
        """Take the next messages of the files."""
        for index, rows in groups(batch.topics):
            if (name := self._names[index]) in self._rows:
                (places, times), passed = self._chosen[name], self._passed[name]
                self._passed[name] += len(rows)
                here = slice(*np.searchsorted(places, [passed, passed + len(rows)]))
                rows = rows[places[here] - passed]
                if not np.array_equal(batch.times[rows], times[here]):
                    raise InputError(_CHANGED)
                list(self._topics[name].take(batch.data, batch.starts[rows], batch.ends[rows]))

    def finish(self) -> tuple[dict[str, Messages], list[str]]:
        """Return the topics, which share their index with the known bag, and what more was lost of them."""
        topics = {name: replace(messages, values={}, payloads=[]) for name, messages in self._known.topics.items()}
        losses = []
        for name, rows in self._rows.items():
            topic, stored_at = self._topics.get(name), topics[name].stored_at
            if topic is None or topic.count != len(rows):
                raise InputError(_CHANGED)
            if topic.decoder and len(topic.decoder.layouts) != len(topics[name].layouts):
                raise InputError(_CHANGED)
            topics[name] = topic.fill(topics[name], None if stored_at is None else _ranks(stored_at[rows]))
            losses += [] if topic.decoder else topic.losses(name)
        return topics, losses
