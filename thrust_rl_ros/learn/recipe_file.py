"""Finds a recipe, reads it, and applies `key=value` overrides."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thrust_rl_ros.learn.recipe import VERSION, Recipe
from thrust_rl_ros.utils.errors import InputError, did_you_mean, refuse_newer
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.overrides import apply_overrides
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

_PATHS = ("task.robot", "bags", "start")


def shipped_recipes() -> dict[str, Path]:
    """Return the recipes in config/ by name."""
    folder = shipped("config/trainer.yaml").parent
    return {path.stem: path for path in sorted(folder.glob("*.yaml")) if path.stem.endswith(("_ppo", "_dqn"))}


def load_recipe(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Recipe:
    """Read a YAML file, or a shipped recipe by its name."""
    path = _find(os.fspath(source))
    data = {"name": path.stem} | read_yaml(path)
    file = TypedFile(path.absolute(), tuple(overrides), title=os.fspath(source))
    with file.locating_errors():
        _locate_robot(data, path.parent)
        _locate_inputs(data, path.parent)
        data = apply_overrides(data, overrides, _PATHS)
        _locate_inputs(data, Path.cwd())
        if any(each.startswith(("task=", "task.robot")) for each in overrides):
            _locate_robot(data, Path.cwd())
        return recipe_from(_plain(data)).typed_in(file)


def recipe_from(data: dict[str, Any]) -> Recipe:
    """Check a recipe's values."""
    if isinstance(version := data.get("version"), int):
        refuse_newer(version, VERSION)
    return validate(Recipe, data)


def _find(source: str) -> Path:
    path, recipes = expand_path(source), shipped_recipes()
    if os.path.isfile(path):
        return path
    if (name := source.removesuffix(".yaml")) in recipes:
        return recipes[name]
    if path.suffix or os.sep in source:
        return path
    raise InputError(f"there is no recipe or file '{source}'. {did_you_mean(source, recipes)}")


def _plain(data: Any, key: tuple[object, ...] = ()) -> Any:
    """Return the data with keys as text, as a run stores it, and refuse what it could not store."""
    if isinstance(data, dict):
        return {str(name): _plain(value, (*key, name)) for name, value in data.items()}
    if isinstance(data, list):
        return [_plain(value, (*key, index)) for index, value in enumerate(data)]
    if data is not None and not isinstance(data, (str, int, float)):
        raise InputError("use only numbers, text, lists and mappings; put dates in quotes.", key)
    return data


def _locate_robot(data: dict[str, Any], folder: Path) -> None:
    """Make the robot's path absolute. The bare name of a shipped robot stays, unless `folder` has such a file."""
    task = data.get("task")
    if isinstance(task, dict) and isinstance(name := task.get("robot"), str) and name:
        path = folder.absolute() / expand_path(name)
        if os.path.exists(path) or name not in os.listdir(shipped("models/quadruped.xml").parent):
            task["robot"] = str(path)


def _locate_inputs(data: dict[str, Any], folder: Path) -> None:
    """Make the paths of the bags and the start absolute."""

    def located(name: Any) -> Any:
        # A bag's name is often a date, which a list in YAML reads as a number.
        return str(folder.absolute() / expand_path(str(name))) if name and type(name) in (str, int) else name

    for key in {"bags", "start"} & data.keys():
        data[key] = list(map(located, data[key])) if isinstance(data[key], list) else located(data[key])
