import numpy as np
import onnx
import pytest
from onnx import helper

from support import CART_POLE, ROVER
from support.dialects import DEPLOY_YAML, write_mjlab, write_unitree
from support.policies import WHEELS, linear, network
from thrust_rl_ros import RobotState
from thrust_rl_ros.control.loading import load_policy
from thrust_rl_ros.errors import InputError
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.importers.finding import find_policy

pytest.importorskip("mujoco")


def imported(folder, robot=ROVER, **options):
    import_policy(folder, folder / "out.onnx", robot, **options)
    return load_policy(folder / "out.onnx", "cpu").runner


def unitree(folder, *replacements, inputs=10, **options):
    text = DEPLOY_YAML
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    write_unitree(folder, text, inputs)
    return imported(folder, **options)


def step(runner, position, command=(0, 0, 0)):
    state = RobotState(position)
    return runner.act(runner.decide(state, command), state)


def test_unitree_gains_and_poses_are_in_motor_order_and_the_rest_in_policy_order(tmp_path):
    runner = unitree(tmp_path)
    spec = runner.spec
    assert spec.joint_names == ["front_left", "rear_left", "front_right", "rear_right"]
    assert (list(spec.kp), list(spec.kd), spec.control_dt) == ([11, 13, 10, 12], [1.1, 3.1, 0.1, 2.1], 0.02)
    assert (spec.stand.position, spec.stand.kp) == ([0.2, 0.4, 0.1, 0.3], [61, 63, 60, 62])
    assert (spec.lie.position, spec.damping_kd, spec.limits.torque) == ([2, 4, 1, 3], [2, 4, 1, 3], [10] * 4)
    step(runner, [0, 0, 0, 0], (0.1, 0.2, 0.3))
    targets = step(runner, [0.6, 0, 0, 9], (5, 0, 0))
    assert runner.frame == pytest.approx([2, 0, 0, 10, 5])
    assert targets.action == pytest.approx([0.2, 0.4, 0.4, 2])
    assert targets.position == pytest.approx([0.2, 0.4, 0.5, 0.9])


def test_unitree_options_among_the_terms_change_layout_and_order(tmp_path):
    runner = unitree(tmp_path, ("observations:\n", "observations:\n  use_gym_history: true\n  scale_first: true\n"))
    assert step(runner, [0, 0, 0, 0.9], (0.1, 0, 0)).action == pytest.approx([0.2, 0, 0, 1])


def test_unitree_groups_feed_the_inputs_of_their_name(tmp_path):
    head, terms = DEPLOY_YAML.split("observations:\n")
    write_unitree(tmp_path, head + "observations:\n  obs:\n" + "".join(f"  {line}\n" for line in terms.splitlines()))
    assert [term.input for term in imported(tmp_path).spec.observation] == ["obs", "obs"]


def test_the_unitree_clock_starts_two_steps_in(tmp_path):
    runner = unitree(
        tmp_path, ("observations:\n", "observations:\n  gait_phase: {params: {period: 0.16}}\n"), inputs=12
    )
    assert step(runner, [0] * 4).action[:2] == pytest.approx([1, 0], abs=1e-6)
    assert any("two steps in" in assumption for assumption in runner.spec.origin.assumptions)


def test_unitree_wheels_take_velocities_and_a_clip_bounds_the_target(tmp_path):
    actions = DEPLOY_YAML[DEPLOY_YAML.index("  JointPositionAction") : DEPLOY_YAML.index("observations")]
    split = (
        "  JointPositionAction: {joint_ids: [0, 1, 3], scale: [1, 1, 1], clip: [[-1, 0.5], [-1, 1], [-1, 1]]}\n"
        "  JointVelocityAction: {joint_ids: [2], scale: [5], offset: [0]}\n"
    )
    targets = step(unitree(tmp_path, (actions, split), ("[10, 11,", "[0, 11,")), [0] * 4, (1, 0, 0))
    assert (list(targets.position), list(targets.velocity)) == ([0.5, 0, 0.3, 0], [0, 0, 10, 0])


def test_empty_motor_slots_are_skipped(tmp_path):
    gaps = [("[1, 3, 0, 2]", "[1, 5, 0, 4]"), ("11, 12", "11, 0, 0, 12"), ("1.1, 2.1", "1.1, 0, 0, 2.1")]
    run = write_unitree(tmp_path, DEPLOY_YAML.replace(*gaps[0]).replace(*gaps[1]).replace(*gaps[2]))
    (tmp_path / "config" / "config.yaml").unlink()
    spec = imported(run).spec
    assert spec.joint_names == ["front_left", "rear_left", "front_right", "rear_right"]
    assert (list(spec.kp), spec.stand) == ([11, 13, 10, 12], None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "joint_pos_rel:",
            "joint_pos_real:",
            "unknown observation term 'joint_pos_real'. Did you mean 'joint_pos_rel'",
        ),
        ("JointPositionAction", "BowAction", "unknown action 'BowAction'"),
        ("step_dt: 2e-2\n", "", "step_dt: this is missing"),
        ("[10, 11, 12, 13]", "[10, 11]", "stiffness has 2 values"),
        ("[1, 3, 0, 2]", "[1, 1, 0, 2]", "'1' occurs twice in joint_ids_map"),
        ("[3, 0]", "[4, 0]", "joint_ids has 4"),
        ("[null, null, null]", "[0, 2, null]", "only the slice of all joints"),
        ("[2, 2, 2], history_length: 2", "[2, 2, 2], history_length: 3", "takes 10 values, but the terms give 13"),
    ],
)
def test_a_bad_deploy_file_is_named_and_nothing_is_written(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"deploy.yaml: .*{message}"):
        unitree(tmp_path, (old, new))
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(("robot", "message"), [(None, "Give --robot"), (CART_POLE, "4 joints, but the robot has 1")])
def test_unitree_needs_the_right_robot(tmp_path, robot, message):
    with pytest.raises(InputError, match=message):
        unitree(tmp_path, robot=robot)


def test_mjlab_needs_no_robot_and_says_what_it_assumed(tmp_path):
    write_mjlab(tmp_path / "run.onnx")
    runner = imported(tmp_path, robot=None)
    assert (runner.spec.joint_names, list(runner.spec.kp), runner.spec.control_dt) == (WHEELS, [10, 11, 12, 13], 0.02)
    assert step(runner, [1.1, 0.2, 0.3, -0.6]).position == pytest.approx([0.6, 0.2, 0.3, -0.1])
    assert any("--control-dt" in assumption for assumption in runner.spec.origin.assumptions)
    told = imported(tmp_path, control_dt=0.01).spec
    assert told.control_dt == 0.01
    assert not any("--control-dt" in assumption for assumption in told.origin.assumptions)


def test_mjlab_scale_clip_and_history_are_read(tmp_path):
    shaping = {
        "scale": "2.000;2.000;1.000;1.000,1.000",
        "clip": "-1.000;1.000,-inf;inf",
        "history_length": "2.000,0.000",
    }
    metadata = {f"observation_terms_{key}": text for key, text in shaping.items()}
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(11, 4)), **metadata)
    runner = imported(tmp_path)
    step(runner, [9, 0.7, 0.8, 0.4])
    assert step(runner, [0] * 4).action == pytest.approx([2, 1, 0.5, 0])


def test_mjlab_recurrent_state_is_carried(tmp_path):
    nodes = [helper.make_node("Add", ["obs", "h_in"], ["h_out"]), helper.make_node("Neg", ["h_out"], ["actions"])]
    model = network(nodes, {"obs": [1, 4], "h_in": [1, 4]}, {"actions": [1, 4], "h_out": [1, 4]})
    write_mjlab(tmp_path / "run.onnx", model, observation_names="joint_pos")
    runner = imported(tmp_path)
    assert [step(runner, [1.1, 0, 0, 0]).action[0] for _ in range(2)] == pytest.approx([-1, -2])


def test_mjlab_passive_joints_are_told_by_the_robot(tmp_path):
    metadata = {"joint_names": "hinge,rail", "joint_stiffness": "9", "joint_damping": "1", "default_joint_pos": "0,0"}
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(5, 1)), **metadata)
    with pytest.raises(InputError, match="give --robot"):
        imported(tmp_path, robot=None)
    spec = imported(tmp_path, robot=CART_POLE).spec
    assert (spec.action_joints, list(spec.kp)) == (["rail"], [0, 9])


@pytest.mark.usefixtures("users_package")
def test_a_term_that_the_dialect_lacks_comes_from_the_users_package(tmp_path):
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(5, 4)), observation_names="joint_pos,smoothed_range")
    assert "range" in imported(tmp_path).tables.extras


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_names": "joint_pos,height_scan"}, "unknown observation term 'height_scan'"),
        ({"joint_stiffness": ""}, "lacks 'joint_stiffness'"),
        ({"action_scale": "big"}, "'action_scale' must hold numbers"),
        ({"command_names": "motion"}, "lacks 'anchor_body_name'"),
        ({"observation_terms_scale": "1.0"}, "1 entries for 2 terms"),
        ({"joint_names": "front_left,front_right,rear_left,tail"}, "no joint tail.*--rename 'tail=rear_right'"),
    ],
)
def test_bad_mjlab_metadata_is_named(tmp_path, changes, message):
    write_mjlab(tmp_path / "run.onnx", **changes)
    with pytest.raises(InputError, match=message):
        imported(tmp_path)


def test_a_policy_is_found_from_either_file_or_any_folder_above(tmp_path, monkeypatch):
    run = write_unitree(tmp_path / "my robot")
    monkeypatch.chdir(run / "params")
    for source in (tmp_path, run, run / "exported", run / "exported" / "policy.onnx", type(run)("deploy.yaml")):
        assert find_policy(source)[1].main == run / "params" / "deploy.yaml"


def test_no_policy_several_and_a_cut_off_one_are_told_apart(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        find_policy(tmp_path / "absent")
    with pytest.raises(InputError, match=r"found no policy.*unitree_rl_lab.*mjlab"):
        find_policy(tmp_path)
    first, second = write_mjlab(tmp_path / "a" / "run.onnx"), write_mjlab(tmp_path / "b" / "run.onnx")
    with pytest.raises(InputError, match="holds 2 policies"):
        find_policy(tmp_path)
    second.write_bytes(first.read_bytes()[:99])
    with pytest.raises(InputError, match="cut off"):
        find_policy(second.parent)


def test_only_an_earlier_import_is_ever_overwritten(tmp_path):
    source = write_mjlab(tmp_path / "run.onnx")
    before = source.read_bytes()
    with pytest.raises(InputError, match="exists and is not a thrust_rl_ros policy"):
        import_policy(source, source)
    assert source.read_bytes() == before
    imported(tmp_path)
    with pytest.raises(InputError, match="already"):
        import_policy(tmp_path / "out.onnx", tmp_path / "again.onnx")


def test_unitree_settings_are_never_dropped_in_silence(tmp_path):
    option = ("observations:\n", 'observations:\n  use_gym_history: "false"\n')
    spec = unitree(tmp_path, ("base_velocity", "twist"), ("scale: [10, 10]", "scales: [10, 10]"), option).spec
    assert (spec.command_limits[0], spec.history.layout) == ((-0.5, 1.0), "term_major")
    assert "observations.joint_pos_rel.scales is unknown" in " ".join(spec.origin.assumptions)


def test_the_exported_network_wins_over_a_stray_one(tmp_path):
    onnx.save(linear(np.zeros((10, 4))), write_unitree(tmp_path) / "params" / "policy.onnx")
    assert step(imported(tmp_path), [0, 0, 0, 0], (0.1, 0, 0)).action[0] == pytest.approx(0.2)
