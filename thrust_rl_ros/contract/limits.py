"""A contract's limits and poses, as arrays in the node's joint order.

A *joint command* is an array (5, joints), whose rows are position (rad or m), velocity (per second), effort (N m or N),
kp and kd. *Readings* (2, joints) are its first two rows as measured, and a `position` is (joints,).
"""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec, Pose, bounds, each
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.types import Array

POSITION, VELOCITY, EFFORT, KP, KD = range(5)
ROWS = 5

FALLBACK_TILT = 1.0
FALLBACK_ACTION = 100.0
# A limit is usually the motor's top speed, which a foot's impact passes for a moment.
OVERSPEED = 1.2


class JointLimits:
    """What a policy and its robot can bear. An unknown limit is infinite, or a fallback, and listed in `unknown`."""

    def __init__(self, spec: PolicySpec, names: Sequence[str], position_margin: float = 0.0) -> None:
        """`position_margin` is how far a measured position may pass its limit."""
        self.order = np.array(spec.joint_indices(list(names)))
        limits = spec.limits
        self.low, self.high = (ends[self.order] for ends in bounds(limits.position, len(names), "limits.position"))
        self.velocity = self._per_joint(limits.velocity or [math.inf])
        self.overspeed = OVERSPEED * self.velocity
        self.torque = self._per_joint(limits.torque or [math.inf])
        self.bearable = Bounds(
            [self.low - position_margin, -self.overspeed], [self.high + position_margin, self.overspeed]
        )
        self._torques = Bounds(-self.torque, self.torque)
        self.tilt = limits.tilt or FALLBACK_TILT
        # The output of a policy with a table is no action, but the value of each row.
        self.action = limits.action or (math.inf if spec.action.table else FALLBACK_ACTION)
        self.kp, self.kd = self._per_joint(spec.kp), self._per_joint(spec.kd)
        self.damping = self._per_joint(spec.damping_kd or spec.kd)

        modes = spec.action_modes
        self.is_driven = np.array([name in modes for name in names])
        # A held joint, like any of the three position modes, takes a position.
        self.interfaces = np.array([modes.get(name, "position").rpartition("_")[2] for name in names])
        self.takes_position = self.interfaces == "position"
        rate = self._per_joint(limits.target_rate or [math.inf])
        self._longest_move = np.where(self.takes_position, rate * spec.control_dt, math.inf)
        self._reach = Bounds([-self._longest_move, -self.velocity], [self._longest_move, self.velocity])
        self._lowest_target, self._highest_target = self._reach.low[POSITION], self._reach.high[POSITION]

        held = Pose(position=spec.default_position.tolist(), kp=spec.kp.tolist(), kd=spec.kd.tolist())
        self.stand = self._joint_command_of(spec.stand or held)
        self.lie = self._joint_command_of(spec.lie) if spec.lie else None
        self.is_stiff: Array = self.kp + self.stand[KP] + (0 if self.lie is None else self.lie[KP]) > 0
        applies = {"target_rate": self.takes_position[self.is_driven].any(), "action": not spec.action.table}
        self.unknown = [name for name, value in limits if value is None and applies.get(name, True)]
        if spec.damping_kd is None and not self.damping[self.is_driven].all():
            self.unknown.append("damping_kd")
        if not self.stand[KP, self.interfaces == "effort"].all():
            self.unknown.append("stand")

    def is_lying(self, position: Array) -> bool:
        """Return whether the joints are nearer to the lie pose than to the stand pose."""
        if self.lie is None:
            return False
        to_lie, to_stand = ((pose[POSITION] - position)[self.is_stiff] for pose in (self.lie, self.stand))
        return bool(to_lie.dot(to_lie) < to_stand.dot(to_stand))

    def bound_rates(self, joint_command: Array, last_position: Array) -> None:
        """Keep position targets within one step of the last, and velocity targets within the joints' limits."""
        np.subtract(last_position, self._longest_move, self._lowest_target)
        np.add(last_position, self._longest_move, self._highest_target)
        targets, reach = joint_command[:EFFORT], self._reach
        if not reach.contains(targets):
            np.maximum(np.minimum(targets, reach.high), reach.low, out=targets)

    def bound_torque(self, joint_command: Array, readings: Array) -> Array | None:
        """Shrink targets towards pure damping until their torque is within the limit. Return which, if any.

        Position targets are not clamped to the joint's range: policies pass it on purpose, to make torque.
        """
        torque = torque_of(joint_command, readings)
        if self._torques.contains(torque):
            return None
        position, velocity = readings
        # No target may drive a joint on just because braking it takes more than the limit.
        braking = -joint_command[KD] * velocity
        most = np.maximum(self.torque, np.abs(braking))
        over: Array = np.abs(torque) > most
        kept = (np.copysign(most, torque) - braking)[over] / (torque - braking)[over]
        joint_command[POSITION, over] = position[over] + kept * (joint_command[POSITION] - position)[over]
        joint_command[VELOCITY:KP, over] *= kept
        return over

    def _per_joint(self, values: Sequence[float] | Array) -> Array:
        return np.array(each(values, len(self.order), ""), dtype=np.float64).take(self.order)

    def _joint_command_of(self, pose: Pose) -> Array:
        joint_command = np.zeros((ROWS, len(self.order)))
        joint_command[POSITION] = self._per_joint(pose.position)
        joint_command[KP] = self._per_joint(pose.kp) * (self.interfaces != "velocity")
        # A wheel, or a joint under torque control, would otherwise be limp.
        joint_command[KD] = np.maximum(self._per_joint(pose.kd), self.damping * (joint_command[KP] == 0))
        return joint_command


def torque_of(joint_command: Array, readings: Array) -> Array:
    """Return the torque (joints,) that a driver makes of a joint command."""
    parts = joint_command[KP:] * (joint_command[:EFFORT] - readings)
    torque: Array = parts[POSITION] + parts[VELOCITY] + joint_command[EFFORT]
    return torque
