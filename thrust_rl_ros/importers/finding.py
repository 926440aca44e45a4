"""Finds the one policy in a file or under a folder, and the importer that can read it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from thrust_rl_ros.importers.frameworks import contract_yaml, playground
from thrust_rl_ros.importers.registry import FRAMEWORKS, Framework, Importer, readable_formats
from thrust_rl_ros.importers.source import NETWORK_SUFFIXES, Candidate, SourceFiles
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.files import YAML_SUFFIXES, check_readable
from thrust_rl_ros.utils.yaml_io import MAX_BYTES

MAX_ENTRIES_SEARCHED = 50_000

# A framework whose importer has recognised these files as a policy.
_Claim = tuple[Framework, SourceFiles]


def find_policy(source: Path, contract: Path | None = None, has_preset: bool = False) -> tuple[Importer, SourceFiles]:
    """Return the importer and the files of the one policy at or under `source`.

    With a `contract` or a preset, the user has described the network, so only the network is searched for.
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Check the path.")
    files = [path for path in _files_under(Path(os.path.abspath(source))) if path.is_file()]
    may_be_network = not source.is_dir() and source.suffix.lower() not in YAML_SUFFIXES
    networks = files if may_be_network else [path for path in files if path.suffix.lower() in NETWORK_SUFFIXES]
    if contract or has_preset:
        networks = _without_policy_files(networks)
        if len(networks) != 1:
            raise InputError(f"{source} holds {len(networks)} networks. Give the network's own file as the source.")
        if contract:
            return contract_yaml, SourceFiles(contract, networks[0])
        return playground, SourceFiles(networks[0], networks[0])
    if not may_be_network and not source.is_dir():
        with error_context(source):
            check_readable(source, MAX_BYTES)
    if may_be_network and Candidate(files[0]).is_policy:
        return contract_yaml, SourceFiles(files[0], files[0])
    framework, found = _only_claim(source, files, networks)
    return framework.importer, found


def _only_claim(source: Path, files: list[Path], networks: list[Path]) -> _Claim:
    """Show the files to every importer, and refuse unless they make exactly one policy."""
    unreadable: dict[Path, InputError] = {}
    claims = _claims(files, unreadable)
    claims = [(framework, each) for framework, each in claims if each.network.is_file()] or claims
    if len(claims) == 1 and claims[0][1].main == claims[0][1].network:
        # The network describes itself, but a file near it may take precedence.
        claims = _claims_on(claims[0][1].network, unreadable)
    elif not claims:
        networks = _without_policy_files(networks)
        if len({path.with_suffix("") for path in networks}) == 1:
            claims = _claims_on(networks[0], unreadable)
    if len(claims) > 1:
        names = listed([os.path.relpath(each.main, source) for _, each in claims])
        raise InputError(f"{source} holds {len(claims)} policies: {names}. Give one of them.")
    if not claims:
        raise next(iter(unreadable.values())) if unreadable else _no_policy_error(source, networks)
    framework, found = claims[0]
    for path, error in unreadable.items():
        # Broken YAML beside the network may be the file that the user meant.
        if path.parent == found.network.parent and path.suffix.lower() in YAML_SUFFIXES:
            raise error
    return framework, found


def _claims(files: Iterable[Path], unreadable: dict[Path, InputError]) -> list[_Claim]:
    """Return one claim for each policy among the files. Files that cannot be parsed are added to `unreadable`."""
    by_network: dict[Path, list[_Claim]] = {}
    for file in map(Candidate, dict.fromkeys(files)):
        try:
            if file.is_policy:
                continue
            for framework in FRAMEWORKS:
                network = framework.importer.claim(file)
                if network:
                    claim = framework, SourceFiles(file.path, network)
                    by_network.setdefault(network.with_suffix(""), []).append(claim)
        except InputError as error:
            unreadable[file.path] = error
    return [policy for claims in by_network.values() for policy in _distinct_policies(claims)]


def _distinct_policies(claims: list[_Claim]) -> list[_Claim]:
    """Of the claims on one network, keep those of the earliest framework, without copies such as 'config (2).yaml'."""
    framework = min((framework for framework, _ in claims), key=FRAMEWORKS.index)
    sources = [source for each, source in claims if each is framework]
    originals: list[SourceFiles] = []
    for source in sorted(sources, key=lambda each: len(each.main.name)):
        if not any(original.main.stem in source.main.stem for original in originals):
            originals.append(source)
    if framework.has_two_main_files and len(originals) == 2:
        originals = originals[:1]  # The importer finds the other file itself.
    return [(framework, source) for source in originals]


def _claims_on(network: Path, unreadable: dict[Path, InputError]) -> list[_Claim]:
    """Search the folders around a network for the files that describe it."""
    patterns = dict.fromkeys(["*.y*ml", *(pattern for framework in FRAMEWORKS for pattern in framework.nearby)])
    nearby = [Path(os.path.abspath(path)) for pattern in patterns for path in sorted(network.parent.glob(pattern))]
    return [
        (framework, SourceFiles(source.main, source.network if source.main == source.network else network))
        for framework, source in _claims([network, *nearby], unreadable)
        if source.network.with_suffix("") == network.with_suffix("")
    ]


def _without_policy_files(networks: list[Path]) -> list[Path]:
    """Leave out the results of earlier imports, which may lie beside their source."""
    return [path for path in networks if len(networks) == 1 or not Candidate(path).is_policy]


def _no_policy_error(source: Path, networks: list[Path]) -> InputError:
    if networks:
        return InputError(
            f"{source}: no file says what the network {networks[0].name} reads and does. Keep it among its framework's "
            "files, describe it with --contract FILE, or give a --preset. See docs/import.md."
        )
    return InputError(
        f"{source}: found no policy. These can be imported: {readable_formats()}. docs/import.md lists their files."
    )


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
