"""Type aliases that every layer uses."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

# Puts a numpy array where a physics backend computes. What it returns takes numpy's functions and operators.
ToDevice = Callable[[Array], Array]

# Gets the share of the work, or of its present stage, that is done, and what is being done.
OnProgress = Callable[[float, str], None]


def unreported(share: float, doing: str) -> None:
    """Stand in where nobody watches."""


def on_host(array: Array) -> Array:
    """Leave an array where it is."""
    return array
