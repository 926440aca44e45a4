import numpy as np
import pytest
from scipy.spatial.transform import Rotation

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
from thrust_rl_ros.utils.errors import InputError

BASE = {
    "dt": 0.005,
    "decimation": 4,
    "joint_names": [*LEGS, *WAIST],
    "joint_mapping": list(range(7)),
    "default_dof_pos": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
    "fixed_kp": [61, 62, 63, 64, 65, 66, 67],
    "fixed_kd": [1, 2, 3, 4, 5, 6, 7],
}
DRIVEN, POSE, SCALE = (
    ["right_hip", "right_knee", "left_hip", "left_knee"],
    np.array([0.1, -0.2, 0.3, 0]),
    [0.1, 0.2, 0.3, 5],
)
CONFIG = {
    "model_name": "net.onnx",
    "observations": ["commands", "lin_vel", "ang_vel", "gravity_vec", "dof_pos", "dof_vel", "actions"],
    "observations_history": [],
    "observations_history_priority": "time",
    "clip_obs": 0.9,
    "clip_actions_lower": [-0.2] * 4,
    "clip_actions_upper": [0.3] * 4,
    "rl_kp": [20, 21, 20, 0],
    "rl_kd": [0.5] * 4,
    "action_scale": SCALE,
    "wheel_indices": [3],
    "lin_vel_scale": 2.0,
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.5,
    "dof_vel_scale": 0.05,
    "commands_scale": [2, 3, 4],
    "default_dof_pos": POSE.tolist(),
    "joint_mapping": [2, 3, 0, 1],
}


def write(folder, inputs=24, outputs=4, **changes):
    write_yaml(folder / "policy" / "bot" / "base.yaml", {"bot": BASE})
    run, config = folder / "policy" / "bot" / "lab" / "walk", CONFIG | changes
    write_yaml(run / "config.yaml", {"bot/lab/walk": config})
    return write_network(run / config["model_name"], inputs, outputs)


@pytest.mark.parametrize(
    ("ages", "priority", "model"),
    [([], "time", "net.pt"), ([0, 1, 2], "time", "net.onnx"), ([4, 2, 0], "term", "net.onnx")],
)
def test_it_acts_like_rl_sar(tmp_path, ages, priority, model):
    history = {"observations_history": ages, "observations_history_priority": priority}
    weights = write(tmp_path, 24 * (len(ages) or 1), model_name=model, **history)
    frames, actions = [np.zeros(24)] * 5, [np.zeros(4)]

    def loop(s):
        position = (s.q(DRIVEN) - POSE) * [1.5, 1.5, 1.5, 0]
        parts = [s.command * [2, 3, 4], 2 * s.velocity, s.gyro / 4, s.gravity, position, s.dq(DRIVEN) / 20, actions[-1]]
        frames.insert(0, np.concatenate(parts).clip(-0.9, 0.9))
        stack = np.array([frames[age] for age in ages or [0]])
        blocks = np.hsplit(stack, [3, 6, 9, 12, 16, 20]) if priority == "term" else [stack]
        actions.append((np.concatenate([block.ravel() for block in blocks]) @ weights).clip(-0.2, 0.3))
        return actions[-1] * SCALE + POSE

    runner = imported(tmp_path, BIPED)
    assert_acts_like(runner, loop, DRIVEN)
    assert (runner.spec.control_dt, runner.spec.action.mode[3], "feeds zeros" in runner.assumed) == (
        0.02,
        "velocity",
        True,
    )


def test_the_stand_pose_is_in_robot_order_and_holds_the_joints_that_are_not_mapped(tmp_path):
    write(tmp_path)
    spec = imported(tmp_path / "policy" / "bot" / "lab" / "walk" / "net.onnx", robot=None).spec
    assert (spec.joint_names, spec.action_joints) == ([*DRIVEN, *WAIST], DRIVEN)
    assert (spec.stand.position, spec.stand.kp) == ([0.3, 0.4, 0.1, 0.2, 0.5, 0.6, 0.7], [63, 64, 61, 62, 65, 66, 67])
    assert (list(spec.kp), list(spec.default_position[4:])) == ([20, 21, 20, 0, 65, 66, 67], [0.5, 0.6, 0.7])


def test_a_clip_and_a_progress_term_run_as_in_rl_sar(tmp_path):
    terms = ["whole_body_tracking/motion_command", "whole_body_tracking/motion_anchor_ori_b", "RoboMimic_Deploy/phase"]
    lists = {
        "rl_kp": 9,
        "rl_kd": 1,
        "action_scale": 1,
        "default_dof_pos": 0,
        "wheel_indices": [],
        "clip_actions_lower": [],
    }
    motion = {"motion_file": "my clip.csv", "waist_joint_indices": [4, 5, 6], "joint_mapping": [6, 5, 4, 3, 2, 1, 0]}
    weights = write(tmp_path, 21, 7, observations=terms, clip_obs=100, **lists | motion)
    rates, root = np.linspace(-1, 2, 7), Rotation.from_euler("ZYX", [-1, 0.2, 0.1])
    rows = [",".join(map(str, [0, 0, 0, *root.as_quat(), *rates * 0.02 * row])) for row in range(8)]
    (tmp_path / "policy/bot/lab/walk/my clip.csv").write_text("\ufeff" + "\r\n".join(rows) + "\r\n\r\n")
    order = [*LEGS, *WAIST][::-1]
    first = next(samples(order))

    def loop(sample):
        pose = rates * 0.02 * 7 * min(sample.index / 8, 1)
        anchor = seen_by_torso(sample, first, root * Rotation.from_euler("ZXY", pose[4:]), root)
        return np.concatenate([pose[::-1], rates[::-1], anchor, [(sample.index + 1) * 0.02 / 18]]) @ weights

    assert_acts_like(imported(tmp_path, BIPED), loop, order)


def test_an_unknown_term_can_be_fed_and_an_unknown_key_is_named(tmp_path):
    weights = write(tmp_path, 2, observations=["heights"], colour="red")
    with pytest.raises(InputError, match=r"unknown observation term 'heights'.*--extra heights=SIZE"):
        imported(tmp_path, BIPED)
    runner = imported(tmp_path, BIPED, extra={"heights": 2})
    assert step(runner, None, extra={"heights": [0.5, 7]}).action == pytest.approx([0.5, 0.9] @ weights)
    assert step(imported(tmp_path, BIPED, extra={"heights": [0.5, 7]}), None).action == pytest.approx(
        [0.5, 0.9] @ weights
    )
    assert "unknown, and taken to have no effect: colour" in runner.assumed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joint_mapping": [2, 3, 0, 9]}, "joint_mapping has 9"),
        ({"joint_mapping": [2, 3, 0, 0]}, "occurs twice"),
        ({"wheel_indices": [4]}, "wheel_indices has 4"),
        ({"rl_kp": [1, 2]}, r"line \d+: rl_kp: it has 2 values"),
        ({"dof_vel_scale": None}, "dof_vel_scale is missing"),
        ({"observations_history": [1, 0]}, "takes 24 values, but the terms give 48"),
        ({"hip_scale_reduction": 0.5}, "older rl_sar.*--contract"),
    ],
)
def test_a_bad_config_is_named(tmp_path, changes, message):
    write(tmp_path, **changes)
    with pytest.raises(InputError, match=f"config.yaml: .*{message}"):
        imported(tmp_path, BIPED)


def test_a_config_without_its_base_is_refused(tmp_path):
    write(tmp_path)
    (tmp_path / "policy" / "bot" / "base.yaml").unlink()
    with pytest.raises(InputError, match=r"no base\.yaml"):
        imported(tmp_path, BIPED)


def test_the_stand_pose_follows_the_mapping_of_its_own_file(tmp_path):
    write(tmp_path)
    write_yaml(tmp_path / "policy" / "bot" / "base.yaml", {"bot": BASE | {"joint_mapping": [2, 3, 0, 1, 6, 4, 5]}})
    assert imported(tmp_path, BIPED).spec.stand.kp == [61, 62, 63, 64, 66, 67, 65]
