"""The joint command of a robot that is stopped."""

import math

import numpy as np

from thrust_rl_ros.contract.limits import KD, KP, POSITION, ROWS, JointLimits, torque_of
from thrust_rl_ros.contract.spec import Pose
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.utils.types import Array

_SECONDS_AVERAGED = 0.5  # Over this long, the torques that speed a joint up and slow it down mostly cancel.
_HEAVIEST_SHARE = 0.5  # Of the torque limit. More is taken for a push against something, and is let go.
_MOVED = 0.05


class Damping:
    """The safe command of a robot on the ground: it sinks."""

    holds = False

    def __init__(self, joints: JointInput, limits: JointLimits) -> None:
        self._joints, self._limits = joints, limits

    def command(self) -> Array:
        """Return the safe command (5, joints) as of now."""
        joint_command = np.zeros((ROWS, len(self._joints.names)))
        joint_command[POSITION], joint_command[KD] = self._joints.held_position, self._limits.damping
        return joint_command

    def note_motion(self, joint_command: Array, seconds: float) -> None:
        """Take a joint command that moves the robot, and stands for that long."""

    def note_pause(self) -> None:
        """Take a joint state that has come while nothing was sent. The robot may have been moved meanwhile."""


class Hold(Damping):
    """The safe command of a fixed robot, which damping would drop: it keeps the pose in which it stopped."""

    def __init__(self, joints: JointInput, limits: JointLimits, spare_gains: Pose | None) -> None:
        """The gains are the policy's, or else those of the stand pose, or else `spare_gains`."""
        super().__init__(joints, limits)
        self._gains = np.array([np.zeros(len(joints.names)), limits.damping])
        spare = [np.array([spare_gains.kp, spare_gains.kd])[:, limits.order]] if spare_gains else []
        for kp, kd in (*spare, limits.stand[KP:], np.array([limits.kp, limits.kd])):
            self._gains = np.where(kp > 0, [kp, np.maximum(kd, limits.damping)], self._gains)
        self._is_stiff = self._gains[0] > 0
        self.holds = bool(self._is_stiff.any())
        self._compliance = 1 / np.where(self._is_stiff, self._gains[0], math.inf)
        self._reach = np.where(self._is_stiff, limits.torque, 0.0) * self._compliance
        self._heaviest = _HEAVIEST_SHARE * limits.torque
        self._target: Array = np.full(len(joints.names), math.nan)
        self._position, self._load = np.zeros((2, len(joints.names)))

    def command(self) -> Array:
        joint_command, position = super().command(), self._joints.held_position
        # A target at the joint itself would let it sag until its error carries the load.
        target = np.where(np.isnan(self._target), position + self._load * self._compliance, self._target)
        # A joint that is moved by force takes its target along, and does not spring back further than this.
        self._target = np.minimum(np.maximum(target, position - self._reach), position + self._reach)
        joint_command[POSITION], joint_command[KP:], self._position[:] = self._target, self._gains, position
        return joint_command

    def note_motion(self, joint_command: Array, seconds: float) -> None:
        self._target[:] = math.nan
        torque = np.minimum(
            np.maximum(torque_of(joint_command, self._joints.readings), -self._heaviest), self._heaviest
        )
        self._load += min(seconds / _SECONDS_AVERAGED, 1.0) * (torque - self._load)

    def note_pause(self) -> None:
        if not (np.abs(self._joints.held_position - self._position) < _MOVED).all():
            self._target[:], self._load[:] = math.nan, 0.0
