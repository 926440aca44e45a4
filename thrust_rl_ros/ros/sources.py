"""The topics that a contract needs, and no others."""

import math
from functools import partial
from importlib import import_module
from typing import Any

from rclpy.serialization import deserialize_message

from thrust_rl_ros.control.inputs import CommandInput, ImuInput, Input, JointInput, OdometryInput, SignalInput
from thrust_rl_ros.control.loop import ControlLoop
from thrust_rl_ros.control.runner import Runner
from thrust_rl_ros.errors import InputError
from thrust_rl_ros.messages.decode import TwistDecoder, TwistStampedDecoder
from thrust_rl_ros.ros.parameters import PolicyParameters


def message_class(name: str) -> Any:
    """Return the class of a type such as "sensor_msgs/msg/Imu"."""
    parts = name.split("/")
    try:
        return getattr(import_module(f"{parts[0]}.msg"), parts[-1])
    except (ImportError, AttributeError, ValueError):
        raise InputError(f"message type '{name}' was not found. Install and source its package.") from None


def build_loop(runner: Runner, parameters: PolicyParameters, simulated_time: bool) -> ControlLoop:
    """Give every term of the contract its source."""
    tables, timeout = runner.tables, parameters.sensor_timeout
    if not runner.spec.joint_names:
        raise InputError("this policy has no joints, so it cannot drive a robot. Run it with Controller in Python.")
    others: list[Input] = []
    if ImuInput.FIELDS.keys() & tables.needed_by:
        others.append(ImuInput(tables, timeout, (parameters.imu_roll, parameters.imu_pitch, parameters.imu_yaw)))
    if "linear_velocity" in tables.needed_by:
        others.append(OdometryInput(tables, timeout))
    for name, signal in tables.extras.items():
        if signal.topic is None:
            raise InputError(f"{tables.needed_by[name]} has no source: its signal '{name}' has no topic. Give it one.")
        deserialise = partial(deserialize_message, message_type=message_class(signal.message_type))
        others.append(SignalInput(name, tables, timeout, deserialise))
    command = None
    if "command" in tables.needed_by:
        decoder = TwistStampedDecoder() if parameters.cmd_vel_stamped else TwistDecoder()
        command = CommandInput(decoder, parameters.cmd_vel_timeout or math.inf)
    return ControlLoop(runner, JointInput(tables, timeout), others, command, simulated_time)
