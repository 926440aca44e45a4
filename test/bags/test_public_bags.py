"""Other people's bags, which are not part of the repository. Each has an expected.json from independent readers."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import ROOT
from support.bag_files import contents_of
from thrust_rl_ros.bags.read.batches import Catalogue
from thrust_rl_ros.bags.read.folder import find_files, is_bag
from thrust_rl_ros.bags.read.formats import read_file
from thrust_rl_ros.bags.read.reader import read_bag

FOLDER = Path(os.environ.get("THRUST_RL_PUBLIC_BAGS", ROOT.parent / "shared" / "bags"))
CASES = sorted(path.parent.name for path in FOLDER.glob("*/expected.json"))
# These say how a bag was stored and checked. The reader hides that, and is tested by reading each such bag.
ABOUT_THE_FILES = {"bag", "has_metadata_yaml", "metadata_version", "compression_mode", "cross_check"}

pytestmark = pytest.mark.skipif(not CASES, reason="set THRUST_RL_PUBLIC_BAGS to a folder of bags with expected.json")


def copied(case, tmp_path):
    folder = shutil.copytree(FOLDER / case, tmp_path / case, copy_function=shutil.copyfile)
    expected = json.loads((folder / "expected.json").read_text())
    return folder / expected["bag"], expected


def span(times):
    first, last = (int(times.min()), int(times.max())) if len(times) else (None, None)
    return {"message_count": len(times), "first_receive_ns": first, "last_receive_ns": last}


def message_of(topic, single, row):
    """Takes what the bulk decoder gives from it, and the rest from the message's own bytes."""
    message = single.deserialise(single.payloads[row])
    found = {"receive_ns": topic.received[row], "stamp_ns": topic.stamps[row], "frame_id": message.header.frame_id}
    if topic.joint_names:
        names, sizes = topic.layouts[topic.layout[row]]
        columns = [topic.joint_names.index(name) for name in names]
        fields = zip(("position", "velocity", "effort"), sizes, strict=True)
        return found | {"name": list(names)} | {f: topic.values[f][row, columns[:size]].tolist() for f, size in fields}
    for field, values in topic.values.items():
        found |= {field: values[row].tolist(), f"{field}_covariance": getattr(message, f"{field}_covariance").tolist()}
    return found


def topic_of(topic, single):
    found = {"type": topic.message_type, "has_definition": bool(topic.definition), **span(topic.received)}
    if topic.message_type in ("sensor_msgs/msg/JointState", "sensor_msgs/msg/Imu"):
        steps = np.diff(topic.stamps)
        found["zero_stamps"] = np.sum(topic.stamps == 0)
        found |= {"repeated_stamps": np.sum(steps == 0), "backward_stamps": np.sum(steps < 0)}
        found |= {"first_message": message_of(topic, single, 0), "last_message": message_of(topic, single, -1)}
    if topic.joint_names:
        found["joint_names"] = topic.joint_names
        found["distinct_name_lists"] = len({layout.names for layout in topic.layouts})
    return found


def as_we_give_it(topic):
    if topic["type"].count("/") == 1:
        topic["type"] = topic["type"].replace("/", "/msg/")
    for key in {"first_message", "last_message"} & topic.keys():
        del topic[key]["publish_ns"]  # Only MCAP has it, and it stays wall time in a simulation.
    return topic


def is_stored_in_receive_order(bag):
    """A Bag is sorted, so this asks the files."""
    batches = []
    for file in find_files(bag.path).files:
        read_file(file, Catalogue(lambda *_: False), batches.append, lambda _: None)
    times = [time for batch in batches for time in batch.times.tolist()]
    return times == sorted(times)


@pytest.mark.parametrize("case", CASES)
def test_a_public_bag_gives_what_is_expected_and_stays_as_it_is(case, tmp_path):
    path, expected = copied(case, tmp_path)
    before = contents_of(tmp_path)
    bag = read_bag(path, lambda *_: True)
    singles = read_bag(path, lambda *_: True, bag, as_payloads=True).topics
    found = {
        "storage": bag.storage,
        **span(np.concatenate([topic.received for topic in bag.topics.values()])),
        "stored_in_receive_order": is_stored_in_receive_order(bag),
        "files": [(file.name, file.message_count) for file in bag.files],
        "topics": {name: topic_of(topic, singles[name]) for name, topic in bag.topics.items()},
    }
    expected["files"] = [(file["file"], file["message_count"]) for file in expected["files"]]
    expected["topics"] = {name: as_we_give_it(topic) for name, topic in expected["topics"].items()}
    assert found == {key: value for key, value in expected.items() if key not in ABOUT_THE_FILES}
    unlisted = ["test.db3: it was not read, because metadata.yaml does not list it."] * ("dashing" in case)
    assert (is_bag(path), bag.losses, contents_of(tmp_path)) == (True, unlisted, before)


@pytest.mark.parametrize("case", [case for case in CASES if (FOLDER / case / "upstream_metadata.yaml").exists()])
def test_metadata_with_wrong_times_changes_nothing(case, tmp_path):
    path, expected = copied(case, tmp_path)
    path.chmod(0o700)
    shutil.copyfile(path.parent / "upstream_metadata.yaml", path / "metadata.yaml")
    bag = read_bag(path)
    assert span(np.concatenate([topic.received for topic in bag.topics.values()])).items() <= expected.items()
    assert bag.losses == []


@pytest.mark.parametrize(
    ("case", "name", "read", "value"),
    [
        ("hyq_ros1_custom_types", "/xpp/state_des", lambda message: len(message.ee_motion), 4),
        ("husky_ros1_imu", "/fix", lambda message: -90 < message.latitude < 90, True),
        ("rosbag2_zstd_message_db3", "/topic", lambda message: message.data[:5], "Hello"),
        ("rosbag2_v8_custom_db3", "/test_topic1", lambda message: message.string_value_default1, "Hello world!"),
    ],
)
def test_other_types_are_decoded_one_by_one(case, name, read, value, tmp_path):
    topic = read_bag(copied(case, tmp_path)[0], {name: None}).topics[name]
    assert read(topic.deserialise(topic.payloads[-1])) == value
