"""The policy node's lifecycle, services and parameters."""

import gc
import math
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from thrust_rl_ros.contract.policy_set import REQUESTS
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.messages.topics import SWITCH_TOPIC
from thrust_rl_ros.ros import parameters
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.executor import LeanExecutor, answer_request, refuse_absent_transitions
from thrust_rl_ros.ros.nodes.policy_io import OVERTAKEN_BY_A_FAULT, PolicyIo
from thrust_rl_ros.ros.parameter_file import locating_parameter_errors
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.ros.realtime import Realtime, prepare_process, settle_memory, thread_ids
from thrust_rl_ros.supervisor.diagnostics.timing import METRICS
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.status import Level, Status
from thrust_rl_ros.utils.validation import validate

_REPORT_PERIOD = 1.0


class PolicyNode(LifecycleNode):
    """The lifecycle node that runs a policy on a robot.

    Configuring loads the policy and subscribes; while active, it takes requests to move.
    """

    def __init__(self) -> None:
        self._threads_before_ros = thread_ids()
        super().__init__("policy")
        refuse_absent_transitions(self)
        parameters.declare(self, PolicyParameters)
        self._io: PolicyIo | None = None
        self._refusal = ""
        self._fault: Fault | None = None
        self._switches: list[Any] = []
        self._is_correcting_parameter = False
        self._diagnostics = Diagnostics(self, METRICS)
        # A steady clock keeps reports coming when simulated time stands still.
        self.create_timer(_REPORT_PERIOD, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.add_on_set_parameters_callback(self._on_parameters)
        # Requests that wait together are served in this order.
        self.requests = {
            request: self._offer(request, f"~/{request}")
            for request in sorted(REQUESTS, key=lambda request: request != "stop")
        }
        self.create_service(Trigger, "~/save_black_box", partial(self._serve, PolicyIo.save_black_box))

    def start(self) -> None:
        """Come up, unless a lifecycle manager is to do that."""
        values = {"autostart": self.get_parameter("autostart").value}
        with locating_parameter_errors(self.get_fully_qualified_name(), values):
            if not validate(PolicyParameters, values).autostart:
                return
        if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
            raise InputError(self._refusal)
        self.trigger_activate()

    def watch(self) -> float:
        """Run the guards if they are due, and return when they next are."""
        return self._io.watch() if self._io else math.inf

    def is_batching(self) -> bool:
        """Return whether the sensors' messages are to wait in their queues."""
        return self._io is not None and self._io.batching.is_sleeping

    def release(self, crash: str = "") -> None:
        """Send the safe command, and drop the policy."""
        io, self._io = self._io, None
        while self._switches:
            self.destroy_service(self._switches.pop())
        if io is not None:
            try:
                io.stop(crash)
            finally:
                self._fault = self._fault if io.supervisor.parameters.dry_run else io.supervisor.fault
                io.close()
                gc.unfreeze()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        try:
            settings = parameters.read(self, PolicyParameters)
            self._io = PolicyIo(self, settings, self._diagnostics, self._on_swapped, self._refuse_waiting_clears)
        except Exception as error:  # rclpy would swallow it.
            self._refusal = str(error) if isinstance(error, InputError) else traceback.format_exc()
            return TransitionCallbackReturn.FAILURE
        self._refusal = ""
        if not (policy_set := self._io.supervisor.policy_set).is_one_file:
            self._switches = [self._offer(name, f"{SWITCH_TOPIC}/{name}") for name in policy_set.entries]
        if not settings.dry_run:  # The disk may have failed to keep it.
            self._io.supervisor.fault = self._io.supervisor.fault or self._fault
        # It is also rclpy's first log line, which looks at every module and takes several control periods.
        self.get_logger().info(f"loaded {settings.policy}")
        settle_memory()
        self._io.realtime = Realtime(
            settings.realtime_priority, settings.cpus, settings.lock_memory, self._threads_before_ros
        )
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        if self._io is None:
            return TransitionCallbackReturn.FAILURE
        self._io.activate()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        if self._io is not None:
            self._io.stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self.release()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _offer(self, request: str, service: str) -> Any:
        ask = partial(PolicyIo.ask, request=request, asker=f"the service {service}")
        return self.create_service(Trigger, service, partial(self._serve, ask))

    def _serve(self, action: Callable[[PolicyIo], object], _: Any, response: Any) -> Any:
        try:
            if self._io is None:
                raise InputError("the node is not configured. Configure and activate it first.")
            response.success, response.message = True, str(action(self._io))
        except InputError as error:
            response.success, response.message = False, str(error)
        return response

    def _refuse_waiting_clears(self) -> None:
        """Whoever sent them did not know of the fault. While that stands, no other request moves the robot."""
        while answer_request(self.requests["clear"], _refuse_as_overtaken):
            pass

    def _report(self) -> None:
        if self._io is None:
            level = Level.ERROR if self._refusal else Level.OK
            self._diagnostics.publish([Status("Policy", level, self._refusal or "unconfigured")], {})
        else:
            self._io.reporter.is_due = True

    def _on_parameters(self, changes: list[Any]) -> SetParametersResult:
        known = ("use_sim_time", *PolicyParameters.model_fields)
        values = {change.name: change.value for change in changes if change.name in known}
        if self._io is None or self._is_correcting_parameter or not values:
            return SetParametersResult(successful=True)
        try:
            if fixed := sorted(values.keys() - {"policy"}):
                raise InputError(f"'{fixed[0]}' is read when the node is configured. Deactivate and clean up first.")
            self._io.swap(expand_path(validate(PolicyParameters, values).policy))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _on_swapped(self, active: Path) -> None:
        """The parameter names the active policy, so a refused swap sets it back."""
        self._is_correcting_parameter = True
        self.set_parameters([Parameter("policy", value=str(active))])
        self._is_correcting_parameter = False


def _refuse_as_overtaken(_: Any, response: Any) -> Any:
    response.success, response.message = False, OVERTAKEN_BY_A_FAULT
    return response


def run(stop_signals: list[int]) -> None:
    """Run the node until a signal comes. However it ends, the last message is the safe command."""
    prepare_process()
    node, crash = PolicyNode(), ""
    try:
        node.start()
        spin(node, lambda: stop_signals, LeanExecutor([node.requests["stop"]], node.watch, node.is_batching))
    except BaseException as error:
        crash = f"{type(error).__name__}: {one_line(error)}"
        raise
    finally:
        try:
            node.release(crash)
        finally:
            node.destroy_node()
