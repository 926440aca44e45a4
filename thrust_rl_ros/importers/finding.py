"""Finds the one policy in a file or under a folder, and the importer that can read it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from thrust_rl_ros.contract.spec import as_list
from thrust_rl_ros.importers.draft import NothingFitsError
from thrust_rl_ros.importers.frameworks import contract_yaml, legged_gym, playground
from thrust_rl_ros.importers.registry import FRAMEWORKS, Framework, Importer, readable_formats
from thrust_rl_ros.importers.source import NETWORK_SUFFIXES, SETTINGS_SUFFIXES, Candidate, SourceFiles
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.files import YAML_SUFFIXES, check_readable
from thrust_rl_ros.utils.yaml_io import MAX_BYTES

MAX_ENTRIES_SEARCHED = 50_000

# A framework whose importer has recognised these files as a policy.
_Claim = tuple[Framework, SourceFiles]


def find_policy(
    source: Path, contract: Path | None = None, preset: str | None = None, network: Path | None = None
) -> tuple[Importer, SourceFiles]:
    """Return the importer and the files of the one policy at or under `source`.

    With a `contract` or a `preset`, the user has described the network, so only the network is searched for. A
    `network` stands in place of any that the source names.
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Check the path.")
    files = [path for path in _files_under(Path(os.path.abspath(source))) if path.is_file()]
    may_be_network = not source.is_dir() and source.suffix.lower() not in (*SETTINGS_SUFFIXES, ".py")
    if network and (may_be_network or contract or preset):
        raise InputError("--network is for a source that is a file of settings. Give the network as the source.")
    networks = files if may_be_network else [path for path in files if path.suffix.lower() in NETWORK_SUFFIXES]
    if contract or preset:
        networks = _without_policy_files(networks)
        if len(networks) != 1:
            raise InputError(f"{source} holds {len(networks)} networks. Give the network's own file as the source.")
        if contract:
            return contract_yaml, SourceFiles(contract, networks[0])
        is_playgrounds = str(preset).lower().startswith("playground")
        return playground if is_playgrounds else legged_gym, SourceFiles(networks[0], networks[0])
    if not may_be_network and not source.is_dir():
        with error_context(source):
            check_readable(source, MAX_BYTES)
    if may_be_network and Candidate(files[0]).is_policy:
        return contract_yaml, SourceFiles(files[0], files[0])
    if network:
        return _importer_for(source, files, Path(os.path.abspath(network)))
    framework, found = _only_claim(source, files, networks)
    return framework.importer, found


def _importer_for(source: Path, files: list[Path], network: Path) -> tuple[Importer, SourceFiles]:
    unreadable: dict[Path, InputError] = {}
    mains = {each.main: framework for framework, each in _claims(files, unreadable)}
    if not mains and not source.is_dir() and not unreadable:
        return legged_gym, SourceFiles(files[0], network)
    if len(mains) != 1:
        problem = f"{source} holds {len(mains)} files that describe a policy. With --network, give one as the source."
        raise next(iter(unreadable.values()), InputError(problem))
    [(main, framework)] = mains.items()
    return framework.importer, SourceFiles(main, network)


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
            claims = _claims_on(networks[0], unreadable) or _loose_claims(networks[0], unreadable)
    if len(claims) > 1 and len({each.main for _, each in claims}) == 1:
        names = listed([each.network.name for _, each in claims])
        raise InputError(f"{claims[0][1].main} names {len(claims)} networks: {names}. Choose one with --network.")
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
                for network in as_list(framework.importer.claim(file) or []):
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
    return [
        (framework, SourceFiles(source.main, source.network if source.main == source.network else network))
        for framework, source in _claims([network, *_files_near(network)], unreadable)
        if source.network.with_suffix("") == network.with_suffix("")
    ]


def _loose_claims(network: Path, unreadable: dict[Path, InputError]) -> list[_Claim]:
    """No file names this network, but one may name another beside it, or be the only one above it."""
    near = _claims(_files_near(network), unreadable)
    claims = [(framework, each.main) for framework, each in near if each.network.parent == network.parent]
    claims = [(framework, main) for framework, main in claims if main.suffix.lower() not in NETWORK_SUFFIXES]
    if not claims and (main := legged_gym.settings_for(network, _files_near(network))):
        claims = [(next(each for each in FRAMEWORKS if each.importer is legged_gym), main)]
    found = [(framework, SourceFiles(main, network)) for framework, main in dict.fromkeys(claims)]
    return _distinct_policies(found) if found else []


def _files_near(network: Path) -> list[Path]:
    patterns = dict.fromkeys(["*.y*ml", *(pattern for framework in FRAMEWORKS for pattern in framework.nearby)])
    found = (Path(os.path.abspath(path)) for pattern in patterns for path in sorted(network.parent.glob(pattern)))
    return list(dict.fromkeys(found))


def _without_policy_files(networks: list[Path]) -> list[Path]:
    """Leave out the results of earlier imports, which may lie beside their source."""
    return [path for path in networks if len(networks) == 1 or not Candidate(path).is_policy]


def _no_policy_error(source: Path, networks: list[Path]) -> InputError:
    if len({path.with_suffix("") for path in networks}) > 1:
        names = listed([os.path.relpath(path, source) for path in networks])
        return InputError(f"{source} holds {len(networks)} networks: {names}. Give one of them.")
    if networks:
        files = SourceFiles(networks[0], networks[0])
        others = [path.name for path in (*_files_near(files.network), *sorted(files.network.parent.glob("*.py")))]
        why = (
            f"none of {listed(others)} is in a known layout"
            if others
            else "there are no settings beside or just above it"
        )
        return NothingFitsError(
            f"{files.network}: {why}. If it has a config, give that as the source, with --network.",
            files.network,
            None if files.is_torchscript else files.shape,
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
