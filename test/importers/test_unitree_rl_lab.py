import numpy as np
import onnx
import pytest
from scipy.spatial.transform import Rotation

from support import CART_POLE
from support.framework_files import DEPLOY_YAML, write_mjlab, write_unitree
from support.importing import (
    BIPED,
    LEGS,
    WAIST,
    assert_acts_like,
    imported,
    samples,
    seen_by_torso,
    step,
    write_network,
    write_yaml,
)
from support.policies import WHEELS, linear
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.overrides import apply_overrides


def unitree(folder, *replacements, inputs=10, **options):
    text = DEPLOY_YAML
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    write_unitree(folder, text, inputs)
    return imported(folder, **options)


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


CLOCK = ("observations:\n", "observations:\n  gait_phase: {params: {period: 0.16}}\n")


def test_the_unitree_clock_starts_two_steps_in_and_may_stop_at_a_standstill(tmp_path):
    with pytest.raises(InputError, match=r"--choose standstill=runs\|zeros"):
        unitree(tmp_path, CLOCK, inputs=12)
    runner = imported(tmp_path, choose={"standstill": "runs"})
    assert step(runner, [0] * 4).action[:2] == pytest.approx([1, 0], abs=1e-6)
    assert "two steps in" in runner.assumed
    header = tmp_path / "include/isaaclab/envs/mdp/observations/observations.h"
    header.parent.mkdir(parents=True)
    header.write_text("REGISTER_OBSERVATION(gait_phase)\n{\n    if (cmd_norm < 0.1) return zeros;\n}\n")
    assert list(step(imported(tmp_path), [0] * 4).action[:2]) == [0, 0]


def write_training(run, **changes):
    function = "isaaclab.envs.mdp.observations:"
    terms = {
        "command": {"func": function + "generated_commands", "scale": 2},
        "joints": {"func": function + "joint_pos_rel", "scale": 10, "params": {"asset_cfg": {"joint_ids": [3, 0]}}},
    }
    robot = {"actuators": {"all": {"joint_names_expr": ".*", "stiffness": 30, "damping": 1, "armature": 0.01}}}
    action = {"class_type": "isaaclab:JointPositionAction", "scale": {".*": 0.5, "rear_right": 0.2504}}
    environment = {"sim": {"dt": 0.005}, "decimation": 4, "scene": {"robot": robot}, "actions": {"all": action}}
    environment["observations"] = {"policy": {"history_length": 2, **terms}}
    write_yaml(
        run / "params" / "env.yaml", apply_overrides(environment, [f"{key}={value}" for key, value in changes.items()])
    )


@pytest.mark.parametrize(
    ("change", "key", "taken"),
    [
        ({"actions.all.scale": 0.3}, "action.scale", lambda spec: spec.action.scale == [0.3] * 4),
        ({"decimation": 2}, "control_dt", lambda spec: spec.control_dt == 0.01),
        ({"observations.policy.joints.scale": 5}, "observation", lambda spec: spec.observation[1].scale == [5]),
        (
            {"scene.robot.init_state.joint_pos": "{.*: 0.7}"},
            "default_position",
            lambda spec: list(spec.default_position) == [0.7] * 4 and spec.action.offset is None,
        ),
    ],
)
def test_where_the_deployment_differs_from_the_training_the_training_holds(tmp_path, change, key, taken):
    write_training(run := write_unitree(tmp_path))
    same = imported(run)
    assert (f"differ in {key}" in same.warnings, taken(same.spec), same.spec.armature) == (False, False, [0.01] * 4)
    assert ("differ in kp: 11 and 30" in same.warnings, same.spec.kp[0]) == (True, 11)
    write_training(run, **change)
    runner = imported(run)
    assert (f"differ in {key}" in runner.warnings, taken(runner.spec)) == (True, True)
    assert not taken(imported(run, choose={key: "deploy.yaml"}).spec)


def test_the_networks_metadata_names_the_joints_and_is_compared(tmp_path):
    run = write_unitree(tmp_path)
    write_mjlab(run / "exported" / "policy.onnx", linear(np.eye(10, 4)))
    runner = imported(run)
    assert (runner.spec.joint_names, runner.spec.action.scale) == (WHEELS, [0.5] * 4)
    assert "deploy.yaml and metadata differ in action.scale: 0.25 and 0.5" in runner.warnings


def test_a_policy_that_was_never_told_to_turn_gets_no_yaw_rate(tmp_path):
    straight = "{ranges: {lin_vel_x: [0, 1], ang_vel_z: [0, 0]}, limit_ranges: {ang_vel_z: [-1, 1]}}"
    for curriculum, limits in (("lin_vel_cmd_levels", (0, 0)), ("ang_vel_cmd_levels", (-0.2, 0.2))):
        write_training(run := write_unitree(tmp_path), **{"commands.v": straight, f"curriculum.{curriculum}.func": "f"})
        assert imported(run).spec.command_limits[2] == limits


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


def test_unitree_settings_are_never_dropped_in_silence(tmp_path):
    option = ("observations:\n", 'observations:\n  use_gym_history: "false"\n')
    with pytest.raises(InputError, match=r"unknown observations.joint_pos_rel.scales, which may change"):
        unitree(tmp_path, ("base_velocity", "twist"), ("scale: [10, 10]", "scales: [10, 10]"), option)
    spec = imported(tmp_path, ignore=["scales"]).spec
    assert (spec.command_limits[0], spec.history.layout) == ((-0.5, 1.0), "term_major")
    assert "no effect: observations.joint_pos_rel.scales" in " ".join(spec.origin.assumptions)


def test_the_exported_network_wins_over_a_stray_one(tmp_path):
    onnx.save(linear(np.zeros((10, 4))), write_unitree(tmp_path) / "params" / "policy.onnx")
    assert step(imported(tmp_path), [0, 0, 0, 0], (0.1, 0, 0)).action[0] == pytest.approx(0.2)


def test_weights_in_a_side_file_end_up_inside(tmp_path):
    exported = write_unitree(tmp_path) / "exported"
    onnx.save(
        linear(np.eye(10, 4)),
        exported / "policy.onnx",
        save_as_external_data=True,
        location="policy.onnx.data",
        size_threshold=0,
    )
    imported(tmp_path)
    (exported / "policy.onnx.data").unlink()
    assert not onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer[0].external_data
    with pytest.raises(InputError, match=r"side file.*Copy both"):
        imported(tmp_path)


def test_gains_may_leave_out_the_unused_motors_and_the_robot_may_have_them(tmp_path):
    run = write_unitree(tmp_path, DEPLOY_YAML.replace("[1, 3, 0, 2]", "[1, 6, 0, 4]"))
    runner = imported(run, BIPED)
    assert runner.spec.joint_names == ["left_knee", "waist_pitch_joint", "left_hip", "waist_yaw_joint"]
    assert list(runner.spec.kp) == [11, 13, 10, 12]
    assert "does not command the robot's right_hip, right_knee, waist_roll_joint" in runner.warnings


def test_the_trainings_own_motor_names_need_no_robot(tmp_path):
    run = write_unitree(tmp_path)
    write_yaml(
        run / "params" / "env.yaml",
        {"sim": {}, "decimation": 4, "scene": {"robot": {"joint_sdk_names": list("abcd")}}, "func": "isaaclab"},
    )
    spec = imported(run, robot=None).spec
    assert (spec.origin.framework, spec.joint_names) == ("unitree_rl_lab", list("bdac"))


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_a_mimic_policy_follows_the_clip_that_the_config_names(tmp_path, suffix):
    joints, run, random = [*WAIST, *LEGS], tmp_path / "config" / "policy" / "dance", np.random.default_rng(1)
    terms = {name: {"params": {}} for name in ("motion_command", "motion_anchor_ori_b")}
    deploy = {"joint_ids_map": [12, 13, 14, 0, 1, 2, 3], "step_dt": 0.02, "stiffness": [9] * 15, "damping": [1] * 15}
    deploy |= {"default_joint_pos": [0] * 7, "actions": {"JointPositionAction": {}}, "observations": terms}
    write_yaml(run / "params" / "deploy.yaml", deploy)
    state = {"policy_dir": "config/policy/dance/", "motion_file": f"clip.{suffix}", "time_start": 0.04, "fps": 25}
    write_yaml(tmp_path / "config" / "config.yaml", {"FSM": {"Dance": state}})
    weights = write_network(run / "exported" / "policy.onnx", 20, 7)
    rates, root = random.normal(0, 1, 7), Rotation.from_euler("ZYX", [2, 0.1, 0.2])
    if suffix == "npz":
        bodies = {"body_pos_w": np.zeros((9, 2, 3)), "body_quat_w": np.tile(np.roll(root.as_quat(), 1), (9, 2, 1))}
        np.savez(tmp_path / "clip.npz", joint_pos=np.outer(np.arange(9) * 0.02, rates), joint_vel=[rates] * 9, **bodies)
    else:
        rows = [[0, 0, 0, *root.as_quat() * (-1) ** row, *np.roll(rates, 4) * row / 25] for row in range(4)]
        np.savetxt(tmp_path / "clip.csv", rows, delimiter=",")
    first = next(samples(joints))

    def pose(index):  # Four rows of 40 ms are stretched over 160 ms.
        return rates * 0.02 * min(index + 2, 8) * (1 if suffix == "npz" else 3 / 4)

    def loop(sample):
        now, start = (root * Rotation.from_euler("ZXY", pose(index)[:3]) for index in (sample.index, 0))
        return np.concatenate([pose(sample.index), rates, seen_by_torso(sample, first, now, start)]) @ weights

    assert_acts_like(imported(run, BIPED), loop, joints)
    (tmp_path / f"clip.{suffix}").write_text("1,2\nthree")
    with pytest.raises(InputError, match=r"clip.\w+: it is no (motion clip|table of numbers)"):
        imported(run, BIPED)
