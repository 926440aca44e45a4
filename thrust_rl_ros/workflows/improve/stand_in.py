"""A flawed robot on which a policy still walks, so that it can be recorded."""

from pathlib import Path

import numpy as np

from thrust_rl_ros.sim.flaws import Flaws, draw_flaws
from thrust_rl_ros.workflows.improve.simulation import Loop, Simulation
from thrust_rl_ros.workflows.improve.walker import load_walker

_SHARES = (1.0, 0.8, 0.65, 0.5, 0.35, 0.2)
_ROBOTS, _HOLDS = 3, 8


def walkable_flaws(policy: Path, robot: Path, seed: int, odometry: bool) -> Flaws:
    """Return the flaws of a seed, lessened until they add no falls to a minute of random commands."""
    walker = load_walker(policy, robot)
    flaws, model = draw_flaws(walker.robot, seed), walker.robot
    if not seed:
        return flaws
    choices = [draw_flaws(model, 0), *(flaws.lessened(share) for share in _SHARES)]
    low, high = walker.command_limits
    commands = np.random.default_rng(seed).uniform(low, high, (_ROBOTS, _HOLDS, 3))
    physics = [choice.physics(model) for choice in choices for _ in range(_ROBOTS)]
    loop = Loop(Simulation(model, None if odometry else walker.legs, 1), walker.policy, physics)
    unchanged, *falls = loop.hold(np.tile(commands, (len(choices), 1, 1))).fell.reshape(len(choices), -1).sum(axis=1)
    return next((choice for choice, count in zip(choices[1:], falls, strict=True) if count <= unchanged), choices[-1])
