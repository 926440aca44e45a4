"""The kinds of driver that the simulated robot can stand behind."""

from collections.abc import Callable
from functools import partial

import numpy as np

from thrust_rl_ros.drivers.base import ARRAY, JOINT_STATE
from thrust_rl_ros.messages.decode import ArrayDecoder, JointSample, JointStateDecoder
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.supervisor.parameters import INTERFACES
from thrust_rl_ros.utils.errors import InputError, error_context

_ABSENT = np.zeros(0)


def connect_driver(
    robot: SimulatedRobot, controllers: dict[str, list[str]], ignores_gains: bool, own_gains: tuple[float, float]
) -> list[tuple[str, str, Callable[[bytes], None]]]:
    """Return the driver's topics, each with its type and the function that takes its serialised messages.

    `controllers` has the joints of ros2_control's forward controllers, if those are the driver.
    """
    kp, kd = own_gains
    topics: list[tuple[str, str, Callable[[bytes], None]]] = []
    for interface, names in controllers.items():
        with error_context(f"{interface}_joints"):
            robot.robot.require_joints(names)
            robot.robot.require_actuators(names)
        _set_gains(robot, names, kp * (interface == "position"), kd * (interface != "effort"))
        topics.append((f"{interface}_commands", ARRAY, partial(_forward, robot, ArrayDecoder(), interface, names)))
    if controllers:
        return topics
    decode = JointStateDecoder()
    topics.append(("joint_commands", JOINT_STATE, lambda data: robot.command(decode(data))))
    if ignores_gains:
        _set_gains(robot, robot.robot.joint_names[: robot.robot.actuated], kp, kd)
    else:
        topics.append(("joint_gains", JOINT_STATE, lambda data: robot.set_gains(decode(data))))
    return topics


def _set_gains(robot: SimulatedRobot, names: list[str], kp: float, kd: float) -> None:
    robot.set_gains(JointSample(0, tuple(names), np.full(len(names), kp), np.full(len(names), kd), _ABSENT))


def _forward(robot: SimulatedRobot, decode: ArrayDecoder, interface: str, names: list[str], data: bytes) -> None:
    values = decode(data)
    if len(values) != len(names):
        raise InputError(f"it has {len(values)} values for {len(names)} joints. Check {interface}_joints.")
    robot.command(JointSample(0, tuple(names), *(values if each == interface else _ABSENT for each in INTERFACES)))
