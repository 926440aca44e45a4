"""Whole bags in every form, and paths that are no bag."""

import os
import sqlite3
import sys
import tempfile
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import IndexType
from rosbags.highlevel import AnyReader

from support import TEST_FOLDER
from support.bag_files import (
    FILES,
    ROS2,
    STRING,
    TYPES,
    Stored,
    assert_is_run,
    bytes_of,
    commit,
    contents_of,
    open_db3,
    packed,
    read_all,
    run,
    run_for,
    saved,
    serialised,
    stored_in,
    write_db3,
    write_db3_with_log,
    write_mcap,
    write_metadata,
    write_rosbag2,
)
from thrust_rl_ros.bags.read.folder import find_bags, is_bag
from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.bags.write.recorder import Recorder
from thrust_rl_ros.bags.write.writer import GrowingBag, Topic
from thrust_rl_ros.bench.bags import bench_reading
from thrust_rl_ros.utils.errors import InputError

ODD_NAME = "my run? #1 100%20 é\udcff"
TOPICS = {name: Topic(name, kind, ROS2.generate_msgdef(kind, ros_version=2)[0]) for name, kind in TYPES.items()}


@pytest.mark.parametrize("kind", FILES)
def test_a_bare_file_is_known_by_its_bytes_whatever_its_name(kind, tmp_path):
    path = saved(tmp_path / ODD_NAME, bytes_of(kind))
    before = contents_of(tmp_path)
    bag = read_all(path)
    assert_is_run(bag)
    assert bag.storage == kind.split()[0].replace("db3", "sqlite3")
    assert stored_in(path) == stored_in(tmp_path) == (run_for(kind), [])
    assert (is_bag(path), is_bag(tmp_path), contents_of(tmp_path)) == (True, True, before)


@pytest.mark.parametrize("compression", [None, "file", "message"])
@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_a_folder_is_read_also_through_its_metadata_file(storage, compression, tmp_path):
    folder = write_rosbag2(tmp_path / "bag", run(), storage, compression)
    for path in (folder, folder / "metadata.yaml"):
        bag = read_all(path)
        assert_is_run(bag)
        assert (bag.storage, bag.losses, is_bag(path)) == (storage, [], True)


@pytest.mark.parametrize(
    "options",
    [
        {"index_types": IndexType.CHUNK},
        {"index_types": IndexType.NONE, "repeat_channels": False, "repeat_schemas": False, "use_statistics": False},
        {"enable_crcs": False, "use_summary_offsets": False},
    ],
)
def test_an_mcap_needs_no_index_and_no_checksum(options, tmp_path):
    assert stored_in(write_mcap(tmp_path / "a.mcap", run(), **options)) == (run(), [])


@pytest.mark.parametrize("kind", ["mcap zstd", "mcap unchunked", "db3", "db3 zstd messages", "ros1"])
def test_the_size_of_a_batch_changes_nothing(kind, tmp_path, monkeypatch):
    for module in ("batches", "compression", "mcap_file", "sqlite_file"):
        monkeypatch.setattr(f"thrust_rl_ros.bags.read.{module}.BATCH_BYTES", 1500)
    monkeypatch.setattr("thrust_rl_ros.bags.read.mcap_file._LOOSE_BYTES", 1000)
    path = saved(tmp_path / "bag", bytes_of(kind))
    assert_is_run(read_all(path))
    assert stored_in(path) == (run_for(kind), [])


@pytest.mark.parametrize("kind", ["mcap", "mcap unchunked", "db3"])
def test_messages_are_sorted_by_receive_time_and_ties_keep_their_order(kind, tmp_path):
    shuffled = [run()[index] for index in np.random.default_rng(0).permutation(len(run()))]
    assert_is_run(read_all(FILES[kind](tmp_path / "shuffled", shuffled)))
    tied = tuple(message._replace(received=5) for message in shuffled)
    assert stored_in(FILES[kind](tmp_path / "tied", tied)) == (tied, [])


def write_splits(folder, write=write_mcap, ending="mcap"):
    """Twelve files with the topics in changing order, so that an id means something else in each."""
    for number in range(12):
        types = dict(sorted(TYPES.items(), reverse=number % 2))
        write(folder / f"run_{number}.{ending}", run()[7 * number : 7 * number + 7], types)
    return [f"run_{number}.{ending}" for number in range(12)]


@pytest.mark.parametrize(("write", "ending"), [(write_mcap, "mcap"), (write_db3, "db3")])
def test_splits_without_metadata_come_in_the_order_of_their_numbers(write, ending, tmp_path):
    names = write_splits(tmp_path, write, ending)
    (tmp_path / "notes.txt").write_text("windy")
    bag = read_all(tmp_path)
    assert_is_run(bag)
    assert ([file[:2] for file in bag.files], bag.losses) == ([(name, 7) for name in names], [])


def test_metadata_gives_only_the_names_of_the_files(tmp_path):
    names = write_splits(tmp_path)
    packed(tmp_path / names[3])
    listed = [f"../elsewhere/{name}" for name in names[:-1]] + [f"run\\{names[-1]}.zstd"]
    wrong = {"topics_with_message_count": [{"topic_metadata": {"name": "/imu", "type": STRING}}], "message_count": 1}
    write_metadata(tmp_path, listed, version=99, storage_identifier="sqlite3", compression_mode="MESSAGE", **wrong)
    assert stored_in(tmp_path) == (run(), [])


@pytest.mark.parametrize(
    "text", ["", "{[", "a: 1", "- 1", "rosbag2_bagfile_information: 3", "rosbag2_bagfile_information: {version: 5}"]
)
def test_metadata_that_is_of_no_use_is_passed_over(text, tmp_path):
    write_splits(tmp_path)
    (tmp_path / "metadata.yaml").write_text(text)
    loss = "metadata.yaml gives no list of files that can be read, so every bag file in the folder was taken."
    assert stored_in(tmp_path) == (run(), [loss])


def test_splits_that_are_missing_empty_or_not_listed_are_named(tmp_path):
    names = write_splits(tmp_path)
    write_metadata(tmp_path, names[:-1])
    (tmp_path / names[0]).unlink()
    (tmp_path / names[1]).write_bytes(b"")
    messages, losses = stored_in(tmp_path)
    assert messages == run()[14:-7]
    assert losses == [
        "run_0.mcap: metadata.yaml lists it, but it is not in the folder.",
        "run_11.mcap: it was not read, because metadata.yaml does not list it.",
        "run_1.mcap: it was skipped, because it is empty.",
    ]


def test_fewer_messages_than_the_metadata_counts_are_a_loss(tmp_path):
    write_metadata(tmp_path, write_splits(tmp_path), message_count=90)
    assert read_bag(tmp_path).losses == ["metadata.yaml counts 90 messages, and the files hold only 84."]


def test_a_file_that_is_there_both_packed_and_unpacked_is_read_once(tmp_path):
    packed(write_db3(tmp_path / "a.db3", run()))
    write_db3(tmp_path / "a.db3", run())
    assert stored_in(tmp_path) == (run(), ["a.db3.zstd: it was not read, because a.db3 is the same file unpacked."])


def test_a_topic_that_changes_its_type_becomes_two(tmp_path):
    write_mcap(tmp_path / "a_0.mcap", run())
    write_mcap(tmp_path / "a_1.mcap", [Stored("/imu", 1, serialised(STRING, data="x"))], {"/imu": STRING})
    bag = read_bag(tmp_path)
    assert [len(bag.topics[name].received) for name in ("/imu", f"/imu [{STRING}]")] == [40, 1]
    assert bag.losses == [f"/imu has more than one type, so its {STRING} messages are in '/imu [{STRING}]'."]


@pytest.mark.parametrize("kind", FILES)
def test_a_bag_without_messages_has_its_topics(kind, tmp_path):
    bag = read_all(FILES[kind](tmp_path / "bag", []))
    assert ({name: len(topic.received) for name, topic in bag.topics.items()}, bag.losses) == (
        dict.fromkeys(TYPES, 0),
        [],
    )
    assert bag.topics["/imu"].values["orientation"].shape == (0, 4)


@pytest.mark.parametrize("merged", [0, 50, 84])
def test_rows_in_a_wal_are_read_and_a_read_only_folder_stays_as_it_is(merged, tmp_path, monkeypatch):
    folder, temporary = tmp_path / ODD_NAME, tmp_path / "temporary"
    for each in (folder, temporary):
        each.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    write_db3_with_log(folder / "a #%3F?.db3", run()[:merged], run()[merged:70], run()[max(merged, 70) :])
    for path in (*folder.iterdir(), folder):
        path.chmod(0o500)
    before = contents_of(folder)
    assert stored_in(folder) == (run(), [])
    assert (contents_of(folder), os.listdir(temporary)) == (before, [])


def test_a_closed_database_in_wal_mode_gets_no_side_files(tmp_path):
    path = write_db3(tmp_path / "a.db3", run(), journal="wal")
    before = contents_of(tmp_path)
    assert (stored_in(path), contents_of(tmp_path)) == ((run(), []), before)


def test_a_link_to_a_database_finds_its_wal(tmp_path):
    (tmp_path / "link").symlink_to(write_db3_with_log(tmp_path / "a.db3", run()[:50], run()[50:]))
    assert stored_in(tmp_path / "link") == (run(), [])


def test_a_database_is_read_while_it_is_being_written(tmp_path):
    with closing(open_db3(tmp_path / "a.db3", journal="wal")) as database:
        commit(database, run()[:50])
        known = read_bag(tmp_path)
        commit(database, run()[50:])
        assert len(read_bag(tmp_path, {"/imu": None}, known).topics["/imu"].values["orientation"]) == 23
        assert stored_in(tmp_path) == (run(), [])


def test_rows_that_were_deleted_are_no_loss(tmp_path):
    with closing(sqlite3.connect(write_db3(tmp_path / "a.db3", run()))) as database, database:
        database.execute("DELETE FROM messages WHERE id BETWEEN 11 AND 60")
    assert stored_in(tmp_path) == (run()[:10] + run()[60:], [])


def test_no_room_for_a_copy_names_the_fix(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.db3.zstd", bytes_of("db3 in zstd"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(InputError, match=r"temporary copy, which cannot be made: .*Set TMPDIR"):
        read_bag(path)


def test_lz4_is_needed_only_by_a_bag_that_uses_it(tmp_path, monkeypatch):
    paths = [saved(tmp_path / kind, bytes_of(kind)) for kind in ("mcap zstd", "mcap lz4")]
    monkeypatch.setitem(sys.modules, "lz4.frame", None)
    assert stored_in(paths[0]) == (run(), [])
    with pytest.raises(InputError, match=r"lz4 is not installed.*pip install '.*\[bags\]'"):
        read_bag(paths[1])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"time,hip\n0,1\n", "it starts with b'time,hip"),
        (bytes(5000), r"it starts with b'\x00"),
        (zstandard.compress(b"some text"), "it is in zstd, and is cut off, damaged or holds something else"),
        (zstandard.compress(b"\x89MCAP0\r\n" * 99)[:-1], "it is in zstd, and is cut off"),
        (b"#ROSBAG V1.2\n", "it starts with b'#ROSBAG V1.2"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_bag_gets_one_message(data, cause, tmp_path):
    path = saved(tmp_path / "run.mcap", data)
    for given, start in ((path, f"this is no bag: {cause}"), (tmp_path, f"It holds run.mcap ({cause}")):
        with pytest.raises(InputError, match=r"Give a rosbag2 folder, or an \.mcap") as error:
            read_bag(given)
        assert (start in str(error.value), "\n" in str(error.value), is_bag(given)) == (True, False, False)


def test_other_things_that_are_no_bag_are_named(tmp_path):
    for name in ("empty", "listed", "above", "above/monday", "above/tuesday"):
        (tmp_path / name).mkdir()
    write_metadata(tmp_path / "listed", ["a_0.db3"])
    write_mcap(tmp_path / "above/monday/a.mcap", run())
    write_db3(tmp_path / "above/tuesday/a.db3", run())
    os.mkfifo(tmp_path / "pipe")
    with closing(sqlite3.connect(tmp_path / "other.db3")) as database:
        database.execute("CREATE TABLE birds(name)")
    expected = {
        "missing": "no such file or folder. Check the path",
        "empty": "It is empty. Give a rosbag2 folder",
        "listed": "It holds metadata.yaml. Copy a_0.db3 into it again",
        "above": "Give one of the bags in it: monday, tuesday",
        "pipe": "neither a file nor a folder",
        "other.db3": r"without topics and messages \(it has birds\). Check that it is the right file",
        "x" * 300: "cannot read .*File name too long. Check the path",
    }
    for name, text in expected.items():
        with pytest.raises(InputError, match=f"{name}: .*{text}"):
            read_bag(tmp_path / name)


@pytest.mark.parametrize(("version", "text"), [("3", "version 3 is newer .* Upgrade"), ("one", "no number")])
def test_a_recording_of_a_later_release_is_refused(version, text, tmp_path):
    with pytest.raises(InputError, match=text):
        read_bag(write_mcap(tmp_path / "a.mcap", run(), facts={"version": version}))


def test_opening_a_bag_takes_memory_by_its_count_of_messages_and_not_by_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr("thrust_rl_ros.bags.read.mcap_file.BATCH_BYTES", 128 * 1024)
    path = write_mcap(tmp_path / "a", run() * 300, chunk_size=128 * 1024)
    tracemalloc.start()
    try:
        count = read_bag(path).files[0].message_count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 25_200
    assert peak / count < 70  # An hour of two topics at 500 Hz then takes 250 MB.


def stored_by_others(path):
    with (next(path.glob("*.mcap")) if path.is_dir() else path).open("rb") as stream:
        records = make_reader(stream, validate_crcs=True).iter_messages()
        by_mcap = tuple(Stored(channel.topic, message.log_time, message.data) for _, channel, message in records)
    with AnyReader([path]) as reader:
        records = list(reader.messages())
        for connection, _, data in records:
            assert reader.deserialize(data, connection.msgtype).__msgtype__ == connection.msgtype
    return by_mcap, tuple(Stored(connection.topic, time, bytes(data)) for connection, time, data in records)


@pytest.mark.parametrize("name", ["run", "run.mcap"])
def test_a_bag_that_we_write_is_the_same_to_us_mcap_and_rosbags(name, tmp_path):
    bag = GrowingBag(tmp_path / name, list(TOPICS.values()), {"kind": "run"})
    for topic, received, payload in run():
        bag.writer.add(list(TOPICS).index(topic), received, payload)
    bag.close()
    assert (stored_in(bag.path), stored_by_others(bag.path)) == ((run(), []), (run(), run()))
    assert read_bag(bag.path).facts == {"version": "2", "kind": "run"}


def test_a_run_that_is_never_closed_gives_the_chunks_that_were_synced(tmp_path):
    bag, original = GrowingBag(tmp_path / "run", list(TOPICS.values()), {}), run(700)
    for topic, received, payload in original:
        bag.writer.add(list(TOPICS).index(topic), received, payload)
    bag.sync()
    messages, [loss] = stored_in(bag.path)
    bag.close()
    with (bag.path / "run_0.mcap").open("rb") as stream:
        last_chunk = make_reader(stream).get_summary().chunk_indexes[-1]
    assert messages == tuple(each for each in original if each.received < last_chunk.message_start_time) != ()
    assert loss.startswith("run_0.mcap: it is cut off at byte")


def test_the_recorders_bags_are_the_same_to_us_mcap_and_rosbags(tmp_path):
    recorder = Recorder(TOPICS, ["/joint_states", "/imu"], tmp_path / "boxes", tmp_path / "run")
    for count, (topic, _, payload) in enumerate(run()):
        recorder.add(topic, payload, count / 100)
        recorder.tick(count / 100, list)
    black_box = recorder.save_fault("emergency stop", "stop")
    recorder.close()
    for path in (black_box, tmp_path / "run"):
        messages, losses = stored_in(path)
        assert ([message.payload for message in messages], losses) == ([message.payload for message in run()], [])
        assert stored_by_others(path) == (messages, messages)


def test_a_black_box_of_the_first_release_is_read():
    messages, losses = stored_in(TEST_FOLDER / "data/black_box_v1.mcap")
    assert (messages, losses) == (stored_by_others(TEST_FOLDER / "data/black_box_v1.mcap")[0], [])
    assert "/policy/step" in {message.topic for message in messages}


def test_the_benchmark_times_two_sides_that_build_the_same_arrays():
    storages = bench_reading(2000, 1, 0, lambda _: None)["storages"]
    assert {name: each["ratio"] > 1 for name, each in storages.items()} == dict.fromkeys(
        ("mcap", "mcap_zstd", "sqlite3"), True
    )


def test_separate_runs_in_one_folder_are_not_merged_without_a_word(tmp_path):
    for name in ("monday.mcap", "tuesday.mcap"):
        (tmp_path / name).write_bytes((TEST_FOLDER / "data" / "black_box_v1.mcap").read_bytes())
    assert read_bag(tmp_path).losses == [
        "Its 2 files were read as one recording. If they are separate runs, give one of them."
    ]


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        ("walk", "walk_{0}.mcap"),
        ("rosbag2_2026_05_01-09_00_00", "rosbag2_2026_05_01-09_00_00_{0}.mcap"),
        ("walk", "{0}_walk_2026_05_01-09_00_{0:02}.mcap"),
        ("rosbag2_2026_05_01-09_00_00", "{0}_rosbag2_2026_05_01-09_00_{0:02}.mcap"),
    ],
)
def test_splits_without_metadata_are_one_recording_under_both_of_rosbag2s_namings(tmp_path, folder, split):
    (bag := tmp_path / folder).mkdir()
    for number, part in ((9, run()[:40]), (10, run()[40:])):
        write_mcap(bag / split.format(number), part)
    assert (find_bags([tmp_path]), stored_in(bag)) == ([bag], (run(), []))
    assert [file.name for file in read_bag(bag).files] == [split.format(9), split.format(10)]


def test_the_first_splits_of_two_runs_are_two_recordings(tmp_path):
    (folder := tmp_path / "walk").mkdir()
    files = [write_mcap(folder / f"0_walk_2026_05_0{day}-09_00_00.mcap", run()) for day in (1, 2)]
    assert (find_bags([folder]), "If they are separate runs" in read_bag(folder).losses[0]) == (files, True)


@pytest.mark.parametrize("write", [write_mcap, write_db3])
def test_progress_rises_through_the_files_and_is_reported_for_later_passes_too(tmp_path, write):
    message, reports = run()[0], []
    for number in range(2):
        write(tmp_path / f"walk_{number}.bag", [message._replace(payload=message.payload + bytes(10**6))] * 8)
    bag = read_bag(tmp_path, on_progress=lambda *report: reports.append(report))
    shares = [share for share, _ in reports]
    assert (shares == sorted(shares), len(set(shares)) > 4, shares[0], 0.7 < shares[-1] < 1) == (True, True, 0, True)
    read_bag(tmp_path, {message.topic: None}, known=bag)
    assert (reports[0][1], reports[-1][1]) == ("indexing the bag", "reading values from the bag")
