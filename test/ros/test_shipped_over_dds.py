"""The shipped policies under the policy node."""

import json
import subprocess

import numpy as np
from sensor_msgs.msg import JointState

from support import MODELS, THRUST_RL


def test_the_demo_needs_no_arguments(tmp_path):
    finished = subprocess.run([*THRUST_RL, "demo", "--json"], capture_output=True, text=True, timeout=150, cwd=tmp_path)
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["fell"]) == (0, False)
    assert 4 < result["distance_m"] < 6


def test_the_cart_balances_its_pole(graph):
    states = graph.listen(JointState, "joint_states")
    sim = graph.start("sim", robot=MODELS / "cart_pole.xml", duration=10, sensor_rate=200, publish_clock=True)
    graph.start("policy", policy=MODELS / "cart_pole_balance.onnx", device="cpu", use_sim_time=True)
    graph.wait_for(lambda: sim.popen.poll() is not None, timeout=90)
    assert "in 10.0 s" in sim.log
    assert (np.abs([state.position for state in states]).max(axis=0) < [0.5, 0.15]).all()
