"""The samples between two steps, which wait in their queues. The test serves the node itself."""

import time

import pytest

pytest.importorskip("rclpy")

import rclpy

from support.graph import UNGUARDED, Driver
from support.rigs import small_policy
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.executor import LeanExecutor
from thrust_rl_ros.ros.nodes.policy_io import PolicyIo
from thrust_rl_ros.supervisor.diagnostics.timing import METRICS
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.validation import validate


class SleepingNode:
    """It has just stepped at 2 Hz on samples of 50 Hz, and now sleeps. The test sends any further sample."""

    def __init__(self, graph):
        self.graph, self.node = graph, rclpy.create_node("policy", namespace=graph.namespace)
        settings = {"policy": str(small_policy(graph.folder, control_dt=0.5)), "black_box": str(graph.folder)}
        parameters = validate(PolicyParameters, UNGUARDED | settings | {"device": "cpu", "watchdog_timeout": 0})
        self.io = io = PolicyIo(self.node, parameters, Diagnostics(self.node, METRICS), lambda _: None, lambda: None)
        self.supervisor, self.driver = io.supervisor, Driver(graph, rate=50)
        self.executor = LeanExecutor(watch=io.watch, is_batching=lambda: io.batching.is_sleeping)
        self.supervisor.activate()
        self.executor.add_node(self.node)
        graph.wait_for(
            lambda: self.executor.spin_once(0) or (self.supervisor.timing.steps > 1 and io.batching.is_sleeping)
        )

    def send(self):
        before = time.monotonic()
        self.driver.publish(self.graph.header())
        time.sleep(0.03)
        return before


@pytest.fixture
def sleeping(graph):
    sleeping = SleepingNode(graph)
    yield sleeping
    sleeping.executor.shutdown()
    sleeping.io.close()
    sleeping.node.destroy_node()


def test_each_is_read_later_and_dated_as_it_came(sleeping):
    joints = sleeping.supervisor.sync.joints
    sent = [sleeping.send() for _ in range(3)]
    assert joints.position[0] <= sleeping.driver.count - 3
    time.sleep(0.2)
    received = joints.received
    assert sleeping.io._wake()
    assert (joints.received >= received + 3, joints.position[0]) == (True, sleeping.driver.count)
    assert sent[-1] <= joints.arrived + 1e-3 < time.monotonic() - 0.15


def test_a_bad_one_among_good_ones_stops_the_robot_at_the_next_look(sleeping):
    for sleeping.driver.is_broken in (False, True, False):
        sleeping.send()
    time.sleep(sleeping.supervisor.watch_period)
    sleeping.executor.spin_once(0)
    assert sleeping.supervisor.fault.guard == "values"
