"""Finds the one policy in a file or under a folder, and its dialect."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from thrust_rl_ros.importers.frameworks import (
    beyondmimic,
    contract_yaml,
    isaac_lab,
    mjlab,
    playground,
    quadruped_ros2_control,
    rl_sar,
    unitree_rl_gym,
    unitree_rl_lab,
)
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import NETWORK_SUFFIXES, YAML_SUFFIXES, Candidate, Source
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.files import check_readable
from thrust_rl_ros.utils.yaml_io import MAX_BYTES

MAX_ENTRIES_SEARCHED = 50_000
# Where the frameworks keep the settings of a network, seen from its folder.
_NEARBY = ("*", "params/*", "../params/*", "../io_descriptors/*", "../*", "../../deploy_*/configs/*")


class Importer(Protocol):
    """An importer module."""

    NAME: str

    def claim(self, file: Candidate) -> Path | None:
        """Return where the network is, if `file` is the main file of a policy in this dialect."""

    def read(self, source: Source, hints: ImportOptions, notes: Notes) -> dict[str, Any]:
        """Return the policy's contract."""


# Where several describe one network, the first holds.
DIALECTS: tuple[Importer, ...] = (
    contract_yaml,
    unitree_rl_lab,
    beyondmimic,
    mjlab,
    isaac_lab,
    quadruped_ros2_control,
    rl_sar,
    unitree_rl_gym,
    playground,
)
_IN_TWO_FILES = (isaac_lab, unitree_rl_gym)
Found = tuple[Importer, Source]


def find_policy(source: Path, contract: Path | None = None, has_preset: bool = False) -> Found:
    """Return the dialect and the files of the one policy at or under `source`."""
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Check the path.")
    files = [path for path in _files_under(Path(os.path.abspath(source))) if path.is_file()]
    is_network = not source.is_dir() and source.suffix.lower() not in YAML_SUFFIXES
    networks = files if is_network else [path for path in files if path.suffix.lower() in NETWORK_SUFFIXES]
    if contract or has_preset:
        networks = _without_policy_files(networks)
        if len(networks) != 1:
            raise InputError(f"{source} holds {len(networks)} networks. Give the network's own file as the source.")
        return (
            (contract_yaml, Source(contract, networks[0]))
            if contract
            else (playground, Source(networks[0], networks[0]))
        )
    if not is_network and not source.is_dir():
        with error_context(source):
            check_readable(source, MAX_BYTES)
    if is_network and Candidate(files[0]).is_policy:
        return contract_yaml, Source(files[0], files[0])
    unreadable: dict[Path, InputError] = {}
    found = [] if is_network else _claims(files, unreadable)
    found = [each for each in found if each[1].network.is_file()] or found
    if len(found) == 1 and found[0][1].main == found[0][1].network:
        found = _claims_on(found[0][1].network, unreadable)
    elif not found:
        networks = _without_policy_files(networks)
        if len({path.with_suffix("") for path in networks}) == 1:
            found = _claims_on(networks[0], unreadable)
    if len(found) > 1:
        names = listed([os.path.relpath(each.main, source) for _, each in found])
        raise InputError(f"{source} holds {len(found)} policies: {names}. Give one of them.")
    if not found:
        raise next(iter(unreadable.values())) if unreadable else _nothing_in(source, networks)
    for path, error in unreadable.items():
        # It may be the one that was meant, with a slip in it.
        if path.parent == found[0][1].network.parent and path.suffix.lower() in YAML_SUFFIXES:
            raise error
    return found[0]


def _claims(files: Iterable[Path], unreadable: dict[Path, InputError]) -> list[Found]:
    claims: dict[Path, list[Found]] = {}
    for file in map(Candidate, dict.fromkeys(files)):
        try:
            for dialect in () if file.is_policy else DIALECTS:
                if network := dialect.claim(file):
                    claims.setdefault(network.with_suffix(""), []).append((dialect, Source(file.path, network)))
        except InputError as error:
            unreadable[file.path] = error
    return [policy for rivals in claims.values() for policy in _policies_among(rivals)]


def _policies_among(rivals: list[Found]) -> list[Found]:
    """Of the files that describe one network, a copy such as 'config (2).yaml' yields to the original."""
    dialect = min((dialect for dialect, _ in rivals), key=DIALECTS.index)
    originals: list[Source] = []
    for source in sorted((source for each, source in rivals if each is dialect), key=lambda each: len(each.main.name)):
        if not any(original.main.stem in source.main.stem for original in originals):
            originals.append(source)
    is_pair = dialect in _IN_TWO_FILES and len(originals) == 2
    return [(dialect, source) for source in originals[: 1 if is_pair else None]]


def _claims_on(network: Path, unreadable: dict[Path, InputError]) -> list[Found]:
    """Look around a network for the files that describe it."""
    nearby = [
        Path(os.path.abspath(path)) for pattern in _NEARBY for path in sorted(network.parent.glob(f"{pattern}.y*ml"))
    ]
    claims = _claims([network, *nearby], unreadable)
    return [
        (dialect, Source(source.main, source.network if source.main == source.network else network))
        for dialect, source in claims
        if source.network.with_suffix("") == network.with_suffix("")
    ]


def _without_policy_files(networks: list[Path]) -> list[Path]:
    """Earlier imports may lie beside their source."""
    return [path for path in networks if len(networks) == 1 or not Candidate(path).is_policy]


def _nothing_in(source: Path, networks: list[Path]) -> InputError:
    if networks:
        return InputError(
            f"{source}: no file says what the network {networks[0].name} reads and does. Keep it among its framework's "
            "files, describe it with --contract FILE, or give a --preset. See docs/import.md."
        )
    frameworks = ", ".join(dialect.NAME for dialect in DIALECTS[1:])
    return InputError(f"{source}: found no policy of {frameworks}, and no contract. docs/import.md lists their files.")


def _files_under(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    entries = 0
    for folder, folders, files in os.walk(source):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        entries += len(folders) + len(files)
        if entries > MAX_ENTRIES_SEARCHED:
            raise InputError(f"{source} holds over {MAX_ENTRIES_SEARCHED} files. Give the policy's own folder.")
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith("._"))
