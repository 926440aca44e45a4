"""The fastest way to run a node's callbacks on one thread, in each ROS distribution."""

import os
import time
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation

from thrust_rl_ros.messages.cdr import NANOSECONDS

# The tests and `bench latency` set it, to run as Humble does.
FORCE_WAIT_SET = "_THRUST_RL_ROS_WAIT_SET"
_SECONDS_BETWEEN_SWEEPS = 0.5


def fastest_executor() -> Any:
    """Return rclpy's EventsExecutor, which Humble and Jazzy before 7.1.4 lack, or else a WaitSetExecutor."""
    try:
        from rclpy.experimental import EventsExecutor
    except ImportError:
        return WaitSetExecutor()
    return WaitSetExecutor() if os.environ.get(FORCE_WAIT_SET) else EventsExecutor()


class WaitSetExecutor(SingleThreadedExecutor):
    """Serves subscriptions and timers from a wait set that lasts, and leaves all else to rclpy.

    rclpy builds a wait set of every service for each message, which costs more than the message itself.
    Callbacks must be plain functions, of the message alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self._wait_set: Any = None
        self._next_sweep = 0.0

    def wake(self) -> None:
        """A node calls this when it gains or loses an entity."""
        self._wait_set = None
        super().wake()

    def spin_until_future_complete(self, future: Any, timeout_sec: float) -> None:
        """Run callbacks until then, or for that long."""
        end = time.monotonic() + timeout_sec
        while not future.done() and (left := end - time.monotonic()) > 0:
            self._serve(self._wait_set or self._survey(), left)
        # QoS events are in no wait set of ours.
        if end > self._next_sweep:
            self._next_sweep = end + _SECONDS_BETWEEN_SWEEPS
            self.spin_once(timeout_sec=0)

    def _survey(self) -> Any:
        nodes = self.get_nodes()
        self._subscriptions = [(each.handle, each) for node in nodes for each in node.subscriptions]
        self._timers = [(each.handle, each) for node in nodes for each in node.timers]
        self._services = [each.handle for node in nodes for each in node.services]
        counts = (len(self._subscriptions), 0, len(self._timers), 0, len(self._services), 0)
        self._wait_set = rclpy_implementation.WaitSet(*counts, self.context.handle)
        return self._wait_set

    def _serve(self, wait_set: Any, seconds: float) -> None:
        wait_set.clear_entities()
        for handle, _ in self._subscriptions:
            wait_set.add_subscription(handle)
        for handle, _ in self._timers:
            wait_set.add_timer(handle)
        for handle in self._services:
            wait_set.add_service(handle)
        wait_set.wait(round(seconds * NANOSECONDS))
        # A callback may destroy what is ready, and then `wake` has dropped the wait set.
        for index, (handle, subscription) in enumerate(self._subscriptions):
            is_ready = self._wait_set is wait_set and wait_set.is_ready("subscription", index)
            if is_ready and (taken := handle.take_message(subscription.msg_type, subscription.raw)):
                subscription.callback(taken[0])
        for handle, timer in self._timers:
            if self._wait_set is wait_set and handle.is_timer_ready():
                handle.call_timer()
                timer.callback()
        if self._wait_set is wait_set and wait_set.get_ready_entities("service"):
            self.spin_once(timeout_sec=0)
