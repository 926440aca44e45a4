"""Runs a node's callbacks on one thread, at a small cost for each message and alike in every ROS distribution.

Every use of rclpy's private API is in this file, so a new distribution can break only this one.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation

from thrust_rl_ros.messages.cdr import NANOSECONDS

_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_BETWEEN_EVENT_LOOKS = 1.0
_GRACE = 0.005  # A look that can wait this long comes right after a message, when the next is furthest off.
_POLLED, _BATCHED = "is_left_to_polling", "allows_batching"


class LeanExecutor(SingleThreadedExecutor):
    """An executor with one lasting wait set.

    Serves `urgent` services, then subscriptions and timers. It looks at other services twenty times a second.

    rclpy's own executor builds a wait set of all of them for each message, which costs more than the message. Callbacks
    must be plain functions, and those of subscriptions take the message alone. The only waitables are QoS events, at
    which it looks once a second.
    """

    def __init__(
        self,
        urgent: Sequence[Any] = (),
        watch: Callable[[], float] = lambda: math.inf,
        is_batching: Callable[[], bool] = bool,
    ) -> None:
        """`watch` is called after every turn, and returns the steady time by which it wants the next.

        It stands in for a timer that is put off again and again, which would wake the executor each time.
        While `is_batching`, the subscriptions that allow that are not served.
        """
        super().__init__()
        self._watch, self._next_watch, self._is_batching = watch, 0.0, is_batching
        self._urgent = {service.handle.pointer: service for service in urgent}
        self._is_surveyed = False
        self._next_look = self._next_event_look = 0.0

    def wake(self) -> None:
        """A node calls this when it gains or loses an entity."""
        self._is_surveyed = False
        super().wake()

    def spin_once(self, timeout_sec: float) -> None:
        """Wait for at most that long, and give one turn to each callback that is ready."""
        if not self._is_surveyed:
            self._survey()
        wait_set = self._wait_set
        wait_set.clear_entities()
        for add, handle in self._unbatched if self._is_batching() else self._additions:
            add(handle)
        seconds = min(self._next_watch, self._next_look + _GRACE) - time.monotonic()
        wait_set.wait(max(0, math.ceil(min(timeout_sec, seconds) * NANOSECONDS)))
        # rclpy would serve the subscriptions first, and each of them may take a whole step.
        for pointer in wait_set.get_ready_entities("service"):
            service = self._urgent[pointer]
            answer_request(service, service.callback)
        # A callback may destroy what is ready, and `wake` then says so.
        for pointer in wait_set.get_ready_entities("subscription"):
            take, message_type, is_raw, callback = self._subscriptions[pointer]
            if self._is_surveyed and (taken := take(message_type, is_raw)):
                callback(taken[0])
        for pointer in wait_set.get_ready_entities("timer"):
            timer = self._timers[pointer]
            if self._is_surveyed and timer.handle.is_timer_ready():
                timer.handle.call_timer()
                timer.callback()
        if time.monotonic() >= self._next_look:
            self._serve_the_rest()
        self._next_watch = self._watch()

    def spin_while(self, condition: Callable[[], bool], seconds: float) -> None:
        """From inside a service's callback, go on serving all but the other services, for at most that long."""
        end = time.monotonic() + seconds
        next_look, self._next_look = self._next_look, math.inf
        try:
            while condition() and time.monotonic() < end:
                self.spin_once(_GRACE)
        finally:
            self._next_look = next_look

    def _survey(self) -> None:
        nodes, context = self.get_nodes(), self.context.handle
        subscriptions = [each for node in nodes for each in node.subscriptions if not hasattr(each, _POLLED)]
        self._subscriptions = {
            each.handle.pointer: (each.handle.take_message, each.msg_type, each.raw, each.callback)
            for each in subscriptions
        }
        self._timers = {each.handle.pointer: each for node in nodes for each in node.timers}
        self._services = [each.handle for node in nodes for each in node.services]
        self._events = [each for node in nodes for each in node.waitables]
        make = rclpy_implementation.WaitSet
        self._wait_set = wait_set = make(len(subscriptions), 0, len(self._timers), 0, len(self._urgent), 0, context)
        self._service_set = make(0, 0, 0, 0, len(self._services), 0, context)
        self._event_set = make(0, 0, 0, 0, 0, len(self._events), context)
        self._additions: list[tuple[Any, Any]] = [
            *((wait_set.add_subscription, each.handle) for each in subscriptions),
            *((wait_set.add_timer, each.handle) for each in self._timers.values()),
            *((wait_set.add_service, each.handle) for each in self._urgent.values()),
        ]
        batched = [each.handle for each in subscriptions if hasattr(each, _BATCHED)]
        self._unbatched = [(add, handle) for add, handle in self._additions if handle not in batched]
        self._is_surveyed = True

    def _serve_the_rest(self) -> None:
        """rclpy serves one callback at a time, so it gets turns until no request or QoS event waits."""
        now = time.monotonic()
        if self._has_request() or (now >= self._next_event_look and self._has_event()):
            self._next_look = now - _GRACE
            super().spin_once(timeout_sec=0)
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        if now >= self._next_event_look:
            self._next_event_look = now + _SECONDS_BETWEEN_EVENT_LOOKS
        # rclpy's unfinished round would keep entities that a callback has destroyed in the graph.
        self._cb_iter = None

    def _has_event(self) -> bool:
        if not self._events or not self._is_surveyed:
            return False
        self._event_set.clear_entities()
        for handler in self._events:
            handler.add_to_wait_set(self._event_set)
        self._event_set.wait(0)
        return any(handler.is_ready(self._event_set) for handler in self._events)

    def _has_request(self) -> bool:
        if not self._services or not self._is_surveyed:
            return False
        self._service_set.clear_entities()
        for handle in self._services:
            self._service_set.add_service(handle)
        self._service_set.wait(0)
        return bool(self._service_set.get_ready_entities("service"))


def answer_request(service: Any, callback: Callable[[Any, Any], Any]) -> bool:
    """Answer the oldest request that waits, and return whether there was one."""
    request, header = service.handle.service_take_request(service.srv_type.Request)
    if header is not None:
        service.send_response(callback(request, service.srv_type.Response()), header)
    return header is not None


def send_request(client: Any, request: Any) -> None:
    """Call a service without a future, which would need rclpy's own executor."""
    client.handle.send_request(request)


def take_response(client: Any) -> Any:
    """Return the newest answer that waits, or None."""
    newest = None
    while (taken := client.handle.take_response(client.srv_type.Response))[0] is not None:
        newest = taken[1]
    return newest


def raw_publisher(publisher: Any) -> Callable[[bytes], None]:
    """Return a function that publishes a serialised message, without the type checks of `publish`."""
    publish: Callable[[bytes], None] = publisher.handle.publish_raw
    return publish


def message_taker(subscription: Any) -> Callable[[], tuple[Any, Any] | None]:
    """Return a function that takes the oldest waiting message: its bytes and its receive times, or None."""
    return partial(subscription.handle.take_message, subscription.msg_type, True)


def leave_to_polling(subscription: Any) -> Any:
    """Keep a subscription's messages from waking a LeanExecutor."""
    setattr(subscription, _POLLED, True)
    return subscription


def allow_batching(subscription: Any) -> None:
    """Keep a subscription's messages from waking a LeanExecutor while that is batching."""
    setattr(subscription, _BATCHED, True)


def parameter_overrides(node: Any) -> dict[str, Any]:
    """Return every parameter that a node was started with, declared or not."""
    return dict(node._parameter_overrides)


def refuse_absent_transitions(node: Any) -> None:
    """Make a lifecycle node refuse a transition that its state lacks. Before Kilted, rclpy raises out of the spin."""
    service, change_state = node._service_change_state, node._service_change_state.callback

    def guarded(request: Any, response: Any) -> Any:
        available = [transition[0] for transition in node._state_machine.available_transitions]
        if request.transition.label or request.transition.id in available:
            return change_state(request, response)
        state = node._state_machine.current_state[1]
        node.get_logger().warning(f"refused lifecycle transition {request.transition.id}: the node is {state}")
        response.success = False
        return response

    service.callback = guarded


def log_line(logger_name: str, severity: Any, text: str) -> None:
    """Log without inspecting the call stack, which takes a node's own logger most of a millisecond."""
    rclpy_implementation.rclpy_logging_rcutils_log(severity, logger_name, text, "log", __file__, 0)
