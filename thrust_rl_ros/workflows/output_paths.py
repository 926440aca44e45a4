"""Where results may go: never over an input, and never into a bag's folder. Each is checked before the wait."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from thrust_rl_ros.bags.read.folder import METADATA
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import require_writable_png


def is_among(output: Path, inputs: Iterable[str | Path]) -> bool:
    """Return whether the output would replace one of these files."""
    return output.exists() and any(output.samefile(file) for file in inputs if os.path.exists(file))


def require_plot_file(plot: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse a --plot that cannot be written, or that is one of the command's own inputs."""
    require_writable_png(plot)
    if is_among(plot, inputs):
        raise InputError(f"{plot}: the plot would replace a file that is read. Name another file with --plot.")


def require_outside(output: Path, bag: Path) -> None:
    """Refuse an output that would change the bag."""
    if (output.parent.resolve() / output.name).is_relative_to(_whole(bag)):
        raise InputError(f"{output}: this would change the bag. Put it outside of the bag's folder.")


def file_named_after(bag: Path, ending: str) -> Path:
    """Return a file in the working directory or, if that is the bag's own, in a new temporary one."""
    bag, here = _whole(bag), Path.cwd().resolve()
    is_inside = here.is_relative_to(bag) if bag.is_dir() else here == bag.parent
    folder = Path(tempfile.mkdtemp(prefix="thrust-rl-")) if is_inside else here
    return folder / f"{(bag.name if bag.is_dir() else bag.stem)[:60]}{ending}"


def picture_files(spec: Any) -> list[str]:
    """Return the files of a MuJoCo model's textures and height fields, which a plot could replace."""
    textures = [file for texture in spec.textures for file in (texture.file, *texture.cubefiles)]
    fields = [asset_file(spec, spec.meshdir, field.file) for field in spec.hfields]
    return [*fields, *(asset_file(spec, spec.texturedir, file) for file in textures)]


def asset_file(spec: Any, folder: str, file: str) -> str:
    """Return where MuJoCo looks for a model's file."""
    name = Path(file).name if spec.strippath else file
    return os.path.abspath(Path(spec.modelfiledir, folder, name)) if file else ""


def _whole(bag: Path) -> Path:
    """One file of a rosbag2 folder stands for the folder."""
    return (bag.parent if not bag.is_dir() and (bag.parent / METADATA).is_file() else bag).resolve()
