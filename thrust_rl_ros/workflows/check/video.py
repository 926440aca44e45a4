"""A film of a check's runs."""

import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from thrust_rl_ros.sim.film import FRAME_SECONDS, OutlineCamera, gif
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import unwritable_folder
from thrust_rl_ros.workflows.check.trial import Trial
from thrust_rl_ros.workflows.plotting import label

_SIGNATURE = b"thrust-rl check"
_HEADER_BYTES = 1 << 16
_MOST_FRAMES, _HELD_FRAMES = 2000, 15


def require_video_file(path: Path) -> None:
    """Refuse a --video that cannot be written, or that would replace someone's file."""
    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise InputError(f"{path}: give --video a file name that ends in .gif or .mp4.")
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise InputError(f"{path}: an .mp4 needs the program ffmpeg. Install it, or give a name that ends in .gif.")
    if folder := unwritable_folder(path):
        raise InputError(f"{path}: the video cannot be written in {folder}. Name another file with --video.")
    if os.path.lexists(path):
        with path.open("rb") as stream:
            start = stream.read(_HEADER_BYTES)
        if start and _SIGNATURE not in start:
            raise InputError(f"{path} exists, and is no earlier video of `check`. Name another file with --video.")


def film(robot: RobotModel, trials: list[Trial], period: float, suffix: str) -> bytes:
    """Return the runs one after another, as a file with that suffix. Long ones play faster."""
    steps = sum(len(trial.poses) for trial in trials)
    stride = max(round(FRAME_SECONDS / period), 1)
    seconds, stride = stride * period, stride * max(math.ceil(steps / stride / _MOST_FRAMES), 1)
    frames = _frames(OutlineCamera(robot), trials, period, stride)
    return _mp4(frames, seconds) if suffix.lower() == ".mp4" else gif(frames, seconds, _SIGNATURE)


def _frames(camera: OutlineCamera, trials: list[Trial], period: float, stride: int) -> Iterator[Image.Image]:
    for trial in trials:
        poses = trial.poses if len(trial.poses) else [camera.first_pose]
        command = " ".join(f"{value:g}" for value in trial.run.command or ())
        title = f"{trial.run.name} ({command})" if command else trial.run.name
        for step in range(0, len(poses), stride):
            yield camera.picture(poses[step], f"{title}  {step * period:.1f} s")
        last = camera.picture(poses[-1], f"{title}\n{label(trial.run.reason or 'ok', 80)}")
        yield from [last] * _HELD_FRAMES


def _mp4(frames: Iterator[Image.Image], seconds: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(frames):
            frame.save(Path(folder, f"{number}.png"), compress_level=1)
        command = ["ffmpeg", "-v", "error", "-framerate", f"{1 / seconds:g}", "-i", "%d.png", "-pix_fmt", "yuv420p"]
        command += ["-movflags", "faststart", "-metadata", f"comment={_SIGNATURE.decode()}", "film.mp4"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise InputError(f"ffmpeg failed: {one_line(Exception(result.stderr))}. Give --video a .gif file.")
        return Path(folder, "film.mp4").read_bytes()
