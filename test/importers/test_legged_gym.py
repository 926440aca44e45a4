import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import ROVER
from support.importing import BIPED, LEGS, WAIST, assert_acts_like, imported, step, write_network, write_yaml
from thrust_rl_ros.importers.finding import find_policy
from thrust_rl_ros.importers.gym.layouts import layouts
from thrust_rl_ros.importers.source import SourceFiles
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.overrides import apply_overrides

POSE, NETWORK = np.array([0.1, 0.2, 0.3, 0.4]), "deploy/pre_train/bot/motion.pt"
ROVERS = ["front_right", "front_left", "rear_right", "rear_left"]
SHARED = {
    "policy_path": "{LEGGED_GYM_ROOT_DIR}/" + NETWORK,
    "kps": [100, 150, 100, 150],
    "kds": [2, 4, 2, 4],
    "default_angles": POSE.tolist(),
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 0.05,
    "action_scale": 0.25,
    "cmd_scale": [2.0, 2.0, 0.25],
    "num_obs": 23,
}
BY_MOTORS = {"joints": "motors"}
REAL = {
    "control_dt": 0.02,
    "imu_type": "torso",
    "leg_joint2motor_idx": [2, 3, 0, 1],
    "arm_waist_joint2motor_idx": [5, 7, 6],
    "arm_waist_kps": [300, 100, 50],
    "arm_waist_kds": [3, 2, 1],
    "arm_waist_target": [0, 0.5, 0.25],
    "max_cmd": [0.8, 0.5, 1.57],
}


def write(folder, **changes):
    simulated = {"simulation_dt": 0.002, "control_decimation": 10, "xml_path": "{LEGGED_GYM_ROOT_DIR}/scene.xml"}
    write_yaml(folder / "deploy/deploy_mujoco/configs/bot.yaml", SHARED | simulated | changes)
    write_yaml(folder / "deploy/deploy_real/configs/bot.yaml", SHARED | REAL | changes)
    return write_network(folder / NETWORK, (SHARED | changes)["num_obs"], 4)


def deployment(weights, legs, waist=None):
    actions = [np.zeros(4)]

    def loop(s):
        gyro, gravity, angle = s.gyro, s.gravity, 2 * np.pi * (s.index + 1) * 0.02 / 0.8
        if waist:
            turn = Rotation.from_euler("z", s.q([waist])[0])
            gyro, gravity = turn.apply(gyro) - [0, 0, *s.dq([waist])], (s.rotation * turn.inv()).inv().apply([0, 0, -1])
        parts = [gyro / 4, gravity, s.command * [2, 2, 0.25], s.q(legs) - POSE, s.dq(legs) / 20, actions[-1]]
        actions.append(np.concatenate([*parts, [np.sin(angle), np.cos(angle)]]) @ weights)
        return actions[-1] / 4 + POSE

    return loop


def test_a_robot_of_legs_alone_takes_the_config_for_mujoco(tmp_path):
    weights = write(tmp_path)
    with pytest.raises(InputError, match=r"order of the joints open.*--choose joints=model\|motors"):
        imported(tmp_path)
    runner = imported(tmp_path, choose=BY_MOTORS)
    assert_acts_like(runner, deployment(weights, ROVERS), ROVERS)
    assert (
        "holds 3 arm and waist joints, and has its IMU in the torso" in runner.warnings,
        "'0.8' is taken" in runner.assumed,
    ) == (True, True)
    assert runner.spec.command_limits[0] == (-0.8, 0.8)


def test_a_whole_robot_has_its_motors_order_its_held_joints_and_its_imu_in_the_torso(tmp_path):
    weights, legs = write(tmp_path), [*LEGS[2:], *LEGS[:2]]
    runner = imported(tmp_path / NETWORK, BIPED)
    assert runner.spec.joint_names == [*legs, WAIST[0], WAIST[2], WAIST[1]]
    assert_acts_like(runner, deployment(weights, legs, WAIST[0]), legs)
    targets = step(runner, [0] * 7, joint_velocity=[0] * 7, orientation=[0, 0, 0, 1], angular_velocity=[0] * 3)
    assert (list(targets.position[4:]), list(targets.kp[4:])) == ([0, 0.5, 0.25], [300, 100, 50])


def test_the_frameworks_own_model_names_the_legs_and_shows_a_wrong_motor_order(tmp_path):
    write(tmp_path)
    with pytest.raises(InputError, match=r"Give --robot.*--joints"):
        imported(tmp_path, robot=None)
    text = ROVER.read_text().replace("<geom/>", '<geom type="mesh" mesh="absent"/>')
    for old, new in zip(ROVERS, LEGS, strict=True):
        text = text.replace(old, new)
    (tmp_path / "scene.xml").write_text(text)
    assert imported(tmp_path, robot=None, choose=BY_MOTORS).spec.joint_names == LEGS
    with pytest.raises(InputError, match=r"own model has the legs in another order.*--joints"):
        imported(tmp_path, BIPED)
    assert imported(tmp_path, BIPED, joints=[*LEGS[2:], *LEGS[:2], *WAIST]).spec.action_joints == LEGS


@pytest.mark.parametrize(("size", "first"), [(21, "angular_velocity"), (24, "linear_velocity"), (29, None)])
def test_the_number_of_observations_says_which_terms_there_are(tmp_path, size, first):
    write(tmp_path, num_obs=size)
    if first is None:
        with pytest.raises(InputError, match=r"no usual order of terms fits it and the 29 inputs.*draft"):
            imported(tmp_path, choose=BY_MOTORS)
        assert "kp: [100.0, 150.0, 100.0, 150.0]" in (tmp_path / "out_contract.yaml").read_text()
    else:
        terms = [term.term for term in imported(tmp_path, choose=BY_MOTORS).spec.observation]
        assert (terms[0], terms[-1]) == (first, "last_action")


def test_a_robot_that_has_only_legs_takes_their_motor_numbers(tmp_path):
    only_legs = {key: value for key, value in REAL.items() if "arm" not in key}
    write(tmp_path, action_scale=0.5)
    path = write_yaml(tmp_path / "deploy/deploy_real/configs/bot.yaml", SHARED | only_legs)
    with pytest.raises(InputError, match="imu_type is torso, but no waist"):
        imported(tmp_path)
    write_yaml(path, SHARED | only_legs | {"imu_type": "pelvis"})
    runner = imported(tmp_path)
    assert (runner.spec.joint_names, runner.spec.action.scale) == ([*ROVERS[2:], *ROVERS[:2]], [0.25] * 4)
    assert "The two configs differ in action_scale" in runner.warnings


def test_both_configs_are_found_through_a_link_and_in_one_folder(tmp_path):
    write(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert len(imported(tmp_path / "link", BIPED).spec.joint_names) == 7
    (tmp_path / "flat").mkdir()
    for path in [*tmp_path.glob("real/deploy/*/*/*.*")]:
        path.rename(tmp_path / "flat" / (path.name if path.suffix == ".pt" else f"{path.parts[-3]}.yaml"))
    assert len(imported(tmp_path / "flat", BIPED).spec.joint_names) == 7


FORK = {
    "kps": [100, 150, 100, 150],
    "kds": 2,
    "default_angles": [0.1, 0.2, 0.1, 0.2],
    "ang_vel_scale": 0.25,
    "dof_vel_scale": 0.05,
    "action_scale": 0.25,
    "cmd_scale": [2.0, 2.0, 0.25],
    "policy_path": "net.onnx",
    "joint_names": LEGS,
}


def fork(folder, inputs=21, config="walk.yaml", network="net.onnx", **changes):
    write_network(folder / network, inputs, 4)
    return write_yaml(folder / config, {key: value for key, value in (FORK | changes).items() if value is not None})


@pytest.mark.parametrize(
    ("path", "config", "network"),
    [
        ("/home/ada/legs/logs/run/net.onnx", "deploy/configs/walk.yaml", "logs/run/net.onnx"),
        ("C:\\Users\\ada\\net.onnx", "walk.yaml", "net.onnx"),
        ("{ROOT}/old/net.pt", "walk/config/walk.yaml", "walk/model/net.onnx"),
        ("gone/long_ago.onnx", "walk.yaml", "newer.onnx"),
    ],
)
def test_a_stale_path_leads_to_the_network_from_either_end(tmp_path, path, config, network):
    fork(tmp_path, config=config, network=network, policy_path=path)
    for source in (config, network):
        assert find_policy(tmp_path / source)[1] == SourceFiles(tmp_path / config, tmp_path / network)


def test_a_config_serves_the_sibling_of_its_network_and_says_so(tmp_path):
    config, other = fork(tmp_path), tmp_path / "later.onnx"
    write_network(other, 23, 4)
    for source, options in ((other, {}), (config, {"network": other})):
        runner = imported(source, BIPED, **options)
        assert (runner.spec.name, runner.spec.observation[-1].term) == ("later", "gait_phase")
        assert "walk.yaml describes later.onnx too" in runner.assumed
        (tmp_path / "out.onnx").unlink()


def test_other_names_and_sections_and_json_give_the_same_contract(tmp_path):
    plain = imported(fork(tmp_path, control_dt=0.01, clip_actions=5), BIPED).spec
    scales = {"lin_vel": 2, "ang_vel": 0.25, "dof_vel": 0.05}
    document = {
        "robot": {"dof_names": LEGS, "default_joint_angles": dict(zip(LEGS, FORK["default_angles"], strict=True))},
        "control": {"stiffness": {"hip": 100, "knee": 150}, "damping": 2, "action_scale": 0.25, "decimation": 5},
        "sim": {"dt": 0.002},
        "policy": {"onnx_file": "net.onnx", "normalization": {"obs_scales": scales, "clip_actions": 5}},
        "observations": ["base_ang_vel", "gravity_vec", "commands", "dof_pos", "dof_vel", "prev_actions"],
    }
    write_network(tmp_path / "other" / "net.onnx", 21, 4)
    (tmp_path / "other" / "walk.json").write_text(json.dumps(document, indent="\t"))
    assert imported(tmp_path / "other", BIPED).spec.model_dump(exclude="origin") == plain.model_dump(exclude="origin")


def test_a_missing_period_is_the_usual_one_and_is_said(tmp_path):
    runner = imported(fork(tmp_path), BIPED)
    assert (runner.spec.control_dt, "No file states the control period" in runner.assumed) == (0.02, True)


def test_an_index_map_is_followed_and_each_list_is_read_in_the_order_in_which_its_sides_agree(tmp_path):
    config = fork(tmp_path, joint2motor_idx=[0, 2, 1, 3], default_angles=[0.1, 0.1, 0.2, 0.2])
    spec = imported(config, BIPED).spec
    assert spec.joint_names == ["left_hip", "right_hip", "left_knee", "right_knee"]
    assert (list(spec.default_position), list(spec.kp)) == ([0.1, 0.1, 0.2, 0.2], [100, 100, 150, 150])


def test_a_map_that_may_be_used_either_way_is_open(tmp_path):
    config = fork(tmp_path, mujoco_to_isaac=[1, 2, 3, 0])
    with pytest.raises(InputError, match=r"network_order=mujoco_to_isaac\|inverse_of_mujoco_to_isaac"):
        imported(config, BIPED)
    assert imported(config, BIPED, choose={"network_order": "mujoco_to_isaac"}).spec.joint_names == [*LEGS[1:], LEGS[0]]


def test_a_history_is_found_from_the_networks_width_and_its_layout_is_open(tmp_path):
    config = fork(tmp_path, inputs=63, num_obs=21, obs_frames_len=3)
    with pytest.raises(InputError, match="layout of the history open"):
        imported(config, BIPED)
    spec = imported(config, BIPED, choose={"history": "frames_newest_first"}).spec
    assert ({term.history_length for term in spec.observation}, spec.history.order) == ({3}, "newest_first")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_smoothing": 0.3}, "unknown action_smoothing, which may change.*--ignore action_smoothing"),
        ({"motor": {"signs": [1, -1, 1, 1]}}, "unknown motor.signs"),
        ({"control_type": "T"}, r"line \d+: control_type: it is 'T'"),
        ({"kps": [1, 2, 3]}, r"line 1: kps: it has 3 values"),
        ({"kds": "soft"}, "kds: it must be numbers"),
        ({"joint2motor_idx": [0, 1, 2, 2]}, "occurs twice"),
        ({"joint2motor_idx": [0, 1, 2, 9]}, "goes past the 4 joints"),
        ({"a": {"dt": 0.01}, "b": {"dt": 0.02}}, "a.dt and b.dt differ"),
    ],
)
def test_what_may_matter_and_is_not_understood_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        imported(fork(tmp_path, **changes), BIPED)


def test_settings_that_are_off_or_ignored_or_harmless_pass(tmp_path):
    config = fork(tmp_path, use_filter=False, motor_signs=[1] * 4, imu_offset=[0] * 3, title="x", action_delay=2)
    assert "no effect: title." in imported(config, BIPED, ignore=["action_delay"]).assumed


BASE_CONFIG = """
class Base:
    class control:
        control_type = "P"
        decimation = 4
        action_scale = 0.5
    class sim:
        dt = 1 / 200
    class normalization:
        class obs_scales:
            lin_vel, ang_vel = 9, 9
            lin_vel = 2.0
            ang_vel = 0.25
            dof_vel = 0.05
"""
OWN_CONFIG = """
import pathlib
pathlib.Path(__file__).with_name("was_run").touch()

class Walk(Base):
    class env:
        frame_stack = 2
        num_single_obs = 23
        num_observations = int(frame_stack * num_single_obs)
    class init_state:
        default_joint_angles = {"right_knee": 0.4, "right_hip": -0.3, "left_hip": -0.1, "left_knee": 0.2}
    class control(Base.control):
        stiffness = {"hip": 100.0, "knee": 150.0}
        damping = {"": 2}
        action_scale = 0.25
    class rewards:
        cycle_time = 0.64
        class scales:
            dof_vel = -5e-4

class WalkPPO:
    class runner:
        experiment_name = "walk_ppo"
"""


def test_a_python_config_is_parsed_with_its_base_and_never_run(tmp_path):
    for name, text in (("base", BASE_CONFIG), ("walk", OWN_CONFIG), ("other", OWN_CONFIG.replace("walk_ppo", "x"))):
        write_yaml(tmp_path / "gym" / "envs" / name / f"{name}_config.py", {}).write_text(text)
    weights = write_network(network := tmp_path / "logs/walk_ppo/exported/policies/policy_1.onnx", 46, 4)
    frames, actions, pose = [np.zeros(23)], [np.zeros(4)], np.array([-0.1, 0.2, -0.3, 0.4])

    def loop(s):
        angle = 2 * np.pi * (s.index + 1) * 0.02 / 0.64
        joints = [s.q(LEGS) - pose, s.dq(LEGS) / 20, actions[-1]]
        parts = [
            [np.sin(angle), np.cos(angle)],
            s.command * [2, 2, 0.25],
            *joints,
            s.gyro / 4,
            s.rotation.as_euler("xyz"),
        ]
        frames.append(np.concatenate(parts))
        actions.append(np.concatenate(frames[-2:]) @ weights)
        return pose + actions[-1] / 4

    choose = {"joints": "depth_first", "terms": "euler_last+clock", "history": "frames_oldest_first"}
    assert_acts_like(imported(network, BIPED, choose=choose), loop, LEGS)
    assert not list(tmp_path.rglob("was_run"))
    for scale in ("tuned(0.25)", "[0.25] * 10000 * 10000"):
        (tmp_path / "gym/envs/walk/walk_config.py").write_text(OWN_CONFIG.replace("= 0.25", f"= {scale}"))
        with pytest.raises(InputError, match=r"control\.action_scale is computed by code"):
            imported(network, BIPED, choose=choose)


def test_one_file_may_hold_several_policies_and_the_joints_that_they_leave_standing(tmp_path):
    def walk(name, scale):
        own = {"joint_list": LEGS, "init_state": POSE.tolist(), "stiffness": 30, "damping": 3, "action_scale": scale}
        clock = {"decimation": 10, "cycle_time": 0.7, "sw_mode": True, "cmd_threshold": 0.05}
        scales = {"lin_vel": 2, "ang_vel": 1, "dof_vel": 0.05}
        return own | clock | {"obs_scales": scales, "onnx_conf": {"policy_file": f"cfg/policy/{name}.onnx"}}

    def standing(names, angle):
        return {"joint_list": names, "init_state": [angle] * len(names), "stiffness": 300, "damping": 1}

    controllers = {"pd_zero": standing([*WAIST, *LEGS], 0), "pd_stand": standing(WAIST[1:], 0.1)}
    controllers |= {"slow": walk("slow", 0.5), "fast": walk("fast", 0.7)}
    config = write_yaml(tmp_path / "cfg" / "x1.yaml", {"control_frequecy": 1000, "controllers": controllers})
    for name in ("slow", "fast"):
        write_network(tmp_path / "policy" / f"{name}.onnx", 46, 4)
    with pytest.raises(InputError, match=r"names 2 networks.*--network"):
        imported(config, BIPED)
    spec = imported(tmp_path / "policy" / "fast.onnx", BIPED).spec
    assert (spec.origin.framework, spec.action.scale[0], spec.control_dt, spec.action.low_pass) == (
        "agibot_x1",
        0.7,
        0.01,
        [0.014],
    )
    assert (spec.joint_names, list(spec.default_position[4:])) == ([*LEGS, *WAIST], [0, 0.1, 0.1])
    assert spec.observation[0].params == {"standing_value": [0, 1], "period": 0.7, "standing_below": 0.05}


def test_mjswans_terms_have_their_own_settings(tmp_path):
    terms = [
        {"name": "JointPos", "pos_steps": [0, 2]},
        {"name": "SimpleVelocityCommand", "scale": 2},
        {"name": "PrevActions"},
    ]
    document = {"policy_joint_names": LEGS, "default_joint_pos": 0.1, "stiffness": 9, "damping": 1, "action_scale": 1}
    (tmp_path / "walk.json").write_text(
        json.dumps(document | {"obs_config": {"policy": terms}, "onnx": {"path": "a/b.onnx"}})
    )
    write_network(tmp_path / "walk.onnx", 27, 4)
    position, command, actions = imported(tmp_path, BIPED).spec.observation
    assert (position.ages, position.params, command.scale, actions.history_length) == (
        [0, 2],
        {"relative": False},
        [2],
        4,
    )


WIDTHS = {"booster_gym": 23, "berkeley_humanoid_lite": 21, "holosoma_g1": 25, "holosoma_t1": 25, "limx_point_foot": 30}


@pytest.mark.parametrize("name", WIDTHS)
def test_each_makers_layout_is_known_by_its_keys_and_fits_a_network_of_its_width(tmp_path, name):
    layout = layouts()[name]
    names = [layout.joint or LEGS[0], "b_joint", "c_joint", "d_joint"]
    shared = ["kp=9", "kd=1", "action_scale=1", "default_qpos=0", "cmd_scale=1", "ang_vel_scale=1", "dof_vel_scale=1"]
    marks = {
        "action_indices": [0, 1, 2, 3],
        "dof_names": names,
        "policy_checkpoint_path": "net.onnx",
        "policy_dt": 0.02,
    }
    changes = (
        {key: marks.get(key, 1) for key in layout.keys} | dict(each.split("=") for each in shared) | {"joints": names}
    )
    write_yaml(tmp_path / "walk.yaml", apply_overrides({}, [f"{key}={value}" for key, value in changes.items()]))
    write_network(tmp_path / "net.onnx", WIDTHS[name], 4)
    write_network(tmp_path / "encoder.onnx", 24, 3)
    assert imported(tmp_path / "walk.yaml", robot=None).spec.origin.framework == name


@pytest.mark.parametrize(("name", "inputs", "joints"), [("lite3", 45, 12), ("tienkung_walk", 750, 20)])
def test_a_preset_is_taken_in_its_checkout_or_by_name(tmp_path, name, inputs, joints):
    layout, path = layouts()[name], tmp_path / "bare" / "net.onnx"
    for each in (path, tmp_path / layout.network):
        write_network(each, inputs, joints)
    write_yaml(tmp_path / layout.checkout, {})
    assert imported(path, robot=None, preset=name).spec.origin.framework == name
    assert len(imported(tmp_path / layout.network, robot=None).spec.joint_names) == joints
