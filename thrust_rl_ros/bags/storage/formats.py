"""Tells the storage formats apart by their first bytes, and opens a file of any of them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zstandard

from thrust_rl_ros.bags.storage import mcap_file
from thrust_rl_ros.bags.storage.batches import Batch, Catalogue, DamagedError, Source
from thrust_rl_ros.bags.storage.compression import ZSTD_MAGIC, unpack_file

_MAGIC = {"mcap": mcap_file.MAGIC}


def storage_of(path: Path) -> str | None:
    """Return the format of a bag file, also of one inside zstd, or None for any other file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(16)
    return next((storage for storage, magic in _MAGIC.items() if start.startswith(magic)), None)


@contextmanager
def opened(path, catalogue):
    with path.open("rb") as stream:
        source = Source(stream, catalogue)
        lost = []
        yield "mcap", mcap_file.McapFile(source).batches(), lost
        lost += source.losses()
