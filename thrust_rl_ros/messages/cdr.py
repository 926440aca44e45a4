"""The parts of CDR, the wire format of ROS 2, that sensor messages use."""

import struct
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.utils.types import Array

NANOSECONDS = 1_000_000_000
_LAST_STAMP = 2**31 * NANOSECONDS - 1
MAX_MESSAGE_BYTES = 1024 * 1024

_PREAMBLE = 4  # Alignment counts from the end of these bytes, which give the byte order.
_BYTE_ORDERS = {b"\x00\x00": ">", b"\x00\x01": "<"}
_STAMPS = {order: struct.Struct(order + "iI") for order in "<>"}


class MalformedMessageError(ValueError):
    """The bytes are not a message of the expected type."""


class Reader:
    """A cursor that walks a CDR message from the front. Padding and trailing bytes hold garbage, and are never read."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_MESSAGE_BYTES:
            raise MalformedMessageError(f"it is longer than the limit of {MAX_MESSAGE_BYTES} bytes")
        if data[:2] not in _BYTE_ORDERS:
            raise MalformedMessageError(f"it starts with 0x{data[:2].hex()}, which is not plain CDR")
        self._data = data
        self.order = _BYTE_ORDERS[data[:2]]
        self.offset = _PREAMBLE
        self.structure = [slice(0, 2)]  # The bytes that have decided where things are.

    def skip(self, size: int, alignment: int, field: str) -> int:
        """Pass over `size` bytes and return where they start."""
        start = self.offset + (_PREAMBLE - self.offset) % alignment if size else self.offset
        if start + size > len(self._data):
            raise MalformedMessageError(f"it ends inside '{field}', after {len(self._data)} bytes")
        self.offset = start + size
        return start

    def length(self, field: str) -> int:
        """Read the length of a string or a sequence."""
        start = self.skip(4, 4, field)
        self.structure.append(slice(start, self.offset))
        return int(struct.unpack_from(self.order + "I", self._data, start)[0])

    def string(self, field: str) -> str:
        """Read a string."""
        start = self.skip(self.length(field), 1, field)
        self.structure.append(slice(start, self.offset))
        return self._data[start : self.offset].removesuffix(b"\0").decode(errors="replace")

    def header(self) -> None:
        """Pass over a std_msgs/Header."""
        self.skip(8, 4, "header.stamp")
        self.string("header.frame_id")

    def doubles(self, count: int, field: str) -> int:
        """Pass over float64 values and return where they start."""
        return self.skip(8 * count, 8, field)


class Shape:
    """The layout that a Reader found, by which further messages of the same form are recognised."""

    def __init__(self, data: bytes, reader: Reader) -> None:
        mask = bytearray(reader.structure[-1].stop)
        for part in reader.structure:
            mask[part] = b"\xff" * (part.stop - part.start)
        self._length = reader.offset
        self._prefix = len(mask)
        self._mask = int.from_bytes(mask, "little")
        self._expected = int.from_bytes(data[: self._prefix], "little") & self._mask

    def fits(self, data: bytes) -> bool:
        """Return whether `data` has the same strings and lengths, and is complete."""
        return (
            len(data) >= self._length and int.from_bytes(data[: self._prefix], "little") & self._mask == self._expected
        )


def stamp_of(data: bytes) -> int:
    """Return the stamp, in nanoseconds, of a message that starts with a header and is known to be whole."""
    seconds, nanoseconds = _STAMPS["<" if data[1] else ">"].unpack_from(data, _PREAMBLE)
    # With a second or more of nanoseconds, a stamp can exceed what a message that repeats it can hold.
    return min(int(seconds * NANOSECONDS + nanoseconds), _LAST_STAMP)


class Template:
    """A message that is laid out once, after which only its numbers change."""

    def __init__(self) -> None:
        self._data = bytearray(b"\x00\x01\x00\x00")

    def integer(self, value: int) -> None:
        """Append a uint32."""
        self._align(4)
        self._data += struct.pack("<I", value)

    def byte(self, value: int) -> None:
        """Append a byte."""
        self._data.append(value)

    def string(self, text: str) -> None:
        """Append a string."""
        encoded = text.replace("\0", "?").encode(errors="replace") + b"\0"
        self.integer(len(encoded))
        self._data += encoded

    def header(self, frame_id: str = "") -> None:
        """Append a std_msgs/Header."""
        self._data += bytes(8)
        self.string(frame_id)

    def doubles(self, count: int) -> tuple[int, int]:
        """Append `count` zeros, and return their place for `views`."""
        if count:
            self._align(8)
        self._data += bytes(8 * count)
        return len(self._data) - 8 * count, count

    def sequence(self, count: int) -> tuple[int, int]:
        """Append a float64[] of zeros, and return its place for `views`."""
        self.integer(count)
        return self.doubles(count)

    def views(self, places: Sequence[tuple[int, int]]) -> list[Array]:
        """Return arrays that write into the message. Nothing can be appended afterwards."""
        return [np.frombuffer(self._data, "<f8", count, start) for start, count in places]

    def finish(self, stamp: int | None = None) -> bytes:
        """Return the message as it now stands; `stamp` is in nanoseconds."""
        if stamp is not None:
            _STAMPS["<"].pack_into(self._data, _PREAMBLE, *divmod(stamp, NANOSECONDS))
        return bytes(self._data)

    def _align(self, alignment: int) -> None:
        self._data += bytes((_PREAMBLE - len(self._data)) % alignment)
