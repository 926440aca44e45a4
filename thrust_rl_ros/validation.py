"""The base of every validated model, and validation errors as one sentence."""

import re
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from thrust_rl_ros.errors import InputError, nearest

ModelT = TypeVar("ModelT", bound=BaseModel)


class Strict(BaseModel):
    """Immutable, finite, and without unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {nearest(str(key), cls.model_fields)}")
        return data


class Settings(Strict):
    """Values that people type, where `yes` is no number."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_stray_switches(cls, data: Any) -> Any:
        for key, field in cls.model_fields.items() if isinstance(data, dict) else ():
            values = data[key] if isinstance(data.get(key), list) else [data.get(key)]
            if field.annotation not in (bool, Any) and any(isinstance(value, bool) for value in values):
                raise ValueError(f"{key} is no switch, so it cannot be true or false. Give it a value.")
        return data


class Section(Settings):
    """A part of a file of settings. An empty key takes its default, and ReLU is relu."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key, field in cls.model_fields.items():
            if get_origin(field.annotation) is Literal and isinstance(data.get(key), str):
                data = data | {key: data[key].lower()}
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
        raise InputError(f"{where}: {problem}" if where else problem) from None


def fits_a_topic(name: str) -> bool:
    """Whether a name can be part of a ROS topic's."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name))


def require_unique(names: Iterable[object], what: str) -> None:
    """Refuse a name that occurs twice."""
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"'{name}' occurs twice in {what}. Each must be different.")
        seen.add(name)
