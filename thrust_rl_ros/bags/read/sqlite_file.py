"""Reads a rosbag2 database, which SQLite is never allowed to change or to put side files beside."""

import shutil
import sqlite3
from array import array
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bags.read.batches import (
    BATCH_BYTES,
    MAX_RECORD_BYTES,
    MAX_TOPICS,
    Batch,
    Channel,
    DamagedError,
    OpenFile,
    counted,
)
from thrust_rl_ros.bags.read.compression import TOO_LARGE
from thrust_rl_ros.bags.read.sqlite_pages import Pages
from thrust_rl_ros.utils.errors import listed, one_line

MAGIC = b"SQLite format 3\0"

_LOG_HEAD_BYTES, _FRAME_HEAD_BYTES = 32, 24
_ROW_BYTES = 128  # About what Python needs for a row without its data.
# SQLite does not check a value's type, and may quote damaged text in its error.
_DAMAGE = (sqlite3.DatabaseError, TypeError, UnicodeDecodeError, MemoryError)


def log_of(path: Path) -> Path | None:
    """Return the write-ahead log of a database, if it may hold rows."""
    logs = [each.with_name(f"{each.name}-wal") for each in (path, path.resolve())]
    with path.open("rb") as stream:
        is_database = stream.read(len(MAGIC)) == MAGIC
    return next((log for log in logs if is_database and log.is_file() and log.stat().st_size), None)


def merge_log(copy: Path, log: Path) -> list[str]:
    """Move the rows of a log into our own copy of its database, and return what was lost."""
    with Path(shutil.copyfile(log, f"{copy}-wal")).open("rb") as stream:
        try:
            with closing(sqlite3.connect(copy)) as database:
                database.execute("PRAGMA writable_schema = ON")  # Or a file that is cut off is refused.
                database.execute("PRAGMA synchronous = OFF")
                _, frames, _ = database.execute("PRAGMA wal_checkpoint").fetchone()
        except _DAMAGE as error:
            return [f"the rows in its -wal file are lost, because SQLite cannot read them ({one_line(error)})."]
        head = stream.read(_LOG_HEAD_BYTES)
        stream.seek(_LOG_HEAD_BYTES + max(frames, 0) * (_FRAME_HEAD_BYTES + int.from_bytes(head[8:12], "big")))
        rest = stream.read(16)
    # A log is used again from its start, so frames with an earlier salt are left over and no loss.
    if rest and (frames <= 0 or len(rest) < 16 or rest[8:] in (head[16:24], bytes(8))):
        return ["its -wal file is cut off or damaged. Whatever was recorded after its last whole commit is lost."]
    return []


class SqliteFile:
    """A rosbag2 sqlite3 file. Rows that SQLite cannot give are searched for in the file's pages."""

    def __init__(self, source: OpenFile, path: Path) -> None:
        self._source, self._path = source, path
        self._last_id: int | None = None

    def batches(self) -> Iterator[Batch]:
        """Yield the messages in the order of their ids."""
        pages = Pages(self._source)
        if pages.stated_size > self._source.size:
            problem = f"it is cut off at byte {self._source.size}"
        elif pages.stated_size < self._source.size:
            problem = "it was not closed"
        else:
            try:
                yield from self._query(is_suspect=pages.end < pages.stated_size)
            except _DAMAGE as error:
                problem = f"it is damaged ({one_line(error)})"
            else:
                return
        yield from self._salvage(pages, problem)

    def _query(self, is_suspect: bool) -> Iterator[Batch]:
        with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?immutable=1", uri=True)) as database:
            database.text_factory = bytes
            # Zeros at the end may be a message's own, or pages that never reached the disk.
            if is_suspect and not _is_sound(database):
                raise sqlite3.DatabaseError("its end was never written")
            self._read_topics(database)
            highest_id = _highest_id(database)
            needs = self._source.catalogue.needs_payloads
            needed = ",".join(str(number) for number, topic in self._source.topics.items() if needs[topic])
            # Neither function loads a blob, so images that nobody asked for stay on the disk. A row is skipped
            # whether or not it is needed, since a later pass must find the same rows.
            rows = database.execute(
                f"SELECT rowid, topic_id, timestamp, CASE WHEN typeof(data) != 'blob' OR length(data) > "
                f"{MAX_RECORD_BYTES} THEN NULL WHEN topic_id IN ({needed}) THEN data ELSE x'' END "
                "FROM messages ORDER BY rowid"
            )
            while batch := self._next_batch(rows):
                self._source.share_read = min(self._source.count / highest_id, 1.0)
                yield batch
            # SQLite passes over some damage without a word. That shows in the ids, as deleted rows also do, or in
            # this count, which comes from the index of times.
            (indexed,) = database.execute("SELECT count(*) FROM messages").fetchone()
            if not self._source.count == indexed == (self._last_id or 0) and not _is_sound(database):
                self._source.lose("it is damaged, and some of its messages are missing or may be wrong.")

    def _next_batch(self, cursor: sqlite3.Cursor) -> Batch | None:
        cells: list[Any] = []  # Flat, because rows that are kept as tuples keep the garbage collector busy.
        size = 0
        for row in cursor:  # One at a time, since any row may be a large one.
            if row[3] is None:
                self._source.lose(f"message {row[0]} was skipped, because it has no data or {TOO_LARGE}.")
                continue
            cells += row
            if (size := size + len(row[3]) + _ROW_BYTES) >= BATCH_BYTES:
                break
        if not cells:
            return None
        ids, topics, times = (np.asarray(array("q", cells[column::4])) for column in range(3))
        if (ids[1:] <= ids[:-1]).any() or (self._last_id is not None and ids[0] <= self._last_id):
            raise sqlite3.DatabaseError("its rows are out of order")
        batch = self._source.joined(cells[3::4], times, topics)
        self._last_id = int(ids[-1])
        return batch

    def _read_topics(self, database: sqlite3.Connection) -> None:
        tables = [_text(name) for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if not {"topics", "messages"} <= set(tables):
            raise DamagedError(f"it is a database without topics and messages (it has {listed(tables) or 'no table'})")
        most = f"LIMIT {MAX_TOPICS + 1}"
        definitions = []
        if "message_definitions" in tables:
            query = f"SELECT topic_type, encoded_message_definition FROM message_definitions {most}"
            definitions = database.execute(query).fetchall()
        # The first releases have no serialization_format.
        cursor = database.execute(f"SELECT * FROM topics {most}")
        columns = [column[0] for column in cursor.description]
        rows = [dict(zip(columns, row, strict=True)) for row in cursor]
        topics = [[row.get(key) for key in ("id", "name", "type", "serialization_format")] for row in rows]
        if not all(isinstance(number, int) and name for number, name, _, _ in topics):
            raise sqlite3.DatabaseError("a topic has no id or no name")
        self._learn(topics, definitions)

    def _learn(self, topics: list[list[Any]], definitions: list[tuple[Any, Any]]) -> None:
        texts = {_text(message_type): _text(text) for message_type, text in definitions}
        for number, name, message_type, encoding in topics:
            if number not in self._source.topics:
                kind = _text(message_type)
                channel = Channel(_text(name), kind, texts.get(kind, ""), _text(encoding) or "cdr")
                self._source.topics[number] = self._source.catalogue.number(channel)

    def _salvage(self, pages: Pages, problem: str) -> Iterator[Batch]:
        self._learn(*pages.survey())
        if not self._source.topics:
            raise DamagedError(f"{problem}, and its list of topics is lost")
        yield from self._source.batches(pages.messages(after=self._last_id))
        missing = pages.last_id - self._source.count
        self._source.lose(
            f"{problem}, so its pages were searched, and gave {counted(self._source.count)}. "
            + f"By their ids, {missing} before the last of them are missing. " * (missing > 0)
            + "Whatever was recorded after them is lost."
        )


def _highest_id(database: sqlite3.Connection) -> int:
    """It is only for showing progress, so damage at the table's end must not cost the rows before it."""
    try:
        return max(int(database.execute("SELECT max(rowid) FROM messages").fetchone()[0]), 1)
    except _DAMAGE:
        return 1


def _is_sound(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA quick_check(1)").fetchone() == (b"ok",))


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""
