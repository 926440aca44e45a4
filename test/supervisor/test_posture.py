"""No request lets a robot fall, no stop drops an arm, and every fall is a fault."""

import numpy as np
import pytest

from support.importing import BIPED
from support.policies import echo, limited, with_record, write_arm_policy
from support.published import Case
from support.rigs import ARM, ARM_DRIVERS, QUADRUPED, Rig, SimRig, small_policy, twist, walker, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.evidence import Evidence, RobotFacts, SimulationRecord
from thrust_rl_ros.contract.policy_file import read_policy, with_evidence
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError

G1S = ["unitree_rl_lab_g1_history", "playground_g1_phase"]


def positions(rig):
    return rig.robot.read_joints()[0]


@pytest.mark.parametrize("how", ["stop", "lie", "deactivate"])
@pytest.mark.parametrize("driver", ARM_DRIVERS)
def test_an_arm_keeps_the_pose_in_which_it_stopped(tmp_path, driver, how):
    for seconds in (2.2, 3.0):
        rig = SimRig(write_arm_policy(tmp_path / "p"), ARM, ARM_DRIVERS[driver], start_mode="run", settle_seconds=0)
        rig.run(seconds)
        before = positions(rig)
        rig.supervisor.wind_down() if how == "deactivate" else rig.supervisor.ask(how)
        rig.run(3)
        # A target at the joint itself would sag by 0.14 rad. A position controller takes no effort in a blend.
        assert np.abs(positions(rig) - before).max() < 0.04
        assert not rig.supervisor.is_moving


def test_an_arm_under_a_policy_of_torques_is_held_with_gains_from_its_model(tmp_path):
    weight = {"kp": 0, "kd": 5, "action": {"mode": "effort", "scale": 0, "offset": [0, -102.4, -23.1]}}
    rig = SimRig(
        with_record(write_arm_policy(tmp_path / "p", **weight), ARM), ARM, start_mode="run", blend_seconds=0.01
    )
    rig.run(0.4)
    before = positions(rig)
    rig.supervisor.ask("stop")
    rig.run(3)
    assert np.abs(positions(rig) - before).max() < 0.15
    assert (rig.rows("joint_gains")[-1, 0] > 0).tolist() == [False, True, True]  # Gravity does not turn the first.


def test_a_held_joint_that_is_moved_by_force_does_not_spring_all_the_way_back(tmp_path):
    write_policy(echo(3), limited(default_position=0, limits={"torque": 4}), tmp_path / "p")
    rig = Rig(tmp_path / "p", start_mode="run")
    rig.run(0.3, position=wobble(0.1))
    rig.supervisor.ask("stop")
    rig.run(0.1, position=wobble([0.15, 2, 0.1]))
    assert rig.rows("joint_commands")[-1, 0] == pytest.approx([0.1, 2 - 4 / 20, 0.1], abs=1e-3)
    rig.run(1.5, joints=False)
    rig.run(0.1, position=wobble(0.2))
    assert rig.rows("joint_commands")[-1, 0] == pytest.approx([0.2] * 3)


def balancing(folder, **changes):
    path, robot = small_policy(folder, **changes), RobotFacts(position=[None, None], balances=True)
    record = SimulationRecord(model="biped.xml", model_digest="", robot=robot)
    path.write_bytes(with_evidence(path.read_bytes(), Evidence(simulation=record)))
    return path


@pytest.mark.parametrize("make", [balancing, small_policy], ids=["known to balance", "not known to hold a pose"])
def test_in_stand_the_policy_goes_on_at_zero_command_and_is_not_restarted_by_run(tmp_path, make):
    rig = Rig(make(tmp_path), start_mode="run", cmd_vel_timeout=0)
    rig.give("cmd_vel", twist(1))
    for request in ("stand", "run", "run"):
        rig.run(2, position=wobble())
        rig.supervisor.ask(request)
    assert rig.modes == ["passive", "run", "stand", "run"]
    assert [(step["index"][0], step["command"][0]) for step in rig.steps] == list(
        enumerate([1] * 100 + [0] * 100 + [1] * 100)
    )


def test_a_robot_that_must_balance_is_not_let_go_by_lie(tmp_path):
    rig = Rig(balancing(tmp_path), start_mode="run")
    rig.run(0.2, position=wobble())
    with pytest.raises(InputError, match="must balance, so it would fall"):
        rig.supervisor.ask("lie")


@pytest.mark.parametrize(("error", "is_caught"), [(0.3, True), (0.01, False)], ids=["on its feet", "hanging"])
def test_the_policy_catches_a_robot_that_tips_over_on_its_stand_pose(tmp_path, error, is_caught):
    rig = Rig(balancing(tmp_path, limits={"torque": 20}), start_mode="stand", guards_off="frozen, imu")
    rig.run(2, position=error)
    rig.run(0.3, position=error, orientation=rotation.from_roll_pitch_yaw(0, 0.1, 0))
    assert (rig.mode, bool(rig.steps)) == ("stand", is_caught)


def test_the_model_says_which_robots_must_balance(tmp_path):
    from thrust_rl_ros.sim.model import load_robot

    write_policy(echo(7), limited(joint_names=load_robot(BIPED).joint_names, default_position=0), tmp_path / "biped")
    files = {BIPED: tmp_path / "biped", QUADRUPED: walker(tmp_path)}
    robots = [read_policy(with_record(path, model)).evidence.simulation.robot for model, path in files.items()]
    assert [(robot.balances, robot.sags, len(robot.feet)) for robot in robots] == [(True, False, 2), (False, False, 4)]
    soft = with_record(walker(tmp_path, stand=None, kp=8), QUADRUPED)
    assert read_policy(soft).evidence.simulation.robot.sags


def imported(name, folder):
    case = Case(name)
    import_policy(case.folder / "upstream", folder / "p.onnx", case.robot)
    return folder / "p.onnx", case.robot


@pytest.mark.parametrize("name", [*G1S, "beyondmimic_g1_spinkick"])
def test_a_published_g1_stays_up_when_it_is_asked_to_stand(tmp_path, name):
    rig = SimRig(*imported(name, tmp_path), start_mode="run")
    rig.run(1.5, (0.5, 0, 0))
    rig.supervisor.ask("stand")
    rig.run(5, (0.5, 0, 0))
    assert (rig.mode, rig.robot.fell) == ("stand", False)


@pytest.mark.parametrize("name", G1S)
def test_a_published_g1_that_is_stood_on_the_ground_is_caught(tmp_path, name):
    rig = SimRig(*imported(name, tmp_path), start_mode="stand")
    rig.run(5)
    assert (rig.mode, rig.supervisor.is_running, rig.robot.fell) == ("stand", True, False)


def test_the_tilt_limit_of_a_clip_follows_the_clip(tmp_path):
    leaning = [rotation.from_roll_pitch_yaw(0, 0.7 * (frame in range(20, 50)), 0) for frame in range(100)]
    clip = {name: [[0, 0, 1]] * 100 for name in ("joint_position", "joint_velocity", "anchor_position")}
    policy = small_policy(tmp_path, motion=clip | {"anchor_orientation": leaning}, limits={"tilt": 1.7})
    rig, flat = Rig(policy, start_mode="run", guards_off="frozen, imu"), rotation.from_roll_pitch_yaw(0, 1.57, 0)
    rig.run(0.5)
    rig.run(0.6, orientation=flat)
    assert rig.mode == "run"
    rig.run(0.4, orientation=flat)
    assert rig.supervisor.fault.guard == "tilt"


def test_a_pose_does_not_take_over_in_the_middle_of_a_clip(tmp_path):
    clip = {name: [[0, 0, 1]] * 150 for name in ("joint_position", "joint_velocity", "anchor_position")}
    motion, lie = clip | {"anchor_orientation": [[0, 0, 0, 1]] * 150}, {"position": 2, "kp": 9, "kd": 1}
    rig = Rig(small_policy(tmp_path, motion=motion, lie=lie), start_mode="run")
    rig.run(0.5, position=wobble())
    rig.supervisor.ask("stand")
    rig.run(4, position=wobble())
    assert (rig.mode, len(rig.steps)) == ("stand", pytest.approx(150, abs=2))


def test_a_robot_that_collapses_upright_has_fallen():
    rig = SimRig(start_mode="run", guards_off="action, position")
    rig.run(1)
    rig.robot.robot.torque_limits[:] = 0.3
    rig.run(2)
    assert rig.supervisor.fault.guard == "fall"


@pytest.mark.parametrize("has_kinematics", [True, False])
def test_run_stands_a_robot_up_from_its_belly_without_a_lie_pose(tmp_path, has_kinematics):
    policy = walker(tmp_path, lie=None)
    rig = SimRig(with_record(policy, QUADRUPED) if has_kinematics else policy, keyframe="lie", start_mode="run")
    rig.run(1.4)
    assert (rig.mode, rig.steps) == ("stand", [])
    rig.run(2, (0.5, 0, 0))
    assert (rig.modes, rig.robot.distance() > 0.5) == (["passive", "stand", "run"], True)


def test_stand_does_not_start_the_task_of_a_policy_of_torques_and_ends_it(tmp_path):
    torques = {"kp": 0, "kd": 5, "action": {"mode": "effort", "scale": 1, "offset": [0, -102.4, -23.1]}}
    rig = SimRig(with_record(write_arm_policy(tmp_path / "p", **torques), ARM), ARM, settle_seconds=0)
    rig.run(0.1)
    with pytest.raises(InputError, match="no gains to hold a pose"):
        rig.supervisor.ask("stand")
    for request in ("run", "stand"):
        rig.supervisor.ask(request)
        rig.run(0.2)
    assert not rig.supervisor.is_running


def stopped_effort_arm(folder, **changes):
    rig = SimRig(write_arm_policy(folder / "p", **changes), ARM, ARM_DRIVERS["effort controller"], start_mode="run")
    rig.run(2.2)
    return rig, positions(rig)


@pytest.mark.parametrize("factor", [57.3, -57.3])
def test_an_arm_whose_velocities_cannot_be_trusted_is_held_by_its_positions(tmp_path, factor):
    rig, before = stopped_effort_arm(
        tmp_path, limits={"position": [-3.1, 3.1], "torque": [330, 330, 150], "velocity": 5}
    )
    rig.alter = lambda readings: readings.update(velocity=factor * readings["velocity"])
    rig.run(3)
    assert (rig.supervisor.fault.guard, np.abs(positions(rig) - before).max() < 0.15) == ("velocity", True)


def test_no_torque_stands_on_an_arm_whose_sensors_are_frozen(tmp_path):
    rig, before = stopped_effort_arm(tmp_path)
    rig.alter = lambda readings: readings.update(position=before, velocity=np.zeros(3))
    rig.run(2)
    assert (rig.supervisor.fault.guard, rig.rows("effort_commands")[-1].tolist()) == ("frozen", [0] * 3)


def test_a_held_arm_does_not_sink_over_a_pause_in_its_commands(tmp_path):
    rig = SimRig(write_arm_policy(tmp_path / "p"), ARM, ARM_DRIVERS["position controller"], start_mode="run")
    rig.run(2.2)
    rig.supervisor.ask("stop")
    rig.run(2)
    before = positions(rig)
    rig.wait_until(rig.now + 1.5)
    for step in (rig.supervisor.deactivate, rig.supervisor.activate, lambda: rig.supervisor.ask("stop"), lambda: None):
        rig.run(1)
        step()
    assert np.abs(positions(rig) - before).max() < 0.005


def test_a_tilt_limit_that_would_hide_a_fall_needs_the_robots_legs(tmp_path):
    rig = Rig(small_policy(tmp_path, limits={"tilt": 1.7}), start_mode="run")
    rig.run(0.1)
    assert "cannot start: its tilt limit would let the robot lie on the ground" in rig.status("Safety").message
