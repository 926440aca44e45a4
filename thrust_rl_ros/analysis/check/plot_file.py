"""Where the plot goes: never over an input."""

import os
from pathlib import Path

from thrust_rl_ros.analysis.calibration.model_file import picture_files
from thrust_rl_ros.analysis.check.subject import Subject
from thrust_rl_ros.errors import InputError


def plot_file(named: Path | None, subject: Subject) -> Path:
    """Return the named file, or NAME_check.png in the working directory. Refuse a bad place before the wait."""
    plot, advice = named or Path(f"{subject.path.stem[:60]}_check.png"), "Name another file with --plot."
    if plot.suffix != ".png" or plot.is_dir():
        raise InputError(f"{plot}: the plot is a PNG file. Give --plot a file name that ends in .png.")
    inputs = [str(subject.path), *picture_files(subject.robot.spec)]
    if plot.exists() and any(plot.samefile(file) for file in inputs if os.path.exists(file)):
        raise InputError(f"{plot}: the plot would replace the policy, or a file that the robot uses. {advice}")
    folder = next(parent for parent in plot.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{plot}: the plot cannot be written in {folder}. {advice}")
    return plot
