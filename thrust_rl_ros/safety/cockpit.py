"""The policy in charge and, during a swap, the newcomer that is blended in beside it."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.control.inputs import Fault
from thrust_rl_ros.control.loading import LoadedPolicy
from thrust_rl_ros.control.reference import as_arguments, plausible_inputs
from thrust_rl_ros.control.sampling import Sampler
from thrust_rl_ros.errors import InputError, about, one_line
from thrust_rl_ros.safety.envelope import POSITION
from thrust_rl_ros.safety.guards import Guards
from thrust_rl_ros.safety.motion import eased
from thrust_rl_ros.safety.outputs import Outputs
from thrust_rl_ros.safety.parameters import PolicyParameters
from thrust_rl_ros.safety.pilot import Pilot
from thrust_rl_ros.safety.sources import needed_joints, require_sources

_TRIAL_STEPS = 5


class Cockpit:
    """Both policies run during a swap, so the old one can take over again at any step.

    `refusal` says why the last newcomer was dropped.
    """

    def __init__(
        self, pilot: Pilot, sampler: Sampler, guards: Guards, outputs: Outputs, parameters: PolicyParameters
    ) -> None:
        self._sampler, self._guards, self._outputs, self._parameters = sampler, guards, outputs, parameters
        outputs.require_fit(pilot.envelope)
        self.newcomer: Pilot | None = None
        self.refusal = ""
        self._stepped: list[tuple[Pilot, float]] = []
        self._seat(pilot)

    def prepare(self, policy: LoadedPolicy, path: Path, stopwatch: Callable[[], float]) -> Pilot:
        """Return a policy ready for `swap`, or refuse it. This changes nothing, so any thread may call it."""
        period = self.pilot.spec.control_dt
        with about(path):
            if policy.runner.spec.control_dt != period:
                raise InputError(f"its control_dt is not {period:g} s. Clean up and configure the node to load it.")
            require_sources(policy.runner.tables, self._sampler, self._parameters)
            pilot = Pilot(policy, path, self._sampler, self._parameters)
            self._outputs.require_fit(pilot.envelope)
            _try_out(pilot, stopwatch)
        return pilot

    def swap(self, pilot: Pilot, is_running: bool) -> None:
        """Blend a policy in, if one is running, or else put it in charge at once."""
        self.refusal = ""
        if is_running:
            self.newcomer = pilot
        elif fault := self._guards.limits(self.envelope) is None and self._guards.limits(pilot.envelope):
            self.refusal = f"{pilot.path}: under its limits, {fault.message}."
        else:
            self._seat(pilot)

    def drop_newcomer(self, reason: str) -> None:
        """Keep the old policy."""
        if self.newcomer:
            self.refusal, self.newcomer = f"{self.newcomer.path}: {reason}.", None

    def change_phase(self) -> None:
        """Finish any swap, and let the policy start afresh."""
        if self.newcomer:
            self._seat(self.newcomer)
        self.pilot.reset()

    def decide(
        self, velocity_command: Sequence[float], stopwatch: Callable[[], float]
    ) -> tuple[Array | None, Fault | None]:
        """Return the policies' command, or none and the fault, if its guard is on."""
        self._stepped.clear()
        newcomer = self.newcomer
        command, fault = self._try(self.pilot, velocity_command, stopwatch)
        if command is None or newcomer is None:
            return command, fault
        new_command, fault = self._try(newcomer, velocity_command, stopwatch)
        fault = fault or self._guards.limits(newcomer.envelope)
        if new_command is None or fault:
            self.drop_newcomer(fault.message if fault else "a step failed")
            self._stepped[1:] = [(pilot, 0.0) for pilot, _ in self._stepped[1:]]
            return command, None
        share = eased(newcomer.index * newcomer.spec.control_dt / self._parameters.swap_seconds)
        self._stepped = [(self.pilot, 1 - share), (newcomer, share)]
        if share < 1:
            return command + share * (new_command - command), None
        self._seat(newcomer)
        return new_command, None

    def step_records(self, share: float) -> list[bytes]:
        """Return a record for each policy that took the last step. `share` is that of all in the command."""
        return [pilot.step_record(share * own, self._sampler.stamps) for pilot, own in self._stepped]

    def state_records(self) -> list[bytes]:
        """Return the state of each policy that has stepped since its reset."""
        return [pilot.state_record() for pilot in (self.pilot, self.newcomer) if pilot and pilot.index >= 0]

    def _try(
        self, pilot: Pilot, velocity_command: Sequence[float], stopwatch: Callable[[], float]
    ) -> tuple[Array | None, Fault | None]:
        try:
            command = pilot.step(self._sampler.state, velocity_command, stopwatch)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            return None, self._guards.on([Fault("inference", f"the policy failed: {one_line(error)}")])
        self._stepped.append((pilot, 1.0))
        fault = self._guards.decision(pilot)
        return None if fault else command, fault

    def _seat(self, pilot: Pilot) -> None:
        joints = self._sampler.joints
        self.pilot, self.envelope, self.newcomer = pilot, pilot.envelope, None
        joints.needed = needed_joints(pilot.runner.tables, joints.names, self._parameters)
        joints.hold_within(pilot.envelope.bearable.low[POSITION], pilot.envelope.bearable.high[POSITION])


def _try_out(pilot: Pilot, stopwatch: Callable[[], float]) -> None:
    """Refuse a policy that is too slow to run beside another, or runs away on a robot that stands."""
    runner, dice, durations = pilot.runner, random.Random(0), []
    for _ in range(_TRIAL_STEPS):
        state, command = as_arguments(plausible_inputs(runner.tables, dice))
        started = stopwatch()
        action = runner.act(runner.decide(state, 0 * command), state).action
        durations.append(stopwatch() - started)
        if abs(action).max() > pilot.envelope.action:
            raise InputError(
                f"its action passes the limit of {pilot.envelope.action:g} near the default pose. Check it."
            )
    pilot.reset()
    # The fastest, because the control thread interrupts this one.
    if min(durations) > pilot.spec.control_dt / 2:
        advice = "Clean up and configure the node to load it"
        milliseconds = round(1e3 * min(durations), 1)
        raise InputError(f"a step takes {milliseconds:g} ms, over half of the control period. {advice}.")
