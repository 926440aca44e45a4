"""Parameters are merged here and reach a node as one set, because ROS's own merging can lose a dry_run.

It ignores a file that is missing or names another node, lets a node's own section beat a later argument,
and may keep an earlier value of another type.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from thrust_rl_ros.files import shipped
from thrust_rl_ros.yaml_reader import read_yaml

_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


@cache
def shipped_parameters(node: str) -> Mapping[str, Any]:
    """Return the parameters in a node's file in config/."""
    return parameters_for(shipped(f"config/{node}.yaml"), f"/{node}")


def parameters_for(path: Path, node: str) -> dict[str, Any]:
    """Return what a file has for the node of that full name. Sections with fewer wildcards win."""
    merged: dict[str, Any] = {}
    for section, values in sorted(_sections(read_yaml(path), ""), key=lambda each: -each[0].count("*")):
        pattern = "".join(_WILDCARDS.get(part, "/" + re.escape(part)) for part in section.split("/") if part)
        if re.fullmatch(pattern, node):
            merged |= {str(name): _scalar(value) for name, value in values.items()}
    return merged


def node_arguments(node: str, overrides: Mapping[str, object]) -> list[str]:
    """Return the arguments that give a node, started without `ros2 launch`, its shipped parameters and `overrides`."""
    arguments = ["--ros-args"]
    for name, value in {**shipped_parameters(node), **overrides}.items():
        # ROS reads each value as YAML, of which JSON is a part.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return arguments


def _sections(tree: Any, name: str) -> Iterator[tuple[str, dict[Any, Any]]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key == "ros__parameters" and isinstance(value, dict):
            yield name, value
        else:
            yield from _sections(value, f"{name}/{key}")


def _scalar(value: Any) -> Any:
    """A list of names goes on as text, as does anything else that is no scalar, for the node to judge by name."""
    if isinstance(value, list):
        return json.dumps(value, default=str)
    return value if isinstance(value, (bool, int, float, str)) else "" if value is None else str(value)
