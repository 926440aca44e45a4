"""Runs that are too long for the suite, and that judge the clock. `make endurance` starts them, on a quiet machine."""

import random
import signal
import time

import numpy as np
import psutil
import pytest
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from support.graph import UNGUARDED, Driver, seconds_of, values_of
from support.policies import JOINTS
from support.rigs import DRIVERS, small_policy
from support.robot_over_dds import Robot
from thrust_rl_ros.supervisor.parameters import PolicyParameters


def test_hundreds_of_swaps_cause_no_fall_no_gap_and_no_growth(graph, monkeypatch):
    monkeypatch.setenv("FREE_RUNNING", "1")
    robot = Robot(graph, monkeypatch, DRIVERS["takes gains"])

    def private_megabytes_after_a_swap():
        robot.swap()
        memory = psutil.Process(robot.node.popen.pid).memory_info()
        return (memory.rss - memory.shared) / 1e6

    robot.walk()
    robot.truth.clear()
    commands, filled_at = graph.listen(JointState, "joint_commands"), time.monotonic() + 35
    # Swaps add to the black box, which must be full of them before memory can be judged.
    while time.monotonic() < filled_at:
        robot.swap()
    sizes = [private_megabytes_after_a_swap() for _ in range(100)]
    gaps, growth = np.diff([seconds_of(command) for command in commands]), np.mean(sizes[-16:]) - np.mean(sizes[:16])
    print(f"{values_of(graph.status('Swap'))}, longest gap {1e3 * gaps.max():.0f} ms, memory {growth:+.2f} MB")
    assert robot.modes[-1].data == "run"
    assert min(each.data[0] for each in robot.truth) > 0.2
    assert gaps.max() <= 0.04 + 1e-6
    assert growth < 2  # The black box grows and shrinks by a second at a time.


@pytest.mark.parametrize("end", [signal.SIGSTOP, signal.SIGKILL], ids=["hang", "death"])
@pytest.mark.parametrize("output", ["joint_gains", "effort_commands"])
def test_the_safe_command_follows_within_100_ms(graph, output, end):
    is_effort, delays = output == "effort_commands", []
    kind, settings = (Float64MultiArray, {"effort_joints": JOINTS}) if is_effort else (JointState, {})
    heard = []
    graph.node.create_subscription(kind, output, lambda message: heard.append((time.monotonic(), message)), 100)
    Driver(graph, rate=200)
    defaults = {"start_mode": "passive", "watchdog_timeout": PolicyParameters().watchdog_timeout}
    for _ in range(10):
        node = graph.start(
            "policy",
            policy=small_policy(graph.folder, action={"scale": 2}),
            device="cpu",
            **UNGUARDED | defaults | settings,
        )
        graph.status("Watchdog", "ready")
        assert (graph.ask("clear").success, graph.ask("run").success) == (True, True)
        graph.spin(0.5 + random.uniform(0, 0.02))
        heard.clear()
        began = time.monotonic()
        node.popen.send_signal(end)
        graph.spin(1.5)
        node.popen.kill()
        delays.append(
            next(at for at, message in heard if not any(message.data if is_effort else message.position)) - began
        )
    print(f"{output}, {end.name}: {1e3 * np.median(delays):.0f} ms, at most {1e3 * max(delays):.0f} ms")
    assert 0 < min(delays) <= max(delays) < 0.1
