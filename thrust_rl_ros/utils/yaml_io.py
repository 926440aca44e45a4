"""YAML as people and training frameworks save it, read without running anything."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from thrust_rl_ros.utils.errors import InputError, Key, error_context, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes

MAX_BYTES = 1 * MIB
MAX_DEPTH = 32
MAX_VALUES = 200_000


@dataclass(frozen=True)
class Tagged:
    """What stood under a tag such as `!!python/object/apply`, which is never acted on."""

    tag: str
    value: Any


class _Loader(yaml.SafeLoader):
    """A safe loader that counts nesting and values as if aliases were written out, and refuses repeated keys."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._values = 0
        self._values_under: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        line = self.peek_event().start_mark.line + 1  # type: ignore[no-untyped-call]
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"line {line} is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias to a node that is still open is a loop, and so has no end.
        self._values += self._values_under.get(id(node), MAX_VALUES) if is_alias else 1
        if self._values > MAX_VALUES:
            raise InputError(f"by line {line} it holds more than {MAX_VALUES} values, aliases included. Shorten it.")
        if not is_alias:
            self._values_under[id(node)] = self._values - before
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
        return node


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise InputError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'. Keep one of them.")
            seen.add(key.value)


def _inert(loader: _Loader, tag: str, node: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return items if tag.endswith("python/tuple") else Tagged(tag, items)
    if isinstance(node, yaml.MappingNode):
        return Tagged(tag, loader.construct_mapping(node, deep=True))
    return Tagged(tag, loader.construct_scalar(node))


_Loader.add_multi_constructor("", _inert)
# YAML 1.1 takes 1e-3 and -.5 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*[eE][-+]?\d+|\.\d+([eE][-+]?\d+)?)$"), list("-+.0123456789")
)


class _Dumper(yaml.SafeDumper):
    """A dumper that quotes the text that `_Loader` would take for a number."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


def format_yaml(document: dict[str, Any]) -> str:
    """Return plain data as YAML for people to edit."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True)


def parse_yaml(data: bytes) -> Any:
    """Parse one document."""
    try:
        return yaml.load(data, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}" if error.problem_mark else "the text"
        # The context often holds the real mistake, such as the line on which a bracket was left open.
        context_line = f" on line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f"{error.context}{context_line}, " if error.context else ""
        raise InputError(f"{where} is not valid YAML: {context}{error.problem}. Correct it.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"not readable as YAML: {one_line(error)}. Correct it and save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds one mapping."""
    with error_context(path):
        document = parse_yaml(read_bytes(path, MAX_BYTES))
        if not isinstance(document, dict):
            raise InputError("expected 'key: value' lines at the top level. Check that it is the right file.")
        return document


def line_of(path: Path, key: Sequence[object], under: Sequence[object] = ()) -> int | None:
    """Return the line of `key`, or else that of the nearest section around it. `under` leads to where `key` starts."""
    lines = lines_along(path, [*under, *key])[len(under) :]
    return lines[-1] if lines else None


def lines_along(path: Path, key: Sequence[object]) -> list[int]:
    """Return the line of each part of `key`, as far as the file has them."""
    lines = []
    try:
        loader = _Loader(read_bytes(path, MAX_BYTES))
        node = loader.get_single_node()
        for part in map(str, key):
            entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                loader.flatten_mapping(node)
                entries = {str(name.value): (name, value) for name, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {str(index): (item, item) for index, item in enumerate(node.value)}
            if part not in entries:
                break
            start, node = entries[part]
            lines.append(start.start_mark.line + 1)
    except (InputError, yaml.YAMLError):  # The file has changed since it was read.
        return []
    return lines


@dataclass(frozen=True)
class TypedFile:
    """Where settings were typed: a YAML file or the mapping `under` a key of it, and then `key=value` overrides."""

    path: Path
    overrides: Sequence[str] = ()
    under: Key = ()
    title: str = ""

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Word any InputError as `FILE: line N: key: problem`, with an override in place of the line it replaced."""
        try:
            yield
        except InputError as error:
            place = self._place(error.key) if error.key else ""
            message = f"{place}: {'.'.join(error.key)}: {error.problem}" if place else error
            raise InputError(f"{self.title or self.path}: {message}") from None

    def line(self, key: Key) -> int | None:
        """Return the line that a key's value comes from."""
        return line_of(self.path, key, self.under)

    def _place(self, key: Key) -> str:
        suspects: list[str] = []
        for override in reversed(self.overrides):
            name, _, value = (part.strip() for part in override.partition("="))
            changed, shown = tuple(name.split(".")), f"override '{override:.80}'"
            if value == "null" and changed[-1].isdecimal() and key[: len(changed) - 1] == changed[:-1]:
                return f"after {shown}"  # The items of the list have moved, so its lines would mislead.
            if key[: len(changed)] == changed:
                return " or ".join([shown, *suspects])
            if changed[: len(key)] == key:  # It changed only a part of what is at fault.
                suspects.insert(0, shown)
        line = self.line(key)
        return " or ".join([f"line {line}", *suspects] if line else suspects)
