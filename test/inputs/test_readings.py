"""The short ways through a message agree with the long ones."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from rosbags.typesys import Stores, get_typestore

from support.policies import JOINTS, contract
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.validation import validate

STORE = get_typestore(Stores.ROS2_JAZZY)
SPEC = validate(PolicySpec, contract(default_position=0))
VALUES = st.sampled_from([0.0, 0.5, -1.0, 1.0, 2.0, 1e30, math.inf, -math.inf, math.nan])


@given(arrays(float, (3, 2, 3), elements=VALUES))
def test_a_box_holds_what_two_comparisons_would(numbers):
    low, values, high = np.sort(numbers, axis=0)
    assert Bounds(low, high).contains(values) == ((low <= values) & (values <= high)).all()
    low, values, high = numbers[:, 0, :1]
    assert Bounds(low, high).contains(values) == (low[0] <= values[0] <= high[0])


@pytest.mark.parametrize("with_effort", [False, True])
@pytest.mark.parametrize("names", [["a"], ["a", "long"], ["four", "of", "any", "length"]])
def test_rows_are_encoded_as_the_fields_are(names, with_effort):
    rows = 1.0 + np.arange((2 + with_effort) * len(names)).reshape(-1, len(names))
    assert JointStateEncoder(names, with_effort).from_rows(7, rows) == JointStateEncoder(names, with_effort)(7, *rows)


@st.composite
def messages(draw):
    names = draw(st.permutations(JOINTS) | st.lists(st.sampled_from([*JOINTS, "tail", "an arm"]), unique=True))
    field = st.lists(VALUES, min_size=len(names), max_size=len(names))
    return names, draw(field | st.just([])), draw(field | st.just([])), draw(st.integers(1, 9)), draw(st.booleans())


def serialised(names, position, velocity, stamp, is_little_endian):
    kind, types = "sensor_msgs/msg/JointState", STORE.types
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](0, stamp), "x" * stamp)
    message = types[kind](header, names, np.array(position), np.array(velocity), np.array([]))
    return bytes(STORE.serialize_cdr(message, kind, little_endian=is_little_endian))


@given(st.lists(messages(), min_size=1, max_size=6))
def test_each_joint_has_its_newest_reading_in_any_layout(sequence):
    joints = JointInput(SPEC, 1.0, np.ones((2, 3), dtype=bool))
    joints.hold_within(np.full(3, -1.0), np.full(3, 1.0))
    readings, held, stamps = np.zeros((2, 3)), np.full(3, math.nan), np.zeros(3)
    arrivals, changes = np.full((2, 3), -math.inf)
    for now, (names, *fields, stamp, order) in enumerate(sequence):
        joints.store(serialised(names, *fields, stamp, order))
        joints.note_arrival(now)
        for place, joint in ((place, JOINTS.index(name)) for place, name in enumerate(names) if name in JOINTS):
            arrivals[joint], stamps[joint] = now, stamp
            for row, field in enumerate(fields):
                if field and abs(field[place]) < 1e30 and field[place] != readings[row, joint]:
                    readings[row, joint], changes[joint] = field[place], now
            changes[joint] = now if changes[joint] == -math.inf else changes[joint]
            held[joint] = fields[0][place] if fields[0] and abs(fields[0][place]) <= 1 else held[joint]
        np.testing.assert_array_equal(
            [*joints.readings, joints.held_position, joints.arrivals, joints.changes, joints.stamps],
            [*readings, held, arrivals, changes, stamps],
        )
        assert (joints.oldest_arrival(), joints.newest_stamp) == (arrivals.min(), stamps.max())
        assert joints.any_repeats == (arrivals > changes).any()
