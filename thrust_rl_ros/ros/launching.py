"""What the launch files share: every parameter in a node's config file is also a launch argument."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from thrust_rl_ros.errors import InputError
from thrust_rl_ros.files import shipped
from thrust_rl_ros.yaml_reader import read_yaml

_REQUIRED = {"policy": "The policy file.", "robot": "The robot's MJCF file."}
_TOPICS = ("joint_states", "imu/data", "odom", "cmd_vel", "joint_commands", "joint_gains")


def declare_arguments(*nodes: str) -> list[Any]:
    """Declare the arguments of the named nodes. An empty one leaves its parameter as the files have it."""
    arguments = [
        DeclareLaunchArgument("namespace", default_value="", description="Namespace of the nodes and their topics."),
        DeclareLaunchArgument("params", default_value="", description="A parameter file of your own."),
        DeclareLaunchArgument("use_sim_time", default_value="", description="Take the time from /clock."),
    ]
    for topic in _TOPICS:
        arguments.append(DeclareLaunchArgument(_argument_of(topic), default_value=topic, description="A topic's name."))
    for node in nodes:
        for name, default in _defaults(node).items():
            description = _REQUIRED.get(name, f"See config/{node}.yaml, which has {default!r}.")
            arguments.append(DeclareLaunchArgument(name, default_value="", description=description))
    return arguments


def make_node(name: str, given: Mapping[str, str], **options: Any) -> Any:
    """Return the action that starts a node. Arguments override the user's file, which overrides the shipped one."""
    defaults = _defaults(name) | {"use_sim_time": False}
    _refuse_misspelt(given)
    files = [shipped(f"config/{name}.yaml")]
    if given["params"]:
        files.append(Path(given["params"]).expanduser())
        read_yaml(files[-1])  # launch_ros would go on without a file that is missing.
    # Numbers and flags stay text, which the node parses and checks.
    overrides = {key: ParameterValue(given[key], value_type=str) for key in defaults if given.get(key)}
    if "use_sim_time" in overrides:
        overrides["use_sim_time"] = ParameterValue(given["use_sim_time"].lower() in ("true", "1"), value_type=bool)
    return Node(
        package="thrust_rl_ros",
        executable=f"{name}_node",
        name=name,
        namespace=given["namespace"] or None,
        parameters=[*files, overrides] if overrides else files,
        remappings=[(topic, given[_argument_of(topic)]) for topic in _TOPICS],
        output="screen",
        **options,
    )


def _argument_of(topic: str) -> str:
    return f"{topic.partition('/')[0]}_topic"


def _defaults(node: str) -> dict[str, Any]:
    return dict(read_yaml(shipped(f"config/{node}.yaml"))["/**"]["ros__parameters"])


def _refuse_misspelt(given: Mapping[str, str]) -> None:
    """`ros2 launch` accepts any argument, and a misspelt dry_run would move the robot."""
    known = {argument.name for argument in declare_arguments("policy", "sim")}
    for name in given.keys() - known - {"ros_namespace"}:
        if close := difflib.get_close_matches(name, known, n=1, cutoff=0.85):
            raise InputError(f"unknown launch argument '{name}'. Did you mean '{close[0]}'?")
