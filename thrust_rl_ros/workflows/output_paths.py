"""Where results may go: never over someone's file, and never into a bag's folder. Each is checked before the wait."""

import os
import tempfile
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from thrust_rl_ros.bags.read.folder import METADATA
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import unwritable_folder

_PNG_HEADER_BYTES = 256


def is_among(output: Path, inputs: Iterable[str | Path]) -> bool:
    """Return whether the output would replace one of these files."""
    return output.exists() and any(output.samefile(file) for file in inputs if os.path.exists(file))


def plot_signature(command: str) -> str:
    """Return the `Software` field by which a subcommand knows its own PNG files."""
    return f"thrust-rl {command}"


def is_replaceable_plot(plot: Path, command: str) -> bool:
    """Return whether nothing is there, or only an earlier plot of this subcommand."""
    if not os.path.lexists(plot):
        return True
    if not (plot.is_file() and os.access(plot, os.R_OK)):
        return False
    with plot.open("rb") as stream:
        start = stream.read(_PNG_HEADER_BYTES)
    return not start or f"Software\0{plot_signature(command)}".encode() in start


def require_plot_file(plot: Path, command: str) -> None:
    """Refuse a --plot that cannot be written, or that would replace someone's file."""
    if plot.suffix != ".png" or plot.is_dir():
        raise InputError(f"{plot}: the plot is a PNG file. Give --plot a file name that ends in .png.")
    if folder := unwritable_folder(plot):
        raise InputError(f"{plot}: the plot cannot be written in {folder}. Name another file with --plot.")
    if not is_replaceable_plot(plot, command):
        raise InputError(f"{plot} exists, and is no earlier plot of `{command}`. Name another file with --plot.")


def default_plot(stem: Path, command: str) -> Path:
    """Return STEM_COMMAND.png, with a number if that is someone's file."""
    endings = chain([""], (f"_{number}" for number in count(2)))
    plots = (Path(f"{stem}_{command}{ending}.png") for ending in endings)
    return next(plot for plot in plots if is_replaceable_plot(plot, command))


def require_outside(output: Path, bag: Path) -> None:
    """Refuse an output that would change the bag."""
    if (output.parent.resolve() / output.name).is_relative_to(_whole(bag)):
        raise InputError(f"{output}: this would change the bag. Put it outside of the bag's folder.")


def stem_named_after(bag: Path) -> Path:
    """Return a file's stem, in the working directory or, if that is the bag's own, in a new temporary one."""
    bag, here = _whole(bag), Path.cwd().resolve()
    is_inside = here.is_relative_to(bag) if bag.is_dir() else here == bag.parent
    folder = Path(tempfile.mkdtemp(prefix="thrust-rl-")) if is_inside else here
    return folder / (bag.name if bag.is_dir() else bag.stem)[:60]


def _whole(bag: Path) -> Path:
    """One file of a rosbag2 folder stands for the folder."""
    return (bag.parent if not bag.is_dir() and (bag.parent / METADATA).is_file() else bag).resolve()
