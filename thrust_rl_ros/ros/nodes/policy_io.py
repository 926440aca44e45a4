"""Connects the supervisor to its topics and the recorder, for as long as the policy node is configured."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.serialization import deserialize_message

from thrust_rl_ros.bags.settings import KEPT_IN_A_BAG
from thrust_rl_ros.bags.write.recorder import STATE_TOPIC, Recorder
from thrust_rl_ros.bags.write.writer import Topic, recorded_name
from thrust_rl_ros.contract.policy_set import alone
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inference.loading import load_policies
from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.cdr import Reader
from thrust_rl_ros.messages.topics import (
    ACTIVE_POLICY_TOPIC,
    DIAGNOSTIC_ARRAY,
    DIAGNOSTICS_TOPIC,
    ESTIMATE_TOPIC,
    EVENTS_TOPIC,
    FLOAT64_ARRAY,
    IMU_TOPIC,
    MODE_TOPIC,
    ODOMETRY_TOPIC,
    STEP_TOPIC,
    TOPIC_TYPES,
)
from thrust_rl_ros.ros.diagnostics import Diagnostics, Reporter, connections_status
from thrust_rl_ros.ros.executor import LeanExecutor, allow_batching, message_taker, raw_publisher
from thrust_rl_ros.ros.nodes.batching import SampleBatching
from thrust_rl_ros.ros.nodes.oversight import Oversight
from thrust_rl_ros.ros.realtime import Realtime
from thrust_rl_ros.ros.topics import EVERY_QOS, INPUT_QOS, LATCHED_QOS, NEWEST_QOS, definition_of, message_class
from thrust_rl_ros.supervisor.diagnostics.report import SupervisorReport
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import Clocks, Supervisor, describe
from thrust_rl_ros.supervisor.wiring import RECONFIGURE
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import expand_path, ros_folder
from thrust_rl_ros.utils.status import Status

OVERTAKEN_BY_A_FAULT = "a fault came while this request waited. Look at the Safety status, and then ask again."
# Rewards and calibration can use these even where the policy does not.
_WORTH_RECORDING = (IMU_TOPIC, ODOMETRY_TOPIC)
# An effort controller is left with zero torque, so the robot is lowered first.
_SECONDS_OF_DAMPING = 1.0
_SECONDS_TO_DELIVER = 0.15  # A reader drops what it has not yet taken from a writer that is gone.
_POLL_SECONDS = 5e-4
_SECONDS_TO_LOAD = 3.0
_EVERY_ONE = (STEP_TOPIC, EVENTS_TOPIC)
_QUEUE_DEPTH = INPUT_QOS.depth
_SHARE_FOR_REPORTING = 0.125  # Of a control period, after a step.


def open_recorder(
    inputs: dict[str, str],
    outputs: dict[str, str],
    latched: list[str],
    parameters: PolicyParameters,
    simulated_time: bool,
) -> Recorder:
    """Return the node's recorder. `inputs` and `outputs` have the message type of each topic."""
    types = inputs | outputs | {STATE_TOPIC: FLOAT64_ARRAY, DIAGNOSTICS_TOPIC: DIAGNOSTIC_ARRAY}
    topics = {key: Topic(recorded_name(key), name, definition_of(name), key in latched) for key, name in types.items()}
    return Recorder(
        topics,
        inputs,
        ros_folder(parameters.black_box, "black_box"),
        expand_path(parameters.record).absolute() if parameters.record else None,
        0 if simulated_time else time.time_ns() - time.monotonic_ns(),
        {name: json.dumps(getattr(parameters, name)) for name in KEPT_IN_A_BAG},
    )


class PolicyIo:
    """The supervisor's subscriptions, publishers and recorder. Messages pass through as raw bytes."""

    def __init__(
        self,
        node: Node,
        parameters: PolicyParameters,
        diagnostics: Diagnostics,
        on_swapped: Callable[[Path], None],
        on_fault: Callable[[], None],
    ) -> None:
        """`on_swapped` gets the active policy after each swap, whether or not that succeeded.

        `on_fault` is called after each fault or stop, before the next request is met.
        """
        if not parameters.policy:
            raise InputError("no policy was given. Set the parameter `policy` to a policy file.")
        self._node, self._diagnostics, self._on_swapped, self._on_fault = node, diagnostics, on_swapped, on_fault
        path, simulated = expand_path(parameters.policy), bool(node.get_parameter("use_sim_time").value)
        ros_time = (lambda: node.get_clock().now().nanoseconds) if simulated else time.time_ns
        self.supervisor = supervisor = Supervisor(
            load_policies(path, parameters.device),
            make_driver(parameters),
            parameters,
            Clocks(time.monotonic, ros_time, simulated),
            self._send,
            lambda name: partial(deserialize_message, message_type=message_class(name)),
        )
        self._sync = supervisor.sync
        self.reporter = Reporter(self._reporting, _SHARE_FOR_REPORTING * supervisor.switcher.active.spec.control_dt)
        self._trips_noticed, self._next_watch, self._is_swap_awaited = 0, 0.0, False
        self.realtime: Realtime | None = None
        self._report = SupervisorReport(supervisor)
        self._unlogged: list[bytes] = []
        self._is_parameter_stale = False
        self._publishers: dict[str, Any] = {}
        self._publish_raw: dict[str, Callable[[bytes], None]] = {}
        self._inputs: list[tuple[Input, Any]] = []
        self._only_recorded: list[Any] = []
        inputs = {source.topic: source.message_type for source in supervisor.inputs}
        own = [STEP_TOPIC, MODE_TOPIC, ACTIVE_POLICY_TOPIC, EVENTS_TOPIC, *[ESTIMATE_TOPIC] * bool(self._sync.estimate)]
        outputs = supervisor.command_topics | {topic: TOPIC_TYPES[topic] for topic in own}
        latched = [
            topic for topic in outputs if topic in (supervisor.driver.gains_topic, MODE_TOPIC, ACTIVE_POLICY_TOPIC)
        ]
        latched += [source.topic for source in supervisor.inputs if source.is_latched]
        only_recorded = {
            topic: TOPIC_TYPES[topic] for topic in _WORTH_RECORDING if parameters.record and topic not in inputs
        }
        with ExitStack() as undo:
            undo.callback(self._disconnect)
            try:
                self._connect(outputs, latched, only_recorded)
            except InvalidTopicNameException as error:
                raise InputError(f"a term has a bad topic. {error}") from None
            names = {topic: self._publishers[topic].topic_name for topic in supervisor.command_topics}
            names |= {source.topic: subscription.topic_name for source, subscription in self._inputs}
            self.oversight = undo.enter_context(closing(Oversight(node, supervisor, names)))
            self._recorder = open_recorder(inputs | only_recorded, outputs, latched, parameters, simulated)
            undo.callback(self._recorder.close)
            self.oversight.start_watchdog(self._recorder)
            undo.pop_all()
        self._watch_period = min(supervisor.watch_period, self.oversight.period)

    @property
    def policy_path(self) -> Path:
        """What the parameter `policy` should say. A set stays, though a swap has replaced one of its policies."""
        supervisor = self.supervisor
        return supervisor.switcher.active.path if supervisor.policy_set.is_one_file else supervisor.policy_set.path

    def activate(self) -> None:
        """Take requests from now on."""
        self._take_queued()
        self.oversight.look_around()
        self.supervisor.activate()

    def ask(self, request: str, asker: str) -> str:
        """Pass a request on to the supervisor, which may refuse it. Return what will follow."""
        if request == "stop":
            self._take_queued()
        else:
            self._catch_up()
        if self._notice_fault() and request == "clear":
            raise InputError(OVERTAKEN_BY_A_FAULT)
        if request not in ("lie", "stop", "clear"):
            self.oversight.look_around()
        outlook = self.supervisor.ask(request, asker)
        self._notice_fault()
        self.oversight.update()
        return outlook

    def swap(self, path: Path) -> None:
        """Start a swap. Control goes on while this waits for the file, and raises InputError if that is refused."""
        switcher = self.supervisor.switcher
        if not alone(path).is_one_file:
            raise InputError(f"a set of policies cannot be swapped in. {RECONFIGURE}")
        self.supervisor.begin_swap(path)
        if isinstance(executor := self._node.executor, LeanExecutor):
            self._is_swap_awaited = True
            executor.spin_while(lambda: switcher.is_loading, _SECONDS_TO_LOAD)
            self._is_swap_awaited = False
        if self._has_swap_ended() and switcher.swap_refusal:
            raise InputError(switcher.swap_refusal)
        self._is_parameter_stale = not self.supervisor.policy_set.is_one_file

    def watch(self) -> float:
        """Run the guards if no step has done so for a while. Return the steady time at which to call again."""
        batching = self.batching
        if (now := time.monotonic()) >= self._next_watch:
            self._next_watch = now + self._watch_period
            self._catch_up()
            self.supervisor.watch()
            self._run_deferred_work()
        elif now >= batching.wake_at:
            self._wake()
            self._step_if_due()
        if not batching.is_sleeping:
            batching.plan(time.monotonic())
        return min(self._next_watch, batching.wake_at)

    def save_black_box(self) -> Path:
        """Have the black box written, and return where it will be."""
        return self._recorder.save()

    def stop(self, crash: str = "") -> None:
        """Leave the driver with the safe command, and stop commanding. `crash` is the exception that ends the node."""
        supervisor = self.supervisor
        was_commanding = supervisor.is_commanding
        try:
            self.oversight.notice_hang()
            if crash:
                supervisor.trip(Fault("exception", f"the node failed with {crash}"))
            supervisor.wind_down()
            self.reporter.finish()
            # The executor is not running, or is waiting for this very call.
            seconds = _SECONDS_OF_DAMPING if supervisor.driver.computes_torque else _SECONDS_TO_DELIVER
            end = time.monotonic() + seconds
            while was_commanding and time.monotonic() < end:
                self._catch_up()
                supervisor.watch()
                self.oversight.update()
                time.sleep(_POLL_SECONDS)
        finally:
            self.oversight.is_held_by_watchdog |= supervisor.is_heard and self.oversight.can_hand_over
            supervisor.deactivate(is_taken_over=self.oversight.is_held_by_watchdog)
            self.oversight.update()
            if was_commanding:
                time.sleep(_SECONDS_TO_DELIVER)
            self._log_events()
            self._save_new_fault()

    def close(self) -> None:
        """Finish the recordings, and leave every topic."""
        if self.realtime:
            self.realtime.close()
        self.oversight.close()
        self._recorder.close()
        self._diagnostics.log([self._recorder.status()])
        self._disconnect()

    def _connect(self, outputs: dict[str, str], latched: list[str], only_recorded: dict[str, str]) -> None:
        def subscribe(topic: str, message_type: str, callback: Callable[[bytes], None], qos: Any = INPUT_QOS) -> Any:
            source = self.supervisor.driver.source_of(topic)
            return self._node.create_subscription(message_class(message_type), source, callback, qos, raw=True)

        for topic, name in outputs.items():
            profile = LATCHED_QOS if topic in latched else EVERY_QOS if topic in _EVERY_ONE else NEWEST_QOS
            self._publishers[topic] = self._node.create_publisher(message_class(name), topic, profile)
            self._publish_raw[topic] = raw_publisher(self._publishers[topic])
        for source in self.supervisor.inputs:
            arguments = source.topic, source.message_type, partial(self._on_input, source)
            self._inputs.append((source, subscribe(*arguments)))
            if source.is_latched:
                # No one subscription gets both a latched message and those of a publisher that does not latch.
                self._inputs.append((source, second := subscribe(*arguments, LATCHED_QOS)))
                for handler in second.event_handlers:  # rclpy would warn that the latter is not heard.
                    handler.callback = lambda event: None
        self._takers = [(source, message_taker(subscription)) for source, subscription in self._inputs]
        self.batching = SampleBatching(self.supervisor, self._takers)
        for source, subscription in self._inputs:
            if source in self._sync.sensors:
                allow_batching(subscription)
        for topic, name in only_recorded.items():
            self._only_recorded.append(subscribe(topic, name, partial(self._record, topic)))

    def _disconnect(self) -> None:
        self._takers, self._publish_raw = [], {}
        for subscription in (*(each for _, each in self._inputs), *self._only_recorded):
            self._node.destroy_subscription(subscription)
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def _send(self, topic: str, data: bytes) -> None:
        if topic in self.supervisor.command_topics:
            # A step that hung half-way must not undo the watchdog's safe command.
            if self.supervisor.is_moving and self.oversight.is_overdue:
                return
            self.oversight.listener.note_own(topic, data)
        self._publish_raw[topic](data)
        self._recorder.add(topic, data, self._sync.now)
        if topic == EVENTS_TOPIC:
            self._unlogged.append(data)

    def _log_events(self) -> None:
        """A terminal may be slow, so this waits until the robot has its command."""
        for data in self._unlogged:
            self._diagnostics.log_event(Reader(data).string("data"))
        self._unlogged.clear()

    def _record(self, topic: str, data: bytes) -> None:
        self._recorder.add(topic, data, self._sync.now)

    def _on_input(self, source: Input, data: bytes) -> None:
        self.oversight.notice_hang()
        if self.batching.is_sleeping:
            self._wake()
        self.supervisor.receive(source, data)
        self._recorder.add(source.topic, data, self._sync.now)
        self._step_if_due()

    def _wake(self) -> bool:
        """Take the samples that were slept through, and return whether there were any."""
        self.oversight.notice_hang()
        took_any = False
        for source, data, arrived in self.batching.take():
            self.supervisor.receive(source, data, arrived)
            self._record(source.topic, data)
            took_any = True
        return took_any

    def _step_if_due(self) -> None:
        if self.supervisor.is_due:
            self._take_queued()
            if self.supervisor.step():
                # The step has run the guards, and the next is as far off as it will ever be.
                self._next_watch = time.monotonic() + self._watch_period
                self._run_deferred_work()

    def _run_deferred_work(self) -> None:
        switcher = self.supervisor.switcher
        self.oversight.update()
        if self._unlogged:
            self._log_events()
        self._notice_fault()
        if not self._is_swap_awaited and (self._has_swap_ended() or self._is_parameter_stale):
            self._is_parameter_stale = False
            self._on_swapped(self.policy_path)
        self._recorder.tick(self._sync.now, switcher.state_records)
        self.reporter.work()

    def _has_swap_ended(self) -> bool:
        has_ended = self.supervisor.poll_swap()
        self.reporter.is_due |= has_ended
        return has_ended

    def _reporting(self) -> Iterator[None]:
        statuses = []
        for status in self._statuses():
            statuses.append(status)
            yield
        report = self._diagnostics.encode(statuses)
        self._record(DIAGNOSTICS_TOPIC, report)
        yield
        yield from self._diagnostics.sending(report, statuses, self.supervisor.timing.metrics)

    def _statuses(self) -> Iterator[Status]:
        supervisor = self.supervisor
        yield from self._report.statuses()
        commands = [self._publishers[topic] for topic in supervisor.command_topics]
        yield connections_status(
            self._node,
            commands,
            dict(self._inputs).items(),
            supervisor.is_commanding,
            self.oversight.publishers,
            self.oversight.findings,
        )
        yield self.oversight.status()
        yield supervisor.switcher.swap_status()
        yield self._recorder.status()
        if self.realtime:
            yield self.realtime.status()

    def _catch_up(self) -> None:
        """A sensor is not stale while its messages wait in the queue."""
        if self._take_queued():
            self.supervisor.step()

    def _take_queued(self) -> bool:
        """After a stall the executor hands over the oldest message first, but the policy must see the newest."""
        self.oversight.notice_hang()
        took_any = self.batching.is_sleeping and self._wake()
        for source, take in self._takers:
            room = _QUEUE_DEPTH
            while room and (taken := take()):
                self.supervisor.receive(source, taken[0])
                self._record(source.topic, taken[0])
                took_any, room = True, room - 1
        return took_any

    def _notice_fault(self) -> bool:
        if self.supervisor.trips == self._trips_noticed:
            return False
        self._trips_noticed = self.supervisor.trips
        self._on_fault()
        if self.supervisor.unreported_fault:
            self.oversight.update()
            self._catch_up()
            self._log_events()
            self.reporter.report_now()
            self._save_new_fault()
        return True

    def _save_new_fault(self) -> None:
        fault, self.supervisor.unreported_fault = self.supervisor.unreported_fault, None
        if fault and (path := self._recorder.save_fault(describe(fault), fault.guard)):
            self._node.get_logger().info(f"writing the black box to {path}")
