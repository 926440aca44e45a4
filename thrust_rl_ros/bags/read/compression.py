"""Unpacks chunks, messages and files, never past a limit."""

import bz2
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import zstandard

from thrust_rl_ros.bags.read.batches import BATCH_BYTES, MAX_RECORD_BYTES, DamagedError, OpenFile
from thrust_rl_ros.messages.bulk import gather
from thrust_rl_ros.utils.errors import InputError, explaining_missing_extras, one_line
from thrust_rl_ros.utils.files import MIB
from thrust_rl_ros.utils.types import Array

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_FILE_RATIO = 1000
FREELY_UNPACKED_BYTES = 64 * MIB
TOO_LARGE = f"it is larger than the limit of {MAX_RECORD_BYTES // MIB} MiB"

_ZSTD_BLOCK_BYTES = 128 * 1024
_STEP_BYTES = 2 * MIB
_KEPT_UNMEASURED_BYTES = 16 * MIB


class Unpacker:
    """A decompressor for chunks or messages, one after another."""

    def __init__(self) -> None:
        self._zstd = zstandard.ZstdDecompressor()

    def whole(self, data: bytes, compression: str, size: int) -> bytes:
        """Return the `size` bytes that `data` must unpack to."""
        if size > MAX_RECORD_BYTES:
            raise DamagedError(TOO_LARGE)
        unpacked = self._within(size, data, compression, min(size + 1, _STEP_BYTES), must_end=True)
        if unpacked is None or len(unpacked) != size:
            raise DamagedError("it does not unpack to the size that it states")
        return unpacked

    def start(self, data: bytes, compression: str, step: int = _STEP_BYTES) -> bytes:
        """Return what the start of a stream unpacks to, which is its whole blocks."""
        if (unpacked := self._within(MAX_RECORD_BYTES, data, compression, step, must_end=False)) is None:
            raise DamagedError(TOO_LARGE)
        return unpacked

    def message(self, data: bytes) -> bytes:
        """Return a message that was compressed by itself."""
        try:
            size = zstandard.frame_content_size(data)
        except zstandard.ZstdError as error:
            raise DamagedError(one_line(error)) from None
        return self.start(data, "zstd", 65536) if size < 0 else self.whole(data, "zstd", size)

    def _within(self, limit: int, data: bytes, compression: str, step: int, must_end: bool) -> bytes | None:
        """Return None if it unpacks past the limit. Anything large is measured first, and kept on a second pass."""
        pieces, total = [], 0
        for piece in self._pieces(data, compression, step, must_end):
            if (total := total + len(piece)) > limit:
                return None
            if total <= _KEPT_UNMEASURED_BYTES:
                pieces.append(piece)
        is_kept = total <= _KEPT_UNMEASURED_BYTES
        return b"".join(pieces if is_kept else self._pieces(data, compression, step, must_end))

    def _pieces(self, data: bytes, compression: str, step: int, must_end: bool) -> Iterator[bytes]:
        try:
            if compression in ("", "none"):
                yield data
            elif compression == "zstd":
                reader = self._zstd.stream_reader(data, read_across_frames=True)
                while piece := reader.read(step):
                    yield piece
            else:
                stream = _stream(compression)
                while not stream.eof and (piece := stream.decompress(data, step)):
                    data = b""
                    yield piece
                if must_end and not stream.eof:
                    raise DamagedError("it cannot be unpacked to its end")
        except (zstandard.ZstdError, OSError, RuntimeError) as error:  # The last two are bz2's and lz4's.
            raise DamagedError(f"it cannot be unpacked ({one_line(error)})") from None


def _stream(compression: str) -> Any:
    if compression == "bz2":
        return bz2.BZ2Decompressor()
    if compression != "lz4":
        raise DamagedError(f"its compression, {compression[:20]!r}, is unknown")
    with explaining_missing_extras():
        import lz4.frame  # type: ignore[import-untyped]
    return lz4.frame.LZ4FrameDecompressor()


class Unpacked(NamedTuple):
    """Messages, each `data[start:end]`. Those that could not be unpacked are empty."""

    data: bytes
    starts: Array
    ends: Array
    failures: int


def unpacked_messages(data: bytes, starts: Array, ends: Array, encoding: str) -> Iterator[Unpacked]:
    """Undo rosbag2's compression of single messages, if they have it. CDR never starts as zstd does."""
    magic = int.from_bytes(ZSTD_MAGIC, "little")
    if encoding != "cdr" or not (gather(data, starts[ends - starts >= 4], "<u4") == magic).any():
        yield Unpacked(data, starts, ends, 0)
        return
    unpacker = Unpacker()
    payloads, bounds, failures = [], [0], 0
    for done, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True), 1):
        payload = data[start:end]
        try:
            payloads.append(unpacker.message(payload) if payload.startswith(ZSTD_MAGIC) else payload)
        except DamagedError:
            payloads.append(b"")
            failures += 1
        bounds.append(bounds[-1] + len(payloads[-1]))
        if bounds[-1] >= BATCH_BYTES or done == len(starts):
            yield Unpacked(b"".join(payloads), np.array(bounds[:-1]), np.array(bounds[1:]), failures)
            payloads, bounds, failures = [], [0], 0


def unpacked_start(stream: IO[bytes], size: int) -> bytes:
    """Return the first bytes of what a .zstd file holds, or none for any other file."""
    stream.seek(0)
    try:
        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True, closefd=False).read(size)
    except zstandard.ZstdError:
        return b""


class _Written:
    """A file without the zeros that a loss of power left at its end."""

    def __init__(self, source: OpenFile) -> None:
        self._source, self._position, self._end = source, 0, source.written_size()

    def read(self, size: int) -> bytes:
        data = self._source.read(self._position, min(size, self._end - self._position))
        self._position += len(data)
        return data


def unpack_file(source: OpenFile, target: IO[bytes]) -> list[str]:
    """Write out a .zstd file, and return what was lost. One that is cut off gives its whole blocks, and no loss: the
    format within finds such a cut.
    """
    limit = max(FREELY_UNPACKED_BYTES, MAX_FILE_RATIO * source.size)
    written: Any = _Written(source)
    reader = zstandard.ZstdDecompressor().stream_reader(written, read_across_frames=True)
    try:
        while piece := reader.read(_ZSTD_BLOCK_BYTES):
            if target.tell() + len(piece) > limit:
                raise InputError(
                    f"it unpacks to more than {MAX_FILE_RATIO} times its size. If you trust it, unpack it with zstd -d."
                )
            target.write(piece)
    except zstandard.ZstdError as error:
        if not target.tell():
            raise DamagedError(f"it cannot be unpacked ({one_line(error)})") from None
        return [f"it cannot be unpacked past byte {target.tell()} ({one_line(error)}). Earlier values may be wrong."]
    return []
