"""Which sample each step of another controller's log gets, whatever the clocks and the recorder do."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.policies import JOINTS
from support.rigs import twist
from support.robot_logs import (
    ANKLE,
    CMD_VEL,
    GYRO,
    HIP,
    KNEE,
    MS,
    WALL,
    RobotLog,
    aligned,
    controlled,
    episode_lengths,
)
from thrust_rl_ros.messages.encode import ArrayEncoder

DECIDED = 0.005 + 0.02 * np.arange(50)


def ages(part, column):
    """In ms, of the samples of the whole steps. The action is the time at which it was decided."""
    return np.round(1e3 * (part.taken[:, 0] - part.frames[:, column]), 2)[part.is_whole]


def assert_is_exact(part, steps=50):
    assert episode_lengths(part) == [steps - 1]
    assert {age for column in (HIP, KNEE, ANKLE, GYRO) for age in ages(part, column)} == {0}


def test_a_step_has_the_newest_samples_and_the_command_that_answered_them(tmp_path):
    part, alignment = aligned(controlled().write(tmp_path / "bag.mcap"))
    assert_is_exact(part)
    np.testing.assert_allclose(part.taken[:, 0], DECIDED)
    assert list(ages(part, CMD_VEL)[:6]) == [0, 20, 40, 10, 30, 0]
    assert (alignment.source, alignment.notes) == ("commands", [])


@pytest.mark.parametrize("has_stamps", [True, False])
def test_what_was_received_just_after_a_command_is_the_future_even_at_the_same_time(tmp_path, has_stamps):
    def command(log, time):
        log.joints("/joint_commands", WALL + time, has_stamps * (WALL + time), time / 1e9)
        log.add("/cmd_vel", WALL + time, twist(time / 1e9))

    log = controlled(command=command)
    log.messages = [each for each in log.messages if each[0] != "/cmd_vel" or (each[1] - WALL) % (20 * MS) == 5 * MS]
    part, _ = aligned(log.write(tmp_path / "bag.mcap"))
    assert list(ages(part, CMD_VEL)[1:5]) == [20] * 4


def test_joints_are_found_by_name_in_any_order_and_among_others(tmp_path):
    generator, offsets = np.random.default_rng(0), {"hip": 0, "knee": 10, "ankle": 20, "neck": 30}

    def shuffled(topic):
        def send(log, time):
            names = [str(name) for name in generator.permutation(list(offsets))]
            log.joints(topic, WALL + time, WALL + time, [time / 1e9 + offsets[name] for name in names], names=names)

        return send

    log = controlled(joints=shuffled("/joint_states"), command=shuffled("/joint_commands"))
    part, _ = aligned(log.write(tmp_path / "bag.mcap"))
    expected = DECIDED[:, None] + [0, 10, 20]
    np.testing.assert_allclose([part.frames[:, :3], part.taken], [expected, expected], rtol=1e-6)


def test_joints_of_several_publishers_each_have_their_own_age_and_gaps(tmp_path):
    def joints(log, time):
        log.joints("/joint_states", WALL + time, WALL + time, time / 1e9, names=JOINTS[:2])
        if time % (20 * MS) == 0 and not 400 * MS < time < 700 * MS:
            log.joints("/joint_states", WALL + time, WALL + time, time / 1e9, names=JOINTS[2:])

    def command(log, time):
        log.joints("/joint_commands", WALL + time, WALL + time, time / 1e9, names=JOINTS[:1])
        log.joints("/joint_commands", WALL + time + MS, WALL + time + MS, time / 1e9, names=JOINTS[1:])

    part, _ = aligned(controlled(joints=joints, command=command).write(tmp_path / "bag.mcap"))
    assert (set(ages(part, KNEE)), set(ages(part, ANKLE))) == ({0}, {5, 25, 45, 65, 85})
    np.testing.assert_allclose(part.taken, np.tile(DECIDED[:, None], 3))
    assert episode_lengths(part) == [23, 14]


@pytest.mark.parametrize("unstamped", [["imu"], ["joints"], ["command"], ["imu", "joints", "command"]], ids="+".join)
def test_zero_stamps_give_way_to_receive_times_and_a_note_says_so(tmp_path, unstamped):
    turn = {"cmd_vel": 0, "imu": 0, "joints": 0, "command": 50_000}
    log = controlled(
        stamp=lambda topic, time: 0 if topic in unstamped else WALL + time + turn[topic],
        received=lambda topic, time: WALL + time + turn[topic],
    )
    part, alignment = aligned(log.write(tmp_path / "bag.mcap"))
    assert_is_exact(part)
    assert sum("has no stamps that advance" in note for note in alignment.notes) == len(unstamped)


@pytest.mark.parametrize("slowness", [0.2, 1.01, 3])
def test_simulation_time_from_zero_sets_the_pace_and_dates_commands_without_a_header(tmp_path, slowness):
    def received(topic, time):
        return WALL + round(slowness * time)

    def command(log, time):
        log.add("/arm_position_controller/commands", received("", time) + 1000, ArrayEncoder(3)(time / 1e9))

    log = controlled(stamp=lambda topic, time: time - 5 * MS, received=received, command=command)
    part, alignment = aligned(log.write(tmp_path / "bag.mcap"), position_joints=JOINTS)
    assert (set(ages(part, HIP)[1:]), set(ages(part, GYRO)[1:]), alignment.notes) == ({0}, {0}, [])
    assert episode_lengths(part) == [49]


@pytest.mark.parametrize(
    "order", [("imu", "joints", "command"), ("joints", "command", "imu"), ("command", "joints", "imu")], ids=str
)
def test_bursts_at_the_recorder_change_nothing(tmp_path, order):
    def received(topic, time):
        return WALL + -(-time // (40 * MS)) * 40 * MS + (1000 * order.index(topic) if topic in order else 0)

    assert_is_exact(aligned(controlled(received=received).write(tmp_path / "bag.mcap"))[0])


def test_a_sensor_on_another_clock_is_dated_by_arrival(tmp_path):
    log = controlled(stamp=lambda topic, time: time + (7 * 10**9 if topic == "imu" else WALL))
    part, alignment = aligned(log.write(tmp_path / "bag.mcap"))
    assert_is_exact(part)
    assert alignment.notes == ["/imu/data is stamped by another clock, so it is dated by when it was received."]


@pytest.mark.parametrize("jump", [200, 500])
def test_a_jump_back_of_simulation_time_ends_the_episode_and_mixes_no_runs(tmp_path, jump):
    log = controlled(stamp=lambda topic, time: time - jump * MS * (time > 510 * MS))
    part, alignment = aligned(log.write(tmp_path / "bag.mcap"))
    assert episode_lengths(part) == [25, 23]
    assert set(ages(part, HIP)) == set(ages(part, GYRO)) == {0}
    assert "jump back 1 times" in alignment.notes[0]


def test_stamps_that_jump_about_give_way_to_receive_times(tmp_path):
    log = controlled(stamp=lambda topic, time: time + WALL * (topic != "joints" or time % (10 * MS) == 0))
    part, alignment = aligned(log.write(tmp_path / "bag.mcap"))
    assert_is_exact(part)
    assert "jump about" in alignment.notes[0]


def test_a_sensor_clock_that_steps_back_near_the_end_tells_no_future(tmp_path):
    log = controlled(10, stamp=lambda topic, time: WALL + time - 300 * MS * (topic == "imu" and time > 9400 * MS))
    part, _ = aligned(log.write(tmp_path / "bag.mcap"))
    assert ages(part, GYRO).min() == 0
    assert episode_lengths(part)[0] >= 450


def test_a_command_gets_the_joint_state_that_its_sender_had_and_not_one_still_on_its_way(tmp_path):
    log = controlled(
        stamp=lambda topic, time: WALL + time + 1000 * (topic == "command"),
        received=lambda topic, time: WALL + time + 12 * MS * (topic == "joints") + 1000 * (topic == "command"),
    )
    part, _ = aligned(log.write(tmp_path / "bag.mcap"))
    assert set(ages(part, HIP)) == {15}


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**31),
    joint_clock=st.sampled_from([None, 0, WALL]),
    imu_offset=st.sampled_from([None, 0, -30, 30, -90, -400, 5000]),
    imu_drift=st.sampled_from([0, -0.002, 0.002, -0.1]),
    command_offset=st.sampled_from([None, 0, -30, 30, 5000]),
    jitter=st.sampled_from([0, 1, 4]),
    loss=st.sampled_from([0, 0.2]),
)
@example(seed=0, joint_clock=WALL, imu_offset=0, imu_drift=-0.02, command_offset=0, jitter=0, loss=0)
def test_no_step_has_a_sample_from_after_its_command(
    tmp_path_factory, seed, joint_clock, imu_offset, imu_drift, command_offset, jitter, loss
):
    """Offsets are in ms from the joints' clock, and None is no stamp. Each topic has a phase of its own."""
    generator, log, start = np.random.default_rng(seed), RobotLog(), joint_clock or 0

    def sent(rate, lost=loss, late=jitter):
        times = np.arange(generator.integers(1, 10**9 // rate), 3 * 10**9, 10**9 // rate)
        times = times[generator.random(len(times)) >= lost]
        delays = generator.integers(0, late * MS + 1, len(times))
        return zip(times.tolist(), np.maximum.accumulate(WALL + times + delays).tolist(), strict=True)

    for time, received in sent(200):
        log.joints("/joint_states", received, 0 if joint_clock is None else start + time, time / 1e9)
    for time, received in sent(170):
        stamp = 0 if imu_offset is None else start + time + imu_offset * MS + round(imu_drift * time)
        log.imu(received, stamp, time / 1e9)
    for time, received in sent(20):
        log.add("/cmd_vel", received, twist(time / 1e9))
    for time, received in sent(50, lost=0, late=0):
        stamp = 0 if command_offset is None else start + time + command_offset * MS
        log.joints("/joint_commands", received, stamp, time / 1e9)
    part, _ = aligned(log.write(tmp_path_factory.mktemp("bag") / "bag.mcap"))
    assert part.leads_on.sum() > 75
    # Only the order of arrival is exact. Two clocks are compared through arrivals, so no better than their jitter.
    blur = 0 if command_offset is None else jitter
    assert min(ages(part, HIP).min(), ages(part, CMD_VEL).min()) >= -blur
    # A clock that is behind by under 5 ms cannot be told from a delay, nor its drift within a second from jitter.
    if imu_offset is not None:
        blur = jitter + (5 + 1e3 * abs(imu_drift) if 0 < abs(imu_drift) < 0.1 else 0)
    assert ages(part, GYRO).min() >= -blur
