"""The modes, and the blends that lead from one to the next.

Joint commands and poses are (5, joints), and a `position` is (joints,): see contract/limits.py. Times are in seconds.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array


class Mode(Enum):
    """What the robot is doing. The values are those on `~/mode`."""

    PASSIVE = "passive"
    STAND = "stand"
    RUN = "run"
    LIE = "lie"
    DAMPING = "damping"


@dataclass(frozen=True)
class Phase:
    """One part of a change of mode.

    A blend from the measured pose to the policy, to `pose`, or else to the safe command. On the way to a pose, the
    targets make a detour by `bow` (joints,).
    """

    mode: Mode
    seconds: float
    pose: Array | None = None
    by_policy: bool = False
    bow: Array | None = None


_PASSIVE = Phase(Mode.PASSIVE, 0.0)


class ModeMachine:
    """The state machine of the modes, as a queue of phases.

    `phase` is under way, and the last one lasts.
    """

    phase: Phase
    _next: deque[Phase]
    _began: float

    def __init__(self, parameters: PolicyParameters) -> None:
        self._parameters = parameters
        self.rest()

    def rest(self) -> None:
        """Drop every phase."""
        self._plan([_PASSIVE])

    @property
    def is_halting(self) -> bool:
        """Whether the policy is to bring the robot to a stop, and keep it there or hand it to a pose."""
        return self.phase.mode is not Mode.RUN or bool(self._next)

    def has_arrived(self, now: float) -> bool:
        """Return whether the blend of this phase is over."""
        return now >= self._began + self.phase.seconds

    def request(self, goal: Mode, slot: PolicySlot, position: Array, now: float) -> None:
        """Plan the way to stand, run or lie. Raises InputError if there is none on which the robot stays up."""
        settings, mode, limits, posture = self._parameters, self.phase.mode, slot.joint_limits, slot.posture
        stand = Phase(Mode.STAND, settings.pose_seconds, limits.stand)
        lower = [Phase(Mode.LIE, settings.pose_seconds, limits.lie)] if limits.lie is not None else []
        down = [*lower, Phase(Mode.LIE, settings.pose_seconds), _PASSIVE]
        policy = Phase(goal, settings.blend_seconds, by_policy=True)
        run = [policy] if goal is Mode.RUN else []
        if self.phase.by_policy:
            if goal is Mode.LIE and posture.balances:
                raise InputError("this robot must balance, so it would fall. Ask for stand, support it, and then stop.")
            if not self._next:
                self._not_before = now + max(settings.settle_seconds, slot.seconds_left)
            if goal is Mode.LIE:
                self._next = deque([stand, *down] if lower else down)
            elif goal is Mode.STAND and posture.holds_pose:
                self._next = deque([stand])
            elif goal is Mode.STAND and slot.safe.holds:
                self._next = deque(down[-2:])  # It has no gains for a pose, but can be held where it is.
            else:
                self.phase, self._next = replace(self.phase, mode=goal), deque()
        elif goal is Mode.LIE:
            if mode is Mode.STAND:
                self._plan(down)
        elif mode is Mode.STAND:
            self._next = deque(
                [*(phase for phase in self._next if phase.mode is Mode.STAND and not phase.by_policy), *run]
            )
        elif posture.is_lying(position):
            if not limits.can_stand:
                raise InputError("the robot lies, and its policy has no gains to stand it up. Give it a stand pose.")
            # The legs are folded first, because they may lie anywhere.
            fold = [Phase(Mode.STAND, settings.pose_seconds / 2, limits.lie)] if lower else []
            self._plan([*fold, replace(stand, bow=posture.bow), *run])
        elif run and (mode is Mode.PASSIVE or not limits.can_stand):
            self._plan([policy])
        elif not limits.can_stand:
            if posture.is_fixed or not slot.can_halt:
                raise InputError("this policy has no gains to hold a pose. Give it a stand pose, or ask for run.")
            self._plan([policy])
        else:
            self._plan([replace(stand, bow=posture.bow), *run])

    def run_at_once(self) -> None:
        """Let the policy take over however the robot lies."""
        self._plan([Phase(Mode.RUN, self._parameters.blend_seconds, by_policy=True)])

    def keep_policy(self, now: float) -> None:
        """Let no pose take over until a policy that is yet to come has had its time to halt the robot."""
        self._not_before = max(self._not_before, now + self._parameters.settle_seconds)

    def outlook(self, policy: str, now: float) -> list[str]:
        """Return what will happen, in words and in order. `policy` is the name to give that."""
        words = {
            Mode.STAND: "the robot moves to its stand pose",
            Mode.LIE: "it lies down",
            Mode.PASSIVE: "it is passive",
        }
        of_policy = {Mode.RUN: f"{policy} runs", Mode.STAND: f"{policy} keeps the robot up where it is"}
        phases = [self.phase, *self._next]
        if not self.phase.by_policy and self.has_arrived(now):
            del phases[0]
        steps = [(of_policy if phase.by_policy else words)[phase.mode] for phase in phases]
        if self.phase.by_policy and self._next:
            steps[0] = f"{policy} brings the robot to a halt"
        return list(dict.fromkeys(steps)) or ["the robot keeps its pose"]

    def hand_to_policy(self) -> None:
        """Let the policy take over at once from a pose that does not keep the robot up, unless it is to lie down."""
        goal = self._next[-1].mode if self._next else Mode.STAND
        if goal is not Mode.PASSIVE:
            self._plan([Phase(goal, self._parameters.blend_seconds, by_policy=True)])

    def shift(self, seconds: float) -> None:
        """Follow a clock that has jumped."""
        self._began += seconds
        self._not_before += seconds

    def advance(self, now: float, last_joint_command: Array, position: Array, is_upright: bool) -> bool:
        """Go on to the next phase if it is time. Return whether a phase begins with this step."""
        may_leave = is_upright or not self.phase.by_policy  # No pose can take over from a handstand.
        if self._next and may_leave and self.has_arrived(now) and now >= self._not_before:
            self.phase, self._began = self._next.popleft(), math.inf
        if self._began < math.inf:
            return False
        self._began = now
        self._start = start = last_joint_command.copy()
        # The torque that carries the robot goes on as an effort, so that a target at the measured pose is no jolt.
        is_carried = start[KP] + (0 if self.phase.pose is None else self.phase.pose[KP]) > 0
        start[EFFORT] = np.where(is_carried, start[EFFORT] + start[KP] * (start[POSITION] - position), 0.0)
        start[POSITION], start[VELOCITY] = position, 0.0
        return True

    def blend(self, now: float, goal: Array) -> tuple[Array, float]:
        """Return the command on the way to `goal`, and the goal's share in its targets."""
        phase, elapsed = self.phase, now - self._began
        if elapsed >= phase.seconds:
            return goal.copy(), 1.0
        share = eased(elapsed / phase.seconds)
        # A pose needs its gains at once, or a robot that stands already would sink first.
        gain_seconds = phase.seconds if phase.pose is None else min(phase.seconds, self._parameters.blend_seconds)
        change = goal - self._start
        change[:KP] *= share
        change[KP:] *= eased(elapsed / gain_seconds)
        if phase.bow is not None:
            change[POSITION] += phase.bow * math.sin(math.pi * share) ** 2
        return self._start + change, share

    def _plan(self, phases: Sequence[Phase]) -> None:
        self.phase, self._next = phases[0], deque(phases[1:])
        self._began, self._not_before = math.inf, -math.inf


def eased(share: float) -> float:
    """Return a share that goes from 0 to 1, and starts and ends at rest."""
    share = min(share, 1.0)
    return share * share * (3 - 2 * share)
