"""What every storage format gives: batches of serialised messages, on topics that are numbered across files."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MIB
from thrust_rl_ros.utils.types import Array

BATCH_BYTES = 2 * MIB  # Enough to spread the cost of a numpy call, and little enough to stay in the cache.
BATCH_MESSAGES = 16384
MAX_RECORD_BYTES = 256 * MIB
MAX_TOPICS = 10_000
_MAX_REPORTS = 20
_SECTOR_BYTES = 512  # Fewer zeros than this at the end of a file are taken as those of its last message.


class DamagedError(Exception):
    """A part of a file cannot be used. The text completes "it is skipped because"."""


class Channel(NamedTuple):
    """A topic as one file describes it."""

    name: str
    message_type: str
    definition: str
    encoding: str


class Batch(NamedTuple):
    """Messages in the order of the file. Each is `data[start:end]`."""

    data: bytes
    starts: Array
    ends: Array
    times: Array
    topics: Array


class Catalogue:
    """The topics and facts of all files of a bag."""

    def __init__(self, on_topic: Callable[[str, Channel], bool]) -> None:
        """`on_topic` hears of each new topic, and returns whether its messages will be looked into."""
        self._on_topic = on_topic
        self._numbers: dict[Channel, tuple[int, str]] = {}
        self.channels: dict[str, Channel] = {}
        self.needs_payloads: list[bool] = []
        self.renamed: list[str] = []
        self.facts: dict[str, str] = {}

    def number(self, channel: Channel) -> int:
        """Return the number of a topic. A name that comes again with another type is a topic of its own."""
        package, _, rest = channel.message_type.partition("/")
        if rest and "/" not in rest:
            channel = channel._replace(message_type=f"{package}/msg/{rest}")
        key = channel._replace(definition="")
        if key not in self._numbers:
            if len(self.channels) == MAX_TOPICS:
                raise InputError(f"it has more than the limit of {MAX_TOPICS} topics. Filter it with ros2 bag convert.")
            name = channel.name
            if name in self.channels:
                first = self.channels[name]
                kind = channel.encoding if first.message_type == channel.message_type else channel.message_type
                name = f"{name} [{kind}]"
                while name in self.channels:
                    name += "'"
                self.renamed.append(f"{channel.name} has more than one type, so its {kind} messages are in '{name}'.")
            self._numbers[key] = len(self.channels), name
            self.channels[name] = channel
            self.needs_payloads.append(self._on_topic(name, channel))
        number, name = self._numbers[key]
        if not self.channels[name].definition:
            self.channels[name] = channel
        return number


class OpenFile:
    """An open file, and what has been lost of it."""

    def __init__(self, stream: IO[bytes], catalogue: Catalogue) -> None:
        self._stream, self.catalogue = stream, catalogue
        self.size = os.fstat(stream.fileno()).st_size
        self.topics: dict[int, int] = {}  # From the file's own numbers to the catalogue's.
        self.count = 0
        self.share_read = 0.0
        self._losses: list[str] = []
        self._unreported = self._orphans = 0

    def read(self, start: int, size: int) -> bytes:
        """Return as much of these bytes as the file has."""
        if not 0 <= start < self.size or size <= 0:
            return b""
        self._stream.seek(start)
        self.share_read = start / self.size
        return self._stream.read(min(size, self.size - start))

    def written_size(self) -> int:
        """Return the size without trailing zeros, which a file system leaves where data never reached the disk."""
        end = self.size
        while end:
            start = max(end - 65536, 0)
            if block := self.read(start, end - start).rstrip(b"\0"):
                end = start + len(block)
                return end if self.size - end >= _SECTOR_BYTES else self.size
            end = start
        return 0

    def lose(self, sentence: str) -> None:
        """Report a loss."""
        if len(self._losses) < _MAX_REPORTS:
            self._losses.append(sentence)
        else:
            self._unreported += 1

    def losses(self) -> list[str]:
        """Return a sentence for each loss."""
        more = [f"{self._unreported} more parts are damaged and were skipped."] * bool(self._unreported)
        return self._losses + more + [f"skipped {counted(self._orphans)} of an unknown topic."] * bool(self._orphans)

    def batch(self, data: bytes, starts: Array, ends: Array, times: Array, channels: Array) -> Batch:
        """Return a batch of the messages whose channel is known."""
        distinct, which = np.unique(channels, return_inverse=True)
        topics = np.array([self.topics.get(channel, -1) for channel in distinct.tolist()], np.int16)[which]
        known = topics >= 0
        batch = Batch(data, starts[known], ends[known], times[known], topics[known])
        self._orphans += len(topics) - len(batch.topics)
        self.count += len(batch.topics)
        return batch

    def joined(self, payloads: Sequence[bytes], times: Array, channels: Array) -> Batch:
        """Return a batch of single messages."""
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends = np.cumsum(sizes)
        return self.batch(b"".join(payloads), ends - sizes, ends, times, channels)

    def batches(self, messages: Iterable[tuple[int, int, bytes]]) -> Iterator[Batch]:
        """Join single messages, each a channel, a time and a payload."""
        messages = iter(messages)
        while True:
            channels, times, payloads, size = array("q"), array("q"), [], 0
            for channel, time, payload in messages:
                channels.append(channel)
                times.append(time)
                payloads.append(payload)
                if (size := size + len(payload)) >= BATCH_BYTES or len(payloads) == BATCH_MESSAGES:
                    break
            if not payloads:
                return
            yield self.joined(payloads, np.asarray(times), np.asarray(channels))


def cut_off(end: int, record: int) -> str:
    """Return the loss of a file that ends early. A damaged length looks the same, hence the place of the record."""
    inside = f", inside the record that starts at byte {record}" * (record < end)
    return f"it is cut off at byte {end}{inside}. Whatever was recorded after that is lost."


def counted(messages: int) -> str:
    """Return a number of messages in words."""
    return f"{messages} message{'s' * (messages != 1)}"
