"""What is wrong with who is on the node's topics."""

from collections.abc import Iterable, Iterator
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSCompatibility, qos_check_compatible

from thrust_rl_ros.control.inputs import Input
from thrust_rl_ros.control.status import Status, warning_or
from thrust_rl_ros.errors import listed


def connections_status(
    node: Node, commands: Iterable[Any], inputs: Iterable[tuple[Input, Any]], is_commanding: bool
) -> Status:
    """Judge the publishers of commands, and each input with its subscription."""
    findings = [finding for publisher in commands for finding in _of_command(node, publisher, is_commanding)]
    for source, subscription in inputs:
        if not source.received:
            findings += _of_silent_input(node, source, subscription.topic_name)
    return warning_or("Connections", findings, "no conflict")


def _of_command(node: Node, publisher: Any, is_commanding: bool) -> Iterator[str]:
    topic = publisher.topic_name
    # Counting is cheap, and listing is not.
    if node.count_publishers(topic) > 1:
        names = listed(sorted(_name(each) for each in node.get_publishers_info_by_topic(topic)))
        yield f"{topic} has a second publisher: {names} all command the robot. Stop all but one"
    matched = publisher.get_subscription_count()
    if node.count_subscribers(topic) > matched:
        for peer in node.get_subscriptions_info_by_topic(topic):
            verdict, reason = qos_check_compatible(publisher.qos_profile, peer.qos_profile)
            if verdict == QoSCompatibility.ERROR:
                cause = reason.removeprefix("ERROR: ").split(";")[0]
                yield f"{_name(peer)} gets nothing on {topic}: incompatible QoS ({cause}). Change its QoS"
            elif peer.topic_type != _type_of(publisher):
                yield f"{_name(peer)} gets nothing on {topic}: it expects {peer.topic_type}. See the outputs' types"
    elif is_commanding and not matched and not topic.endswith("gains"):
        yield f"nothing subscribes to {topic}. Start the driver, or remap the topic"


def _of_silent_input(node: Node, source: Input, topic: str) -> Iterator[str]:
    """A best-effort, volatile subscription fits any QoS, so only the type can keep a publisher from it."""
    for peer in node.get_publishers_info_by_topic(topic):
        if peer.topic_type != source.message_type:
            advice = "See cmd_vel_stamped" if source.topic == "cmd_vel" else "Remap the topic"
            yield f"{_name(peer)} publishes {peer.topic_type} on {topic}, and not {source.message_type}. {advice}"


def _type_of(publisher: Any) -> str:
    return f"{publisher.msg_type.__module__.partition('.')[0]}/msg/{publisher.msg_type.__name__}"


def _name(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
