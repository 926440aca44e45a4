"""Walks the records of an MCAP file from the front, so that it needs neither an index nor an end."""

import bisect
import struct
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.read.batches import (
    BATCH_BYTES,
    MAX_RECORD_BYTES,
    Batch,
    Channel,
    DamagedError,
    OpenFile,
    counted,
    cut_off,
)
from thrust_rl_ros.bags.read.compression import TOO_LARGE, Unpacker
from thrust_rl_ros.bags.write.writer import METADATA_NAME
from thrust_rl_ros.messages.bulk import gather
from thrust_rl_ros.utils.types import Array

MAGIC = b"\x89MCAP0\r\n"

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_CHUNK_INDEX, _STATISTICS, _METADATA, _DATA_END = 8, 11, 12, 15
_FIRST_PRIVATE = 0x80
_PREFIX = struct.Struct("<BQ")  # A record's opcode and length.
_MESSAGE_HEAD = np.dtype(
    [("opcode", "u1"), ("length", "<i8"), ("channel", "<u2"), ("sequence", "<u4"), ("time", "<i8"), ("sent", "<i8")]
)
_FOOTER_RECORD = struct.Struct("<BQQQI")
_CHUNK_HEAD_BYTES = 256
_LOOSE_BYTES = 256 * 1024  # How much is read at once of messages outside chunks.


class _Fields:
    """A cursor over the fields of a record."""

    def __init__(self, data: bytes) -> None:
        self._data, self.offset = data, 0

    def take(self, size: int) -> bytes:
        if self.offset + size > len(self._data):
            raise DamagedError("a field is longer than its record")
        self.offset += size
        return self._data[self.offset - size : self.offset]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def text(self) -> str:
        return self.take(self.integer(4)).decode(errors="replace")


class _Walk(NamedTuple):
    messages: Array  # Where each message's record starts.
    others: list[tuple[int, bytes]]
    end: int


def _walk(data: bytes, opcodes: tuple[int, ...] = (_SCHEMA, _CHANNEL)) -> _Walk:
    """Pass over whole messages and records of these kinds, and stop at anything else."""
    messages, others = array("q"), []
    prefix, add = _PREFIX.unpack_from, messages.append
    position, size = 0, len(data)
    while position + 9 <= size:  # This loop runs once for each message, hence the plain numbers.
        opcode, length = prefix(data, position)
        end = position + 9 + length
        if end > size:
            break
        if opcode == 5 and length >= 22:
            add(position)
        elif opcode in opcodes:
            others.append((opcode, data[position + 9 : end]))
        elif opcode < _FIRST_PRIVATE:
            break
        position = end
    return _Walk(np.asarray(messages), others, position)


class McapFile:
    """An MCAP file, which gives every message that is whole and, where it has checksums, unharmed."""

    def __init__(self, source: OpenFile) -> None:
        self._source, self._unpacker = source, Unpacker()
        self._schemas: dict[int, tuple[str, str]] = {}
        self._chunks: list[int] = []
        self._stated_count = 0
        self._end = source.written_size()
        self._is_closed = source.size > 2 * len(MAGIC) and source.read(self._end - len(MAGIC), len(MAGIC)) == MAGIC

    def batches(self) -> Iterator[Batch]:
        """Yield the messages in the order of the file."""
        if self._is_closed:
            self._read_summary()
        blocks, starts, size = [], [], 0
        for data, messages in self._blocks():
            blocks.append(data)
            starts.append(messages + size)
            if (size := size + len(data)) >= BATCH_BYTES:
                yield self._batch(blocks, starts)
                blocks, starts, size = [], [], 0
        if blocks:
            yield self._batch(blocks, starts)
        if self._stated_count > self._source.count:
            self._source.lose(f"its index counts {counted(self._stated_count)}, and {self._source.count} were read.")

    def _batch(self, blocks: list[bytes], starts: list[Array]) -> Batch:
        data, records = b"".join(blocks), np.concatenate(starts)
        heads = gather(data, records, _MESSAGE_HEAD)[:, 0]
        ends = records + _PREFIX.size + heads["length"]
        return self._source.batch(data, records + _MESSAGE_HEAD.itemsize, ends, heads["time"], heads["channel"])

    def _read_summary(self) -> None:
        """Learn the channels and where the chunks are, so that damage costs no more than the chunk that has it."""
        footer_at = self._end - len(MAGIC) - _FOOTER_RECORD.size
        footer = self._source.read(footer_at, _FOOTER_RECORD.size)
        opcode, _, start, _, checksum = _FOOTER_RECORD.unpack(footer or bytes(_FOOTER_RECORD.size))
        if opcode != _FOOTER or not 0 < footer_at - start <= MAX_RECORD_BYTES or not start:
            return
        summary = self._source.read(start, footer_at - start)
        try:
            if checksum and zlib.crc32(footer[:-4], zlib.crc32(summary)) != checksum:
                raise DamagedError("its checksum is wrong")
            records = _walk(summary, (_SCHEMA, _CHANNEL, *range(_CHUNK_INDEX, _DATA_END))).others
            self._learn(sorted(records, key=lambda record: record[0]))
        except DamagedError as error:
            self._source.lose(f"its index was not used, because {error}.")
        self._chunks.sort()

    def _learn(self, records: list[tuple[int, bytes]]) -> None:
        for opcode, record in records:
            fields = _Fields(record)
            if opcode == _SCHEMA:
                number, name, _, definition = fields.integer(2), fields.text(), fields.text(), fields.text()
                self._schemas.setdefault(number, (name, definition))
            elif opcode == _CHANNEL:
                number, schema, topic, encoding = fields.integer(2), fields.integer(2), fields.text(), fields.text()
                if number not in self._source.topics and (not schema or schema in self._schemas):
                    channel = Channel(topic, *self._schemas.get(schema, ("", "")), encoding or "cdr")
                    self._source.topics[number] = self._source.catalogue.number(channel)
            elif opcode == _CHUNK_INDEX:
                fields.take(16)
                self._chunks.append(fields.integer(8))
            elif opcode == _STATISTICS:
                self._stated_count = fields.integer(8)
            elif opcode == _METADATA and fields.text() == METADATA_NAME:
                facts, end = {}, fields.integer(4) + fields.offset
                while fields.offset < end:
                    key = fields.text()
                    facts[key] = fields.text()
                self._source.catalogue.facts = facts | self._source.catalogue.facts

    def _blocks(self) -> Iterator[tuple[bytes, Array]]:
        source, position = self._source, len(MAGIC)
        while position < self._end and len(prefix := source.read(position, _PREFIX.size)) == _PREFIX.size:
            opcode, length = _PREFIX.unpack(prefix)
            end = position + _PREFIX.size + length
            later = bisect.bisect_right(self._chunks, position)
            next_chunk = self._chunks[later] if later < len(self._chunks) else self._end
            if (opcode, length) in ((_DATA_END, 4), (_FOOTER, 20)) and next_chunk == self._end:
                if not self._is_closed:
                    source.lose("it is cut off in its index, after the last message. No message is lost.")
                return
            if end > self._end and not self._is_closed:
                yield from self._last_record(opcode, position, end)
                return
            if end > next_chunk or not opcode or _DATA_END < opcode < _FIRST_PRIVATE:
                source.lose(f"the record at byte {position} is damaged, so {next_chunk - position} bytes were skipped.")
                if next_chunk == self._end:
                    return
                position = next_chunk
                continue
            try:
                if opcode == _CHUNK:
                    yield self._chunk(position, end, is_cut=False)
                elif opcode in (_MESSAGE, _SCHEMA, _CHANNEL):
                    data = self._read(position, max(end, min(position + _LOOSE_BYTES, next_chunk)))
                    if not (walk := _walk(data)).end:
                        raise DamagedError("it is too short")
                    end = position + walk.end
                    for record in walk.others:
                        with suppress(DamagedError):  # Its messages are then reported as those of an unknown topic.
                            self._learn([record])
                    yield data[: walk.end], walk.messages
                elif opcode == _METADATA:
                    self._learn([(opcode, self._read(position + _PREFIX.size, end))])
            except DamagedError as error:
                kind = "chunk" if opcode == _CHUNK else "record"
                source.lose(f"the {kind} at byte {position} was skipped, because {error}.")
            position = end
        if self._is_closed:
            source.lose("its records do not lead to its end, so messages may be missing.")
        else:
            source.lose(cut_off(self._end, position))

    def _last_record(self, opcode: int, position: int, end: int) -> Iterator[tuple[bytes, Array]]:
        """Save what can be saved of the record in which the file ends."""
        saved = ""
        # The zeros at the end may be the chunk's own, which only its checksum can tell.
        for is_cut in (False, True) if opcode == _CHUNK else ():
            try:
                data, messages = self._chunk(position, end, is_cut)
            except DamagedError as error:
                saved = f" That chunk was skipped, because {error}."
                continue
            saved = f" That chunk gave {counted(len(messages))}{', with no checksum to check' * is_cut}."
            yield data, messages
            break
        self._source.lose(cut_off(self._end, position) + saved)

    def _chunk(self, position: int, end: int, is_cut: bool) -> tuple[bytes, Array]:
        fields = _Fields(self._source.read(position, _CHUNK_HEAD_BYTES))
        fields.take(_PREFIX.size + 16)
        size, checksum, compression, stored = fields.integer(8), fields.integer(4), fields.text(), fields.integer(8)
        start = position + fields.offset
        if is_cut:
            data = self._unpacker.start(self._read(start, min(start + stored, self._end)), compression)
        else:
            if start + stored > min(end, self._source.size if checksum else self._end):
                raise DamagedError("its data is longer than its record")
            data = self._unpacker.whole(self._read(start, start + stored), compression, size)
        if checksum and len(data) == size and zlib.crc32(data) != checksum:
            raise DamagedError("its checksum is wrong")
        walk = _walk(data)
        if walk.end != len(data) and not is_cut:
            raise DamagedError("the records in it are damaged")
        self._learn(walk.others)
        return data, walk.messages

    def _read(self, start: int, end: int) -> bytes:
        if end - start > MAX_RECORD_BYTES:
            raise DamagedError(TOO_LARGE)
        return self._source.read(start, end - start)
