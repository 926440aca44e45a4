"""Walks the records of a ROS 1 bag from the front, so that it needs neither an index nor an end."""

import bisect
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from thrust_rl_ros.bags.read.batches import MAX_RECORD_BYTES, Batch, Channel, DamagedError, OpenFile, counted, cut_off
from thrust_rl_ros.bags.read.compression import TOO_LARGE, Unpacker
from thrust_rl_ros.messages.cdr import NANOSECONDS

MAGIC = b"#ROSBAG V2.0\n"

_MESSAGE, _BAG_HEADER, _MESSAGE_INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([code]) for code in range(2, 8))
_MAX_HEAD_BYTES = 4096
_UNCOMPRESSED = "none"
# Nearly every record starts so. Writers differ in the order of the three fields.
_USUAL_HEAD = re.compile(rb"&\0\0\0(?:\x04\0\0\0op=\x02|\x09\0\0\0conn=(.{4})|\x0d\0\0\0time=(.{8})){3}(.{4})", re.S)
_USUAL_HEAD_BYTES = 46
_NUMBERS = struct.Struct("<IIII")  # Its connection, seconds, nanoseconds and length.

_Message = tuple[int, int, bytes]


class _CutOffError(DamagedError):
    """The bytes end inside a record's head."""


class _Record(NamedTuple):
    """A record's fields, and where its data is."""

    fields: dict[bytes, bytes]
    start: int
    end: int

    @property
    def kind(self) -> bytes:
        return self.fields.get(b"op", b"")

    def number(self, name: bytes, size: int = 4) -> int:
        if len(value := self.fields.get(name, b"")) != size:
            raise DamagedError(f"its field '{name.decode()}' is damaged")
        return int.from_bytes(value, "little")


def _length(data: bytes, position: int) -> int:
    return int.from_bytes(data[position : position + 4], "little")


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, position = {}, 0
    while position < len(data):
        end = position + 4 + _length(data, position)
        name, equals, value = data[position + 4 : end].partition(b"=")
        if end > len(data) or not equals:
            raise DamagedError("its fields are damaged")
        fields[name], position = value, end
    return fields


def _text(fields: dict[bytes, bytes], name: bytes) -> str:
    return fields.get(name, b"").decode(errors="replace")


def _record(data: bytes, position: int, offset: int = 0) -> _Record:
    """Read the head of a record. `offset` is where `data` starts."""
    size = _length(data, position)
    if not size or size > _MAX_HEAD_BYTES:
        raise DamagedError("its head is damaged")
    if (start := position + 8 + size) > len(data):
        raise _CutOffError("it ends inside its head")
    return _Record(_fields(data[position + 4 : start - 4]), offset + start, offset + start + _length(data, start - 4))


class Ros1File:
    """A ROS 1 bag, which gives every message that is whole."""

    def __init__(self, source: OpenFile) -> None:
        self._source, self._unpacker = source, Unpacker()
        self._end = source.written_size()
        self._chunks: list[int] = []
        self._stated_count = 0
        self._index_at = 0  # Stays 0 until the recorder closes the file.

    def batches(self) -> Iterator[Batch]:
        """Yield the messages in the order of the file."""
        source = self._source
        try:
            header = self._record_at(len(MAGIC))
            self._index_at = header.number(b"index_pos", 8)
            entries = header.number(b"conn_count") + header.number(b"chunk_count")
        except _CutOffError:
            raise DamagedError(f"it is cut off at byte {self._end}, before its first message") from None
        except DamagedError:
            raise DamagedError("its header is damaged") from None
        if b"encryptor" in header.fields:
            raise DamagedError("it is encrypted, which rosbag decrypt undoes")
        has_index = header.end <= self._index_at <= self._end and self._read_index(entries)
        yield from source.batches(self._messages(header.end, has_index))
        if has_index and self._stated_count > source.count:
            source.lose(f"its index counts {counted(self._stated_count)}, and {source.count} were read.")

    def _record_at(self, position: int) -> _Record:
        size = min(_length(self._read(position, position + 4), 0), _MAX_HEAD_BYTES)
        return _record(self._read(position, position + 8 + size), 0, position)

    def _read(self, start: int, end: int) -> bytes:
        if min(end, self._end) - start > MAX_RECORD_BYTES:
            raise DamagedError(TOO_LARGE)
        return self._source.read(start, min(end, self._end) - start)

    def _read_index(self, entries: int) -> bool:
        """Learn the topics and where the chunks are, so that damage costs no more than the chunk that has it."""
        position, chunks = self._index_at, []
        try:
            for _ in range(entries):
                record = self._record_at(position)
                if (position := record.end) > self._end or record.kind not in (_CONNECTION, _CHUNK_INFO):
                    return False
                data = self._read(record.start, record.end)
                if record.kind == _CONNECTION:
                    self._learn(record, data)
                else:
                    chunks.append(record.number(b"chunk_pos", 8))
                    self._stated_count += sum(_length(data, at) for at in range(4, len(data), 8))
        except DamagedError:
            return False
        self._chunks = sorted(chunk for chunk in chunks if chunk < self._index_at)
        return position == self._end or bool(entries)

    def _learn(self, record: _Record, data: bytes) -> None:
        if (number := record.number(b"conn")) not in self._source.topics:
            about = _fields(data)
            name = _text(record.fields, b"topic")
            channel = Channel(name, _text(about, b"type"), _text(about, b"message_definition"), "ros1")
            self._source.topics[number] = self._source.catalogue.number(channel)

    def _messages(self, position: int, has_index: bool) -> Iterator[_Message]:
        source, last = self._source, self._index_at if has_index else self._end
        while position < last and position != self._index_at:
            later = bisect.bisect_right(self._chunks, position)
            next_chunk = self._chunks[later] if later < len(self._chunks) else last
            try:
                record = self._record_at(position)
                if not has_index and (record.end > last or self._is_open_stream(record)):
                    yield from self._last_record(position, record)
                    return
                if record.end > next_chunk:
                    raise DamagedError("it is longer than its place")
            except DamagedError as error:
                skipped = f"the record at byte {position} is damaged, so {next_chunk - position} bytes were skipped."
                is_cut = isinstance(error, _CutOffError) and not has_index
                source.lose(cut_off(self._end, position) if is_cut else skipped)
                if next_chunk == last:
                    return
                position = next_chunk
                continue
            try:
                yield from self._contents(position, record)
            except DamagedError as error:
                kind = "chunk" if record.kind == _CHUNK else "record"
                source.lose(f"the {kind} at byte {position} was skipped, because {error}.")
            position = record.end
        if position != self._index_at:
            source.lose(cut_off(self._end, position))
        elif not has_index:
            source.lose("its index, after the last message, is cut off or damaged. No message is lost.")

    @staticmethod
    def _is_open_stream(record: _Record) -> bool:
        """The recorder writes a chunk's lengths when it ends. If it is not compressed, its records simply follow."""
        is_open = record.kind == _CHUNK and record.start == record.end
        return is_open and _text(record.fields, b"compression") != _UNCOMPRESSED

    def _contents(self, position: int, record: _Record) -> list[_Message]:
        if record.kind == _CHUNK:
            compression, size = _text(record.fields, b"compression"), record.number(b"size")
            return self._walk(self._unpacker.whole(self._read(record.start, record.end), compression, size), False)
        if record.kind in (_MESSAGE, _CONNECTION):
            return self._walk(self._read(position, record.end), False)
        if record.kind not in (_MESSAGE_INDEX, _CHUNK_INFO):
            raise DamagedError("it is of no known kind")
        return []

    def _last_record(self, position: int, record: _Record) -> list[_Message]:
        """Save what can be saved of the record in which the file ends."""
        messages, saved = [], ""
        if record.kind == _CHUNK:
            try:
                data = self._read(record.start, self._end)
                messages = self._walk(self._unpacker.start(data, _text(record.fields, b"compression")), True)
                saved = f" That chunk gave {counted(len(messages))}."
            except DamagedError as error:
                saved = f" That chunk was skipped, because {error}."
        self._source.lose(cut_off(self._end, position) + saved)
        return messages

    def _walk(self, data: bytes, is_cut: bool) -> list[_Message]:
        """Return the messages of a chunk, and learn its topics."""
        messages, position = [], 0
        try:
            while position < len(data):
                head = _USUAL_HEAD.match(data, position)
                if head and (start := head.end()) == position + _USUAL_HEAD_BYTES:
                    connection, seconds, nanoseconds, size = _NUMBERS.unpack(b"".join(head.groups()))
                    record, position = None, start + size
                else:
                    record = _record(data, position)
                    start, position = record.start, record.end
                if position > len(data):
                    raise DamagedError("a record is longer than its chunk")
                if record and record.kind == _CONNECTION:
                    self._learn(record, data[start:position])
                    continue
                if record and record.kind != _MESSAGE:
                    raise DamagedError("it is of no known kind")
                if record:
                    connection, (nanoseconds, seconds) = (
                        record.number(b"conn"),
                        divmod(record.number(b"time", 8), 2**32),
                    )
                messages.append((connection, seconds * NANOSECONDS + nanoseconds, data[start:position]))
        except DamagedError:
            if not is_cut:
                raise DamagedError("the records in it are damaged") from None
        return messages
