"""Which samples the policy steps on, with the time passed in."""

import math
import random
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.policies import JOINTS, echo, limited, linear
from support.rigs import Rig, joy, small_policy, twist
from thrust_rl_ros import write_policy
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.status import Level

# The made-up readings here count the samples, or never change.
UNGUARDED = {"start_mode": "run", "guards_off": "frozen, action, tilt, imu"}


def running(folder, *more_terms, simulated=False, changes=None, **settings):
    return Rig(small_policy(folder, *more_terms, **changes or {}), simulated, **UNGUARDED | settings)


def frames(rig):
    return np.array([step["frame"] for step in rig.steps])


@pytest.mark.parametrize("imu_first", [True, False])
@pytest.mark.parametrize("rate", [50, 50.02, 60, 333, 500])
def test_it_steps_at_the_policys_rate_on_whole_samples_at_any_sensor_rate(tmp_path, rate, imu_first):
    rig, jitter = running(tmp_path), random.Random(1)
    for count in range(round(10 * rate)):
        for later, send in enumerate([rig.imu, rig.joints] if imu_first else [rig.joints, rig.imu]):
            rig.wait_until(rig.now + 1e-4 if later else 1 + (count + jitter.uniform(0, 0.1)) / rate)
            send((count, 0, 0))
    seen, times = frames(rig), rig.times("~/step")
    assert len(seen) == pytest.approx(500, abs=2)
    assert np.ptp(times - 0.02 * np.arange(len(times))) < 1.15 / rate
    assert list(seen[:, 0]) == list(seen[:, 3])
    assert len(set(seen[:, 0])) == len(seen)
    timing = rig.status("Timing").values
    assert (timing["missed_deadlines"], timing["rate_hz"]) == (0, pytest.approx(50, abs=0.1))


@pytest.mark.parametrize(("topic", "message"), [("cmd_vel", twist(0.5)), ("joy", joy(9))], ids=["cmd_vel", "joy"])
def test_only_a_sensors_message_brings_a_step(tmp_path, topic, message):
    rig, sampled_at = running(tmp_path, gamepad=topic == "joy"), []
    for count in range(1000):
        rig.wait_until(1 + 0.002002 * count)
        sampled_at.append(rig.now)
        rig.imu()
        rig.joints()
        rig.now += 0.001
        rig.give(topic, message)
    assert len(rig.steps) > 90
    assert set(rig.times("~/step")) <= set(sampled_at)


def test_samples_that_come_in_bursts_do_not_halve_the_rate(tmp_path):
    rig = running(tmp_path)
    rig.run(0.1)
    for _ in range(200):
        rig.wait_until(rig.now + 0.0199)
        rig.run(1e-4, rate=1e5)
    assert len(rig.steps) == pytest.approx(205, abs=2)


def test_a_slow_sensor_does_not_hold_the_policy_back(tmp_path):
    rig, encode = running(tmp_path, "linear_velocity"), OdometryEncoder("odom", "base")
    for _ in range(20):
        rig.give("odom", encode(0, 0, 0, (0.5, 0, 0), 0))
        rig.run(0.08)
    assert np.diff(rig.times("~/step")) == pytest.approx(0.02, abs=1e-6)
    assert frames(rig)[-1, 12] == 0.5


def test_a_short_stall_is_counted_and_followed_by_no_burst(tmp_path):
    rig = running(tmp_path)
    rig.run(1)
    rig.wait_until(rig.now + 0.07)
    rig.run(0.93)
    times, status = rig.times("~/step"), rig.status("Timing")
    assert (status.level, status.values["missed_deadlines"], rig.status("Timing").level) == (Level.WARN, 3, Level.OK)
    assert np.diff(times).min() > 0.0099
    assert (times[-1] - times[0]) / 0.02 == pytest.approx(len(times) - 1 + 3)


def test_joints_are_matched_by_name_among_others_and_across_publishers(tmp_path):
    rig = running(tmp_path)
    for count in range(200):
        rig.wait_until(1 + 0.002 * count)
        rig.imu()
        for position, names in (([9, 3 * count, count], ["tail", "ankle", "hip"]), (9, ["arm"]), (2 * count, ["knee"])):
            rig.now += 1e-5
            rig.joints(position, names=names)
    seen = frames(rig)
    assert len(seen) == 20
    assert seen[:, :3] == pytest.approx(seen[:, :1] * [1, 2, 3])


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"imu": False}, "Input imu data", "term 'projected_gravity' has no source"),
        ({"joints": False}, "Input joint_states", "no valid message yet"),
        ({"names": ["hip", "Knee", "ankle"]}, "Input joint_states", "missing joint knee; it has Knee"),
        ({"position": [0, math.nan, 0]}, "Input joint_states", "the position of knee is absent or not finite"),
        ({"gyro": [math.inf, 0, 0]}, "Input imu data", "its angular_velocity is not finite"),
        ({"orientation": [0, 0, 0, 0]}, "Input imu data", "it has no orientation"),
    ],
)
def test_it_sends_nothing_until_every_input_is_fit_and_says_why(tmp_path, fields, status, message):
    rig = running(tmp_path)
    rig.run(0.5, **fields)
    assert not rig.sent["joint_commands"]
    assert (rig.status(status).level, rig.status("Safety").level) == (Level.ERROR, Level.WARN)
    assert message in rig.status(status).message
    assert message in rig.status("Safety").message
    rig.run(0.5)
    assert len(rig.steps) == pytest.approx(25, abs=1)
    assert [name for name, each in rig.statuses().items() if each.level] == ["Limits"]


def test_an_imu_that_marks_its_orientation_as_absent_is_not_believed(tmp_path):
    rig, data = running(tmp_path), bytearray(ImuEncoder("imu")(0, (0, 0, 0, 1), 0, 0))
    struct.pack_into("<d", data, len(data) - 33 * 8, -1.0)
    rig.give("imu/data", bytes(data))
    rig.run(0.05, imu=False)
    assert not rig.steps
    assert "it has no orientation" in rig.status("Input imu data").message


def test_a_value_that_neither_the_policy_nor_a_command_needs_may_be_absent(tmp_path):
    wheel = {"kp": [20, 20, 0], "action": {"mode": ["position", "position", "velocity"]}}
    rig = running(tmp_path, changes=wheel | {"first_term": {"term": "joint_position", "scale": [1, 1, 0]}})
    rig.run(0.1, position=[1, 2, math.nan], velocity=math.nan)
    assert list(frames(rig)[-1, :3]) == [1, 2, 0]
    assert np.isfinite(rig.rows("joint_commands")).all()


def test_a_command_that_is_absent_stale_or_not_finite_is_zero(tmp_path):
    rig, seen = running(tmp_path), []
    for seconds, vx in ((0.1, None), (0.4, 0.5), (0.2, None), (0.1, 0.25), (0.1, math.nan)):
        if vx is not None:
            rig.give("cmd_vel", twist(vx))
        rig.run(seconds)
        seen.append(frames(rig)[-1, 9])
    assert (seen, len(rig.steps)) == ([0, 0.5, 0, 0.25, 0], 45)
    assert "not finite" in rig.status("Input cmd_vel").message


def test_a_malformed_message_is_dropped_and_named(tmp_path):
    rig = running(tmp_path)
    rig.run(0.1)
    rig.give("imu/data", ImuEncoder("imu")(0, 1, 1, 1)[:50])
    rig.run(0.1)
    status = rig.status("Input imu data")
    assert (status.level, status.values["malformed"], len(rig.steps)) == (Level.WARN, 1, 10)
    assert "malformed message: it ends inside" in status.message
    assert rig.status("Input imu data").level == Level.OK


def test_the_imus_mounting_is_undone(tmp_path):
    roll, pitch, yaw = 3.0, -0.4, 1.2
    mounting = Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_matrix()
    body = rotation.from_roll_pitch_yaw(0.2, 0.3, -2.0)
    sensed = rotation.multiply(body, rotation.from_roll_pitch_yaw(roll, pitch, yaw))
    assert Rotation.from_quat(sensed).as_matrix() == pytest.approx(Rotation.from_quat(body).as_matrix() @ mounting)
    rig = running(tmp_path, imu_roll=roll, imu_pitch=pitch, imu_yaw=yaw, guards_off="")
    rig.run(0.1, gyro=mounting.T @ [1, 2, 3], orientation=sensed)
    assert frames(rig)[-1, 3:9] == pytest.approx([1, 2, 3, *Rotation.from_quat(body).inv().apply([0, 0, -1])], abs=1e-6)


def test_a_sample_may_overtake_its_clock_message(tmp_path):
    rig, order = running(tmp_path, simulated=True), random.Random(0)
    rig.clock_offset = -rig.now
    rig.imu()
    assert "/clock: no time yet" in rig.status("Safety").message
    for count in range(2, 102):
        rig.now += 0.02
        rig.clock_offset = 0.02 * (count - order.randint(0, 1)) - rig.now
        rig.imu(stamp=count * 20_000_000)
        rig.joints(stamp=count * 20_000_000)
    assert (rig.mode, len(rig.steps)) == ("run", pytest.approx(100, abs=1))


def test_sensor_age_comes_from_stamps_when_they_are_of_use(tmp_path):
    rig = running(tmp_path)
    for count in range(100):
        rig.now = 1 + 0.002 * count
        rig.imu(stamp=round((rig.now - 0.007) * 1e9))
        rig.joints(stamp=round((rig.now - 0.003) * 1e9))
    assert rig.status("Timing").values["sensor_age_p50_ms"] == pytest.approx(7)
    rig.now = 100.2
    rig.imu(stamp=5)
    rig.now = 100.201
    rig.joints(stamp=5)
    assert rig.supervisor.sync.sensor_age(round(100.201e9)) == pytest.approx(0.001)


def test_step_times_are_reported_as_percentiles_of_recent_steps(tmp_path):
    rig = running(tmp_path)
    for duration in [9.0] * 100 + [count / 1000 for count in range(1, 501)]:
        rig.supervisor.timing.note_step(1.0, duration, 0.0, 0, 0)
    values = rig.status("Timing").values
    assert [values[f"step_time_{figure}_ms"] for figure in ("p50", "p99", "max")] == pytest.approx([250, 495, 500])


def test_a_slow_joint_that_is_not_driven_does_not_hold_the_policy_back(tmp_path):
    write_policy(linear(np.eye(3, 2)), limited(action={"joints": ["knee", "ankle"]}), tmp_path / "p")
    rig = Rig(tmp_path / "p", **UNGUARDED)
    for _ in range(40):
        rig.joints(names=["hip"])
        rig.run(0.05, names=["knee", "ankle"])
    assert (len(rig.steps), rig.status("Timing").values["missed_deadlines"]) == (100, 0)


def test_any_stamp_that_arrives_can_be_repeated_in_a_command(tmp_path):
    write_policy(echo(3), limited(), tmp_path / "p")
    rig, message = Rig(tmp_path / "p", **UNGUARDED), bytearray(JointStateEncoder(JOINTS)(0, 0, 0, 0))
    struct.pack_into("<iI", message, 4, 2**31 - 1, 2**32 - 1)
    for rig.now in (1.0, 1.002):
        rig.give("joint_states", bytes(message))
    assert struct.unpack_from("<iI", rig.sent["joint_commands"][0][1], 4) == (2**31 - 1, 10**9 - 1)
