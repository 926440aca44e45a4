"""The policy node in a process of its own, over real DDS."""

import hashlib
import math
import os
import re
import signal
import time

import numpy as np
import psutil
import pytest

from support.policies import JOINTS, echo, limited, linear
from thrust_rl_ros import write_policy
from thrust_rl_ros.utils.files import shipped
from thrust_rl_ros.utils.yaml_io import read_yaml

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState, Range
from std_msgs.msg import Float32MultiArray, Float64, Float64MultiArray, Header
from std_srvs.srv import Trigger

from support.graph import UNGUARDED, Driver, seconds_of, step_fields, values_of
from thrust_rl_ros.ros.topics import INPUT_QOS, LATCHED_QOS


def policy(graph, *terms, width=None, **changes):
    """The action is the first three values of the frame."""
    terms = [term if isinstance(term, dict) else {"term": term} for term in ("joint_position", *terms)]
    path = graph.folder / "my policy: #1.onnx"
    model = linear(np.eye(width or 3 * len(terms), 3))
    write_policy(model, limited(observation=terms, default_position=0, **changes), path)
    return path


def start(graph, **parameters):
    """The driver here counts its samples, and does not follow its commands."""
    return graph.start("policy", **UNGUARDED | parameters)


def subscriptions(graph):
    topics = graph.node.get_subscriber_names_and_types_by_node("policy", f"/{graph.namespace}")
    return {topic.removeprefix(f"/{graph.namespace}/") for topic, _ in topics} - {"joint_commands", "joint_gains"}


@pytest.mark.parametrize(("rate", "profile"), [(50, 10), (60, qos_profile_sensor_data), (333, 10), (500, 10)])
def test_it_keeps_the_policys_rate_at_any_sensor_rate_and_reliability(graph, rate, profile):
    steps = graph.listen(Float64MultiArray, "policy/step")
    Driver(graph, rate, profile)
    start(graph, policy=policy(graph, "angular_velocity"), device="cpu")
    graph.wait_for(lambda: len(steps) >= 175)
    records = [step_fields(step) for step in steps[25:]]
    times = np.array([record["time"] for record in records]) @ [1, 1e-9]
    stamps = np.array([record["stamp:joint_states"][:2] for record in records]) @ [1, 1e-9]
    # Medians, because a busy machine may stall either process.
    assert np.median(times[30:] - times[:-30]) / 30 == pytest.approx(0.02, rel=0.04)
    assert np.median([record["frame"][0] - record["frame"][3] for record in records]) == 0
    assert len(set(stamps)) == len(stamps)
    # A timer of its own would add a quarter of a period or more, on average, to the slow sensors.
    assert np.median(times - stamps) < 0.004


def test_commands_gains_steps_diagnostics_and_metrics_agree(graph):
    commands, steps = graph.listen(JointState, "joint_commands"), graph.listen(Float64MultiArray, "policy/step")
    rates = graph.listen(Float64, "policy/metrics/rate_hz")
    path = policy(graph, "angular_velocity", action={"scale": 0.5})
    node = start(graph, policy=path, device="cpu")
    graph.status("Safety", "cannot start: joint_states: no valid message yet")
    assert not commands
    Driver(graph)
    graph.wait_for(lambda: len(commands) > 60 and len(steps) > 60)

    heard_late = graph.listen(JointState, "joint_gains", LATCHED_QOS)
    [gains] = graph.wait_for(lambda: heard_late)
    assert (gains.name, list(gains.position), list(gains.velocity)) == (JOINTS, [20] * 3, [0.5] * 3)
    assert gains.header.stamp == commands[1].header.stamp
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    for index in (1, 2):
        command, record = commands[index], step_fields(steps[index])
        assert f"policy={digest}" in record
        assert (record["index"], record["commanded"], record["action"]) == ([index], [1], record["frame"][:3])
        assert record["stamp:joint_states"] == [command.header.stamp.sec, command.header.stamp.nanosec] * 3
        assert (command.name, list(command.position)) == (JOINTS, [value / 2 for value in record["action"]])

    assert values_of(graph.status("Policy", "running"))["sha256"] == digest
    device = graph.status("Device")
    assert (device.level, values_of(device)["device"]) == (DiagnosticStatus.OK, "cpu")
    timing = {key: float(value) for key, value in values_of(graph.status("Timing", "on time")).items()}
    for name in ("step_time", "sensor_age"):
        assert 0 < timing[f"{name}_p50_ms"] <= timing[f"{name}_p99_ms"] <= timing[f"{name}_max_ms"]
    analyzer = read_yaml(shipped("config/diagnostics.yaml"))["/**"]["ros__parameters"]["policy"]
    for name in analyzer["expected"]:
        assert graph.status(name.removeprefix(*analyzer["contains"])).hardware_id
    graph.wait_for(lambda: rates and abs(rates[-1].data - 50) < 1)

    process = psutil.Process(node.popen.pid)
    assert process.memory_info().rss < 150e6
    assert not [each.path for each in process.memory_maps() if "torch" in each.path or "mujoco" in each.path]
    assert node.stop() == 0


def test_it_commands_the_networks_actions_before_and_after_a_swap(graph, device):
    commands = graph.listen(JointState, "joint_commands")
    Driver(graph, imu=False)
    node = start(graph, policy=policy(graph), device=device)
    graph.wait_for(lambda: len(commands) > 20)
    assert (list(commands[-1].position[1:]), commands[-1].position[0] > commands[-10].position[0]) == ([2, 3], True)
    assert graph.set("policy", str(policy(graph, action={"scale": 2}))).successful
    graph.status("Swap", "swapped to")
    graph.wait_for(lambda: list(commands[-1].position[1:]) == [4, 6])
    assert (values_of(graph.status("Device"))["device"], node.stop()) == (device, 0)


def test_a_robot_without_an_imu_and_with_joints_split_over_publishers_works(graph):
    commands = graph.listen(JointState, "joint_commands")
    first, second = (graph.node.create_publisher(JointState, "joint_states", profile) for profile in (10, INPUT_QOS))

    def publish(count):
        names = {"ankle": 3.0, "tail": 9.0, "hip": 1.0}
        order = sorted(names, reverse=count % 2 == 0)
        first.publish(JointState(name=order, position=[names[name] for name in order]))
        second.publish(JointState(name=["knee"], position=[2.0]))

    graph.every(0.005, publish)
    start(graph, policy=policy(graph), device="cpu")
    graph.wait_for(lambda: len(commands) > 20)
    assert {tuple(command.position) for command in commands} == {(1, 2, 3)}
    assert seconds_of(commands[-1]) == pytest.approx(time.time(), abs=5)
    assert subscriptions(graph) == {"joint_states", "emergency_stop"}


@pytest.mark.parametrize("stamped", [False, True])
def test_it_takes_either_twist_and_the_imus_mounting(graph, stamped):
    steps = graph.listen(Float64MultiArray, "policy/step")
    Driver(graph)
    twist = Twist(linear=Vector3(x=0.5, y=0.25), angular=Vector3(z=-1.0))
    message = TwistStamped(twist=twist) if stamped else twist
    commander = graph.node.create_publisher(type(message), "cmd_vel", 1)
    timer = graph.every(0.05, lambda _: commander.publish(message))
    path = policy(graph, "command", "projected_gravity")
    start(graph, policy=path, cmd_vel_stamped=stamped, imu_roll=math.pi, imu_yaw=0)
    graph.wait_for(lambda: steps and step_fields(steps[-1])["frame"][3:6] == [0.5, 0.25, -1])
    assert step_fields(steps[-1])["frame"][6:] == pytest.approx([0, 0, 1])
    timer.cancel()
    graph.wait_for(lambda: step_fields(steps[-1])["command"] == [0, 0, 0])


def test_it_follows_simulated_time(graph):
    commands, driver = graph.listen(JointState, "joint_commands"), Driver(graph, imu=False)
    driver.timer.cancel()
    clock = graph.node.create_publisher(Clock, "/clock", 10)

    def publish(count):  # Simulated time runs at 0.4 of real time.
        stamp = Time(nanoseconds=count * 2_000_000).to_msg()
        driver.publish(Header(stamp=stamp))
        clock.publish(Clock(clock=stamp))

    graph.every(0.005, publish)
    start(graph, policy=policy(graph), use_sim_time=True)
    graph.wait_for(lambda: len(commands) > 30)
    assert np.median(np.diff([seconds_of(command) for command in commands])) == pytest.approx(0.02)


def test_a_dry_run_computes_and_does_not_even_advertise_commands(graph):
    steps = graph.listen(Float64MultiArray, "policy/step")
    Driver(graph)
    start(graph, policy=policy(graph), dry_run=True)
    assert graph.status("Policy", "dry run").level == DiagnosticStatus.WARN
    record = step_fields(graph.wait_for(lambda: steps)[-1])
    assert (record["commanded"], record["action"][1:]) == ([0], [2, 3])
    assert [graph.node.count_publishers(topic) for topic in ("joint_commands", "joint_gains")] == [0, 0]


def test_bad_messages_are_named_once_command_nothing_and_never_end_the_node(graph):
    commands, driver = graph.listen(JointState, "joint_commands"), Driver(graph, imu=False)
    driver.names = ["hip", "knee_joint", "ankle"]
    node = start(graph, policy=policy(graph))
    graph.wait_for(lambda: "missing joint knee" in node.log)
    for _ in range(2):
        assert graph.status("Input joint_states", "missing joint knee;").level == DiagnosticStatus.ERROR
    driver.names, driver.is_broken = JOINTS, True
    graph.status("Input joint_states", "position of hip is absent or not finite")
    assert not commands
    assert node.log.count("missing joint knee") == 1

    driver.is_broken = False
    whole = serialize_message(JointState(name=JOINTS, position=[0.0] * 3))
    garbage = graph.every(0.01, lambda count: driver.joints.publish(whole[: 8 + count % 40]))
    graph.status("Input joint_states", "dropped a malformed message: it ends inside")
    garbage.cancel()
    graph.status("Input joint_states", "fresh")
    assert {tuple(command.position[1:]) for command in commands} == {(2, 3)}
    assert node.log.count("malformed") == 1
    assert "Traceback" not in node.log


def test_after_a_stall_it_answers_the_newest_sample(graph):
    commands, driver = graph.listen(JointState, "joint_commands"), Driver(graph, imu=False)
    node = start(graph, policy=policy(graph), sensor_timeout=5)
    graph.wait_for(lambda: len(commands) > 5)
    driver.timer.cancel()
    graph.spin(0.3)
    commands.clear()
    # With one wake-up for many messages, the first callback sees them all queued.
    node.popen.send_signal(signal.SIGSTOP)
    for _ in range(10):
        driver.publish(graph.header())
    node.popen.send_signal(signal.SIGCONT)
    graph.wait_for(lambda: commands)
    assert [command.position[0] for command in commands] == [driver.count]


@pytest.mark.usefixtures("users_package")
def test_users_terms_get_their_own_topics(graph):
    steps = graph.listen(Float64MultiArray, "policy/step")
    Driver(graph, imu=False)
    scan = {"term": "extra", "params": {"key": "heights", "size": 2, "topic": "scan"}}
    start(graph, policy=policy(graph, "smoothed_range", scan, width=6))
    graph.status("Input front range", "term 'smoothed_range' has no source")
    ranges = graph.node.create_publisher(Range, "front/range", 1)
    scans, heights = graph.node.create_publisher(Float32MultiArray, "scan", 1), [1.0]
    graph.every(0.03, lambda _: (ranges.publish(Range(range=4.0)), scans.publish(Float32MultiArray(data=heights))))
    graph.status("Input scan", "it has 1 values, but term 'extra' takes 2")
    assert not steps
    heights.append(7.0)
    graph.wait_for(lambda: len(steps) > 3)
    assert [step_fields(step)["frame"][3:] for step in steps[:3]] == [[2, 1, 7], [3, 1, 7], [3.5, 1, 7]]
    assert subscriptions(graph) == {"joint_states", "emergency_stop", "front/range", "scan"}


def test_a_lifecycle_manager_can_drive_it(graph):
    def change(transition):
        return graph.call(ChangeState, "policy/change_state", transition=Transition(id=transition)).success

    commands, steps = graph.listen(JointState, "joint_commands"), graph.listen(Float64MultiArray, "policy/step")
    gains = graph.listen(JointState, "joint_gains")
    Driver(graph)
    node = start(graph, autostart="false", policy="absent.onnx")
    assert graph.call(GetState, "policy/get_state").current_state.label == "unconfigured"
    assert "not configured" in graph.ask("run").message
    assert not change(Transition.TRANSITION_CONFIGURE)
    assert graph.status("Policy", "absent.onnx: no such file").level == DiagnosticStatus.ERROR
    for scale in (1, 2):
        assert graph.set("policy", str(policy(graph, action={"scale": scale}, limits={"tilt": 1}))).successful
        assert change(Transition.TRANSITION_CONFIGURE)
        assert not change(Transition.TRANSITION_CONFIGURE)
        assert not change(200)
        assert "clean up" in graph.set("dry_run", True).reason
        for _ in range(2):
            graph.status("Policy", "inactive")
            commands.clear()
            steps.clear()
            graph.spin(0.2)
            assert not commands
            assert change(Transition.TRANSITION_ACTIVATE)
            graph.wait_for(lambda: len(commands) > 1 and steps)
            assert (commands[1].position[1], step_fields(steps[0])["index"]) == (2 * scale, [0])
            assert change(Transition.TRANSITION_DEACTIVATE)
            graph.spin(0.1)
            assert (commands[-1].position[1], list(gains[-1].position)) == (2, [0] * 3)
        assert change(Transition.TRANSITION_CLEANUP)
    node.popen.send_signal(signal.SIGINT)
    assert node.popen.wait(10) == 0


@pytest.mark.usefixtures("no_gpu")
def test_a_fall_back_to_the_cpu_stays_in_diagnostics_and_cuda_is_refused(graph):
    start(graph, policy=policy(graph))
    for _ in range(2):
        assert graph.status("Device", "running on the CPU").level == DiagnosticStatus.WARN
    node = start(graph, policy=policy(graph), device="cuda")
    assert (node.exit_status(), "device 'cuda' cannot be used" in node.log) == (2, True)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"policy": ""}, "no policy was given"),
        ({"policy": "absent.onnx"}, "absent.onnx: no such file"),
        ({"policy": "no_topic.onnx"}, "term 'extra' has no source"),
        ({"dryrun": True}, "unknown parameter 'dryrun'. Did you mean 'dry_run'"),
        ({"dryRun": True}, "unknown parameter 'dryRun'. Did you mean 'dry_run'"),
        ({"fault_folder": "no_topic.onnx/faults"}, "Set fault_folder to a folder that can be written"),
        ({"sensor_timeout": -1}, "parameter: sensor_timeout: Input should be greater than 0"),
        ({"record": "no_topic.onnx"}, "exists, and a recording never overwrites"),
        ({"position_joints": ["hip", "knee"]}, "no controller has joint ankle"),
        ({"device": "gpu"}, "'auto', 'cuda' or 'cpu'"),
    ],
)
def test_a_bad_start_ends_with_status_2_and_one_message(graph, parameters, message):
    observation = [{"term": "extra", "params": {"key": "scan", "size": 3}}]
    write_policy(echo(3), limited(observation=observation), graph.folder / "no_topic.onnx")
    node = graph.start("policy", **{"policy": policy(graph)} | parameters)
    assert node.exit_status() == 2
    assert message in node.log
    assert node.log.count("\n") == 1


def test_real_time_settings_are_reported_as_the_system_has_them(graph):
    cpu = max(psutil.Process().cpu_affinity())
    Driver(graph)
    node = start(graph, policy=policy(graph), device="cpu", realtime_priority=5, cpus=[cpu], lock_memory=True)
    graph.status("Policy", "running")
    status = graph.status("Realtime")
    priorities = [os.sched_getparam(each.id).sched_priority for each in psutil.Process(node.popen.pid).threads()]
    assert values_of(status)["cpus"] == str(cpu)
    assert psutil.Process(node.popen.pid).cpu_affinity() == [cpu]
    if "realtime_priority 5 was refused" in status.message:
        assert (status.level, set(priorities)) == (DiagnosticStatus.WARN, {0})
    else:
        # DDS has its threads, and the recorder one that is left alone.
        assert (values_of(status)["scheduling"], priorities[0]) == ("SCHED_FIFO 5", 5)
        assert (priorities.count(5) > 1, 0 in priorities) == (True, True)
    assert node.stop() == 0


@pytest.mark.parametrize("is_stalled", [False, True])
def test_an_earlier_clear_does_not_undo_a_stop(graph, is_stalled):
    Driver(graph)
    node = start(graph, policy=policy(graph), device="cpu")
    graph.status("Policy", "running")
    for _ in range(8):
        assert graph.ask("clear").success
        assert graph.ask("stop").success
        graph.spin(0.013)
        if is_stalled:
            node.popen.send_signal(signal.SIGSTOP)
        cleared = graph.send(Trigger, "policy/clear")
        graph.spin(0.015)
        stopped = graph.send(Trigger, "policy/stop")
        graph.spin(0.015)
        node.popen.send_signal(signal.SIGCONT)
        graph.wait_for(cleared.done)
        graph.wait_for(stopped.done)
        assert "a fault is latched: emergency stop" in graph.ask("stand").message


@pytest.mark.parametrize("cause", ["emergency stop", "not finite"])
def test_no_number_of_requests_that_waited_through_a_stall_undoes_a_fault(graph, cause):
    driver = Driver(graph)
    node = start(graph, policy=policy(graph), device="cpu")
    graph.status("Policy", "running")
    assert all(graph.ask(request).success for request in ("stop", "clear", "run"))
    graph.spin(0.1)
    node.popen.send_signal(signal.SIGSTOP)
    waiting = [graph.send(Trigger, f"policy/{request}") for request in ("clear", "run") * 4]
    if cause == "emergency stop":
        waiting.append(graph.send(Trigger, "policy/stop"))
    else:
        driver.is_broken = True
    graph.spin(0.05)
    driver.is_broken = False
    graph.spin(0.03)
    node.popen.send_signal(signal.SIGCONT)
    graph.wait_for(lambda: all(each.done() for each in waiting))
    assert re.search(f"a fault is latched: .*{cause}", graph.ask("stand").message)
    # The node may wake before DDS has handed it the cause. A clear that it then meets comes first, as it was sent.
    refused = [each.result().message for each in waiting[:8:2] if not each.result().success]
    assert all("a fault came while this request waited" in message for message in refused)
    assert graph.ask("clear").success
