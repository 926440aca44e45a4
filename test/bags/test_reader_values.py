"""The arrays that the standard types give, from messages that rosbags serialised."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from support.bag_files import (
    FILES,
    IMU,
    JOINT_STATE,
    JOINTS,
    START,
    TYPES,
    Stored,
    assert_is_run,
    header,
    noise,
    read_all,
    run,
    run_for,
    serialised,
    write_db3,
    write_mcap,
    write_ros1,
    xyzw,
)
from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.messages.bulk import KINDS, MAX_LAYOUTS, BulkDecoder
from thrust_rl_ros.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

NAN = float("nan")
WIRES = ["little", "big", "ros1"]
POSE = {"position": xyzw([1, 2, 3]), "orientation": xyzw([4, 5, 6, 7])}
TWIST = {"linear": xyzw([8, 9, 10]), "angular": xyzw([11, 12, 13])}
POSE_VALUES = {"position": [1, 2, 3], "orientation": [4, 5, 6, 7]}
TWIST_VALUES = {"linear_velocity": [8, 9, 10], "angular_velocity": [11, 12, 13]}
IMU_VALUES = {"orientation": [1, 2, 3, 4], "angular_velocity": [5, 6, 7], "linear_acceleration": [8, 9, 10]}
JOINT_VALUES = {"position": [1, 2, 3], "velocity": [4, 5, 6], "effort": [7, 8, 9]}
ARRAY = {"layout": {"dim": [{"label": "gains", "size": 2, "stride": 2}]}, "data": [1.5, -2]}
SCALARS = {"Bool": True, "Float32": -1.5, "Float64": 0.1, "Int8": -100, "Int16": -300, "Int32": -70_000}
SCALARS |= {"Int64": -(2**40), "UInt8": 200, "UInt16": 60_000, "UInt32": 2**32 - 2, "UInt64": 2**63}
EXAMPLES = {
    JOINT_STATE: ({"name": JOINTS} | JOINT_VALUES, JOINT_VALUES),
    IMU: ({field: xyzw(values) for field, values in IMU_VALUES.items()}, IMU_VALUES),
    "nav_msgs/msg/Odometry": (
        {"child_frame_id": "base", "pose": {"pose": POSE}, "twist": {"twist": TWIST}},
        POSE_VALUES | TWIST_VALUES,
    ),
    "geometry_msgs/msg/Twist": (TWIST, TWIST_VALUES),
    "geometry_msgs/msg/TwistStamped": ({"twist": TWIST}, TWIST_VALUES),
    "geometry_msgs/msg/Pose": (POSE, POSE_VALUES),
    "geometry_msgs/msg/PoseStamped": ({"pose": POSE}, POSE_VALUES),
    "rosgraph_msgs/msg/Clock": ({"clock": header(START)["stamp"]}, {"clock": divmod(START, 10**9)}),
    "std_msgs/msg/Float64MultiArray": (ARRAY, {"data": [1.5, -2]}),
    "std_msgs/msg/Float32MultiArray": (ARRAY, {"data": [1.5, -2]}),
    **{f"std_msgs/msg/{name}": ({"data": value}, {"data": [value]}) for name, value in SCALARS.items()},
}


def topic_of(folder, message_type, payloads, wire="little"):
    messages = [Stored("/a", time, payload) for time, payload in enumerate(payloads)]
    bag = read_all((write_ros1 if wire == "ros1" else write_db3)(folder / "bag", messages, {"/a": message_type}))
    return bag.topics["/a"], bag.losses


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("message_type", KINDS)
def test_each_type_gives_its_numbers_behind_a_frame_of_any_length(message_type, wire, tmp_path):
    fields, values = EXAMPLES[message_type]
    payloads = [serialised(message_type, wire, header=header(START + n, "f" * n), **fields) for n in range(9)]
    topic, losses = topic_of(tmp_path, message_type, payloads, wire)
    np.testing.assert_equal(topic.values, {field: np.array([row] * 9, float) for field, row in values.items()})
    has_header = hasattr(topic.deserialise(payloads[0]), "header")
    np.testing.assert_equal(topic.stamps, START + np.arange(9) if has_header else None)
    assert losses == []


@pytest.mark.parametrize("kind", ["mcap", "db3", "db3 zstd messages"])
def test_byte_orders_may_change_within_a_topic_and_padding_may_follow(kind, tmp_path):
    mixed = [pair[number % 3 == 0] for number, pair in enumerate(zip(run(), run(wire="big"), strict=True))]
    padded = [each._replace(payload=each.payload + b"\xaa" * (number % 4)) for number, each in enumerate(mixed)]
    assert_is_run(read_all(FILES[kind](tmp_path / "bag", padded)))


@pytest.mark.parametrize("wire", WIRES)
def test_joints_go_by_name_and_what_is_absent_is_nan(wire, tmp_path):
    messages = [
        {"name": ["ab", "cd"], "position": [1, 2], "velocity": [3, NAN]},
        {"name": ["cd", "ab"], "position": [6, 5], "velocity": [8, 7]},
        {"name": ["wheel"], "velocity": [9]},
        {},
    ]
    topic, losses = topic_of(tmp_path, JOINT_STATE, [serialised(JOINT_STATE, wire, **each) for each in messages], wire)
    assert (topic.joint_names, losses) == (["ab", "cd", "wheel"], [])
    assert [topic.layouts[number] for number in topic.layout[1:3]] == [
        (("cd", "ab"), (2, 2, 0)),
        (("wheel",), (0, 1, 0)),
    ]
    np.testing.assert_equal(topic.values["position"], [[1, 2, NAN], [5, 6, NAN], [NAN] * 3, [NAN] * 3])
    np.testing.assert_equal(topic.values["velocity"], [[3, NAN, NAN], [7, 8, NAN], [NAN, NAN, 9], [NAN] * 3])
    assert np.isnan(topic.values["effort"]).all()


def test_the_order_of_joints_may_change_with_every_message(tmp_path):
    generator, values = np.random.default_rng(0), noise(200)[:, :5]
    orders = [np.arange(5), *(generator.permutation(5) for _ in values[1:])]
    payloads = [
        serialised(JOINT_STATE, name=["j" * (joint + 1) for joint in order], position=row[order])
        for order, row in zip(orders, values, strict=True)
    ]
    np.testing.assert_equal(topic_of(tmp_path, JOINT_STATE, payloads)[0].values["position"], values)


@pytest.mark.parametrize("absent", IMU_VALUES)
def test_a_covariance_of_minus_one_marks_a_field_as_absent(absent, tmp_path):
    payload = serialised(IMU, **EXAMPLES[IMU][0], **{f"{absent}_covariance": [-1] + [0] * 8})
    expected = IMU_VALUES | {absent: [NAN] * len(IMU_VALUES[absent])}
    np.testing.assert_equal(topic_of(tmp_path, IMU, [payload])[0].values, {f: [row] for f, row in expected.items()})


def test_malformed_messages_are_counted_and_cost_no_other(tmp_path):
    good = serialised(JOINT_STATE, header=header(START), name=["a", "b"], position=[1, 2])
    bad = [
        b"",
        good[:-1],
        b"\0\x07" + good[2:],
        good[:20] + b"\xff" * 4 + good[24:],
        serialised(JOINT_STATE, name=["a", "b"], position=[1]),
        serialised(JOINT_STATE, name=["a", "a"], position=[1, 2]),
    ]
    topic, losses = topic_of(tmp_path, JOINT_STATE, [*bad, good, *bad])
    assert losses == [f"/a: 12 messages gave no values, being not well formed as {JOINT_STATE}."]
    assert (topic.layout.tolist(), topic.stamps.tolist()) == ([-1] * 6 + [0] + [-1] * 6, [0] * 6 + [START] + [0] * 6)
    np.testing.assert_equal(topic.values["position"], [[NAN] * 2] * 6 + [[1, 2]] + [[NAN] * 2] * 6)


@settings(max_examples=200)
@given(st.sampled_from(list(KINDS)[:10]), st.sampled_from(WIRES), st.integers(0, 80), st.binary(max_size=4))
def test_a_harmed_message_never_changes_its_neighbours(message_type, wire, at, new):
    fields, values = EXAMPLES[message_type]
    good = serialised(message_type, wire, **fields)
    payloads = [good[:at] + new + good[at + len(new) :], good, good[: min(at, len(good) - 1)], good]
    bounds = np.cumsum([0, *map(len, payloads)])
    _, layouts, pieces = BulkDecoder(message_type, wire == "ros1")(b"".join(payloads), bounds[:-1], bounds[1:], True)
    assert layouts[2] == -1
    for row in (1, 3):
        [piece] = [piece for piece in pieces if row in piece.rows]
        np.testing.assert_equal({f: each[piece.rows == row][0] for f, each in piece.fields.items()}, values)


def test_layouts_past_the_limit_are_a_loss(tmp_path):
    kind = "std_msgs/msg/Float32MultiArray"
    _, [loss] = topic_of(tmp_path, kind, [serialised(kind, data=[0] * size) for size in range(MAX_LAYOUTS + 2)])
    assert loss.startswith("/a: 2 messages gave no values")
    assert "limit of 1024 layouts" in loss


def test_one_very_wide_message_does_not_fill_the_memory(tmp_path):
    kind = "std_msgs/msg/Float32MultiArray"
    with pytest.raises(InputError, match="1001 rows of 100000 values would be nearly all padding"):
        topic_of(tmp_path, kind, [serialised(kind, data=[1])] * 1000 + [serialised(kind, data=[0] * 100_000)])


@pytest.mark.parametrize("kind", ["mcap zstd", "db3", "db3 zstd messages", "ros1"])
def test_chosen_rows_are_those_of_the_whole_topic(kind, tmp_path):
    original = run_for(kind)
    path = FILES[kind](tmp_path / "bag", [original[n] for n in np.random.default_rng(1).permutation(len(original))])
    rows, known = np.array([0, 3, 4, 39]), read_bag(path)
    assert [(topic.values, topic.payloads) for topic in known.topics.values()] == [({}, [])] * 3
    for index in (known, None):
        topics = read_bag(path, {"/joint_states": rows, "/mode": [2], "/absent": None}, index).topics
        np.testing.assert_equal(topics["/joint_states"].values["velocity"], noise(40)[rows, 3:6])
        assert [topics["/mode"].deserialise(each).data for each in topics["/mode"].payloads] == ["step 20."]
        assert topics["/imu"].values == {}


@pytest.mark.parametrize("rows", [[40], [-1], [2, 1], [1, 1]])
def test_rows_that_a_topic_cannot_give_are_refused(rows, tmp_path):
    with pytest.raises(InputError, match="/imu has 40 messages"):
        read_bag(write_mcap(tmp_path / "a", run()), {"/imu": rows})


@pytest.mark.parametrize("later", [slice(10, None), slice(50)])
def test_a_bag_that_changed_since_it_was_indexed_is_refused(later, tmp_path):
    known = read_bag(write_mcap(tmp_path / "a", run()))
    with pytest.raises(InputError, match="changed while it was read"):
        read_bag(write_mcap(tmp_path / "a", run()[later]), {"/imu": None}, known)


@pytest.mark.parametrize("encoding", ["ros2msg", "unknown", ""])
def test_standard_types_need_no_definition(encoding, tmp_path):
    assert_is_run(read_all(write_mcap(tmp_path / "a", run(), schemas=dict.fromkeys(TYPES.values(), (encoding, "")))))


def test_the_first_releases_names_of_types_are_read(tmp_path):
    types = {name: kind.replace("/msg/", "/") for name, kind in TYPES.items()}
    assert_is_run(read_all(write_db3(tmp_path / "a", run(), types)))


FOOT = "legs/msg/Foot"
FOOT_IDL = f"{'=' * 80}\nIDL: {FOOT}\nmodule legs {{ module msg {{ struct Foot {{ string side; float load; }}; }}; }};"


def foot_topic(folder, schema):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("string side\nfloat32 load", FOOT))
    messages = [Stored("/foot", 1, bytes(store.serialize_cdr(store.types[FOOT]("left", 2.5), FOOT)))]
    return read_all(write_mcap(folder / "a", messages, {"/foot": FOOT}, schemas={FOOT: schema})).topics["/foot"]


@pytest.mark.parametrize(
    "schema", [("ros2msg", "string side\nfloat32 load"), ("ros2idl", FOOT_IDL)], ids=["msg", "idl"]
)
def test_a_custom_type_is_decoded_from_the_bags_definition(schema, tmp_path):
    topic = foot_topic(tmp_path, schema)
    foot = topic.deserialise(topic.payloads[0])
    assert (foot.side, foot.load) == ("left", 2.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "has no definition of"), ("?!", "definition of legs/msg/Foot cannot be read"), ("int64[9] a", "is not a")],
)
def test_a_custom_type_without_a_true_definition_is_refused_only_when_it_is_decoded(text, cause, tmp_path):
    topic = foot_topic(tmp_path, ("ros2msg", text))
    with pytest.raises(InputError, match=f"^/foot: .*{cause}"):
        topic.deserialise(topic.payloads[0])
