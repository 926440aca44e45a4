"""Command lines for nodes that are started without `ros2 launch`."""

import json
from collections.abc import Mapping

from thrust_rl_ros.files import shipped


def node_arguments(node: str, overrides: Mapping[str, object]) -> list[str]:
    """Return the arguments that give a node its shipped parameter file, and then `overrides`."""
    arguments = ["--ros-args", "--params-file", str(shipped(f"config/{node}.yaml"))]
    for name, value in overrides.items():
        # ROS reads each value as YAML, of which JSON is a part.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return arguments
