"""The policy node's decisions, with the time passed in."""

import math
import random
import struct

import numpy as np
import pytest

from support.policies import JOINTS, contract, echo, linear
from support.users_terms import about_axis, matrix
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract import rotation
from thrust_rl_ros.control.health import Health, Level
from thrust_rl_ros.control.inputs import CommandInput, ImuInput, JointInput, OdometryInput
from thrust_rl_ros.control.loading import load_policy
from thrust_rl_ros.control.loop import ControlLoop
from thrust_rl_ros.messages.decode import TwistDecoder
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder

TERMS = ("joint_position", "angular_velocity", "projected_gravity", "command")


class Rig:
    """A loop whose frame is joint position (0:3), gyro (3:6), gravity (6:9), command (9:12) and any further term."""

    def __init__(self, folder, more_terms=(), mounting=(0, 0, 0), simulated=False, first_term=None):
        terms = [first_term or {"term": TERMS[0]}, *({"term": term} for term in (*TERMS[1:], *more_terms))]
        write_policy(linear(np.eye(3 * len(terms), 3)), contract(observation=terms, default_position=0), folder / "p")
        policy = load_policy(folder / "p", "cpu")
        tables = policy.runner.tables
        self.imu_input, self.command_input = ImuInput(tables, 0.1, mounting), CommandInput(TwistDecoder(), 0.5)
        others = [self.imu_input, *([OdometryInput(tables, 0.1)] if "linear_velocity" in more_terms else [])]
        self.loop = ControlLoop(policy.runner, JointInput(tables, 0.1), others, self.command_input, simulated)
        self.health = Health(self.loop, policy, {})
        self.times, self.frames, self.indices = [], [], []

    def send(self, source, data, clock):
        self.loop.receive(source, data, clock)
        if self.loop.step() is not None:
            self.health.note_step(1e-4, self.loop.sensor_age(round(clock * 1e9)))
            self.times.append(self.loop.now)
            self.frames.append(self.loop.runner.frame.copy())
            self.indices.append(self.loop.index)

    def joints(self, clock, position=(0, 0, 0), names=JOINTS, stamp=0):
        self.send(self.loop.joints, JointStateEncoder(names)(stamp, position, 0, 0), clock)

    def imu(self, clock, gyro=(0, 0, 0), orientation=(0, 0, 0, 1), stamp=0):
        self.send(self.imu_input, ImuEncoder("imu")(stamp, orientation, gyro, (0, 0, 0)), clock)

    def command(self, clock, vx):
        self.send(self.command_input, b"\0\1\0\0" + struct.pack("<6d", vx, 0, 0, 0, 0, 0), clock)

    def run(self, start, stop, joints=True, imu=True, **fields):
        for clock in np.arange(start, stop - 1e-9, 0.002):
            if imu:
                self.imu(clock, **{key: value for key, value in fields.items() if key in ("gyro", "orientation")})
            if joints:
                self.joints(clock, **{key: value for key, value in fields.items() if key in ("position", "names")})

    def status(self, name):
        return {status.name: status for status in self.health.report(active=True, dry_run=False)}[name]


@pytest.mark.parametrize("imu_first", [True, False])
@pytest.mark.parametrize("rate", [50, 50.02, 60, 333, 500])
def test_it_steps_at_the_policys_rate_on_whole_samples_at_any_sensor_rate(tmp_path, rate, imu_first):
    rig, jitter = Rig(tmp_path), random.Random(1)
    for count in range(round(20 * rate)):
        clock = 1 + (count + jitter.uniform(0, 0.1)) / rate
        messages = [(rig.imu, (count, 0, 0)), (rig.joints, (count, 0, 0))]
        for later, (send, values) in enumerate(messages if imu_first else messages[::-1]):
            send(clock + later * 1e-4, values)
    frames, lateness = np.array(rig.frames), np.array(rig.times) - 0.02 * np.arange(len(rig.times))
    assert len(frames) == pytest.approx(1000, abs=2)
    assert np.ptp(lateness) < 1.15 / rate
    assert list(frames[:, 0]) == list(frames[:, 3])
    assert len(set(frames[:, 0])) == len(frames)
    assert rig.loop.schedule.missed == 0
    assert rig.status("Timing").values["rate_hz"] == pytest.approx(50, abs=0.1)


def test_samples_that_come_in_bursts_do_not_halve_the_rate(tmp_path):
    rig = Rig(tmp_path)
    rig.run(1, 1.1)
    for burst in range(200):
        for count in range(10):
            rig.imu(1.115 + 0.02 * burst + 1e-5 * count)
            rig.joints(1.115 + 0.02 * burst + 1e-5 * count)
    assert len(rig.times) == pytest.approx(205, abs=2)


def test_a_slow_sensor_does_not_hold_the_policy_back(tmp_path):
    rig, encode = Rig(tmp_path, ["linear_velocity"]), OdometryEncoder("odom", "base")
    for tenth in range(20):
        rig.send(rig.loop.sensors[2], encode(0, 0, 0, (0.5, 0, 0), 0), 1 + 0.08 * tenth)
        rig.run(1 + 0.08 * tenth, 1.08 + 0.08 * tenth)
    assert np.diff(rig.times) == pytest.approx(0.02, abs=1e-6)
    assert rig.frames[-1][12] == 0.5


def test_a_stall_is_counted_and_followed_by_no_burst(tmp_path):
    rig = Rig(tmp_path)
    rig.run(1, 2)
    rig.run(2.07, 3)
    assert rig.loop.schedule.missed == 3
    assert np.diff(rig.times).min() > 0.0099
    assert (rig.times[-1] - rig.times[0]) / 0.02 == pytest.approx(len(rig.times) - 1 + 3)
    assert [rig.status("Timing").level for _ in range(2)] == [Level.WARN, Level.OK]


def test_joints_are_matched_by_name_among_others_and_across_publishers(tmp_path):
    rig = Rig(tmp_path)
    for count in range(200):
        clock = 1 + 0.002 * count
        rig.imu(clock)
        rig.joints(clock + 1e-5, [9, 3 * count, count], ["tail", "ankle", "hip"])
        rig.joints(clock + 2e-5, [9], ["gripper"])
        rig.joints(clock + 3e-5, [2 * count], ["knee"])
    frames = np.array(rig.frames)
    assert len(frames) == 20
    assert frames[:, :3] == pytest.approx(frames[:, :1] * [1, 2, 3])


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
    rig = Rig(tmp_path)
    rig.run(1, 1.5, **fields)
    assert not rig.times
    assert rig.status(status).level == Level.ERROR
    assert message in rig.status(status).message
    assert rig.status("Policy").message.startswith("sending nothing: waiting for")
    rig.run(1.5, 2)
    assert len(rig.times) == pytest.approx(25, abs=1)
    assert {status.level for status in rig.health.report(active=True, dry_run=False)} == {Level.OK}


def test_an_imu_that_marks_its_orientation_as_absent_is_not_believed(tmp_path):
    rig, data = Rig(tmp_path), bytearray(ImuEncoder("imu")(0, (0, 0, 0, 1), 0, 0))
    struct.pack_into("<d", data, len(data) - 33 * 8, -1.0)
    rig.send(rig.imu_input, bytes(data), 1.0)
    rig.run(1, 1.05, imu=False)
    assert not rig.times
    assert "it has no orientation" in rig.status("Input imu data").message


def test_a_value_that_the_policy_does_not_read_may_be_absent(tmp_path):
    rig = Rig(tmp_path, first_term={"term": "joint_position", "scale": [1, 1, 0]})
    rig.run(1, 1.1, position=[1, 2, math.nan])
    assert list(rig.frames[-1][:3]) == [1, 2, 0]


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"imu": False}, "Input imu data", "no valid message for over 0.1 s"),
        ({"names": ["hip", "ankle"], "position": [0, 0]}, "Input joint_states", "has joint knee"),
    ],
)
def test_a_sensor_that_stops_stops_the_policy_which_later_starts_afresh(tmp_path, fields, status, message):
    rig = Rig(tmp_path)
    rig.run(1, 2)
    rig.run(2, 3, **fields)
    assert rig.times[-1] < 2.1
    assert message in rig.status(status).message
    steps_before = len(rig.times)
    rig.run(3, 3.1)
    assert rig.indices[steps_before - 1 : steps_before + 2] == [steps_before - 1, 0, 1]


def test_a_command_that_is_absent_stale_or_not_finite_is_zero(tmp_path):
    rig, seen = Rig(tmp_path), []
    for start, stop, vx in ((1, 1.1, None), (1.1, 1.5, 0.5), (1.5, 1.7, None), (1.7, 1.8, 0.25), (1.8, 1.9, math.nan)):
        if vx is not None:
            rig.command(start, vx)
        rig.run(start, stop)
        seen.append(rig.frames[-1][9])
    assert seen == [0, 0.5, 0, 0.25, 0]
    assert len(rig.times) == 45
    assert "not finite" in rig.status("Input cmd_vel").message


def test_a_malformed_message_is_dropped_and_named(tmp_path):
    rig = Rig(tmp_path)
    rig.run(1, 1.1)
    rig.send(rig.imu_input, ImuEncoder("imu")(0, 1, 1, 1)[:50], 1.1)
    rig.run(1.1, 1.2)
    status = rig.status("Input imu data")
    assert (status.level, status.values["malformed"], len(rig.times)) == (Level.WARN, 1, 10)
    assert "malformed message: it ends inside" in status.message
    assert rig.status("Input imu data").level == Level.OK


def test_the_imus_mounting_is_undone(tmp_path):
    roll, pitch, yaw = 3.0, -0.4, 1.2
    mounting = about_axis("z", yaw) @ about_axis("y", pitch) @ about_axis("x", roll)
    body = rotation.from_roll_pitch_yaw(0.2, 0.3, -2.0)
    sensed = rotation.multiply(body, rotation.from_roll_pitch_yaw(roll, pitch, yaw))
    assert matrix(sensed) == pytest.approx(matrix(body) @ mounting)
    rig = Rig(tmp_path, mounting=(roll, pitch, yaw))
    rig.run(1, 1.1, gyro=mounting.T @ [1, 2, 3], orientation=sensed)
    assert rig.frames[-1][3:9] == pytest.approx([1, 2, 3, *(matrix(body).T @ [0, 0, -1])], abs=1e-6)


def test_simulated_time_survives_a_late_clock_and_a_jump_back(tmp_path):
    rig, order = Rig(tmp_path, simulated=True), random.Random(0)
    rig.run(0, 1e-3)
    assert rig.status("Policy").message == "sending nothing: waiting for /clock"
    for _ in range(2):
        for count in range(2, 102):
            clock = 0.02 * (count - order.randint(0, 1))
            rig.imu(clock, stamp=count * 20_000_000)
            rig.joints(clock, stamp=count * 20_000_000)
        assert rig.indices[-1] == pytest.approx(99, abs=1)
    assert rig.indices.count(0) == 2


def test_sensor_age_comes_from_stamps_when_they_are_of_use(tmp_path):
    rig = Rig(tmp_path)
    for count in range(100):
        clock = 100 + 0.002 * count
        rig.imu(clock, stamp=round((clock - 0.007) * 1e9))
        rig.joints(clock, stamp=round((clock - 0.003) * 1e9))
    assert rig.status("Timing").values["sensor_age_p50_ms"] == pytest.approx(7)
    rig.imu(100.2, stamp=5)
    rig.joints(100.201, stamp=5)
    assert rig.loop.sensor_age(round(100.201e9)) == pytest.approx(0.001)


def test_step_times_are_reported_as_percentiles_of_recent_steps(tmp_path):
    rig = Rig(tmp_path)
    rig.loop.tell_time(1.0)
    for duration in [9.0] * 100 + [count / 1000 for count in range(1, 501)]:
        rig.health.note_step(duration, 0.0)
    values = rig.status("Timing").values
    assert [values[f"step_time_{figure}_ms"] for figure in ("p50", "p99", "max")] == pytest.approx([250, 495, 500])


def bare_loop(folder, model, **changes):
    write_policy(model, contract(default_position=0, **changes), folder / "p")
    policy = load_policy(folder / "p", "cpu")
    return ControlLoop(policy.runner, JointInput(policy.runner.tables, 0.1)), policy


def test_a_network_that_fails_commands_nothing_and_is_reported(tmp_path):
    loop, policy = bare_loop(tmp_path, echo(3), observation=[{"term": "joint_position", "scale": 1e10}])
    for clock in (1.0, 1.002):
        loop.receive(loop.joints, JointStateEncoder(JOINTS)(0, 1e25, 0, 0), clock)
    assert loop.step() is None
    status = Health(loop, policy, {}).report(active=True, dry_run=False)[0]
    assert (status.level, "output is not finite" in status.message) == (Level.ERROR, True)


def steps_on(loop, clock, position=0, names=JOINTS):
    loop.receive(loop.joints, JointStateEncoder(names)(0, position, 0, 0), clock)
    return loop.step() is not None


def test_a_policy_whose_state_makes_it_fail_is_reset_and_the_failure_reported_once(tmp_path):
    observation = [{"term": "joint_position", "ages": [1]}]
    loop, policy = bare_loop(tmp_path, linear(1e10 * np.eye(3)), observation=observation)
    stepped = [steps_on(loop, 1 + count / 50, 1e25 * (count == 5)) for count in range(20)]
    assert (stepped[5:7], stepped[-1], loop.index < 10) == ([True, False], True, True)
    health = Health(loop, policy, {})
    assert [health.report(active=True, dry_run=False)[0].level for _ in range(2)] == [Level.ERROR, Level.OK]


def test_a_slow_joint_that_is_not_driven_does_not_hold_the_policy_back(tmp_path):
    loop, _ = bare_loop(tmp_path, linear(np.eye(3, 2)), action={"joints": ["knee", "ankle"]})
    steps = 0
    for count in range(1000):
        steps += steps_on(loop, 1 + count / 500, names=["knee", "ankle"])
        steps += count % 25 == 0 and steps_on(loop, 1 + count / 500, names=["hip"])
    assert (steps, loop.schedule.missed) == (100, 0)


def test_any_stamp_that_arrives_can_be_repeated_in_a_command(tmp_path):
    loop, _ = bare_loop(tmp_path, echo(3))
    encode = JointStateEncoder(JOINTS)
    message = bytearray(encode(0, 0, 0, 0))
    struct.pack_into("<iI", message, 4, 2**31 - 1, 2**32 - 1)
    loop.receive(loop.joints, bytes(message), 1.0)
    assert struct.unpack_from("<iI", encode(int(loop.joints.stamps[0]), 0, 0, 0), 4) == (2**31 - 1, 10**9 - 1)
