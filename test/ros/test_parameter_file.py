import pytest

from thrust_rl_ros.ros.parameter_file import FILE_VARIABLE, locating_parameter_errors, parameters_for
from thrust_rl_ros.ros.parameters import allowed_values
from thrust_rl_ros.ros.stray_parameters import refuse_strays
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError, meant_name, refuse_misspelt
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


def stray_in(folder, text, node="/policy"):
    (folder / "p.yaml").write_text(text.replace("RP", "ros__parameters"))
    try:
        refuse_strays(folder / "p.yaml", node, "policy", PolicyParameters.model_fields)
    except InputError as error:
        return str(error).partition("line ")[2]
    return ""


@pytest.mark.parametrize(
    ("text", "node", "message"),
    [
        ("/**: {RP: {device: cpu}}\npolicy_node: {RP: {dry_run: true}}", "/policy", "2: policy_node: no node has this"),
        ("policy: {RP: {device: cpu}}\nPolicy: {RP: {imu_yaw: 1}}", "/policy", "Name it '/policy'"),
        ("thrust_rl_ros: {RP: {gamepad: true}}", "/policy", "no node has this name"),
        ("my_robot: {RP: {dry_run: true}}", "/policy", "no node has this name"),
        ("/**: {RP: {device: cpu}}\npolicy: {RP: {dry_run: true}}", "/go2/policy", "Name it '/go2/policy'"),
        ("policy: {RP: {dry_run: true}}", "/legs", "Name it '/legs'"),
        ("policy: {ros_parameters: {dry_run: true}}", "/policy", "this does nothing here"),
        ("policy:\n  RP: {device: cpu}\n  dry_run: true", "/policy", "3: policy.dry_run: this does nothing here"),
        ("dry_run: true", "/policy", "this does nothing here"),
        ("/**: {RP: {dryRun: true}}", "/policy", "Did you mean 'dry_run'"),
        ("/**: {RP: {safety: {dry_run: true}}}", "/policy", "Did you mean 'dry_run'"),
        ("policy: {RP: {no_motors: true}}", "/policy", "unknown parameter 'no_motors'"),
    ],
)
def test_what_looks_meant_for_the_node_and_does_nothing_is_refused(tmp_path, text, node, message):
    assert message in stray_in(tmp_path, text, node)


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("/**: {RP: {robot_name: go2, use_sim_time: true}}\njoy_node: {RP: {device_id: 0}}", "/policy"),
        ("policy: {RP: {dry_run: true}}\ncamera: {RP: {device: /dev/video0}}\nsim: {RP: {driver: forward}}", "/policy"),
        ("a/policy: {RP: {dry_run: true}}\nb/policy: {RP: {dry_run: true}}", "/a/policy"),
        ("policy_arm: {RP: {dry_run: true}}\npolicy_legs: {RP: {dry_run: true}}", "/policy_arm"),
        ("policy: {RP: {qos_overrides: {/clock: {subscription: {depth: 1}}}}}", "/policy"),
    ],
)
def test_what_may_be_another_nodes_is_let_through(tmp_path, text, node):
    assert stray_in(tmp_path, text, node) == ""


def test_a_name_in_another_style_is_refused_and_a_parents_own_is_not():
    known = [*PolicyParameters.model_fields, "namespace", "imu_topic"]
    typed = ["dryRun", "DRY_RUN", "dry-run", "dry", "is_dry_run", "startMode", "IMU_YAW", "sensor_timout"]
    assert [meant_name(name, known) for name in typed] == [*["dry_run"] * 5, "start_mode", "imu_yaw", "sensor_timeout"]
    assert not any(meant_name(name, known) for name in ("use_namespace", "scan_topic", "use_rviz", "dry_mass", "robot"))
