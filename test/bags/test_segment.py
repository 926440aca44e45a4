"""The black box's segments give back what they were given, and are packed in small pieces."""

import tracemalloc

import numpy as np
import pytest

from thrust_rl_ros.bags.write.segment import BYTES_BETWEEN_PAUSES, Segment


def filled(messages):
    segment = Segment(0, [])
    for message in messages:
        segment.add(*message)
    return segment


@pytest.mark.parametrize("seed", range(20))
def test_messages_survive_packing_and_a_snapshot_keeps_its_moment(seed):
    generator = np.random.default_rng(seed)
    sizes = generator.choice([0, 1, 300, BYTES_BETWEEN_PAUSES, 150_000], seed)
    messages = [(index % 5, index * 10**15, generator.bytes(size)) for index, size in enumerate(sizes)]
    early = messages[: seed // 2]
    segment = filled(early)
    snapshot = segment.snapshot()
    for message in messages[len(early) :]:
        segment.add(*message)
    assert list(segment.messages()) == messages
    segment.pack(lambda: None)
    assert (list(segment.messages()), list(snapshot.messages())) == (messages, early)


def test_a_second_at_1_khz_is_packed_in_pieces_and_never_copied_whole():
    segment, pauses = filled([(0, stamp, bytes(1100)) for stamp in range(4000)]), []
    tracemalloc.start()
    try:
        next(segment.snapshot().messages())
        segment.pack(lambda: pauses.append(None))
        largest = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(pauses) >= 60
    assert largest < segment.size / 10


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_that_is_cut_off_anywhere_gives_its_whole_messages(seed):
    generator = np.random.default_rng(seed)
    messages = [(index, index, generator.bytes(generator.integers(30))) for index in range(5)]
    segment = filled(messages)
    segment.prelude = [(7, b"latched")]
    data = segment.opening() + segment.since(0)
    copies = [Segment.parse(data[:end]) for end in range(len(data) + 1)]
    assert all(list(copy.messages()) == messages[: len(list(copy.messages()))] for copy in copies if copy)
    assert (copies[0], copies[-1].prelude, list(copies[-1].messages())) == (None, segment.prelude, messages)
