"""Watches a robot that a pose, and not its policy, is to keep up."""

import math

import numpy as np

from thrust_rl_ros.contract.limits import torque_of
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.utils.types import Array

_LOADED_SHARE = 0.1  # Of a joint's torque limit. The legs of a robot that hangs need less.
_TIPPING = 0.06
_STEPS_TIPPING = 3


class StandWatch:
    """Whether the legs carry the robot, and whether it is tipping over on them."""

    def __init__(self, sync: SensorSync) -> None:
        self._sync = sync
        self.reset()

    def reset(self) -> None:
        """Begin with a new pose."""
        self.is_on_feet = False
        self._least_tilt, self._steps_tipping = math.inf, 0

    @property
    def is_tipping(self) -> bool:
        """Whether the robot has begun to topple."""
        return self._steps_tipping >= _STEPS_TIPPING

    def note_step(self, slot: PolicySlot, joint_command: Array) -> None:
        """Take a joint command (5, joints) of the way to the stand pose."""
        joints, imu, posture = self._sync.joints, self._sync.imu, slot.posture
        if imu is None or (posture.holds_pose and posture.legs is None):
            return
        is_loaded = np.abs(torque_of(joint_command, joints.readings)) > _LOADED_SHARE * slot.joint_limits.motor_torque
        if posture.legs:
            is_loaded = is_loaded[posture.legs.joints]
        self.is_on_feet = bool(is_loaded.any()) and not posture.is_lying(joints.position)
        tilt = imu.tilt()
        self._least_tilt = min(self._least_tilt, tilt)
        is_tipping = self.is_on_feet and tilt > self._least_tilt + _TIPPING
        self._steps_tipping = self._steps_tipping + 1 if is_tipping else 0
