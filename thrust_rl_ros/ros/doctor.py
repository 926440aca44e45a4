"""Listens to a live robot for `thrust-rl doctor`. It has no publisher of commands."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node

from thrust_rl_ros.messages.topics import IMU, IMU_TOPIC, JOINT_STATE, JOINT_STATES_TOPIC
from thrust_rl_ros.ros.executor import LeanExecutor
from thrust_rl_ros.ros.parameter_file import node_arguments
from thrust_rl_ros.ros.process import UNITREE_NODE, child_process, require_running, ros_context
from thrust_rl_ros.ros.topics import INPUT_QOS, message_class
from thrust_rl_ros.utils.errors import InputError, listed, one_line
from thrust_rl_ros.workflows.doctor.readings import Readings

_TYPES = {"joint_states": JOINT_STATE, "imu": IMU}


@contextmanager
def listening(
    names: list[str], topics: Mapping[str, str], driver: str = "", interface: str = ""
) -> Iterator[tuple[Readings, Callable[[str], str]]]:
    """Yield the readings of these joints, and a function that says where else a sensor may be.

    `topics` has that of "joint_states" and of "imu". A Unitree `driver` is started dry, with topics of its own.
    """
    with ros_context([]) as stop_signals, ExitStack() as running:
        children, namespace = [], f"/doctor_{os.getpid()}"
        if driver:
            settings = node_arguments("unitree", {"driver": driver, "interface": interface, "dry_run": True})
            children.append(
                running.enter_context(child_process([*UNITREE_NODE, *settings, "-r", f"__ns:={namespace}"]))
            )
            topics = {"joint_states": f"{namespace}/{JOINT_STATES_TOPIC}", "imu": f"{namespace}/{IMU_TOPIC}"}
        node, executor = Node("doctor", start_parameter_services=False), LeanExecutor()
        running.callback(node.destroy_node)
        running.callback(executor.shutdown)
        executor.add_node(node)

        def wait(seconds: float) -> None:
            executor.spin_while(lambda: not stop_signals, seconds)
            if stop_signals:
                raise KeyboardInterrupt
            require_running(children)

        def advice(sensor: str) -> str:
            others = [name for name, types in node.get_topic_names_and_types() if _TYPES[sensor] in types]
            others = [name for name in others if node.count_publishers(name)]
            if driver or not others:
                return "See the driver's message above." if driver else "Start its driver, and check ROS_DOMAIN_ID."
            flag = f"--{sensor.replace('_', '-')}-topic"
            return f"Give {flag} here, and {sensor}_topic to the launch. There are: {listed(others)}."

        readings = Readings(names, wait)
        for sensor, add in (("joint_states", readings.add_joints), ("imu", readings.add_imu)):
            try:
                kind = message_class(_TYPES[sensor])
                node.create_subscription(kind, topics[sensor], _dated(add), INPUT_QOS, raw=True)
            except InvalidTopicNameException as error:
                raise InputError(f"{one_line(error)}. Correct the topic's name.") from None
        yield readings, advice


def _dated(add: Callable[[bytes, float], None]) -> Callable[[bytes], None]:
    return lambda data: add(data, time.monotonic())
