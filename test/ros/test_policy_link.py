"""The link in the test's own process, so that the test decides what waits in its queues."""

import time

import pytest

pytest.importorskip("rclpy")

import rclpy

from support.graph import UNGUARDED, Driver
from support.rigs import small_policy
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.executor import LeanExecutor
from thrust_rl_ros.ros.policy_link import PolicyLink
from thrust_rl_ros.safety.parameters import PolicyParameters
from thrust_rl_ros.safety.timing import METRICS
from thrust_rl_ros.validation import validate


@pytest.fixture
def link(graph):
    """It has just stepped, and nothing serves it any more."""
    node, executor = rclpy.create_node("policy", namespace=graph.namespace), LeanExecutor()
    settings = {"policy": str(small_policy(graph.folder)), "device": "cpu", "black_box": str(graph.folder)}
    parameters = validate(PolicyParameters, UNGUARDED | settings)
    link = PolicyLink(node, parameters, Diagnostics(node, METRICS), lambda _: None, lambda: None)
    link.supervisor.activate()
    executor.add_node(node)
    Driver(graph)
    graph.wait_for(lambda: executor.spin_once(0) or link.supervisor.timing.steps > 3)
    yield link
    executor.shutdown()
    link.close()
    node.destroy_node()


def test_a_step_puts_the_watchdog_off_by_no_more_than_its_period(link):
    assert link.watch() <= time.monotonic() + link.supervisor.watch_period


def test_a_stop_does_not_wait_for_a_step_on_the_samples_in_the_queue(graph, link):
    graph.spin(0.05)
    supervisor = link.supervisor
    steps, received = supervisor.timing.steps, supervisor.sampler.joints.received
    link.ask("stop")
    assert (supervisor.fault.guard, supervisor.timing.steps) == ("stop", steps)
    assert supervisor.sampler.joints.received > received
