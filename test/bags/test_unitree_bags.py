"""Bags of LowState and LowCmd, as `ros2 bag record` makes them beside another program that runs the policy."""

import struct

import numpy as np
import pytest

from support import DOG
from support.bag_files import START, Stored, write_db3
from support.unitree import DOG_TASK, go2_walker, message
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.bags.align.alignment import align
from thrust_rl_ros.bags.align.recording import Purpose, Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.learn.api import train
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.sim.stance import starting_state
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.calibration import calibrate
from thrust_rl_ros.workflows.inspection import inspect_bag
from thrust_rl_ros.workflows.replay import replay

GO = {
    "/lowstate": "unitree_go/msg/LowState",
    "/lf/lowstate": "unitree_go/msg/LowState",
    "/lowcmd": "unitree_go/msg/LowCmd",
}


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Returns the policy, the bag, and the true velocity at each step. Commands reach the motors after 10 ms."""
    folder = tmp_path_factory.mktemp("walk")
    controller, model = Controller.load(go2_walker(folder), "cpu"), load_robot(DOG)
    spec, names = controller.spec, tuple(controller.spec.joint_names)
    robot = SimulatedRobot(model, delay=0.01, start=starting_state(model, spec=spec))
    robot.set_gains(JointSample(0, names, spec.kp, spec.kd, np.zeros(0)))
    order, messages, truth = [names.index(name) for name in load_model("go2").slots()], [], []
    remote = list(struct.pack("<4xff8xf16x", -0.25, 0.0, 0.5))
    for sample in range(2000):
        time, body, (position, velocity, effort) = START + sample * 4_000_000, robot.read_body(), robot.read_joints()
        joints = {
            "motor_state__q": position[order],
            "motor_state__dq": velocity[order],
            "motor_state__tau_est": effort[order],
        }
        imu = {"imu_state__quaternion": np.roll(body.orientation, 1), "imu_state__gyroscope": body.angular_velocity}
        data = message(
            "go", "LowState", **joints, **imu, imu_state__accelerometer=body.linear_acceleration, wireless_remote=remote
        )
        messages += [Stored(topic, time, data) for topic in ("/lowstate", "/lf/lowstate")[: 1 + (sample % 25 == 0)]]
        if sample % 5 == 0:
            targets = controller.step(
                RobotState(position, velocity, body.orientation, body.angular_velocity), (0.5, 0.25, 0)
            )
            robot.command(JointSample(0, names, targets.position, targets.velocity, targets.effort))
            truth.append(body.linear_velocity)
        motors = {
            "motor_cmd__q": [*targets.position[order], *[2.146e9] * 8],
            "motor_cmd__kp": spec.kp,
            "motor_cmd__kd": spec.kd,
        }
        messages.append(Stored("/lowcmd", time + 300_000, message("go", "LowCmd", **motors)))
        robot.advance(0.004)
    (folder / "bag").mkdir()
    return folder / "go2.onnx", write_db3(folder / "bag" / "walk.db3", messages, GO), np.array(truth)


def test_inspect_asks_for_the_model_only_where_it_is_open(walk):
    policy, bag, _ = walk
    assert "Give one of driver=b2, driver=go2, driver=go2w, driver=h1" in inspect_bag(bag, BagSettings()).notes[0]
    report = inspect_bag(bag, BagSettings(driver="go2"))
    assert {name: topic.role for name, topic in report.topics.items()} == {
        "/lf/lowstate": None,
        "/lowcmd": "joint_commands",
        "/lowstate": "joint_states",
    }
    assert report.joints[:2] == ["FR_hip_joint", "FR_thigh_joint"]
    training = inspect_bag(bag, BagSettings(), load_policy(policy, "cpu")).training
    assert (training.can_train, training.steps > 390) == (True, True)
    with pytest.raises(InputError, match="is of unitree_go, which no g1 sends"):
        inspect_bag(bag, BagSettings(driver="g1"))


def test_replay_finds_the_recorded_actions_with_the_sticks_as_the_command(walk):
    result = replay(walk[1], walk[0], plot=None)
    assert (result.compared > 390, result.first_difference) == (True, None)
    assert any("remote's sticks" in note for note in result.notes)


def test_the_base_velocity_comes_from_the_legs(walk):
    policy = load_policy(walk[0], "cpu")
    [part] = align(Recording(walk[1], purpose=Purpose(policy.runner.spec, policy.robot)), policy.runner.tables).parts
    assert np.sqrt(np.square(part.signals["linear_velocity"] - walk[2])[:, :2].sum(axis=1).mean()) < 0.06


def test_calibrate_finds_the_delay_and_writes_a_urdfs_robot_as_mjcf(walk, tmp_path):
    calibrate(walk[1], DOG, tmp_path / "fitted.xml", clips=18)
    fitted = load_robot(tmp_path / "fitted.xml")
    assert (fitted.delay, fitted.model.body_mass.sum()) == (pytest.approx(0.01, abs=0.003), pytest.approx(12, abs=2))
    assert (fitted.joint_names, fitted.base is not None) == (load_robot(DOG).joint_names, True)


@pytest.mark.usefixtures("no_pictures")
def test_train_clones_the_controller(walk, tmp_path):
    changes = [*DOG_TASK, f"bags={walk[1]}", "algorithm=bc", "steps=2000", "from_bags.driver=go2", "threads=1"]
    changes += ["validation={times: 1, episodes: 2, test_episodes: 2}", "task.episode_seconds=0.2", "ppo=null"]
    result = train("quadruped_ppo", changes, out=tmp_path / "run")
    assert (result["finished"], any("from the legs" in note for note in result["notes"])) == (True, True)


def test_an_h1s_imu_is_moved_to_the_base_and_a_short_message_is_a_loss(tmp_path):
    fields = {
        "motor_state__q": [0] * 6 + [0.5],
        "imu_state__quaternion": np.roll(rotation.from_roll_pitch_yaw(0, 0, 0.5), 1),
    }
    data = message("go", "LowState", **fields)
    messages = [Stored("/lowstate", START + sample, data[: len(data) - (sample == 1)]) for sample in range(3)]
    recording = Recording(write_db3(tmp_path / "h1.db3", messages, GO), BagSettings(driver="h1"))
    sensors = recording.sensors_at(np.array([START + 2]), ["torso_joint"])
    assert np.hstack([sensors["joint_position"], sensors["orientation"]])[0] == pytest.approx(
        [0.5, 0, 0, 0, 1], abs=1e-6
    )
    assert "1 message gave no values" in recording.notes[0]


def test_legs_that_two_humanoids_have_in_other_slots_leave_the_model_open(tmp_path):
    bag = write_db3(
        tmp_path / "b.db3",
        [Stored("/lowstate", START, message("hg", "LowState"))],
        {"/lowstate": "unitree_hg/msg/LowState"},
    )
    with pytest.raises(InputError, match="driver=g1, driver=h1_2"):
        Recording(bag).require(["left_hip_yaw_joint"], {})
    assert Recording(bag).lacks(["left_hip_yaw_joint", "waist_yaw_joint"], {}) == []


def test_a_motor_that_is_off_has_no_gains_and_ankles_by_motor_have_no_position(tmp_path):
    types = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
    state, command = message("hg", "LowState", mode_pr=1), message("hg", "LowCmd", motor_cmd__mode=[1], motor_cmd__kp=9)
    bag = write_db3(
        tmp_path / "b.db3", [Stored("/lowstate", START, state), Stored("/lowcmd", START + 1, command)], types
    )
    recording, when = Recording(bag, BagSettings(driver="g1")), np.array([START + 9])
    assert recording.commands_at(when, ["left_hip_pitch_joint", "left_hip_roll_joint"])[0, 3].tolist() == [9, 0]
    assert np.isnan(recording.sensors_at(when, ["left_ankle_pitch_joint"])["joint_position"]).all()
