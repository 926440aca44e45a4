"""Field types of the contract. One value stands for all, a list gives one for each."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, PlainSerializer

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.errors import wrong_value


def as_list(value: Any) -> Any:
    """Let a single value stand for a list of one."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return value if isinstance(value, (list, tuple)) else [value]


def _as_ranges(value: Any) -> Any:
    pairs = [as_list(pair) for pair in as_list(value)]
    if all(len(pair) == 1 for pair in pairs):
        pairs = [[pair[0] for pair in pairs]]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("give [low, high], or a list of such pairs.")
    # JSON has no infinity.
    return [(None if low == -math.inf else low, None if high == math.inf else high) for low, high in pairs]


def ordered(pair: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    """Refuse a range that is backwards."""
    low, high = pair
    if low is not None and high is not None and low > high:
        raise ValueError(f"[{low}, {high}] is backwards. Put the lower bound first.")
    return pair


def _all_ordered(pairs: list[tuple[float | None, float | None]]) -> list[tuple[float | None, float | None]]:
    return [ordered(pair) for pair in pairs]


def _read_only(values: list[float]) -> Array:
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array


Name = Annotated[str, Field(min_length=1, max_length=256)]
Numbers = Annotated[list[float], BeforeValidator(as_list)]
Amounts = Annotated[list[Annotated[float, Field(ge=0)]], BeforeValidator(as_list)]
Ranges = Annotated[list[tuple[float | None, float | None]], BeforeValidator(_as_ranges), AfterValidator(_all_ordered)]
JointArray = Annotated[
    Array,
    GetPydanticSchema(lambda _, handler: handler(Numbers)),
    AfterValidator(_read_only),
    PlainSerializer(lambda array: array.tolist()),
]


def each(values: Sequence[Any] | Array, count: int, what: str) -> list[Any]:
    """Return one value for each of `count` things."""
    if len(values) not in (1, count):
        raise wrong_value(what, f"has {len(values)} values. Give {count}, or one for all.")
    return list(values) * (count if len(values) == 1 else 1)


def bounds(ranges: Ranges | None, count: int, what: str) -> tuple[Array, Array]:
    """Return the lower and upper bounds of `count` things, infinite where there is none."""
    pairs = each(ranges or [(None, None)], count, what)
    return (
        np.array([-math.inf if low is None else low for low, _ in pairs]),
        np.array([math.inf if high is None else high for _, high in pairs]),
    )
