"""Joint commands as each driver publishes them."""

import math

import numpy as np
import pytest

from support.policies import limited, linear
from support.rigs import ANNOUNCEMENTS, DRIVERS, Rig, SimRig, small_policy, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.utils.errors import InputError

MIXED = {"kp": [20, 20, 0], "action": {"mode": ["position", "position", "velocity"], "scale": 2}, "damping_kd": 3}
MOVING = {"position": wobble([0.1, 0.2, 0.3]), "velocity": [1, 2, 0.5]}


def running(folder, **controllers):
    rig = Rig(small_policy(folder, **MIXED, limits={"torque": [9, 9, 1]}), start_mode="run", **controllers)
    rig.run(0.5, **MOVING)
    return rig


def test_position_and_velocity_come_in_the_controllers_order_and_end_at_the_measured_pose_and_zero(tmp_path):
    rig = running(tmp_path, position_joints="knee, hip", velocity_joints=["ankle"])
    assert set(rig.sent) == {"position_commands", "velocity_commands", "~/step", *ANNOUNCEMENTS}
    assert rig.rows("position_commands")[-1] == pytest.approx([0.4, 0.2])
    assert rig.rows("velocity_commands")[-1] == pytest.approx([0.6])
    rig.supervisor.deactivate()
    assert rig.rows("position_commands")[-1] == pytest.approx([0.2, 0.1])
    assert rig.rows("velocity_commands")[-1] == [0]


def test_effort_is_pd_on_every_joint_state_within_the_torque_limit(tmp_path):
    rig = running(tmp_path, effort_joints="ankle, knee, hip")
    assert rig.rows("effort_commands")[-1] == pytest.approx([0.05, 20 * 0.2 - 1, 20 * 0.1 - 0.5], abs=1e-5)
    steps, sent = len(rig.steps), len(rig.sent["effort_commands"])
    rig.joints([0.15, -5, 0.3], [0, 0, 30])
    assert (len(rig.steps), len(rig.sent["effort_commands"])) == (steps, sent + 1)
    assert rig.rows("effort_commands")[-1] == pytest.approx([-1, 9, 20 * 0.05], abs=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {"names": ["hip", "ankle"], "position": wobble(0), "velocity": [1, 0.5]},
        {"velocity": [1, math.nan, 0.5]},
        {"position": lambda time: [time / 9, 0.2, time / 9]},
    ],
    ids=["stale", "not finite", "frozen"],
)
def test_effort_damps_only_the_joints_that_are_fresh_and_ends_at_zero(tmp_path, fields):
    rig = running(tmp_path, effort_joints="hip, knee, ankle")
    rig.supervisor.ask("stop")
    assert rig.rows("effort_commands")[-1].tolist() == [-3, -6, -1]
    rig.run(0.03, **MOVING | fields)
    assert rig.rows("effort_commands")[-1].tolist() == [-3, 0, -1]
    rig.supervisor.deactivate()
    assert rig.rows("effort_commands")[-1].tolist() == [0, 0, 0]


def test_a_torque_is_not_held_while_its_joint_is_silent_for_less_than_the_timeout(tmp_path):
    rig = running(tmp_path, effort_joints="hip, knee, ankle")
    rig.run(0.04, joints=False)
    assert (rig.mode, rig.rows("effort_commands")[-1].tolist()) == ("run", [0, 0, 0])
    rig.run(0.002, **MOVING)
    assert np.abs(rig.rows("effort_commands")[-1]).min() > 0


def test_gains_go_out_before_their_command_and_with_its_stamp_and_only_when_they_change(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.run(0.5, position=wobble(), stamp=lambda time: round(time * 1e9))
    order = [(topic, data[4:12]) for topic, data in rig.in_order]
    gains = [place for place, (topic, _) in enumerate(order) if topic == "joint_gains"]
    assert 3 < len(gains) < 8
    assert [order[place + 1] for place in gains] == [("joint_commands", order[place][1]) for place in gains]


@pytest.mark.parametrize(
    ("controllers", "message"),
    [
        ({"position_joints": "hip, knee"}, "no controller has joint ankle"),
        ({"position_joints": "hip, knee, ankle"}, "'ankle' takes velocity targets, but is in position_joints"),
        ({"velocity_joints": "ankle, hip"}, "Move it to position_joints or effort_joints"),
        ({"effort_joints": "hip, knees, ankle"}, "effort_joints: the policy has no joint 'knees'. Did you mean 'knee'"),
        ({"driver": "forward"}, "driver 'forward' has no joints"),
        ({"driver": "joint_state", "effort_joints": "hip"}, "driver 'joint_state' has no use for effort_joints"),
        ({"driver": "foward"}, "unknown driver 'foward'. Did you mean 'forward'"),
    ],
)
def test_controllers_that_do_not_fit_the_policy_are_refused(tmp_path, controllers, message):
    with pytest.raises(InputError, match=message):
        running(tmp_path, **controllers)


@pytest.mark.parametrize(("factor", "delay"), [(57.3, 0.004), (-1, 0.004), (1, 0.02)], ids=["degrees", "sign", "delay"])
def test_effort_does_not_damp_on_a_velocity_that_has_passed_its_limit(factor, delay):
    rig = SimRig(driver=DRIVERS["effort controller"], keyframe="lie", delay=delay, start_mode="stand")
    rig.alter = lambda readings: readings.update(velocity=factor * readings["velocity"])
    rig.run(2)
    rig.supervisor.ask("clear")
    rig.run(1)
    assert (rig.modes[-2:], rig.rows("effort_commands")[-500:].any()) == (["damping", "passive"], False)


def test_a_held_joint_with_a_slow_driver_of_its_own_keeps_its_torque(tmp_path):
    write_policy(linear(np.eye(3, 2)), limited(action={"joints": ["knee", "ankle"]}), tmp_path / "p")
    rig = Rig(tmp_path / "p", start_mode="run", effort_joints="hip, knee, ankle")
    for _ in range(20):
        rig.joints(1e-9 * rig.now, names=["hip"])
        rig.run(0.05, names=["knee", "ankle"], position=wobble())
    assert rig.rows("effort_commands")[-300:, 0] == pytest.approx(20 * 0.1)
