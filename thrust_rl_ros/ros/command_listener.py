"""Hears the joint commands of other nodes."""

from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node

from thrust_rl_ros.ros.executor import leave_to_polling, message_taker
from thrust_rl_ros.ros.topics import INPUT_QOS, message_class

# A watchdog's publishers offer this lease, to be known by. A node's name reaches the graph later than its messages do.
WATCHDOG_LEASE = Duration(seconds=86_399)


class CommandListener:
    """Subscriptions to topics that this node publishes too. Before Kilted, a message does not say who sent it."""

    def __init__(self, node: Node, topics: Mapping[str, str]) -> None:
        """`topics` has the message type of each."""
        self._node = node
        self._sent = {topic: deque[bytes](maxlen=4 * INPUT_QOS.depth) for topic in topics}
        self._subscriptions = {
            topic: node.create_subscription(message_class(name), topic, lambda _: None, INPUT_QOS, raw=True)
            for topic, name in topics.items()
        }
        self._takers = {topic: message_taker(leave_to_polling(each)) for topic, each in self._subscriptions.items()}

    def note_own(self, topic: str, data: bytes) -> None:
        """Take a message that this node publishes."""
        self._sent[topic].appendleft(data)

    def foreign_topics(self) -> list[str]:
        """Return the full name of each topic on which another's message has come since the last call."""
        found = []
        for topic, take in self._takers.items():
            heard = [data for data, _ in islice(iter(take, None), INPUT_QOS.depth)]
            # DDS may pad a message.
            if not all(any(map(data.startswith, self._sent[topic])) for data in heard):
                found.append(self._subscriptions[topic].topic_name)
        return found

    def close(self) -> None:
        """Leave the topics."""
        self._takers = {}
        for subscription in self._subscriptions.values():
            self._node.destroy_subscription(subscription)


def other_publishers(node: Node, topic: str) -> list[str]:
    """Return the nodes that publish on a topic, but for this one and any watchdog, which sends only safe commands."""
    publishers = node.get_publishers_info_by_topic(topic)
    names = [name_of(each) for each in publishers if each.qos_profile.liveliness_lease_duration != WATCHDOG_LEASE]
    if node.get_fully_qualified_name() in names:
        names.remove(node.get_fully_qualified_name())  # Only once: the same launch may have been started twice.
    return sorted(names)


def name_of(endpoint: Any) -> str:
    """Return the full name of a publisher's or a subscription's node."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
