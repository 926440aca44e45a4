"""Where the plot goes: never into a bag's folder."""

import tempfile
from pathlib import Path

from thrust_rl_ros.bags.storage.folder import METADATA
from thrust_rl_ros.errors import InputError


def check_plot_file(plot: Path, bag: Path) -> None:
    """Refuse a file that the user has named, if it is no PNG or would change the bag."""
    if plot.suffix != ".png" or plot.is_dir():
        raise InputError(f"{plot}: the plot is a PNG file. Give a file name that ends in .png.")
    place = plot.parent.resolve() / plot.name
    is_in_folder = (bag.parent / METADATA).is_file() and place.is_relative_to(bag.parent.resolve())
    if place.is_relative_to(bag.resolve()) or is_in_folder:
        raise InputError(f"{plot}: this would change the bag. Put the plot outside of its folder.")


def default_plot_file(bag: Path) -> Path:
    """Return a file in the working directory or, if that is the bag's own, in a new temporary one."""
    bag, here = bag.resolve(), Path.cwd().resolve()
    is_folder = bag.is_dir() or (bag.parent / METADATA).is_file()
    home = bag if bag.is_dir() else bag.parent
    is_inside = here.is_relative_to(home) if is_folder else here == home
    folder = Path(tempfile.mkdtemp(prefix="thrust-rl-")) if is_inside else here
    return folder / f"{(home.name if is_folder else bag.stem)[:60]}_replay.png"
