"""Finds a recipe, reads it, and applies `key=value` overrides."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from thrust_rl_ros.contract.short_forms import ContractFile
from thrust_rl_ros.learn.recipe import VERSION, Recipe
from thrust_rl_ros.utils.errors import InputError, did_you_mean, explaining_missing_extras, refuse_newer
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.overrides import apply_overrides
from thrust_rl_ros.utils.user_code import split_reference
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import read_yaml

_PATHS = ("task.robot", "bags", "start", "teacher")
_STEPS_TO_DISTIL = 1_000_000
# These are worked out from the robot.
_WALK, _CLIMB = DERIVED_RECIPES = ("walk", "climb")


def shipped_recipes() -> dict[str, Path]:
    """Return the recipes in config/ by name."""
    folder = shipped("config/trainer.yaml").parent
    return {path.stem: path for path in sorted(folder.glob("*.yaml")) if path.stem.endswith(("_ppo", "_dqn"))}


def load_recipe(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Recipe:
    """Read a YAML file, or a shipped recipe by its name."""
    path, notes = _find(os.fspath(source)), list[str]()
    if os.fspath(source) in DERIVED_RECIPES and not path.is_file():
        data, notes = _derived(path.name, overrides)
    else:
        data = {"name": path.stem} | read_yaml(path)
    file = ContractFile(path.absolute(), tuple(overrides), title=os.fspath(source))
    with file.locating_errors():
        _locate_robot(data, path.parent)
        _locate_inputs(data, path.parent)
        given = dict(override.partition("=")[::2] for override in overrides)
        if given.get("teacher", "null") != "null" and data.get("algorithm") != "distillation":
            data.pop(str(data.get("algorithm")).lower(), None)
            data |= {"algorithm": "distillation"} | ({"steps": _STEPS_TO_DISTIL} if notes else {})
        if notes and any(key.startswith("task.") for key in given.keys() - {"task.robot"}):
            notes.append("Your overrides of the task replace what is said above.")
        _spell_out_weights(data, given)
        data = apply_overrides(data, overrides, _PATHS)
        _locate_inputs(data, Path.cwd())
        if any(each.startswith(("task=", "task.robot")) for each in overrides):
            _locate_robot(data, Path.cwd())
        return recipe_from(_plain(data)).typed_in(file, notes)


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
    if path.suffix or os.sep in source or source in DERIVED_RECIPES:
        return path
    raise InputError(f"there is no recipe or file '{source}'. {did_you_mean(source, [*recipes, *DERIVED_RECIPES])}")


def _derived(name: str, overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    given = apply_overrides({}, [each for each in overrides if each.startswith("task.robot=")], _PATHS)
    _locate_robot(given, Path.cwd())
    if not isinstance(robot := given.get("task", {}).get("robot"), str):
        raise InputError(f"the recipe {name} is worked out from a robot. Give its model, as with --robot go2.urdf.")
    with uninterrupted(), explaining_missing_extras():
        from thrust_rl_ros.learn.walking import walking_recipe

    data, notes = walking_recipe(robot, climbs=name == _CLIMB)
    return {"name": name} | data, notes


def _spell_out_weights(data: dict[str, Any], keys: Iterable[str]) -> None:
    """Let an override reach the settings of a reward that is written as its weight alone."""
    rewards = data["task"].get("rewards") if isinstance(data.get("task"), dict) else None
    for name, weight in rewards.items() if isinstance(rewards, dict) else ():
        if isinstance(weight, (int, float)) and any(key.startswith(f"task.rewards.{name}.") for key in keys):
            data["task"]["rewards"][name] = {"weight": weight}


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
    """Make the paths of the bags, the start, the teacher and the user's code absolute."""

    def located(name: Any) -> Any:
        # A bag's name is often a date, which a list in YAML reads as a number.
        return str(folder.absolute() / expand_path(str(name))) if name and type(name) in (str, int) else name

    for key in {"bags", "start", "teacher"} & data.keys():
        data[key] = list(map(located, data[key])) if isinstance(data[key], list) else located(data[key])
    task = data.get("task") if isinstance(data.get("task"), dict) else {}
    sections = [task.get(kind) for kind in ("rewards", "terminations")] if task else []
    rules = [rule for section in sections if isinstance(section, dict) for rule in section.values()]
    for part, key in [(data, "environment"), *((rule, "term") for rule in rules if isinstance(rule, dict))]:
        if reference := split_reference(part.get(key)):
            part[key] = f"{located(str(reference[0]))}:{reference[1]}"
