"""`bench latency` and its baselines. No test here judges a speed."""

import json
import subprocess
import sys

import numpy as np
import pytest

from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.bench.humanoid import write_humanoid

pytest.importorskip("rclpy")

from geometry_msgs.msg import Quaternion, Twist, Vector3
from sensor_msgs.msg import Imu, JointState

from thrust_rl_ros.ros.benchmark.plain_node import PlainNode


def test_the_plain_node_computes_the_policys_targets(tmp_path):
    write_humanoid(path := tmp_path / "humanoid.onnx", seed=0)
    controller, node, generator = Controller.load(path, "cpu"), PlainNode(path), np.random.default_rng(0)
    node.on_command(Twist(linear=Vector3(x=0.5, y=0.1), angular=Vector3(z=-0.1)))
    for _ in range(8):
        position, velocity, turn, gyro = (generator.normal(size=size).tolist() for size in (29, 29, 4, 3))
        imu = Imu(
            orientation=Quaternion(**dict(zip("xyzw", turn, strict=True))),
            angular_velocity=Vector3(**dict(zip("xyz", gyro, strict=True))),
        )
        answer = node.answer(JointState(position=position, velocity=velocity), imu)
        expected = controller.step(RobotState(position, velocity, turn, gyro), (0.5, 0.1, -0.1))
        np.testing.assert_allclose(answer.position, expected.position, atol=1e-5)
    node.destroy_node()


def bench(folder, *arguments):
    command = [sys.executable, "-m", "thrust_rl_ros", "bench", "latency", "--rounds", "1", "--seconds", "2", "--json"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("arguments", "commands"), [([], 100), (["--rate", "100", "--record"], 200)])
def test_every_node_answers_at_the_policys_rate(tmp_path, arguments, commands):
    result = bench(tmp_path, *arguments, "--plot", "my plots/a.png")
    assert list(result["nodes"]) == ["floor", "plain", "policy"]
    for node in result["nodes"].values():
        assert node["commands"] == pytest.approx(commands, rel=0.25)
        assert 0 < node["p50_ms"] <= node["p99_ms"] <= node["max_ms"]
        assert node["cpu"] > 0
    assert result["full_collections"] == 0
    assert (tmp_path / "my plots" / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_node_that_is_outrun_says_so_and_builds_no_queue(tmp_path):
    result = bench(tmp_path, "--rate", "500", "--overload")
    floor, policy = result["nodes"]["floor"], result["nodes"]["policy"]
    if floor["commands"] > 800:
        pytest.skip("this computer runs the oversized network at nearly 500 Hz")
    assert result["timing"].startswith("samples came faster than the node could step")
    # The oldest of 16 queued samples would be that much older than a step is long.
    queued_ms = 16 * 2
    for node in (floor, policy):
        assert node["p50_ms"] < 2000 / node["commands"] + queued_ms / 2


def test_a_fault_voids_the_run(tmp_path):
    # Samples are 2 ms apart, so sooner or later the watchdog finds one stale.
    script = """
from thrust_rl_ros.bench.latency import Load, measure_nodes
measure_nodes(Load(), {"sensor_timeout": 0.001}, 1, 1, 0, print)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert "the run is void, because the policy node stopped (" in done.stderr


def test_the_busy_benchmark_counts_the_steps_beside_its_workers(tmp_path):
    command = [sys.executable, "-m", "thrust_rl_ros", "bench", "busy", "--seconds", "2", "--workers", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, result["fault"], result["commands"]) == (0, None, pytest.approx(100, rel=0.25))
