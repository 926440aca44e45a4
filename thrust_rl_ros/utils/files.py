"""Bounded reads, atomic writes, standard output, and the files that ship with the package."""

import math
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from thrust_rl_ros.utils.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
MIB = 1024 * 1024
MODULE_FOLDER = Path(__file__).parents[2]  # `python -m` imports from its folder, which must not be the user's.
PARTIAL_FILES = "." + "[0-9a-f]" * 16 + ".partial"
_SECONDS_UNTIL_ABANDONED = 3600.0


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~. Path.expanduser would raise on a name that only looks like a user's."""
    return Path(os.path.expanduser(path))


def ros_folder(given: str, name: str) -> Path:
    """Return the folder that a parameter gives, or else that of this name in $ROS_HOME."""
    return expand_path(given or Path(os.environ.get("ROS_HOME") or "~/.ros", name)).absolute()


def check_readable(path: Path, limit: int) -> None:
    """Refuse anything but a readable file of 1 to `limit` bytes."""
    try:
        if not path.exists():
            raise InputError("no such file. Check the path.")
        if not path.is_file():
            raise InputError("this is not a file. Give the path of the file itself.")
        size = path.stat().st_size
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if size == 0:
        raise InputError("the file is empty. Copy it again.")
    if size > limit:
        raise InputError(f"the file is larger than the limit of {limit // MIB} MiB. Check that it is the right one.")


def holds(path: Path, data: bytes) -> bool:
    """Return whether it is a file of just these bytes."""
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes."""
    check_readable(path, limit)
    return path.read_bytes()


@contextmanager
def atomic_stream(path: Path) -> Iterator[IO[bytes]]:
    """Leave at `path` either all that is written to the stream or what was there before."""
    partial = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_partial_files(path.parent, _SECONDS_UNTIL_ABANDONED)
        try:
            with partial.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def write_atomically(path: Path, data: bytes) -> None:
    """Leave at `path` either all of `data` or what was there before."""
    with atomic_stream(path) as stream:
        stream.write(data)


def unwritable_folder(path: Path) -> Path | None:
    """Return the nearest thing above a file that exists, unless that is a folder in which it can be made."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    return None if folder.is_dir() and os.access(folder, os.W_OK) else folder


def remove_partial_files(folder: Path, older_than: float = -math.inf) -> None:
    """Remove what a process that was killed inside `atomic_stream` left behind, at least that many seconds ago."""
    for path in folder.glob(PARTIAL_FILES):
        with suppress(OSError):  # It may be another user's, or have just been renamed.
            if time.time() - path.stat().st_mtime > older_than:
                path.unlink()


@contextmanager
def stdout_into(descriptor: int) -> Iterator[None]:
    """Send standard output elsewhere, that of native libraries and child processes too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def shipped(relative: str) -> Path:
    """Find a file under config/ or models/ in a checkout, a pip install or a colcon install."""
    here = Path(__file__).resolve()
    for root in (here.parents[2], *(parent / "share" / "thrust_rl_ros" for parent in here.parents)):
        if (root / "package.xml").is_file() and (root / relative).is_file():
            return root / relative
    raise InputError(f"{relative} is missing from this installation of thrust_rl_ros. Install the package again.")
