"""Whether a robot stands, lies or has fallen, and whether it can stay up without its policy."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.kinematics import matrices
from thrust_rl_ros.contract.legs import Legs
from thrust_rl_ros.contract.limits import POSITION, JointLimits
from thrust_rl_ros.contract.spec import Motion, PolicySpec
from thrust_rl_ros.utils.types import Array

UPRIGHT_TILT = 0.6
_FALLEN_TILT = 1.25  # A robot that lies on the ground may be propped up by a limb.
_FLAT = 1.5
_TILT_BEYOND_CLIP = 1.0
_CLIP_SLACK = 0.3  # How far the robot may be ahead of its clip, or behind it (s).
_GETTING_UP_TILT = 2.5  # A policy that bears this much works from the ground.
# Shares of the standing height:
_LYING, _COLLAPSED, _BOW = 0.6, 0.45, 0.1
# Without kinematics, a robot lies if this share of its joints is this far from standing (rad).
_FOLDED_SHARE, _FOLDED_ANGLE = 0.25, 0.6
_FEWEST_LEG_JOINTS = 6


class Posture:
    """What one policy's contract, and its robot's model if that is known, say about staying up.

    `holds_pose` is whether the robot is known to stay up on its stand pose alone, and `balances` whether it is known
    not to. A `step` counts from the policy's start, and is None while the policy does not run.
    """

    def __init__(
        self,
        spec: PolicySpec,
        limits: JointLimits,
        names: Sequence[str],
        robot: RobotFacts | None,
        has_imu: bool,
        gets_up: bool = False,
    ) -> None:
        self._limits = limits
        self.is_fixed = robot.fixed_base if robot else not has_imu
        self.balances = bool(robot and robot.balances)
        is_steady = not (robot.balances or robot.sags) if robot else self.is_fixed or limits.lie is not None
        self.holds_pose = is_steady and limits.can_stand
        self._tilt = math.pi if gets_up and spec.motion is None else limits.tilt
        self._gets_up = self._tilt > _GETTING_UP_TILT and spec.motion is None
        self._clip_tilts, self._is_clip_upright = (
            _clip_posture(spec.motion, spec.control_dt) if spec.motion else ([], [])
        )
        self.hides_falls = limits.tilt > _FLAT and not (robot or spec.motion or self._gets_up)

        self.legs = Legs(robot.feet, names) if robot and robot.feet else None
        self.height, self.bow = 0.0, None
        if self.legs:
            stand = limits.stand[POSITION]
            self.height = min(map(self.legs.height, (stand, spec.default_position[limits.order])))
            if has_imu and not self.balances:
                self.bow = self.legs.bow(stand, limits.is_stiff, _BOW * self.height)

    def tilt_limit(self, step: int | None) -> float:
        """Return the tilt past which the robot has fallen. Only a running policy may lean further than that."""
        limit = self._tilt
        if self._clip_tilts:
            return min(limit, self._clip_tilts[self._frame(step)] + _TILT_BEYOND_CLIP)
        return limit if step is not None or self._gets_up else min(limit, _FALLEN_TILT)

    def is_lying(self, position: Array) -> bool:
        """Return whether the robot must stand up before its policy can take over."""
        limits = self._limits
        to_stand = (limits.stand[POSITION] - position)[limits.is_stiff]
        if limits.lie is not None:
            to_lie = (limits.lie[POSITION] - position)[limits.is_stiff]
            if to_lie.dot(to_lie) < to_stand.dot(to_stand):
                return True
        if self.is_fixed or not self._must_be_up(None):
            return False
        if self.legs:
            return self.height > 0 and self.legs.height(position) < _LYING * self.height
        return len(to_stand) >= _FEWEST_LEG_JOINTS and bool((np.abs(to_stand) > _FOLDED_ANGLE).mean() > _FOLDED_SHARE)

    def has_collapsed(self, position: Array, up: Sequence[float], step: int | None) -> bool:
        """Return whether the body is down by its feet. `up` is the world's z axis in the body frame."""
        if not (self.legs and self.height > 0 and self._must_be_up(step)):
            return False
        return self.legs.height(position, up) < _COLLAPSED * self.height

    def _must_be_up(self, step: int | None) -> bool:
        return self._is_clip_upright[self._frame(step)] if self._clip_tilts else not self._gets_up

    def _frame(self, step: int | None) -> int:
        return min(max(step or 0, 0), len(self._clip_tilts) - 1)


def _clip_posture(motion: Motion, period: float) -> tuple[list[float], list[bool]]:
    """Return, around each frame, the clip's largest tilt and whether it is upright throughout."""
    tilts = np.arccos(matrices(np.array(motion.anchor_orientation))[:, 2, 2].clip(-1.0, 1.0))
    heights, reach = np.array(motion.anchor_position)[:, 2], math.ceil(_CLIP_SLACK / period)
    is_down = (tilts > UPRIGHT_TILT) | (heights < _LYING * heights.max())
    padded = np.pad([tilts, is_down], ((0, 0), (reach, reach)), mode="edge")
    largest_tilt, is_ever_down = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=1).max(axis=2)
    return largest_tilt.tolist(), (is_ever_down == 0).tolist()
