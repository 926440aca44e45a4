"""Finds the rows of a damaged rosbag2 database in its pages.

SQLite reaches a row only through the pages above it, which are often written later, and so are lost with the end of a
file. Python's sqlite3 has no access to its recovery tool. A row's table is known here by the types of its values.
"""

import struct
from collections.abc import Iterator
from typing import Any

from thrust_rl_ros.bags.read.batches import MAX_RECORD_BYTES, MAX_TOPICS, DamagedError, OpenFile

_TABLE_LEAF = b"\x0d"
_LEAF_HEAD_BYTES = 8
_HEADER = struct.Struct(">16xH2xB3xIII56xI4x")
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # By the code of a value's type.
_ZERO, _ONE, _FIRST_BLOB = 8, 9, 12
_MAX_RECORD_HEAD_BYTES = 64
_DEFINITION_ENCODINGS = (b"ros2msg", b"ros2idl", b"unknown", b"")


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Return a number of up to nine bytes, and where it ends."""
    value = 0
    for at in range(position, position + 8):
        value = value << 7 | (byte := data[at]) & 127
        if byte < 128:
            return value, at + 1
    return value << 8 | data[position + 8], position + 9


def _values(record: bytes) -> list[Any]:
    """Return the integers and bytes of a row, after its id. Anything that rosbag2 does not write is a ValueError."""
    start, position = _varint(record, 0)
    if start > _MAX_RECORD_HEAD_BYTES or record[position]:
        raise ValueError
    values: list[Any] = []
    position, head_end = position + 1, start
    while position < head_end:
        code, position = _varint(record, position)
        if code >= _FIRST_BLOB:
            values.append(record[start : (start := start + (code - _FIRST_BLOB) // 2)])
        elif code in _INTEGER_BYTES:
            values.append(int.from_bytes(record[start : (start := start + _INTEGER_BYTES[code])], "big", signed=True))
        else:
            values.append((_ZERO, _ONE).index(code))
    if start != len(record):
        raise ValueError
    return values


def _is_message(values: list[Any]) -> bool:
    return list(map(type, values)) == [int, int, bytes]


class Pages:
    """The pages of a database, which count from 1."""

    def __init__(self, source: OpenFile) -> None:
        self._source, self.end = source, source.written_size()
        if source.size < _HEADER.size:
            raise DamagedError(f"it is cut off at byte {source.size}, before its first message")
        size, reserved, changes, count, self._first_free, counted_at = _HEADER.unpack(source.read(0, _HEADER.size))
        self._size = 65536 if size == 1 else size
        if self._size < 512 or self._size & (self._size - 1):
            raise DamagedError("its header is damaged")
        self._usable = self._size - reserved
        self.stated_size = count * self._size if count and changes == counted_at else source.size
        self.last_id = 0
        self._message_pages: list[tuple[int, int]] = []

    def survey(self) -> tuple[list[list[Any]], list[tuple[Any, Any]]]:
        """Find the pages of messages. Return each topic's id, name, type and encoding, and each type's definition."""
        topics: list[list[Any]] = []
        definitions, free = [], self._free_pages()
        for number in range(2, self.end // self._size + 2):
            for row_id, values in self._rows(number) if number not in free else ():
                if _is_message(values):
                    self._message_pages.append((row_id, number))
                    break
                if len(values) < 2 or not all(isinstance(value, bytes) for value in values):
                    continue
                if len(values) == 4 and values[1] in _DEFINITION_ENCODINGS:
                    definitions.append((values[0], values[2]))
                elif len(topics) <= MAX_TOPICS:
                    topics.append([row_id, *values, b""][:4])
        return sorted(topics), definitions

    def messages(self, after: int | None) -> Iterator[tuple[int, int, bytes]]:
        """Yield the topic, time and payload of each whole message with a higher id than `after`."""
        recent: set[int] = set()  # A row that was being moved is on two pages.
        for first_id, number in sorted(self._message_pages):
            recent = {row_id for row_id in recent if row_id >= first_id} if len(recent) < 65536 else set()
            for row_id, values in self._rows(number):
                if _is_message(values) and row_id not in recent:
                    recent.add(row_id)
                    self.last_id = row_id
                    if after is None or row_id > after:
                        yield values[0], values[1], values[2]

    def _page(self, number: int) -> bytes:
        start = (number - 1) * self._size
        return self._source.read(start, min(self._usable, self.end - start))

    def _free_pages(self) -> set[int]:
        """Return the pages that may still hold deleted rows."""
        free: set[int] = set()
        lists: set[int] = set()
        number = self._first_free
        while number not in lists and len(page := self._page(number)) == self._usable:
            lists.add(number)
            number, count, *listed = struct.unpack_from(f">{self._usable // 4}I", page)
            free.update(listed[:count] if count <= len(listed) else ())
        return free

    def _rows(self, number: int) -> Iterator[tuple[int, list[Any]]]:
        page = self._page(number)
        count = int.from_bytes(page[3:5], "big")
        if not page.startswith(_TABLE_LEAF) or _LEAF_HEAD_BYTES + 2 * count > len(page):
            return
        for position in struct.unpack_from(f">{count}H", page, _LEAF_HEAD_BYTES):
            try:
                size, position = _varint(page, position)
                row_id, position = _varint(page, position)
                yield row_id, _values(self._record(page, position, size))
            except (IndexError, ValueError):
                continue

    def _record(self, page: bytes, start: int, size: int) -> bytes:
        """Return a row's bytes, of which a long one has the rest on a chain of pages."""
        most = self._usable - 35  # This and the next numbers are those of SQLite's file format.
        if size <= most:
            record = page[start : start + size]
        elif size <= min(MAX_RECORD_BYTES, self.end):
            least = (self._usable - 12) * 32 // 255 - 23
            local = least + (size - least) % (self._usable - 4)
            local = local if local <= most else least
            parts, link = [page[start : start + local]], page[start + local : start + local + 4]
            visited: set[bytes] = set()
            for left in range(size - local, 0, 4 - self._usable):
                if len(link) < 4 or link in visited:
                    raise ValueError
                visited.add(link)
                page = self._page(int.from_bytes(link, "big"))
                parts.append(page[4 : 4 + left])
                link = page[:4]
            record = b"".join(parts)
        else:
            raise ValueError
        if len(record) != size:
            raise ValueError
        return record
