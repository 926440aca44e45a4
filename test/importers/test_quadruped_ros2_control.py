import numpy as np
import pytest

from support.importing import assert_acts_like, imported, write_network, write_yaml
from thrust_rl_ros.utils.errors import InputError

FL_FIRST, FR_FIRST = (
    [f"{leg}_{part}" for leg in legs.split() for part in ("hip", "thigh", "calf")]
    for legs in ("FL FR RL RR", "FR FL RR RL")
)
POSE = np.linspace(-1, 1, 12)
CONFIG = {
    "model_name": "net.onnx",
    "framework": "isaacsim",
    "decimation": 4,
    "observations": ["commands", "ang_vel", "gravity_vec", "dof_pos", "dof_vel", "actions"],
    "observations_history": [2, 1, 0],
    "clip_obs": 100.0,
    "clip_actions_lower": [-0.3] * 12,
    "clip_actions_upper": [0.3] * 12,
    "rl_kp": [40] * 12,
    "rl_kd": [1] * 12,
    "hip_scale_reduction": 0.5,
    "hip_scale_reduction_indices": [0, 3, 6, 9],
    "action_scale": 0.25,
    "lin_vel_scale": 2.0,
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 0.05,
    "torque_limits": [33.5] * 12,
}


def write_controller(folder, name, joints, **parameters):
    sections = {
        "controller_manager": {"update_rate": 1000},
        "rl_quadruped_controller": {"joints": joints, **parameters},
    }
    write_yaml(folder / "config" / name, {key: {"ros__parameters": part} for key, part in sections.items()})


@pytest.fixture
def weights(tmp_path):
    write_yaml(tmp_path / "config" / "walk" / "config.yaml", CONFIG)
    return write_network(tmp_path / "config" / "walk" / "net.onnx", 135, 12)


def test_it_acts_like_the_controller(tmp_path, weights):
    write_controller(tmp_path, "robot_control.yaml", FL_FIRST, update_rate=200, model_folder="other")
    write_controller(tmp_path, "gazebo.yaml", FR_FIRST, update_rate=400, model_folder="walk", stand_pos=POSE.tolist())
    frames, actions = [np.zeros(45)] * 3, [np.zeros(12)]

    def loop(s):
        parts = [
            s.command * [2, 2, 0.25],
            s.gyro / 4,
            s.gravity,
            s.q(FR_FIRST) - POSE,
            s.dq(FR_FIRST) / 20,
            actions[-1],
        ]
        frames.insert(0, np.concatenate(parts))
        actions.append((np.concatenate(frames[:3]) @ weights).clip(-0.3, 0.3) * ([0.5, 1, 1] * 4))
        return actions[-1] / 4 + POSE

    runner = imported(tmp_path, robot=None)
    assert_acts_like(runner, loop, FR_FIRST)
    assert (runner.spec.control_dt, runner.spec.limits.torque[0], runner.spec.lie.position[2]) == (0.01, 33.5, -2.4)


def test_a_command_scale_that_the_controller_ignores_is_open(tmp_path, weights):
    write_yaml(tmp_path / "config" / "walk" / "config.yaml", CONFIG | {"commands_scale": [1, 1, 1]})
    write_controller(tmp_path, "robot_control.yaml", FL_FIRST)
    with pytest.raises(InputError, match=r"the command's scale open.*--choose command_scale=file\|controller"):
        imported(tmp_path, robot=None)
    runner = imported(tmp_path, robot=None, choose={"command_scale": "file"})
    assert (runner.spec.observation[0].scale, runner.spec.control_dt, "built-in" in runner.assumed) == (
        [1] * 3,
        0.004,
        True,
    )
    assert imported(tmp_path, robot=None, changes=["observation.0.scale=3"]).spec.observation[0].scale == [3]


def test_two_orders_that_do_not_name_the_policy_need_the_joints(tmp_path, weights):
    with pytest.raises(InputError, match=r"Copy robot_control\.yaml"):
        imported(tmp_path, robot=None)
    write_controller(tmp_path, "robot_control.yaml", FL_FIRST, stand_pos=POSE.tolist())
    write_controller(tmp_path, "gazebo.yaml", FR_FIRST)
    with pytest.raises(InputError, match=r"order open.*--choose joints=robot_control.yaml\|gazebo.yaml"):
        imported(tmp_path, robot=None)
    assert imported(tmp_path, robot=None, joints=FR_FIRST).spec.default_position[1] == 0.67
    spec = imported(tmp_path, robot=None, joints=FL_FIRST[::-1]).spec
    assert (spec.joint_names, list(spec.default_position)) == (FL_FIRST[::-1], list(POSE[::-1]))


def test_a_stand_pose_that_is_too_long_is_cut_with_a_warning(tmp_path, weights):
    write_controller(tmp_path, "robot_control.yaml", FL_FIRST, stand_pos=[*POSE.tolist(), 7, 8])
    runner = imported(tmp_path, robot=None)
    assert (list(runner.spec.default_position), "stand_pos has 14 values" in runner.warnings) == (list(POSE), True)
