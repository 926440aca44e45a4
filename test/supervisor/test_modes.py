"""The ways between the modes."""

import numpy as np
import pytest

from support.policies import remembering
from support.rigs import ANNOUNCEMENTS, DRIVERS, Rig, SimRig, small_policy, twist, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.utils.errors import InputError

STAND, LIE = [0.0, 0.5, 0.5], [0.0, 1.5, 1.5]
POSES = {"stand": {"position": STAND, "kp": 50, "kd": 2}, "lie": {"position": LIE, "kp": 40, "kd": 1}, "damping_kd": 3}
UPRIGHT, LYING = wobble([0.1, 0.6, 0.6]), wobble([0.3, 1.4, 1.4])


@pytest.fixture
def rig(tmp_path):
    return Rig(small_policy(tmp_path, action={"scale": 2}, **POSES))


def test_nothing_is_sent_until_it_is_asked_for(rig):
    rig.run(1, position=UPRIGHT)
    rig.supervisor.ask("lie")
    rig.supervisor.ask("clear")
    rig.run(1, position=UPRIGHT)
    rig.supervisor.deactivate()
    assert (set(rig.sent), rig.modes) == ({*ANNOUNCEMENTS}, ["passive"])


def test_stand_starts_at_the_measured_pose_with_no_stiffness_and_moves_smoothly(rig):
    rig.run(0.1, position=UPRIGHT)
    rig.supervisor.ask("stand")
    rig.run(2, position=UPRIGHT)
    targets, gains = rig.rows("joint_commands")[:, 0], rig.rows("joint_gains")
    assert (targets[0], targets[-1]) == (pytest.approx(UPRIGHT(0)), pytest.approx(STAND))
    assert np.abs(np.diff(targets, axis=0)).max() < 0.1 / 45
    assert (gains[0].tolist(), gains[-1].tolist()) == ([[0] * 3, [3] * 3], [[50] * 3, [2] * 3])
    assert (np.diff(gains[:, 0, 0]) > 0).all()
    assert rig.times("joint_gains")[-1] - rig.times("joint_gains")[0] == pytest.approx(0.1, abs=0.021)
    assert not rig.steps


def test_each_change_starts_at_the_measured_pose_and_keeps_the_torque(rig):
    rig.run(0.1, position=UPRIGHT)
    rig.supervisor.ask("stand")
    for request, seconds in (("run", 2), ("stand", 1)):
        rig.run(seconds, position=UPRIGHT)
        rig.supervisor.ask(request)
        changes = len(rig.modes)
        while len(rig.modes) == changes:
            kp = rig.rows("joint_gains")[-1, 0]
            rig.run(0.002, position=UPRIGHT)
        (last_target, _, _), (target, _, effort) = rig.rows("joint_commands")[-2:]
        assert target == pytest.approx(UPRIGHT(0))
        assert effort == pytest.approx(kp * (last_target - UPRIGHT(0)))
        assert np.abs(effort).min() > 1


def test_run_skips_stand_for_a_robot_that_is_upright_and_then_is_the_policys_own(rig):
    rig.run(0.1, position=UPRIGHT)
    rig.supervisor.ask("run")
    rig.run(0.3, position=UPRIGHT)
    shares = [step["commanded"][0] for step in rig.steps]
    assert (rig.modes, shares[0], shares[-1], sorted(shares)) == (["passive", "run"], 0, 1, shares)
    assert rig.rows("joint_commands")[-1].tolist() == [list(2 * rig.steps[-1]["action"]), [0] * 3, [0] * 3]
    assert rig.rows("joint_gains")[-1].tolist() == [[20] * 3, [0.5] * 3]


def test_a_lying_robot_folds_its_legs_and_stands_before_it_runs(rig):
    rig.run(0.1, position=LYING)
    rig.supervisor.ask("run")
    rig.run(2.2, position=LYING)
    targets = rig.rows("joint_commands")[:, 0]
    assert (rig.mode, rig.steps) == ("stand", [])
    assert np.abs(targets - LIE).max(axis=1).min() < 0.001
    rig.run(0.2, position=UPRIGHT)
    assert rig.modes == ["passive", "stand", "run"]


@pytest.mark.parametrize(("poses", "way"), [(POSES, ["stand", "lie"]), ({"damping_kd": 3}, ["lie"])])
def test_the_way_down_halts_the_policy_first_and_ends_in_damping(tmp_path, poses, way):
    rig = Rig(small_policy(tmp_path, **poses), start_mode="run", cmd_vel_timeout=0)
    rig.give("cmd_vel", twist(1))
    rig.run(0.5, position=UPRIGHT)
    rig.supervisor.ask("lie")
    rig.run(6, position=UPRIGHT)
    speeds = [step["command"][0] for step in rig.steps]
    assert (speeds.count(1), speeds.count(0)) == (25, pytest.approx(50, abs=1))
    assert rig.modes == ["passive", "run", *way, "passive"]
    assert rig.rows("joint_gains")[-1].tolist() == [[0] * 3, [3] * 3]
    assert rig.now - rig.times()[-1] <= 0.02


def test_run_takes_back_a_request_to_stand_without_a_restart(tmp_path):
    rig = Rig(small_policy(tmp_path, **POSES), start_mode="run")
    for request in ("stand", "run", "run"):
        rig.run(0.5, position=UPRIGHT)
        rig.supervisor.ask(request)
    rig.run(1, position=UPRIGHT)
    assert [step["index"][0] for step in rig.steps] == list(range(125))


@pytest.mark.parametrize("pause", [("stand",), ("stop", "clear")])
def test_history_recurrent_state_and_last_action_are_reset_at_every_start(tmp_path, pause, device):
    write_policy(*remembering(), tmp_path / "p")
    rig = Rig(tmp_path / "p", settle_seconds=0, pose_seconds=0.1, guards_off="frozen", device=device)
    starts = []
    for _ in range(2):
        rig.run(0.1, position=0.3)
        rig.supervisor.ask("run")
        rig.run(0.2, position=0.3)
        rig.run(0.1, position=0.9)
        starts.append([step["action"].tolist() for step in rig.steps[:9]])
        for request in pause:
            rig.supervisor.ask(request)
        rig.run(0.3, position=0.3)
        rig.sent.clear()
    assert starts[0] == starts[1]
    assert len({tuple(action) for action in starts[0]}) == 9


def test_a_fault_stays_through_requests_and_activation_until_it_is_cleared(tmp_path):
    rig = Rig(small_policy(tmp_path, **POSES), start_mode="run")
    rig.run(0.2, position=UPRIGHT)
    rig.supervisor.ask("stop")
    rig.supervisor.deactivate()
    with pytest.raises(InputError, match="not active"):
        rig.supervisor.ask("run")
    rig.supervisor.activate()
    for request in ("stand", "run", "lie"):
        with pytest.raises(InputError, match=r"a fault is latched: emergency stop \(by a caller\)\. Clear it first"):
            rig.supervisor.ask(request)
    rig.run(0.2, position=UPRIGHT)
    rig.supervisor.ask("clear")
    rig.run(0.2, position=UPRIGHT)
    assert rig.modes == ["passive", "run", "damping", "passive"]
    rig.supervisor.ask("run")
    assert rig.mode == "run"


def test_a_dry_run_runs_unasked_and_commands_nothing_even_on_a_fault(tmp_path):
    rig = Rig(small_policy(tmp_path, action={"scale": 2}), dry_run=True)
    rig.run(1, position=[0.1, 0.6, 0.6])
    assert (len(rig.steps), {step["commanded"][0] for step in rig.steps}) == (50, {0})
    rig.run(0.2, imu=False)
    rig.supervisor.deactivate()
    assert (rig.mode, set(rig.sent)) == ("damping", {*ANNOUNCEMENTS, "~/step"})


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_quadruped_gets_up_walks_and_lies_down_gently(driver, device):
    rig = SimRig(driver=DRIVERS[driver], keyframe="lie", device=device)
    rig.run(0.1)
    rig.supervisor.ask("run")
    rig.run(5.3, (0.5, 0, 0))
    assert rig.robot.distance() > 1
    walked = len(rig.heights)
    rig.supervisor.ask("lie")
    rig.run(6, (0.5, 0, 0))
    assert rig.modes == ["passive", "stand", "run", "stand", "lie", "passive"]
    assert rig.heights[-1] < 0.1
    assert np.abs(np.diff(rig.heights[walked:])).max() / 0.002 < 0.55


def test_a_policy_of_torques_stands_on_its_poses_gains_and_without_them_is_warned_of(tmp_path):
    torques = {"kp": 0, "action": {"mode": "effort"}}
    rig = Rig(small_policy(tmp_path, **torques, **POSES), start_mode="run")
    rig.run(2.2, position=LYING)
    assert (rig.mode, rig.rows("joint_gains")[-1, 0].tolist()) == ("stand", [50] * 3)
    assert "stand" not in rig.status("Limits").message
    assert "stand" in Rig(small_policy(tmp_path, **torques)).status("Limits").message


def test_once_the_node_is_stopping_nothing_starts(rig):
    rig.run(0.1, position=UPRIGHT)
    rig.supervisor.wind_down()
    with pytest.raises(InputError, match="not active"):
        rig.supervisor.ask("run")


@pytest.mark.parametrize("request_", ["stand", "run"])
def test_a_request_takes_back_one_to_lie_down(tmp_path, request_):
    rig = Rig(small_policy(tmp_path, **POSES), start_mode="run")
    for seconds, request in ((0.5, "lie"), (1.5, request_), (6, request_)):
        rig.run(seconds, position=UPRIGHT)
        assert "lie" not in rig.modes
        rig.supervisor.ask(request)
