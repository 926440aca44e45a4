"""The policy node's lifecycle."""

import gc
import traceback
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from thrust_rl_ros.control.health import METRICS, Level, Status
from thrust_rl_ros.errors import InputError, about
from thrust_rl_ros.ros import parameters
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.parameters import PolicyParameters
from thrust_rl_ros.ros.policy_link import PolicyLink
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.validation import validate

_REPORT_PERIOD = 1.0


class PolicyNode(LifecycleNode):
    """Configuring loads the policy and subscribes; while active, it commands."""

    def __init__(self) -> None:
        super().__init__("policy")
        parameters.declare(self, PolicyParameters)
        self._link: PolicyLink | None = None
        self._refusal = ""
        self._diagnostics = Diagnostics(self, METRICS)
        # A steady clock keeps reports coming when simulated time stands still.
        self.create_timer(_REPORT_PERIOD, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.add_on_set_parameters_callback(self._refuse_while_configured)

    def start(self) -> None:
        """Come up, unless a lifecycle manager is to do that."""
        with about("parameter"):
            if not validate(PolicyParameters, {"autostart": self.get_parameter("autostart").value}).autostart:
                return
        if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:
            raise InputError(self._refusal)
        self.trigger_activate()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        try:
            self._link = PolicyLink(self, parameters.read(self, PolicyParameters))
        except Exception as error:  # rclpy would swallow it.
            self._refusal = str(error) if isinstance(error, InputError) else traceback.format_exc()
            return TransitionCallbackReturn.FAILURE
        self._refusal = ""
        # What exists now lives on, so later collections need not look at it.
        gc.collect()
        gc.freeze()
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._set_active(True)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._set_active(False)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        if self._link is not None:
            self._link.close()
            self._link = None
            gc.unfreeze()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _set_active(self, active: bool) -> TransitionCallbackReturn:
        if self._link is None:
            return TransitionCallbackReturn.FAILURE
        self._link.set_active(active)
        return TransitionCallbackReturn.SUCCESS

    def _report(self) -> None:
        if self._link is None:
            level = Level.ERROR if self._refusal else Level.OK
            self._diagnostics.publish([Status("Policy", level, self._refusal or "unconfigured")], {})
        else:
            self._diagnostics.publish(self._link.report(), self._link.health.metrics)

    def _refuse_while_configured(self, changes: list[Any]) -> SetParametersResult:
        names = [change.name for change in changes if change.name in ("use_sim_time", *PolicyParameters.model_fields)]
        if self._link is not None and names:
            reason = f"'{names[0]}' is read when the node is configured. Deactivate and clean up the node first."
            return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)


def run(stop_signals: list[int]) -> None:
    """Run the node until a signal comes."""
    node = PolicyNode()
    try:
        node.start()
        spin(node, lambda: stop_signals)
    finally:
        node.destroy_node()
