import pytest

from thrust_rl_ros.ros.parameter_file import FILE_VARIABLE, locating_parameter_errors, parameters_for
from thrust_rl_ros.ros.parameters import allowed_values
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError, refuse_misspelt
from thrust_rl_ros.utils.validation import validate

REACHING = ["/**: %s", "/**/policy: %s", "/*/policy: %s", "a/policy: %s", "a: {policy: %s}"]
MISSING = ["policy: %s", "/a/policy_node: %s", "/*: %s", "%s", "/**: {ros_parameters: %s}"]


@pytest.mark.parametrize("section", REACHING + MISSING)
def test_a_section_reaches_the_nodes_that_it_names(tmp_path, section):
    (tmp_path / "p.yaml").write_text(section % "{ros__parameters: {dry_run: true}}")
    assert parameters_for(tmp_path / "p.yaml", "/a/policy") == ({"dry_run": True} if section in REACHING else {})


def test_a_nodes_own_section_beats_a_wildcard_whatever_the_order_and_type(tmp_path):
    (tmp_path / "p.yaml").write_text("policy: {ros__parameters: {a: 0.5}}\n/**: {ros__parameters: {a: 2, b: , c: [1]}}")
    assert parameters_for(tmp_path / "p.yaml", "/policy") == {"a": 0.5, "b": "", "c": "[1]"}


def complaint_about(values):
    with pytest.raises(InputError) as caught, locating_parameter_errors("/a/policy", values):  # noqa: PT012
        refuse_misspelt(values, PolicyParameters.model_fields, "parameter")
        validate(PolicyParameters, values)
    return str(caught.value)


@pytest.mark.parametrize("is_launched", [True, False])
@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("sensor_timeout: 50", "sensor_timeout: Input should be less than or equal to 10, not 50."),
        ("sensor_timeout: 0,2", "sensor_timeout: Input should be a valid number"),
        ("sensor_timeout: yes", "sensor_timeout: it is no switch"),
        ("guards_off: [tilt, frozzen]", "guards_off: unknown guard 'frozzen'"),
        ("dryrun: true", "dryrun: unknown parameter 'dryrun'. Did you mean 'dry_run'?"),
        ("button_run: 3", "button_run: '3' occurs twice"),
        ("effort_joints: [a, b, a]", "effort_joints: 'a' occurs twice"),
    ],
)
def test_a_wrong_parameter_is_named_with_its_line(tmp_path, monkeypatch, is_launched, typed, problem):
    path = tmp_path / "my robot.yaml"
    path.write_text(f"\ufeffa:\r\n  policy:\r\n    ros__parameters:\r\n      device: CPU\r\n      {typed}\r\n")
    if is_launched:
        monkeypatch.setenv(FILE_VARIABLE, str(path))
    else:
        monkeypatch.setattr("sys.argv", ["policy_node", "--ros-args", "--params-file", str(path)])
    assert complaint_about(parameters_for(path, "/a/policy")).startswith(f"{path}: line 5: {problem}")


def test_a_line_that_an_argument_overrode_is_not_blamed(tmp_path, monkeypatch):
    (tmp_path / "p.yaml").write_text("/**: {ros__parameters: {sensor_timeout: 2}}")
    monkeypatch.setenv(FILE_VARIABLE, str(tmp_path / "p.yaml"))
    assert complaint_about({"sensor_timeout": 50}).startswith("parameter: sensor_timeout: Input should be")


def test_ranges_in_words():
    names = ("sensor_timeout", "cmd_vel_timeout", "button_run", "device", "dry_run", "policy")
    words = ["above 0, at most 10", "at least 0", "-1 to 255", "auto, cuda or cpu", "true or false", ""]
    assert [allowed_values(PolicyParameters.model_fields[name]) for name in names] == words
