"""Another controller's commands as a policy's actions, and the ends of its episodes."""

import numpy as np
import pytest

from support.bag_files import header, serialised, xyzw
from support.policies import JOINTS
from support.robot_logs import CMD_VEL, GYRO, MS, WALL, aligned, controlled, episode_lengths, tables
from thrust_rl_ros import Signal, Term
from thrust_rl_ros.contract.terms import registry
from thrust_rl_ros.messages.encode import ArrayEncoder, encode_string
from thrust_rl_ros.utils.errors import InputError

DECIDED = 0.005 + 0.02 * np.arange(50)
RANGE = {"term": "smoothed_range"}


@pytest.fixture
def bag(tmp_path):
    return tmp_path / "bag.mcap"


def sending(topic, values):
    return lambda log, time: log.add(topic, WALL + time, ArrayEncoder(len(values(0)))(values(time / 1e9)))


@pytest.mark.parametrize(
    ("interface", "changes", "expected"),
    [
        ("position", {"action": {"scale": 0.5}, "default_position": 1}, lambda sent: 2 * (sent - 1)),
        ("position", {"action": {"mode": "relative_position"}}, lambda sent: sent - DECIDED[:, None]),
        ("velocity", {"action": {"mode": "velocity", "scale": 4}, "kp": 0}, lambda sent: sent / 4),
        ("effort", {"action": {"mode": "effort", "scale": 10}, "kp": 0, "kd": 0}, lambda sent: sent / 10),
        ("effort", {}, lambda sent: sent / 20 + DECIDED[:, None]),
    ],
)
def test_a_forward_controllers_array_gives_the_action_that_would_command_the_same(bag, interface, changes, expected):
    log = controlled(command=sending(f"/forward_{interface}_controller/commands", lambda time: [3, 2, time]))
    part, _ = aligned(log.write(bag), tables(**changes), **{f"{interface}_joints": JOINTS[::-1]})
    np.testing.assert_allclose(part.taken, expected(np.column_stack([DECIDED, [2] * 50, [3] * 50])), atol=1e-12)


def test_other_gains_give_the_action_of_the_same_torque_from_the_first_command_on(bag):
    log = controlled(command=lambda log, time: log.joints("/joint_commands", WALL + time + MS, WALL + time, 2))
    log.joints("/joint_gains", WALL + 5 * MS + 1000, WALL + 5 * MS, 40, 0.5)
    part, _ = aligned(log.write(bag))
    np.testing.assert_allclose(20 * (part.taken[:, 0] - DECIDED), 40 * (2 - DECIDED))


def test_a_command_becomes_the_nearest_row_of_a_table_and_a_note_counts_those_that_are_none(bag):
    efforts = [-10, 0, 10, 8, 0]
    log = controlled(command=sending("/effort_commands", lambda time: [efforts[int(time * 50) % 5]]))
    action = {"joints": ["knee"], "mode": "effort", "scale": 10, "table": [[-1], [0], [1]]}
    part, alignment = aligned(log.write(bag), tables(action=action, kp=0, kd=0), effort_joints=["knee"])
    assert list(part.taken[:, 0]) == [0, 1, 2, 2, 1] * 10
    assert alignment.notes == ["10 of 50 commands are no row of the action table, and count as the nearest."]


def test_a_log_of_commands_has_no_probabilities(bag):
    part, _ = aligned(controlled().write(bag))
    assert np.isnan([part.behaviour.log_probabilities, part.behaviour.spread]).all()
    np.testing.assert_array_equal(part.behaviour.intended, part.taken)


@pytest.mark.parametrize(
    ("sent_hz", "decided_hz"), [(500, 500), (500, 50), (100, 100), (60, 60), (42, 42), (36, 36), (30, 30), (25, 25)]
)
def test_steps_have_the_policys_period_whatever_the_controllers(bag, sent_hz, decided_hz):
    log = controlled(2).without("/joint_commands")
    for count in range(round(1.9 * sent_hz)):
        time = WALL + 5 * MS + count * 10**9 // sent_hz
        log.joints("/joint_commands", time, time, 0.005 + count * decided_hz // sent_hz / decided_hz)
    part, _ = aligned(log.write(bag))
    assert len(episode_lengths(part)) == 1
    np.testing.assert_allclose(np.diff(part.times), 20 * MS, atol=2)
    command_ages = (part.times - WALL) / 1e9 - part.taken[:, 0]
    assert (
        -1e-6
        < command_ages.min()
        <= command_ages.max()
        < (1 / decided_hz if decided_hz < 50 or sent_hz == 60 else 1e-6)
    )


@pytest.mark.parametrize(
    ("topic", "lengths"), [("/imu/data", [24, 19]), ("/joint_states", [24, 19]), ("/joint_commands", [19, 19])]
)
def test_a_gap_ends_an_episode_and_is_no_failure(bag, topic, lengths):
    part, _ = aligned(controlled().without(topic, WALL + 403 * MS, WALL + 603 * MS).write(bag))
    assert episode_lengths(part) == lengths
    assert not part.fails.any()


def test_after_a_gap_no_step_counts_until_its_history_and_last_action_are_known(bag):
    controlled().without("/joint_commands", WALL + 403 * MS, WALL + 603 * MS).write(bag)
    assert episode_lengths(aligned(bag, tables({"term": "joint_velocity", "history_length": 3}))[0]) == [17, 17]
    part, _ = aligned(bag, tables({"term": "last_action", "history_length": 3}))
    assert episode_lengths(part) == [16, 16]
    np.testing.assert_allclose(part.frames[21:, -3:], part.taken[20:-1], rtol=1e-6)


def test_an_old_cmd_vel_is_zero_as_it_is_on_the_robot(bag):
    controlled().without("/cmd_vel", WALL + 10 * MS).write(bag)
    assert np.count_nonzero(aligned(bag, cmd_vel_timeout=0.25)[0].frames[:, CMD_VEL]) == 13
    assert np.count_nonzero(aligned(bag, cmd_vel_timeout=0)[0].frames[:, CMD_VEL]) == 50


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_values_that_are_not_finite_cost_only_their_own_steps(bag, value):
    def spoilt(time, at):
        return value if time == at * MS else time / 1e9

    log = controlled(
        imu=lambda log, time: log.imu(WALL + time, WALL + time, spoilt(time, 205)),
        command=lambda log, time: log.joints("/joint_commands", WALL + time, WALL + time, spoilt(time, 605)),
    )
    part, _ = aligned(log.write(bag), tables("last_action"))
    assert episode_lengths(part) == [8, 19, 17]
    assert np.isfinite(part.frames).all()


@pytest.mark.parametrize("pause", [20, 60, 300])
def test_commands_of_another_mode_are_left_out_however_short_it_is(bag, pause):
    log = controlled(2, command=lambda log, time: log.joints("/joint_commands", WALL + time, WALL + time, 1))
    for time, mode in ((5, "run"), (405, "stand"), (405 + pause, "run")):
        log.add("/policy/mode", WALL + time * MS + 1000, encode_string(mode))
    assert episode_lengths(aligned(log.write(bag))[0]) == [19, 79 - pause // 20]


@pytest.mark.parametrize(("guard", "failures"), [("tilt", [20]), ("stale", []), ("stop", [])])
def test_a_fault_ends_an_episode_and_is_a_failure_only_if_the_policy_is_to_blame(bag, guard, failures):
    log = controlled().without("/joint_commands", WALL + 410 * MS, WALL + 800 * MS)
    log.fault(WALL + 412 * MS, guard)
    part, _ = aligned(log.write(bag))
    assert list(np.flatnonzero(part.fails)) == failures
    assert episode_lengths(part) == [20 + len(failures), 9]
    if failures:
        assert part.frames[21, GYRO] == pytest.approx(0.425)


def test_the_imus_mounting_comes_from_the_bag_unless_it_is_given(bag):
    log = controlled(imu=lambda log, time: log.imu(WALL + time, WALL + time, (1, 0, 0)))
    log.write(bag, facts={"imu_yaw": str(np.pi / 2)})
    np.testing.assert_allclose(aligned(bag)[0].frames[0, 3:6], (0, 1, 0), atol=1e-7)
    np.testing.assert_allclose(aligned(bag, imu_yaw=0)[0].frames[0, 3:6], (1, 0, 0))


def test_an_orientation_that_stands_still_beside_a_turning_gyro_is_noted(bag):
    controlled(imu=lambda log, time: log.imu(WALL + time, WALL + time, 1, (0, 0, 0, 1))).write(bag)
    [note] = aligned(bag)[1].notes
    assert "orientation never changes" in note


def test_topics_are_found_in_a_namespace_and_never_guessed_among_several(bag):
    log = controlled()
    log.types["/camera"] = log.types["/imu/data"]
    log.add("/camera", WALL, log.messages[1][2])
    renamed = {"/joint_states": "/dog/joint_states", "/imu/data": "/dog/imu", "/joint_commands": "/dog/joint_targets"}
    log.write(bag, renamed)
    with pytest.raises(
        InputError, match=r"several topics may be the imu: /camera, /dog/imu\. Choose one with imu_topic"
    ):
        aligned(bag)
    assert episode_lengths(aligned(bag, imu_topic="imu")[0]) == [49]
    with pytest.raises(InputError, match=r"imu_topic is '/imu', and .* The bag has .*/dog/imu \(Imu\)"):
        aligned(bag, imu_topic="/imu")


def test_one_message_names_all_that_is_missing_and_what_was_found(bag):
    controlled().without("/imu/data").without("/cmd_vel").without("/joint_commands").write(bag)
    scan = {"term": "extra", "params": {"key": "scan", "size": 2, "topic": "scan"}}
    with pytest.raises(InputError) as error:
        aligned(bag, tables("linear_velocity", scan, joint_names=["hip", "knee", "toe"]))
    expected = [
        "imu_topic",
        "odom_topic",
        "cmd_vel_topic",
        "joint_commands_topic",
        "the topic of term 'extra' is 'scan'",
    ]
    expected += ["has no joint toe. It has hip, knee, ankle", "The bag has /joint_states (JointState)."]
    assert [part for part in expected if part not in str(error.value)] == []


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"command": sending("/position_commands", lambda time: [1, 2, 3])}, "3 values and no names.*position_joints"),
        (
            {"imu": lambda log, time: log.imu(WALL + time, WALL + time, np.nan)},
            "needs angular_velocity, which is absent",
        ),
        (
            {"joints": lambda log, time: log.joints("/joint_states", WALL + time, WALL + time, [0, np.nan, 0])},
            "needs joint_position of knee",
        ),
        (
            {"command": lambda log, time: log.joints("/joint_commands", WALL + time, WALL + time, 0, names=["hip"])},
            "none of its 50 commands has a target for each of hip, knee, ankle",
        ),
        (
            {"command": lambda log, time: log.joints("/joint_commands", WALL + time, WALL + time, 0, names=["arm"])},
            "no commands for hip, knee, ankle, only for arm",
        ),
        ({"seconds": 0.005}, "of its 1 steps, no two follow each other"),
    ],
)
def test_a_log_that_gives_no_step_says_why(bag, parts, message):
    with pytest.raises(InputError, match=message):
        aligned(controlled(**parts).write(bag))


def test_a_node_that_never_ran_says_so(bag):
    log = controlled()
    log.add("/policy/mode", WALL, encode_string("stand"))
    with pytest.raises(InputError, match="never was in the mode `run`"):
        aligned(log.write(bag))


def reading(monkeypatch, message_type, decode, size=1):
    """Returns tables whose frame ends in a signal on /own."""

    class Own(Term):
        def __init__(self, spec):
            self.size, self.signals = size, {"own": Signal(size, "own", message_type, decode)}

        def compute(self, inputs, memory):
            return inputs["own"]

    monkeypatch.setitem(registry.TERMS, "own", Own)
    return tables("own")


def with_topic(topic, message_type, fields):
    log = controlled()
    log.types[topic] = message_type
    log.messages[:0] = [(topic, WALL + time, fields(time)) for time in range(5 * MS, 10**9, 20 * MS)]
    return log


@pytest.mark.parametrize(
    ("message_type", "fields", "decode"),
    [
        ("std_msgs/msg/Float64", lambda t: {"data": t}, lambda message: message.data),
        ("std_msgs/msg/Float32MultiArray", lambda t: {"data": [t]}, lambda message: message.data),
        ("geometry_msgs/msg/Pose", lambda t: {"position": xyzw([t])}, lambda message: [message.position.x]),
        ("sensor_msgs/msg/Range", lambda t: {"range": t}, lambda message: [message.range]),
        (
            "geometry_msgs/msg/PoseStamped",
            lambda t: {"header": header(WALL + round(t * 1e9)), "pose": {"position": xyzw([t])}},
            lambda message: [message.pose.position.x],
        ),
    ],
)
def test_a_users_term_decodes_its_own_messages_of_any_type(bag, monkeypatch, message_type, fields, decode):
    log = with_topic("/own", message_type, lambda time: serialised(message_type, **fields(time / 1e9)))
    part, _ = aligned(log.write(bag), reading(monkeypatch, message_type, decode))
    np.testing.assert_allclose(part.frames[:, -1], DECIDED, rtol=1e-6)


def test_a_message_that_a_term_cannot_decode_is_a_gap_and_all_of_them_an_error(bag, monkeypatch):
    kind = "std_msgs/msg/Float32MultiArray"
    with_topic("/own", kind, lambda time: serialised(kind, data=[1] if time == 405 * MS else [1, 2])).write(bag)
    part, _ = aligned(bag, reading(monkeypatch, kind, lambda message: message.data, size=2))
    assert episode_lengths(part) == [18, 28]
    with pytest.raises(InputError, match=r"term 'own': could not decode /own: .*Check its `decode`"):
        aligned(bag, reading(monkeypatch, kind, lambda message: message.data, size=3))


@pytest.mark.usefixtures("users_package")
def test_a_terms_memory_starts_anew_after_a_gap(bag):
    kind = "sensor_msgs/msg/Range"
    log = with_topic("/front/range", kind, lambda time: serialised(kind, range=8))
    part, alignment = aligned(log.without("/imu/data", WALL + 203 * MS, WALL + 603 * MS).write(bag), tables(RANGE))
    assert list(part.frames[:3, -1]) == list(part.frames[30:33, -1]) == [4, 6, 7]
    assert "starts anew with each episode" in alignment.notes[0]
