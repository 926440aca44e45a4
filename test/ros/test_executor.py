import time

import pytest

pytest.importorskip("rclpy")

import rclpy
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import String
from std_srvs.srv import Trigger

from thrust_rl_ros.ros import executor as module
from thrust_rl_ros.ros.executor import LeanExecutor
from thrust_rl_ros.ros.process import spin


@pytest.fixture
def node(graph):
    node = rclpy.create_node("lean", namespace=graph.namespace)
    node.create_timer(3600, lambda: None)  # A wait set must not be empty.
    yield node
    node.destroy_node()


def spin_until(node, condition, executor=None, seconds=10):
    end = time.monotonic() + seconds
    spin(node, lambda: condition() or time.monotonic() > end, executor)
    return bool(condition())


def test_entities_may_come_and_go_inside_a_callback(node):
    publisher, heard, subscriptions = node.create_publisher(String, "words", 10), [], {}

    def replace_all(_):
        heard.append("old")
        for subscription in subscriptions.values():
            node.destroy_subscription(subscription)
        node.create_subscription(String, "words", lambda message: heard.append(message.data), 10)

    subscriptions |= {name: node.create_subscription(String, "words", replace_all, 10) for name in "ab"}
    node.create_timer(0.01, lambda: publisher.publish(String(data="new")))
    assert spin_until(node, lambda: "new" in heard)
    assert heard.count("old") == 1


def test_a_topic_that_never_runs_dry_starves_neither_a_timer_nor_a_service(graph, node):
    publisher, served = node.create_publisher(String, "words", 10), set()

    def again(message):
        served.add("topic")
        publisher.publish(message)
        time.sleep(0.005)

    node.create_subscription(String, "words", again, 10)
    node.create_timer(0.05, lambda: served.add("timer") or publisher.publish(String()))
    node.create_service(Trigger, "ask", lambda _, response: served.add("service") or response)
    client = graph.node.create_client(Trigger, "ask")
    graph.wait_for(client.service_is_ready)
    assert spin_until(node, lambda: "topic" in served)
    served.clear()
    client.call_async(Trigger.Request())
    assert spin_until(node, lambda: len(served) == 3)


@pytest.mark.parametrize("is_urgent", [True, False])
def test_only_an_urgent_service_does_not_wait_for_the_next_look(graph, node, monkeypatch, is_urgent):
    monkeypatch.setattr(module, "_SECONDS_BETWEEN_LOOKS", 60)
    served = []
    service = node.create_service(Trigger, "stop", lambda _, response: served.append(True) or response)
    client = graph.node.create_client(Trigger, "stop")
    graph.wait_for(client.service_is_ready)
    asked = node.create_timer(0.3, lambda: (asked.cancel(), client.call_async(Trigger.Request())))
    assert spin_until(node, lambda: served, LeanExecutor([service] * is_urgent), seconds=1.5) == is_urgent


def test_an_urgent_service_goes_before_the_messages_that_wait(graph, node):
    served = []
    service = node.create_service(Trigger, "stop", lambda _, response: served.append("stop") or response)
    publisher = node.create_publisher(String, "words", 10)
    node.create_subscription(String, "words", lambda _: served.append("word"), 10)
    graph.wait_for(publisher.get_subscription_count)
    for _ in range(3):
        publisher.publish(String())
    reply = graph.send(Trigger, "stop")
    graph.spin(0.2)
    assert spin_until(node, lambda: len(served) == 4, LeanExecutor([service]))
    assert served == ["stop", "word", "word", "word"]
    graph.wait_for(reply.done)


def test_the_watch_is_called_when_it_asks_though_nothing_else_happens(node, monkeypatch):
    monkeypatch.setattr(module, "_SECONDS_BETWEEN_LOOKS", 60)
    calls = []
    executor = LeanExecutor(watch=lambda: calls.append(True) or time.monotonic() + 0.005)
    executor.add_node(node)
    began = time.monotonic()
    for _ in range(5):
        executor.spin_once(timeout_sec=10)
    executor.shutdown()
    assert (len(calls), time.monotonic() - began < 10) == (5, True)


def test_a_qos_event_is_served(graph, node):
    events, publisher = [], node.create_publisher(String, "words", qos_profile_sensor_data)
    for handler in publisher.event_handlers:
        handler.callback = events.append
    graph.node.create_subscription(String, "words", lambda _: None, 10)
    assert spin_until(node, lambda: events)


def test_what_a_service_destroys_leaves_the_graph(graph, node):
    subscription = node.create_subscription(String, "words", lambda _: None, 10)
    node.create_service(Trigger, "leave", lambda _, response: (node.destroy_subscription(subscription), response)[1])
    client = graph.node.create_client(Trigger, "leave")
    graph.wait_for(lambda: client.service_is_ready() and graph.node.count_subscribers("words"))
    client.call_async(Trigger.Request())
    assert spin_until(node, lambda: not graph.node.count_subscribers("words"))
