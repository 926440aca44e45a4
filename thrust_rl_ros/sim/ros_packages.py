"""ROS packages and xacro files, with or without ROS."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from thrust_rl_ros.utils.errors import InputError, explaining_missing_extras, one_line
from thrust_rl_ros.utils.files import MIB, MODULE_FOLDER

_SECONDS_TO_EXPAND = 20
_BYTES_TO_EXPAND = 1024 * MIB


def find_package(name: str, near: Path) -> Path | None:
    """Return a package's folder: above the file `near`, beside a folder above it, or in a sourced workspace."""
    above = near.resolve().parents
    installed = [Path(prefix, "share", name) for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(":") if prefix]
    candidates = [folder for folder in above if _package_name(folder) == name]
    return next(
        (each for each in (*candidates, *(folder / name for folder in above), *installed) if each.is_dir()), None
    )


def expand_xacro(path: Path) -> tuple[str, list[Path]]:
    """Return a xacro file's URDF, and the files that it includes. Macros can grow without end, so a child does it."""
    command = [sys.executable, "-m", __name__, str(path.resolve())]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_EXPAND, cwd=MODULE_FOLDER)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"xacro did not finish within the limit of {_SECONDS_TO_EXPAND} s. Check its macros."
        ) from None
    if child.returncode:
        raise InputError(child.stderr.strip().rpartition("\n")[2] or "xacro was killed. Check its macros.")
    urdf, includes = json.loads(child.stdout)
    return urdf, [Path(file) for file in includes]


def _package_name(folder: Path) -> str:
    try:
        return ElementTree.parse(folder / "package.xml").findtext("name", "").strip()
    except (OSError, ElementTree.ParseError):
        return ""


def _print_expanded(path: Path) -> None:
    with explaining_missing_extras():
        import xacro
        from xacro import substitution_args

    def find(name: str) -> str:
        if not (folder := find_package(name, path)):
            raise InputError(f"package '{name}' was not found. Source its workspace, or put it beside this one")
        return str(folder)

    substitution_args._eval_find = find  # Its own needs ament, and an installed package.
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES_TO_EXPAND, _BYTES_TO_EXPAND))
    try:
        urdf = xacro.process_file(str(path)).toxml()
    except Exception as error:
        advice = "Correct it, or expand it with `xacro FILE ARG:=VALUE -o robot.urdf`"
        raise InputError(f"xacro cannot expand it: {one_line(error)}. {advice}.") from None
    print(json.dumps([urdf, list(dict.fromkeys(xacro.all_includes))]))


if __name__ == "__main__":
    try:
        _print_expanded(Path(sys.argv[1]))
    except InputError as error:
        sys.exit(str(error))
