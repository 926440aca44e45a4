"""Finds the policy in a file or folder, and writes it as one policy file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from thrust_rl_ros.contract.file import METADATA_KEY, metadata_of, read_network
from thrust_rl_ros.control.writing import write_policy
from thrust_rl_ros.errors import InputError, about
from thrust_rl_ros.importers import mjlab, unitree_rl_lab
from thrust_rl_ros.importers.common import Hints, Imported

MAX_ENTRIES_SEARCHED = 50_000


class Dialect(Protocol):
    """An importer module."""

    NAME: str
    EXPECTS: str

    def main_file(self, path: Path) -> Path | None:
        """Return the main file of the policy that `path` belongs to, if it is in this dialect."""

    def read(self, path: Path, hints: Hints) -> Imported:
        """Translate the policy with that main file."""


# A file belongs to the first that claims it.
DIALECTS: tuple[Dialect, ...] = (unitree_rl_lab, mjlab)


def import_policy(source: Path, output: Path, robot_path: Path | None = None, control_dt: float | None = None) -> None:
    """Convert the one policy at or under `source`."""
    dialect, main_file = find_policy(source)
    _check_replaceable(output)
    robot = None
    if robot_path is not None:
        from thrust_rl_ros.sim.model import load_robot  # MuJoCo is needed only with a robot.

        robot = load_robot(robot_path)
    imported = dialect.read(main_file, Hints(robot.joint_names[: robot.actuated] if robot else None, control_dt))
    contract = imported.contract
    contract["origin"] = {"framework": dialect.NAME, "assumptions": imported.assumptions}
    if robot is not None:
        with about(robot_path):
            robot.require_joints(contract["joint_names"])
        joints = [robot.joint_names.index(name) for name in contract["joint_names"]]
        torque = robot.torque_limits[joints]
        limits: dict[str, Any] = {"position": robot.position_limits[joints]}
        limits["torque"] = torque if np.isfinite(torque).all() else None
        contract["limits"] = limits | contract.get("limits", {})
    with about(main_file):
        write_policy(imported.network, contract, output)


def find_policy(source: Path) -> tuple[Dialect, Path]:
    """Return the dialect and the main file of the one policy at or under `source`."""
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Check the path.")
    found: dict[Path, Dialect] = {}
    unreadable: list[InputError] = []
    for path in _files_under(Path(os.path.abspath(source))):
        try:
            for dialect in DIALECTS:
                if main_file := dialect.main_file(path):
                    found[main_file] = dialect
                    break
        except InputError as error:
            unreadable.append(error)
    if len(found) > 1:
        listed = ", ".join(str(path) for path in sorted(found)[:5])
        raise InputError(f"{source} holds {len(found)} policies, among them {listed}. Give one of them.")
    if not found and unreadable:
        raise unreadable[0]
    if not found and source.suffix == ".onnx" and METADATA_KEY in metadata_of(read_network(source)):
        raise InputError(f"{source} is a thrust_rl_ros policy already. Use it as it is.")
    if not found:
        expected = "; or ".join(f"{dialect.EXPECTS} ({dialect.NAME})" for dialect in DIALECTS)
        raise InputError(f"{source}: found no policy that can be imported. Give {expected}.")
    [(main_file, dialect)] = found.items()
    return dialect, main_file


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
        yield from (Path(folder, name) for name in sorted(files))


def _check_replaceable(output: Path) -> None:
    """An earlier import may be replaced. Anything else, such as the source network, might be the only copy."""
    if not output.exists() or (output.is_file() and output.stat().st_size == 0):
        return
    try:
        is_ours = METADATA_KEY in metadata_of(read_network(output))
    except InputError:
        is_ours = False
    if not is_ours:
        raise InputError(f"{output} exists and is not a thrust_rl_ros policy. Choose another name with -o.")
