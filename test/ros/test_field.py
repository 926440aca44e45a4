"""A day in the field, over DDS: switching, driving, goals and recovery."""

import os
import pty
import subprocess

import numpy as np
import pytest
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Twist
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Joy
from std_msgs.msg import Bool, Float64MultiArray, String
from std_srvs.srv import Trigger

from support import THRUST_RL
from support.graph import UNGUARDED, Driver, seconds_of, step_fields
from support.policies import limited, linear, with_record
from support.policy_sets import write_set
from support.published import Case
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros import write_policy
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.ros.topics import LATCHED_QOS
from thrust_rl_ros.workflows.replay import replay

A, LB, RB, RIGHT = 0, 9, 10, 14
IN_SIMULATED_TIME = {"device": "cpu", "use_sim_time": True, "watchdog_timeout": 5, "clock_timeout": 5}


def test_joy_alone_takes_the_g1_from_walking_through_the_spin_kick_and_back(graph):
    walker, kicker, folder = Case("unitree_rl_lab_g1_history"), Case("beyondmimic_g1_spinkick"), graph.folder
    for name, case in (("walk", walker), ("kick", kicker)):
        import_policy(case.folder / "upstream", folder / f"{name}.onnx", case.robot)
        with_record(folder / f"{name}.onnx", walker.robot, outcome="passed")
    (folder / "g1.yaml").write_text("walk: walk.onnx\nkick: {file: kick.onnx, button: RB+right, then: walk}")
    pad, publisher = {"held": [], "forward": 0.0}, graph.node.create_publisher(Joy, "joy", 1)

    def publish(_):
        buttons = [int(number in (LB, *pad["held"])) for number in range(21)]
        publisher.publish(Joy(axes=[0.0, pad["forward"], 0.0, 0.0, 0.0, 0.0], buttons=buttons))

    def press(*buttons):
        pad["held"] = buttons
        graph.spin(0.2)
        pad["held"] = []

    def way_in(seconds):
        start = graph.wait_for(lambda: poses)[-1]
        graph.wait_for(lambda: seconds_of(poses[-1]) > seconds_of(start) + seconds)
        first, last = (each.pose.pose.position for each in (start, poses[-1]))
        return np.hypot(last.x - first.x, last.y - first.y)

    graph.every(0.03, publish)
    poses, active = graph.listen(Odometry, "odom", 1), graph.listen(String, "policy/active_policy", LATCHED_QOS)
    graph.start("sim", robot=walker.robot, policy=folder / "g1.yaml", publish_clock=True, sensor_rate=200)
    node = graph.start(
        "policy", policy=folder / "g1.yaml", gamepad=True, gamepad_timeout=3, record=folder / "run", **IN_SIMULATED_TIME
    )
    graph.status("Safety", "no fault")
    press(A)
    pad["forward"] = 0.6
    assert way_in(3) > 1
    poses[:-1] = []
    press(RB, RIGHT)
    graph.wait_for(lambda: len(active) == 3 or "damping" in node.log)
    turned = np.unwrap([2 * np.arctan2(it.pose.pose.orientation.z, it.pose.pose.orientation.w) for it in poses])
    assert ([each.data for each in active], np.ptp(turned) > 2 * np.pi) == (["walk", "kick", "walk"], True), node.log
    assert (way_in(3) > 1, poses[-1].pose.pose.position.z > 0.6, node.stop()) == (True, True, 0)
    assert "the policy is kick (kick.onnx), because the gamepad's RB+right asked for kick" in node.log
    result = replay(folder / "run", folder / "g1.yaml", device="cpu")
    assert (result.runs, result.compared, result.largest_difference, result.faults) == (3, result.steps, 0, [])


def test_services_and_the_topic_switch_and_replay_shows_who_asked(graph, capsys):
    path, driver = write_set(graph.folder), Driver(graph)
    active, topic = (
        graph.listen(String, "policy/active_policy", LATCHED_QOS),
        graph.node.create_publisher(String, "policy/switch", 1),
    )
    node = graph.start("policy", policy=path, device="cpu", record=graph.folder / "run", **UNGUARDED)
    graph.status("Policy", "running (walk)")
    assert graph.ask("switch/kick").message == "kick runs to its end, then walk runs"
    assert "kick is under way" in graph.ask("switch/walk").message
    graph.wait_for(lambda: len(active) == 3)
    topic.publish(String(data="kick"))
    graph.wait_for(lambda: len(active) == 4)
    driver.is_broken = True
    graph.status("Safety", "fault: ")
    assert node.stop() == 0
    assert (
        main(["replay", str(graph.folder / "run"), "--policy", str(path), "--plot", str(graph.folder / "p.png")]) == 0
    )
    text = capsys.readouterr().out
    told = ["in 4 runs", "the service ~/switch/kick asks", "the topic ~/switch asked for kick", "Fault at"]
    assert sorted(told, key=text.index) == told


def test_a_goal_and_a_pressed_stop_that_were_latched_before_the_node_started_count(graph):
    command = {"command": {"kind": "pose", "rest": [0, 0, 0, 0, 0, 0, 1]}, "command_limits": [-1, 1]}
    fields = limited(default_position=0, observation=[{"term": "command"}], **command)
    write_policy(linear(np.eye(7, 3)), fields, graph.folder / "reach.onnx")

    def goal(x):
        return PoseStamped(pose=Pose(position=Point(x=x), orientation=Quaternion(w=1.0)))

    Driver(graph)
    button, steps = (
        graph.node.create_publisher(Bool, "emergency_stop", LATCHED_QOS),
        graph.listen(Float64MultiArray, "policy/step"),
    )
    button.publish(Bool(data=True))
    graph.node.create_publisher(PoseStamped, "goal", LATCHED_QOS).publish(goal(0.25))
    unlatched = graph.node.create_publisher(PoseStamped, "goal", 1)
    settings = UNGUARDED | {"start_mode": "passive"}
    node = graph.start("policy", policy=graph.folder / "reach.onnx", device="cpu", **settings)
    graph.status("Safety", "fault: emergency stop (by the topic emergency_stop)")
    assert "the emergency stop is pressed" in graph.ask("clear").message
    button.publish(Bool(data=False))
    graph.wait_for(lambda: graph.ask("clear").success)
    assert graph.ask("run").success
    assert step_fields(graph.wait_for(lambda: steps)[0])["command"][0] == 0.25
    unlatched.publish(goal(0.5))
    graph.wait_for(lambda: step_fields(steps[-1])["command"][0] == 0.5)
    assert "No messages will be received" not in node.log


def test_teleop_drives_and_stops_and_the_simulator_is_reset(graph):
    poses, commands = graph.listen(Odometry, "odom", 1), graph.listen(Twist, "cmd_vel")
    graph.start("sim", robot=QUADRUPED, publish_clock=True, sensor_rate=200)
    graph.start("policy", policy=WALK, **IN_SIMULATED_TIME)
    (keyboard, terminal), fastest = pty.openpty(), read_policy(WALK).spec.command_limits[0][1]
    command = [*THRUST_RL, "teleop", "--namespace", graph.namespace]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, text=True) as teleop:
        try:
            graph.status("Safety", "no fault")
            graph.wait_for(lambda: graph.node.count_subscribers("/diagnostics") > 1)
            graph.status("Safety", "no fault")
            os.write(keyboard, b"R")
            graph.status("Policy", "running")
            os.write(keyboard, b"ww\x1b[A")
            graph.wait_for(lambda: len(commands) > 20 and commands[-1].linear.x == 0)
            speeds = [0, *(each.linear.x for each in commands)]
            assert (max(speeds), np.abs(np.diff(speeds[1:])).max()) == pytest.approx((0.75 * fastest, 0.075))
            os.write(keyboard, b"w ")
            graph.status("Safety", "fault: emergency stop")
        finally:
            teleop.terminate()
        assert "run: the policy runs" in teleop.communicate()[1]
    graph.wait_for(lambda: poses[-1].pose.pose.position.z < 0.15)
    assert (poses[-1].pose.pose.position.x > 0.3, graph.call(Trigger, "sim/reset").success) == (True, True)
    graph.wait_for(lambda: poses[-1].pose.pose.position.x == 0)
    start = poses[-1]
    graph.wait_for(lambda: seconds_of(poses[-1]) > seconds_of(start) + 1)
    assert (poses[-1].pose, graph.ask("clear").success, graph.ask("run").success) == (start.pose, True, True)
    graph.wait_for(lambda: poses[-1].pose != start.pose)
    released = poses[-1]
    graph.wait_for(lambda: seconds_of(poses[-1]) > seconds_of(released) + 1)
    assert poses[-1].pose.pose.position.z > 0.2
    graph.status("Policy", "running")
