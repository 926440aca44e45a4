"""The simulator node, alone and with the policy node."""

import math
import re
import shutil

import numpy as np
import pytest

from support import CART_POLE, ROVER
from support.policies import write_rover_policy

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState

from support.graph import seconds_of
from thrust_rl_ros.ros.topics import LATCHED_QOS


def test_it_holds_a_fixed_robot_until_a_good_command_comes(graph):
    states = graph.listen(JointState, "joint_states")
    sim = graph.start("sim", robot=CART_POLE, sensor_rate=60, publish_clock=True)
    graph.wait_for(lambda: len(states) > 30)
    assert {tuple(state.position) for state in states} == {(0.25, 0)}
    assert np.median(np.diff([seconds_of(state) for state in states])) == pytest.approx(1 / 60)
    assert [graph.node.count_publishers(topic) for topic in ("imu/data", "odom", "/clock")] == [0, 0, 1]

    gains = graph.node.create_publisher(JointState, "joint_gains", LATCHED_QOS)
    gains.publish(JointState(name=["rail"], position=[100.0], velocity=[20.0]))
    commander, command = graph.node.create_publisher(JointState, "joint_commands", 1), JointState(name=["rail"])
    command.position = [math.nan]
    graph.every(0.02, lambda _: commander.publish(command))
    graph.wait_for(lambda: "not finite" in sim.log)
    assert states[-1].position[0] == 0.25
    command.position = [1.0]
    graph.wait_for(lambda: abs(states[-1].position[0] - 1) < 0.01)
    assert (sim.log.count("not finite"), sim.stop()) == (1, 0)


def test_both_nodes_drive_in_real_time_with_noise_and_delay(graph):
    odometry = graph.listen(Odometry, "odom", 1)
    commander = graph.node.create_publisher(Twist, "cmd_vel", 1)
    graph.every(0.05, lambda _: commander.publish(Twist(linear=Vector3(x=0.5))))
    graph.start("policy", policy=write_rover_policy(graph.folder / "rover.onnx"), start_mode="run", sensor_timeout=1)
    sim = graph.start("sim", robot=ROVER, sensor_rate=200, duration=3, delay=0.02, linear_velocity_noise=0.05)
    graph.wait_for(lambda: sim.popen.poll() is not None)
    assert sim.popen.returncode == 0
    distance = float(re.search(r"went (\S+) m in 3.0 s and stayed up", sim.log)[1])
    assert 1 < distance < 1.5
    speeds = [message.twist.twist.linear.x for message in odometry[-150:]]
    assert (np.mean(speeds), np.std(speeds)) == pytest.approx((0.5, 0.05), abs=0.015)


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_the_viewer_opens_and_closes_cleanly(graph, monkeypatch):
    screen = graph.spawn(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "320x240x24"])
    monkeypatch.setenv("DISPLAY", ":" + graph.wait_for(lambda: re.search(r"^(\d+)\n", screen.log, re.MULTILINE))[1])
    states = graph.listen(JointState, "joint_states")
    sim = graph.start("sim", robot=ROVER, sensor_rate=50, viewer=True)
    graph.wait_for(lambda: len(states) > 50)
    assert sim.stop() == 0, sim.log


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "no robot was given"),
        ({"robot": ROVER, "sensor_rate": 501}, "sensor_rate: Input should be less than or equal to 500"),
        ({"robot": ROVER, "real_time_factor": 0.5}, "Set publish_clock"),
        ({"robot": ROVER, "viewer": True}, "the viewer needs a display"),
    ],
)
def test_a_bad_start_ends_with_status_2_and_one_message(graph, monkeypatch, parameters, message):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    sim = graph.start("sim", **parameters)
    assert sim.exit_status() == 2
    assert message in sim.log
    assert sim.log.count("\n") == 1
