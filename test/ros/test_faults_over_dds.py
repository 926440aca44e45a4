"""The supervisor in the policy node, with a simulated robot behind each kind of driver."""

import signal
import time

import psutil
import pytest

from support import ROVER, TEST_FOLDER
from support.policies import WHEELS, echo, limited, write_rover_policy
from support.recordings import messages_of, replay
from support.rigs import DRIVERS, WALK, joy, walker
from support.robot_over_dds import Robot
from thrust_rl_ros import write_policy

pytest.importorskip("mujoco")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from rclpy.time import Time
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Float64MultiArray, Header, String

from support.graph import UNGUARDED, Driver, values_of
from thrust_rl_ros.ros.topics import LATCHED_QOS

ROVER_DRIVER = ({"velocity_joints": WHEELS}, {"driver_kd": 2.0})


@pytest.mark.parametrize("driver", [*DRIVERS, "velocity controller"])
def test_each_fault_ends_safely_and_is_named_with_each_driver(graph, monkeypatch, driver):
    files = {"driver": DRIVERS.get(driver, ROVER_DRIVER)}
    if driver not in DRIVERS:
        files |= {"policy": write_rover_policy(graph.folder / "rover.onnx"), "model": ROVER}
    robot = Robot(graph, monkeypatch, **files)
    assert [mode.data for mode in robot.modes] == ["passive"]
    faults = {
        "IMU stops": ("stale", "imu/data: no valid message for over 0.1 s"),
        "one leg stops": (
            "stale",
            "no message for over 0.1 s has joint " + ("front_left_hip, " if driver in DRIVERS else ""),
        ),
        "NaN": ("values", "the velocity of front_left"),
        "pushed over": ("tilt", "the tilt is over the limit"),
        "emergency stop": ("stop", "emergency stop"),
        "clock jumps back": ("time", "/clock jumped back"),
    }
    for fault, (guard, message) in faults.items():
        robot.walk()
        graph.forget_reports()
        graph.ask("stop") if fault == "emergency stop" else robot.cause(fault)
        status = graph.status("Safety", "fault: ", fresh=False)
        assert (status.level, values_of(status)["guard"]) == (DiagnosticStatus.ERROR, guard), status.message
        assert message in status.message
        *_, torque = robot.comes_to_rest()
        assert torque < 12, fault
        assert (robot.modes[-1].data, graph.ask("run").success) == ("damping", False)

    robot.walk()
    topic = next((f"{key.removesuffix('_joints')}_commands" for key in files["driver"][0]), "joint_gains")
    last = graph.listen(JointState if topic == "joint_gains" else Float64MultiArray, topic, 1)
    graph.spin(0.5)
    robot.node.popen.terminate()
    graph.wait_for(lambda: robot.node.popen.poll() is not None)
    assert (robot.node.popen.returncode, robot.comes_to_rest()[2] < 12) == (0, True)
    if topic != "position_commands":
        assert not any(last[-1].position if topic == "joint_gains" else last[-1].data)
    boxes = sorted((graph.folder / "boxes").iterdir())
    assert [box.stem.rpartition("_")[2] for box in boxes] == [guard for guard, _ in faults.values()]
    assert "Traceback" not in robot.node.log + robot.sim.log


def test_a_wrong_set_up_is_named(graph, monkeypatch):
    robot = Robot(graph, monkeypatch, DRIVERS["takes gains"])
    robot.cause("thigh and calf swapped")
    graph.status("Observation", "front_right_thigh and front_right_calf look swapped")
    assert "joint front_right_thigh, front_right_calf is beyond its position limit" in graph.ask("stand").message
    robot.cause("IMU upside down")
    graph.status("Observation", "term 'projected_gravity' is far outside its training range at z")
    assert "IMU is upside down" in graph.ask("run").message
    robot.walk()
    assert replay(messages_of(graph.wait_for_file(graph.ask("save_black_box").message)), WALK)[1] == 0
    robot.cause("gyro in degrees")
    assert graph.status("Gyro", "as one in degrees would").level == DiagnosticStatus.WARN
    assert graph.status("Safety", "fault: ").level == DiagnosticStatus.ERROR


def test_swaps_with_bad_files_among_them_cause_no_fall_and_no_fault(graph, monkeypatch, device):
    robot = Robot(graph, monkeypatch, DRIVERS["takes gains"], device=device)
    robot.walk()
    robot.truth.clear()
    for _ in range(8):
        robot.swap()
    assert (robot.modes[-1].data, min(each.data[0] for each in robot.truth) > 0.2) == ("run", True)
    assert values_of(graph.status("Swap")) == {"swapped": "5", "refused": "3"}
    assert values_of(graph.status("Device"))["device"] == device


def plain_node(graph, **parameters):
    write_policy(echo(3), limited(default_position=0, action={"scale": 2}, limits={"tilt": 1}), graph.folder / "p.onnx")
    return graph.start("policy", policy=graph.folder / "p.onnx", device="cpu", **UNGUARDED | parameters)


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "exception"])
def test_however_it_ends_the_last_message_is_the_safe_command(graph, monkeypatch, end):
    commands, gains = graph.listen(JointState, "joint_commands"), graph.listen(JointState, "joint_gains")
    Driver(graph)
    monkeypatch.setenv("PYTHONPATH", str(TEST_FOLDER), prepend=":")
    node = plain_node(graph, module="support.crashing_policy", black_box=graph.folder / "boxes")
    graph.wait_for(lambda: len(commands) > 10 and gains)
    assert (commands[-1].position[1], gains[-1].position[1]) == (4, 20)
    node.popen.send_signal(signal.SIGUSR1 if end == "exception" else end)
    graph.wait_for(lambda: node.popen.poll() is not None)
    graph.spin(0.1)
    assert (commands[-1].position[1], gains[-1].position[1], gains[-1].velocity[1]) == (2, 0, 0.5)
    boxes = [box.stem.rpartition("_")[2] for box in graph.folder.glob("boxes/*")]
    assert (node.popen.returncode, boxes) == ((1, ["exception"]) if end == "exception" else (0, []))


def test_a_gamepad_starts_it_and_a_guard_stops_it_when_every_message_ends(graph):
    modes, pressed = graph.listen(String, "policy/mode", LATCHED_QOS), [9]
    driver, gamepad = Driver(graph), graph.node.create_publisher(Joy, "joy", 1)
    timer = graph.every(0.05, lambda _: gamepad.publish(joy(*pressed)))
    plain_node(graph, gamepad=True, start_mode="passive", gamepad_timeout=2, sensor_timeout=0.5)
    graph.status("Safety", "no fault")
    pressed.append(0)
    graph.wait_for(lambda: modes[-1].data == "run")
    timer.cancel(), driver.timer.cancel()
    stopped = time.monotonic()
    graph.wait_for(lambda: modes[-1].data == "damping")
    assert time.monotonic() - stopped > 0.45
    graph.status("Safety", "joint_states: no valid message for over 0.5 s")


def test_trouble_on_the_topics_is_named_for_as_long_as_it_lasts(graph):
    Driver(graph)
    write_policy(echo(3), limited(observation=[{"term": "command"}]), graph.folder / "p.onnx")
    graph.start("policy", policy=graph.folder / "p.onnx", **UNGUARDED)
    graph.status("Connections", f"nothing subscribes to /{graph.namespace}/joint_commands")
    graph.listen(JointState, "joint_commands")
    node = graph.node
    for make, destroy, message in (
        (lambda: node.create_publisher(JointState, "joint_commands", 1), node.destroy_publisher, "a second publisher"),
        (
            lambda: node.create_subscription(JointState, "joint_commands", lambda _: None, LATCHED_QOS),
            node.destroy_subscription,
            "incompatible QoS",
        ),
        (lambda: node.create_publisher(TwistStamped, "cmd_vel", 1), node.destroy_publisher, "See cmd_vel_stamped"),
    ):
        assert graph.status("Connections", "no conflict").level == DiagnosticStatus.OK
        endpoint = make()
        status = graph.status("Connections", message)
        assert (status.level, f"/{graph.namespace}/tester" in status.message) == (DiagnosticStatus.WARN, True)
        destroy(endpoint)


def test_a_full_disk_is_a_warning_and_control_goes_on(graph):
    commands = graph.listen(JointState, "joint_commands")
    Driver(graph)
    node = plain_node(graph, record=graph.folder / "run", black_box=graph.folder / "boxes")
    graph.wait_for(lambda: len(commands) > 100)
    parent = psutil.Process(node.popen.pid)
    for process in (parent, *parent.children()):  # A child writes the recording.
        process.rlimit(psutil.RLIMIT_FSIZE, (8000, 8000))
    assert graph.ask("save_black_box").success
    assert graph.status("Recorder", "a black box was lost").level == DiagnosticStatus.WARN
    graph.status("Recorder", "ended early")
    commands.clear()
    graph.wait_for(lambda: len(commands) > 20)
    assert (commands[-1].position[1], node.stop()) == (4, 0)


def test_a_swap_that_is_refused_fails_its_call_and_the_robot_walks_on(graph, monkeypatch):
    robot = Robot(graph, monkeypatch, DRIVERS["takes gains"])
    robot.walk()
    reply = graph.set("policy", str(walker(graph.folder, action={"scale": -0.25})))
    assert (reply.successful, "no record of passing in simulation" in reply.reason) == (False, True)
    robot.wait(1)
    assert (robot.modes[-1].data, robot.truth[-1].data[0] > 0.2) == ("run", True)


def test_a_node_that_is_heard_commanding_refuses_a_start_and_stops_a_run(graph):
    commands, rival = (
        graph.listen(JointState, "joint_commands"),
        graph.node.create_publisher(JointState, "joint_commands", 1),
    )
    Driver(graph)
    timer = graph.every(0.1, lambda _: rival.publish(JointState(name=["hip"], position=[0.5])))
    plain_node(graph)
    graph.status(
        "Safety", f"another node sends commands on /{graph.namespace}/joint_commands: /{graph.namespace}/tester"
    )
    assert (graph.ask("run").success, {len(command.name) for command in commands}) == (False, {1})
    timer.cancel()  # A publisher that is silent does no harm.
    graph.status("Safety", "no fault")
    assert graph.ask("run").success
    graph.status("Policy", "running")
    timer.reset()
    assert values_of(graph.status("Safety", "fault: "))["guard"] == "rival"


def test_a_second_publisher_of_the_same_joints_refuses_a_start(graph):
    commands, rival = (
        graph.listen(JointState, "joint_commands"),
        graph.node.create_publisher(JointState, "joint_states", 1),
    )
    Driver(graph)
    graph.every(0.1, lambda _: rival.publish(JointState(name=["knee"], position=[0.0], velocity=[0.0])))
    plain_node(graph)
    graph.status("Safety", "two publishers disagree about knee")
    assert (graph.ask("run").success, commands) == (False, [])


def test_stamps_that_fall_behind_stop_the_robot(graph):
    driver = Driver(graph)
    plain_node(graph)
    graph.status("Policy", "running")
    driver.timer.cancel()
    graph.every(0.01, lambda _: driver.publish(Header(stamp=Time(nanoseconds=time.time_ns() - 2 * 10**9).to_msg())))
    assert values_of(graph.status("Safety", "fault: "))["guard"] == "lag"
