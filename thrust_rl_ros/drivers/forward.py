"""The forward controllers of ros2_control: an array of positions, of velocities or of efforts for each."""

from typing import NamedTuple

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY, JointLimits, torque_of
from thrust_rl_ros.drivers.base import CommandContext, Driver, DriverSettings, Message, MotorUpdate
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.decode import ArrayDecoder, JointSample
from thrust_rl_ros.messages.encode import ArrayEncoder
from thrust_rl_ros.messages.topics import FLOAT64_ARRAY, FORWARD_TOPICS, INTERFACES, PD_INTERFACES
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array

_SAMPLES_FOR_TORQUE = 3
_SPEED_AT_REST = 0.1
_ABSENT = np.zeros(0)


class _ForwardController(NamedTuple):
    """One controller. `columns` are the columns of its joints in a joint command, in its own order."""

    topic: str
    columns: Array
    encoder: ArrayEncoder

    def message(self, values: Array) -> Message:
        return self.topic, self.encoder(values.take(self.columns))


class ForwardDriver(Driver):
    """Up to three forward controllers. For the joints of an effort controller, the PD law runs here."""

    holds_last_command = True

    def __init__(self, settings: DriverSettings) -> None:
        super().__init__(settings)
        if not self.controllers:
            raise InputError("driver 'forward' has no joints. Set position_joints, velocity_joints or effort_joints.")
        if "pd" in self.controllers:
            raise InputError("driver 'forward' has no use for pd_joints. Unset one of the two.")
        self._interface_of = {FORWARD_TOPICS[interface]: interface for interface in self.controllers}
        self.topics = dict.fromkeys(self._interface_of, FLOAT64_ARRAY)
        self.computes_torque = "effort" in self.controllers
        self._decode = ArrayDecoder()
        self._trusts_velocity = True

    def attach(self, joints: JointInput, period: float) -> None:
        super().attach(joints, period)
        self._last_samples = np.zeros((3, len(joints.names)))
        self._attached = {
            interface: _ForwardController(FORWARD_TOPICS[interface], self.columns_of(names), ArrayEncoder(len(names)))
            for interface, names in self.controllers.items()
        }
        self._own_columns = {
            name: each.columns[each.columns < len(joints.names)] for name, each in self._attached.items()
        }

    def require_fit(self, joint_limits: JointLimits) -> None:
        names, left_out = self.joints.names, joint_limits.is_driven.copy()
        for interface, columns in self._own_columns.items():
            left_out[columns] = False
            for joint in columns if interface != "effort" else ():
                if (wanted := joint_limits.interfaces[joint]) != interface:
                    raise InputError(
                        f"joint '{names[joint]}' takes {wanted} targets, but is in {interface}_joints. "
                        f"Move it to {wanted}_joints{'' if wanted == 'effort' else ' or effort_joints'}."
                    )
        if left_out.any():
            missing = listed([names[joint] for joint in np.flatnonzero(left_out)])
            others = f" The lists have {listed(self.held.names)}, which the policy lacks." * bool(self.held.names)
            raise InputError(
                f"no controller has joint {missing}. Add it to position_, velocity_ or effort_joints.{others}"
            )

    def apply_own_gains(self, joint_command: Array, joint_limits: JointLimits) -> None:
        """A position or velocity controller takes no effort, and its gains are taken to be the policy's."""
        for interface, columns in self._own_columns.items():
            if interface != "effort":
                gains = joint_limits.kp[columns], joint_limits.kd[columns]
                joint_command[EFFORT:, columns] = np.zeros(len(columns)), *gains

    def encode(self, joint_command: Array, context: CommandContext) -> list[Message]:
        extended = self.held.extend(joint_command)
        messages = [
            self._attached[interface].message(extended[row])
            for interface, row in (("position", POSITION), ("velocity", VELOCITY))
            if interface in self._attached
        ]
        return messages + self.encode_torque(joint_command, context) if self.computes_torque else messages

    def encode_torque(self, joint_command: Array, context: CommandContext) -> list[Message]:
        joints, joint_limits, now = self.joints, context.joint_limits, context.now
        limit = joint_limits.torque
        # Damping on a velocity of the wrong unit or sign, or with too much delay, drives the joints at full torque.
        if context.is_safe and (np.abs(joints.velocity) > joint_limits.overspeed).any():
            self._trusts_velocity = False
        readings = joints.readings
        if context.is_safe and not self._trusts_velocity:
            # A joint that is held would drop without its torque, so its positions stand in.
            readings = np.array([joints.position, self._velocity_from_positions()])
        torque = np.minimum(np.maximum(torque_of(joint_command, readings), -limit), limit)
        # A torque that no longer follows its joint would spin it up, long before the sensor's timeout.
        oldest = now - max(self.period, min(_SAMPLES_FOR_TORQUE * joints.period, joints.timeout))
        if context.is_safe:
            is_stiff = joint_command[KP] > 0
            # A joint that is held still may well repeat itself, and needs its torque.
            is_still = is_stiff & (np.abs(joints.velocity) < _SPEED_AT_REST) & (not context.is_frozen)
            is_known = np.where(is_still, joints.arrivals, joints.changes) >= oldest
            is_known &= is_stiff | self._trusts_velocity
        else:
            # A joint that is only held may have a slow driver of its own.
            is_known = joints.arrivals >= np.where(joint_limits.is_driven, oldest, now - joints.timeout)
        is_known &= (joints.is_finite | ~joints.needed).all(axis=0)
        return [self._attached["effort"].message(self.held.extend_torque(np.where(is_known, torque, 0.0), now))]

    def restart(self) -> None:
        self._trusts_velocity = True

    def _velocity_from_positions(self) -> Array:
        joints, (arrivals, position, velocity) = self.joints, self._last_samples
        is_new = joints.arrivals != arrivals
        follows_on = is_new & (arrivals > joints.arrivals - joints.timeout)
        velocity[is_new] = np.where(follows_on, (joints.position - position) / max(joints.period, 1e-4), 0.0)[is_new]
        arrivals[:], position[:] = joints.arrivals, joints.position
        estimate: Array = velocity
        return estimate

    def decode(self, topic: str, data: bytes) -> MotorUpdate:
        return forward_update(
            self._interface_of[topic], self._decode(data), self.controllers[self._interface_of[topic]]
        )


def forward_update(interface: str, values: Array, names: list[str], parameter: str = "") -> MotorUpdate:
    """Return what one controller's message asks of the motors."""
    if len(values) != len(names):
        raise InputError(f"it has {len(values)} values for {len(names)} joints. Check {parameter or interface}_joints.")
    position, velocity, effort, kp, kd = (values if each == interface else _ABSENT for each in PD_INTERFACES)
    if interface in INTERFACES:
        return MotorUpdate(targets=JointSample(0, tuple(names), position, velocity, effort))
    return MotorUpdate(gains=JointSample(0, tuple(names), kp, kd, _ABSENT))
