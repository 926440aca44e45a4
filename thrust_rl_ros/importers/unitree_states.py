"""The config.yaml of unitree_rl_lab and unitree_rl_mjlab, whose states become a policy set."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from thrust_rl_ros.contract.policy_set import MAX_POLICIES, REQUESTS, refuse_taken_buttons
from thrust_rl_ros.importers.convert import Imported
from thrust_rl_ros.importers.source import Candidate, first_file
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.buttons import are_confusable, parse_buttons
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import TypedFile, format_yaml, read_yaml

_HEADING = "# A policy set, for the parameter `policy`. `run` starts the first. docs/field.md explains each key.\n"
_SPARE_BUTTONS = [f"{held}+{way}" for held in ("RB", "LT", "RT") for way in ("up", "right", "down", "left")]
_USUAL_END = "Velocity"


class _PolicyState(BaseModel):
    policy_dir: str
    motion_file: str | None = None
    end_state: str = _USUAL_END


@dataclass(frozen=True)
class ImportedSet:
    """The set as it was written, each of its policies, and what differs from the source."""

    document: dict[str, dict[str, str]]
    policies: dict[str, Imported]
    notes: list[str]


def lists_states(path: Path) -> bool:
    """Return whether this is such a config.yaml."""
    return isinstance(Candidate(path).document("FSM", "policy_dir").get("FSM"), dict)


def import_states(source: Path, output: Path, import_one: Callable[..., Imported]) -> ImportedSet:
    """Write a set, and its policies beside it. `import_one` is `import_policy` with the user's flags."""
    config = first_file([source, source / "config.yaml", source / "config" / "config.yaml"])
    if config is None or not lists_states(config):
        raise InputError(f"{source}: a set is made from Unitree's config.yaml. Give that, or -o with an .onnx file.")
    config, notes = Path(os.path.abspath(config)), list[str]()
    states = _enabled(read_yaml(config)["FSM"])
    with TypedFile(config).locating_errors(), error_context("FSM"):
        found = _policy_states(states)
        names = _names_of(list(found))
        folders = {state: _policy_folder(config, state, found[state].policy_dir) for state in found}
    buttons = _buttons(states, names, notes)
    document = {}
    for state, name in names.items():
        document[name] = {"file": f"{name}.onnx"} | ({"button": buttons[state]} if state in buttons else {})
        if found[state].motion_file and (end := found[state].end_state) != state:
            lasting = next((other for other in found if not found[other].motion_file), None)
            if end not in found or found[end].motion_file:
                notes.append(
                    f"{state} ends in {end}, which is no lasting policy; here it ends in {lasting or 'itself'}."
                )
                end = lasting or ""
            document[name] |= {"then": names[end]} if end else {}
    data = (_HEADING + format_yaml(document)).encode()
    if output.exists() and not (
        output.is_file() and output.stat().st_size <= len(data) and output.read_bytes() in (b"", data)
    ):
        raise InputError(f"{output} exists, and may hold your edits. Remove it, or choose another name with -o.")
    policies = {
        name: import_one(folders[state], output.with_name(f"{name}.onnx"), state=(config, state))
        for state, name in names.items()
    }
    write_atomically(output, data)
    return ImportedSet(document, policies, notes)


def _enabled(machine: dict[Any, Any]) -> dict[str, dict[str, Any]]:
    """Newer files list the states in use under `_`."""
    in_use = machine["_"] if isinstance(machine.get("_"), dict) else machine
    return {str(name): machine[name] for name in in_use if isinstance(machine.get(name), dict)}


def _policy_states(states: dict[str, dict[str, Any]]) -> dict[str, _PolicyState]:
    """Those that last come first, since `run` starts the first."""
    found: dict[str, _PolicyState] = {}
    for name, state in states.items():
        with error_context(name):
            found |= {name: validate(_PolicyState, state)} if "policy_dir" in state else {}
    if not 0 < len(found) <= MAX_POLICIES:
        raise InputError(f"{len(found)} states in use have a policy_dir. Enable 1 to {MAX_POLICIES}.")
    return dict(sorted(found.items(), key=lambda item: (bool(item[1].motion_file), item[0] != _USUAL_END)))


def _names_of(states: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for state in states:
        name = "_".join(re.findall("[a-z0-9]+", state.lower()))[:50].rstrip("_")
        while not name[:1].isalpha() or name in (*REQUESTS, "version", *names.values()):
            name = f"policy_{name}".rstrip("_")
        names[state] = name
    return names


def _policy_folder(config: Path, state: str, policy_dir: str) -> Path:
    """Unitree's program takes the last folder that has an export."""
    folder = config.parent.parent / policy_dir
    runs = [folder] if (folder / "exported").is_dir() else sorted(path.parent for path in folder.glob("*/exported"))
    if not runs:
        advice = "Correct it, or remove the state"
        raise InputError(f"{os.path.abspath(folder)} holds no exported policy. {advice}.", (state, "policy_dir"))
    return runs[-1]


def _buttons(states: dict[str, dict[str, Any]], names: dict[str, str], notes: list[str]) -> dict[str, str]:
    """Keep a state's own combination where the node has no other use for it."""
    chosen: dict[str, str] = {}
    theirs = {state: list(_combinations_for(state, states)) for state in names}
    for choices in (theirs, dict.fromkeys(names, _SPARE_BUTTONS)):
        for state in (state for state in names if state not in chosen):
            if free := [text for text in choices[state] if _is_free(text, list(chosen.values()))]:
                chosen[state] = free[0]
    for state in names:
        if theirs[state] and chosen.get(state) not in theirs[state]:
            now = chosen.get(state, "by service only")
            notes.append(f"{names[state]} is {now}, as {listed(theirs[state])} cannot be used or has another job here.")
    if any("s)" in str(state.get("transitions")) for state in states.values()):
        notes.append("A combination acts at once: no button has to be held for some seconds first.")
    return chosen


def _combinations_for(target: str, states: dict[str, dict[str, Any]]) -> Iterator[str]:
    ways = [state["transitions"].get(target) for state in states.values() if isinstance(state.get("transitions"), dict)]
    yield from dict.fromkeys(re.sub(r"\([\d.]+s\w*\)|\.(on_)?pressed|\s", "", str(way)) for way in ways if way)


def _is_free(text: str, taken: list[str]) -> bool:
    with suppress(InputError):
        own = parse_buttons(text)
        refuse_taken_buttons(own, validate(PolicyParameters, {}).buttons)
        return not any(are_confusable(own, other) for other in map(parse_buttons, taken))
    return False
