"""The base of every validated model, and validation errors as one sentence."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from thrust_rl_ros.utils.errors import InputError, did_you_mean, wrong_value

ModelT = TypeVar("ModelT", bound=BaseModel)


class Strict(BaseModel):
    """The base of every validated model.

    Immutable, finite, and without unknown keys. A choice may be in any case: ReLU is relu.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"unknown key '{key}'. {did_you_mean(str(key), cls.model_fields)}", [key])
        return data

    @model_validator(mode="before")
    @classmethod
    def _ignore_case(cls, data: Any) -> Any:
        for key, choices in _choices_by_key(cls).items() if isinstance(data, dict) else ():
            if key in data:
                data = data | {key: _as_declared(data[key], choices)}
        return data


@cache
def _choices_by_key(model: type[BaseModel]) -> dict[str, dict[str, str]]:
    return {key: choices for key, field in model.model_fields.items() if (choices := _choices(field.annotation))}


def _choices(annotation: Any) -> dict[str, str]:
    """Return the words of each Literal in a type, by their lower case."""
    if get_origin(annotation) is Literal:
        return {word.lower(): word for word in get_args(annotation) if isinstance(word, str)}
    return {lower: word for part in get_args(annotation) for lower, word in _choices(part).items()}


def _as_declared(value: Any, choices: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_as_declared(item, choices) for item in value]
    return choices.get(value.lower(), value) if isinstance(value, str) else value


class Settings(Strict):
    """Values that people type, where `yes` is no number."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_stray_switches(cls, data: Any) -> Any:
        for key, field in cls.model_fields.items() if isinstance(data, dict) else ():
            values = data[key] if isinstance(data.get(key), list) else [data.get(key)]
            if field.annotation not in (bool, Any) and any(isinstance(value, bool) for value in values):
                raise wrong_value(key, "is no switch, so it cannot be true or false. Give it a value.")
        return data


class Section(Settings):
    """A part of a file of settings. An empty key takes its default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


def validate(model: type[ModelT], data: Any) -> ModelT:
    """Build `model` from `data`, or name the first thing wrong with it."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            problem = "this is missing. Add it."
        elif first["type"] == "value_error":
            problem = first["msg"].removeprefix("Value error, ")
        elif first["type"] == "model_type":
            problem = f"give 'key: value' pairs, not {first['input']!r:.60}."
        else:
            problem = f"{first['msg']}, not {first['input']!r:.60}."
        where = ".".join(str(part) for part in first["loc"])
        cause = first.get("ctx", {}).get("error")
        inner = cause if isinstance(cause, InputError) else InputError(problem)
        message = f"{where}: {problem}" if where else problem
        raise InputError(message, [*first["loc"], *inner.key], inner.problem) from None


def fits_a_topic(name: str) -> bool:
    """Whether a name can be part of a ROS topic's."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name))


def require_unique(names: Iterable[object], what: str, keys: Sequence[str] = ()) -> None:
    """Refuse a name that occurs twice. `keys` has the key of each, unless `what` is that of their list."""
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            key = keys[index] if keys else f"{what}.{index}"
            raise InputError(f"'{name}' occurs twice in {what}. Each must be different.", key)
        seen.add(name)
