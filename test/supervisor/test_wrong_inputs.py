"""Sensors and peers that are sound in themselves, and wrong for the robot."""

import math
import random
from collections import deque

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.rigs import Rig, SimRig, small_policy, wobble
from thrust_rl_ros.sim.robot import Noise
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError

NOISE = Noise(0.005, 0.25, 0.01, 0.05)
HEALTHY = {"position": wobble(0.2), "gyro": wobble([0.01, 0, 0])}


def refusal(rig):
    rig.supervisor.ask("clear")
    with pytest.raises(InputError) as caught:
        rig.supervisor.ask("run")
    return str(caught.value)


def stamps(of_time):
    return lambda time: round(of_time(time) * 1e9)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(
    ("lag", "within", "message"),
    [
        (lambda since: 2, 0.03, "have fallen behind"),
        (lambda since: since, 0.13, "stand still"),
        (lambda since: min(since / 10, 0.15), 0.8, "have fallen behind"),
        (lambda since: 0.07, 0.3, "have fallen behind"),
    ],
    ids=["two seconds", "standing still", "a growing backlog", "a short backlog that lasts"],
)
def test_stamps_that_fall_behind_stop_the_robot_and_keep_it_from_starting(tmp_path, offset, lag, within, message):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.run(3, **HEALTHY, stamp=stamps(lambda time: time + offset))
    began = rig.now
    late = stamps(lambda time: round(time - lag(time - began), 6) + offset)
    rig.run(within, **HEALTHY, stamp=late)
    assert (rig.supervisor.fault.guard, message in rig.supervisor.fault.message) == ("lag", True)
    rig.run(3, **HEALTHY, stamp=late)
    # On a clock of the driver's own, stamps that go back are a new offset, which a clear accepts.
    if offset and lag(0):
        rig.supervisor.ask("clear")
    else:
        assert message in refusal(rig)
        rig.run(0.1, **HEALTHY, stamp=stamps(lambda time: time + offset))
    rig.supervisor.ask("run")


@pytest.mark.parametrize(
    "stamp",
    [
        lambda _: 0,
        lambda time: time - 0.9,
        lambda time: 0.9995 * time + 50,
        lambda time: time + 9 * (time > 20),
        lambda time: time + (20 < time < 20.015),
    ],
    ids=["zero", "offset", "drifting", "set forward", "one from the future"],
)
def test_another_clock_and_jitter_are_no_lag(tmp_path, stamp):
    rig, jitter = Rig(small_policy(tmp_path), start_mode="run"), random.Random(0)
    rig.run(200, rate=50, **HEALTHY, stamp=stamps(lambda time: stamp(time) and stamp(time) - jitter.uniform(0, 0.04)))
    assert rig.mode == "run"


@pytest.mark.parametrize("step", [-0.8, 3600])
def test_stamps_may_follow_a_step_of_the_systems_clock(tmp_path, step):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    for rig.clock_offset in (0, step):
        rig.run(1, **HEALTHY, stamp=stamps(lambda time: time + rig.clock_offset))
    assert rig.mode == "run"


def test_a_driver_that_starts_again_may_count_from_anywhere(tmp_path):
    rig = Rig(small_policy(tmp_path))
    rig.run(1, **HEALTHY, stamp=stamps(lambda time: time + 500))
    rig.run(2, joints=False, imu=False)
    rig.run(0.2, **HEALTHY, stamp=stamps(lambda time: time - 3))
    rig.supervisor.ask("run")


def test_each_publisher_of_joints_has_its_own_clock(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    for knee_lag, mode in ((0, "run"), (0.2, "damping")):

        def knee(lag=knee_lag):
            rig.joints(rig.now / 99, names=["knee"], stamp=round((rig.now + 70 - lag) * 1e9))

        rig.run(1, **HEALTHY, names=["hip", "ankle"], stamp=stamps(lambda time: time), each=knee)
        assert rig.mode == mode


@pytest.mark.parametrize("rate", [5, 500])
def test_two_publishers_that_disagree_about_a_joint_refuse_a_start(tmp_path, rate):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.supervisor.guards.rivals.joint_publishers = 2
    for _ in range(rate):
        rig.run(1 / rate, **HEALTHY)
        rig.joints(0.6, names=["knee"])
    assert ("two publishers disagree about knee" in refusal(rig), rig.sent["joint_commands"]) == (True, [])
    rig.run(2.1, **HEALTHY)
    assert rig.modes == ["passive"]
    rig.supervisor.ask("run")


def test_two_publishers_that_agree_may_drive_a_brisk_walk():
    rig = SimRig(noise=NOISE, start_mode="run")
    rig.supervisor.guards.rivals.joint_publishers = 2
    rig.alter = lambda readings: rig.joints(readings["position"], readings["velocity"], rig.robot.robot.joint_names)
    rig.run(4, (1, 0, 1))
    assert rig.modes == ["passive", "run"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.negative, "the gyro disagrees"),
        (lambda gyro: gyro * [-1, 1, 1], "about x"),
        (lambda gyro: gyro[[1, 0, 2]], "the gyro disagrees"),
        (np.degrees, "as one in degrees would"),
        (np.radians, "the gyro disagrees"),
    ],
    ids=["reversed", "one axis reversed", "axes swapped", "degrees", "converted twice"],
)
def test_a_wrong_gyro_stops_the_robot_before_it_falls_and_keeps_it_from_starting(change, message):
    rig = SimRig(noise=NOISE, start_mode="run")
    rig.alter = lambda readings: readings.update(gyro=change(readings["gyro"]))
    while rig.mode != "damping" and rig.now < 5:
        rig.run(0.05, (0.5, 0, 0.5))
    assert (rig.supervisor.fault.guard, rig.robot.fell) == ("imu", False)
    rig.run(3)
    assert message in refusal(rig)


def test_a_late_orientation_and_a_compass_are_no_wrong_gyro():
    rig, recent = SimRig(noise=NOISE, start_mode="run"), deque(maxlen=10)

    def filtered(readings):
        recent.append(readings["orientation"])
        heading = 0.3 * math.floor(rig.now) + 0.9 * min(rig.now, 2)
        readings["orientation"] = rotation.multiply(rotation.from_roll_pitch_yaw(0, 0, heading), recent[0])

    rig.alter = filtered
    for command in ((0, 0, 0), (1, 0, 0), (0, 0.5, 1), (0, 0, -0.5)):
        rig.run(2, command)
    assert rig.modes == ["passive", "run"]


def test_an_orientation_without_a_heading_is_no_wrong_gyro():
    def tilt_alone(readings):
        _, pitch, roll = Rotation.from_quat(readings["orientation"]).as_euler("ZYX")
        readings["orientation"] = rotation.from_roll_pitch_yaw(roll, pitch, 0)

    rig = SimRig(start_mode="run")
    rig.alter = tilt_alone
    rig.run(4, (0.5, 0, 1))
    assert rig.modes == ["passive", "run"]


@pytest.mark.parametrize("heading", [0, 1.5, 2.6])
def test_a_quaternion_as_w_x_y_z_is_named_at_any_heading(heading):
    rig = SimRig(noise=NOISE, start_mode="run")
    turn = rotation.from_roll_pitch_yaw(0, 0, heading)
    rig.alter = lambda readings: readings.update(
        orientation=np.roll(rotation.multiply(turn, readings["orientation"]), 1)
    )
    rig.run(0.1)
    assert ("its quaternion is in the order w, x, y, z" in refusal(rig), rig.robot.is_held) == (True, True)


@pytest.mark.parametrize(("keyframe", "request_"), [("lie", "run"), ("home", "stand")])
@pytest.mark.parametrize("yaw", [0.8, -1.57, 3.0])
def test_an_imu_that_is_turned_in_yaw_is_found_while_the_robot_stands_up(yaw, keyframe, request_):
    def turn(readings):
        mounting = rotation.from_roll_pitch_yaw(0, 0, yaw)
        readings["orientation"] = rotation.multiply(readings["orientation"], mounting)
        readings |= {
            name: rotation.rotate(rotation.inverse(mounting), readings[name]) for name in ("gyro", "acceleration")
        }

    wrong, corrected = (SimRig(noise=NOISE, keyframe=keyframe, start_mode=request_, imu_yaw=each) for each in (0, yaw))
    for rig in (wrong, corrected):
        rig.alter = turn
        rig.run(2.6)
    assert (wrong.supervisor.fault.guard, wrong.steps, corrected.mode) == ("imu", [], request_)
    advised = float(refusal(wrong).partition("Add ")[2].split()[0])
    assert abs(math.remainder(advised - yaw, math.tau)) < 0.2


def test_a_slope_is_no_turned_imu():
    rig = SimRig(noise=NOISE, keyframe="lie", start_mode="run")
    slope = rotation.from_roll_pitch_yaw(0.15, -0.1, 2)
    rig.alter = lambda readings: readings.update(orientation=rotation.multiply(slope, readings["orientation"]))
    rig.run(2.6)
    assert rig.mode == "run"
