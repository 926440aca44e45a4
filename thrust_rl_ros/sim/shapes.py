"""A model's shapes as convex hulls."""

from itertools import product
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.utils.types import Array

# A shape counts as the hull of its furthest points in these directions.
_DIRECTIONS = np.array(
    [way / np.linalg.norm(way) for way in map(np.array, product((-2, -1, 0, 1, 2), repeat=3)) if way.any()]
)


def hull_points(model: Any, geom: int) -> Array | None:
    """Return points on a shape's hull, in its own frame. A plane and a height field have none."""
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


def solid_geoms(model: Any) -> Array:
    """Return which geoms can collide."""
    solid: Array = (model.geom_contype | model.geom_conaffinity).astype(bool)
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return solid


def fixed_geoms(model: Any) -> Array:
    """Return which geoms are fixed to the world, or moved only by hand."""
    fixed: Array = ((model.body_weldid == 0) | (model.body_mocapid >= 0))[model.geom_bodyid]
    return fixed
