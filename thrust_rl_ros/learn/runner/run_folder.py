"""The output folder. It belongs to one run, which alone may change it."""

import fcntl
import io
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import load_recipe, recipe_from
from thrust_rl_ros.utils.errors import InputError, error_context, refuse_newer
from thrust_rl_ros.utils.files import MIB, check_readable, remove_partial_files, write_atomically
from thrust_rl_ros.utils.user_code import split_reference
from thrust_rl_ros.utils.yaml_io import format_yaml

FORMAT = "thrust_rl_ros.checkpoint"
VERSION = 2
MAX_BYTES = 64 * 1024 * MIB
# These say where and how loudly a run goes, and not which run it is. Files are known by their digest.
_MAY_DIFFER: tuple[str, ...] = ("version", "device", "physics", "threads", "alarms", "metrics", "name")
_MAY_DIFFER += ("task.robot", "bags", "start", "teacher")


class RunFolder:
    """The paths of a run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.yaml"
        self.checkpoint = path / "checkpoint.pt"
        self.policy = path / "policy.onnx"
        self.candidate = path / "candidate.onnx"
        self.curves = path / "curves.png"
        self.animation = path / "policy.gif"
        self.events = path / "tensorboard"
        self._lock: int | None = None

    def claim(self, recipe: Recipe, digest: str, asset_digest: str) -> dict[str, Any] | None:
        """Take the folder for this run, and return its checkpoint if it has one. Refuse that of another run."""
        with error_context(self.path):
            self._acquire()
        state = read_checkpoint(self.checkpoint) if os.path.lexists(self.checkpoint) else None
        with error_context(self.path):
            if state is not None:
                _require_same(recipe, recipe_from(state.get("recipe", {})))
                if state.get("robot_digest") != digest:
                    raise InputError(
                        "it holds a run with another robot file, other code, other bags or another start or teacher. "
                        "Choose another folder."
                    )
                # Version 1 does not know its meshes.
                if state.get("asset_digest", asset_digest) != asset_digest:
                    raise InputError("it holds a run whose robot had other meshes. Choose another folder.")
            else:
                self._require_unused(recipe)
        remove_partial_files(self.path)
        if not os.path.lexists(self.recipe):
            text = format_yaml(recipe.as_stored())
            write_atomically(self.recipe, text.encode())
        return state

    def release(self) -> None:
        """Let another process have the folder."""
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _acquire(self) -> None:
        """The lock is on the folder itself, and the kernel frees it however the process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise InputError(f"this cannot be the output folder: {error.strerror}. Choose another.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another process is training here. Stop it, or choose another folder.") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.

    def _require_unused(self, recipe: Recipe) -> None:
        """Without a checkpoint there may be a recipe and events, from a run that was killed early."""
        has_recipe = os.path.lexists(self.recipe)
        for path in (self.policy, self.candidate, self.curves, self.animation, *([] if has_recipe else [self.events])):
            if os.path.lexists(path):
                raise InputError(f"it holds {path.name} of another run. Choose another folder.")
        if has_recipe:
            try:
                stored = load_recipe(self.recipe)
            except InputError:
                raise InputError("it holds a recipe.yaml of another run. Choose another folder.") from None
            _require_same(recipe, stored)


def difference_between(wanted: Recipe, other: Recipe) -> str:
    """Return the first key that makes `other` another run, with both values; or nothing."""
    return first_difference(wanted.as_stored(), other.as_stored())


def _require_same(wanted: Recipe, stored: Recipe) -> None:
    if difference := difference_between(wanted, stored):
        raise InputError(
            f"it holds another run, whose {difference}. Choose another folder, or repeat that run's recipe."
        )


def _brief(value: Any) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def first_difference(wanted: Any, stored: Any, key: str = "") -> str:
    """Return the first key at which nested data differ, with both values; or nothing."""
    if wanted == stored or key in _MAY_DIFFER:
        return ""
    if (ours := split_reference(wanted)) and (theirs := split_reference(stored)) and ours[1] == theirs[1]:
        return ""  # A file of code may move, too.
    if not (isinstance(wanted, dict) and isinstance(stored, dict)):
        return f"{key} is {_brief(stored)} and not {_brief(wanted)}"
    found = (
        first_difference(wanted.get(name), stored.get(name), f"{key}.{name}".lstrip(".")) for name in wanted | stored
    )
    return next(filter(None, found), "")


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace the checkpoint, whole or not at all."""
    data = io.BytesIO()
    torch.save({"format": FORMAT, "version": VERSION, **state}, data)
    write_atomically(path, data.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint's state, on the CPU."""
    with error_context(path):
        check_readable(path, MAX_BYTES)
        try:
            _verify(path)
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # What torch and zipfile raise depends on where the damage lies.
            state = None
        if not isinstance(state, dict) or state.get("format") != FORMAT or type(state.get("version")) is not int:
            raise InputError("this is damaged, or no thrust_rl_ros checkpoint. Restore it, or train in a new folder.")
        refuse_newer(state["version"], VERSION)
    return state


def _verify(path: Path) -> None:
    """torch does not test its own checksums. It also never compresses, so nothing may unpack beyond the file."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size or archive.testzip():
            raise zipfile.BadZipFile
