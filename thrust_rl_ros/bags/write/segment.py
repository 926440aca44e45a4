"""About a second of recorded messages, as one buffer."""

import io
import struct
import time
from collections.abc import Callable, Iterator
from itertools import islice

import zstandard

_HEADER = struct.Struct("<HqI")  # The topic, the time and the length.
_OPENING = struct.Struct("<qI")  # When the segment began, and the number of messages in its prelude.
BYTES_BETWEEN_PAUSES = 64 * 1024
_MESSAGES_BETWEEN_PAUSES = 100
PAUSE = 1e-3  # The control thread needs the interpreter too, and DDS a core.


class Segment:
    """One thread adds messages, and another may read a `snapshot`, or `pack` it once it is complete."""

    def __init__(self, began: int, prelude: list[tuple[int, bytes]]) -> None:
        """`prelude` is what a bag needs to start here."""
        self.began, self.prelude = began, prelude
        self.length = 0
        self._buffer, self._packed = bytearray(), b""
        self._prelude_size = sum(len(data) for _, data in prelude)

    @property
    def size(self) -> int:
        """In bytes, before packing."""
        return self._prelude_size + self.length

    def add(self, topic: int, stamp: int, data: bytes) -> None:
        """Append a message."""
        self._buffer += _HEADER.pack(topic, stamp, len(data))
        self._buffer += data
        self.length = len(self._buffer)

    def snapshot(self) -> "Segment":
        """Return the messages so far. The buffer only grows, so it is shared: a copy would take milliseconds."""
        snapshot = Segment(self.began, self.prelude)
        snapshot._buffer, snapshot.length = self._buffer, self.length
        return snapshot

    def pack(self, pause: Callable[[], None]) -> None:
        """Compress the messages, a piece between each two calls of `pause`."""
        packed = io.BytesIO()
        with zstandard.ZstdCompressor(1).stream_writer(packed, self.length, closefd=False) as stream:
            for start in range(0, self.length, BYTES_BETWEEN_PAUSES):
                stream.write(self._buffer[start : start + BYTES_BETWEEN_PAUSES])
                stream.flush()
                pause()
        self._packed, self._buffer = packed.getvalue(), bytearray()

    def messages(self) -> Iterator[tuple[int, int, bytes]]:
        """Return the topic, the time and the bytes of each."""
        data = zstandard.decompress(self._packed) if self._packed else self._buffer
        return _messages(data, 0, self.length)

    def opening(self) -> bytes:
        """Return what `parse` needs in front of the messages."""
        prelude = (_HEADER.pack(topic, self.began, len(data)) + data for topic, data in self.prelude)
        return _OPENING.pack(self.began, len(self.prelude)) + b"".join(prelude)

    def since(self, length: int) -> bytearray:
        """Return the messages that were added after it had that length."""
        return self._buffer[length:]

    @classmethod
    def parse(cls, data: bytes) -> "Segment | None":
        """Return the segment of an `opening` and its messages, which may be cut off anywhere."""
        if len(data) < _OPENING.size:
            return None
        began, count = _OPENING.unpack_from(data)
        messages = _messages(data, _OPENING.size, len(data))
        segment = cls(began, [(topic, message) for topic, _, message in islice(messages, count)])
        for message in messages:
            segment.add(*message)
        return segment


def paced(segment: Segment, is_hurried: Callable[[], bool] = bool) -> Iterator[tuple[int, int, bytes]]:
    """Yield a segment's messages, with pauses in between unless it `is_hurried`."""
    for count, message in enumerate(segment.messages(), 1):
        yield message
        if count % _MESSAGES_BETWEEN_PAUSES == 0 and not is_hurried():
            time.sleep(PAUSE)


def _messages(data: bytes | bytearray, offset: int, end: int) -> Iterator[tuple[int, int, bytes]]:
    while offset + _HEADER.size <= end:
        topic, stamp, length = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        if offset <= end:
            yield topic, stamp, bytes(data[offset - length : offset])
