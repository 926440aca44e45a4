"""A policy set: the YAML file that names several policies, and says how one leads to another."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from thrust_rl_ros.utils.buttons import are_confusable, button_name, parse_buttons
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, refuse_newer
from thrust_rl_ros.utils.files import YAML_SUFFIXES, expand_path
from thrust_rl_ros.utils.validation import Section, fits_a_topic, validate
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

VERSION = 1
MAX_POLICIES = 32
MAIN_POLICY = "main"  # The name of a policy that is given alone.
REQUESTS = ("stand", "run", "lie", "stop", "clear")
_LONGEST_NAME = 60


class PolicyEntry(Section):
    """One policy of a set. It hands over to `then` when its clip ends, after `seconds`, or once the robot is up."""

    file: str = Field(min_length=1)
    button: str | None = Field(default=None, coerce_numbers_to_str=True)
    then: str | None = None
    when: Literal["fallen"] | None = None
    seconds: float | None = Field(default=None, gt=0, le=3600)

    @property
    def buttons(self) -> frozenset[int]:
        """Those that ask for it when they are held together."""
        return parse_buttons(self.button) if self.button is not None else frozenset()

    @field_validator("button")
    @classmethod
    def _known_buttons(cls, button: str) -> str:
        parse_buttons(button)
        return button


@dataclass(frozen=True)
class PolicySet:
    """The policies of a node. `run` starts the first."""

    path: Path
    entries: dict[str, PolicyEntry]

    @property
    def is_one_file(self) -> bool:
        """Whether `path` is a policy file, and no set."""
        return self.path.suffix.lower() not in YAML_SUFFIXES

    def file_of(self, name: str) -> Path:
        """Return where a policy is."""
        return self.path if self.is_one_file else self.path.parent / expand_path(self.entries[name].file)

    @contextmanager
    def blaming(self, name: str, key: str = "file") -> Iterator[None]:
        """Give any InputError the line of that policy's key."""
        with nullcontext() if self.is_one_file else TypedFile(self.path).locating_errors():
            try:
                yield
            except InputError as error:
                raise InputError(str(error), (name, key)) from None


def alone(path: Path) -> PolicySet:
    """Return the set of one policy file."""
    return PolicySet(path, {MAIN_POLICY: PolicyEntry(file=str(path))})


def read_policy_set(path: Path) -> PolicySet:
    """Read a set, without opening its policies. A policy file is a set of one."""
    if (one := alone(path)).is_one_file:
        return one
    document = read_yaml(path)
    with TypedFile(path).locating_errors():
        if type(version := document.pop("version", VERSION)) is not int:
            raise InputError(f"give a whole number, such as {VERSION}, or leave it out.", "version")
        refuse_newer(version, VERSION)
        if document.keys() & {"observation", "ros__parameters", "/**", "FSM"}:
            raise InputError("this is no policy set. Give a policy file, or lines such as `walk: {file: walk.onnx}`.")
        if not 0 < len(document) <= MAX_POLICIES:
            raise InputError(f"it names {len(document)} policies. Give 1 to {MAX_POLICIES}.")
        entries = {name: _entry(name, value) for name, value in document.items()}
        for name in entries:
            with error_context(name):
                _check_order(name, entries)
                _check_buttons(name, entries)
    return PolicySet(path, entries)


def _entry(name: Any, value: Any) -> PolicyEntry:
    if not (isinstance(name, str) and len(name) <= _LONGEST_NAME and fits_a_topic(name)):
        raise InputError(f"name it with up to {_LONGEST_NAME} letters, digits and single _, as text.", [name])
    if name in REQUESTS:
        raise InputError("this is the name of a request. Give the policy another.", [name])
    with error_context(name):
        return validate(PolicyEntry, {"file": value} if isinstance(value, str) else value)


def _check_order(name: str, entries: dict[str, PolicyEntry]) -> None:
    entry, seen = entries[name], [name]
    if entry.when and name == next(iter(entries)):
        raise InputError("the first policy is the one that `run` starts. Put one that walks first.", "when")
    if not entry.then:
        if entry.when or entry.seconds:
            raise InputError("nothing follows it. Add `then`.", "when" if entry.when else "seconds")
        return
    if entry.then not in entries:
        raise InputError(f"no policy is named '{entry.then:.60}'. {did_you_mean(entry.then, entries)}", "then")
    if entries[entry.then].when:
        raise InputError(f"{entry.then} is for a fallen robot, and starts only on a request. Name another.", "then")
    while (following := entries[seen[-1]].then) in entries:
        if following in seen:
            raise InputError(f"{' > '.join([*seen, following])} would never end. Remove a `then`.", "then")
        seen.append(following)


def _check_buttons(name: str, entries: dict[str, PolicyEntry]) -> None:
    own = entries[name].buttons
    for other in list(entries)[: list(entries).index(name)]:
        if own and (theirs := entries[other].buttons) and are_confusable(own, theirs):
            raise InputError(f"it cannot be told from {entries[other].button}, which is {other}. Change it.", "button")


def refuse_taken_buttons(buttons: frozenset[int], jobs: dict[str, int]) -> None:
    """Refuse a policy's combination of which a part asks for something else. That part might be pressed first."""
    for job, button in jobs.items():
        if button in buttons and (job != "deadman" or len(buttons) == 1):
            raise InputError(f"{button_name(button)} is the {job} button. Choose another, or change button_{job}.")
