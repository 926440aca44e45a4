"""Isaac Lab's Reach task, from its files to a check on an arm."""

import re

import numpy as np
import onnx
import pytest

from support.importing import imported, step, write_yaml
from support.policies import ARM_JOINTS, linear
from support.rigs import ARM, SimRig
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.messages.encode import encode_pose
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check

MDP = "isaaclab.envs.mdp"
# The elbow is at a right angle, so the tool is at (0.6, 0, 0.9), and these are the joints' turns for each metre.
TURNS = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 1]]) / 0.6


def reach(folder, sim="physx", gain=1.0, body="tool", yaw=(0, 0)):
    robot = {"init_state": {"joint_pos": {"elbow": np.pi / 2}}}
    robot["actuators"] = {"arm": {"joint_names_expr": [".*"], "stiffness": 2000.0, "damping": 200.0}}
    ranges = {"pos_x": [0.5, 0.7], "pos_y": [-0.1, 0.1], "pos_z": [0.8, 1.0], "roll": [0, 0], "pitch": [0, 0]}
    command = {"class_type": f"{MDP}.commands.pose_command:UniformPoseCommand", "body_name": body}
    term = {"func": f"{MDP}.observations:generated_commands", "params": {"command_name": "ee_pose"}}
    action = {"class_type": f"{MDP}.actions:JointPositionAction", "joint_names": ARM_JOINTS, "preserve_order": True}
    environment = {"sim": {"dt": 0.01, sim: {"solver_type": 1}}, "decimation": 2, "scene": {"robot": robot}}
    environment |= {"observations": {"policy": {"pose_command": term}}, "actions": {"arm": action}}
    environment["commands"] = {"ee_pose": command | {"ranges": ranges | {"yaw": list(yaw)}}}
    write_yaml(folder / "params" / "env.yaml", environment)
    weights = np.zeros((7, 3))
    weights[:3], weights[3] = gain * TURNS, -gain * np.array([0.6, 0, 0.9]) @ TURNS
    (folder / "exported").mkdir(exist_ok=True)
    onnx.save(linear(weights), folder / "exported" / "policy.onnx")
    (folder / "arm.xml").write_text(ARM.read_text().replace("<option ", '<option gravity="0 0 0" '))
    return imported(folder, folder / "arm.xml")


@pytest.mark.parametrize(("sim", "seen"), [("physx", [0.8, 0, 0, 0.6]), ("physics", [0, 0, 0.6, 0.8])])
def test_the_goal_has_the_ranges_of_training_and_the_quaternions_order_of_its_release(tmp_path, sim, seen):
    runner = reach(tmp_path, sim, yaw=(-np.pi / 2, np.pi / 2))
    assert (runner.spec.command.rest, runner.spec.command.body) == ([0.6, 0, 0.9, 0, 0, 0, 1], "tool")
    half = pytest.approx(0.5**0.5, abs=1e-6)
    assert runner.spec.command_limits[2:] == [(0.8, 1), (0, 0), (0, 0), (pytest.approx(-(0.5**0.5)), half), (half, 1)]
    step(runner, [0, 0, 0], [0.5, 0.1, 1, 0, 0, 0.6, 0.8])
    assert runner.frame == pytest.approx([0.5, 0.1, 1, *seen])


def test_check_judges_the_distance_to_the_goals(tmp_path, capsys):
    reach(tmp_path)
    arguments = [str(tmp_path / "out.onnx"), "--robot", str(tmp_path / "arm.xml"), "--plot", str(tmp_path / "p.png")]
    assert main(["check", *arguments, "--seconds", "2"]) == 0
    # The policy is linear, and the arm is not.
    assert re.search(r"PASSED: it came within 1\.\d cm of every goal", capsys.readouterr().out)
    reach(tmp_path, gain=0.0)
    result = check(tmp_path / "out.onnx", tmp_path / "arm.xml", seconds=2, plot=tmp_path / "p.png")
    assert [run.outcome for run in result.runs] == ["ok", *["not_followed"] * 8]
    assert (result.passed, result.runs[1].distance) == (False, pytest.approx(0.07 * 3**0.5, abs=1e-3))


def test_a_body_that_the_model_lacks_is_named_with_the_fix(tmp_path):
    reach(tmp_path, body="tool0")
    with pytest.raises(InputError, match=r"no site or body 'tool0'. Did you mean 'tool'.*--set command.body="):
        check(tmp_path / "out.onnx", tmp_path / "arm.xml")


def test_the_arm_does_not_leap_at_its_goal(tmp_path):
    reach(tmp_path, gain=5.0)
    rig = SimRig(tmp_path / "out.onnx", tmp_path / "arm.xml", start_mode="run")
    rig.give("goal", encode_pose(0, [0.6, 0.1, 0.9, 0, 0, 0, 1]))
    rig.run(1.5)
    pan = rig.rows("joint_commands")[:, 0, 0]
    assert (np.diff(pan).max() / 0.02, pan[-1]) == pytest.approx((1.0, 0.5 / 0.6))
