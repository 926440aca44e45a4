import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import ROVER
from support.importing import BIPED, LEGS, WAIST, assert_acts_like, imported, step, write_network, write_yaml
from thrust_rl_ros.utils.errors import InputError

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
    runner = imported(tmp_path)
    assert_acts_like(runner, deployment(weights, ROVERS), ROVERS)
    assert (
        "holds 3 arm and waist joints, and has its IMU in the torso" in runner.warnings,
        "0.8 s" in runner.assumed,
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
    assert imported(tmp_path, robot=None).spec.joint_names == LEGS
    with pytest.raises(InputError, match=r"not in Unitree's motor order.*--joints"):
        imported(tmp_path, BIPED)
    assert imported(tmp_path, BIPED, joints=[*LEGS[2:], *LEGS[:2], *WAIST]).spec.action_joints == LEGS


@pytest.mark.parametrize(("size", "first"), [(21, "angular_velocity"), (24, "linear_velocity"), (25, None)])
def test_the_number_of_observations_says_which_terms_there_are(tmp_path, size, first):
    write(tmp_path, num_obs=size)
    if first is None:
        with pytest.raises(InputError, match=r"num_obs 25.*--contract"):
            imported(tmp_path)
    else:
        terms = [term.term for term in imported(tmp_path).spec.observation]
        assert (terms[0], terms[-1]) == (first, "last_action")


def test_a_robot_that_has_only_legs_takes_their_motor_numbers(tmp_path):
    only_legs = {key: value for key, value in REAL.items() if "arm" not in key}
    write(tmp_path, action_scale=0.5)
    path = write_yaml(tmp_path / "deploy/deploy_real/configs/bot.yaml", SHARED | only_legs)
    with pytest.raises(InputError, match="imu_type is torso, but no waist"):
        imported(tmp_path)
    write_yaml(path, SHARED | only_legs | {"imu_type": "pelvis"})
    runner = imported(tmp_path)
    assert (runner.spec.joint_names, runner.spec.action.scale) == ([*ROVERS[2:], *ROVERS[:2]], [0.25])
    assert "The two configs differ in action_scale" in runner.warnings


def test_both_configs_are_found_through_a_link_and_in_one_folder(tmp_path):
    write(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert len(imported(tmp_path / "link", BIPED).spec.joint_names) == 7
    (tmp_path / "flat").mkdir()
    for path in [*tmp_path.glob("real/deploy/*/*/*.*")]:
        path.rename(tmp_path / "flat" / (path.name if path.suffix == ".pt" else f"{path.parts[-3]}.yaml"))
    assert len(imported(tmp_path / "flat", BIPED).spec.joint_names) == 7
