"""How much delay, and how hard a push, make each robot fall."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.simulation import Loop, Policy, Simulation

_LEVELS, _SECONDS_PER_LEVEL = 16, 1.2
_DELAY_PER_LEVEL, _PUSH_PER_LEVEL = 0.01, 0.25
_COMMAND = (0.6, 0.0, 0.0)
_LARGEST_CHANGE = 0.15  # Of that command. A robot that has stalled would have the other stand, which bears anything.


class Margins:
    """A margin is the added delay (s) or the push (m/s) that a robot still bore as they grew, as (robots, 2).

    `before` are those of the given policy. A robot that lags behind its command is harder to topple, so any other
    policy is tried near the velocity that this one reached.
    """

    def __init__(self, simulation: Simulation, policy: Policy, physics: Sequence[Physics], limits: Array) -> None:
        self._simulation, self._physics, self._limits = simulation, physics, limits
        self._command = np.clip(_COMMAND, *limits)
        self._velocity, self.before = self._velocity_of(policy), self._borne(policy, self._command)

    def of(self, policy: Policy) -> Array:
        """Return those of another policy."""
        command = self._command + np.nan_to_num(self._velocity - self._velocity_of(policy)).clip(
            -_LARGEST_CHANGE, _LARGEST_CHANGE
        )
        return self._borne(policy, command.clip(*self._limits))

    def _velocity_of(self, policy: Policy) -> Array:
        holds = Loop(self._simulation, policy, self._physics).hold(np.tile(self._command, (len(self._physics), 1, 1)))
        return np.full(3, np.nan) if holds.fell.all() else holds.upright().velocities.mean(axis=0)

    def _borne(self, policy: Policy, command: Array) -> Array:
        count, random = 2 * len(self._physics), np.random.default_rng(0)
        loop, is_pushed = Loop(self._simulation, policy, [*self._physics] * 2), np.arange(count) >= count // 2
        commands, borne, is_up = np.tile(command, (count, 1)), np.zeros(count), np.ones(count, dtype=bool)
        for level in range(_LEVELS + 1):
            loop.robots.add_delay(level * _DELAY_PER_LEVEL * ~is_pushed)
            angles, speeds = random.uniform(0, math.tau, count), level * _PUSH_PER_LEVEL * (is_pushed & is_up)
            loop.robots.push(np.column_stack([speeds * np.cos(angles), speeds * np.sin(angles)]))
            for _ in range(round(_SECONDS_PER_LEVEL / loop.period)):
                if is_up.any():
                    loop.observe(commands)
                    is_up &= ~loop.act(robots=np.flatnonzero(is_up))
            borne[is_up] = level
        margins: Array = borne.reshape(2, -1).T * (_DELAY_PER_LEVEL, _PUSH_PER_LEVEL)
        return margins
