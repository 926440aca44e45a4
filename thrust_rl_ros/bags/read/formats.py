"""Tells the storage formats apart by their first bytes, and reads a file of any of them."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from thrust_rl_ros.bags.read import mcap_file, ros1_file, sqlite_file
from thrust_rl_ros.bags.read.batches import Batch, Catalogue, OpenFile
from thrust_rl_ros.bags.read.compression import unpack_file, unpacked_start
from thrust_rl_ros.bags.read.contents import BagFile
from thrust_rl_ros.utils.errors import InputError

_MAGIC = {"mcap": mcap_file.MAGIC, "sqlite3": sqlite_file.MAGIC, "ros1": ros1_file.MAGIC}
_MAGIC_BYTES = max(map(len, _MAGIC.values()))


def storage_of(path: Path) -> str | None:
    """Return the format of a bag file, also of one inside zstd, or None for any other file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return _storage(stream.read(_MAGIC_BYTES)) or _storage(unpacked_start(stream, _MAGIC_BYTES))


def _storage(start: bytes) -> str | None:
    return next((storage for storage, magic in _MAGIC.items() if start.startswith(magic)), None)


def read_file(
    path: Path, catalogue: Catalogue, take: Callable[[Batch], None], report: Callable[[float], None]
) -> tuple[BagFile, list[str]]:
    """Hand every message to `take`, and return what was lost. DamagedError means that the file gave nothing.

    `report` gets the share of the file that has been taken.
    """
    report(share := 0.0)
    with ExitStack() as stack:
        plain, losses = path, []
        source = OpenFile(stack.enter_context(path.open("rb")), catalogue)
        is_packed = _storage(source.read(0, _MAGIC_BYTES)) is None
        log = None if is_packed else sqlite_file.log_of(path)
        if is_packed or log:
            with _needing_room(path):
                plain = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="thrust_rl_")), "copy")
                if log:
                    losses = sqlite_file.merge_log(shutil.copyfile(path, plain), log)
                else:
                    with plain.open("wb") as target:
                        losses = unpack_file(source, target)
            source = OpenFile(stack.enter_context(plain.open("rb")), catalogue)
        storage = _storage(source.read(0, _MAGIC_BYTES)) or storage_of(path) or "mcap"
        if storage == "sqlite3":
            batches = sqlite_file.SqliteFile(source, plain).batches()
        else:
            batches = (ros1_file.Ros1File(source) if storage == "ros1" else mcap_file.McapFile(source)).batches()
        for batch in batches:
            report(share)
            take(batch)
            share = source.share_read
        return BagFile(path.name, source.count, storage), losses + source.losses()


@contextmanager
def _needing_room(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, PermissionError) and str(error.filename).endswith("-wal"):
            raise
        raise InputError(
            f"{path.name} is read from a temporary copy, which cannot be made: {error.strerror}. "
            "Set TMPDIR to a folder with room for it."
        ) from None
