"""The errors that users see, and helpers that word them."""

import difflib
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

_EXTRA_OF_MODULE = {
    "onnxruntime": "gpu",
    "mujoco": "sim",
    "psutil": "sim",
    "scipy": "sim",
    "trimesh": "sim",
    "xacro": "sim",
    "torch": "train",
    "gymnasium": "train",
    "matplotlib": "train",
    "tensorboard": "train",
    "mujoco_warp": "warp",
    "warp": "warp",
    "stable_baselines3": "bench",
    "rsl_rl": "bench",
    "tensordict": "bench",
    "cyclonedds": "unitree",
    "rosbags": "bags",
    "lz4": "bags",
    "rclpy": "ros",
    "diagnostic_msgs": "ros",
    "geometry_msgs": "ros",
    "nav_msgs": "ros",
    "sensor_msgs": "ros",
    "std_msgs": "ros",
    "std_srvs": "ros",
}


Key = tuple[str, ...]


class InputError(ValueError):
    """Something that the user can fix. The message names the cause and the fix.

    `key` leads to the value at fault in nested data, and `problem` is the message for use after that key.
    """

    def __init__(self, message: str, key: str | Iterable[object] = (), problem: str = "") -> None:
        super().__init__(message)
        self.key: Key = tuple(map(str, key.split(".") if isinstance(key, str) else key))
        self.problem = problem or message


class MisfitError(InputError):
    """A contract's sizes are not those of its network."""


class NodeExitedError(Exception):
    """A node in a child process ended early. With status 2, it has said why on standard error."""

    def __init__(self, status: int) -> None:
        super().__init__(f"a node ended with status {status}")
        self.status = status


def wrong_value(key: str, predicate: str) -> InputError:
    """Return the error of a sentence that begins with a key, such as `action.scale` `has 3 values`."""
    return InputError(f"{key} {predicate}", key, f"it {predicate}")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that points from a wrong name to the right ones."""
    choices = sorted(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[close[0]]}'?" if close else f"Choose from: {', '.join(choices)}."


def listed(names: Sequence[str], most: int = 6) -> str:
    """Return names for a message, which stays short however many or long they are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"{name:.100}" for name in names[:most]) + more


def meant_name(name: str, known: Collection[str]) -> str | None:
    """Return the known name that this one is, or plainly stands for: in another style, nested, or with a slip."""
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+", name.rpartition(".")[2])
    by_letters = {each.replace("_", ""): each for each in known}
    # This one decides whether the robot moves at all.
    if "dry_run" in known and re.search(r"^dry$|dry(run|mode)", "".join(words).lower()):
        return "dry_run"
    same = by_letters.get("".join(words).lower()) if "." not in name else None
    return same or next(iter(difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85)), None)


def refuse_misspelt(names: Iterable[str], known: Collection[str], kind: str) -> None:
    """Refuse a name that is nearly a known one. Those that resemble none may be meant for another program."""
    for name in sorted(set(names) - set(known)):
        if meant := meant_name(name, known):
            raise InputError(f"unknown {kind} '{name}'. Did you mean '{meant}'?", [name])


def refuse_newer(version: int, newest_read: int) -> None:
    """Refuse a stored format that a later release wrote."""
    if version > newest_read:
        problem = f"version {version} is newer than this release reads ({newest_read}). Upgrade thrust_rl_ros."
        raise InputError(problem, "version")


def one_line(error: BaseException) -> str:
    """Return a library's error text in a form that fits into one of our messages."""
    return " ".join(str(error).split())[:500].rstrip(".") or type(error).__name__


@contextmanager
def error_context(subject: object, key: str = "") -> Iterator[None]:
    """Put the file or part at fault in front of any InputError.

    A subject such as `task.policy` is a key, and extends the error's own. For one in prose, `key` can do that.
    """
    try:
        yield
    except InputError as error:
        if not key and isinstance(subject, str) and re.fullmatch(r"[\w.]+", subject):
            key = subject
        if key:
            raise InputError(f"{subject}: {error}", (*key.split("."), *error.key), error.problem) from None
        raise InputError(f"{subject}: {error}") from None


@contextmanager
def explaining_missing_extras() -> Iterator[None]:
    """Turn the absence of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        extra = _EXTRA_OF_MODULE.get(module)
        if extra is None:
            raise
        alternative = {
            "gpu": " Use [cpu] in place of [gpu] where there is no GPU wheel.",
            "ros": " If ROS 2 is installed, source its setup.bash instead.",
        }.get(extra, "")
        raise InputError(
            f"{module} is not installed for {sys.executable}. Run: "
            f"{shlex.quote(sys.executable)} -m pip install 'thrust_rl_ros[{extra}]'.{alternative}"
        ) from None
