"""Finds another node that commands the robot, or that tells another story of its joints."""

import math

import numpy as np

from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import Fault

_SECONDS_REMEMBERED = 2.0
_SECONDS_TO_COMPARE = 0.5
_LEAST_JUMP = 0.1
_UNMEASURED_SPEED = 10.0


class Rivals:
    """The guard against rival publishers. Whoever sees the ROS graph keeps `joint_publishers` up to date."""

    def __init__(self, joints: JointInput) -> None:
        self._joints = joints
        self.joint_publishers = 1
        self.forget()

    def forget(self) -> None:
        """Start anew, after time has gone back."""
        self._fault: Fault | None = None
        self._found_at, self._listening_since = -math.inf, math.inf
        self._arrivals, self._jumped_at, self._jumps, self._position, self._speed = np.full(
            (5, len(self._joints.names)), math.nan
        )

    def fault(self, now: float) -> Fault | None:
        """Return what was found a short while ago."""
        return self._fault if now - self._found_at < _SECONDS_REMEMBERED else None

    def unreadiness(self, now: float) -> Fault | None:
        """Return why it is too early to start, if it is."""
        if self.joint_publishers > 1 and now - self._listening_since < _SECONDS_TO_COMPARE:
            return Fault("absent", "joint_states: its publishers are still being compared. Ask again in a moment")
        return None

    def note_commander(self, names: str, topic: str, now: float) -> None:
        """Take a joint command that is not ours, and the nodes that may have sent it."""
        message = f"another node sends commands on {topic}: {names}. Stop it first"
        self._fault, self._found_at = Fault("rival", message), now

    def note_joints(self, now: float) -> None:
        """Take a joint state. Messages do not say who sent them, but no joint jumps away and back again."""
        joints, self._listening_since = self._joints, min(self._listening_since, now)
        speed = np.where(joints.is_finite[1], np.abs(joints.velocity), _UNMEASURED_SPEED)
        seconds = np.maximum(joints.arrivals - self._arrivals, 2 * min(joints.period, joints.timeout))
        change = joints.position - self._position
        # A joint without a range may wrap around.
        size = np.abs((change + math.pi) % math.tau - math.pi)
        jumped = joints.needed[0] & (size > _LEAST_JUMP + 2 * np.maximum(speed, self._speed) * seconds)
        if jumped.any():
            if (back := jumped & (change * self._jumps < 0) & (now - self._jumped_at < _SECONDS_REMEMBERED)).any():
                advice = "Stop one of them, such as a joint_state_publisher"
                message = f"joint_states: two publishers disagree about {joints.chosen(back)}. {advice}"
                self._fault, self._found_at = Fault("rival", message), now
            self._jumps[jumped], self._jumped_at[jumped] = change[jumped], now
        self._arrivals = np.where(np.isfinite(joints.arrivals), joints.arrivals, math.nan)
        self._position, self._speed = joints.position.copy(), speed
