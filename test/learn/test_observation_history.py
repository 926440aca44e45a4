import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.naive_history import NaiveHistory
from thrust_rl_ros.contract.observation import history_index

torch = pytest.importorskip("torch")

from thrust_rl_ros.learn.envs.history import ObservationHistory  # noqa: E402


@given(
    environments=st.integers(1, 4),
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    depth=st.integers(1, 5),
    fill=st.sampled_from(["first_frame", "zeros"]),
    data=st.data(),
)
def test_the_ring_reads_what_lists_of_frames_would_give(device, environments, sizes, depth, fill, data):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    ring = ObservationHistory(environments, sizes, depth, fill, device)
    naive = [NaiveHistory(sizes, fill) for _ in range(environments)]
    age_lists = st.lists(st.integers(0, depth - 1), min_size=1, max_size=6)
    for count in range(1, 16):
        operation = data.draw(st.sampled_from(["insert"] * 5 + ["reset by index", "reset by mask", "clear"]))
        if operation == "insert":
            frames = 100.0 * count + torch.arange(environments * sum(sizes)).reshape(environments, -1)
            ring.insert(frames.to(device))
            for history, frame in zip(naive, frames.tolist(), strict=True):
                history.insert(frame)
        else:
            chosen = data.draw(st.lists(st.integers(0, environments - 1)))
            if operation == "clear":
                chosen = range(environments)
                ring.clear()
            else:
                ring.reset(chosen if "index" in operation else [row in chosen for row in range(environments)])
            for row in chosen:
                naive[row].reset()

        ages, layout = data.draw(age_lists), data.draw(st.sampled_from(["frame_major", "term_major"]))
        stacked = ring.read(ages, layout)
        assert stacked.device.type == device
        assert stacked.tolist() == [history.read([ages] * len(sizes), layout) for history in naive]
        own_ages = [data.draw(age_lists) for _ in sizes]
        stacked = ring.gather(ring.upload(history_index(sizes, own_ages, "term_major")))
        assert stacked.tolist() == [history.read(own_ages, "term_major") for history in naive]


def test_both_layouts_by_hand():
    ring = ObservationHistory(1, [1, 2], depth=3)
    for frame in ([1, 2, 3], [4, 5, 6]):
        ring.insert(torch.tensor([frame]))
    assert ring.read([2, 0], "frame_major").tolist() == [[1, 2, 3, 4, 5, 6]]
    assert ring.read([0, 1], "term_major").tolist() == [[4, 1, 5, 6, 2, 3]]


def test_what_was_read_is_not_changed_by_later_frames():
    ring = ObservationHistory(1, [1], depth=1)
    ring.insert(torch.ones(1, 1))
    first = ring.read([0])
    ring.insert(torch.zeros(1, 1))
    assert first.item() == 1


def test_misuse_is_named():
    ring = ObservationHistory(2, [3], depth=2)
    for ages in ([2], [-1]):
        with pytest.raises(ValueError, match="between 0 and 1"):
            ring.read(ages)
    with pytest.raises(ValueError, match="at least one age"):
        ring.read([])
    with pytest.raises(ValueError, match="unknown layout"):
        ring.read([0], "time")
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        ring.insert(torch.zeros(3))
    with pytest.raises(ValueError, match="at least 1"):
        ObservationHistory(2, [3], depth=0)
