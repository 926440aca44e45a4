"""What the subcommands share. They import the rest of the package only when they run, which keeps --help quick."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from thrust_rl_ros.utils.files import expand_path, shipped

if TYPE_CHECKING:
    from thrust_rl_ros.bags.settings import BagSettings

_SECONDS_BETWEEN_LINES = 15.0
_LEAP = 0.1


@dataclass(frozen=True)
class Table:
    """Rows to show under column titles."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Outcome:
    """A subcommand's result: `data` for --json, `text` for people, and the `signal` that cut it short, if any.

    Of several processes that work together, all but one have no `data`.
    """

    data: dict[str, Any] | None
    text: Sequence[str | Table] = field(default_factory=list)
    passed: bool = True
    signal: int = 0

    def show(self) -> None:
        """Print the text. Names from users' files stay text: neither markup nor terminal codes act."""
        from rich import box, console, table
        from rich.text import Text

        def plain(value: object) -> Text:
            text = f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)
            return Text(printable(text))

        screen = console.Console()
        if not screen.is_terminal:
            screen.width = 200
        for part in self.text:
            if isinstance(part, Table):
                grid = table.Table(*(table.Column(title, overflow="fold") for title in part.columns), box=box.SIMPLE)
                for row in part.rows:
                    grid.add_row(*map(plain, row))
                screen.print(grid)
            else:
                screen.print(plain(part), soft_wrap=True)


def printable(text: str) -> str:
    """Return text in which no terminal code acts."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def help_texts(summary: str, example: str) -> dict[str, Any]:
    """Return the arguments that give a subcommand's parser its help."""
    return {
        "help": summary,
        "description": summary,
        "epilog": f"example:\n  thrust-rl {example}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def add_subcommand(
    parent: Any, name: str, summary: str, example: str, run: Callable[[argparse.Namespace], Outcome]
) -> argparse.ArgumentParser:
    """Add a subcommand with --json, and an example in its help."""
    parser: argparse.ArgumentParser = parent.add_parser(name, **help_texts(summary, example))
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object, and nothing else"
    )
    parser.set_defaults(run=run)
    return parser


def add_device(parser: argparse.ArgumentParser, default: str) -> None:
    """Add --device."""
    advice = f"where the network runs; default: {default}"
    parser.add_argument("--device", type=str.lower, choices=("auto", "cuda", "cpu"), default=default, help=advice)


def add_policy_and_robot(parser: argparse.ArgumentParser) -> None:
    """Add the two files that a run in the simulator needs."""
    parser.add_argument("--policy", type=expand_path, help="a policy file; default: the shipped quadruped's")
    parser.add_argument(
        "--robot", type=expand_path, metavar="XML", help="an MJCF or URDF model; default: the shipped quadruped"
    )


def add_no_odometry(parser: argparse.ArgumentParser) -> None:
    """Add --no-odometry."""
    advice = "give the policy the base's velocity as the legs and the IMU estimate it"
    parser.add_argument("--no-odometry", action="store_false", dest="odometry", help=advice)


def policy_and_robot(arguments: argparse.Namespace) -> tuple[Path, Path]:
    """Return those two files."""
    if (arguments.policy is None) != (arguments.robot is None):
        absent = "--robot" if arguments.policy else "--policy"
        print(f"No {absent} was given, so the shipped quadruped's is used.", file=sys.stderr)
    return arguments.policy or shipped("models/quadruped_walk.onnx"), arguments.robot or shipped("models/quadruped.xml")


def add_bag_settings(parser: argparse.ArgumentParser) -> None:
    """Add the key=value pairs that describe a bag."""
    advice = "what the bag cannot say, such as imu_topic=/imu or position_joints=[hip,knee]; see docs/reference.md"
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=advice)


def bag_settings(arguments: argparse.Namespace) -> "BagSettings":
    """Return those settings."""
    from thrust_rl_ros.bags.settings import BagSettings
    from thrust_rl_ros.utils.overrides import apply_overrides
    from thrust_rl_ros.utils.validation import validate

    return validate(BagSettings, apply_overrides({}, arguments.overrides))


def joint_names(text: str) -> list[str]:
    """Parse a list of names."""
    names = text.strip("[]").replace(",", " ").split()
    if not names or len(set(names)) < len(names):
        raise argparse.ArgumentTypeError("give each joint's name once, with commas between them")
    return [name.strip("'\"") for name in names]


def seconds(text: str) -> float:
    """Parse a duration."""
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"give a number of seconds above 0, not {text}")
    return value


def count(text: str) -> int:
    """Parse a number of times."""
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not {text}")
    return value


def seed(text: str) -> int:
    """Parse a seed. Some libraries add an index to it, and take 32 bits."""
    if not 0 <= (value := int(text)) < 2**31:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {2**31 - 1}, not {text}")
    return value


class Advance(Protocol):
    """Takes how much is done, and what is being done now."""

    def __call__(self, done: float, doing: str = "") -> None: ...


@contextmanager
def progress(title: str, total: float = 1.0, says_time_left: bool = False) -> Iterator[Advance]:
    """Show progress on standard error: a bar on a terminal, and in a log a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    def described(doing: str) -> str:
        return printable(f"{title}: {doing}") if doing else title

    console = Console(stderr=True)
    if console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(title, total=total)
            yield lambda done, doing="": bar.update(task, completed=done, description=described(doing))
        return

    next_line, first, last = time.monotonic() + _SECONDS_BETWEEN_LINES, (time.monotonic(), 0.0), 0.0

    def print_now_and_then(done: float, doing: str = "") -> None:
        nonlocal next_line, first, last
        if done - last > _LEAP * total:  # What was done in an earlier run says nothing of the pace.
            first = time.monotonic(), done
        last = done
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            pace = (time.monotonic() - first[0]) / max(done - first[1], 1e-9)
            left = f", about {math.ceil(pace * (total - done) / 60)} min left" * (says_time_left and done > first[1])
            print(f"{described(doing)} ({min(done / total, 1):.0%}{left})", file=sys.stderr, flush=True)

    yield print_now_and_then
