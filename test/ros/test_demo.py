"""`thrust-rl demo`, and that it cannot reach a robot."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from onnx import helper

from support import CART_POLE, ROVER, THRUST_RL
from support.graph import step_fields
from support.policies import limited, linear, network, write_rover_policy
from support.published import NAMES, WALKERS, Case
from support.recordings import messages_of
from thrust_rl_ros import write_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.ros import loopback
from thrust_rl_ros.utils.errors import InputError

pytest.importorskip("mujoco")


def run(policy, robot, *arguments, subcommand=("demo",), program=THRUST_RL):
    command = [*program, *subcommand, "--json", "--policy", policy, "--robot", robot, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=150)


@pytest.fixture
def rover_policy(tmp_path):
    return write_rover_policy(tmp_path / "rover policy.onnx")


@pytest.mark.parametrize("name", NAMES)
def test_a_published_policy_stays_up_and_a_walker_goes_four_metres(tmp_path, name):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "policy.onnx", case.robot)
    finished = run(tmp_path / "policy.onnx", case.robot)
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["fell"]) == (0, False)
    assert result["seconds"] == pytest.approx(10, abs=0.02)
    assert (result["distance_m"] >= 4) == (name in WALKERS)


def test_the_rover_drives_at_half_a_metre_a_second(rover_policy):
    finished = run(rover_policy, ROVER, "--seconds", "3", "--device", "cpu")
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["fell"]) == (0, False)
    assert 1.2 < result["distance_m"] < 1.5


def test_a_fall_gives_status_1(rover_policy, tmp_path):
    ledge = '<geom type="box" size="1 1 0.25" pos="0 1.05 0.25" conaffinity="65535"/></worldbody>'
    half_over_it = '<keyframe><key qpos="0 0 0.7 1 0 0 0 0 0 0 0"/></keyframe></mujoco>'
    text = ROVER.read_text().replace("</worldbody>", ledge).replace("</mujoco>", half_over_it)
    (tmp_path / "dropped.xml").write_text(text)
    finished = run(rover_policy, tmp_path / "dropped.xml", "--seconds", "1")
    assert (finished.returncode, json.loads(finished.stdout)["fell"]) == (1, True)


def test_a_robot_that_may_not_start_gets_the_reason(rover_policy, tmp_path):
    (tmp_path / "flipped.xml").write_text(ROVER.read_text().replace('"0 0 0.1"', '"0 0 0.1" euler="180 0 0"'))
    finished = run(rover_policy, tmp_path / "flipped.xml", "--seconds", "0.2")
    assert finished.returncode == 2
    assert "never commanded the robot: cannot start: the tilt is over" in finished.stderr


def test_bench_memory_watches_the_policy_node(rover_policy):
    result = json.loads(run(rover_policy, ROVER, "--seconds", "2", subcommand=("bench", "memory")).stdout)
    assert 30 < result["start_mb"] <= result["peak_mb"] < 150
    assert abs(result["growth_mb"]) < 5


@pytest.mark.parametrize(
    ("term", "joint", "message"),
    [
        ({"term": "command"}, "rails", "the robot has no joint 'rails'"),
        ({"term": "command"}, "hinge", "joint 'hinge' has no actuator"),
        ({"term": "angular_velocity"}, "rail", "term 'angular_velocity' has no source"),
        ({"term": "extra", "params": {"key": "scan", "size": 3}}, "rail", "term 'extra' has no source"),
        ({"term": "extra", "params": {"key": "scan", "size": 3, "topic": "scan"}}, "rail", "'extra' has no source"),
    ],
)
def test_a_policy_that_does_not_fit_the_robot_gets_one_message(tmp_path, term, joint, message):
    fields = limited(joint_names=[joint], default_position=0, observation=[term])
    write_policy(linear([[1], [1], [1]]), fields, tmp_path / "policy.onnx")
    finished = run(tmp_path / "policy.onnx", CART_POLE)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)
    assert message in finished.stderr


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_both_processes_stay_on_loopback_whatever_the_environment_and_end_together(
    graph, rover_policy, monkeypatch, stop, status
):
    for name in ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"):
        monkeypatch.delenv(name, raising=False)
    # If the demo obeyed this, it would listen on every interface, though it would send to none.
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    demo = graph.spawn([*THRUST_RL, "demo", "--policy", rover_policy, "--robot", ROVER, "--seconds", "60"])
    parent = psutil.Process(demo.popen.pid)

    def is_node(process):
        with contextlib.suppress(psutil.NoSuchProcess):  # Importing MuJoCo starts a child that ends at once.
            return len(process.net_connections()) > 1

    [child] = graph.wait_for(lambda: list(filter(is_node, parent.children())))
    graph.spin(1.5)
    for process in (parent, child, psutil.Process()):
        assert {each.laddr.ip for each in process.net_connections("inet")} == {"127.0.0.1"}
    assert child.environ()["ROS_DOMAIN_ID"] != os.environ["ROS_DOMAIN_ID"]
    assert "policy" not in graph.node.get_node_names()

    demo.popen.send_signal(stop)
    assert demo.popen.wait(15) == status
    graph.wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert "Traceback" not in demo.log


def test_the_socket_check_notices_an_open_socket_and_another_middleware():
    with pytest.raises(InputError, match="rmw_cyclonedds_cpp"):
        loopback.verify("rmw_cyclonedds_cpp")
    with socket.socket(type=socket.SOCK_DGRAM) as stray:
        stray.bind(("127.0.0.2", 0))
        with pytest.raises(InputError, match=r"not confined.*127\.0\.0\.2"):
            loopback.verify(loopback.RMW)


def test_a_policy_that_diverges_gives_status_1_and_files_in_the_users_folder_are_not_imported(tmp_path, monkeypatch):
    fields = limited(joint_names=["rail"], default_position=0, observation=[{"term": "step_count"}])
    model = network([helper.make_node("Exp", ["obs"], ["actions"])], {"obs": [1, 1]}, {"actions": [1, 1]})
    write_policy(model, fields | {"action": {"scale": 0}}, tmp_path / "policy.onnx")
    (tmp_path / "random.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    # Like the installed program, and unlike `python -m`, this keeps the folder off the demo's own path.
    program = "import sys; del sys.path[0]; from thrust_rl_ros.cli.main import main; sys.exit(main())"
    finished = run("policy.onnx", CART_POLE, "--seconds", "3", program=[sys.executable, "-c", program])
    assert (finished.returncode, "ran away" in json.loads(finished.stdout)["error"]) == (1, True)


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_the_viewers_keys_drive_the_robot_and_the_demo_then_goes_on(graph, rover_policy, monkeypatch):
    screen = graph.spawn(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "320x240x24"])
    monkeypatch.setenv("DISPLAY", ":" + graph.wait_for(lambda: re.search(r"^(\d+)\n", screen.log, re.MULTILINE))[1])
    arguments = ["--policy", rover_policy, "--robot", ROVER, "--seconds", "8", "--record", "run", "--viewer"]
    demo = graph.spawn([*THRUST_RL, "demo", *arguments])
    graph.wait_for(lambda: "the mode is run" in demo.log)
    graph.spin(1.5)
    subprocess.run(["xdotool", "mousemove", "100", "100", "key", "--delay", "100", "End", "Left"], check=True)
    graph.spin(3)
    demo.stop()
    steps = [step_fields(step) for step in messages_of(graph.folder / "run")["/policy/step"]]
    assert ([0.5, 0, 0] in [step["command"] for step in steps], steps[-1]["command"]) == (True, [0, 0, 9 / 4])
