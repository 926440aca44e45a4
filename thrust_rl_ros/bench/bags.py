"""Reading a bag into arrays, beside rosbags deserialising the same file into the same arrays."""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mcap.writer import CompressionType, Writer
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore

from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_TARGETS = {"mcap": 10, "mcap_zstd": 10, "sqlite3": 6}
_TYPES = {"/joint_states": "sensor_msgs/msg/JointState", "/imu/data": "sensor_msgs/msg/Imu"}
_JOINTS = [f"{leg}_{part}_joint" for leg in ("FL", "FR", "RL", "RR") for part in ("hip", "thigh", "calf")]
_START, _PERIOD = 1_700_000_000 * NANOSECONDS, NANOSECONDS // 500
_MAX_MESSAGES = 2_000_000  # rosbags' side holds about 1 kB for each.
_MAX_ROUNDS = 1000

Arrays = dict[tuple[str, str], Array]  # By topic and field.


def bench_reading(messages: int, rounds: int, seed: int, advance: Callable[[float], None]) -> dict[str, Any]:
    """Alternate the two sides on each storage. Rates are messages per second of this process's CPU time."""
    if not 2 <= messages <= _MAX_MESSAGES or not 1 <= rounds <= _MAX_ROUNDS:
        raise InputError(f"give --messages from 2 to {_MAX_MESSAGES}, and --rounds from 1 to {_MAX_ROUNDS}.")
    store = get_typestore(Stores.ROS2_JAZZY)
    for message_type in _TYPES.values():
        store.get_msgdef(message_type)  # rosbags generates its decoders here, outside the timing.
    sides: dict[str, Callable[[Path], Arrays]] = {"ours": _ours, "rosbags": lambda path: _rosbags(path, store)}
    seconds: dict[str, dict[str, list[float]]] = {storage: {side: [] for side in sides} for storage in _TARGETS}
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            "mcap": _write_mcap(Path(folder, "plain.mcap"), _sensors(messages, seed), store, CompressionType.NONE),
            "mcap_zstd": _write_mcap(Path(folder, "zstd.mcap"), _sensors(messages, seed), store, CompressionType.ZSTD),
            "sqlite3": _write_sqlite(Path(folder, "database"), _sensors(messages, seed), store),
        }
        for done in range(rounds):
            for storage, path in paths.items():
                arrays = {}
                for side in sorted(sides, reverse=done % 2 == 1):
                    gc.collect()
                    start = time.process_time()
                    arrays[side] = sides[side](path)
                    seconds[storage][side].append(time.process_time() - start)
                _check_equal(storage, **arrays)
            advance(done + 1)
    storages = {name: _summary(messages, **times) | {"target": _TARGETS[name]} for name, times in seconds.items()}
    return {"messages": messages, "storages": storages}


def _sensors(messages: int, seed: int) -> Iterator[tuple[str, int, bytes]]:
    """Yield the two topics in turn, at 500 Hz each, with noise for values."""
    generator = np.random.default_rng(seed)
    joints, imu = JointStateEncoder(_JOINTS), ImuEncoder("imu_link")
    for number in range(messages):
        stamp = _START + number // 2 * _PERIOD
        if number % 2:
            values = generator.normal(size=10)
            yield "/imu/data", stamp + _PERIOD // 2, imu(stamp, values[:4], values[4:7], values[7:])
        else:
            yield "/joint_states", stamp + _PERIOD // 4, joints(stamp, *generator.normal(size=(3, len(_JOINTS))))


def _write_mcap(path: Path, messages: Iterator[tuple[str, int, bytes]], store: Any, packing: CompressionType) -> Path:
    with path.open("wb") as stream:
        writer = Writer(stream, compression=packing)
        writer.start(profile="ros2")
        channels = {}
        for topic, name in _TYPES.items():
            schema = writer.register_schema(name, "ros2msg", store.generate_msgdef(name, ros_version=2)[0].encode())
            channels[topic] = writer.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""})
        for topic, received, payload in messages:
            writer.add_message(channels[topic], received, payload, received)
        writer.finish()  # type: ignore[no-untyped-call]
    return path


def _write_sqlite(path: Path, messages: Iterator[tuple[str, int, bytes]], store: Any) -> Path:
    with rosbag2.Writer(path, version=9) as writer:
        connections = {topic: writer.add_connection(topic, name, typestore=store) for topic, name in _TYPES.items()}
        for topic, received, payload in messages:
            writer.write(connections[topic], received, payload)
    return path


def _ours(path: Path) -> Arrays:
    return {
        (name, field): array
        for name, topic in read_bag(path, dict.fromkeys(_TYPES)).topics.items()
        for field, array in {"received": topic.received, "stamps": topic.stamps, **topic.values}.items()
        if array is not None
    }


def _rosbags(path: Path, store: Any) -> Arrays:
    """It takes the order of the joints on trust, which read_bag does not."""
    joints, imus, deserialise = [], [], store.deserialize_cdr
    with rosbag2.Reader(path) as reader:
        for connection, received, payload in reader.messages():
            message = deserialise(payload, connection.msgtype)
            stamp = message.header.stamp.sec * NANOSECONDS + message.header.stamp.nanosec
            if connection.topic == "/joint_states":
                joints.append((received, stamp, message.position, message.velocity, message.effort))
            else:
                q, w, a = message.orientation, message.angular_velocity, message.linear_acceleration
                imus.append((received, stamp, (q.x, q.y, q.z, q.w), (w.x, w.y, w.z), (a.x, a.y, a.z)))
    tables: list[tuple[str, list[Any], tuple[str, ...]]] = [
        ("/joint_states", joints, ("position", "velocity", "effort")),
        ("/imu/data", imus, ("orientation", "angular_velocity", "linear_acceleration")),
    ]
    return {
        (topic, field): np.array([row[column] for row in rows])
        for topic, rows, fields in tables
        for column, field in enumerate(("received", "stamps", *fields))
    }


def _check_equal(storage: str, ours: Arrays, rosbags: Arrays) -> None:
    for key in ours.keys() | rosbags.keys():
        if key not in ours or key not in rosbags or not np.array_equal(ours[key], rosbags[key]):
            raise RuntimeError(f"on {storage}, the two sides differ in {key[1]} of {key[0]}")


def _summary(messages: int, ours: list[float], rosbags: list[float]) -> dict[str, float]:
    ratios = [theirs / own for own, theirs in zip(ours, rosbags, strict=True)]
    return {
        "ours_per_second": messages / statistics.median(ours),
        "rosbags_per_second": messages / statistics.median(rosbags),
        "ratio": statistics.median(ratios),
        "ratio_min": min(ratios),
        "ratio_max": max(ratios),
    }
