"""Finds a recipe, reads it, and applies `key=value` overrides."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thrust_rl_ros.errors import InputError, about, nearest, one_line, refuse_newer
from thrust_rl_ros.files import shipped, users_path
from thrust_rl_ros.learn.recipe import VERSION, Recipe
from thrust_rl_ros.validation import validate
from thrust_rl_ros.yaml_reader import MAX_DEPTH, parse_yaml, read_yaml


def shipped_recipes() -> dict[str, Path]:
    """Return the recipes in config/ by name."""
    folder = shipped("config/trainer.yaml").parent
    return {path.stem: path for path in sorted(folder.glob("*.yaml")) if path.stem.endswith(("_ppo", "_dqn"))}


def load_recipe(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Recipe:
    """Read a YAML file, or a shipped recipe by its name."""
    path = _find(os.fspath(source))
    data = {"name": path.stem} | read_yaml(path)
    with about(source):
        data = _plain(data)
        _locate_robot(data, path.parent)
        for override in overrides:
            with about(f"override '{override:.80}'"):
                _apply(data, override)
        if any(each.startswith(("task=", "task.robot")) for each in overrides):
            _locate_robot(data, Path.cwd())
        return recipe_from(_plain(data))


def recipe_from(data: dict[str, Any]) -> Recipe:
    """Check a recipe's values."""
    if isinstance(version := data.get("version"), int):
        refuse_newer(version, VERSION)
    return validate(Recipe, data)


def _find(source: str) -> Path:
    path, recipes = users_path(source), shipped_recipes()
    if os.path.isfile(path):
        return path
    if (name := source.removesuffix(".yaml")) in recipes:
        return recipes[name]
    if path.suffix or os.sep in source:
        return path
    raise InputError(f"there is no recipe or file '{source}'. {nearest(source, recipes)}")


def _plain(data: Any) -> Any:
    """Copy what aliases share, so that an override changes one place, and refuse what a run could not store."""
    try:
        return json.loads(json.dumps(data))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{one_line(error)}. Use only numbers, text, lists and mappings; put dates in quotes."
        ) from None


def _apply(data: Any, override: str) -> None:
    key, equals, text = override.partition("=")
    *parents, last = parts = key.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        raise InputError("write it as key=value, such as seed=1 or ppo.learning_rate=1e-3.")
    if not text.strip():
        raise InputError("it has no value. Give one, or null to remove the key.")
    value = text if key == "task.robot" else parse_yaml(os.fsencode(text))
    for part in parents:
        place = _place(data, part)
        if isinstance(data, dict) and data.get(place) is None:
            data[place] = {}
        data = data[place]
    place = _place(data, last)
    if value is not None:
        data[place] = value
    elif isinstance(data, list) or place in data:
        del data[place]
    else:
        raise InputError(f"the recipe has no '{last}' to remove. {nearest(last, data) if data else 'Leave this out.'}")


def _place(container: Any, part: str) -> Any:
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise InputError(f"'{part}' stands under a single value, which has no keys. Give the whole value.")
    if not (part.isdecimal() and len(part) < 9 and int(part) < len(container)):
        raise InputError(f"'{part}' stands under a list of {len(container)}. Give an index from 0, or the whole list.")
    return int(part)


def _locate_robot(data: dict[str, Any], folder: Path) -> None:
    """Make the robot's path absolute. The bare name of a shipped robot stays, unless `folder` has such a file."""
    task = data.get("task")
    if isinstance(task, dict) and isinstance(name := task.get("robot"), str) and name:
        path = folder.absolute() / users_path(name)
        if os.path.exists(path) or name not in os.listdir(shipped("models/quadruped.xml").parent):
            task["robot"] = str(path)
