"""How long work says where it is. The command line shows that."""

from collections.abc import Callable

# Gets the share of the work, or of its present stage, that is done, and what is being done.
OnProgress = Callable[[float, str], None]


def unreported(share: float, doing: str) -> None:
    """Stand in where nobody watches."""
