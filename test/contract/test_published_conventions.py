"""The contract has room for published policies of frameworks that have no importer."""

import pytest

from support.conventions import WRITERS
from support.published import Case
from thrust_rl_ros import Controller


@pytest.mark.usefixtures("users_package")
@pytest.mark.parametrize("name", WRITERS)
def test_a_contract_reproduces_the_published_trace(tmp_path, device, name):
    case = Case(name)
    WRITERS[name](case, tmp_path / "policy.onnx")
    case.assert_reproduced_by(Controller.load(tmp_path / "policy.onnx", device))
