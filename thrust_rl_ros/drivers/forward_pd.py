"""Five forward controllers of ros2_control, for hardware that runs the PD law with the gains that it is sent."""

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KD, KP, POSITION, VELOCITY, JointLimits
from thrust_rl_ros.drivers.base import CommandContext, Driver, DriverSettings, Message, MotorUpdate
from thrust_rl_ros.drivers.forward import forward_update
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.decode import ArrayDecoder
from thrust_rl_ros.messages.encode import ArrayEncoder
from thrust_rl_ros.messages.topics import FLOAT64_ARRAY, FORWARD_TOPICS, PD_INTERFACES
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array

_TOPICS = [FORWARD_TOPICS[interface] for interface in PD_INTERFACES]
# The hardware may see some of the five before the others. Stiffness must never meet an old target as it rises.
_ORDER, _SAFE_ORDER = (POSITION, VELOCITY, EFFORT, KD, KP), (KP, EFFORT, VELOCITY, KD, POSITION)


class ForwardPdDriver(Driver):
    """Each row of a joint command goes to a controller of its own, at every step."""

    holds_last_command = True

    def __init__(self, settings: DriverSettings) -> None:
        super().__init__(settings)
        if self.controllers.keys() != {"pd"}:
            raise InputError("driver 'forward_pd' takes pd_joints, and no other list of joints. Set only that.")
        self._names, self.topics = self.controllers["pd"], dict.fromkeys(_TOPICS, FLOAT64_ARRAY)
        self._encode, self._decode = ArrayEncoder(len(self._names)), ArrayDecoder()

    def attach(self, joints: JointInput, period: float) -> None:
        super().attach(joints, period)
        self._columns = self.columns_of(self._names)

    def require_fit(self, joint_limits: JointLimits) -> None:
        driven = [self.joints.names[joint] for joint in np.flatnonzero(joint_limits.is_driven)]
        if missing := [name for name in driven if name not in self._names]:
            raise InputError(f"no controller has joint {listed(missing)}. Add it to pd_joints.")

    def encode(self, joint_command: Array, context: CommandContext) -> list[Message]:
        rows = self.held.extend(joint_command).take(self._columns, axis=1)
        goes_limp = context.is_safe and not joint_command[KP].any()
        return [(_TOPICS[row], self._encode(rows[row])) for row in (_SAFE_ORDER if goes_limp else _ORDER)]

    def decode(self, topic: str, data: bytes) -> MotorUpdate:
        return forward_update(PD_INTERFACES[_TOPICS.index(topic)], self._decode(data), self._names, "pd")
