"""A node that hangs or dies leaves a safe robot, a black box and a fault that lasts."""

import signal

import numpy as np
import psutil
import pytest

from support import ROVER
from support.policies import WHEELS, write_arm_policy, write_rover_policy
from support.recordings import messages_of, replay
from support.rigs import ARM, ARM_DRIVERS, DRIVERS, WALK, small_policy

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from sensor_msgs.msg import JointState

from support.graph import UNGUARDED, Driver, values_of
from support.robot_over_dds import Robot

# Long enough for a busy machine. `make endurance` times the default.
PATIENT = {"watchdog_timeout": 0.7}


def watchdog_of(graph):
    return psutil.Process(int(values_of(graph.status("Watchdog", "ready"))["pid"]))


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_after_a_hang_no_torque_stands_and_the_node_wakes_to_a_fault(graph, monkeypatch):
    robot = Robot(graph, monkeypatch, DRIVERS["effort controller"], **PATIENT)
    for _ in range(2):
        robot.walk()
        robot.node.popen.send_signal(signal.SIGSTOP)
        try:
            graph.wait_for(lambda: robot.truth[-1].data[0] < 0.12 and robot.truth[-1].data[2] < 0.5)
        finally:
            robot.node.popen.send_signal(signal.SIGCONT)
        assert values_of(graph.status("Safety", "the node hung for over 0.7 s"))["guard"] == "watchdog"
        graph.wait_for(lambda: robot.modes[-1].data == "damping")
        assert not graph.ask("run").success


def test_after_a_death_no_torque_stands_the_black_box_replays_and_the_next_node_is_latched(graph, monkeypatch):
    robot = Robot(graph, monkeypatch, DRIVERS["effort controller"])
    watchdog = watchdog_of(graph)
    robot.walk()
    robot.node.popen.kill()
    graph.wait_for(lambda: has_ended(watchdog))
    robot.wait(0.2)
    assert (robot.truth[-1].data[0] < 0.15, robot.truth[-1].data[2]) == (True, 0)
    [box] = (graph.folder / "boxes").glob("*_watchdog.mcap")
    steps, largest_error = replay(messages_of(box), WALK)
    assert (steps > 50, largest_error) == (True, 0)
    robot.settings["start_mode"] = "run"
    heard = len(robot.modes)
    robot.start_node("the last node ended while the robot moved")
    graph.wait_for(lambda: len(robot.modes) > heard)  # The status may overtake the mode.
    assert robot.modes[-1].data == "damping"


def test_after_a_death_the_wheels_of_a_velocity_controller_stop(graph, monkeypatch):
    driver = ({"velocity_joints": WHEELS}, {"driver_kd": 2.0})
    robot = Robot(graph, monkeypatch, driver, write_rover_policy(graph.folder / "rover.onnx"), ROVER)
    robot.walk()
    assert robot.truth[-1].data[1] > 4
    robot.node.popen.kill()
    graph.wait_for(lambda: robot.truth[-1].data[1] < 0.1)


@pytest.mark.parametrize(("driver", "end"), [("effort controller", signal.SIGINT), ("takes gains", signal.SIGKILL)])
def test_an_arm_is_held_after_its_node_has_ended_until_the_next_takes_over(graph, monkeypatch, driver, end):
    still = write_arm_policy(graph.folder / "arm.onnx", action={"scale": 0.02})
    robot = Robot(graph, monkeypatch, ARM_DRIVERS[driver], still, ARM)
    watchdog = watchdog_of(graph)
    assert graph.ask("run").success
    robot.wait(2)
    before = np.array(robot.truth[-1].data[3:])
    robot.node.popen.send_signal(end)
    graph.wait_for(lambda: robot.node.popen.poll() is not None)
    robot.wait(2)
    assert np.abs(robot.truth[-1].data[3:] - before).max() < 0.05
    robot.start_node("")
    graph.status("Input joint_states", "fresh")
    assert [graph.ask(request).success for request in ("clear", "run")] == [True, True]
    graph.wait_for(lambda: has_ended(watchdog))
    assert (graph.status("Safety").message, np.abs(robot.truth[-1].data[3:] - before).max() < 0.3) == ("no fault", True)


def plain_node(graph, **parameters):
    return graph.start("policy", policy=small_policy(graph.folder), device="cpu", **UNGUARDED | parameters)


def test_a_stop_lasts_through_cleanup_and_a_restart_until_it_is_cleared(graph):
    gains = graph.listen(JointState, "joint_gains")
    Driver(graph)
    node = plain_node(graph)
    watchdog = watchdog_of(graph)
    graph.status("Policy", "running")
    graph.ask("stop")
    for name in ("DEACTIVATE", "CLEANUP", "CONFIGURE", "ACTIVATE"):
        assert graph.call(
            ChangeState, "policy/change_state", transition=Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        ).success
    gains.clear()
    graph.status("Safety", "fault: emergency stop")
    assert (node.stop(), has_ended(watchdog)) == (0, True)
    # A dry run neither sees the robot's fault nor clears it.
    dry = plain_node(graph, dry_run=True)
    graph.status("Policy", "dry run")
    assert (graph.ask("clear").success, dry.stop()) == (True, 0)
    node = plain_node(graph)
    graph.status("Safety", "fault: emergency stop")
    assert not any(any(each.position) for each in gains)
    assert (graph.ask("clear").success, node.stop()) == (True, 0)
    plain_node(graph)
    graph.status("Policy", "running")


def test_without_its_watchdog_the_robot_stops_and_does_not_start(graph):
    Driver(graph)
    plain_node(graph)
    graph.status("Policy", "running")
    watchdog_of(graph).kill()
    graph.status("Safety", "fault: the watchdog has ended")
    assert (graph.ask("clear").success, "the watchdog has ended" in graph.ask("run").message) == (True, True)
