"""The shipped policies under the policy node."""

import json
import subprocess

import numpy as np
import pytest
from sensor_msgs.msg import JointState

from support import MODELS, THRUST_RL
from support.recordings import messages_of, replay


def test_the_demo_walks_without_a_complaint_and_its_recording_replays(tmp_path):
    command = [*THRUST_RL, "demo", "--json", "--device", "cpu", "--record", "my run"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=150, cwd=tmp_path)
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["fell"]) == (0, False)
    assert 4 < result["distance_m"] < 6
    assert [line for line in finished.stderr.splitlines() if "[INFO]" not in line and "Timing" not in line] == []
    bag = messages_of(tmp_path / "my run")
    steps, largest_error = replay(bag, MODELS / "quadruped_walk.onnx")
    assert (steps > 480, largest_error) == (True, 0)
    assert [mode.data for mode in bag["/policy/mode"]] == ["passive", "run", "passive"]
    # The policy reads no odometry, and all of it is recorded nevertheless.
    assert len(bag["/odom"]) == pytest.approx(len(bag["/joint_states"]), rel=0.1)
    again = subprocess.run(command, capture_output=True, text=True, timeout=150, cwd=tmp_path)
    assert (again.returncode, "never overwrites" in again.stderr) == (2, True)


def test_the_cart_balances_its_pole(graph):
    states = graph.listen(JointState, "joint_states")
    sim = graph.start("sim", robot=MODELS / "cart_pole.xml", duration=10, sensor_rate=200, publish_clock=True)
    graph.start("policy", policy=MODELS / "cart_pole_balance.onnx", device="cpu", use_sim_time=True, start_mode="run")
    graph.wait_for(lambda: sim.popen.poll() is not None, timeout=90)
    assert "in 10.0 s" in sim.log
    assert (np.abs([state.position for state in states]).max(axis=0) < [0.5, 0.15]).all()
