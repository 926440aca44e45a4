"""The files that a policy comes in."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from thrust_rl_ros.contract.policy_file import (
    MAX_FILE_BYTES,
    METADATA_KEY,
    PolicyFile,
    metadata_of,
    parse_network,
    read_network,
    read_policy,
)
from thrust_rl_ros.importers.network.ports import action_width, input_width
from thrust_rl_ros.utils.errors import InputError, error_context, listed, one_line
from thrust_rl_ros.utils.files import YAML_SUFFIXES, check_readable, read_bytes
from thrust_rl_ros.utils.yaml_io import MAX_BYTES, read_yaml

NETWORK_SUFFIXES = (".onnx", ".pt", ".pth", ".jit")
SETTINGS_SUFFIXES = (*YAML_SUFFIXES, ".json")


@dataclass(frozen=True)
class Candidate:
    """A file that may be a policy's main file. Each importer takes a look, and it is parsed at most once."""

    path: Path

    def mentions(self, pattern: bytes) -> bool:
        """Return whether a YAML or JSON file has a match in its text."""
        return bool(re.search(pattern, self._text))

    def document(self, *words: str) -> dict[str, Any]:
        """Return what a YAML or JSON file holds, or nothing if it lacks one of the words, which is quick to see."""
        return self._document if all(word.encode() in self._text for word in words) else {}

    @cached_property
    def network(self) -> onnx.ModelProto:
        """An ONNX file without its side files. Any other file is an empty model."""
        if self.path.suffix.lower() != ".onnx":
            return onnx.ModelProto()
        with error_context(self.path):
            return parse_network(read_bytes(self.path, MAX_FILE_BYTES))

    @property
    def metadata(self) -> dict[str, str]:
        """An ONNX file's metadata."""
        return metadata_of(self.network)

    @property
    def is_policy(self) -> bool:
        """Whether it is a policy file of this package."""
        return METADATA_KEY in self.metadata

    @cached_property
    def _text(self) -> bytes:
        if self.path.suffix.lower() not in SETTINGS_SUFFIXES:
            return b""
        with suppress(OSError), self.path.open("rb") as stream:
            return stream.read(MAX_BYTES).replace(b"\0", b"")  # The zeros of UTF-16.
        return b""

    @cached_property
    def _document(self) -> dict[str, Any]:
        return read_document(self.path)


@dataclass(frozen=True)
class SourceFiles:
    """A policy's main file and its network, which may be one file."""

    main: Path
    network: Path

    @cached_property
    def is_torchscript(self) -> bool:
        """Whether the network is not ONNX but a zip archive, as all that torch saves is."""
        with error_context(self.network):
            check_readable(self.network, MAX_FILE_BYTES)
        with self.network.open("rb") as stream:
            return stream.read(2) == b"PK"

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The ONNX network, with the weights of its side files."""
        return read_network(self.network)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The sizes of the network's first input and of its action. A TorchScript file is run for them."""
        if not self.is_torchscript:
            return input_width(self.model), action_width(self.model)
        from thrust_rl_ros.importers.network.torchscript import Script

        with error_context(self.network):
            return Script(self.network, {None: 0}).shape

    @cached_property
    def earlier_policy(self) -> PolicyFile | None:
        """The network's file as a policy, if it is one."""
        is_policy = not self.is_torchscript and METADATA_KEY in metadata_of(self.model)
        return read_policy(self.network) if is_policy else None


def read_document(path: Path) -> dict[str, Any]:
    """Read YAML or JSON. Of JSON that holds no mapping, nothing is returned."""
    if path.suffix.lower() != ".json":
        return read_yaml(path)
    with error_context(path):
        data = read_bytes(path, MAX_BYTES)
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not valid JSON: {one_line(error)}. Correct it.") from None
    return document if isinstance(document, dict) else {}


def first_file(paths: Iterable[Path]) -> Path | None:
    """Return the first of these that exists."""
    return next((path for path in paths if path.is_file()), None)


def only_network(folders: Iterable[Path]) -> Path | None:
    """Return the network in the first folder that has any. Of two forms of one network, ONNX is taken."""
    for folder in folders:
        files = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in NETWORK_SUFFIXES]
        if len(files) > 1:
            files = [path for path in files if not Candidate(path).is_policy] or files  # Earlier imports.
        files = [path for path in files if path.suffix == ".onnx" or path.with_suffix(".onnx") not in files]
        files = [path for path in files if path.stem == "policy"] or files
        if len(files) > 1:
            names = listed([path.name for path in files])
            raise InputError(f"{folder} holds several networks: {names}. Give the one to import as the source.")
        if files:
            return files[0]
    return None
