"""Our decoders and encoders against rclpy's own."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thrust_rl_ros.messages import decode, encode
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.messages.step_record import StepEncoder

pytest.importorskip("rclpy")

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Quaternion, Twist, TwistStamped, Vector3
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message, serialize_message
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu, JointState, Joy
from std_msgs.msg import Float64MultiArray, Header, MultiArrayDimension, MultiArrayLayout, String

from thrust_rl_ros.ros.topics import definition_of

TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
TIMES = st.builds(Time, sec=st.integers(-(2**31), 2**31 - 1), nanosec=st.integers(0, 10**9 - 1))
HEADERS = st.builds(Header, stamp=TIMES, frame_id=TEXT)
VECTORS = st.builds(Vector3, x=st.floats(), y=st.floats(), z=st.floats())
TWISTS = st.builds(Twist, linear=VECTORS, angular=VECTORS)
COVARIANCES = st.lists(st.floats(), min_size=9, max_size=9)
IMUS = st.builds(
    Imu,
    header=HEADERS,
    orientation=st.builds(Quaternion, x=st.floats(), y=st.floats(), z=st.floats(), w=st.floats()),
    orientation_covariance=COVARIANCES,
    angular_velocity=VECTORS,
    angular_velocity_covariance=COVARIANCES,
    linear_acceleration=VECTORS,
    linear_acceleration_covariance=COVARIANCES,
)
same = np.testing.assert_array_equal


@st.composite
def joint_states(draw, names=TEXT):
    chosen = draw(st.lists(names, unique=True, max_size=6))
    arrays = st.just([]) | st.lists(st.floats(), min_size=len(chosen), max_size=len(chosen))
    return JointState(
        header=draw(HEADERS), name=chosen, position=draw(arrays), velocity=draw(arrays), effort=draw(arrays)
    )


def nanoseconds(time):
    return time.sec * 10**9 + time.nanosec


def xyz(vector):
    return [vector.x, vector.y, vector.z]


@given(st.lists(joint_states() | joint_states(st.sampled_from("abc")), min_size=1, max_size=5), st.binary(max_size=7))
def test_joint_states_decode_as_in_rclpy_while_their_layout_changes(messages, spare_bytes):
    decoder = decode.JointStateDecoder()
    for message in messages * 2:
        data = serialize_message(message)
        theirs, ours = deserialize_message(data, JointState), decoder(data + spare_bytes)
        assert (ours.stamp, list(ours.names)) == (nanoseconds(theirs.header.stamp), list(theirs.name))
        for field in ("position", "velocity", "effort"):
            same(getattr(ours, field), getattr(theirs, field))


def test_names_that_only_change_places_are_noticed():
    decoder = decode.JointStateDecoder()
    for names in (["FL", "FR"], ["FR", "FL"], ["FL", "FR"]):
        assert list(decoder(serialize_message(JointState(name=names, position=[1.0, 2.0]))).names) == names


@given(st.lists(IMUS, min_size=1, max_size=3))
def test_imus_decode_as_in_rclpy(messages):
    decoder = decode.ImuDecoder()
    for data in map(serialize_message, messages):
        theirs, (stamp, values) = deserialize_message(data, Imu), decoder(data)
        assert stamp == nanoseconds(theirs.header.stamp)
        same(values[:5], [*xyz(theirs.orientation), theirs.orientation.w, theirs.orientation_covariance[0]])
        same(values[5:9], [*xyz(theirs.angular_velocity), theirs.angular_velocity_covariance[0]])
        same(values[9:], [*xyz(theirs.linear_acceleration), theirs.linear_acceleration_covariance[0]])


@given(HEADERS, TEXT, TWISTS)
def test_odometry_and_twists_decode_as_in_rclpy(header, child, twist):
    odometry = Odometry(header=header, child_frame_id=child)
    odometry.twist.twist = twist
    planar = [twist.linear.x, twist.linear.y, twist.angular.z]
    for decoder, message, expected_stamp, expected in (
        (decode.OdometryDecoder(), odometry, nanoseconds(header.stamp), xyz(twist.linear)),
        (decode.TwistStampedDecoder(), TwistStamped(header=header, twist=twist), nanoseconds(header.stamp), planar),
        (decode.TwistDecoder(), twist, 0, planar),
    ):
        stamp, values = decoder(serialize_message(message))
        assert stamp == expected_stamp
        same(values, expected)


@given(HEADERS, st.lists(st.floats(width=32), max_size=5), st.lists(st.integers(-(2**31), 2**31 - 1), max_size=5))
def test_joy_decodes_as_in_rclpy(header, axes, buttons):
    assert list(decode.JoyDecoder()(serialize_message(Joy(header=header, axes=axes, buttons=buttons)))[1]) == buttons


@given(st.lists(TEXT, max_size=3), st.lists(st.floats(), max_size=5), TEXT)
def test_arrays_and_strings_cross_to_and_from_rclpy(labels, values, text):
    layout = MultiArrayLayout(dim=[MultiArrayDimension(label=label, size=3) for label in labels])
    same(decode.ArrayDecoder()(serialize_message(Float64MultiArray(layout=layout, data=values))), values)
    same(deserialize_message(encode.ArrayEncoder(len(values))(values), Float64MultiArray).data, values)
    assert deserialize_message(encode.encode_string(text), String).data == text


@pytest.mark.parametrize(
    "name",
    [
        "sensor_msgs/msg/Joy",
        "nav_msgs/msg/Odometry",
        "diagnostic_msgs/msg/DiagnosticArray",
        "rcl_interfaces/msg/ParameterDescriptor",
        "rcl_interfaces/msg/ParameterValue",
    ],
)
def test_the_definitions_for_a_bag_have_the_fields_of_the_standard_ones(name):
    standard, ours = get_typestore(Stores.ROS2_KILTED).fielddefs, get_types_from_msg(definition_of(name), name)
    assert name in ours
    assert {key: fields for key, (_, fields) in ours.items()} == {key: standard[key][1] for key in ours}


@given(st.lists(st.tuples(st.integers(0, 3), TEXT, TEXT, st.dictionaries(TEXT, TEXT, max_size=3)), max_size=3), TEXT)
def test_rclpy_reads_the_diagnostics_that_we_write(statuses, host):
    array = deserialize_message(encode.encode_diagnostics(5, host, statuses), DiagnosticArray)
    assert (array.header.stamp.nanosec, {each.hardware_id for each in array.status} <= {host}) == (5, True)
    assert statuses == [
        (ord(each.level), each.name, each.message, {pair.key: pair.value for pair in each.values})
        for each in array.status
    ]


def test_big_endian_messages_decode_as_in_rclpy():
    data = b"\0\0\0\0" + struct.pack(">iII4sII4sIdII", 7, 9, 1, b"", 1, 4, b"hip", 1, 0.25, 0, 0)
    theirs, ours = deserialize_message(data, JointState), decode.JointStateDecoder()(data)
    assert (ours.stamp, ours.names, list(ours.position)) == (7 * 10**9 + 9, ("hip",), [0.25])
    assert list(theirs.position) == [0.25]


def test_a_message_cut_off_anywhere_is_refused_even_when_its_layout_is_known():
    data = encode.JointStateEncoder(["hip", "knee"])(0, [1, 2], [3, 4], [5, 6])
    imu = encode.ImuEncoder("imu")(0, [0, 0, 0, 1], [0, 0, 0], [0, 0, 0])
    for decoder, whole in ((decode.JointStateDecoder(), data), (decode.ImuDecoder(), imu)):
        decoder(whole)
        for length in range(len(whole)):
            with pytest.raises(MalformedMessageError):
                decoder(whole[:length])


@given(joint_states(), st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_a_refusal_or_what_a_fresh_decoder_gives(message, changes):
    data, seasoned = bytearray(serialize_message(message)), decode.JointStateDecoder()
    seasoned(bytes(data))
    for place, value in changes:
        data[place % len(data)] = value

    def outcome(decoder):
        try:
            sample = decoder(bytes(data))
        except MalformedMessageError as error:
            return str(error)
        return sample.stamp, sample.names, [array.tobytes() for array in sample[2:]]

    assert outcome(seasoned) == outcome(decode.JointStateDecoder())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (serialize_message(JointState(name=["a", "b"], position=[1.0])), "2 names but 1 values in 'position'"),
        (serialize_message(JointState(name=["a", "a"])), "names a joint twice"),
        (b"\0\1\0\0" + struct.pack("<iII4sI", 0, 0, 1, b"", 2**32 - 1), "ends inside 'name'"),
        (b"\0\7\0\0" + bytes(40), "not plain CDR"),
        (b"\0\1" + bytes(2**20), "longer than the limit"),
    ],
    ids=["lengths", "twice", "count", "xcdr2", "huge"],
)
def test_what_is_wrong_with_a_message_is_named(data, message):
    with pytest.raises(MalformedMessageError, match=message):
        decode.JointStateDecoder()(data)


@given(st.lists(TEXT, max_size=5), TIMES, st.booleans())
def test_rclpy_reads_the_joint_states_that_we_write(names, time, with_effort):
    position, velocity, effort = np.arange(3.0 * len(names)).reshape(3, -1).tolist()
    effort = effort if with_effort else []
    data = encode.JointStateEncoder(names, with_effort)(nanoseconds(time), position, velocity, effort)
    expected = JointState(header=Header(stamp=time), name=names, position=position, velocity=velocity, effort=effort)
    assert deserialize_message(data, JointState) == expected


@given(TEXT, TEXT, TIMES)
def test_rclpy_reads_the_sensors_and_clock_that_we_write(frame, child, time):
    stamp, header = nanoseconds(time), Header(stamp=time, frame_id=frame)
    imu = deserialize_message(encode.ImuEncoder(frame)(stamp, [1, 2, 3, 4], [5, 6, 7], [8, 9, 10]), Imu)
    assert imu.header == header
    assert [*xyz(imu.orientation), imu.orientation.w, *xyz(imu.angular_velocity), *xyz(imu.linear_acceleration)] == [
        *range(1, 11)
    ]
    data = encode.OdometryEncoder(frame, child)(stamp, [1, 2, 3], [4, 5, 6, 7], [8, 9, 10], [11, 12, 13])
    odometry = deserialize_message(data, Odometry)
    pose, twist = odometry.pose.pose, odometry.twist.twist
    assert (odometry.header, odometry.child_frame_id) == (header, child)
    assert [*xyz(pose.position), *xyz(pose.orientation), pose.orientation.w] == [*range(1, 8)]
    assert [*xyz(twist.linear), *xyz(twist.angular)] == [*range(8, 14)]
    assert deserialize_message(encode.encode_clock(stamp), Clock).clock == time


def test_the_step_record_of_version_1_names_its_fields_and_keeps_nanoseconds():
    encoder = StepEncoder("abc", {"joint_states": 2, "imu/data": 1}, command_size=3, frame_size=2, action_size=1)
    stamps = np.array([1_800_000_000_000_000_001, 5_000_000_002, 6_000_000_003, 0])
    record = deserialize_message(
        encoder(7, 1, stamps, (0.5, 0, 1), np.array([10, 11]), np.array([12])), Float64MultiArray
    )
    assert [(field.label, field.size) for field in record.layout.dim] == [
        ("format=thrust_rl_ros.step.v1", 0),
        ("policy=abc", 0),
        ("index", 1),
        ("commanded", 1),
        ("log_probability", 1),
        ("time", 2),
        ("stamp:joint_states", 4),
        ("stamp:imu/data", 2),
        ("command", 3),
        ("frame", 2),
        ("action", 1),
    ]
    same(record.data, [7, 1, np.nan, 1_800_000_000, 1, 5, 2, 6, 3, 0, 0, 0.5, 0, 1, 10, 11, 12])
