"""What the launch files share: every parameter in a node's config file is also a launch argument."""

import json
import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from launch.actions import DeclareLaunchArgument, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from thrust_rl_ros.messages.topics import ROBOT_TOPIC_TYPES
from thrust_rl_ros.ros.parameter_file import FILE_VARIABLE, parameters_for, shipped_meanings, shipped_parameters
from thrust_rl_ros.utils.errors import InputError, refuse_misspelt
from thrust_rl_ros.utils.files import expand_path

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_LAUNCHED_TOGETHER = {"policy": ("policy", "sim"), "sim": ("policy", "sim"), "trainer": ("trainer",)}
_RECIPE_KEYS = ("seed", "device", "steps", "bags", "start")
_SECONDS_TO_SAVE = "60"


def declare_arguments(*nodes: str) -> list[Any]:
    """Declare the arguments of the named nodes. An empty one leaves its parameter as the files have it."""
    arguments = [
        DeclareLaunchArgument("namespace", default_value="", description="Namespace of the nodes and their topics."),
        DeclareLaunchArgument("params", default_value="", description="A parameter file of your own."),
        DeclareLaunchArgument("use_sim_time", default_value="", description="Take the time from /clock."),
    ]
    if "trainer" in nodes:
        further = [(key, "", f"Short for overrides:={key}=VALUE.") for key in _RECIPE_KEYS]
    else:
        further = [(_argument_of(topic), topic, "A topic's name.") for topic in ROBOT_TOPIC_TYPES]
    arguments += [DeclareLaunchArgument(name, default_value=value, description=text) for name, value, text in further]
    # The simulator shares the driver's settings with the policy node.
    descriptions = {
        name: f"{meaning} Shipped as {json.dumps(shipped_parameters(node)[name])}."
        for node in nodes
        for name, meaning in shipped_meanings(node).items()
    }
    return arguments + [
        DeclareLaunchArgument(name, default_value="", description=text) for name, text in descriptions.items()
    ]


def make_node(name: str, given: Mapping[str, str]) -> Any:
    """Return the action that starts a node. Arguments override the user's file, which overrides the shipped one."""
    # `ros2 launch` accepts any argument, and a misspelt dry_run would move the robot.
    known = {argument.name for argument in declare_arguments(*_LAUNCHED_TOGETHER[name])}
    refuse_misspelt(given.keys() - {"ros_namespace"}, known, "launch argument")
    shipped = dict(shipped_parameters(name))
    defaults = shipped | {"use_sim_time": False}
    arguments = {key: _like(default, key, given[key]) for key, default in defaults.items() if given.get(key)}
    values = shipped | _users_parameters(name, given) | arguments
    if name == "trainer":
        pairs = [shlex.quote(f"{key}={given[key]}") for key in _RECIPE_KEYS if given[key]]
        values["overrides"] = " ".join([str(values["overrides"]), *pairs]).strip()
        # Launch would kill a node that is still writing its checkpoint ten seconds after Ctrl-C.
        particular: dict[str, Any] = {"sigterm_timeout": _SECONDS_TO_SAVE}
    else:
        particular = {"remappings": [(topic, given[_argument_of(topic)]) for topic in ROBOT_TOPIC_TYPES]}
    # launch_ros would read text as YAML, which breaks a path with ": ".
    parameters = {
        key: ParameterValue(value, value_type=str) if isinstance(value, str) else value for key, value in values.items()
    }
    return Node(
        package="thrust_rl_ros",
        executable=f"{name}_node",
        name=name,
        namespace=given["namespace"] or None,
        parameters=[parameters],
        additional_env={FILE_VARIABLE: str(expand_path(given["params"])) if given["params"] else ""},
        output="screen",
        on_exit=_end_launch,
        **particular,
    )


def _end_launch(event: Any, context: Any) -> Any:
    """Only an exception gives `ros2 launch` a failing exit status, which scripts and systemd go by."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} ended with status {event.returncode}. Its message is above.")
    return None if context.is_shutdown else Shutdown()


def _like(default: Any, name: str, text: str) -> Any:
    """Give an argument its parameter's type."""
    try:
        return _FLAGS[text.lower()] if isinstance(default, bool) else type(default)(text)
    except (KeyError, ValueError):
        wanted = "true or false" if isinstance(default, bool) else f"a number such as {default}"
        raise InputError(f"launch argument {name} is '{text}'. Give {wanted}.") from None


def _argument_of(topic: str) -> str:
    return f"{topic.partition('/')[0]}_topic"


def _users_parameters(name: str, given: Mapping[str, str]) -> dict[str, Any]:
    if not given["params"]:
        return {}
    path, namespace = (
        expand_path(given["params"]),
        PurePosixPath("/", given.get("ros_namespace", ""), given["namespace"]),
    )
    found = {node: parameters_for(path, str(namespace / node)) for node in _LAUNCHED_TOGETHER[name]}
    if not any(found.values()):
        node = namespace / name
        raise InputError(f"{path} has no parameters for {node}. Put them under '{node}:' and 'ros__parameters:'.")
    return found[name]
