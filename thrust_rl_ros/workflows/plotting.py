"""What the plots share. Names and messages come from users' files, and must stay text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from thrust_rl_ros.workflows.output_paths import plot_signature

_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 8, "lines.linewidth": 1}


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw so that a dollar sign is no formula, and a letter that the font lacks no warning."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def label(text: str, longest: int = 24) -> str:
    """Return text that fits one line."""
    shown = "".join(each if each.isprintable() else " " for each in text[:longest])
    return shown + "..." * (len(text) > longest)


def png(figure: Figure, command: str) -> bytes:
    """Return a figure as a PNG file of that subcommand."""
    picture = io.BytesIO()
    FigureCanvasAgg(figure)  # savefig would import it only now, when Ctrl-C is not held back.
    figure.savefig(picture, format="png", dpi=90, metadata={"Software": plot_signature(command)})
    return picture.getvalue()
