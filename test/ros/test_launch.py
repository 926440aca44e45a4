"""The launch files, from an installed package. They skip where ROS 2's launch is not installed."""

import signal
import subprocess

import psutil
import pytest

from support import DOG, MODELS, ROVER
from support.policies import WHEELS, echo, limited, write_rover_policy
from support.recordings import messages_of
from support.slider import Slider
from support.unitree import go2_walker
from thrust_rl_ros import Controller, write_policy
from thrust_rl_ros.ros.loopback import robot_domain
from thrust_rl_ros.utils.yaml_io import read_yaml

pytest.importorskip("launch_pytest", reason="needs ROS 2's launch_pytest, and a colcon install")

import launch_pytest
from ament_index_python import get_package_share_path
from geometry_msgs.msg import Twist, Vector3
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, RegisterEventHandler
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from support.graph import Driver, seconds_of


@pytest.fixture
def exit_statuses():
    return []


def including(name, exit_statuses, **arguments):
    source = PythonLaunchDescriptionSource(str(get_package_share_path("thrust_rl_ros") / "launch" / name))
    return LaunchDescription(
        [
            RegisterEventHandler(OnProcessExit(on_exit=lambda event, _: exit_statuses.append(event.returncode))),
            IncludeLaunchDescription(source, launch_arguments=[(key, str(value)) for key, value in arguments.items()]),
        ]
    )


@launch_pytest.fixture
def policy_launch(graph, exit_statuses):
    path, params = graph.folder / "my policy: #1.onnx", graph.folder / "my robot.yaml"
    write_policy(echo(3), limited(default_position=0), path)
    params.write_text(
        "\ufeff/**/policy:\r\n  ros__parameters:\r\n    sensor_timeout: 2\r\n    imu_yaw: 1e-3\r\n    dry_run: true\r\n"
    )
    arguments = {
        "policy": path,
        "params": params,
        "dry_run": "false",
        "imu_roll": "2e-3",
        "joint_commands_topic": "motors",
        "start_mode": "run",
        "guards_off": "frozen, action",
        "watchdog_timeout": 2,
        # A parent's own.
        "use_namespace": "true",
        "robot_name": "go2",
    }
    return including("policy.launch.py", exit_statuses, namespace=graph.namespace, **arguments)


@launch_pytest.fixture
def sim_launch(graph, exit_statuses):
    policy = write_rover_policy(graph.folder / "rover.onnx")
    arguments = {"policy": policy, "robot": ROVER, "sensor_rate": 100, "duration": 3, "use_sim_time": "true"}
    arguments["watchdog_timeout"] = 5
    (graph.folder / "wheels.yaml").write_text(
        f"/**:\n ros__parameters:\n  velocity_joints: {WHEELS}\n  imu_roll: 3.1416"
    )
    arguments |= {"start_mode": "run", "record": graph.folder / "my run", "params": graph.folder / "wheels.yaml"}
    return including("sim.launch.py", exit_statuses, namespace=graph.namespace, **arguments)


@launch_pytest.fixture
def train_launch(graph, exit_statuses):
    arguments = {"recipe": "cartpole_ppo", "out": graph.folder / "my run: #1", "steps": "8e3", "seed": 3}
    overrides = "validation.times=2 'network.hidden=[8, 8]'"
    return including("train.launch.py", exit_statuses, namespace=graph.namespace, overrides=overrides, **arguments)


@pytest.mark.launch(fixture=train_launch)
def test_the_trainer_reports_and_ends_with_a_policy(graph, exit_statuses):
    graph.status("Run", "finished", node="trainer")
    graph.wait_for(lambda: exit_statuses)
    recipe = read_yaml(graph.folder / "my run: #1" / "recipe.yaml")
    assert (exit_statuses, recipe["seed"], recipe["steps"], recipe["network"]["hidden"]) == ([0], 3, 8000, [8, 8])
    assert Controller.load(graph.folder / "my run: #1" / "policy.onnx", "cpu").spec.name == "cartpole_ppo"


@launch_pytest.fixture
def bags_launch(graph, exit_statuses):
    slider = Slider(graph.folder)
    start = slider.policy("old one", [1.0])
    arguments = {"recipe": slider.recipe_file, "bags": slider.record("walk: #1", start, 0.5), "start": start}
    return including("train.launch.py", exit_statuses, namespace=graph.namespace, out=graph.folder / "run", **arguments)


@pytest.mark.launch(fixture=bags_launch)
def test_the_trainer_takes_bags_and_a_start(graph, exit_statuses):
    graph.status("Comparison", "is better", node="trainer")
    assert graph.wait_for(lambda: exit_statuses) == [0]


@launch_pytest.fixture
def improve_launch(graph, exit_statuses):
    from thrust_rl_ros.cli.main import main

    bag = graph.folder / "walk: #1"
    assert main(["demo", "--flaws", "1", "--seconds", "45", "--record", str(bag)]) == 0
    files = {"start": MODELS / "quadruped_walk.onnx", "bags": bag, "robot": MODELS / "quadruped.xml"}
    arguments = {"recipe": "improve", "quick": "true", "out": graph.folder / "better.onnx", **files}
    return including("train.launch.py", exit_statuses, namespace=graph.namespace, **arguments)


@pytest.mark.timeout(400)
@pytest.mark.launch(fixture=improve_launch)
def test_the_trainer_improves_a_policy(graph, exit_statuses):
    graph.status("Run", "calibrating", node="trainer")
    assert graph.wait_for(lambda: exit_statuses, 300) == [0]
    assert Controller.load(graph.folder / "better.onnx", "cpu").spec.kp.mean() > 25


@pytest.mark.launch(fixture=policy_launch)
def test_the_policy_node_comes_up_and_arguments_beat_the_users_file_which_beats_ours(graph, exit_statuses):
    commands = graph.listen(JointState, "motors")
    Driver(graph, imu=False)
    assert list(graph.wait_for(lambda: commands)[-1].position[1:]) == [2, 3]
    assert graph.call(GetState, "policy/get_state").current_state.label == "active"
    expected = {"sensor_timeout": 2, "imu_yaw": 1e-3, "imu_roll": 2e-3, "dry_run": False, "cmd_vel_timeout": 0.5}
    values = graph.call(GetParameters, "policy/get_parameters", names=list(expected)).values
    assert [parameter_value_to_python(value) for value in values] == list(expected.values())
    yield
    assert exit_statuses == [0]


@pytest.mark.launch(fixture=sim_launch)
def test_the_rover_drives_in_simulated_time_and_both_nodes_end_together(graph, exit_statuses):
    odometry, commander = graph.listen(Odometry, "odom"), graph.node.create_publisher(Twist, "cmd_vel", 1)
    graph.every(0.05, lambda _: commander.publish(Twist(linear=Vector3(x=0.5))))
    graph.wait_for(lambda: len(exit_statuses) == 2)
    assert exit_statuses == [0, 0]
    assert 1 < odometry[-1].pose.pose.position.x < 1.5
    assert seconds_of(odometry[-1]) < 60
    assert list(messages_of(graph.folder / "my run")["/recorded/velocity_commands"][-1].data) == [0] * 4


@pytest.mark.parametrize("section", ["policy", "/**/policy", "/**"])
def test_without_a_namespace_too_an_argument_beats_the_users_file(graph, section):
    write_policy(echo(3), limited(), graph.folder / "p.onnx")
    (graph.folder / "my.yaml").write_text(section + ": {ros__parameters: {dry_run: false, sensor_timeout: 2}}")
    arguments = ["policy:=p.onnx", "params:=my.yaml", "dry_run:=true", "sensor_timeout:=0.5"]
    launch = graph.spawn(["ros2", "launch", "--noninteractive", "thrust_rl_ros", "policy.launch.py", *arguments])
    try:
        values = graph.call(GetParameters, "/policy/get_parameters", names=["dry_run", "sensor_timeout"]).values
    finally:
        launch.popen.send_signal(signal.SIGINT)
        launch.popen.wait(15)
    assert [parameter_value_to_python(value) for value in values] == [True, 0.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no policy was given"),
        (["policy:=absent.onnx"], "absent.onnx: no such file"),
        (["policy:=p", "dryrun:=true"], "Did you mean 'dry_run'"),
        (["policy:=p", "dryRun:=true"], "Did you mean 'dry_run'"),
        (["policy:=p", "robot:=robot.xml"], "policy.launch.py has no argument 'robot'"),
        (["policy:=p", "dry_run:=true", "dry_run:=false"], "dry_run is given twice"),
        (["policy:=p", "params:=stray.yaml"], "stray.yaml: line 2: policy_node: no node has this name"),
        (["policy:=p", "dry_run:=ture"], "dry_run is 'ture'. Give true or false"),
        (["policy:=p", "sensor_timeout:=0,2"], "sensor_timeout is '0,2'. Give a number"),
        (["policy:=p", "use_sim_time:=ture"], "use_sim_time is 'ture'. Give true or false"),
        (["policy:=p", "params:=absent.yaml"], "absent.yaml: no such file"),
        (["policy:=p", "params:=wrong.yaml"], "wrong.yaml: line 3: sensor_timeout: Input should be less"),
        (["policy:=p", "params:=other.yaml"], "other.yaml has no parameters for /policy"),
    ],
)
def test_ros2_launch_fails_with_the_cause_of_a_bad_start(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.yaml").write_text("policy_node: {ros__parameters: {dry_run: true}}")
    (tmp_path / "stray.yaml").write_text(
        "/**: {ros__parameters: {device: cpu}}\n" + (tmp_path / "other.yaml").read_text()
    )
    (tmp_path / "wrong.yaml").write_text("policy:\n  ros__parameters:\n    sensor_timeout: 50\n")
    command = ["ros2", "launch", "thrust_rl_ros", "policy.launch.py", *arguments]
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert message in finished.stdout
    assert "Traceback" not in finished.stdout
    assert finished.returncode != 0


def interrupt(graph, launch):
    graph.spin(0.5)  # `ros2 launch` has hung on a SIGINT that came just as a node logged. The cause is unknown.
    launch.popen.send_signal(signal.SIGINT)
    return launch.popen.wait(15)


def test_without_arguments_the_shipped_robot_is_simulated_where_no_driver_hears_it(graph):
    heard = [graph.listen(JointState, topic) for topic in ("/joint_commands", "/legs/commands", "/joint_states")]
    own = graph.listen(JointState, "/sim/legs/commands")
    command = [
        "ros2",
        "launch",
        "--noninteractive",
        "thrust_rl_ros",
        "sim.launch.py",
        "joint_commands_topic:=/legs/commands",
    ]
    for _ in range(2):  # The second has a new robot, without the fault of the first.
        launch = graph.spawn([*command, "start_mode:=run", "watchdog_timeout:=5", "use_sim_time:=true"])
        try:
            own.clear()
            graph.wait_for(lambda: len(own) > 20)
            graph.forget_clients()
            assert graph.call(Trigger, "/sim/policy/stop").success
        finally:
            interrupt(graph, launch)
        graph.spin(0.3)
        assert (len(own[-1].name), heard) == (12, [[], [], []])


def launched(graph, name, *arguments):
    command = ["ros2", "launch", "--noninteractive", "thrust_rl_ros", name, f"namespace:={graph.namespace}"]
    return graph.spawn([*command, "use_sim_time:=true", "watchdog_timeout:=5", "clock_timeout:=5", *arguments])


def reaches_run_and_ends(graph, launch):
    try:
        graph.status("Policy", "running")
    finally:
        status = interrupt(graph, launch)
    return status == 0


@pytest.mark.parametrize("name", ["policy.launch.py", "sim.launch.py"])
def test_one_parameter_file_runs_a_go2_under_both_launch_files(graph, name):
    policy, domain = go2_walker(graph.folder), robot_domain()
    # In simulation the robot's interface is replaced by loopback.
    interface = "lo" if name == "policy.launch.py" else "absent0"
    settings = f"driver: go2, policy: {policy}, start_mode: run, sensor_timeout: 2"
    (graph.folder / "go2.yaml").write_text(f"/**/policy: {{ros__parameters: {{{settings}}}}}")
    arguments = ["params:=go2.yaml", f"interface:={interface}", f"robot_domain:={domain}", "command_timeout:=5"]
    if name == "policy.launch.py":
        graph.start("sim", driver="go2", robot=DOG, robot_domain=domain, publish_clock=True)
    assert reaches_run_and_ends(
        graph, launched(graph, name, *arguments, *[f"robot:={DOG}"] * (name == "sim.launch.py"))
    )


def test_the_ros2_control_examples_parameters_serve_the_simulator(graph):
    example = get_package_share_path("thrust_rl_ros") / "examples" / "ros2_control"
    arguments = [f"params:={example}/policy.yaml", f"policy:={go2_walker(graph.folder)}", f"robot:={DOG}"]
    joints = graph.listen(JointState, "joint_states", 1)
    assert reaches_run_and_ends(graph, launched(graph, "sim.launch.py", *arguments, "start_mode:=run"))
    assert any(any(each.effort) for each in joints)


def test_respawn_brings_a_dead_node_back_passive_with_a_new_recording_and_bad_input_still_ends_the_launch(graph):
    write_policy(echo(3), limited(default_position=0), graph.folder / "p.onnx")
    arguments = ["respawn:=true", "start_mode:=run", "guards_off:=frozen,action", "record:=run", "sensor_timeout:=2"]
    command = [
        "ros2",
        "launch",
        "--noninteractive",
        "thrust_rl_ros",
        "policy.launch.py",
        f"namespace:={graph.namespace}",
    ]
    assert graph.spawn([*command, *arguments, "policy:=absent.onnx"]).exit_status() != 0
    Driver(graph)
    launch = graph.spawn([*command, *arguments, "policy:=p.onnx", "watchdog_timeout:=5"])
    try:
        graph.status("Policy", "running")
        [node] = psutil.Process(launch.popen.pid).children()
        node.kill()
        graph.status("Safety", "the last node ended while the robot moved")
        assert graph.ask("clear").success
        graph.status("Recorder", "run_2")
        graph.status("Policy", "passive")
    finally:
        interrupt(graph, launch)
