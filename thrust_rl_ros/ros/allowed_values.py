"""A field's range in words, as `ros2 param describe`, the files in config/ and the reference give it."""

from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

_WORDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def allowed_values(field: FieldInfo) -> str:
    """Return what a field takes, or nothing where that is neither a choice nor a number's bounds."""
    if field.annotation is bool:
        return "true or false"
    if get_origin(field.annotation) is Literal:
        *others, last = get_args(field.annotation)
        return f"{', '.join(others)} or {last}"
    bounds = {
        kind: f"{bound:,}" if isinstance(bound, int) else f"{bound:g}"
        for each in field.metadata
        for kind in _WORDS
        if (bound := getattr(each, kind, None)) is not None
    }
    if bounds.keys() == {"ge", "le"}:
        return f"{bounds['ge']} to {bounds['le']}"
    return ", ".join(f"{words} {bounds[kind]}" for kind, words in _WORDS.items() if kind in bounds)
