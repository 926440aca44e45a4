"""The node's policies, and the change from one to another."""

from collections.abc import Callable, Sequence
from pathlib import Path

from thrust_rl_ros.contract.joint_union import Described
from thrust_rl_ros.contract.limits import POSITION
from thrust_rl_ros.contract.policy_file import MAX_FILE_BYTES, METADATA_KEY, metadata_of, parse_network
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.inference.loading import LoadedPolicy, LoadedSet, load_policy
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.guards import Guards
from thrust_rl_ros.supervisor.modes import eased
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_loader import PolicyLoader
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.wiring import RECONFIGURE, needed_joints, require_likeness, require_sources
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.files import MIB, check_readable
from thrust_rl_ros.utils.status import Status
from thrust_rl_ros.utils.types import Array

_LARGEST_WHILE_MOVING, _LARGEST_CONTRACT_WHILE_MOVING = 16 * MIB, 2 * MIB
_ROUNDING = 1e-9

CommandSource = Callable[[PolicySlot], Sequence[float]]


class PolicySwitcher:
    """Named policy slots, of which one is `active`. At first that is the first.

    While the robot runs, an `incoming` slot is blended in. Both policies step meanwhile, so the active one can take
    over again at any step. A *swap* loads a file, and switches to it under the active slot's name.
    """

    def __init__(
        self,
        policies: LoadedSet,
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
        self.refusal, self._was_moving = "", False  # Why the last switch or swap was given up, if it was.
        self._stepped: list[tuple[PolicySlot, float]] = []
        self._entries, self._contracts = policies.listing.entries, list[Described]()
        for name, policy in policies.policies.items():
            with policies.listing.blaming(name):
                self._contracts.append(Described(driver.fitted(policy.runner.spec), policy.simulation))
        self.slots: dict[str, PolicySlot] = {}
        for name, policy in policies.policies.items():
            with policies.listing.blaming(name):
                self.slots[name] = self._make_slot(name, policy)
                if len(self._entries) > 1:
                    self.slots[name].try_out(stopwatch)
        self._configured = dict(self.slots)
        self._activate(self.first)

    @property
    def first(self) -> PolicySlot:
        """The policy that `run` starts."""
        return next(iter(self.slots.values()))

    def select(self, slot: PolicySlot, cause: str) -> None:
        """Make a policy the active one, while none runs."""
        if slot is not self.active:
            slot.reset()
            slot.cause = cause
            self._activate(slot)

    def unfit_policy(self) -> Fault | None:
        """Return why one of the policies must not move a robot, if so. None of them starts then."""
        for slot in self.slots.values():
            if fault := self._guards.policy(slot):
                return fault._replace(message=f"{slot.name}: {fault.message}") if len(self.slots) > 1 else fault
        return None

    def why_unproven(self, slot: PolicySlot) -> str:
        """Return why a policy may not take over a robot that moves, if so."""
        if "evidence" in self._guards.off or (slot.simulation and slot.simulation.outcome == "passed"):
            return ""
        return (
            "it has no record of passing in simulation, so it cannot take over a robot that moves. "
            "Run `thrust-rl check` on it"
        )

    def switch_to(self, slot: PolicySlot, is_running: bool) -> None:
        """Blend a policy in, if one is running, or else make it active at once. It starts with an empty history."""
        self.incoming, self.refusal = None, ""
        if slot is self.active:
            return
        slot.reset()
        if is_running:
            self.incoming = slot
        elif fault := self._guards.limits(self.active, None) is None and self._guards.limits(slot, None):
            self.refusal = f"{slot.path}: under its limits, {fault.message}."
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
        self.refusal = ""

    @property
    def is_loading(self) -> bool:
        """Whether the file of a swap is still being loaded and tried."""
        return self._loader.is_loading

    def poll_swap(self, is_moving: bool, is_running: bool) -> bool:
        """Move a swap on. Return whether it has just ended, one way or the other."""
        if not self._loader.is_loaded:
            return False
        if slot := self._loader.take():
            slot.cause = "it was swapped in"
            if is_moving and (reason := self.why_unproven(slot)):
                self.refusal = f"{slot.path}: {reason}, or swap while passive."
            elif slot.name != self.active.name or (is_running and self.active.seconds_left):
                self.refusal = f"{slot.path}: {self.active.name} started while it was loaded. Swap again later."
            else:
                self.switch_to(slot, is_running)
        if self.incoming:
            return False
        self._loader.end(self.refusal)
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
            self.refusal, self.incoming = f"{self.incoming.path}: {reason}.", None
            self._sync.schedule.change_period(self.active.spec.control_dt)

    def change_phase(self) -> None:
        """Finish any blend, and let the policy start afresh."""
        if self.incoming:
            self._activate(self.incoming)
        self.active.reset()

    def infer(self, command_for: CommandSource) -> tuple[Array | None, Fault | None]:
        """Return the policies' joint command (5, joints), or None and the fault, if its guard is on."""
        self._stepped.clear()
        if self.incoming is None:
            return self._step(self.active, command_for)
        return self._blend(self.incoming, command_for)

    def step_records(self, share: float) -> list[bytes]:
        """Return a record for each policy that took the last step. `share` is that of all in the joint command."""
        return [slot.step_record(share * own, self._sync.stamps) for slot, own in self._stepped]

    def state_records(self) -> list[bytes]:
        """Return the state of each running policy that has stepped since its reset."""
        return [slot.state_record() for slot in (self.active, self.incoming) if slot and slot.index >= 0]

    def _make_slot(self, name: str, policy: LoadedPolicy, replaced: PolicySlot | None = None) -> PolicySlot:
        if replaced:
            require_likeness(policy.runner.spec, replaced.spec)
        require_sources(policy.runner.tables, self._sync, self._parameters)
        estimate, record = self._sync.estimate, policy.simulation
        is_on_legs = estimate and estimate.is_estimated and self._parameters.odometry == "auto"
        if is_on_legs and record and record.needs_odometry:
            raise InputError("it has failed `thrust-rl check --no-odometry`, and no odometry comes. Publish that.")
        slot = PolicySlot(
            *(name, policy, self._sync, self._parameters, self._driver),
            others=self._contracts,
            first=self.first if self.slots else None,
            replaced=replaced,
            gets_up=self._entries[name].when == "fallen",
        )
        self._driver.require_fit(slot.joint_limits)
        return slot

    def _blend(self, incoming: PolicySlot, command_for: CommandSource) -> tuple[Array | None, Fault | None]:
        """The loop follows the faster policy. The slower keeps its own period, and its last joint command stands."""
        active, schedule = self.active, self._sync.schedule
        if incoming.index < 0:
            self._blended, self._newest, self._due = 0.0, dict[PolicySlot, Array](), {active: 0.0, incoming: 0.0}
            schedule.change_period(min(active.spec.control_dt, incoming.spec.control_dt))
        for slot in (slot for slot, due in self._due.items() if due <= self._blended + _ROUNDING):
            joint_command, fault = self._step(slot, command_for)
            if slot is active and joint_command is None:
                return None, fault
            if slot is incoming:
                fault = fault or self._guards.limits(incoming, incoming.index)
            if joint_command is None or fault:
                self.drop_incoming(fault.message if fault else "a step failed")
                self._stepped = [(each, float(each is active)) for each, _ in self._stepped]
                return self._newest[active].copy(), None
            self._newest[slot] = joint_command
            self._due[slot] += slot.spec.control_dt
        share = eased((self._blended + _ROUNDING) / self._parameters.swap_seconds) if self._blended else 0.0
        self._blended += schedule.period
        self._stepped = [(slot, share if slot is incoming else 1 - share) for slot, _ in self._stepped]
        if share == 1 and self._stepped and self._stepped[-1][0] is incoming:
            self._activate(incoming)
        return self._newest[active] * (1 - share) + self._newest[incoming] * share, None

    def _step(self, slot: PolicySlot, command_for: CommandSource) -> tuple[Array | None, Fault | None]:
        try:
            joint_command = slot.step(self._sync.state, command_for(slot), self._stopwatch)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            return None, self._guards.on([Fault("inference", f"the policy failed: {one_line(error)}")])
        self._stepped.append((slot, 1.0))
        fault = self._guards.policy_step(slot)
        return None if fault else joint_command, fault

    def _activate(self, slot: PolicySlot) -> None:
        joints = self._sync.joints
        self.slots[slot.name] = self.active = slot
        self.joint_limits, self.incoming = slot.joint_limits, None
        self._sync.schedule.change_period(slot.spec.control_dt)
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
