"""What the joints say about the body of a robot whose feet are on the ground.

A `position` is (joints,) or (samples, joints), in rad. Vectors are in the body frame.
"""

from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.kinematics import Body, Chain
from thrust_rl_ros.utils.types import Array

UP = (0.0, 0.0, 1.0)
_FEET_IN_A_PLANE = 3
_NUDGE = 1e-4


class Legs:
    """The kinematics from the IMU to each foot. `joints` are the indices of those in the legs."""

    def __init__(self, feet: Sequence[Body], names: Sequence[str]) -> None:
        self._chains = [Chain(foot, lambda joints: [names.index(joint) for joint in joints]) for foot in feet]
        self.span_a_plane = len(feet) >= _FEET_IN_A_PLANE
        self.joints = sorted({names.index(hinge.joint) for foot in feet for hinge in foot.chain})

    def height(self, position: Array, up: Sequence[float] = UP) -> float:
        """Return how far the IMU is above the lowest foot (m)."""
        return -float((self._feet(position[None])[1][0] @ up).min())

    def ground_normals(self, position: Array) -> Array:
        """Return the ground's normal for each sample: that of the plane of the feet or, of a biped, of its soles."""
        rotations, places = self._feet(position)
        normals: Array = rotations[..., 2].mean(axis=1)
        if self.span_a_plane:
            normals = np.linalg.svd(places - places.mean(axis=1, keepdims=True))[2][:, -1]
            normals *= np.sign(normals[:, 2:])
        return normals

    def bow(self, position: Array, is_movable: Array, depth: float) -> Array:
        """Return the change of position that lowers the body by `depth` (m) over its front feet."""
        forward = self._feet(position[None])[1][0, :, 0]
        return self.lowering(position, is_movable, depth * (forward > forward.mean()))

    def lowering(self, position: Array, is_movable: Array, depths: Array | float) -> Array:
        """Return the small change of position that lowers the body by `depths` (m) over each foot."""
        nudged = position + _NUDGE * np.vstack([np.zeros(len(position)), np.diag(is_movable)])
        places = self._feet(nudged)[1]
        jacobian = ((places[1:] - places[0]) / _NUDGE).reshape(len(position), -1).T
        lifts = np.outer(np.broadcast_to(depths, len(self._chains)), UP)
        # The cut-off keeps a straight leg from asking for a large move.
        change: Array = np.linalg.pinv(jacobian, 0.05) @ lifts.ravel()
        return change

    def _feet(self, position: Array) -> tuple[Array, Array]:
        """Return the rotations (samples, feet, 3, 3) and the places (samples, feet, 3)."""
        level = np.tile(np.eye(3), (len(position), 1, 1))
        rotations, places = zip(*(chain.pose(level, position) for chain in self._chains), strict=True)
        return np.stack(rotations, axis=1), np.stack(places, axis=1)
