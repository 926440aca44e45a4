import math
from dataclasses import replace

import onnx
import pytest

from support.published import NAMES, Case
from thrust_rl_ros import Controller
from thrust_rl_ros.importers.convert import import_policy


@pytest.mark.parametrize("name", NAMES)
def test_a_published_policy_imports_and_matches_its_trace(tmp_path, name, device):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "policy.onnx", case.robot, precision="float64")
    controller = Controller.load(tmp_path / "policy.onnx", device)
    case.assert_reproduced_by(controller)
    limits = dict(zip(controller.spec.joint_names, controller.spec.limits.torque, strict=True))
    of_model = dict(zip(case.facts["joint_names"], case.facts["torque_limit"], strict=True))
    # rl_sar's own limit stays where it is tighter than the model's.
    own = 23.5 if name == "rl_sar_go2w_wheeled" else math.inf
    assert limits == {joint: min(limit, own) for joint, limit in of_model.items()}


@pytest.mark.parametrize("name", ["rl_sar_go2w_wheeled", "unitree_rl_gym_g1_lstm"])
def test_by_default_torchscript_is_in_float32_and_matches_each_step_of_its_trace(tmp_path, name):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "policy.onnx", case.robot)
    assert onnx.TensorProto.DOUBLE not in {
        each.data_type for each in onnx.load(tmp_path / "policy.onnx").graph.initializer
    }
    controller = Controller.load(tmp_path / "policy.onnx", "cpu")
    runner, traced = controller._runner, iter(case.trace["net_output"].astype(float))

    def step(state, command):
        """Goes on from the trace's action. On sensors that do not answer it, its own would magnify any rounding."""
        output = runner.infer(state, command)
        targets = runner.apply(next(traced), state)
        return replace(targets, action=output)

    controller.step = step
    case.assert_reproduced_by(controller)
