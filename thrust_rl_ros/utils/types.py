"""Type aliases that every layer uses."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

# Gets the share of the work, or of its present stage, that is done, and what is being done.
OnProgress = Callable[[float, str], None]


def unreported(share: float, doing: str) -> None:
    """Stand in where nobody watches."""
