"""The black box and whole-run recordings, read back with the libraries that others use."""

import os
import resource
import signal
import threading
import time

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from support.policies import remembering
from support.recordings import messages_of, replay
from support.rigs import ANNOUNCEMENTS, RecordedRig
from thrust_rl_ros import write_policy
from thrust_rl_ros.bags.write import recorder as recorder_module
from thrust_rl_ros.bags.write.bag_process import BagProcess
from thrust_rl_ros.bags.write.recorder import Recorder
from thrust_rl_ros.bags.write.segment import Segment
from thrust_rl_ros.bags.write.spool import read_spool
from thrust_rl_ros.bags.write.writer import McapWriter, Topic, recorded_name
from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.messages.topics import ROBOT_TOPIC_TYPES
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.status import Level

STORE = get_typestore(Stores.ROS2_JAZZY)
TYPES = dict.fromkeys(("joint_states", "joint_commands", "joint_gains"), "sensor_msgs/msg/JointState")
TYPES |= dict.fromkeys(("~/step", "~/state"), "std_msgs/msg/Float64MultiArray")
TYPES |= dict.fromkeys(ANNOUNCEMENTS, "std_msgs/msg/String")
TOPICS = {
    key: Topic(
        "/" + key.replace("~", "policy"),
        name,
        STORE.generate_msgdef(name, ros_version=2)[0],
        key in ("joint_gains", "~/mode"),
    )
    for key, name in TYPES.items()
}


def open_recorder(folder, whole_run=None):
    return Recorder(TOPICS, ["joint_states"], folder, whole_run)


def talk(recorder, seconds, text=lambda: "x"):
    for count in range(10 * seconds):
        recorder.add("~/mode", encode_string(text()), count / 10)
        recorder.tick(count / 10, list)


class Robot(RecordedRig):
    def walk(self, seconds):
        for _ in range(seconds):
            self.run(1, rate=100, position=lambda t: np.sin([t, 2 * t, 3 * t]), stamp=lambda t: round(t * 1e9))
            time.sleep(0.002)


@pytest.fixture
def policy(tmp_path):
    write_policy(*remembering(), tmp_path / "policy.onnx")
    return tmp_path / "policy.onnx"


@pytest.mark.parametrize(("seconds", "noise"), [(3, 0), (40, 0), (40, 0.1)])
def test_a_black_box_holds_the_last_30_s_and_replays_to_the_same_actions(tmp_path, policy, seconds, noise):
    rig = Robot(policy, open_recorder(tmp_path / "my boxes"), exploration_std=noise)
    rig.walk(seconds)
    rig.supervisor.ask("stop")
    path = rig.recorder.save_fault("emergency stop", "stop")
    rig.recorder.close()
    assert list(path.parent.iterdir()) == [path]
    bag = messages_of(path)
    steps, largest_error = replay(bag, policy)
    assert largest_error == 0
    assert steps == 50 * seconds if seconds < 30 else 1500 <= steps <= 1555
    assert [message.data for message in bag["/policy/mode"]][-2:] == ["run", "damping"]
    assert list(bag["/joint_gains"][0 if seconds > 30 else -1].position) == [20] * 3
    with path.open("rb") as stream:
        [facts] = make_reader(stream).iter_metadata()
    assert (facts.name, facts.metadata) == (
        "thrust_rl_ros",
        {"version": "2", "kind": "black box", "reason": "emergency stop"},
    )


@pytest.mark.parametrize("name", ["my run #1", "run.mcap"])
def test_a_whole_run_is_an_ordinary_bag_and_is_never_overwritten(tmp_path, policy, name):
    rig = Robot(policy, open_recorder(tmp_path, tmp_path / name))
    rig.walk(35)
    rig.recorder.close()
    bag = messages_of(tmp_path / name)
    assert (len(bag["/joint_states"]), replay(bag, policy)) == (3500, (1750, 0))
    with next(tmp_path.rglob("*.mcap")).open("rb") as stream, AnyReader([tmp_path / name]) as reader:
        counted = sum(1 for _ in make_reader(stream, validate_crcs=True).iter_messages())
        assert counted == reader.message_count == sum(map(len, bag.values()))
    with pytest.raises(InputError, match="exists, and a recording never overwrites"):
        open_recorder(tmp_path, tmp_path / name)


def test_after_a_jump_back_in_time_the_order_is_kept(tmp_path):
    recorder = open_recorder(tmp_path, tmp_path / "run.mcap")
    for count, now in enumerate([5, 6, 1, 2]):
        recorder.add("~/mode", encode_string(str(count)), now)
    recorder.close()
    with (tmp_path / "run.mcap").open("rb") as stream:
        messages = [message for _, _, message in make_reader(stream).iter_messages()]
    assert [(each.data[8:9], each.log_time / 1e9) for each in messages] == [(b"0", 5), (b"1", 6), (b"2", 6), (b"3", 7)]


def test_the_ring_is_bounded_in_bytes_too(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_RING_BYTES", 30_000)
    recorder = open_recorder(tmp_path)
    talk(recorder, 20, lambda: "x" * 1000)
    path = recorder.save()
    recorder.close()
    assert 10 < len(messages_of(path)["/policy/mode"]) <= 31


def test_a_full_disk_is_a_warning_that_leaves_no_broken_black_box(tmp_path):
    limits, noise = resource.getrlimit(resource.RLIMIT_FSIZE), np.random.default_rng(0)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        recorder = open_recorder(tmp_path / "boxes", tmp_path / "run.mcap")
        talk(recorder, 20, lambda: noise.bytes(5000).hex())
        recorder.save()
        recorder.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    status = recorder.status()
    assert (status.level, list((tmp_path / "boxes").iterdir())) == (Level.WARN, [])
    assert "a black box was lost: cannot write" in status.message
    assert "run.mcap ended early: File too large" in status.message
    assert (tmp_path / "run.mcap").stat().st_size > 100_000


def test_a_disk_that_hangs_holds_nothing_up_and_fills_no_memory(tmp_path):
    recorder = open_recorder(tmp_path, tmp_path / "run.mcap")
    writer = recorder._bag.process
    writer.send_signal(signal.SIGSTOP)
    talk(recorder, 100)
    paths = [recorder.save() for _ in range(2)]
    with pytest.raises(InputError, match="still being written"):
        recorder.save()
    paths += [recorder.save_fault("", "tilt") for _ in range(3)]
    writer.send_signal(signal.SIGCONT)
    recorder.close()
    assert (paths.pop(), recorder.status().message.count("the disk is too slow")) == (None, 2)
    assert len(messages_of(tmp_path / "run.mcap")["/policy/mode"]) < 350
    assert [len(messages_of(path)["/policy/mode"]) > 300 for path in paths] == [True] * 4


def test_a_writer_that_dies_is_a_warning_and_the_black_box_goes_on(tmp_path):
    recorder = open_recorder(tmp_path, tmp_path / "run.mcap")
    recorder._bag.process.kill()
    talk(recorder, 5)
    path = recorder.save()
    recorder.close()
    assert "run.mcap ended early: the process that writes" in recorder.status().message
    assert len(messages_of(path)["/policy/mode"]) >= 50


def test_the_writer_outlasts_a_signal_to_stop_and_finishes_the_bag_of_a_node_that_dies(tmp_path):
    bag, segment = BagProcess(tmp_path / "run", [TOPICS["~/mode"]], {}), Segment(0, [])
    segment.add(0, 1, encode_string("run"))
    bag.process.terminate()
    bag.add(segment, is_hurried=False)
    bag.process.stdout.close()
    bag.process.stdin.close()
    assert bag.process.wait(10) == 0
    assert [message.data for message in messages_of(tmp_path / "run")["/policy/mode"]] == ["run"]


def test_closing_makes_no_more_pauses_and_says_if_it_gives_up(tmp_path, monkeypatch):
    disk_is_back, add = threading.Event(), McapWriter.add
    monkeypatch.setattr(McapWriter, "add", lambda *arguments: (disk_is_back.wait(20), add(*arguments)))
    monkeypatch.setattr(recorder_module, "_SECONDS_TO_CLOSE", 0.05)
    recorder = open_recorder(tmp_path)
    talk(recorder, 25)
    path = recorder.save_fault("", "tilt")
    recorder.close()
    assert "a recording was still unwritten" in recorder.status().message
    monkeypatch.setattr(recorder_module, "_SECONDS_TO_CLOSE", 10)
    monkeypatch.setattr(recorder_module, "PAUSE", 60)
    monkeypatch.setattr("thrust_rl_ros.bags.write.segment.PAUSE", 60)
    disk_is_back.set()
    recorder.close()
    assert len(messages_of(path)["/policy/mode"]) >= 250


def test_a_folder_that_cannot_be_written_is_named_before_any_fault(tmp_path):
    (tmp_path / "file").touch()
    recorder = open_recorder(tmp_path / "file" / "boxes")
    assert "no black box can be written" in recorder.status().message
    recorder.close()
    with pytest.raises(InputError, match="cannot write"):
        open_recorder(tmp_path, tmp_path / "file" / "run")


def test_black_boxes_are_bounded_oldest_first_and_the_users_own_stay(tmp_path, monkeypatch):
    monkeypatch.setattr("thrust_rl_ros.bags.write.black_box.MAX_FOLDER_BYTES", 250_000)
    users = ["2020-01-01_00-00-00_7-1_request.mcap", "the fall on the stairs.mcap", "notes.txt"]
    ours = [".0123456789abcdef.partial", *(f"2020-01-0{day}_00-00-00_7-1_tilt.mcap" for day in (4, 3, 2))]
    for age, name in enumerate(users + ours):
        (tmp_path / name).write_bytes(bytes(100_000))
        os.utime(tmp_path / name, (0, time.time() - 100 + age))
    recorder = open_recorder(tmp_path)
    newest = recorder.save_fault("", "stop")
    recorder.close()
    assert {path.name for path in tmp_path.iterdir()} == {*users, *ours[2:], newest.name}


def test_any_write_removes_the_partial_files_that_were_abandoned_beside_it(tmp_path):
    abandoned, under_way = (tmp_path / f".{digit * 16}.partial" for digit in "01")
    abandoned.touch(), under_way.touch()
    os.utime(abandoned, (0, time.time() - 4000))
    write_atomically(tmp_path / "file", b"")
    assert (abandoned.exists(), under_way.exists()) == (False, True)


@pytest.mark.parametrize("seconds", [3, 40])
def test_the_spool_alone_gives_a_black_box_that_replays(tmp_path, policy, seconds):
    rig = Robot(policy, open_recorder(tmp_path))
    rig.walk(seconds)
    rig.watch()
    rig.recorder.boxes.write(tmp_path / "box.mcap", *read_spool(rig.recorder.spool.descriptors), "it died")
    rig.recorder.close()
    bag = messages_of(tmp_path / "box.mcap")
    steps, largest_error = replay(bag, policy)
    assert (largest_error, steps >= 50 * min(seconds, 30), bag["/policy/step"][-1].data[0]) == (
        0,
        True,
        50 * seconds - 1,
    )


def test_playing_a_recording_commands_nothing_and_keeps_what_was_latched(tmp_path):
    topics = {key: topic._replace(name=recorded_name(key)) for key, topic in TOPICS.items()}
    Recorder(topics, [], tmp_path, tmp_path / "run").close()
    with AnyReader([tmp_path / "run"]) as reader:
        durabilities = {each.topic: each.ext.offered_qos_profiles[0].durability.name for each in reader.connections}
    assert {name for name, durability in durabilities.items() if durability == "TRANSIENT_LOCAL"} == {
        *("/recorded/joint_gains", "/policy/mode")
    }
    assert {"/joint_states", "/recorded/joint_commands"} < durabilities.keys()
    heard = [topic for topic in ROBOT_TOPIC_TYPES if not recorded_name(topic).startswith("/recorded/")]
    assert heard == ["joint_states", "imu/data", "odom"]
