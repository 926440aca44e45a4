"""The default interface: targets and gains as two JointState messages."""

from thrust_rl_ros.contract.limits import KP
from thrust_rl_ros.drivers.base import CommandContext, Driver, DriverSettings, Message, MotorUpdate
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.decode import JointStateDecoder
from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.messages.topics import JOINT_COMMANDS_TOPIC, JOINT_GAINS_TOPIC, JOINT_STATE
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array


class JointStateDriver(Driver):
    """A motor driver that runs the PD law itself. Gains go out before their targets, and only when they change."""

    gains_topic = JOINT_GAINS_TOPIC

    def __init__(self, settings: DriverSettings) -> None:
        super().__init__(settings)
        if self.controllers:
            parameter = f"{next(iter(self.controllers))}_joints"
            raise InputError(f"driver '{settings.driver}' has no use for {parameter}. Unset one of the two.")
        self.topics = {JOINT_GAINS_TOPIC: JOINT_STATE, JOINT_COMMANDS_TOPIC: JOINT_STATE}
        self._decode = JointStateDecoder()

    def attach(self, joints: JointInput, period: float) -> None:
        super().attach(joints, period)
        self._targets_encoder = JointStateEncoder(joints.names)
        self._gains_encoder = JointStateEncoder(joints.names, with_effort=False)
        self._last_gains = b""

    def encode(self, joint_command: Array, context: CommandContext) -> list[Message]:
        targets = (JOINT_COMMANDS_TOPIC, self._targets_encoder.from_rows(context.stamp, joint_command[:KP]))
        gains = joint_command[KP:].tobytes()
        # A best-effort driver may lose a message, which must not be the only one that drops kp.
        if gains == self._last_gains and not context.is_safe:
            return [targets]
        self._last_gains = gains
        return [(JOINT_GAINS_TOPIC, self._gains_encoder.from_rows(context.stamp, joint_command[KP:])), targets]

    def decode(self, topic: str, data: bytes) -> MotorUpdate:
        sample = self._decode(data)
        return MotorUpdate(gains=sample) if topic == JOINT_GAINS_TOPIC else MotorUpdate(targets=sample)
