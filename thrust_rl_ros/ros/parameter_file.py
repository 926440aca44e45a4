"""ROS goes on without a parameter file that is missing or names another node, and so without its dry_run."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from thrust_rl_ros.errors import InputError
from thrust_rl_ros.yaml_reader import read_yaml

_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


def require_section(path: Path, nodes: Sequence[str]) -> None:
    """Refuse a file with nothing for any of `nodes`, which are full names."""
    for section in _sections(read_yaml(path), ""):
        pattern = "".join(_WILDCARDS.get(part, "/" + re.escape(part)) for part in section.split("/") if part)
        if any(re.fullmatch(pattern, node) for node in nodes):
            return
    raise InputError(f"{path} has no parameters for {nodes[0]}. Put them under '{nodes[0]}:' and 'ros__parameters:'.")


def _sections(tree: Any, name: str) -> Iterator[str]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key == "ros__parameters":
            yield name
        else:
            yield from _sections(value, f"{name}/{key}")
