"""The node's policies, and the change from one to another."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from thrust_rl_ros.contract.limits import POSITION
from thrust_rl_ros.contract.policy_file import MAX_FILE_BYTES, METADATA_KEY, metadata_of, parse_network
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.inference.loading import LoadedPolicy, load_policy
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.guards import Guards
from thrust_rl_ros.supervisor.modes import eased
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_loader import PolicyLoader
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.wiring import RECONFIGURE, needed_joints, require_sources
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.files import MIB, check_readable
from thrust_rl_ros.utils.status import Status
from thrust_rl_ros.utils.types import Array

_LARGEST_WHILE_MOVING, _LARGEST_CONTRACT_WHILE_MOVING = 16 * MIB, 2 * MIB


class PolicySwitcher:
    """Named policy slots, of which one is `active`. At first that is the first.

    While the robot runs, an `incoming` slot is blended in. Both policies step meanwhile, so the active one can take
    over again at any step. A *swap* loads a file, and switches to it under the active slot's name.
    """

    def __init__(
        self,
        policies: Mapping[str, LoadedPolicy],
        sync: SensorSync,
        guards: Guards,
        driver: Driver,
        parameters: PolicyParameters,
        stopwatch: Callable[[], float],
    ) -> None:
        self._sync, self._guards, self._driver = sync, guards, driver
        self._parameters, self._stopwatch = parameters, stopwatch
        self._loader = PolicyLoader(self.load_slot)
        self.incoming: PolicySlot | None = None
        self._refusal, self._was_moving = "", False
        self._stepped: list[tuple[PolicySlot, float]] = []
        self.slots = {name: self._make_slot(name, policy) for name, policy in policies.items()}
        self._configured = dict(self.slots)
        self._activate(next(iter(self.slots.values())))

    def switch_to(self, slot: PolicySlot, is_running: bool) -> None:
        """Blend a policy in, if one is running, or else make it active at once. It starts with an empty history."""
        self.incoming, self._refusal = None, ""
        if slot is self.active:
            return
        slot.reset()
        if is_running:
            self.incoming = slot
        elif fault := self._guards.limits(self.active, None) is None and self._guards.limits(slot, None):
            self._refusal = f"{slot.path}: under its limits, {fault.message}."
        else:
            self._activate(slot)

    def load_slot(self, path: Path) -> PolicySlot:
        """Return a policy that can replace the active one, or refuse it. This changes nothing, on any thread."""
        if self._was_moving:
            _require_quick_to_load(path)
        # "auto" has made its choice, and timing it again would take the control thread's GPU.
        policy = load_policy(path, self.active.backend.device, beside_another=True)
        with error_context(path):
            slot = self._make_slot(self.active.name, policy, self._configured[self.active.name])
            if fault := self._guards.policy(slot):
                raise InputError(f"{fault.message}.")
            # The fastest step counts, because the control thread interrupts this one.
            seconds = slot.try_out(self._stopwatch)
            if seconds > slot.spec.control_dt / 2:
                taken = f"{round(1e3 * seconds, 1):g} ms"
                raise InputError(f"a step takes {taken}, over half of the control period. {RECONFIGURE}")
        return slot

    def begin_swap(self, path: Path, is_moving: bool) -> None:
        """Start to load a policy in place of the active one."""
        self._was_moving = is_moving
        self._loader.begin(path)

    @property
    def is_loading(self) -> bool:
        """Whether the file of a swap is still being loaded and tried."""
        return self._loader.is_loading

    def poll_swap(self, is_moving: bool, is_running: bool) -> bool:
        """Move a swap on. Return whether it has just ended, one way or the other."""
        if not self._loader.is_loaded:
            return False
        if slot := self._loader.take():
            has_passed = slot.simulation is not None and slot.simulation.outcome == "passed"
            if is_moving and not has_passed and "evidence" not in self._guards.off:
                self._refusal = (
                    f"{slot.path}: it has no record of passing in simulation, so it cannot take over a robot that "
                    "moves. Run `thrust-rl check` on it, or swap while passive."
                )
            else:
                self.switch_to(slot, is_running)
        if self.incoming:
            return False
        self._loader.end(self._refusal)
        return True

    @property
    def swap_refusal(self) -> str:
        """Why the last swap was refused, if it was."""
        return self._loader.refusal

    def swap_status(self) -> Status:
        """Return how the last swap went."""
        return self._loader.status(self.active.path)

    def drop_incoming(self, reason: str) -> None:
        """Keep the active policy."""
        if self.incoming:
            self._refusal, self.incoming = f"{self.incoming.path}: {reason}.", None

    def change_phase(self) -> None:
        """Finish any blend, and let the policy start afresh."""
        if self.incoming:
            self._activate(self.incoming)
        self.active.reset()

    def infer(self, command: Sequence[float]) -> tuple[Array | None, Fault | None]:
        """Return the policies' joint command (5, joints), or None and the fault, if its guard is on."""
        self._stepped.clear()
        incoming = self.incoming
        of_active, fault = self._step(self.active, command)
        if of_active is None or incoming is None:
            return of_active, fault
        of_incoming, fault = self._step(incoming, command)
        fault = fault or self._guards.limits(incoming, incoming.index)
        if of_incoming is None or fault:
            self.drop_incoming(fault.message if fault else "a step failed")
            self._stepped[1:] = [(slot, 0.0) for slot, _ in self._stepped[1:]]
            return of_active, None
        share = eased(incoming.index * incoming.spec.control_dt / self._parameters.swap_seconds)
        self._stepped = [(self.active, 1 - share), (incoming, share)]
        if share < 1:
            return of_active + share * (of_incoming - of_active), None
        self._activate(incoming)
        return of_incoming, None

    def step_records(self, share: float) -> list[bytes]:
        """Return a record for each policy that took the last step. `share` is that of all in the joint command."""
        return [slot.step_record(share * own, self._sync.stamps) for slot, own in self._stepped]

    def state_records(self) -> list[bytes]:
        """Return the state of each running policy that has stepped since its reset."""
        return [slot.state_record() for slot in (self.active, self.incoming) if slot and slot.index >= 0]

    def _make_slot(self, name: str, policy: LoadedPolicy, replaced: PolicySlot | None = None) -> PolicySlot:
        period = self._sync.schedule.period
        if policy.runner.spec.control_dt != period:
            raise InputError(f"its control_dt is not {period:g} s. {RECONFIGURE}")
        require_sources(policy.runner.tables, self._sync, self._parameters)
        estimate, record = self._sync.estimate, policy.simulation
        is_on_legs = estimate and estimate.is_estimated and self._parameters.odometry == "auto"
        if is_on_legs and record and record.needs_odometry:
            raise InputError("it has failed `thrust-rl check --no-odometry`, and no odometry comes. Publish that.")
        slot = PolicySlot(name, policy, self._sync, self._parameters, self._driver, replaced)
        self._driver.require_fit(slot.joint_limits)
        return slot

    def _step(self, slot: PolicySlot, command: Sequence[float]) -> tuple[Array | None, Fault | None]:
        try:
            joint_command = slot.step(self._sync.state, command, self._stopwatch)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            return None, self._guards.on([Fault("inference", f"the policy failed: {one_line(error)}")])
        self._stepped.append((slot, 1.0))
        fault = self._guards.policy_step(slot)
        return None if fault else joint_command, fault

    def _activate(self, slot: PolicySlot) -> None:
        joints = self._sync.joints
        self.slots[slot.name] = self.active = slot
        self.joint_limits, self.incoming = slot.joint_limits, None
        joints.needed = needed_joints([each.tables for each in self.slots.values()], joints.names, self._parameters)
        joints.hold_within(slot.joint_limits.bearable.low[POSITION], slot.joint_limits.bearable.high[POSITION])


def _require_quick_to_load(path: Path) -> None:
    """Parsing holds the interpreter's lock, and would keep the control thread from its robot."""
    with error_context(path):
        check_readable(path, MAX_FILE_BYTES)
        if (
            path.stat().st_size > _LARGEST_WHILE_MOVING
            or len(metadata_of(parse_network(path.read_bytes())).get(METADATA_KEY, "")) > _LARGEST_CONTRACT_WHILE_MOVING
        ):
            raise InputError("it is too large to be loaded while the robot moves. Swap while passive.")
