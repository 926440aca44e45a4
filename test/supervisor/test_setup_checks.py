"""A wrong set-up is named, and a right one is left alone."""

import math
import subprocess
import sys

import numpy as np
import pytest

from support import MODELS, TEST_FOLDER
from support.published import WALKERS, Case
from support.rigs import DRIVERS, LEGS, WALK, Rig, SimRig, small_policy, twist
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.messages.encode import OdometryEncoder
from thrust_rl_ros.utils import rotation

pytest.importorskip("mujoco")

from thrust_rl_ros.sim.robot import Noise

NOISE = Noise(joint_position=0.01, joint_velocity=0.5, orientation=0.02, angular_velocity=0.1)
COMMANDS = [(0, 0, 0), (0.5, 0, 0), (1, 0, 0), (0.5, 0, 0), (0, 0.4, 0), (0, 0, -1), (-0.5, 0, 0), (0, 0, 0)]


def assert_unchanged(rig, policy):
    """Once it is blended in, each command is the policy's own, to the last bit."""
    spec, table = Controller.load(policy, "cpu").spec, Controller.load(policy, "cpu").spec.action.table
    for step, command in list(zip(rig.steps, rig.rows("joint_commands"), strict=True))[6:]:
        if table:
            assert command[2].tolist() == [10 * table[step["action"].argmax()][0], 0]
        else:
            assert command.tolist() == [list(0.25 * step["action"] + spec.default_position), [0] * 12, [0] * 12]


@pytest.mark.parametrize(("noise", "delay"), [(None, 0.002), (NOISE, 0.02)])
def test_the_quadruped_passes_unchanged_and_without_a_complaint(noise, delay):
    rig = SimRig(noise=noise, delay=delay, start_mode="run")
    for command in COMMANDS:
        rig.run(1.2, command)
        assert rig.complaints() == {}
    assert_unchanged(rig, WALK)


@pytest.mark.parametrize("delay", [0, 0.01])
def test_getting_up_standing_and_lying_down_bring_no_complaint(delay):
    rig = SimRig(keyframe="lie", delay=delay, start_mode="run")
    for second in range(12):
        rig.run(1)
        assert rig.complaints() == {}
        if second == 5:
            rig.supervisor.ask("lie")
    assert rig.mode == "passive"


def test_the_cart_passes_unchanged_and_without_a_complaint():
    rig = SimRig(MODELS / "cart_pole_balance.onnx", MODELS / "cart_pole.xml", start_mode="run")
    rig.run(5)
    assert (rig.complaints(), abs(rig.robot.read_joints()[0][1]) < 0.1) == ({}, True)
    assert_unchanged(rig, MODELS / "cart_pole_balance.onnx")


@pytest.mark.parametrize("name", WALKERS)
def test_a_published_walkers_trace_passes_unchanged_and_without_a_complaint(tmp_path, name):
    case, path = Case(name), tmp_path / "policy.onnx"
    trace, names = case.trace, list(case.trace["joint_names"])
    torques = dict(zip(case.facts["joint_names"], case.facts["torque_limit"], strict=True))
    # Without a check, an open command would be kept moderate.
    changes = [f"limits.torque={torques}", *["command_limits=[-2,2]"] * name.startswith(("mjlab", "rl_sar"))]
    import_policy(case.folder / "upstream", path, case.robot, changes=changes)
    rig, alone, expected = Rig(path), Controller.load(path, "cpu"), []
    order = [names.index(joint) for joint in rig.names]
    assert np.isfinite(rig.supervisor.switcher.joint_limits.torque).all()
    for count, row in enumerate([0, 0, *range(200)]):
        if count == 2:
            rig.supervisor.ask("run")
        rig.wait_until(1 + 0.02 * count)
        state = RobotState(trace["joint_pos"][row, order], trace["joint_vel"][row, order])
        state.orientation, state.angular_velocity = trace["imu_quat_xyzw"][row], trace["gyro"][row]
        state.linear_velocity = trace["base_lin_vel"][row]
        rig.give("cmd_vel", twist(*trace["command"][row]))
        rig.give("odom", OdometryEncoder("", "")(0, trace["base_pos"][row], 0, state.linear_velocity, 0))
        rig.imu(state.angular_velocity, state.orientation)
        rig.joints(state.joint_position, state.joint_velocity)
        if count >= 2:
            targets = alone.step(state, trace["command"][row])
            expected.append([targets.position, targets.velocity, targets.effort])
        if count % 50 == 1:
            complaints = {key: status.message for key, status in rig.statuses().items() if status.level}
            assert (list(complaints), "unknown limits" in complaints["Limits"]) == (["Limits"], True)
    assert rig.rows("joint_commands")[6:].tolist() == np.array(expected)[6:].tolist()
    np.testing.assert_allclose(rig.rows("joint_commands")[6:, 0], trace["target_pos"][6:, order], atol=1e-4)


@pytest.mark.parametrize("keyframe", ["home", "lie"])
def test_a_swapped_thigh_and_calf_are_named_before_anything_moves(keyframe):
    rig = SimRig(keyframe=keyframe)
    rig.run(0.1)
    assert rig.complaints() == {}
    rig.alter = lambda readings: readings.update(position=readings["position"][[*range(7), 8, 7, 9, 10, 11]])
    rig.run(0.1)
    complaints = rig.complaints()
    assert complaints["Observation"] == (
        "term 'joint_position' is far outside its training range at rear_left_thigh, rear_left_calf; "
        "rear_left_thigh and rear_left_calf look swapped"
    )
    assert "cannot start: joint rear_left_thigh, rear_left_calf is beyond" in complaints["Safety"]


def test_an_upside_down_imu_is_named_before_anything_moves():
    rig = SimRig(start_mode="run")

    def turn_over(readings):
        readings["orientation"] = rotation.multiply(readings["orientation"], (1, 0, 0, 0))
        readings["acceleration"] = readings["acceleration"] * [1, -1, -1]

    rig.alter = turn_over
    rig.run(0.1)
    complaints = rig.complaints()
    assert complaints["Observation"] == "term 'projected_gravity' is far outside its training range at z"
    assert ("IMU is upside down" in complaints["Safety"], rig.robot.is_held) == (True, True)


@pytest.mark.parametrize("noise", [None, Noise(0.01, 0.5, 0.02, 0.01)])
def test_a_gyro_in_degrees_is_named_on_standing_up_or_walking(noise):
    for settings in ({"start_mode": "stand", "keyframe": "lie"}, {"start_mode": "run"}):
        rig = SimRig(noise=noise, **settings)
        rig.alter = lambda readings: readings.update(gyro=np.degrees(readings["gyro"]))
        rig.run(2.5, (0.5, 0, 0))
        assert "as one in degrees would" in rig.complaints()["Gyro"]


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([1, 1, 1], "no disagreement"),
        ([1, -1, 1], "about y."),
        ([1, 1, 0], "about z."),
        ([57.3] * 3, "degrees"),
    ],
)
def test_turning_a_passive_robot_by_hand_checks_its_gyro_and_the_finding_stands_at_rest(tmp_path, factors, message):
    rig, axis = Rig(small_policy(tmp_path)), np.array([0.3, 1, 1]) / math.sqrt(2.09)
    rig.run(
        2,
        orientation=lambda time: [*(axis * math.sin(0.3 * math.sin(5 * time))), math.cos(0.3 * math.sin(5 * time))],
        gyro=lambda time: axis * 3 * math.cos(5 * time) * factors,
    )
    rig.run(2)
    assert message in rig.status("Gyro").message


def test_a_motor_without_power_is_named_before_the_policy_takes_over():
    rig = SimRig(start_mode="run", keyframe="lie", driver=DRIVERS["takes gains"])
    rig.robot.robot.torque_limits[LEGS.index("front_right_calf")] = 0
    rig.run(3)
    assert ("joint front_right_calf has not reached the stand pose" in rig.complaints()["Safety"], rig.steps) == (
        True,
        [],
    )


@pytest.mark.parametrize(
    ("hertz", "size", "chatters"), [(25, 0.2, True), (12, 0.3, True), (3, 1, False), (25, 0.05, False)]
)
def test_chatter_is_a_large_and_fast_swing_of_the_action(tmp_path, hertz, size, chatters):
    rig = Rig(small_policy(tmp_path, limits={"torque": 40}), start_mode="run", guards_off="frozen")
    rig.run(2, position=lambda time: [0, size * math.cos(math.tau * hertz * (time - 1.004)), 0])
    assert rig.status("Chatter").message.startswith("the action of joint knee chatters" if chatters else "none")


def test_nothing_is_imported_once_the_supervisor_exists():
    """An import takes several control periods, and numpy makes some of its own on first use."""
    script = """
import sys
from support.rigs import SimRig
rig = SimRig(start_mode="run", exploration_std=0.1)
before = set(sys.modules)
rig.run(1), rig.statuses(), rig.supervisor.switcher.state_records()
rig.alter = lambda readings: readings.update(position=readings["position"][::-1], gyro=readings["gyro"] * 57)
rig.run(1), rig.statuses()
print(sorted(rig.complaints()), set(sys.modules) - before)
"""
    finished = subprocess.run(
        [sys.executable, "-c", script], cwd=TEST_FOLDER, capture_output=True, text=True, timeout=60
    )
    assert finished.stdout == "['Gyro', 'Observation', 'Safety'] set()\n", finished.stderr


@pytest.mark.parametrize(("torque", "chatters"), [(24, True), (240, False)])
def test_the_same_buzz_harms_a_small_motor_and_not_a_large_one(tmp_path, torque, chatters):
    rig = Rig(small_policy(tmp_path, kp=25, limits={"torque": torque}), start_mode="run", guards_off="frozen")
    rig.run(2, position=lambda time: [0, 0.06 * math.cos(math.tau * 25 * (time - 1.004)), 0])
    assert ("chatters" in rig.status("Chatter").message) == chatters
