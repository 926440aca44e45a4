"""Runs that are too long for the suite, and that judge the clock. `make endurance` starts them, on a quiet machine."""

import time

import numpy as np
import psutil
from sensor_msgs.msg import JointState

from support.graph import seconds_of, values_of
from support.rigs import DRIVERS
from support.robot_over_dds import Robot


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
