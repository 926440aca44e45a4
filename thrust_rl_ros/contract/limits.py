"""A contract's limits and poses, as arrays in the node's joint order.

A *joint command* is an array (5, joints), whose rows are position (rad or m), velocity (per second), effort (N m or N),
kp and kd. *Readings* (2, joints) are its first two rows as measured, and a `position` is (joints,).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.spec import Limits, PolicySpec, Pose, bounds, each
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

POSITION, VELOCITY, EFFORT, KP, KD = range(5)
ROWS = 5

FALLBACK_TILT = 1.0
FALLBACK_ACTION = 100.0
FALLBACK_VELOCITY = 100.0  # Of a joint that takes a position: more than any geared motor makes.
# A limit is usually the motor's top speed, which a foot's impact passes for a moment.
OVERSPEED = 1.2
# In rad/s, and of the velocity limit. A joint with little damping swings at up to twice the rate of its target.
REACHING_RATE, _REACHING_SHARE = 1.0, 0.4
_PLACEHOLDER_TORQUE = 1e5  # Simulators write 1e9 for none.
_PAST_SATURATION = 3.0


class JointLimits:
    """What a policy and its robot can bear.

    Without those in `missing`, nothing may move. Those in `unknown` are infinite, or a fallback.
    """

    def __init__(
        self,
        spec: PolicySpec,
        names: Sequence[str],
        position_margin: float = 0.0,
        simulation: SimulationRecord | None = None,
        robot_limits: Limits | None = None,
    ) -> None:
        """`position_margin` is how far a measured position may pass its limit.

        `simulation` gives what the contract leaves out. `robot_limits` follow `names`, and stay in force.
        """
        self.order = np.array(spec.joint_indices(list(names)))
        modes = spec.action_modes
        self.is_driven = np.array([name in modes for name in names])
        # A held joint, like any of the three position modes, takes a position.
        self.interfaces = np.array([modes.get(name, "position").rpartition("_")[2] for name in names])
        self.takes_position = self.interfaces == "position"

        limits = _with_the_models(spec.limits, simulation)
        self.stated: Limits = _in_order(limits, self.order)
        if robot_limits:
            self.stated = tighter_limits(self.stated, robot_limits.model_copy(update={"action": None}))
        limits = self.stated
        self.low, self.high = bounds(limits.position, len(names), "limits.position")
        checked_speed, checked_action = (
            (simulation.velocity_limit, simulation.action_limit) if simulation else (None, None)
        )
        fallback_speed = checked_speed or np.where(self.takes_position, FALLBACK_VELOCITY, math.inf)
        self.velocity, self.torque, rate = (
            np.full(len(names), values, dtype=np.float64)
            for values in (limits.velocity or fallback_speed, limits.torque or math.inf, limits.target_rate or math.inf)
        )
        if spec.command.kind == "pose" and not limits.target_rate:
            # A policy that reaches has learnt to leap at its goal, as fast as its simulator let it.
            rate = np.minimum(_REACHING_SHARE * self.velocity, REACHING_RATE)
        # What the motors can give, where the contract allows less.
        self.motor_torque = (
            self._per_joint(simulation.robot.torque) if simulation and simulation.robot.torque else self.torque
        )
        self.overspeed = OVERSPEED * self.velocity
        self.bearable = Bounds(
            [self.low - position_margin, -self.overspeed], [self.high + position_margin, self.overspeed]
        )
        self._torques = Bounds(-self.torque, self.torque)
        self.tilt = limits.tilt or FALLBACK_TILT
        self.kp, self.kd = self._per_joint(spec.kp), self._per_joint(spec.kd)
        self.damping = self._per_joint(spec.damping_kd or spec.kd)
        # The torque for each unit of a joint's target.
        self.gain = np.select([self.takes_position, self.interfaces == "velocity"], [self.kp, self.kd], 1.0)
        self.action_columns = [list(names).index(name) for name in modes]
        # The output of a policy with a table is no action, but the value of each row.
        self.action = limits.action or (math.inf if spec.action.table else checked_action or self._useful_action(spec))

        self.stand = self._joint_command_of(spec.stand or spec.default_pose)
        self.lie = self._joint_command_of(spec.lie) if spec.lie else None
        self.is_stiff: Array = self.kp + self.stand[KP] + (0 if self.lie is None else self.lie[KP]) > 0
        self._period = spec.control_dt
        self._longest_move = np.where(self.takes_position | self.is_stiff, rate * spec.control_dt, math.inf)
        self._reach = Bounds([-self._longest_move, -self.velocity], [self._longest_move, self.velocity])
        self._lowest_target, self._highest_target = self._reach.low[POSITION], self._reach.high[POSITION]

        self.can_stand = bool(self.stand[KP, self.interfaces == "effort"].all())
        self.missing = [name for name in ("position", "torque") if getattr(limits, name) is None]
        applies = {
            "target_rate": self.takes_position[self.is_driven].any() and spec.command.kind != "pose",
            "position": False,
            "torque": False,
        }
        applies |= {"velocity": not checked_speed, "action": not (spec.action.table or checked_action)}
        self.unknown = [name for name, value in limits if value is None and applies.get(name, True)]
        if spec.damping_kd is None and not self.damping[self.is_driven].all():
            self.unknown.append("damping_kd")

    def bound_rates(self, joint_command: Array, last_position: Array, period: float) -> None:
        """Keep position targets within a `period` of the last, and velocity targets within the joints' limits."""
        longest_move = self._longest_move if period == self._period else self._longest_move * (period / self._period)
        np.subtract(last_position, longest_move, self._lowest_target)
        np.add(last_position, longest_move, self._highest_target)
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

    def _useful_action(self, spec: PolicySpec) -> float:
        """Return a few times the action at which every motor gives its all, wherever in its range the joint is."""
        span = np.select(
            [self.takes_position, self.interfaces == "velocity"], [self.high - self.low, self.velocity], 0.0
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            useful = (span + self.torque / self.gain)[self.action_columns] / np.abs(spec.action.scale)
        # What a clip cuts off does no harm, so the network may have learnt to give any amount of it.
        is_clipped = spec.action.clip or spec.action.target_clip
        return FALLBACK_ACTION if is_clipped else float(np.fmin(_PAST_SATURATION * useful.max(), FALLBACK_ACTION))

    def _per_joint(self, values: Sequence[float] | Array) -> Array:
        return np.array(each(values, len(self.order), ""), dtype=np.float64).take(self.order)

    def _joint_command_of(self, pose: Pose) -> Array:
        joint_command = np.zeros((ROWS, len(self.order)))
        joint_command[POSITION] = self._per_joint(pose.position)
        joint_command[KP] = self._per_joint(pose.kp) * (self.interfaces != "velocity")
        # A wheel, or a joint under torque control, would otherwise be limp.
        joint_command[KD] = np.maximum(self._per_joint(pose.kd), self.damping * (joint_command[KP] == 0))
        return joint_command


def lack_of(missing: Sequence[str]) -> str:
    """Return the cause and the fix for the `missing` limits."""
    return (
        f"the policy has no {' and '.join(missing)} limits. Take them from the robot's model with "
        "`thrust-rl check FILE --robot XML`, "
        f"or state them with `thrust-rl import FILE --set limits.{missing[-1]}=VALUES -o FILE`"
    )


def tighter_limits(ours: Limits, theirs: Limits) -> Limits:
    """Return the tighter of each limit. Both must have the joints in one order."""
    return validate(Limits, {name: tighter(value, getattr(theirs, name), name == "position") for name, value in ours})


def tighter(ours: Any, theirs: Any, is_range: bool) -> Any:
    """Return the tighter of two amounts or ranges, of which either may be None."""
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    if is_range:
        ours, theirs = (np.stack(bounds(ranges, len(ranges), ""), axis=1) for ranges in (ours, theirs))
    ours, theirs = np.broadcast_arrays(ours, theirs)
    # Ranges that do not meet leave the nearest end of `theirs`.
    return (np.clip(ours, theirs[:, :1], theirs[:, 1:]) if is_range else np.minimum(ours, theirs)).tolist()


def _with_the_models(limits: Limits, simulation: SimulationRecord | None) -> Limits:
    robot = simulation.robot if simulation else None
    position = limits.position or (robot.position if robot else None)
    stated = np.array(limits.torque or [math.inf])
    known = np.where(stated < _PLACEHOLDER_TORQUE, stated, (robot.torque if robot else None) or math.inf)
    torque = known.tolist() if np.isfinite(known).all() else None
    velocity = limits.velocity or (robot.velocity if robot else None)
    return limits.model_copy(update={"position": position, "torque": torque, "velocity": velocity})


def _in_order(limits: Limits, order: Array) -> Limits:
    per_joint = {name: each(values, len(order), name) for name, values in limits if isinstance(values, list)}
    return limits.model_copy(update={name: [values[joint] for joint in order] for name, values in per_joint.items()})


def torque_of(joint_command: Array, readings: Array) -> Array:
    """Return the torque (joints,) that a driver makes of a joint command."""
    parts = joint_command[KP:] * (joint_command[:EFFORT] - readings)
    torque: Array = parts[POSITION] + parts[VELOCITY] + joint_command[EFFORT]
    return torque
