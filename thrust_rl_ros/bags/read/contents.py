"""What a bag holds, as arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from thrust_rl_ros.bags.read.typestore import deserialise
from thrust_rl_ros.messages.bulk import Layout
from thrust_rl_ros.utils.errors import error_context
from thrust_rl_ros.utils.types import Array, OnProgress


@dataclass
class Messages:
    """One topic. Every array with an entry for each message is in the stable order of receive time."""

    name: str
    message_type: str  # "pkg/msg/Type", also for ROS 1 and Dashing.
    definition: str  # Empty if the bag has none.
    received: Array  # int64 nanoseconds.
    order: Array  # Each message's place among all of the bag's, in the same order.
    stamps: Array | None  # int64 nanoseconds. None for a type that has no header or is not decoded in bulk.
    layout: Array  # An index into `layouts`, or -1 for a malformed message, whose stamp is 0 and values NaN.
    layouts: list[Layout]
    joint_names: list[str]  # Of a JointState: those of all layouts, first seen first.
    values: dict[str, Array]  # float64, with a row for each message that was asked for.
    payloads: list[bytes]  # In place of `values`, for a type that is not decoded in bulk.
    encoding: str = "cdr"
    stored_at: Array | None = None  # Each message's place among the topic's in the files. None if that is its row.
    joint_columns: list[int] | None = None  # The column of each of `joint_names`. None if that is its place.

    def deserialise(self, payload: bytes) -> Any:
        """Return one of `payloads` as an object with the fields of its type."""
        with error_context(self.name):
            return deserialise(payload, self.message_type, self.definition, self.encoding)


class BagFile(NamedTuple):
    """One of the files that were read."""

    name: str
    message_count: int
    storage: str


@dataclass
class Bag:
    """A folder or a single file."""

    path: Path
    storage: str  # "mcap", "sqlite3" or "ros1".
    files: list[BagFile]
    topics: dict[str, Messages]  # Also those with no message.
    losses: list[str]  # A sentence for each thing that was lost or skipped.
    facts: dict[str, str]  # The MCAP metadata that the policy node writes.
    on_progress: OnProgress  # Also hears of every later pass over the files.
