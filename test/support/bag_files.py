"""Writes small bags of every format with other people's libraries, so that the reader is not tested against itself."""

import functools
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
import zstandard
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from thrust_rl_ros.bags.read.reader import read_bag

ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_JAZZY)
JOINT_STATE, IMU, STRING = "sensor_msgs/msg/JointState", "sensor_msgs/msg/Imu", "std_msgs/msg/String"
TYPES = {"/joint_states": JOINT_STATE, "/imu": IMU, "/mode": STRING}
JOINTS = ["hip", "knee", "ankle_roll"]
START, PERIOD = 1_700_000_000_123_456_789, 2_000_000


class Stored(NamedTuple):
    topic: str
    received: int
    payload: bytes


def build(message_type, given, store=ROS2):
    """Returns a message with the fields of a nested dict, and zeros or nothing in the others."""
    fields = {}
    for name, (_, detail) in store.fielddefs[message_type][1]:
        value = given.get(name)
        if isinstance(detail, str):
            fields[name] = build(detail, value or {}, store)
        elif isinstance(detail[0], str):
            fields[name] = ("" if detail[0] == "string" else 0) if value is None else value
        else:
            (_, inner), length = detail
            items = [0] * length if value is None else value
            if isinstance(inner, str):
                fields[name] = [build(inner, item, store) for item in items]
            else:
                fields[name] = list(items) if inner[0] == "string" else np.array(items, inner[0])
    return store.types[message_type](**fields)


def serialised(message_type, wire="little", **given):
    """`wire` is "little" or "big" for CDR, or "ros1"."""
    if wire == "ros1":
        return bytes(ROS1.serialize_ros1(build(message_type, given, ROS1), message_type))
    return bytes(ROS2.serialize_cdr(build(message_type, given), message_type, little_endian=wire == "little"))


def header(stamp, frame_id=""):
    return {"stamp": dict(zip(("sec", "nanosec"), divmod(stamp, 10**9), strict=True)), "frame_id": frame_id}


def xyzw(values):
    return dict(zip("xyzw", values, strict=False))


def noise(steps):
    return np.random.default_rng(0).normal(size=(steps, 19))


@functools.cache
def run(steps=40, wire="little"):
    """Each step has a joint state and an IMU sample from a row of `noise`, and every tenth a text. No two are alike."""
    messages = []
    for step, row in enumerate(noise(steps)):
        time = START + step * PERIOD
        joints = {"name": JOINTS, "position": row[:3], "velocity": row[3:6], "effort": row[6:9]}
        imu = {"orientation": row[9:13], "angular_velocity": row[13:16], "linear_acceleration": row[16:]}
        imu = {"header": header(time - 7, "imu_link")} | {field: xyzw(values) for field, values in imu.items()}
        messages.append(Stored("/joint_states", time, serialised(JOINT_STATE, wire, header=header(time - 5), **joints)))
        messages.append(Stored("/imu", time + 1, serialised(IMU, wire, **imu)))
        if step % 10 == 0:
            messages.append(Stored("/mode", time + 2, serialised(STRING, wire, data=f"step {step}.")))
    return tuple(messages)


def assert_is_run(bag, steps=40):
    joints, imu, mode = (bag.topics[name] for name in TYPES)
    times = START + PERIOD * np.arange(steps)
    assert {name: topic.message_type for name, topic in bag.topics.items()} == TYPES
    assert joints.joint_names == JOINTS
    np.testing.assert_array_equal(np.hstack([*joints.values.values(), *imu.values.values()]), noise(steps))
    found = [joints.received, joints.stamps, imu.received, imu.stamps]
    np.testing.assert_array_equal(found, [times, times - 5, times + 1, times - 7])
    assert [mode.deserialise(each).data for each in mode.payloads] == [f"step {n}." for n in range(0, steps, 10)]


def read_all(path):
    return read_bag(path, lambda *_: True)


def stored_in(path):
    """Returns every message in the order of receipt, and the losses."""
    bag = read_bag(path, lambda *_: True, as_payloads=True)
    rows = [
        (place, Stored(name, received, payload))
        for name, topic in bag.topics.items()
        for place, received, payload in zip(topic.order, topic.received.tolist(), topic.payloads, strict=True)
    ]
    return tuple(message for _, message in sorted(rows)), bag.losses


def contents_of(folder):
    """A change of a folder's time shows a file that was made in it, even if that is gone again."""
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def write_mcap(path, messages, types=TYPES, compression="none", schemas=None, facts=None, **options):
    """`schemas` gives some types an encoding and a text in place of their standard definition."""
    with path.open("wb") as stream:
        writer = Writer(stream, compression=CompressionType[compression.upper()], **{"chunk_size": 4096} | options)
        writer.start(profile="ros2")
        if facts:
            writer.add_metadata("thrust_rl_ros", facts)
        channels = {}
        for topic, name in types.items():
            encoding, text = (schemas or {}).get(name) or ("ros2msg", ROS2.generate_msgdef(name, ros_version=2)[0])
            channels[topic] = writer.register_channel(
                topic, "cdr", writer.register_schema(name, encoding, text.encode())
            )
        for topic, received, payload in messages:
            writer.add_message(channels[topic], received, payload, received)
        writer.finish()
    return path


def write_rosbag2(folder, messages, storage="sqlite3", compression=None):
    """A folder with metadata and definitions. `compression` is "file" or "message"."""
    writer = rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    return _write(writer, folder, messages, TYPES, ROS2)


def write_ros1(path, messages, types=TYPES, compression=None, chunk_size=4096):
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = chunk_size
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
    return _write(writer, path, messages, types, ROS1)


def _write(writer, path, messages, types, store):
    with writer:
        connections = {topic: writer.add_connection(topic, name, typestore=store) for topic, name in types.items()}
        for topic, received, payload in messages:
            writer.write(connections[topic], received, payload)
    return path


def open_db3(path, types=TYPES, journal="memory"):
    """The tables of Humble and before, which have no definitions."""
    database = sqlite3.connect(path)
    database.executescript(f"""
        PRAGMA journal_mode = {journal}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0;
        CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT, serialization_format TEXT, qos TEXT);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);
        CREATE INDEX by_time ON messages(timestamp);
    """)
    with database:
        database.executemany("INSERT INTO topics VALUES(NULL, ?, ?, 'cdr', '')", types.items())
    return database


def commit(database, messages):
    with database:
        database.executemany("INSERT INTO messages SELECT NULL, id, ?2, ?3 FROM topics WHERE name = ?1", messages)


def write_db3(path, messages, types=TYPES, journal="memory"):
    with closing(open_db3(path, types, journal)) as database:
        commit(database, messages)
    return path


def write_db3_with_log(path, merged, *commits):
    """The files that a crash leaves: `merged` is in the database, and each of `commits` only in its -wal."""
    with tempfile.TemporaryDirectory() as folder, closing(open_db3(Path(folder, "live"), journal="wal")) as database:
        if merged:
            commit(database, merged)
            database.execute("PRAGMA wal_checkpoint")
        for messages in commits:
            commit(database, messages)
        for ending in ("", "-wal", "-shm"):
            Path(f"{path}{ending}").write_bytes(Path(folder, f"live{ending}").read_bytes())
    return path


def packed(path):
    """Replaces a file with its .zstd."""
    target = Path(f"{path}.zstd")
    target.write_bytes(zstandard.compress(path.read_bytes()))
    path.unlink()
    return target


def write_metadata(folder, files, **more):
    information = {"version": 5, "relative_file_paths": files} | more
    (folder / "metadata.yaml").write_text(yaml.safe_dump({"rosbag2_bagfile_information": information}))


def _bare(folder):
    return next(path for path in folder.iterdir() if path.name != "metadata.yaml")


# Each writes the messages of `run` into one file at or near `path`, and returns that file.
FILES = {
    "mcap": write_mcap,
    "mcap zstd": functools.partial(write_mcap, compression="zstd"),
    "mcap lz4": functools.partial(write_mcap, compression="lz4"),
    "mcap unchunked": functools.partial(write_mcap, use_chunking=False),
    "mcap in zstd": lambda path, messages: packed(write_mcap(path, messages)),
    "db3": write_db3,
    "db3 with definitions": lambda path, messages: _bare(write_rosbag2(path, messages)),
    "db3 in zstd": lambda path, messages: packed(write_db3(path, messages)),
    "db3 zstd messages": lambda path, messages: _bare(write_rosbag2(path, messages, compression="message")),
    "ros1": write_ros1,
    "ros1 bz2": functools.partial(write_ros1, compression="bz2"),
    "ros1 lz4": functools.partial(write_ros1, compression="lz4"),
}


def run_for(kind, steps=40):
    return run(steps, "ros1" if kind.startswith("ros1") else "little")


@functools.cache
def bytes_of(kind, steps=40):
    with tempfile.TemporaryDirectory() as folder:
        return FILES[kind](Path(folder, "bag"), run_for(kind, steps)).read_bytes()


def saved(path, data):
    path.write_bytes(data)
    return path
