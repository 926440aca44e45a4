"""A film of a check's runs. It draws the outline of each shape itself, so it needs no display and no OpenGL."""

import io
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import unwritable_folder
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.check.trial import Trial
from thrust_rl_ros.workflows.plotting import label

_SIGNATURE = b"thrust-rl check"
_HEADER_BYTES = 1 << 16
_SIZE, _FRAME_SECONDS, _MOST_FRAMES, _HELD_FRAMES = (480, 360), 0.04, 2000, 15
_AZIMUTH, _ELEVATION = math.radians(-55), math.radians(18)
_GRID, _GRID_LINES = 0.25, 14
_GROUND, _LINES, _OBSTACLE, _TEXT = (238, 240, 243), (205, 210, 216), (190, 170, 140), (20, 20, 20)
_NEAR, _FAR = np.array([125, 170, 220]), np.array([40, 70, 115])
# Each shape is drawn as the hull of its furthest points in these directions.
_DIRECTIONS = np.array(
    [way / np.linalg.norm(way) for way in map(np.array, product((-2, -1, 0, 1, 2), repeat=3)) if way.any()]
)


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
    stride = max(round(_FRAME_SECONDS / period), 1)
    seconds, stride = stride * period, stride * max(math.ceil(steps / stride / _MOST_FRAMES), 1)
    frames = _frames(_Camera(robot), trials, period, stride)
    return _mp4(frames, seconds) if suffix.lower() == ".mp4" else _gif(frames, seconds)


def _frames(camera: "_Camera", trials: list[Trial], period: float, stride: int) -> Iterator[Image.Image]:
    for trial in trials:
        poses = trial.poses if len(trial.poses) else [camera.first_pose]
        command = " ".join(f"{value:g}" for value in trial.run.command or ())
        title = f"{trial.run.name} ({command})" if command else trial.run.name
        for step in range(0, len(poses), stride):
            yield camera.picture(poses[step], f"{title}  {step * period:.1f} s")
        last = camera.picture(poses[-1], f"{title}\n{label(trial.run.reason or 'ok', 80)}")
        yield from [last] * _HELD_FRAMES


def _gif(frames: Iterator[Image.Image], seconds: float) -> bytes:
    stream = io.BytesIO()
    next(frames).save(
        stream, "GIF", save_all=True, append_images=frames, duration=1e3 * seconds, loop=0, comment=_SIGNATURE
    )
    return stream.getvalue()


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


class _Camera:
    """It follows the robot's centre of mass from a fixed direction."""

    def __init__(self, robot: RobotModel) -> None:
        self._model = model = robot.model
        self._data, self.first_pose = robot.posed(), robot.at_rest.qpos
        self._root = robot.base or 0
        is_solid = (model.geom_contype | model.geom_conaffinity) > 0
        is_shown = is_solid | (model.body_rootid[model.geom_bodyid] == robot.base if robot.base else True)
        shapes = {geom: _points(model, geom) for geom in np.flatnonzero(is_shown).tolist()}
        self._shapes = {geom: points for geom, points in shapes.items() if points is not None}
        moving = model.body_weldid[model.geom_bodyid] > 0
        reach = np.linalg.norm(self._data.geom_xpos - self._data.subtree_com[self._root], axis=1) + model.geom_rbound
        own = moving & (model.body_rootid[model.geom_bodyid] == self._root if robot.base else True)
        self._pixels_per_metre = 0.38 * _SIZE[1] / reach[own].max(initial=0.1)
        toward = np.append(
            math.cos(_ELEVATION) * np.array([math.cos(_AZIMUTH), math.sin(_AZIMUTH)]), math.sin(_ELEVATION)
        )
        right = np.array([-math.sin(_AZIMUTH), math.cos(_AZIMUTH), 0.0])
        self._axes = np.array([right, np.cross(right, toward), toward])
        # A picture with its own few colours is written far sooner.
        shades = np.linspace(_FAR, _NEAR, 28).astype(int).ravel()
        self._palette = [*_GROUND, *_LINES, *_OBSTACLE, *_TEXT, *shades.tolist()]

    def picture(self, pose: Array, caption: str) -> Image.Image:
        model, data = self._model, self._data
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        centre, image = data.subtree_com[self._root], Image.new("P", _SIZE)
        image.putpalette(self._palette)
        pen, offsets = ImageDraw.Draw(image), _GRID * np.arange(-_GRID_LINES, _GRID_LINES + 1)

        def on_screen(points: Array) -> Array:
            pixels: Array = (points - centre) @ self._axes[:2].T * self._pixels_per_metre + np.divide(_SIZE, 2)
            return pixels

        origin = np.append((centre[:2] / _GRID).round() * _GRID, 0.0)
        for offset, (along, across) in product(offsets, (np.eye(3)[:2], np.eye(3)[1::-1])):
            pen.line(on_screen(origin + offset * across + np.outer(offsets[[0, -1]], along)).ravel().tolist(), 1)
        depths = (data.geom_xpos - centre) @ self._axes[2] * self._pixels_per_metre / _SIZE[1]
        is_moving = model.body_weldid[model.geom_bodyid] > 0
        for geom in sorted(self._shapes, key=lambda geom: (is_moving[geom], depths[geom])):
            points = on_screen(self._shapes[geom] @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
            shade = int(np.interp(depths[geom], (-0.2, 0.2), (8, 31))) if is_moving[geom] else 2
            pen.polygon(points[ConvexHull(points, qhull_options="QJ").vertices].ravel().tolist(), shade, 4)
        pen.text((8, 6), caption, 3)
        return image


def _points(model: Any, geom: int) -> Array | None:
    """Return points on a shape's hull, in its own frame. The ground has none."""
    kind, size, ways = mujoco.mjtGeom(model.geom_type[geom]).name, model.geom_size[geom], _DIRECTIONS
    if kind == "mjGEOM_MESH":
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        return np.array([vertices[(vertices @ way).argmax()] for way in ways])
    around = ways * (1, 1, 0) / np.maximum(np.linalg.norm(ways[:, :2], axis=1, keepdims=True), 1e-9)
    ends = np.sign(ways) * (0, 0, size[1])
    return {
        "mjGEOM_SPHERE": size[0] * ways,
        "mjGEOM_ELLIPSOID": size * ways,
        "mjGEOM_CAPSULE": size[0] * ways + ends,
        "mjGEOM_CYLINDER": size[0] * around + ends,
        "mjGEOM_BOX": size * np.sign(ways),
    }.get(kind)
