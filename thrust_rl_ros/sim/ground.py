"""The height of a scene's ground, at many points at once."""

import copy
import math
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import ConvexHull

from thrust_rl_ros.sim.shapes import fixed_geoms, hull_points, solid_geoms
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array, ToDevice

_FINEST_CELL, _MOST_CELLS = 0.02, 8_000_000
_STEEPEST_PLANE = 0.5  # The least upward part of a normal. A plane that is steeper is a wall.

# A shape's corners (points, 3), and the height of its top at x and y, which is minus infinity beside it.
_Surface = tuple[Array, Callable[[Array, Array], Array]]


class Ground:
    """The top of all that is solid and fixed to the world, without what hangs over the robot's start.

    Planes are exact. Other shapes are sampled once, in cells of 2 cm, or larger ones in a scene of over 3,200 m^2.
    """

    def __init__(self, model: Any, data: Any, start: Array) -> None:
        """`start` (3,) is a point of the robot, in the world."""
        self._planes: list[Array] = []
        surfaces: list[_Surface] = []
        for geom in np.flatnonzero(solid_geoms(model) & fixed_geoms(model)).tolist():
            place, axes = data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3)
            if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_HFIELD:
                surfaces.append(_height_field(model, model.geom_dataid[geom], place, axes))
            elif (points := hull_points(model, geom)) is not None:
                surfaces.append(_convex(points @ axes.T + place))
            elif axes[2, 2] > _STEEPEST_PLANE:
                self._planes.append(np.append(-axes[:2, 2], axes[:, 2] @ place) / axes[2, 2])
        surfaces = [(corners, top) for corners, top in surfaces if not _hangs_over(corners, top, start)]
        self._cells: Array | None = None
        if surfaces:
            self._sample(surfaces)
        if not self._planes:
            self._planes = [np.array([0.0, 0.0, min((corners[:, 2].min() for corners, _ in surfaces), default=0.0)])]
        self.is_flat = not surfaces and not any(plane[:2].any() for plane in self._planes)
        self._level = float(max(plane[2] for plane in self._planes))

    def on(self, to_device: ToDevice) -> "Ground":
        """Return the same ground for points on a backend's device."""
        moved = copy.copy(self)
        moved._cells = None if self._cells is None else to_device(self._cells)
        return moved

    def height(self, x: Array, y: Array) -> Any:
        """Return its height in the world at each point (m). A flat ground gives one number."""
        if self.is_flat:
            return self._level
        heights: Any = -math.inf
        if self._cells is not None:
            row, column = (
                np.clip((along - first) / self._cell, 0, count - 1).astype(np.int64)
                for along, first, count in zip((x, y), self._corner, self._shape, strict=True)
            )
            heights = self._cells[row * self._shape[1] + column]
        for along_x, along_y, level in self._planes:
            heights = np.maximum(heights, along_x * x + along_y * y + level if along_x or along_y else level)
        return heights

    def scan(self, points: Array, position: Array, orientation: Array) -> Array:
        """Return how far each base is above the ground at `points` (points, 2) of its level frame.

        `position` is (robots, 3), `orientation` (robots, 4) as x, y, z, w, and the result (robots, points).
        """
        cosine, sine = (part[:, None] for part in rotation.heading(*orientation.T))
        x = position[:, 0:1] + cosine * points[:, 0] - sine * points[:, 1]
        y = position[:, 1:2] + sine * points[:, 0] + cosine * points[:, 1]
        above: Array = position[:, 2:3] - self.height(x, y) + np.zeros(len(points))
        return above

    def _sample(self, surfaces: list[_Surface]) -> None:
        every = np.concatenate([corners[:, :2] for corners, _ in surfaces])
        self._cell = max(_FINEST_CELL, math.sqrt(np.ptp(every, axis=0).prod() / _MOST_CELLS))
        # A rim of empty cells stands for all that lies outside.
        self._corner = every.min(axis=0) - 2 * self._cell
        self._shape = (np.ptp(every, axis=0) / self._cell).astype(int) + 5
        cells = np.full(self._shape, -np.inf)
        for corners, top in surfaces:
            first, last = ((ends[:2] - self._corner) // self._cell for ends in (corners.min(0), corners.max(0)))
            rows, columns = (np.arange(low, high + 1, dtype=int) for low, high in zip(first, last, strict=True))
            x, y = (self._corner[axis] + (each + 0.5) * self._cell for axis, each in enumerate((rows, columns)))
            patch = np.ix_(rows, columns)
            cells[patch] = np.maximum(cells[patch], top(*np.meshgrid(x, y, indexing="ij")))
        self._cells = cells.ravel()


def _hangs_over(corners: Array, top: Callable[[Array, Array], Array], start: Array) -> bool:
    return bool(corners[:, 2].min() > start[2] and np.isfinite(top(start[:1], start[1:2])[0]))


def _convex(corners: Array) -> _Surface:
    faces = np.unique(ConvexHull(np.unique(corners, axis=0), qhull_options="QJ").equations.round(7), axis=0)

    def top(x: Array, y: Array) -> Array:
        highest, lowest = np.full(x.shape, np.inf), np.full(x.shape, -np.inf)
        for along_x, along_y, up, offset in faces:
            # A wall counts as a face that is all but upright.
            height = -(along_x * x + along_y * y + offset) / (up or 1e-9)
            highest, lowest = (
                (np.minimum(highest, height), lowest) if up >= 0 else (highest, np.maximum(lowest, height))
            )
        return np.where(highest >= lowest, highest, -np.inf)

    return corners, top


def _height_field(model: Any, field: int, place: Array, axes: Array) -> _Surface:
    size, shape = model.hfield_size[field], (model.hfield_nrow[field], model.hfield_ncol[field])
    heights = size[2] * model.hfield_data[model.hfield_adr[field] :][: math.prod(shape)].reshape(shape)

    def top(x: Array, y: Array) -> Array:
        shares = np.stack([x - place[0], y - place[1]], axis=-1) @ axes[:2, :2] / size[:2] / 2 + 0.5
        indices = [shares[..., 1] * (shape[0] - 1), shares[..., 0] * (shape[1] - 1)]
        is_inside = (np.abs(shares - 0.5) <= 0.5).all(axis=-1)
        return np.where(is_inside, place[2] + map_coordinates(heights, indices, order=1, mode="nearest"), -np.inf)

    return (size[:3] * [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) @ axes.T + place, top
