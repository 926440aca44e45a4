"""Gains for ros2_control, the joints that no policy has, and the shipped example."""

import numpy as np
import pytest
import yaml

from support import ROOT
from support.rigs import LEGS, Rig, SimRig, small_policy, wobble
from thrust_rl_ros.messages.topics import PD_INTERFACES
from thrust_rl_ros.sim.ros_packages import expand_xacro
from thrust_rl_ros.utils.errors import InputError

EXAMPLE = ROOT / "examples" / "ros2_control"
WITH_A_NECK = ["hip", "knee", "ankle", "neck"]


def last(rig):
    return [rig.rows(f"{interface}_commands")[-1].tolist() for interface in PD_INTERFACES]


def test_five_controllers_get_the_whole_command_and_a_stop_drops_kp_first(tmp_path):
    rig = Rig(small_policy(tmp_path, kp=[10, 20, 30], damping_kd=3), start_mode="run", pd_joints="ankle, hip, knee")
    rig.run(0.5, position=wobble([0.1, 0.2, 0.3]))
    np.testing.assert_allclose(last(rig), [[0.3, 0.1, 0.2], [0] * 3, [0] * 3, [30, 10, 20], [0.5] * 3], atol=1e-6)
    rig.in_order.clear()
    rig.supervisor.ask("stop")
    assert (rig.in_order[0][0], last(rig)[3:]) == ("kp_commands", [[0] * 3, [3] * 3])


def test_the_quadruped_stands_up_and_walks_on_five_controllers():
    rig = SimRig(driver=({"pd_joints": LEGS[::-1]}, {}), keyframe="lie", start_mode="run")
    rig.run(5, (0.5, 0, 0))
    assert (rig.mode, rig.robot.distance() > 1) == ("run", True)


@pytest.mark.parametrize("parameter", ["position_joints", "pd_joints"])
def test_a_joint_that_the_policy_lacks_stays_where_it_was_through_a_stop_and_a_new_start(tmp_path, parameter):
    rig = Rig(small_policy(tmp_path), **{parameter: "neck, hip, knee, ankle"}, hold_kp=40, hold_kd=2)
    rig.run(0.1, names=WITH_A_NECK, position=wobble([0, 0, 0, 0.7]))
    for request in ("run", "stop", "clear", "run"):
        rig.supervisor.ask(request)
        rig.run(0.1, names=WITH_A_NECK, position=wobble([0, 0, 0, 0.6]))
    assert rig.rows("position_commands")[:, 0] == pytest.approx(0.7)
    if parameter == "pd_joints":
        assert (set(rig.rows("kp_commands")[:, 0]), set(rig.rows("kd_commands")[:, 0])) == ({40}, {2})


def test_an_effort_controllers_further_joint_is_held_by_its_own_gains_while_it_is_heard(tmp_path):
    rig = Rig(small_policy(tmp_path), effort_joints=WITH_A_NECK, hold_kp=40, hold_kd=2, start_mode="run")
    rig.run(0.1, names=WITH_A_NECK, position=wobble([0, 0, 0, 0.7]))
    rig.run(0.1, names=WITH_A_NECK, position=wobble([0, 0, 0, 0.6]), velocity=[0, 0, 0, 0.5])
    assert rig.rows("effort_commands")[-1, 3] == pytest.approx(40 * 0.1 - 2 * 0.5)
    rig.run(0.11, position=wobble())
    assert rig.rows("effort_commands")[-1, 3] == 0


def test_a_further_joint_needs_gains_and_a_position(tmp_path):
    with pytest.raises(InputError, match=r"has no joint 'neck'.*set hold_kp and hold_kd"):
        Rig(small_policy(tmp_path), effort_joints=WITH_A_NECK)
    rig = Rig(small_policy(tmp_path), position_joints=WITH_A_NECK)
    rig.run(0.1, position=wobble())
    with pytest.raises(InputError, match="neck is to be held, but its position is unknown"):
        rig.supervisor.ask("run")
    rig.supervisor.ask("stop")
    assert "position_commands" not in rig.sent


def test_the_examples_files_agree_on_joints_and_interfaces(tmp_path):
    pytest.importorskip("xacro")
    from xml.etree import ElementTree

    call = f'<xacro:include filename="{EXAMPLE}/ros2_control.xacro"/><xacro:quadruped_ros2_control plugin="p"/>'
    (tmp_path / "r.xacro").write_text(f'<robot xmlns:xacro="http://www.ros.org/wiki/xacro">{call}</robot>')
    hardware = ElementTree.fromstring(expand_xacro(tmp_path / "r.xacro")[0])
    offered = {
        (joint.get("name"), each.get("name"))
        for joint in hardware.iter("joint")
        for each in joint.iter("command_interface")
    }
    sections = {
        name: each["ros__parameters"]
        for name, each in yaml.safe_load((EXAMPLE / "controllers.yaml").read_text()).items()
    }
    joints = yaml.safe_load((EXAMPLE / "policy.yaml").read_text())["/**/policy"]["ros__parameters"]["pd_joints"]
    assert offered == {(joint, interface) for joint in joints for interface in PD_INTERFACES}
    assert sections["controller_manager"]["enforce_command_limits"] is False
    for interface in PD_INTERFACES:
        assert sections[f"{interface}_controller"] == {"interface_name": interface, "joints": joints}
        assert "type" in sections["controller_manager"][f"{interface}_controller"]


def test_a_held_joint_that_comes_back_later_than_the_others_is_not_pulled_to_its_old_place(tmp_path):
    rig = Rig(small_policy(tmp_path), position_joints=WITH_A_NECK, start_mode="run")
    rig.run(0.2, names=WITH_A_NECK, position=wobble([0, 0, 0, 0.7]))
    rig.run(2, joints=False)
    rig.sent.clear()
    rig.run(0.2, position=wobble())
    rig.run(0.2, names=WITH_A_NECK, position=wobble([0, 0, 0, -1]))
    assert rig.rows("position_commands")[:, 3] == pytest.approx(-1)
