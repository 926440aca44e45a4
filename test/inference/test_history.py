"""The history inside ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.naive_history import NaiveHistory
from support.policies import echo
from thrust_rl_ros import RobotState
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.session import Backend
from thrust_rl_ros.utils.validation import validate

BACKENDS = [Backend.CPU, *(pytest.param(each, marks=pytest.mark.gpu) for each in (Backend.CUDA_GRAPH, Backend.CUDA))]


@st.composite
def histories(draw):
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    history = {
        "layout": draw(st.sampled_from(["frame_major", "term_major"])),
        "order": draw(st.sampled_from(["oldest_first", "newest_first"])),
        "fill": draw(st.sampled_from(["first_frame", "zeros"])),
    }
    if draw(st.booleans()):
        lengths = [draw(st.integers(1, 6)) for _ in sizes]
        ages = [sorted(range(length), reverse=history["order"] == "oldest_first") for length in lengths]
        return sizes, history, [{"history_length": length} for length in lengths], ages
    age_lists = st.lists(st.integers(0, 7), min_size=1, max_size=5)
    shared = draw(age_lists)
    ages = [shared if history["layout"] == "frame_major" else draw(age_lists) for _ in sizes]
    return sizes, history, [{"ages": own} for own in ages], ages


def echoing_runner(sizes, history, fields, width, backend):
    terms = [
        {"term": "extra", "name": f"t{index}", "params": {"key": f"t{index}", "size": size}, **own}
        for index, (size, own) in enumerate(zip(sizes, fields, strict=True))
    ]
    spec = validate(PolicySpec, {"control_dt": 0.02, "observation": terms, "history": history})
    return PolicyRunner(echo(width), CompiledPolicy(echo(width), spec), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@given(histories(), st.lists(st.sampled_from(["step"] * 6 + ["reset", "abandon"]), min_size=10, max_size=30))
def test_the_network_sees_what_a_list_of_frames_would_give(backend, drawn, operations):
    sizes, history, fields, ages = drawn
    naive = NaiveHistory(sizes, history["fill"])
    runner = echoing_runner(sizes, history, fields, len(naive.read(ages, history["layout"])), backend)
    for count, operation in enumerate(operations, 1):
        if operation == "reset":
            runner.reset()
            naive.reset()
            continue
        frame = 100.0 * count + np.arange(sum(sizes))
        sample = RobotState(extra={f"t{i}": part for i, part in enumerate(np.split(frame, np.cumsum(sizes)[:-1]))})
        seen = runner.infer(sample, (0, 0, 0))
        if operation == "step":
            runner.apply(seen, sample)
            naive.insert(frame)
            assert list(seen) == naive.read(ages, history["layout"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_history_stays_in_two_fixed_buffers_on_the_device(backend):
    runner = echoing_runner([2], {}, [{"history_length": 3}], 6, backend)

    def places():
        return [
            (value.device_name(), value.data_ptr()) for side in runner.network.state_sets for value in side.values()
        ]

    before = places()
    for step in range(5):
        sample = RobotState(extra={"t0": [step, step]})
        runner.apply(runner.infer(sample, (0, 0, 0)), sample)
    runner.reset()
    assert places() == before
    assert [device for device, _ in set(before)] == [backend.device] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_history_in_the_networks_own_order_is_read_and_written_by_age(backend):
    first, second = (
        echoing_runner([1, 1], {"layout": "term_major"}, [{"history_length": 3}] * 2, 6, backend) for _ in range(2)
    )
    samples = [RobotState(extra={"t0": [step], "t1": [10 * step]}) for step in range(1, 5)]
    for sample in samples[:3]:
        first.apply(first.infer(sample, (0, 0, 0)), sample)
    assert list(first.read_state()["history"]) == [3, 30, 2, 20]
    second.write_state(first.read_state())
    assert list(second.infer(samples[3], (0, 0, 0))) == [2, 3, 4, 20, 30, 40]
