"""What the supervisor and the simulator need of a robot's interface."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.contract.spec import Limits, PolicySpec
from thrust_rl_ros.drivers.held_joints import HeldJoints
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.utils.types import Array

Message = tuple[str, bytes]  # A topic, and a serialised message for it.


class DriverSettings(Protocol):
    """The parameters that choose a driver. The policy node and the simulator node both have them."""

    @property
    def driver(self) -> str:
        """A name in `DRIVERS`, or nothing for the default."""

    @property
    def controllers(self) -> dict[str, list[str]]:
        """The joints of each forward controller in use, by its interface."""

    @property
    def hold_gains(self) -> tuple[float, float]:
        """The kp and the kd of a controller's joints that no policy has."""


class CommandContext(NamedTuple):
    """The circumstances of a joint command.

    `stamp` is for its header (ns), and `now` is on the clock that dates the sensors (s). `is_safe` marks the safe
    command, and `is_frozen` one that follows a frozen sensor.
    """

    joint_limits: JointLimits
    stamp: int
    now: float
    is_safe: bool
    is_frozen: bool = False


class MotorUpdate(NamedTuple):
    """What one message asks of the motors. `gains` has kp as its position, and kd as its velocity."""

    targets: JointSample | None = None
    gains: JointSample | None = None


class Driver(ABC):
    """One kind of robot interface: it turns joint commands into messages and, for the simulator, back.

    `topics` has the message type of each topic that commands the robot.
    """

    topics: dict[str, str]
    # A topic that carries only gains. It is latched, and a robot with gains of its own need not subscribe.
    gains_topic: str | None = None
    # Whether the robot goes on with the last command when no more come.
    holds_last_command = False
    # Whether the PD law runs here, so that `encode_torque` must follow every joint state.
    computes_torque = False
    # Whether it must be asked to take the robot over, and says when it has.
    takes_over = False

    def __init__(self, settings: DriverSettings) -> None:
        self.controllers, self._hold_gains = settings.controllers, settings.hold_gains

    def attach(self, joints: JointInput, period: float) -> None:
        """Get ready to encode. `joints` gives the order of a joint command's columns, and `period` is in seconds."""
        self.joints, self.period = joints, period
        others = [name for names in self.controllers.values() for name in names if name not in joints.names]
        self.held = HeldJoints(others, self._hold_gains, joints.timeout)
        for interface in self.controllers.keys() & {"effort", "pd"}:
            self.held.require_gains(self.controllers[interface], f"{interface}_joints", joints.names)

    @abstractmethod
    def encode(self, joint_command: Array, context: CommandContext) -> list[Message]:
        """Return the messages for a joint command (5, joints), in the order in which to publish them."""

    @abstractmethod
    def decode(self, topic: str, data: bytes) -> MotorUpdate:
        """Return what a message of `encode` means. Raises InputError or MalformedMessageError for a bad one."""

    def columns_of(self, names: list[str]) -> Array:
        """Return where these joints stand in a joint command that `held` has extended."""
        return np.array([[*self.joints.names, *self.held.names].index(name) for name in names])

    def robot_limits(self) -> Limits | None:
        """Return the robot's own limits, in the order of `joints`, if this interface knows them."""
        return None

    def fitted(self, spec: PolicySpec) -> PolicySpec:
        """Return a contract with the poses and the damping that it lacks, if this interface knows them."""
        return spec

    def source_of(self, topic: str) -> str:
        """Return the topic on which the robot has what the policies need of a standard one."""
        return topic

    def require_fit(self, joint_limits: JointLimits) -> None:  # noqa: B027
        """Raise InputError for a policy whose targets this interface cannot carry."""

    def apply_own_gains(self, joint_command: Array, joint_limits: JointLimits) -> None:  # noqa: B027
        """Write the gains that the robot really uses into a joint command (5, joints), before its torque is limited."""

    def encode_torque(self, joint_command: Array, context: CommandContext) -> list[Message]:
        """Return the messages that follow the newest joint state between two steps. See `computes_torque`."""
        return []

    def restart(self) -> None:  # noqa: B027
        """Forget what the last run has shown. The robot is about to move again."""
