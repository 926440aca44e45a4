"""Pictures of a simulated robot. They show the outline of each shape, so they need no display and no OpenGL."""

import io
import math
from collections.abc import Iterator
from itertools import product

import mujoco
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from thrust_rl_ros.sim.ground import Ground
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.shapes import hull_points
from thrust_rl_ros.utils.types import Array

FRAME_SECONDS = 0.04
_SIZE = (480, 360)
_AZIMUTH, _ELEVATION = math.radians(-55), math.radians(18)
_GRID, _GRID_LINES = 0.25, 14
_GROUND, _LINES, _OBSTACLE, _TEXT = (238, 240, 243), (205, 210, 216), (190, 170, 140), (20, 20, 20)
_TONES, _LIGHT = 16, np.array([0.48, -0.36, 0.8])
_NEAR, _FAR = np.array([125, 170, 220]), np.array([40, 70, 115])


def gif(frames: Iterator[Image.Image], seconds: float, comment: bytes = b"") -> bytes:
    """Return a file that shows each frame for that long."""
    stream = io.BytesIO()
    next(frames).save(
        stream, "GIF", save_all=True, append_images=frames, duration=1e3 * seconds, loop=0, comment=comment
    )
    return stream.getvalue()


class OutlineCamera:
    """It follows the robot's centre of mass from a fixed direction."""

    def __init__(self, robot: RobotModel) -> None:
        self._model = model = robot.model
        self._data, self.first_pose = robot.posed(), robot.at_rest.qpos
        self._root = robot.base or 0
        is_solid = (model.geom_contype | model.geom_conaffinity) > 0
        is_shown = is_solid | (model.body_rootid[model.geom_bodyid] == robot.base if robot.base else True)
        shapes = {geom: hull_points(model, geom) for geom in np.flatnonzero(is_shown).tolist()}
        self._shapes = {geom: points for geom, points in shapes.items() if points is not None}
        self._is_moving = moving = model.body_weldid[model.geom_bodyid] > 0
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
        tones = np.outer(np.linspace(0.55, 1.1, _TONES), _OBSTACLE).astype(int).ravel()
        self._palette = [*_GROUND, *_LINES, *_OBSTACLE, *_TEXT, *shades.tolist(), *tones.tolist()]
        self._faces = {geom: self._visible_faces(geom, robot.ground) for geom in self._shapes if not moving[geom]}

    def _visible_faces(self, geom: int, ground: Ground) -> list[tuple[Array, int]]:
        """Return the triangles of a fixed shape that face the camera, each with its colour. An outline hides a step."""
        points = self._shapes[geom] @ self._data.geom_xmat[geom].reshape(3, 3).T + self._data.geom_xpos[geom]
        beside = points[:, :2] + 0.05 * np.sign(points[:, :2] - points[:, :2].mean(axis=0))
        if points[:, 2].max() > (buried := np.min(ground.height(*beside.T))) + 1e-3:
            points[:, 2] = np.maximum(points[:, 2], buried)
        hull = ConvexHull(points := np.unique(points, axis=0), qhull_options="QJ")
        tones = np.interp(hull.equations[:, :3] @ _LIGHT, (0.0, 1.0), (32, 31 + _TONES)).round().astype(int)
        return [
            (points[hull.simplices[face]], int(tones[face]))
            for face in np.flatnonzero(hull.equations[:, :3] @ self._axes[2] > 0)
        ]

    def picture(self, pose: Array, caption: str, mark: Array | None = None) -> Image.Image:
        """Return the robot at a `qpos`. `mark` (3,) is a point of the world to ring."""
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
        is_moving = self._is_moving
        # The ground's shapes lie on one another.
        order = np.where(is_moving, depths, data.geom_xpos[:, 2])
        is_near = (
            np.linalg.norm(data.geom_xpos - centre, axis=1) - model.geom_rbound < _SIZE[0] / self._pixels_per_metre
        )
        for geom in sorted(filter(is_near.__getitem__, self._shapes), key=lambda geom: (is_moving[geom], order[geom])):
            if not is_moving[geom]:
                for triangle, tone in self._faces[geom]:
                    pen.polygon(on_screen(triangle).ravel().tolist(), tone)
                continue
            points = on_screen(self._shapes[geom] @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
            shade = int(np.interp(depths[geom], (-0.2, 0.2), (8, 31)))
            pen.polygon(points[ConvexHull(points, qhull_options="QJ").vertices].ravel().tolist(), shade, 4)
        if mark is not None:
            pen.ellipse([*(on_screen(mark) - 6), *(on_screen(mark) + 6)], outline=3, width=2)
        pen.text((8, 6), caption, 3)
        return image
