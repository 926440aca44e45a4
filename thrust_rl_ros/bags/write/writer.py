"""Writes serialised ROS 2 messages as an MCAP bag, as rosbag2 would."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import yaml
from mcap.writer import Writer

from thrust_rl_ros.messages.topics import DIAGNOSTICS_TOPIC, SENSOR_TOPICS
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically

VERSION = 2
METADATA_NAME = "thrust_rl_ros"
UNHEARD = "/recorded"
_ROSBAG2_VERSION = 5  # Humble's, which every later release reads.
_CHUNK_BYTES = 256 * 1024  # A chunk that is still open is lost with the power.
_KEEP_LAST, _RELIABLE, _AUTOMATIC, _TRANSIENT_LOCAL, _VOLATILE = 1, 1, 1, 1, 2


class Topic(NamedTuple):
    """A topic's name in the bag, its type such as "sensor_msgs/msg/Imu", and that type's text in .msg form."""

    name: str
    message_type: str
    definition: str
    is_latched: bool = False

    @property
    def offered_qos(self) -> str:
        """The publisher's QoS as rosbag2 stores it. Later releases still read the numbers that Humble writes."""
        profile: dict[str, object] = {"history": _KEEP_LAST, "depth": 1 if self.is_latched else 10}
        profile |= {"reliability": _RELIABLE, "durability": _TRANSIENT_LOCAL if self.is_latched else _VOLATILE}
        profile |= {name: {"sec": 0, "nsec": 0} for name in ("deadline", "lifespan", "liveliness_lease_duration")}
        return yaml.safe_dump([profile | {"liveliness": _AUTOMATIC, "avoid_ros_namespace_conventions": False}])


def recorded_name(topic: str) -> str:
    """Return a topic's name in a bag: the node's own, whatever the namespace and the remappings.

    What could move a robot goes where nothing listens, since `ros2 bag play` publishes it.
    """
    name = topic.replace("~", "policy").lstrip("/")
    is_sensor = topic in SENSOR_TOPICS.values()
    return f"/{name}" if is_sensor or topic.startswith("~") or topic == DIAGNOSTICS_TOPIC else f"{UNHEARD}/{name}"


class McapWriter:
    """One MCAP file. Messages must come in the order of their times, which are in nanoseconds."""

    def __init__(self, stream: IO[bytes], topics: Sequence[Topic], facts: Mapping[str, str]) -> None:
        """`facts` go into the file's metadata."""
        self._writer = writer = Writer(stream, chunk_size=_CHUNK_BYTES)
        writer.start(profile="ros2")
        writer.add_metadata(METADATA_NAME, {"version": str(VERSION), **facts})
        definitions = {topic.message_type: topic.definition for topic in topics}
        schemas = {name: writer.register_schema(name, "ros2msg", text.encode()) for name, text in definitions.items()}
        self._channels = [
            writer.register_channel(
                topic.name, "cdr", schemas[topic.message_type], {"offered_qos_profiles": topic.offered_qos}
            )
            for topic in topics
        ]
        self.counts: Counter[int] = Counter()
        self.first_time = self.last_time = 0

    def add(self, topic: int, time: int, data: bytes) -> None:
        """Add a message on the topic of that index."""
        if not self.counts:
            self.first_time = time
        self._writer.add_message(self._channels[topic], time, data, time)
        self.counts[topic] += 1
        self.last_time = time

    def finish(self) -> None:
        """Write the index."""
        self._writer.finish()  # type: ignore[no-untyped-call]


class GrowingBag:
    """A bag that is written in place as a run goes on, so that a crash leaves all but its end.

    A path that ends in .mcap is the file itself, and any other is a folder with a metadata.yaml.
    """

    def __init__(self, path: Path, topics: Sequence[Topic], facts: Mapping[str, str]) -> None:
        refuse_existing(path)
        self.path, self._topics = path, topics
        self._file = path if path.suffix == ".mcap" else path / f"{path.name}_0.mcap"
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self._file.open("xb")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
        self.writer = McapWriter(self._stream, topics, facts)

    def sync(self) -> None:
        """Put every whole chunk on the disk."""
        self._stream.flush()
        os.fsync(self._stream.fileno())

    def close(self) -> None:
        """Finish the bag."""
        with self._stream:
            self.writer.finish()
            self.sync()
        if self._file != self.path:
            write_atomically(self.path / "metadata.yaml", yaml.safe_dump(self._metadata(), sort_keys=False).encode())

    def _metadata(self) -> dict[str, object]:
        writer = self.writer
        span = {
            "duration": {"nanoseconds": writer.last_time - writer.first_time},
            "starting_time": {"nanoseconds_since_epoch": writer.first_time},
            "message_count": sum(writer.counts.values()),
        }
        topics = [
            {
                "topic_metadata": {
                    "name": topic.name,
                    "type": topic.message_type,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": topic.offered_qos,
                },
                "message_count": writer.counts[index],
            }
            for index, topic in enumerate(self._topics)
        ]
        # Copies, because YAML would write an anchor for a mapping that occurs twice.
        file = {"path": self._file.name} | {key: dict(v) if isinstance(v, dict) else v for key, v in span.items()}
        information = {"version": _ROSBAG2_VERSION, "storage_identifier": "mcap", **span}
        information |= {"topics_with_message_count": topics, "compression_format": "", "compression_mode": ""}
        return {"rosbag2_bagfile_information": information | {"relative_file_paths": [file["path"]], "files": [file]}}


def refuse_existing(path: Path) -> None:
    """Refuse to record over anything but an empty folder."""
    is_empty_folder = os.path.isdir(path) and path.suffix != ".mcap" and not os.listdir(path)
    if os.path.lexists(path) and not is_empty_folder:
        raise InputError(f"{path} exists, and a recording never overwrites. Give a new name.")
