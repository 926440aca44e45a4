"""Parameters are merged here and reach a node as one set, because ROS's own merging can lose a dry_run.

It ignores a file that is missing or names another node, lets a node's own section beat a later argument,
and may keep an earlier value of another type.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from thrust_rl_ros.utils.errors import InputError, Key
from thrust_rl_ros.utils.files import shipped
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

# Tells a launched node where its parameters were typed.
FILE_VARIABLE = "THRUST_RL_PARAMETER_FILE"
PARAMETERS_KEY = "ros__parameters"
_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


@cache
def shipped_parameters(node: str) -> Mapping[str, Any]:
    """Return the parameters in a node's file in config/."""
    return parameters_for(shipped(f"config/{node}.yaml"), f"/{node}")


def shipped_meanings(node: str) -> dict[str, str]:
    """Return the comment above each of those. `ros2 launch` may run on a Python that cannot import their models."""
    text = shipped(f"config/{node}.yaml").read_text(encoding="utf-8")
    return {name: meaning for meaning, name in re.findall(r"^ +# (.*)\n +(\w+):", text, re.MULTILINE)}


def parameters_for(path: Path, node: str) -> dict[str, Any]:
    """Return what a file has for the node of that full name."""
    return {str(name): _scalar(value) for _, values in _sections_for(path, node) for name, value in values.items()}


@contextmanager
def locating_parameter_errors(node: str, values: Mapping[str, Any]) -> Iterator[None]:
    """Give an error about one of a node's `values` the file and line that it comes from, if any."""
    try:
        yield
    except InputError as error:
        source = _source_of(node, error.key[0], values[error.key[0]]) if error.key and error.key[0] in values else None
        if source is None:
            raise InputError(f"parameter: {error}") from None
        with source.locating_errors():
            raise


def node_arguments(node: str, overrides: Mapping[str, object]) -> list[str]:
    """Return the arguments that give a node, started without `ros2 launch`, its shipped parameters and `overrides`."""
    arguments = ["--ros-args"]
    for name, value in {**shipped_parameters(node), **overrides}.items():
        # ROS reads each value as YAML, of which JSON is a part.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return arguments


def files_on_command_line() -> list[Path]:
    """Return this process's parameter files, unless one of our launch files has already merged them."""
    return [
        Path(path) for flag, path in pairwise(sys.argv) if flag == "--params-file" and FILE_VARIABLE not in os.environ
    ]


def _source_of(node: str, name: str, value: Any) -> TypedFile | None:
    """A file with another value has been overridden, and is not to blame."""
    paths = [Path(typed) for typed in [os.environ.get(FILE_VARIABLE)] if typed] + files_on_command_line()
    for path in reversed(paths):
        with suppress(InputError):
            for key, values in reversed(_sections_for(path, node)):
                if name in values and _scalar(values[name]) == _scalar(value):
                    return TypedFile(path, under=(*key, PARAMETERS_KEY))
    return None


def _sections_for(path: Path, node: str) -> list[tuple[Key, dict[Any, Any]]]:
    """Later sections win, and are those with fewer wildcards."""
    fitting = [(key, values) for key, values in sections_of(read_yaml(path)) if names_node(key, node)]
    return sorted(fitting, key=lambda section: -"".join(section[0]).count("*"))


def names_node(key: Key, node: str) -> bool:
    """Return whether a section reaches the node of that full name."""
    parts = filter(None, "/".join(key).split("/"))
    return bool(re.fullmatch("".join(_WILDCARDS.get(part, "/" + re.escape(part)) for part in parts), node))


def sections_of(tree: Any, key: Key = ()) -> Iterator[tuple[Key, dict[Any, Any]]]:
    """Yield the key and the parameters of each section."""
    for part, value in tree.items() if isinstance(tree, dict) else ():
        if part == PARAMETERS_KEY and isinstance(value, dict):
            yield key, value
        else:
            yield from sections_of(value, (*key, str(part)))


def _scalar(value: Any) -> Any:
    """A list of names goes on as text, as does anything else that is no scalar, for the node to judge by name."""
    if isinstance(value, list):
        return json.dumps(value, default=str)
    return value if isinstance(value, (bool, int, float, str)) else "" if value is None else str(value)
