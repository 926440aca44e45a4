"""Finds the files that a config names. Its paths are those of its author's computer, or of another day."""

import glob
import re
from pathlib import Path, PureWindowsPath

from thrust_rl_ros.importers.source import NETWORK_SUFFIXES, Candidate, first_file

_FOLDERS_UP = 6
_OF_SETTINGS = re.compile(r"c\w*f\w*g\w*|params?|deploy\w*", re.IGNORECASE)
_NO_POLICY = re.compile("encoder|adaptation|estimator|critic", re.IGNORECASE)


def is_no_policy(name: str) -> bool:
    """Return whether a file's name is that of a network which only serves one."""
    return bool(_NO_POLICY.search(name))


def locate(text: str, config: Path) -> Path | None:
    """Return the file at the longest end of this path that exists near the config, or else the only one of its name."""
    parts = [part for part in PureWindowsPath(text).parts if not re.search(r"[{$~:\\]|^\.\.$", part)]
    if not parts:
        return None
    folders = config.parents[:_FOLDERS_UP]
    ends = [Path(*parts[start:]) for start in range(max(len(parts) - 1, 1))]
    if found := first_file([config.parent / text, *(folder / end for end in ends for folder in folders)]):
        return found.resolve() if ".." in found.parts else found
    return _only(config, glob.escape(parts[-1]))


def locate_network(text: str, config: Path) -> Path:
    """Likewise, or else its other form, the one named like the config, or the only one there is."""
    name = PureWindowsPath(text).name
    others = [text.removesuffix(Path(name).suffix) + suffix for suffix in NETWORK_SUFFIXES]
    found = next(filter(None, (locate(each, config) for each in (text, *others))), None)
    found = found or first_file(config.with_suffix(suffix) for suffix in NETWORK_SUFFIXES)
    if found is None and len(beside := networks_in(config.parent)) == 1:
        return beside[0]
    return found or config.with_name(name)


def networks_in(folder: Path) -> list[Path]:
    """Return the policies' networks in the nearest of a folder and those just below it that has any."""
    for pattern in ("*", "*/*"):
        files = [path for path in sorted(folder.glob(pattern)) if path.suffix.lower() in NETWORK_SUFFIXES]
        if files := [path for path in files if not (is_no_policy(path.name) or Candidate(path).is_policy)]:
            return files
    return []


def _only(config: Path, name: str) -> Path | None:
    """Outside of a folder of settings, what lies beside the config's own folder may be anybody's."""
    folder = config.parent
    while True:
        for pattern in (name, f"*/{name}", f"*/*/{name}"):
            if found := list(folder.glob(pattern)):
                return found[0] if len(found) == 1 else None
        if not _OF_SETTINGS.fullmatch(folder.name):
            return None
        folder = folder.parent
