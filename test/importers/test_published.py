import pytest

from support.published import NAMES, Case
from thrust_rl_ros import Controller
from thrust_rl_ros.importers.convert import import_policy


@pytest.mark.parametrize("name", NAMES)
def test_a_published_policy_imports_and_matches_its_trace(tmp_path, name, device):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "policy.onnx", case.robot)
    controller = Controller.load(tmp_path / "policy.onnx", device)
    case.assert_reproduced_by(controller)
    limits = dict(zip(controller.spec.joint_names, controller.spec.limits.torque, strict=True))
    assert limits == dict(zip(case.facts["joint_names"], case.facts["torque_limit"], strict=True))
