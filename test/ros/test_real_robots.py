"""The Unitree driver, ros2_control and `doctor`, as processes over DDS."""

import json
import signal
import subprocess

import numpy as np
import pytest
from rcl_interfaces.msg import ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Float64MultiArray, String

from support import DOG, THRUST_RL
from support.graph import UNGUARDED
from support.rigs import LEGS, QUADRUPED, WALK, small_policy
from support.unitree import go2_walker, message
from thrust_rl_ros.ros.loopback import robot_domain
from thrust_rl_ros.ros.topics import INPUT_QOS, LATCHED_QOS
from thrust_rl_ros.unitree.wire import wire_of

pytest.importorskip("mujoco")
pytest.importorskip("cyclonedds")

from thrust_rl_ros.unitree.network import RobotNetwork

PATIENT = {"sensor_timeout": 5, "command_timeout": 5}


def thrust_rl(*arguments):
    finished = subprocess.run([*THRUST_RL, *map(str, arguments), "--json"], capture_output=True, text=True, timeout=150)
    return finished.returncode, json.loads(finished.stdout or "null"), finished.stderr


def test_the_demo_takes_a_go2_over_stands_it_up_and_walks():
    status, result, log = thrust_rl("demo", "--driver", "go2", "--seconds", 5, "--device", "cpu")
    assert (status, result["fell"], result["distance_m"] > 1) == (0, False, True), log
    assert "has taken the robot over" in log


@pytest.mark.parametrize("ending", ["driver stops", "policy dies"])
def test_a_go2_is_left_damped(graph, ending):
    robot = {"driver": "go2", "robot_domain": robot_domain()}
    policy = go2_walker(graph.folder)
    graph.start("sim", robot=DOG, policy=policy, publish_clock=True, sensor_rate=250, **robot)
    driver = graph.start("unitree", interface="lo", use_sim_time=True, sensor_timeout=5, command_timeout=2, **robot)
    # Without its watchdog, only the driver's own timeout is left.
    node = graph.start(
        "policy",
        policy=policy,
        driver="go2",
        device="cpu",
        use_sim_time=True,
        clock_timeout=5,
        watchdog_timeout=0,
        fault_folder=graph.folder,
    )
    modes = graph.listen(String, "policy/mode", LATCHED_QOS)
    graph.status("Safety", "no fault")
    assert graph.ask("stand").message == "the driver takes the robot over, and then the mode is stand"
    graph.wait_for(lambda: modes[-1].data == "stand")
    network, gains = RobotNetwork("go", "lo", robot_domain()), []
    reader, wire = network.reader("LowCmd"), wire_of("go", "LowCmd")

    def newest_gains():
        gains.extend(
            (wire.read(each.data, "motor_cmd.kp")[0], wire.read(each.data, "motor_cmd.kd")[0]) for each in reader.take()
        )
        return gains and gains[-1]

    try:
        graph.wait_for(lambda: newest_gains() == (50, 1.5))
        if ending == "driver stops":
            driver.popen.send_signal(signal.SIGTERM)
            assert driver.exit_status() == 0
        else:
            node.popen.kill()
            graph.status("Control", "no command came for 2 s", node="unitree")
        assert newest_gains() == (0, 3)
    finally:
        network.close()


def test_an_h1s_states_and_remote_come_as_standard_messages(graph):
    network = RobotNetwork("go", "lo", robot_domain())
    try:
        graph.start("unitree", driver="h1", interface="lo", robot_domain=robot_domain(), dry_run=True, **PATIENT)
        joints, joy = graph.listen(JointState, "joint_states", INPUT_QOS), graph.listen(Joy, "joy", INPUT_QOS)
        state = message("go", "LowState", motor_state__q=np.arange(20), wireless_remote=[0, 0, 0, 1 << 1])
        writer = network.writer("LowState")
        timer = graph.every(0.01, lambda _: writer.write_raw(state))
        graph.wait_for(lambda: joints and joy)
        timer.cancel()
    finally:
        network.close()
    assert dict(zip(joints[-1].name, joints[-1].position, strict=True))["left_ankle_joint"] == 10
    assert (len(joints[-1].name), list(joy[-1].buttons[:3]), len(joy[-1].axes)) == (19, [0, 1, 0], 6)


def test_the_driver_needs_an_interface(graph):
    driver = graph.start("unitree", driver="go2")
    assert (driver.exit_status(), "no network interface was given" in driver.log) == (2, True)


def test_the_driver_benchmark_times_both_sides():
    status, result, log = thrust_rl("bench", "driver", "--rate", 50, "--seconds", 1, "--rounds", 1)
    if status == 2 and "the run is void" in log:
        pytest.skip("the machine is too busy for a run against the clock")
    assert 0 < result["alone_ms"] < 50, log
    assert result["added"]["ratio"] == pytest.approx(result["behind_driver_ms"] / result["alone_ms"] - 1)


def test_a_controller_manager_that_clamps_refuses_the_start(graph):
    clamps = ParameterValue(type=ParameterType.PARAMETER_BOOL, bool_value=True)

    def answer(request, response):
        response.values = [clamps if name == "enforce_command_limits" else ParameterValue() for name in request.names]
        return response

    graph.node.create_service(GetParameters, "controller_manager/get_parameters", answer)
    graph.start("sim", robot=QUADRUPED, pd_joints=LEGS, sensor_rate=100)
    graph.start("policy", policy=WALK, device="cpu", pd_joints=LEGS, **UNGUARDED | {"start_mode": "passive"})
    graph.status("Safety", "Set its enforce_command_limits to false")
    assert not graph.ask("run").success
    clamps.bool_value = False
    graph.status("Safety", "no fault")


def test_the_watchdog_goes_on_holding_a_joint_that_the_policy_lacks(graph):
    names, commands = ["hip", "knee", "ankle", "neck"], graph.listen(Float64MultiArray, "position_commands")
    gains, joints = (
        graph.listen(Float64MultiArray, "kp_commands"),
        graph.node.create_publisher(JointState, "joint_states", 1),
    )
    graph.every(
        0.01, lambda _: joints.publish(JointState(name=names, position=[0.0, 0.0, 0.0, 0.6 if commands else 0.7]))
    )
    policy = small_policy(
        graph.folder,
        observation=[
            {"term": "joint_position"},
            {"term": "command"},
            {"term": "last_action"},
            {"term": "last_action", "name": "again"},
        ],
        damping_kd=1,
    )
    node = graph.start("policy", policy=policy, device="cpu", pd_joints=names, hold_kp=40, hold_kd=2, **UNGUARDED)
    graph.wait_for(lambda: len(gains) > 10)
    node.popen.kill()
    node.exit_status()
    graph.spin(0.05)
    graph.wait_for(lambda: "has died" in node.log)
    graph.spin(0.5)
    assert ({each.data[3] for each in commands}, {each.data[3] for each in gains}) == ({0.7}, {40})


def test_doctor_shows_a_live_robot_and_says_where_its_topics_are(graph):
    graph.start("sim", robot=QUADRUPED, sensor_rate=200, publish_clock=True)
    commands, prefix = graph.listen(JointState, "joint_commands"), f"/{graph.namespace}"
    graph.wait_for(lambda: graph.node.count_publishers("joint_states"))
    status, found, log = thrust_rl("doctor", WALK, "--look", "--joint-states-topic", f"{prefix}/joint_states")
    assert (status, found["joints"]["front_left_calf"][0], commands) == (1, -1.6, []), log
    [finding] = found["findings"]
    assert (
        f"No IMU is heard. Give --imu-topic here, and imu_topic to the launch. There are: {prefix}/imu/data" in finding
    )
