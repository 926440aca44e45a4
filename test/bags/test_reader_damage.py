"""Bags that were cut off or damaged, and lengths that must not be believed."""

import bz2
import io
import re
import struct
import tracemalloc

import lz4.frame
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

from support.bag_files import (
    FILES,
    STRING,
    TYPES,
    Stored,
    bytes_of,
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
    write_ros1,
)
from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MIB

pytestmark = pytest.mark.filterwarnings("error")

UNCOMPRESSED = ["mcap", "mcap unchunked", "db3", "db3 with definitions", "ros1"]
WITH_CHECKSUMS = ["mcap", "mcap zstd", "mcap lz4"]
PAGE = 4096
places = st.integers(0, 2**32 - 1).map(lambda seed: np.random.default_rng(seed).random())


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "bag"


def rescued(path, data):
    """Returns the messages and the losses, of which a refusal is one."""
    try:
        read_all(saved(path, data))
        return stored_in(path)
    except InputError as error:
        if not re.fullmatch(r".+\. (Give|Check|Copy|If you trust) .+\.", str(error)):
            raise
        return (), [str(error)]


def whole_before(cut, data, messages):
    return tuple(message for message in messages if data.rindex(message.payload) + len(message.payload) <= cut)


def overwritten(data, at, new):
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def chunks_of(data):
    return make_reader(io.BytesIO(data)).get_summary().chunk_indexes


def outside(chunk, messages):
    return tuple(each for each in messages if not chunk.message_start_time <= each.received <= chunk.message_end_time)


def admits_a_loss(losses):
    return any("No message is lost" not in sentence for sentence in losses)


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=25)
@given(place=places, zeros=st.sampled_from([0, PAGE]))
def test_a_cut_file_gives_only_true_messages_and_every_whole_one(kind, scratch, place, zeros):
    data, original = bytes_of(kind), run_for(kind)
    cut = int(place * len(data))
    messages, losses = rescued(scratch, data[:cut] + bytes(zeros))
    if kind.startswith("db3"):  # A page is filled from its end.
        assert messages == tuple(filter(set(messages).__contains__, original))
    else:
        assert messages == original[: len(messages)]
    if kind in UNCOMPRESSED:
        # Only a checksum tells the zeros that end a message from those that follow it.
        end = len(data[:cut].rstrip(b"\0")) if zeros else cut
        assert set(messages) >= set(whole_before(end, data, original))
    assert admits_a_loss(losses) if len(messages) < len(original) else losses


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=25)
@given(place=places, new=st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, bytes(600), b"\x7f" * 600]))
def test_a_corrupt_file_never_loses_a_message_in_silence(kind, scratch, place, new):
    data, original = bytes_of(kind), run_for(kind)
    messages, losses = rescued(scratch, overwritten(data, int(place * len(data)), new))
    assert len(messages) == len(original) or admits_a_loss(losses)
    assert kind not in WITH_CHECKSUMS or set(messages) <= set(original)


@pytest.mark.parametrize("kind", WITH_CHECKSUMS)
def test_a_cut_costs_no_chunk_before_it_and_a_cut_index_costs_nothing(kind, tmp_path):
    data = bytes_of(kind)
    chunk = chunks_of(data)[3]
    cut = chunk.chunk_start_offset + 60
    messages, [loss] = rescued(tmp_path / "a", data[:cut])
    assert messages == tuple(each for each in run() if each.received < chunk.message_start_time)
    assert loss.startswith(f"a: it is cut off at byte {cut}, inside the record that starts at byte {cut - 60}.")
    no_loss = "a: it is cut off in its index, after the last message. No message is lost."
    assert rescued(tmp_path / "a", data[:-100]) == (run(), [no_loss])


@pytest.mark.parametrize("kind", ["mcap zstd", "mcap lz4", "ros1 lz4", "mcap in zstd", "db3 in zstd"])
def test_the_whole_blocks_of_a_cut_compressed_stream_are_saved(kind, tmp_path):
    original, options = run_for(kind, 700), {} if " in " in kind else {"chunk_size": 8 * MIB}
    data = FILES[kind](tmp_path / "whole", original, **options).read_bytes()
    messages, losses = rescued(tmp_path / "cut", data[: len(data) * 3 // 4])
    assert (messages, admits_a_loss(losses)) == (original[: len(messages)], True)
    assert len(messages) > len(original) / 3


@pytest.mark.parametrize("kind", WITH_CHECKSUMS)
@pytest.mark.parametrize("offset", [0, 2, 8, 25, 33, 37, 400])  # Opcode, length twice, size, checksum, name, data.
def test_damage_costs_only_its_chunk(kind, offset, tmp_path):
    data = bytes_of(kind)
    chunk = chunks_of(data)[2]
    at = chunk.chunk_start_offset + offset
    messages, losses = rescued(tmp_path / "a", overwritten(data, at, bytes([data[at] ^ 0x40])))
    assert messages == outside(chunk, run())
    assert f"at byte {chunk.chunk_start_offset} " in losses[0]
    assert losses[-1] == f"a: its index counts 84 messages, and {len(messages)} were read."


def test_a_damaged_topic_outside_chunks_costs_only_its_own_messages(tmp_path):
    data = write_mcap(tmp_path / "a", run(), use_chunking=False, repeat_channels=False).read_bytes()
    messages, losses = rescued(tmp_path / "a", overwritten(data, data.index(b"/mode") - 4, b"\xff"))
    assert messages == tuple(each for each in run() if each.topic != "/mode")
    assert "a: skipped 4 messages of an unknown topic." in losses


def test_a_damaged_split_costs_none_of_the_others(tmp_path):
    write_db3(tmp_path / "a_0.db3", run()[:40])
    saved(tmp_path / "a_1.db3", bytes_of("db3")[:50])
    write_db3(tmp_path / "a_2.db3", run()[40:])
    loss = "a_1.db3: it was skipped, because it is cut off at byte 50, before its first message."
    assert stored_in(tmp_path) == (run(), [loss])


def ros1_chunk(data, number=0):
    """Returns where a chunk has the size that it unpacks to, and where the length of its data."""
    field = list(re.finditer(rb"\x09\0\0\0size=", data))[number]
    return field.end(), field.end() + 4


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_ros1_bag_whose_recorder_died_gives_its_open_chunk(compression, tmp_path):
    original = run_for("ros1")
    data = write_ros1(tmp_path / "whole", original, compression=compression, chunk_size=MIB).read_bytes()
    size_at, length_at = ros1_chunk(data)
    end = length_at + 4 + struct.unpack_from("<I", data, length_at)[0]
    data = overwritten(overwritten(data[:end], size_at, bytes(8)), data.index(b"index_pos=") + 10, bytes(8))
    messages, [loss] = rescued(tmp_path / "a.bag.active", data)
    assert (messages, f"it is cut off at byte {end}" in loss) == (original, True)


def test_a_database_that_is_cut_inside_a_long_message_gives_the_long_ones_before_it(tmp_path):
    texts = [serialised(STRING, data=f"{number}" * 10_000 + "!") for number in range(5)]
    original = tuple(Stored("/mode", number, text) for number, text in enumerate(texts))
    data = write_db3(tmp_path / "whole", original).read_bytes()
    messages, [loss] = rescued(tmp_path / "a", data[: data.index(b"3" * 4000)])
    assert (messages, "its pages were searched, and gave 3 messages" in loss) == (original[:3], True)


def test_a_database_that_is_cut_before_its_topics_is_refused(tmp_path):
    with pytest.raises(InputError, match="no message can be read: it is cut off at byte 3000, and its list of topics"):
        read_bag(saved(tmp_path / "a", bytes_of("db3")[:3000]))


def test_a_lost_page_of_a_database_costs_only_its_rows(tmp_path):
    data = bytes_of("db3")
    page = data.rindex(run()[40].payload) // PAGE * PAGE
    kept = tuple(each for each in run() if not page <= data.rindex(each.payload) < page + PAGE)
    messages, [loss] = rescued(tmp_path / "a", overwritten(data, page, bytes(PAGE)))
    assert (messages, f"{84 - len(kept)} before the last of them are missing" in loss) == (kept, True)


@pytest.mark.parametrize("row", [0, 40, 83])
def test_rows_that_sqlite_passes_over_without_an_error_are_a_loss(row, tmp_path):
    data = bytes_of("db3")
    row_count_at = data.rindex(run()[row].payload) // PAGE * PAGE + 4
    messages, losses = rescued(tmp_path / "a", overwritten(data, row_count_at, bytes([data[row_count_at] - 1])))
    assert (len(messages), admits_a_loss(losses)) == (83, True)


@pytest.mark.parametrize("data", [None, 7, "text"])
def test_a_row_without_bytes_is_skipped_by_every_pass(data, tmp_path):
    messages, [loss] = stored_in(write_db3(tmp_path / "a", [Stored("/mode", 1, data), *run()]))
    assert (messages, loss.startswith("a: message 1 was skipped, because it has no data")) == (run(), True)


def test_a_database_whose_header_is_behind_its_pages_gives_them_all(tmp_path):
    messages, [loss] = rescued(tmp_path / "a", overwritten(bytes_of("db3"), 28, struct.pack(">I", 5)))
    assert (messages, loss.startswith("a: it was not closed")) == (run(), True)


@pytest.mark.parametrize("harm", [lambda log: log[:-100], lambda log: overwritten(log, len(log) - 100, b"harm")])
def test_a_damaged_wal_gives_its_whole_commits(harm, tmp_path):
    path = write_db3_with_log(tmp_path / "a.db3", run()[:30], run()[30:60], run()[60:])
    saved(log := tmp_path / "a.db3-wal", harm(log.read_bytes()))
    messages, [loss] = stored_in(path)
    assert (messages, "its -wal file is cut off or damaged" in loss) == (run()[:60], True)


@settings(max_examples=25)
@given(place=places, is_cut=st.booleans(), ending=st.sampled_from(["", "-wal"]))
def test_a_database_with_a_wal_survives_harm_to_either_file(tmp_path_factory, place, is_cut, ending):
    path = write_db3_with_log(tmp_path_factory.mktemp("wal") / "a", run()[:30], run()[30:60], run()[60:])
    data = (harmed := path.with_name(f"a{ending}")).read_bytes()
    at = int(place * len(data))
    saved(harmed, data[:at] if is_cut else overwritten(data, at, b"\xff" * 8))
    messages, losses = rescued(path, path.read_bytes())
    assert len(messages) == 84 or admits_a_loss(losses)
    assert not ending or (messages[:30], set(messages) <= set(run())) == (run()[:30], True)


def losses_within(limit, path):
    tracemalloc.start()
    try:
        losses = read_bag(path, dict.fromkeys(TYPES)).losses
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
    return " ".join(losses)


@pytest.mark.parametrize("length", [200 * MIB, 2**32 - 1])
@pytest.mark.parametrize("tail", [None, -100], ids=["closed", "cut"])
def test_a_length_beyond_the_file_is_not_allocated(length, tail, tmp_path):
    chunk = chunks_of(bytes_of("mcap zstd"))[1].chunk_start_offset
    fields = [("mcap zstd", chunk + offset) for offset in (1, 25, 37, 45)]
    fields += [("mcap unchunked", bytes_of("mcap unchunked").index(run()[9].payload) - 30)]
    fields += [(kind, at) for kind in ("ros1", "ros1 lz4") for at in ros1_chunk(bytes_of(kind), 1)]
    for kind, at in fields:
        path = saved(tmp_path / "a", overwritten(bytes_of(kind), at, struct.pack("<I", length))[:tail])
        assert re.search("was skipped|is damaged|inside the record", losses_within(8 * MIB, path))


@pytest.fixture(scope="module")
def bombs():
    """Each unpacks to 257 MiB, which is just past the limit."""
    zstd, lz, block = zstandard.ZstdCompressor().compressobj(), lz4.frame.LZ4FrameCompressor(), b"\x01" * MIB
    return {
        "zstd": b"".join(zstd.compress(block) for _ in range(257)) + zstd.flush(),
        "lz4": lz.begin() + b"".join(lz.compress(block) for _ in range(257)) + lz.flush(),
    }


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
@pytest.mark.parametrize(
    ("stated", "missing", "cause"),
    [
        (257 * MIB, 0, "larger than the limit of 256 MiB"),
        (256 * MIB, 0, "does not unpack to the size that it states"),
        (1000, 0, "does not unpack to the size that it states"),
        (1000, 9, "larger than the limit of 256 MiB"),
    ],
)
def test_a_chunk_that_unpacks_past_the_limit_is_not_allocated(compression, stated, missing, cause, bombs, tmp_path):
    bomb, name = bombs[compression], compression.encode()
    chunk = struct.pack("<16xQII", stated, 0, len(name)) + name + struct.pack("<Q", len(bomb) + missing) + bomb
    data = b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, len(chunk) + missing) + chunk
    assert cause in losses_within(32 * MIB, saved(tmp_path / "a", data))


def test_a_ros1_chunk_that_unpacks_past_its_size_is_not_allocated(tmp_path):
    data = bytes_of("ros1 bz2")
    data = overwritten(data, ros1_chunk(data, 1)[1] + 4, bz2.compress(bytes(16 * MIB)))
    assert "does not unpack to the size that it states" in losses_within(8 * MIB, saved(tmp_path / "a", data))


def test_a_message_that_unpacks_past_the_limit_is_not_allocated(bombs, tmp_path):
    path = write_db3(tmp_path / "a", [*run(), Stored("/imu", 1, bombs["zstd"])])
    assert losses_within(32 * MIB, path) == "/imu: 1 message could not be unpacked, being damaged or too large."


def test_a_large_chunk_within_the_limit_is_read(tmp_path):
    original = (Stored("/mode", 1, serialised(STRING, data="x" * 17 * MIB)), *run())
    assert stored_in(write_mcap(tmp_path / "a", original, compression="zstd")) == (original, [])


def test_a_file_that_unpacks_to_a_thousand_times_its_size_is_refused(bombs, tmp_path):
    path = packed(write_mcap(tmp_path / "a", run()))
    with pytest.raises(InputError, match=r"more than 1000 times its size\. If you trust it, unpack it with zstd -d"):
        read_bag(saved(path, path.read_bytes() + bombs["zstd"]))
