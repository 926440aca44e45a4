"""The modes, and the blends that lead from one to the next.

Joint commands and poses are (5, joints), and a `position` is (joints,): see contract/limits.py. Times are in seconds.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY, JointLimits
from thrust_rl_ros.supervisor.parameters import PolicyParameters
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

    A blend from the measured pose to `pose`; without one, to the policy in run and to damping in lie.
    """

    mode: Mode
    seconds: float
    pose: Array | None = None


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
        """Whether the policy is to bring the robot to a stop, before a pose takes over."""
        return self.phase.mode is Mode.RUN and bool(self._next)

    def request(self, goal: Mode, joint_limits: JointLimits, position: Array, now: float) -> None:
        """Plan the way to stand, run or lie."""
        settings, mode = self._parameters, self.phase.mode
        stand = Phase(Mode.STAND, settings.pose_seconds, joint_limits.stand)
        lower = [Phase(Mode.LIE, settings.pose_seconds, joint_limits.lie)] if joint_limits.lie is not None else []
        down = [*lower, Phase(Mode.LIE, settings.pose_seconds), _PASSIVE]
        run = [Phase(Mode.RUN, settings.blend_seconds)] if goal is Mode.RUN else []
        if mode is Mode.RUN:
            if not self._next:
                self._not_before = now + settings.settle_seconds
            # Without a lie pose the robot may be one that cannot stand on a pose alone.
            ways = {Mode.RUN: [], Mode.STAND: [stand], Mode.LIE: [stand, *down] if lower else down}
            self._next = deque(ways[goal])
        elif goal is Mode.LIE:
            if mode is Mode.STAND:
                self._plan(down)
        elif mode is Mode.STAND:
            self._next = deque([*(phase for phase in self._next if phase.mode is Mode.STAND), *run])
        elif joint_limits.is_lying(position):
            # The legs are folded first, because they may lie anywhere.
            self._plan([Phase(Mode.STAND, settings.pose_seconds / 2, joint_limits.lie), stand, *run])
        else:
            self._plan(run if run and mode is Mode.PASSIVE else [stand, *run])

    def shift(self, seconds: float) -> None:
        """Follow a clock that has jumped."""
        self._began += seconds
        self._not_before += seconds

    def advance(self, now: float, last_joint_command: Array, position: Array) -> bool:
        """Go on to the next phase if it is time. Return whether a phase begins with this step."""
        if self._next and now >= max(self._began + self.phase.seconds, self._not_before):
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
        return self._start + change, share

    def _plan(self, phases: Sequence[Phase]) -> None:
        self.phase, self._next = phases[0], deque(phases[1:])
        self._began, self._not_before = math.inf, -math.inf


def eased(share: float) -> float:
    """Return a share that goes from 0 to 1, and starts and ends at rest."""
    share = min(share, 1.0)
    return share * share * (3 - 2 * share)
