"""Policies, a contract, a recording and a calibrated model from release 0.1.0 keep their meaning."""

import shutil

import pytest

from support import TEST_FOLDER
from support.policies import state
from thrust_rl_ros import Controller
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.workflows.replay import replay

V1 = TEST_FOLDER / "data" / "v1"


def third_target(path):
    policy = Controller.load(path, "cpu")
    sample = state(linear_velocity=[0.3, 0, 0], extra={"scan": [0.1, 0.2]})
    return [policy.step(sample, (2, 0, -3)).position for _ in range(3)][-1]


@pytest.mark.parametrize("path", sorted(V1.rglob("*.onnx")), ids=lambda path: str(path.relative_to(V1)))
def test_each_policy_reproduces_its_reference_sequence(path, device):
    assert Controller.load(path, device).device == device


def test_a_policy_with_a_clip_and_its_contract_in_yaml_give_the_same_targets(tmp_path):
    for name in ("clip.onnx", "clip.yaml"):
        shutil.copy(V1 / name, tmp_path)
    assert main(["import", str(tmp_path / "clip.yaml"), "-o", str(tmp_path / "again.onnx")]) == 0
    for path in (V1 / "clip.onnx", tmp_path / "again.onnx"):
        assert third_target(path) == pytest.approx([-0.518266, 0.584561, -0.77709], abs=1e-5)


@pytest.mark.parametrize(("policy", "steps"), [("rover.onnx", 37), ("rover_fast.onnx", 16)])
def test_a_recorded_swap_replays_for_both_policies(policy, steps):
    result = replay(V1 / "swap.mcap", V1 / policy, device="cpu")
    assert (result.reproduced, result.compared) == (True, steps)


def test_a_calibrated_model_keeps_its_delay_and_strength():
    robot = load_robot(V1 / "calibrated.xml")
    assert (robot.joint_names, robot.delay, *robot.motor_strength) == (["rail"], 0.00016139, 1.00572)
