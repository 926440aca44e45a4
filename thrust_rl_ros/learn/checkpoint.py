"""The checkpoint file: tensors, numbers and text in torch's format, versioned, and loaded without running code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from thrust_rl_ros.errors import InputError, about, refuse_newer
from thrust_rl_ros.files import MIB, check_readable, write_atomically

FORMAT = "thrust_rl_ros.checkpoint"
VERSION = 1
MAX_BYTES = 64 * 1024 * MIB


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace the checkpoint, whole or not at all."""
    data = io.BytesIO()
    torch.save({"format": FORMAT, "version": VERSION, **state}, data)
    write_atomically(path, data.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint's state, on the CPU."""
    with about(path):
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
