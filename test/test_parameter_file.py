import pytest

from thrust_rl_ros.errors import InputError
from thrust_rl_ros.ros.parameter_file import require_section


@pytest.mark.parametrize("section", ["/**: %s", "/**/policy: %s", "/*/policy: %s", "a/policy: %s", "a: {policy: %s}"])
def test_a_section_that_reaches_the_node_is_accepted(tmp_path, section):
    (tmp_path / "p.yaml").write_text(section % "{ros__parameters: {dry_run: true}}")
    assert require_section(tmp_path / "p.yaml", ["/a/policy"]) is None


@pytest.mark.parametrize("section", ["policy: %s", "/a/policy_node: %s", "/*: %s", "%s", "/**: {ros_parameters: %s}"])
def test_a_file_that_ros_would_ignore_is_refused(tmp_path, section):
    (tmp_path / "p.yaml").write_text(section % "{ros__parameters: {dry_run: true}}")
    with pytest.raises(InputError, match="has no parameters for /a/policy"):
        require_section(tmp_path / "p.yaml", ["/a/policy"])
