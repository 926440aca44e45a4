"""How much delay, and how hard a push, make each robot fall."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.simulation import Loop, Policy, Simulation

LEVELS, SECONDS_PER_LEVEL = 16, 1.2
_DELAY_PER_LEVEL, _PUSH_PER_LEVEL = 0.01, 0.25
_COMMAND = (0.4, 0.0, 0.0)


def find_margins(simulation: Simulation, policy: Policy, physics: Sequence[Physics], limits: Array) -> Array:
    """Return the added delay (s) and the push (m/s) that each robot still bore as they grew, as (robots, 2)."""
    count, random = len(physics), np.random.default_rng(0)
    loop, is_pushed = Loop(simulation, policy, [*physics, *physics]), np.arange(2 * count) >= count
    commands = np.tile(np.clip(_COMMAND, *limits), (2 * count, 1))
    borne, is_up = np.zeros(2 * count), np.ones(2 * count, dtype=bool)
    for level in range(LEVELS + 1):
        loop.robots.add_delay(level * _DELAY_PER_LEVEL * ~is_pushed)
        angles = random.uniform(0, math.tau, 2 * count)
        loop.robots.push(
            level * _PUSH_PER_LEVEL * (is_pushed & is_up)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        )
        for _ in range(round(SECONDS_PER_LEVEL / loop.period)):
            if is_up.any():
                loop.observe(commands)
                is_up &= ~loop.act(robots=np.flatnonzero(is_up))
        borne[is_up] = level
    margins: Array = borne.reshape(2, count).T * (_DELAY_PER_LEVEL, _PUSH_PER_LEVEL)
    return margins
