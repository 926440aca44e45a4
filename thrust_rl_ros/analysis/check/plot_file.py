"""Where the plot goes: never over an input."""

import os
from pathlib import Path

from thrust_rl_ros.analysis.calibration.model_file import picture_files
from thrust_rl_ros.analysis.check.subject import Subject
from thrust_rl_ros.errors import InputError
from thrust_rl_ros.files import require_writable_png


def plot_file(named: Path | None, subject: Subject) -> Path:
    """Return the named file, or NAME_check.png in the working directory. Refuse a bad place before the wait."""
    plot, advice = named or Path(f"{subject.path.stem[:60]}_check.png"), "Name another file with --plot."
    require_writable_png(plot)
    inputs = [str(subject.path), *picture_files(subject.robot.spec)]
    if plot.exists() and any(plot.samefile(file) for file in inputs if os.path.exists(file)):
        raise InputError(f"{plot}: the plot would replace the policy, or a file that the robot uses. {advice}")
    return plot
