"""PolicyIo in the test's own process, so that the test decides what waits in its queues."""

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


@pytest.fixture
def io(graph):
    """It has just stepped, and nothing serves it any more."""
    node, executor = rclpy.create_node("policy", namespace=graph.namespace), LeanExecutor()
    settings = {"policy": str(small_policy(graph.folder)), "device": "cpu", "black_box": str(graph.folder)}
    parameters = validate(PolicyParameters, UNGUARDED | settings)
    io = PolicyIo(node, parameters, Diagnostics(node, METRICS), lambda _: None, lambda: None)
    io.supervisor.activate()
    executor.add_node(node)
    Driver(graph)
    graph.wait_for(lambda: executor.spin_once(0) or io.supervisor.timing.steps > 3)
    yield io
    executor.shutdown()
    io.close()
    node.destroy_node()


def test_a_step_puts_the_guards_off_by_no_more_than_their_period(io):
    assert io.watch() <= time.monotonic() + io.supervisor.watch_period


def test_a_stop_does_not_wait_for_a_step_on_the_samples_in_the_queue(graph, io):
    graph.spin(0.05)
    supervisor = io.supervisor
    steps, received = supervisor.timing.steps, supervisor.sync.joints.received
    io.ask("stop", "the test")
    assert (supervisor.fault.guard, supervisor.timing.steps) == ("stop", steps)
    assert supervisor.sync.joints.received > received
