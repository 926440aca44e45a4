"""Black boxes as files: their names, their contents, and the bound on their folder."""

import itertools
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from thrust_rl_ros.bags.write.segment import Segment
from thrust_rl_ros.bags.write.writer import McapWriter, Topic
from thrust_rl_ros.utils.files import MIB, PARTIAL_FILES, atomic_stream

MAX_FOLDER_BYTES = 1024 * MIB
ON_REQUEST = "request"
# A box that was asked for, or has been renamed, is the user's.
_AUTOMATIC = re.compile(rf"\d{{4}}-\d\d-\d\d_\d\d-\d\d-\d\d_\d+-\d+_(?!{ON_REQUEST}\.)[a-z]+\.mcap")
_SAVES = itertools.count(1)

Messages = Callable[[Segment], Iterator[tuple[int, int, bytes]]]


@dataclass(frozen=True)
class BlackBoxes:
    """One node's black boxes. `inputs` are indices of `topics`, and `facts` go into the metadata."""

    folder: Path
    topics: Sequence[Topic]
    inputs: Collection[int]
    facts: Mapping[str, str]

    def new_path(self, label: str) -> Path:
        """Return an unused name that ends in `label`."""
        return self.folder / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}-{next(_SAVES)}_{label}.mcap"

    def write(
        self, path: Path, segments: list[Segment], has_lead_in: bool, reason: str, messages: Messages = Segment.messages
    ) -> None:
        """Write one, or raise InputError. With `has_lead_in`, the first segment gives only its inputs."""
        with atomic_stream(path) as stream:
            writer = McapWriter(stream, self.topics, {"kind": "black box", "reason": reason, **self.facts})
            if has_lead_in:
                for topic, stamp, data in messages(segments.pop(0)):
                    if topic in self.inputs:
                        writer.add(topic, stamp, data)
            for topic, data in segments[0].prelude:
                writer.add(topic, segments[0].began, data)
            for message in itertools.chain.from_iterable(map(messages, segments)):
                writer.add(*message)
            writer.finish()
        with suppress(OSError):  # Another node may be at the same work.
            self._remove_oldest(spared=path)

    def why_unwritable(self) -> str:
        """Say so before the fault whose record would be lost."""
        folder = self.folder.absolute()
        existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return ""
        return f"no black box can be written to {self.folder}. Set black_box to another folder"

    def _remove_oldest(self, spared: Path) -> None:
        ours = [path for path in self.folder.iterdir() if _AUTOMATIC.fullmatch(path.name) or path.match(PARTIAL_FILES)]
        states = {path: path.lstat() for path in ours}
        size = sum(state.st_size for state in states.values())
        for path in sorted(ours, key=lambda path: states[path].st_mtime_ns):
            if size > MAX_FOLDER_BYTES and path != spared:
                path.unlink()
                size -= states[path].st_size
