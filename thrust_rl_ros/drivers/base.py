"""Commands as the messages that a driver takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY, JointLimits, torque_of
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.encode import ArrayEncoder, JointStateEncoder
from thrust_rl_ros.utils.errors import InputError, did_you_mean, listed
from thrust_rl_ros.utils.types import Array

Send = Callable[[str, bytes], None]

JOINT_STATE = "sensor_msgs/msg/JointState"
ARRAY = "std_msgs/msg/Float64MultiArray"
_SAMPLES_FOR_TORQUE = 3


class _Controller(NamedTuple):
    topic: str
    joints: Array
    encode: ArrayEncoder


class Outputs:
    """JointState with gains or, with `controllers`, an array for each of ros2_control's forward controllers."""

    def __init__(self, joints: JointInput, controllers: dict[str, list[str]], period: float, send: Send | None) -> None:
        """Without `send`, as in a dry run, there are no topics."""
        self._joints, self._period = joints, period
        self._send: Send = send or (lambda topic, data: None)
        self._controllers = {
            interface: _Controller(
                f"{interface}_commands", _indices(joints, interface, names), ArrayEncoder(len(names))
            )
            for interface, names in controllers.items()
        }
        self.topics = {controller.topic: ARRAY for controller in self._controllers.values()}
        if not controllers:
            self.topics = {"joint_gains": JOINT_STATE, "joint_commands": JOINT_STATE}
        if send is None:
            self.topics = {}
        self.has_effort = "effort" in controllers
        self._encode_command = JointStateEncoder(joints.names)
        self._encode_gains = JointStateEncoder(joints.names, with_effort=False)
        self._gains = b""
        self.trusts_velocity = True

    def require_fit(self, joint_limits: JointLimits) -> None:
        """Refuse controllers that leave a driven joint out, or cannot take its targets."""
        names, left_out = self._joints.names, joint_limits.is_driven & bool(self._controllers)
        for interface, controller in self._controllers.items():
            left_out[controller.joints] = False
            for joint in controller.joints if interface != "effort" else ():
                if (wanted := joint_limits.interfaces[joint]) != interface:
                    raise InputError(
                        f"joint '{names[joint]}' takes {wanted} targets, but is in {interface}_joints. "
                        f"Move it to {wanted}_joints{'' if wanted == 'effort' else ' or effort_joints'}."
                    )
        if left_out.any():
            missing = listed([names[joint] for joint in np.flatnonzero(left_out)])
            raise InputError(f"no controller has joint {missing}. Add it to position_, velocity_ or effort_joints.")

    def as_driven(self, command: Array, joint_limits: JointLimits) -> None:
        """Give a command the gains at work: a position or velocity controller has its own, taken to be the policy's."""
        for interface, controller in self._controllers.items():
            if interface != "effort":
                joints = controller.joints
                command[EFFORT:, joints] = np.zeros(len(joints)), joint_limits.kp[joints], joint_limits.kd[joints]

    def send(self, command: Array, stamp: int, joint_limits: JointLimits, now: float, is_safe: bool = False) -> None:
        """Send a command to every topic."""
        if not self._controllers:
            gains = command[KP:].tobytes()
            # A best-effort driver may lose a message, which must not be the only one that drops kp.
            if is_safe or gains != self._gains:
                self._send("joint_gains", self._encode_gains.from_rows(stamp, command[KP:]))
                self._gains = gains
            self._send("joint_commands", self._encode_command.from_rows(stamp, command[:KP]))
        for interface, row in (("position", POSITION), ("velocity", VELOCITY)):
            if controller := self._controllers.get(interface):
                self._send(controller.topic, controller.encode(command[row].take(controller.joints)))
        if self.has_effort:
            self.send_effort(command, joint_limits, now, is_safe)

    def send_effort(self, command: Array, joint_limits: JointLimits, now: float, is_safe: bool) -> None:
        """Do the driver's PD on the newest joint state."""
        joints, controller = self._joints, self._controllers["effort"]
        limit = joint_limits.torque
        # Damping on a velocity of the wrong unit or sign, or with too much delay, drives the joints at full torque.
        if is_safe and (np.abs(joints.velocity) > joint_limits.overspeed).any():
            self.trusts_velocity = False
        torque = np.minimum(np.maximum(torque_of(command, joints.readings), -limit), limit)
        # A torque that no longer follows its joint would spin it up, long before the sensor's timeout.
        oldest = now - max(self._period, min(_SAMPLES_FOR_TORQUE * joints.period, joints.timeout))
        if is_safe:
            is_known = (joints.changes >= oldest) & self.trusts_velocity
        else:
            # A joint that is only held may have a slow driver of its own.
            is_known = joints.arrivals >= np.where(joint_limits.is_driven, oldest, now - joints.timeout)
        is_known &= (joints.is_finite | ~joints.needed).all(axis=0)
        self._send(controller.topic, controller.encode(np.where(is_known, torque, 0.0).take(controller.joints)))


def _indices(joints: JointInput, interface: str, names: list[str]) -> Array:
    for name in names:
        if name not in joints.names:
            raise InputError(
                f"{interface}_joints: the policy has no joint '{name}'. {did_you_mean(name, joints.names)}"
            )
    return np.array([joints.names.index(name) for name in names])
