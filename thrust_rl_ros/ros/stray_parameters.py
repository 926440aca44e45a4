"""Refuses what a parameter file plainly means for one of our nodes, and ROS would drop without a word."""

import difflib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from thrust_rl_ros.ros.parameter_file import PARAMETERS_KEY, names_node, sections_of
from thrust_rl_ros.utils.errors import InputError, Key, did_you_mean, meant_name, refuse_misspelt
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")


def refuse_strays(path: Path, node: str, kind: str, known: Collection[str]) -> None:
    """`node` is the full name of a node whose default name is `kind`, and `known` are its parameters."""
    tree, known = read_yaml(path), [*known, *ROS_PARAMETERS]
    sections = list(sections_of(tree))
    has_own = any(names_node(key, node) and not key[-1].endswith("*") for key, _ in sections if key)
    with TypedFile(path).locating_errors():
        for key in _leaves(tree, ()):
            if PARAMETERS_KEY not in key[1:-1] and meant_name(key[-1], known):
                raise InputError(f"this does nothing here. Put it under '{node}:' and '{PARAMETERS_KEY}:'.", key)
        for key, values in sections:
            if names_node(key, node):
                _refuse_unknown((*key, PARAMETERS_KEY), values, known, is_own=not key[-1].endswith("*"))
            elif key and _is_meant_for(key[-1].rpartition("/")[2], values, node, kind, known, has_own):
                raise InputError(f"no node has this name, so its parameters do nothing. Name it '{node}'.", key)


def _refuse_unknown(key: Key, values: dict[Any, Any], known: Collection[str], is_own: bool) -> None:
    """A wildcard's section may hold the parameters of other nodes."""
    for leaf in _leaves(values, ()):
        name = ".".join(leaf)
        try:
            refuse_misspelt([name], known, "parameter")
            if is_own and name not in known and name.partition(".")[0] not in ROS_PARAMETERS:
                raise InputError(f"unknown parameter '{name}'. {did_you_mean(name, known)}")
        except InputError as error:
            raise InputError(str(error), (*key, *leaf)) from None


def _is_meant_for(
    name: str, values: dict[Any, Any], node: str, kind: str, known: Collection[str], has_own: bool
) -> bool:
    meant = [meant_name(str(each), known) for each in values if each not in ROS_PARAMETERS]
    if not (meant and (all(meant) or "dry_run" in meant)):
        return False
    own_name = node.rpartition("/")[2]
    # Beside a section of its own, this may be that of a sibling: on another robot, or renamed as this node is.
    if name == own_name or own_name != kind:
        return not has_own and (name in (own_name, kind) or "dry_run" in meant)
    is_alike = kind in name.lower() or "thrust" in name.lower() or difflib.get_close_matches(name, [kind], cutoff=0.75)
    return bool(is_alike) or ("dry_run" in meant and not has_own)


def _leaves(tree: Any, key: Key) -> Iterator[Key]:
    for part, value in tree.items() if isinstance(tree, dict) else ():
        yield from _leaves(value, (*key, str(part))) if isinstance(value, dict) else [(*key, str(part))]
