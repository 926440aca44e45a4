"""The policy node behind a driver that must take the robot over."""

import numpy as np
import pytest

from support.policies import limited, linear
from support.rigs import ANNOUNCEMENTS, Rig, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.limits import KD, KP, POSITION
from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.utils.errors import InputError

LEG = ["FR_hip_joint", "FR_thigh_joint", "FR_calf_joint"]
STANCE = [0, 0.8, -1.5]


class DrivenRig(Rig):
    def __init__(self, folder, driver="go2", term=None, changes=None, **parameters):
        fields = {
            "joint_names": LEG,
            "default_position": STANCE,
            "observation": [term or {"term": "projected_gravity"}],
        }
        write_policy(linear(np.zeros((3, 3))), limited(**fields | (changes or {})), folder / "p.onnx")
        super().__init__(folder / "p.onnx", driver=driver, guards_off="frozen", **parameters)

    def hear(self, state, seconds=0.1):
        say = (lambda: self.give("driver/state", encode_string(state))) if state else (lambda: None)
        self.run(seconds, rate=100, position=wobble(STANCE), each=say)


def test_a_request_waits_for_the_driver_and_nothing_is_sent_before(tmp_path):
    rig = DrivenRig(tmp_path)
    rig.hear("idle", 1)
    assert "driver/request" not in rig.sent
    rig.supervisor.ask("run")
    rig.hear("taking over", 3)
    assert (len(rig.sent["driver/request"]), "joint_commands" in rig.sent, rig.mode) == (1, False, "passive")
    rig.hear("ready")
    assert (rig.mode, rig.supervisor.fault) == ("run", None)


@pytest.mark.parametrize(("state", "reason"), [("blocked: it stands. Lay it down", "it stands"), ("", "not heard")])
def test_the_drivers_reason_refuses_a_request(tmp_path, state, reason):
    rig = DrivenRig(tmp_path)
    rig.hear(state)
    with pytest.raises(InputError, match=reason):
        rig.supervisor.ask("stand")
    assert "driver/request" not in rig.sent


@pytest.mark.parametrize(("state", "seconds"), [("blocked: it did not let go", 0.1), ("taking over", 10.1), ("", 1)])
def test_a_request_that_fails_does_not_start_the_robot_later(tmp_path, state, seconds):
    rig = DrivenRig(tmp_path)
    rig.hear("idle")
    rig.supervisor.ask("run")
    rig.hear(state, seconds)
    rig.supervisor.ask("clear")
    rig.hear("ready", 1)
    assert rig.modes == ["passive", "damping", "passive"]


@pytest.mark.parametrize("request_", ["stop", "lie"])
def test_a_waiting_request_can_be_taken_back(tmp_path, request_):
    rig = DrivenRig(tmp_path)
    rig.hear("idle")
    rig.supervisor.ask("run")
    rig.supervisor.ask(request_)
    rig.hear("ready", 1)
    assert ("run" in rig.modes, rig.sent["driver/request"][-1][1]) == (False, encode_string("cancel"))


@pytest.mark.parametrize(("state", "mode"), [("starting: no state yet", "run"), ("blocked: lay it down", "passive")])
def test_start_mode_does_not_start_the_robot_in_the_hands_of_whoever_sets_it_right(tmp_path, state, mode):
    rig = DrivenRig(tmp_path, start_mode="run")
    for said in (state, "idle", "ready"):
        rig.hear(said)
    assert rig.mode == mode


def test_a_driver_that_lets_go_is_a_fault_with_its_reason(tmp_path):
    rig = DrivenRig(tmp_path, start_mode="run")
    rig.hear("idle")
    rig.hear("ready")
    rig.hear("blocked: a motor is too hot", 0.01)
    assert (rig.modes[-2:], rig.supervisor.fault.message) == (["run", "damping"], "driver/state: a motor is too hot")


def test_a_dry_run_never_asks(tmp_path):
    rig = DrivenRig(tmp_path, dry_run=True)
    rig.hear("idle", 1)
    assert set(rig.sent) == {"~/step", *ANNOUNCEMENTS}


def test_the_robots_limits_bound_the_policys_and_its_poses_fill_in(tmp_path):
    limits = DrivenRig(tmp_path, changes={"limits": {"torque": [10, 99, 99]}}).supervisor.switcher.joint_limits
    assert (limits.torque.tolist(), limits.low[2]) == ([10, 23.7, 45.43], -2.7227)
    assert (limits.lie[POSITION].tolist(), limits.stand[POSITION].tolist()) == ([0, 1.36, -2.65], STANCE)
    assert (set(limits.stand[KP]), set(limits.stand[KD]), set(limits.damping)) == ({60}, {3}, {3})


def test_a_policy_of_another_robot_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"the g1 has no joint 'FR_hip_joint'.*--rename"):
        DrivenRig(tmp_path, "g1")


def test_only_a_policy_that_undoes_the_waist_gets_the_torsos_imu(tmp_path):
    h1 = {"joint_names": ["torso_joint", "left_knee_joint", "right_knee_joint"], "default_position": 0}
    through_waist = {"term": "base_projected_gravity", "params": {"joint": "torso_joint"}}
    drivers = [DrivenRig(tmp_path, "h1", term, h1).supervisor.driver for term in (None, through_waist)]
    assert [driver.source_of("imu/data") for driver in drivers] == ["imu/data", "imu/torso"]
    with pytest.raises(InputError, match="expects the IMU beyond 'left_knee_joint'"):
        DrivenRig(tmp_path, "h1", through_waist | {"params": {"joint": "left_knee_joint"}}, h1)
