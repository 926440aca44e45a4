"""Finds the files of a bag. metadata.yaml is only a hint, since a crash leaves none."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from thrust_rl_ros.bags.read.compression import ZSTD_MAGIC
from thrust_rl_ros.bags.read.formats import storage_of
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.files import read_bytes
from thrust_rl_ros.utils.yaml_io import MAX_BYTES, parse_yaml

METADATA = "metadata.yaml"

_BAG_NAME = re.compile(r"\.(mcap|db3|bag|bag\.active)(\.zstd?)?$")
# rosbag2 names a split FOLDER_N up to Kilted. Later releases name it N_FOLDER_TIME, without the folder's own time.
_TIME = r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
_TIMED_SPLIT = re.compile(rf"(?P<number>\d+)_(?P<name>.*){_TIME}\.[a-z].*")
_PLAIN_SPLIT = re.compile(r"(?P<name>.*)_(?P<number>\d+)\.[a-z].*")
_MAX_FOLDERS = 10_000
_FORMATS = "a rosbag2 folder, or an .mcap, .db3, .zstd or ROS 1 .bag file"


class Listing(NamedTuple):
    """The files to read, in order."""

    files: list[Path]
    message_count: int  # As the metadata has it, or 0.
    losses: list[str]


def is_bag(path: Path) -> bool:
    """Return whether this is a bag file, a metadata.yaml, or a folder that directly holds either."""
    try:
        if path.is_dir():
            return (path / METADATA).is_file() or any(map(storage_of, _bag_files(path)))
        return (path.name == METADATA and path.is_file()) or storage_of(path) is not None
    except (OSError, ValueError):
        return False


def find_bags(paths: Iterable[Path]) -> list[Path]:
    """Return each recording once. A folder that is not one recording stands for all that lie in it, at any depth."""
    bags: dict[str, Path] = {}
    for path in paths:
        for bag in list(_recordings_in(path, set())) or [path]:
            bags.setdefault(os.path.realpath(bag.parent if bag.name == METADATA else bag), bag)
    return list(bags.values())


def _recordings_in(folder: Path, seen: set[str]) -> Iterator[Path]:
    """Files are the splits of one recording only by rosbag2's names: separate runs may share their times."""
    if not os.path.isdir(folder) or (place := os.path.realpath(folder)) in seen:
        return
    seen.add(place)
    if len(seen) > _MAX_FOLDERS:
        raise InputError(f"{folder} lies among over {_MAX_FOLDERS} folders. Give the folders of the bags.")
    files = _without_packed_copies({file.name: file for file in _bag_files(folder)})
    if (folder / METADATA).is_file() or _are_splits(files, os.path.basename(place)):
        yield folder
    else:
        yield from files.values()
    for inner in sorted(folder.iterdir()):
        if not inner.name.startswith("."):
            yield from _recordings_in(inner, seen)


def find_files(path: Path) -> Listing:
    """Return the files of the bag at `path`, of which there is at least one."""
    if not path.exists():
        raise InputError("no such file or folder. Check the path.")
    if path.name == METADATA and path.is_file():
        path = path.parent
    if not path.is_dir():
        if storage_of(path) is None:
            raise InputError(f"this is no bag: {_why_no_bag(path)}. Give {_FORMATS}, or copy it again.")
        return Listing([path], 0, [])
    present = {file.name: file for file in _bag_files(path)}
    names, count, losses = _metadata(path / METADATA)
    chosen = {}
    for name in names:
        # A file may have been packed or unpacked since the metadata was written.
        if found := next((each for each in (name, _unpacked(name), f"{name}.zstd") if each in present), None):
            chosen[found] = present[found]
        else:
            losses.append(f"{name}: {METADATA} lists it, but it is not in the folder.")
    is_listed = bool(chosen)
    chosen = chosen or _without_packed_copies(present)
    for name in present:
        if name not in chosen:
            cause = f"{METADATA} does not list it" if is_listed else f"{_unpacked(name)} is the same file unpacked"
            losses.append(f"{name}: it was not read, because {cause}.")
    files = [file for file in chosen.values() if storage_of(file)]
    faults = {name: _why_no_bag(file) for name, file in chosen.items() if file not in files}
    if not files:
        raise _no_bag_in(path, faults, names)
    if not is_listed and len(files) > 1 and not _are_splits([file.name for file in files]):
        losses.append(
            f"Its {len(files)} files were read as one recording. If they are separate runs, give one of them."
        )
    return Listing(files, count, losses + [f"{name}: it was skipped, because {why}." for name, why in faults.items()])


def _are_splits(files: Collection[str], folder: str | None = None) -> bool:
    """Return whether these are named as the splits of one recording, in a folder of that name if one is given."""
    for pattern, expected in ((_TIMED_SPLIT, folder and re.sub(f"{_TIME}$", "", folder)), (_PLAIN_SPLIT, folder)):
        if splits := [split for file in files if (split := pattern.fullmatch(file))]:
            names, numbers = ({split[part] for split in splits} for part in ("name", "number"))
            return len(numbers) == len(files) and names == {expected or splits[0]["name"]}
    return False


def _bag_files(folder: Path) -> list[Path]:
    """Return the files that are bags by their names or their first bytes, with _10 after _9."""
    files = [file for file in folder.iterdir() if not file.name.startswith(".") and _may_be_bag(file)]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _may_be_bag(path: Path) -> bool:
    try:
        return path.is_file() and bool(_BAG_NAME.search(path.name) or storage_of(path))
    except OSError:
        return False


def _unpacked(name: str) -> str:
    return re.sub(r"\.zstd?$", "", name)


def _without_packed_copies(present: dict[str, Path]) -> dict[str, Path]:
    return {name: file for name, file in present.items() if not _has_unpacked_twin(name, present)}


def _has_unpacked_twin(name: str, present: dict[str, Path]) -> bool:
    twin = _unpacked(name)
    return twin != name and twin in present and storage_of(present[twin]) is not None


def _metadata(path: Path) -> tuple[list[str], int, list[str]]:
    """Return the names of the files, the number of messages, and why the metadata is of no use if it is not."""
    if not path.exists():
        return [], 0, []
    try:
        information = parse_yaml(read_bytes(path, MAX_BYTES))["rosbag2_bagfile_information"]
        paths, count = information["relative_file_paths"], information.get("message_count")
        if isinstance(paths, list):
            return [re.split(r"[/\\]", each)[-1] for each in paths], count if isinstance(count, int) else 0, []
    except (InputError, LookupError, TypeError):
        pass
    return [], 0, [f"{METADATA} gives no list of files that can be read, so every bag file in the folder was taken."]


def _why_no_bag(path: Path) -> str:
    if not path.is_file():
        return "it is neither a file nor a folder"
    with path.open("rb") as stream:
        start = stream.read(16)
    if start.startswith(ZSTD_MAGIC):
        return "it is in zstd, and is cut off, damaged or holds something else"
    return f"it starts with {start!r}" if start else "it is empty"


def _no_bag_in(folder: Path, faults: dict[str, str], listed_names: list[str]) -> InputError:
    entries = sorted(folder.iterdir())
    found = [f"{entry.name} ({faults[entry.name]})" if entry.name in faults else entry.name for entry in entries]
    contains = f"It holds {listed(found)}." if found else "It is empty."
    if listed_names:
        return InputError(f"no bag file is in this folder. {contains} Copy {listed(listed_names)} into it again.")
    below = [entry.name for entry in entries if is_bag(entry)]
    fix = f"Give one of the bags in it: {listed(below)}." if below else f"Give {_FORMATS}."
    return InputError(f"no bag file is in this folder. {contains} {fix}")
