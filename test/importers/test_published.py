import math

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
    of_model = dict(zip(case.facts["joint_names"], case.facts["torque_limit"], strict=True))
    # rl_sar's own limit stays where it is tighter than the model's.
    own = 23.5 if name == "rl_sar_go2w_wheeled" else math.inf
    assert limits == {joint: min(limit, own) for joint, limit in of_model.items()}
