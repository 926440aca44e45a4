"""The policy in charge and, during a swap, the newcomer that is blended in beside it."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

from thrust_rl_ros.contract.limits import POSITION
from thrust_rl_ros.drivers.base import Outputs
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.inference.reference import as_arguments, plausible_inputs
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.guards import Guards
from thrust_rl_ros.supervisor.modes import eased
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.wiring import needed_joints, require_sources
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.types import Array

_TRIAL_STEPS = 5


class PolicySwitcher:
    """Both policies run during a swap, so the old one can take over again at any step.

    `refusal` says why the last newcomer was dropped.
    """

    def __init__(
        self, slot: PolicySlot, sync: SensorSync, guards: Guards, outputs: Outputs, parameters: PolicyParameters
    ) -> None:
        self._sync, self._guards, self._outputs, self._parameters = sync, guards, outputs, parameters
        outputs.require_fit(slot.joint_limits)
        self.incoming: PolicySlot | None = None
        self.refusal = ""
        self._stepped: list[tuple[PolicySlot, float]] = []
        self._activate(slot)

    def prepare(self, policy: LoadedPolicy, path: Path, stopwatch: Callable[[], float]) -> PolicySlot:
        """Return a policy ready for `swap`, or refuse it. This changes nothing, so any thread may call it."""
        period = self.slot.spec.control_dt
        with error_context(path):
            if policy.runner.spec.control_dt != period:
                raise InputError(f"its control_dt is not {period:g} s. Clean up and configure the node to load it.")
            require_sources(policy.runner.tables, self._sync, self._parameters)
            slot = PolicySlot(policy, path, self._sync, self._parameters)
            self._outputs.require_fit(slot.joint_limits)
            _try_out(slot, stopwatch)
        return slot

    def swap(self, slot: PolicySlot, is_running: bool) -> None:
        """Blend a policy in, if one is running, or else put it in charge at once."""
        self.refusal = ""
        if is_running:
            self.incoming = slot
        elif fault := self._guards.limits(self.joint_limits) is None and self._guards.limits(slot.joint_limits):
            self.refusal = f"{slot.path}: under its limits, {fault.message}."
        else:
            self._activate(slot)

    def drop_incoming(self, reason: str) -> None:
        """Keep the old policy."""
        if self.incoming:
            self.refusal, self.incoming = f"{self.incoming.path}: {reason}.", None

    def change_phase(self) -> None:
        """Finish any swap, and let the policy start afresh."""
        if self.incoming:
            self._activate(self.incoming)
        self.slot.reset()

    def infer(
        self, velocity_command: Sequence[float], stopwatch: Callable[[], float]
    ) -> tuple[Array | None, Fault | None]:
        """Return the policies' command, or none and the fault, if its guard is on."""
        self._stepped.clear()
        incoming = self.incoming
        command, fault = self._try(self.slot, velocity_command, stopwatch)
        if command is None or incoming is None:
            return command, fault
        new_command, fault = self._try(incoming, velocity_command, stopwatch)
        fault = fault or self._guards.limits(incoming.joint_limits)
        if new_command is None or fault:
            self.drop_incoming(fault.message if fault else "a step failed")
            self._stepped[1:] = [(slot, 0.0) for slot, _ in self._stepped[1:]]
            return command, None
        share = eased(incoming.index * incoming.spec.control_dt / self._parameters.swap_seconds)
        self._stepped = [(self.slot, 1 - share), (incoming, share)]
        if share < 1:
            return command + share * (new_command - command), None
        self._activate(incoming)
        return new_command, None

    def step_records(self, share: float) -> list[bytes]:
        """Return a record for each policy that took the last step. `share` is that of all in the command."""
        return [slot.step_record(share * own, self._sync.stamps) for slot, own in self._stepped]

    def state_records(self) -> list[bytes]:
        """Return the state of each policy that has stepped since its reset."""
        return [slot.state_record() for slot in (self.slot, self.incoming) if slot and slot.index >= 0]

    def _try(
        self, slot: PolicySlot, velocity_command: Sequence[float], stopwatch: Callable[[], float]
    ) -> tuple[Array | None, Fault | None]:
        try:
            command = slot.step(self._sync.state, velocity_command, stopwatch)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            return None, self._guards.on([Fault("inference", f"the policy failed: {one_line(error)}")])
        self._stepped.append((slot, 1.0))
        fault = self._guards.decision(slot)
        return None if fault else command, fault

    def _activate(self, slot: PolicySlot) -> None:
        joints = self._sync.joints
        self.slot, self.joint_limits, self.incoming = slot, slot.joint_limits, None
        joints.needed = needed_joints(slot.runner.tables, joints.names, self._parameters)
        joints.hold_within(slot.joint_limits.bearable.low[POSITION], slot.joint_limits.bearable.high[POSITION])


def _try_out(slot: PolicySlot, stopwatch: Callable[[], float]) -> None:
    """Refuse a policy that is too slow to run beside another, or runs away on a robot that stands."""
    runner, dice, durations = slot.runner, random.Random(0), []
    for _ in range(_TRIAL_STEPS):
        state, command = as_arguments(plausible_inputs(runner.tables, dice))
        started = stopwatch()
        action = runner.apply(runner.infer(state, 0 * command), state).action
        durations.append(stopwatch() - started)
        if abs(action).max() > slot.joint_limits.action:
            raise InputError(
                f"its action passes the limit of {slot.joint_limits.action:g} near the default pose. Check it."
            )
    slot.reset()
    # The fastest, because the control thread interrupts this one.
    if min(durations) > slot.spec.control_dt / 2:
        advice = "Clean up and configure the node to load it"
        milliseconds = round(1e3 * min(durations), 1)
        raise InputError(f"a step takes {milliseconds:g} ms, over half of the control period. {advice}.")
