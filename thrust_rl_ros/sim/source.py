"""A robot's files, MJCF, URDF or xacro, as an MjSpec."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco

from thrust_rl_ros.sim.ros_packages import expand_xacro
from thrust_rl_ros.sim.urdf import Urdf
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes

MAX_FILE_BYTES = 64 * MIB
_INCLUDED = re.compile(rb"""<(?:include|model)\b[^>]*?\bfile\s*=\s*["']([^"']+)""")
_FIRST_TAG = re.compile(rb"<!--.*?(?:-->|\Z)|<([A-Za-z][\w:]*)", re.DOTALL)


@dataclass(frozen=True)
class ModelSource:
    """A model as it was read. Change only copies of `spec`. `files` are those that describe it.

    The rest is for a URDF, whose motors are in no particular order.
    """

    spec: Any
    files: list[Path]
    is_urdf: bool = False
    velocity_limits: dict[str, float] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)


def read_model(path: Path) -> ModelSource:
    """Parse a robot's file, whatever its name ends in. Raises MuJoCo's ValueError too."""
    data = read_bytes(path, MAX_FILE_BYTES)
    first_tag = next((match[1] for match in _FIRST_TAG.finditer(data) if match[1]), b"")
    if first_tag == b"robot" or path.suffix.lower() in (".urdf", ".xacro"):
        return _read_urdf(data, path)
    files = _mjcf_files(path)
    # From a relative path, MuJoCo would miss the meshes of included files.
    whole = path.parent.resolve() / path.name
    if path.suffix == ".xml" or path.suffix.lower() != ".xml":
        return ModelSource(mujoco.MjSpec.from_file(str(whole)), files)
    alias = str(whole.with_suffix(".xml"))  # MuJoCo knows the ending only in lower case.
    return ModelSource(mujoco.MjSpec.from_file(alias, include={alias: data}), files)


def asset_files(spec: Any) -> list[Path]:
    """Return the files that shape an MjSpec's physics: its meshes and height fields."""
    meshes = [asset_file(spec, mesh.compiler.meshdir, mesh.file) for mesh in spec.meshes]
    fields = [asset_file(spec, spec.meshdir, field.file) for field in spec.hfields]
    return [Path(file) for file in (*meshes, *fields) if os.path.isfile(file)]


def asset_file(spec: Any, folder: str, file: str) -> str:
    """Return where MuJoCo looks for a model's file."""
    name = Path(file).name if spec.strippath else file
    return os.path.abspath(Path(spec.modelfiledir, folder, name)) if file else ""


def digest_of(files: Iterable[Path]) -> str:
    """Hash a model's files. The compiled model would change with MuJoCo's version."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _read_urdf(data: bytes, path: Path) -> ModelSource:
    files, assumptions = [path.resolve()], []
    try:
        root = ElementTree.fromstring(data.lstrip())
        if any("xacro" in element.tag for element in root.iter()):
            text, includes = expand_xacro(path)
            root, files = ElementTree.fromstring(text), files + includes
            assumptions.append("xacro has run the file's macros and expressions, with each argument at its default.")
        urdf = Urdf(root, path)
    except (ElementTree.ParseError, LookupError, RecursionError) as error:
        raise InputError(f"it is not valid XML: {one_line(error)}. Correct it.") from None
    return ModelSource(urdf.spec, files + urdf.meshes, True, urdf.velocity_limits, assumptions + urdf.assumptions)


def _mjcf_files(path: Path) -> list[Path]:
    """Return an MJCF file and those that it includes. Together they must be within the limit."""
    files, size = [path.resolve()], 0
    for file in files:
        if (size := size + file.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"with the files that it includes, it is larger than the limit of {MAX_FILE_BYTES // MIB} MiB. "
                f"Check {file.name}."
            )
        with error_context(file.name):
            text = read_bytes(file, MAX_FILE_BYTES)
        for name in _INCLUDED.findall(text):
            places = [(folder / os.fsdecode(name)).resolve() for folder in (path.parent, file.parent)]
            files += [place for place in dict.fromkeys(places) if place.is_file() and place not in files]
    return files
