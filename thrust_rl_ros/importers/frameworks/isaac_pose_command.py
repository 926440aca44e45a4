"""Isaac Lab's UniformPoseCommand, which its Reach tasks use."""

from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel

from thrust_rl_ros.utils.rotation import from_roll_pitch_yaw

_ANGLES_TRIED = 17


class _PoseRanges(BaseModel):
    pos_x: tuple[float, float]
    pos_y: tuple[float, float]
    pos_z: tuple[float, float]
    roll: tuple[float, float]
    pitch: tuple[float, float]
    yaw: tuple[float, float]


class PoseCommand(BaseModel):
    """The pose of a body in the frame of the robot's root, drawn from ranges of its position and its Euler angles."""

    body_name: str
    ranges: _PoseRanges
    make_quat_unique: bool = False

    def contract(self) -> dict[str, Any]:
        """Return a contract's `command` and `command_limits`. The rest is the middle of the ranges."""
        ranges = np.array([pair for _, pair in self.ranges])
        angles = product(*(np.linspace(low, high, _ANGLES_TRIED) for low, high in ranges[3:]))
        quaternions = np.array([self._quaternion(*each) for each in angles])
        limits = np.vstack([ranges[:3], np.column_stack([quaternions.min(axis=0), quaternions.max(axis=0)])])
        middle = ranges.mean(axis=1)
        rest = np.append(middle[:3], self._quaternion(*middle[3:])).clip(*limits.T)
        command = {"kind": "pose", "body": self.body_name, "rest": (rest.round(6) + 0.0).tolist()}
        return {"command": command, "command_limits": (limits.round(6) + 0.0).tolist()}

    def _quaternion(self, roll: float, pitch: float, yaw: float) -> list[float]:
        quaternion = from_roll_pitch_yaw(roll, pitch, yaw)
        return [-part if self.make_quat_unique and quaternion[3] < 0 else part for part in quaternion]
