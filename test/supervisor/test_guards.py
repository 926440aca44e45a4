"""Each guard, and the limits on commands."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support.policies import JOINTS, contract, echo, limited
from support.rigs import Rig, small_policy, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.limits import JointLimits, torque_of
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.status import Level
from thrust_rl_ros.utils.validation import validate

LIMITS = {"position": [-1, 1], "velocity": 10, "torque": 8, "target_rate": 5, "action": 1.05, "tilt": 0.5}
HEALTHY = {"position": wobble(0.2), "gyro": wobble([0.1, 0, 0])}


def running(folder, simulated=False, changes=None, **settings):
    policy = small_policy(folder, **{"limits": LIMITS, "damping_kd": 2} | (changes or {}))
    rig = Rig(policy, simulated, start_mode="run", **settings)
    rig.run(0.5, **HEALTHY)
    assert rig.mode == "run"
    return rig


def stopped_at(rig):
    assert rig.rows("joint_gains")[-1].tolist() == [[0] * 3, [2] * 3]
    return rig.sent["~/mode"][-1][0]


@pytest.mark.parametrize(
    ("fields", "after", "guard", "message"),
    [
        ({"imu": False}, 0.1, "stale", "imu/data: no valid message for over 0.1 s"),
        ({"joints": False}, 0.1, "stale", "joint_states: no valid message for over 0.1 s"),
        ({"names": ["hip", "ankle"]}, 0.1, "stale", "no message for over 0.1 s has joint knee"),
        ({"position": lambda t: [t / 9, 0.1, t / 9], "velocity": 1}, 0.2, "frozen", "joint knee is frozen"),
        ({"stamp": 7}, 0.13, "lag", "joint_states: its stamps stand still"),
        ({"gyro": [0.01, 0, 0]}, 0.2, "frozen", "imu/data: its values are frozen"),
        ({"position": [0, math.nan, 0]}, 0, "values", "the position of knee is absent or not finite"),
        ({"gyro": [0, 0, math.inf]}, 0, "values", "its angular_velocity is not finite"),
        ({"orientation": [0, 0, 0, 0]}, 0, "quaternion", "only zeros"),
        ({"orientation": [0, 0, 0, 1.1]}, 0, "quaternion", "no unit quaternion (length 1.1)"),
        ({"orientation": rotation.from_roll_pitch_yaw(0, 0.52, 2)}, 0, "tilt", "29 degrees (30 degrees)"),
        ({"orientation": [1, 0, 0, 0]}, 0, "tilt", "IMU is upside down: see imu_roll"),
        (
            {"position": wobble([0, 0, -1.11])},
            0,
            "position",
            "joint ankle is beyond its position limit (ankle at -1.11)",
        ),
        ({"velocity": [12.1, 0, 0]}, 0, "velocity", "joint hip is faster than its velocity limit"),
        ({"position": wobble([0, 1.08, 0])}, 0.01, "action", "the action of joint knee ran away"),
    ],
)
def test_a_fault_is_named_and_damped_within_a_period_and_latches(tmp_path, fields, after, guard, message):
    rig = running(tmp_path)
    began = rig.now
    rig.run(0.4, **HEALTHY | fields)
    assert after - 0.011 <= stopped_at(rig) - began <= after + 0.02
    rig.run(0.2, **HEALTHY)
    status = rig.status("Safety")
    assert (rig.mode, status.level, status.values["guard"]) == ("damping", Level.ERROR, guard)
    assert message in status.message
    assert np.diff(rig.times()[rig.times() >= stopped_at(rig)]).max() <= 0.02 + 1e-9


@pytest.mark.parametrize(
    "fields",
    [
        {"position": wobble([1.04, -1.04, 0]), "velocity": 11.9},
        {"orientation": rotation.from_roll_pitch_yaw(0.49, 0, 3)},
        {"orientation": [0, 0, 0, -1.01]},
        {"position": 0.2, "gyro": [0, 0, 0], "stamp": lambda time: round(time * 1e9)},
    ],
)
def test_what_is_just_inside_a_limit_or_simply_at_rest_is_no_fault(tmp_path, fields):
    rig = running(tmp_path)
    rig.run(1, **HEALTHY | fields)
    assert rig.mode == "run"


def test_one_bad_message_between_two_steps_is_a_fault(tmp_path):
    rig = running(tmp_path)
    rig.joints([math.nan, 0, 0])
    assert (rig.mode, stopped_at(rig)) == ("damping", rig.now)


def test_a_reading_at_rest_is_frozen_once_it_should_have_moved(tmp_path):
    rig = Rig(small_policy(tmp_path, stand={"position": [0, 0, 1], "kp": 9, "kd": 1}), start_mode="stand")
    rig.run(1, gyro=wobble([0, 0, 0]))
    assert "joint ankle is frozen" in rig.status("Safety").message
    rig = running(tmp_path)
    rig.run(1, position=lambda time: 0.3 * math.sin(5 * time))
    assert "imu/data: its values are frozen" in rig.status("Safety").message


@pytest.mark.parametrize(("reading", "held"), [(math.nan, 0.2), (40.0, 0.2), (0.5, 0.5)])
def test_the_safe_position_is_the_last_reading_that_could_be_true(tmp_path, reading, held):
    rig = running(tmp_path)
    rig.supervisor.ask("stop")
    rig.run(0.1, position=[0.3, reading, 0.3])
    rig.run(0.5, joints=False)
    assert rig.rows("joint_commands")[-1] == pytest.approx(np.array([[0.3, held, 0.3], [0] * 3, [0] * 3]))


def test_a_start_is_refused_for_what_would_be_a_fault(tmp_path):
    rig = Rig(small_policy(tmp_path, limits=LIMITS))
    rig.run(0.1, orientation=[1, 0, 0, 0])
    with pytest.raises(InputError, match=r"tilt is over the limit of 29 degrees \(180 degrees\)"):
        rig.supervisor.ask("stand")
    assert rig.status("Safety").message.startswith("cannot start: the tilt is over")
    assert (rig.mode, rig.sent["joint_commands"]) == ("passive", [])


def test_a_tilt_limit_brings_the_imu_in_even_if_the_policy_does_not_read_it(tmp_path):
    write_policy(echo(3), limited(limits={"tilt": 0.5}), tmp_path / "p")
    rig = Rig(tmp_path / "p", start_mode="run")
    rig.run(0.1, imu=False)
    assert "limits.tilt has no source" in rig.status("Safety").message
    rig.run(0.1)
    rig.run(0.1, orientation=[1, 0, 0, 0])
    assert rig.modes == ["passive", "run", "damping"]


def test_unknown_limits_and_guards_that_are_off_are_a_standing_warning_and_tilt_still_has_a_limit(tmp_path):
    assert running(tmp_path).status("Limits").level == Level.OK
    rig = running(tmp_path, changes={"limits": {"torque": 8}}, guards_off="[time, frozen]")
    for _ in range(2):
        assert rig.status("Limits").message == (
            "unknown limits: velocity, target_rate, action, tilt. Add them to the policy's contract; "
            "guards switched off: frozen, time"
        )
    rig.run(0.1, orientation=rotation.from_roll_pitch_yaw(1.01, 0, 0))
    assert rig.mode == "damping"


def test_a_network_that_fails_is_a_fault(tmp_path):
    rig = running(
        tmp_path, changes={"first_term": {"term": "joint_position", "scale": 1e10}, "limits": {"action": 1e20}}
    )
    rig.run(0.03, position=1e25)
    assert "the policy failed: the network's output is not finite" in rig.status("Safety").message


@pytest.mark.parametrize(
    ("durations", "mode"), [([0.03, 0.03, 0], "run"), ([0.021] * 3, "damping"), ([0.11], "damping")]
)
def test_one_slow_step_is_borne_but_not_three_or_a_very_slow_one(tmp_path, durations, mode):
    rig = running(tmp_path)
    runner, decide = rig.supervisor.switcher.active._runner, rig.supervisor.switcher.active._runner.infer

    def slowly(*arguments):
        rig.now += durations.pop(0) if durations else 0
        return decide(*arguments)

    runner.infer, durations = slowly, list(durations)
    rig.run(0.3, **HEALTHY)
    assert rig.mode == mode


def test_after_a_long_stall_the_policy_does_not_go_on(tmp_path):
    rig = running(tmp_path)
    steps = len(rig.steps)
    rig.now += 0.15
    rig.imu(), rig.joints()
    assert (rig.status("Safety").values["guard"], len(rig.steps)) == ("overrun", steps)


@pytest.mark.parametrize(("jump", "message"), [(-1, "jumped back (-0.998 s)"), (5, "jumped forward")])
def test_a_jump_of_simulated_time_is_a_fault_from_which_a_new_start_is_possible(tmp_path, jump, message):
    rig = running(tmp_path, simulated=True)
    rig.clock_offset += jump
    rig.run(0.1, **HEALTHY)
    assert message in rig.status("Safety").message
    rig.supervisor.ask("clear")
    rig.supervisor.ask("run")
    rig.run(0.5, **HEALTHY)
    assert (rig.mode, rig.steps[-1]["index"][0]) == ("run", pytest.approx(24, abs=1))


@pytest.mark.parametrize(("guards_off", "mode"), [("", "damping"), ("time", "run")])
def test_a_clock_that_stands_still_is_noticed_on_the_steady_clock(tmp_path, guards_off, mode):
    rig = running(tmp_path, simulated=True, guards_off=guards_off)
    stopped = rig.now
    for count in range(1, 61):
        rig.now, rig.clock_offset = stopped + count / 100, -count / 100
        rig.watch()
        assert rig.mode == "run" or count >= 50
    assert rig.mode == mode


def test_a_jump_of_the_system_clock_does_no_harm(tmp_path):
    rig = running(tmp_path)
    rig.clock_offset = 3600
    rig.run(0.5, **HEALTHY)
    assert (rig.mode, len(rig.steps)) == ("run", 50)


def test_targets_are_bound_by_torque_and_rate_but_not_by_the_joints_range(tmp_path):
    rig = running(tmp_path, changes={"action": {"scale": [1, 3, 1.3]}})
    rig.statuses()
    rig.run(0.5, position=wobble([0.2, 0.3, 0.95]))
    targets = rig.rows("joint_commands")[:, 0]
    assert targets[-1] == pytest.approx([0.2, 0.3 + 8 / 20, 0.95 * 1.3])
    assert np.diff(targets[:, 1]).max() == pytest.approx(5 * 0.02)
    assert "knee" in rig.status("Limits").message
    rig.run(0.1, position=wobble([0.2, 0.3, 0.95]))
    assert rig.status("Limits").message == "joint knee met its torque limit"


@given(
    arrays(float, (3, 3), elements=st.floats(-50, 50)),
    arrays(float, (2, 3), elements=st.sampled_from([0, 0.01, 2, 80])),
    arrays(float, (2, 3), elements=st.floats(-30, 30)),
)
def test_the_torque_bound_only_ever_shrinks_a_command_towards_damping(targets, gains, state):
    joint_limits = JointLimits(validate(PolicySpec, contract(limits={"torque": [8, 0, 100]})), JOINTS)
    before = np.vstack([targets, gains])
    after, rest = before.copy(), np.vstack([state[0], np.zeros((2, 3))])
    joint_limits.bound_torque(after, state)
    assert (np.abs(torque_of(after, state)) <= np.maximum([8, 0, 100], np.abs(gains[1] * state[1])) + 1e-6).all()
    assert (np.abs(after[:3] - rest) <= np.abs(before[:3] - rest) + 1e-9).all()
    within = np.abs(torque_of(before, state)) <= [8, 0, 100]
    assert (after[:, within] == before[:, within]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guards_off": "tlit"}, "unknown guard 'tlit'. Did you mean 'tilt'"),
        ({"guards_off": "[tilt"}, "not valid YAML"),
        ({"button_run": 1}, "'1' occurs twice in the gamepad's buttons"),
        ({"position_joints": "a, b", "effort_joints": ["b"]}, "'b' occurs twice in the controllers' joints"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        validate(PolicyParameters, settings)


@pytest.mark.parametrize(
    ("later", "commands"), [({}, True), ({"position": [0, 2.5, 0]}, False), ({"joints": False}, False)]
)
def test_a_stop_sends_a_robot_that_was_never_commanded_only_to_where_it_is(tmp_path, later, commands):
    rig = Rig(small_policy(tmp_path, limits=LIMITS))
    rig.run(0.1)
    rig.run(0.2, **later)
    rig.supervisor.ask("stop")
    assert (rig.mode, bool(rig.sent["joint_commands"])) == ("damping", commands)


def test_a_driver_that_has_gone_does_not_find_an_old_pose_when_it_is_back(tmp_path):
    rig = running(tmp_path)
    rig.run(3, joints=False)
    rig.supervisor.wind_down()
    assert rig.now - rig.times()[-1] == pytest.approx(1.9, abs=0.03)
    rig.sent.clear()
    rig.run(0.1, position=0.7)
    assert set(rig.rows("joint_commands")[:, 0].flat) == {0.7}


def test_start_mode_does_not_start_in_the_hands_of_whoever_sets_the_robot_upright(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.run(0.1, orientation=[1, 0, 0, 0])
    rig.run(0.5)
    assert rig.modes == ["passive"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"position": 0.2, "velocity": lambda time: [0, 3 * math.sin(9 * time), 0]}, "the position of knee is frozen"),
        ({"gyro": wobble([0, 1, 0])}, "its orientation is frozen"),
        ({"position": 0.2, "velocity": lambda time: 0.6 * math.sin(99 * time)}, "no fault"),
    ],
)
def test_a_reading_that_stands_still_while_its_rate_says_that_it_moves_is_frozen(tmp_path, fields, message):
    rig = running(tmp_path)
    rig.run(0.4 if "frozen" in message else 20, rate=100, **HEALTHY | fields)
    assert message in rig.status("Safety").message


def test_a_loaded_joint_at_rest_is_not_taken_for_frozen_at_a_change_of_mode(tmp_path):
    sagging = {"action": {"scale": 0}, "stand": {"position": 0, "kp": 20, "kd": 1}}
    rig = Rig(small_policy(tmp_path, **sagging), start_mode="stand")
    rig.run(2, **HEALTHY)
    rig.run(0.5, position=0.2, gyro=HEALTHY["gyro"])
    rig.supervisor.ask("run")
    rig.run(1, position=0.2, gyro=HEALTHY["gyro"])
    assert rig.mode == "run"


def test_a_limit_whose_value_is_not_measured_is_a_warning(tmp_path):
    rig = running(tmp_path)
    rig.run(0.1, **HEALTHY, velocity=[0, math.nan, 0])
    assert rig.status("Limits").message == "the velocity of knee is not measured, so its limit is not checked"
