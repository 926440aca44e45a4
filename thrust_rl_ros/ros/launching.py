"""What the launch files share: every parameter in a node's config file is also a launch argument."""

import atexit
import json
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from itertools import count, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from ament_index_python import get_package_prefix
from launch.actions import DeclareLaunchArgument, LogInfo, Shutdown, TimerAction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from thrust_rl_ros.messages.topics import OPERATOR_TOPIC_TYPES, ROBOT_TOPIC_TYPES
from thrust_rl_ros.ros.parameter_file import (
    FILE_VARIABLE,
    names_node,
    parameters_for,
    sections_of,
    shipped_meanings,
    shipped_parameters,
)
from thrust_rl_ros.ros.stray_parameters import refuse_strays
from thrust_rl_ros.unitree.catalogue import LOOPBACK, model_name
from thrust_rl_ros.utils.errors import InputError, did_you_mean, refuse_misspelt
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.yaml_io import read_yaml

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_ON_A_ROBOT = ("policy", "sim", "unitree")
_LAUNCHED_TOGETHER = {**dict.fromkeys(_ON_A_ROBOT, _ON_A_ROBOT), "trainer": ("trainer",)}
_RECIPE_KEYS = ("seed", "device", "steps", "bags", "start", "teacher")
_SECONDS_TO_SAVE = "60"
_SIM_NAMESPACE = "sim"
_BAD_INPUT = 2
_SECONDS_TO_RESPAWN = 2.0  # The watchdog of a node that has died damps the robot for a second.
_MOST_DEATHS, _SECONDS_OF_DEATHS = 5, 120.0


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
        further.append(
            ("respawn", "false", "Start the policy node or the driver again if it dies. It is then passive.")
        )
    arguments += [DeclareLaunchArgument(name, default_value=value, description=text) for name, value, text in further]
    # A name that several nodes have is one argument.
    descriptions = {
        name: f"{meaning} Shipped as {json.dumps(shipped_parameters(node)[name])}."
        for node in reversed(nodes)
        for name, meaning in shipped_meanings(node).items()
    }
    return arguments + [
        DeclareLaunchArgument(name, default_value="", description=text) for name, text in descriptions.items()
    ]


def checked_arguments(context: Any, launch_file: str, *nodes: str) -> dict[str, str]:
    """Return the launch's arguments. `ros2 launch` accepts any, and one that is dropped could move the robot."""
    given, known = dict(context.launch_configurations), {argument.name for argument in declare_arguments(*nodes)}
    refuse_misspelt(given.keys() - {"ros_namespace"}, known, "launch argument")
    # A parent launch file passes all of its own arguments down. Without one, each was typed for us.
    names = (Path(launch_file).name, Path(launch_file).name.removesuffix(".launch.py"))
    if any(
        (package == "thrust_rl_ros" and file in names) or Path(file).resolve() == Path(launch_file).resolve()
        for package, file in pairwise(sys.argv)
    ):
        typed = [argument.partition(":=")[0] for argument in sys.argv if ":=" in argument]
        for name in typed:
            if name not in known:
                raise InputError(f"{names[0]} has no argument '{name}'. {did_you_mean(name, known)}")
            if typed.count(name) > 1:
                raise InputError(f"launch argument {name} is given twice. Give it once.")
    return given


def make_robot_nodes(
    given: Mapping[str, str], fallbacks: Mapping[str, str] | None = None, namespace: str = ""
) -> list[Any]:
    """Return the policy node and, for a Unitree robot, its driver."""
    is_unitree = model_name(str(_values("policy", given, namespace)["driver"]))
    driver = [make_node("unitree", given, None, namespace)] if is_unitree else []
    return [*driver, make_node("policy", given, fallbacks, namespace)]


def make_simulation(given: Mapping[str, str]) -> list[Any]:
    """Return the simulator and its policy node, apart from any real robot's topics, services and fault."""
    # Neither is of use without the other.
    simulated = given["use_sim_time"] or given["publish_clock"]
    # With a leading slash, a name would leave the namespace. Only the operator's topics may.
    confined = {
        name: given[name].lstrip("/")
        for name in map(_argument_of, ROBOT_TOPIC_TYPES.keys() - OPERATOR_TOPIC_TYPES.keys())
    }
    faults = tempfile.mkdtemp(prefix="thrust-rl-")  # Each launch has a new robot.
    atexit.register(shutil.rmtree, faults, ignore_errors=True)
    robot = {"robot": str(shipped("models/quadruped.xml"))}
    policy = {"policy": str(shipped("models/quadruped_walk.onnx")), "fault_folder": faults}
    ours = {**given, **confined, "interface": LOOPBACK}
    # A parameter file may describe the real IMU. The simulated one is in line with the base.
    ours |= {angle: given[angle] or "0" for angle in ("imu_roll", "imu_pitch", "imu_yaw")}
    return [
        make_node("sim", {**ours, "publish_clock": simulated, "use_sim_time": ""}, robot, _SIM_NAMESPACE),
        *make_robot_nodes({**ours, "use_sim_time": simulated}, policy, _SIM_NAMESPACE),
    ]


def make_node(
    name: str,
    given: Mapping[str, str],
    fallbacks: Mapping[str, str] | None = None,
    namespace: str = "",
    deaths: tuple[float, ...] = (),
) -> Any:
    """Return the action that starts a node. Arguments override the user's file, which overrides the shipped one.

    `fallbacks` and `namespace` stand in for what all of those leave empty. `deaths` are the times of the node's.
    """
    values = _values(name, given, namespace)
    values |= {key: value for key, value in (fallbacks or {}).items() if not values[key]}
    if deaths and name == "policy":
        values |= {"start_mode": "passive", "record": values["record"] and _unused_name(str(values["record"]))}
    respawns = name in ("policy", "unitree") and _like(False, "respawn", given["respawn"] or "false")

    def on_exit(event: Any, context: Any) -> Any:
        """launch's own respawn would repeat bad input for ever, and start the robot again if start_mode says so."""
        times = (*deaths, time.monotonic())
        keeps_dying = len(times) >= _MOST_DEATHS and times[-1] - times[-_MOST_DEATHS] < _SECONDS_OF_DEATHS
        if not respawns or event.returncode in (0, _BAD_INPUT) or context.is_shutdown or keeps_dying:
            return _end_launch(event, context)
        again = make_node(name, given, fallbacks, namespace, times)
        return [
            LogInfo(msg=f"starting the {name} node again"),
            TimerAction(period=_SECONDS_TO_RESPAWN, actions=[again]),
        ]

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
        executable=_executable(f"{name}_node"),
        name=name,
        namespace=given["namespace"] or namespace or None,
        parameters=[parameters],
        additional_env={FILE_VARIABLE: str(expand_path(given["params"])) if given["params"] else ""},
        output="screen",
        on_exit=on_exit,
        **particular,
    )


def _executable(name: str) -> str:
    """launch_ros looks only where colcon puts a program, and pip puts it in bin/."""
    prefix = Path(get_package_prefix("thrust_rl_ros"))
    for folder in ("lib/thrust_rl_ros", "bin"):
        if (path := prefix / folder / name).is_file():
            return str(path)
    raise InputError(f"{name} is missing from {prefix}. Install the package again.")


def _values(name: str, given: Mapping[str, str], namespace: str) -> dict[str, Any]:
    """What a file says of the policy node holds for the nodes beside it too, unless they have their own say."""
    packaged = dict(shipped_parameters(name))
    defaults = packaged | {"use_sim_time": False}
    arguments = {key: _like(default, key, given[key]) for key, default in defaults.items() if given.get(key)}
    of_policy = _users_parameters("policy", given, namespace) if name in _ON_A_ROBOT else {}
    # The simulator keeps its own time, and the driver takes that of the policy node.
    shared = {key: value for key, value in of_policy.items() if key in (packaged if name == "sim" else defaults)}
    return packaged | shared | _users_parameters(name, given, namespace) | arguments


def _unused_name(recording: str) -> str:
    path = expand_path(recording)
    stem, suffix = (path.stem, path.suffix) if path.suffix == ".mcap" else (path.name, "")
    return str(next(new for number in count(2) if not (new := path.with_name(f"{stem}_{number}{suffix}")).exists()))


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


def _users_parameters(name: str, given: Mapping[str, str], fallback_namespace: str) -> dict[str, Any]:
    if not given["params"]:
        return {}
    path, nodes = expand_path(given["params"]), _LAUNCHED_TOGETHER[name]
    namespace = PurePosixPath("/", given.get("ros_namespace", ""), given["namespace"])
    # The real robot's file serves its simulation too, unless it has a section for that.
    inner = namespace / ("" if given["namespace"] else fallback_namespace)
    keys = [key for key, _ in sections_of(read_yaml(path))]
    if any(
        names_node(key, str(inner / node)) > names_node(key, str(namespace / node)) for key in keys for node in nodes
    ):
        namespace = inner
    found = {node: parameters_for(path, str(namespace / node)) for node in nodes}
    if not any(found.values()):
        node = namespace / name
        raise InputError(f"{path} has no parameters for {node}. Put them under '{node}:' and 'ros__parameters:'.")
    refuse_strays(path, str(namespace / name), name, shipped_parameters(name))
    return found[name]
