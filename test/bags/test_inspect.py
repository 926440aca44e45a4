"""`thrust-rl inspect BAG`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.policies import JOINTS
from support.rigs import QUADRUPED, WALK, small_policy
from support.robot_logs import MS, WALL, LoggedRig, RobotLog, controlled
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.messages.encode import ArrayEncoder

PUBLIC = Path(os.environ.get("THRUST_RL_PUBLIC_BAGS", ROOT.parent / "shared" / "bags"))


@pytest.fixture
def inspect(capfd):
    def inspect(*arguments):
        status = main(["inspect", *map(str, arguments)])
        text, errors = capfd.readouterr()
        return status, json.loads(text) if "--json" in arguments and text else text, errors

    return inspect


@pytest.fixture
def bag(tmp_path):
    return tmp_path / "my walk"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return small_policy(tmp_path_factory.mktemp("policy"), limits={"tilt": 0.5})


def test_it_shows_topics_rates_gaps_joints_and_stamps(inspect, bag):
    log = controlled(2, stamp=lambda topic, time: 0 if topic == "imu" else time)
    log.without("/imu/data", WALL + 501 * MS, WALL + 800 * MS).write(bag)
    status, shown, _ = inspect(bag, "--json")
    assert (status, shown["joints"], shown["duration_s"], shown["losses"]) == (0, JOINTS, 1.995, [])
    assert shown["topics"]["/imu/data"] == {
        "type": "sensor_msgs/msg/Imu",
        "count": 341,
        "role": "imu",
        "rate_hz": pytest.approx(200),
        "gaps": 1,
        "longest_gap_s": 0.3,
    }
    assert (shown["messages"], shown["training"]) == (len(log.messages), None)
    text = inspect(bag)[1]
    assert ["/cmd_vel", "geometry_msgs/msg/Twist", "40", "20", "0", "-", "cmd_vel"] in map(str.split, text.splitlines())
    assert "Note: /imu/data has no stamps that advance" in text


def test_it_says_what_was_lost_from_a_file_that_is_cut_off(inspect, bag):
    whole = controlled(4).write(bag).read_bytes()
    bag.write_bytes(whole[: len(whole) * 2 // 3])
    status, text, _ = inspect(bag)
    assert (status, text.count("it is cut off at byte"), "Lost: " in text) == (0, 1, True)


@pytest.mark.parametrize("exploration", [0, 0.1])
def test_it_counts_what_a_policy_can_learn_from(inspect, bag, policy, exploration):
    rig = LoggedRig(policy, exploration_std=exploration, blend_seconds=1e-6).sway(1)
    rig.sway(0.1, orientation=(0.6, 0, 0, 0.8)).report()
    status, shown, _ = inspect(rig.log.write(bag), "--policy", policy, "--json")
    training = shown["training"]
    assert (status, training["can_train"], training["actions_from"]) == (0, True, "step records")
    counts = [training[name] for name in ("steps", "steps_with_probability", "episodes", "failures")]
    assert counts == [49, 49 if exploration else 0, 1, 1]
    assert ("PPO on the bags" in training["methods"], "takes only a plain perceptron" in training["ruled_out"][0]) == (
        False,
        True,
    )
    assert ("joint_effort" in training["signals"], "linear_velocity" in training["signals"]) == (True, False)
    assert "Steps: 49" in inspect(bag, "--policy", policy)[1]


@pytest.mark.parametrize("exploration", [0, 0.1])
def test_ppo_is_offered_for_a_perceptron_that_explored(inspect, bag, exploration):
    pytest.importorskip("mujoco")
    from thrust_rl_ros.sim.record import record_simulated_run

    record_simulated_run(WALK, QUADRUPED, bag, 0.5, exploration=exploration)
    assert ("PPO on the bags" in inspect(bag, "--policy", WALK, "--json")[1]["training"]["methods"]) == bool(
        exploration
    )


def test_a_bag_without_commands_is_not_offered_for_calibration(inspect, bag, policy):
    log = LoggedRig(policy).sway(0.5).log
    for is_offered in (True, False):
        assert ("calibrate" in inspect(log.write(bag), "--policy", policy)[1]) == is_offered
        log.without("/joint_commands")


def test_it_lists_all_that_a_bag_lacks_and_fails_the_check(inspect, bag):
    controlled().without("/imu/data").without("/joint_commands").write(bag)
    status, shown, _ = inspect(bag, "--policy", WALK, "--json")
    assert (status, shown["training"]["can_train"], shown["training"]["methods"]) == (1, False, [])
    expected = ("imu_topic", "has no joint front_left_hip", "no joint commands")
    assert all(part in lack for part, lack in zip(expected, shown["training"]["lacks"], strict=True))


def test_settings_say_what_the_bag_cannot(inspect, bag, policy):
    log = controlled(command=lambda log, time: log.add("/position_commands", WALL + time, ArrayEncoder(3)(0)))
    status, text, _ = inspect(log.write(bag), "--policy", policy)
    assert (status, "as position_joints=[...]" in text) == (1, True)
    assert inspect(bag, "--policy", policy, "position_joints=[hip,knee,ankle]")[0] == 0
    status, _, errors = inspect(bag, "imu_topic=/gyro")
    assert (status, "The bag has /cmd_vel (Twist)" in errors) == (2, True)


def test_two_imus_are_a_note_and_no_error(inspect, bag):
    log = controlled()
    log.types["/head"] = log.types["/imu/data"]
    log.add("/head", WALL, log.messages[1][2])
    status, shown, _ = inspect(log.write(bag, {"/imu/data": "/body"}), "--json")
    assert (status, shown["notes"]) == (0, ["several topics may be the imu: /body, /head. Choose one with imu_topic."])


def test_names_in_a_bag_stay_text(inspect, bag):
    log = RobotLog()
    log.joints("/joint_states", WALL, WALL, 0, names=["[red]a", "b\x1b[2J"])
    log.write(bag, {"/joint_states": "/[/bold]\x1b[1m:smile:"}, {"reason": "\x1b]0;title\x07"})
    text = inspect(bag, "--policy", WALK)[1]
    assert all(name in text for name in ("[red]a", r"b\x1b[2J", r"/[/bold]\x1b[1m:smile:", r"\x1b]0;title"))
    assert "\x1b" not in text


@pytest.mark.parametrize("name", ["empty.mcap", "empty.db3", "."])
def test_what_is_meant_as_a_bag_and_is_none_gets_one_line_about_bags(inspect, tmp_path, name):
    (tmp_path / name).touch()
    status, text, errors = inspect(tmp_path / name)
    assert (status, text, errors.count("\n"), "ONNX" in errors, "bag" in errors.replace(str(tmp_path), "")) == (
        (2, "", 1, False, True)
    )


@pytest.mark.parametrize("case", sorted(path.parent.name for path in PUBLIC.glob("*/expected.json")))
def test_other_peoples_bags_are_shown_and_cannot_train_the_quadruped(inspect, tmp_path, case):
    folder = shutil.copytree(PUBLIC / case, tmp_path / case, copy_function=shutil.copyfile)
    expected = json.loads((folder / "expected.json").read_text())
    status, shown, _ = inspect(folder / expected["bag"], "--policy", WALK, "--json")
    assert (status, shown["messages"]) == (1, expected["message_count"])
    assert {name: (topic["type"], topic["count"]) for name, topic in shown["topics"].items()} == {
        name: (re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", topic["type"]), topic["message_count"])
        for name, topic in expected["topics"].items()
    }


def test_it_needs_neither_torch_nor_ros_nor_a_simulator(bag, policy):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'rclpy', 'mujoco', 'gymnasium', 'scipy', 'rosbags']))"
    )
    code += "; from thrust_rl_ros.cli.main import main; sys.exit(main())"
    arguments = ["inspect", controlled().write(bag), "--policy", policy]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "It can train" in done.stdout) == (0, True), done.stderr
