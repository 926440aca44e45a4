import pytest

from thrust_rl_ros.ros.parameter_file import parameters_for

REACHING = ["/**: %s", "/**/policy: %s", "/*/policy: %s", "a/policy: %s", "a: {policy: %s}"]
MISSING = ["policy: %s", "/a/policy_node: %s", "/*: %s", "%s", "/**: {ros_parameters: %s}"]


@pytest.mark.parametrize("section", REACHING + MISSING)
def test_a_section_reaches_the_nodes_that_it_names(tmp_path, section):
    (tmp_path / "p.yaml").write_text(section % "{ros__parameters: {dry_run: true}}")
    assert parameters_for(tmp_path / "p.yaml", "/a/policy") == ({"dry_run": True} if section in REACHING else {})


def test_a_nodes_own_section_beats_a_wildcard_whatever_the_order_and_type(tmp_path):
    (tmp_path / "p.yaml").write_text("policy: {ros__parameters: {a: 0.5}}\n/**: {ros__parameters: {a: 2, b: , c: [1]}}")
    assert parameters_for(tmp_path / "p.yaml", "/policy") == {"a": 0.5, "b": "", "c": "[1]"}
