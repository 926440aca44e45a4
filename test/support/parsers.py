"""Each parser that we wrote: valid inputs, and a function that raises if any bytes get more than a refusal."""

import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from support import bag_files
from support.bag_files import FILES, read_all, run_for, saved, serialised, stored_in
from support.unitree import message
from thrust_rl_ros.bags.read.unitree import UNITREE_TYPES, UnitreeDecoder
from thrust_rl_ros.messages import decode
from thrust_rl_ros.messages.bulk import KINDS, BulkDecoder
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.unitree.catalogue import model_files
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.unitree.state import LowState
from thrust_rl_ros.utils.errors import InputError

BETWEEN = b"|next|"
SINGLE_DECODERS = {
    "sensor_msgs/msg/JointState": decode.JointStateDecoder,
    "sensor_msgs/msg/Imu": decode.ImuDecoder,
    "sensor_msgs/msg/Joy": decode.JoyDecoder,
    "nav_msgs/msg/Odometry": decode.OdometryDecoder,
    "geometry_msgs/msg/Twist": decode.TwistDecoder,
    "geometry_msgs/msg/TwistStamped": decode.TwistStampedDecoder,
    "geometry_msgs/msg/PoseStamped": decode.PoseStampedDecoder,
    "std_msgs/msg/Float64MultiArray": decode.ArrayDecoder,
}
TYPES = sorted({*KINDS, *SINGLE_DECODERS})
MODELS = [load_model(name) for name in model_files()]


def low_states():
    """The first byte chooses the model."""
    for number, model in enumerate(MODELS):
        for struct, fields in [("LowState", {"imu_state__quaternion": [1], "wireless_remote": [1]}), ("LowCmd", {})]:
            sealed = message(model.family, struct, **fields)
            yield from (bytes([number]) + data for data in (sealed, sealed[:-4] + bytes(4)))


def parse_low_state(data, _):
    model, data = MODELS[sum(data[:1]) % len(MODELS)], data[1:]
    for message_type in UNITREE_TYPES:
        UnitreeDecoder(message_type)(data, np.array([0]), np.array([len(data)]), True)
    state = LowState(model)
    with suppress(MalformedMessageError):
        state.store(data)
    state.base_imu(), state.battery, state.lost_frames(), state.failure(), state.nearly_too_hot(), state.is_at_rest()
    assert all(abs(axis) <= 1 for axis in (state.remote() or [[]])[0])


def cdr_messages():
    """The first byte chooses the type. Several messages follow, since decoders remember layouts."""
    filled = {"name": ["hip", "knee"], "position": [1, 2], "velocity": [3, 4], "axes": [1], "buttons": [0, 1]}
    filled |= {"header": bag_files.header(7, "base"), "layout": {"dim": [{"label": "kp", "size": 2}]}}
    for number, name in enumerate(TYPES):
        given = filled if name in SINGLE_DECODERS and "Array" not in name else {}
        given = {"layout": filled["layout"], "data": [1, 2]} if "Array" in name else given
        wires = ("little", "little", "big", "ros1")
        yield bytes([number]) + BETWEEN.join(serialised(name, wire, **given) for wire in wires)


def parse_cdr(data, _):
    name, messages = TYPES[sum(data[:1]) % len(TYPES)], data[1:].split(BETWEEN)
    sizes = np.array([len(each) for each in messages])
    for is_ros1 in (False, True) if name in KINDS else ():
        BulkDecoder(name, is_ros1)(b"".join(messages), sizes.cumsum() - sizes, sizes.cumsum(), True)
    if kind := SINGLE_DECODERS.get(name):
        remembering = kind()
        for each in messages:
            assert _decoded(remembering, each) == _decoded(kind(), each)


def _decoded(decoder, data):
    try:
        return repr(decoder(data))
    except MalformedMessageError:
        return None


def bags(storage):
    """Short files, and some without checksums, so that most changes reach the parser."""
    writers = [(kind, write) for kind, write in FILES.items() if kind.startswith(storage)]
    if storage == "mcap":
        writers += [(kind, partial(write, enable_crcs=False, chunk_size=512)) for kind, write in writers[:3]]
    for kind, write in writers:
        with tempfile.TemporaryDirectory() as folder:
            yield write(Path(folder, "bag"), run_for(kind, 3)).read_bytes()


def databases():
    """Small pages give trees and overflow in a short file. Only a damaged one has its pages searched."""
    for data in bags("db3"):
        yield data
        if data.startswith(b"SQLite"):
            with tempfile.TemporaryDirectory() as folder:
                path = saved(Path(folder, "bag"), data)
                with closing(sqlite3.connect(path)) as database:
                    database.executescript("PRAGMA page_size = 512; VACUUM")
                yield from (path.read_bytes(), path.read_bytes()[:-100], data[:-100])


def parse_bag(data, path):
    with suppress(InputError):
        read_all(saved(path, data))
        stored_in(path)


PARSERS = {
    "lowstate": (low_states, parse_low_state),
    "cdr": (cdr_messages, parse_cdr),
    "mcap": (partial(bags, "mcap"), parse_bag),
    "ros1": (partial(bags, "ros1"), parse_bag),
    "sqlite": (databases, parse_bag),
}
