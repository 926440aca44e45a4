"""The rules of a policy set: when a policy may take over, and what follows one that ends."""

import math

from thrust_rl_ros.contract.policy_set import PolicySet
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.modes import ModeMachine
from thrust_rl_ros.supervisor.operator import Operator
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.policy_switcher import PolicySwitcher
from thrust_rl_ros.supervisor.posture import UPRIGHT_TILT
from thrust_rl_ros.utils.errors import InputError

_RISEN_TILT, _SECONDS_RISEN = 0.3, 0.5
_SECONDS_TO_GET_UP = 15.0
_SECONDS_BETWEEN_TRIES = 1.0


class PolicySequencer:
    """Decides the switches that the switcher then blends. Call `after_step` whenever a policy has stepped.

    A policy is *bound* while it must not be left: until its clip or its `seconds` end, or it has got the robot up.
    """

    def __init__(
        self, policies: PolicySet, switcher: PolicySwitcher, operator: Operator, sync: SensorSync, settle_seconds: float
    ) -> None:
        self._entries, self._switcher, self._operator, self._sync = policies.entries, switcher, operator, sync
        self._settle_seconds, self._is_one_file = settle_seconds, policies.is_one_file
        for name, entry in self._entries.items():
            with policies.blaming(name, "when" if entry.when else "then"):
                if entry.when and not (sync.imu and "orientation" in sync.imu.fields):
                    raise InputError("no policy reads the IMU's orientation, so a fall cannot be seen. Remove it.")
                if entry.then and not (entry.when or entry.seconds or switcher.slots[name].spec.motion):
                    raise InputError(f"{name} has no motion clip, so it never ends. Give it `seconds`.")
        self.cancel()

    def cancel(self) -> None:
        """Drop a switch that waits for the robot to halt."""
        self.waiting: PolicySlot | None = None
        self._risen_at, self._tried_at = math.inf, dict[str, float]()

    @property
    def is_under_way(self) -> bool:
        """Whether the policy that runs is not yet the one that will stay."""
        return bool(self.waiting or self._switcher.incoming or self._entries[self._switcher.active.name].then)

    @property
    def wants_halt(self) -> bool:
        """Whether a policy that takes no velocity is about to take over."""
        following = self.waiting or self._switcher.incoming
        return following is not None and not following.can_halt

    def chain_from(self, slot: PolicySlot) -> list[PolicySlot]:
        """Return a policy, and all that follow it."""
        then = self._entries[slot.name].then
        return [slot, *(self.chain_from(self._switcher.slots[then]) if then else ())]

    def ahead(self) -> list[PolicySlot]:
        """Return the policy that runs or is about to, and all that follow it."""
        return self.chain_from(self.waiting or self._switcher.incoming or self._switcher.active)

    def default(self, is_moving: bool, is_running: bool) -> PolicySlot:
        """Return the policy for a request that names none: the active one while the robot moves, unless that ends."""
        stays = is_running or (is_moving and not self.is_under_way)
        return self._switcher.active if stays else self._switcher.first

    def advice_after(self, fault: Fault) -> str:
        """Return the end of a sentence that points from a fall to a policy that gets up, if there is one."""
        helpers = [name for name, entry in self._entries.items() if entry.when and fault.guard == "tilt"]
        return f", or ask for {helpers[0]}" if helpers else ""

    def outlook(self, modes: ModeMachine, now: float) -> str:
        """Return in words what will happen to a robot that moves."""
        *passing, last = (slot.name for slot in self.ahead())
        plan = modes.outlook("the policy" if self._is_one_file else last, now)
        ending = [f"{name} runs to its end" for name in passing]
        steps = [*ending, *plan] if modes.phase.by_policy else [*plan[:-1], *ending, plan[-1]]
        if self.waiting and self._awaits_halt(self.waiting):
            steps.insert(0, f"{self._switcher.active.name} brings the robot to a halt")
        return ", then ".join(steps)

    def require_possible(self, slot: PolicySlot, is_moving: bool, is_running: bool) -> None:
        """Refuse a request for a policy that may not start now."""
        switcher, entry = self._switcher, self._entries[slot.name]
        if is_running and slot is self.ahead()[0]:
            return
        self.require_free(is_running)
        if entry.when and (is_moving or not self._is_down(slot)):
            raise InputError(f"{slot.name} is for a robot that has fallen, and this one has not. Ask for another.")
        chain = self.chain_from(slot)
        for each in chain if is_moving and slot is not switcher.active else chain[1:]:
            if reason := switcher.why_unproven(each):
                raise InputError(f"{each.name}: {reason}.")
        for each in chain:
            if lack := self._operator.lack_of_goal(each):
                raise InputError(f"{lack}.")

    def require_free(self, is_running: bool) -> None:
        """Refuse to leave a policy that is bound, or to begin a second change."""
        switcher = self._switcher
        if is_running and self._is_bound(newest := switcher.incoming or switcher.active):
            raise InputError(f"{newest.name} is under way, and only a stop leaves it. Ask again when it has ended.")
        if switcher.incoming or switcher.is_loading:
            raise InputError("another switch or swap is still under way. Try again in a moment.")

    def begin(self, slot: PolicySlot, cause: str) -> None:
        """Switch from the policy that runs."""
        self.waiting = None if slot in (self._switcher.active, self._switcher.incoming) else slot
        self._tried_at.clear()
        if self.waiting:
            slot.cause = cause

    def _awaits_halt(self, slot: PolicySlot) -> bool:
        """Return whether the robot has travelled too recently for a policy that takes no velocity."""
        return not slot.can_halt and 0 <= self._sync.now - self._operator.drove_at < self._settle_seconds

    def after_step(self) -> Fault | None:
        """Start the switch that is due, if any. Return the fault of a robot that has failed to get up."""
        switcher, now, active = self._switcher, self._sync.now, self._switcher.active
        if slot := self.waiting:
            if not self._awaits_halt(slot):
                self.waiting = None
                switcher.switch_to(slot, is_running=True)
        elif (entry := self._entries[active.name]).then and not switcher.incoming:
            if entry.when and not active.spec.motion:
                self._risen_at = min(self._risen_at, now) if self._has_risen(active) else math.inf
                if self._is_bound(active) and active.seconds_run > (entry.seconds or _SECONDS_TO_GET_UP):
                    return Fault("fall", f"{active.name} did not get the robot up. Stand it up by hand")
            # A blend that fails leaves the policy in charge, which keeps the robot up better than a stop would.
            since_try = now - self._tried_at.get(active.name, -math.inf)
            if not (self._is_bound(active) or 0 <= since_try < _SECONDS_BETWEEN_TRIES):
                following, self._tried_at[active.name] = switcher.slots[entry.then], now
                following.cause = f"{active.name} has ended"
                switcher.switch_to(following, is_running=True)
        return None

    def _is_bound(self, slot: PolicySlot) -> bool:
        entry = self._entries[slot.name]
        if entry.when and not slot.spec.motion:
            return self._sync.now - self._risen_at < _SECONDS_RISEN
        return slot.seconds_left > 0 if entry.when or not entry.seconds else slot.seconds_run < entry.seconds

    def _is_down(self, slot: PolicySlot, tilt: float = UPRIGHT_TILT) -> bool:
        assert self._sync.imu is not None
        return self._sync.imu.tilt() > tilt or self.chain_from(slot)[-1].posture.is_lying(self._sync.joints.position)

    def _has_risen(self, slot: PolicySlot) -> bool:
        return not self._is_down(slot, _RISEN_TILT)
