"""Compares the old policy and the new one, on robots of the ensemble that no search has seen."""

from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.workflows.improve.compensation import Search
from thrust_rl_ros.workflows.improve.holds import Holds
from thrust_rl_ros.workflows.improve.simulation import Loop, Policy
from thrust_rl_ros.workflows.improve.verdict import TrackingComparison, compare_holds, lost_margin, why_no_gain

_MOST_AGITATION = 1.4  # Of the joints' speed under the old policy, on the robot or on the model that it was made for.
_NOMINAL_ROBOTS = 8


@dataclass(frozen=True)
class Judgement:
    """The verdict, and the holds behind it."""

    comparison: TrackingComparison
    before: Holds
    after: Holds
    keeps_margins: bool


def judge(search: Search, new: Policy, random: np.random.Generator) -> Judgement:
    """What the simulation lacks may stay as it was or go with the old policy, so the gain must be clear either way."""
    walker, (physics, commands) = search.walker, search.draw(search.robots, random)
    loops = [Loop(search.simulation, policy, physics) for policy in (walker.policy, new)]
    simulated = [loop.hold(commands) for loop in loops]
    before, after = map(search.reproduction.corrected, simulated)
    margins = search.margins(search.robots // 2, random)
    both = margins.before, margins.of(new)
    comparison = compare_holds(before, after, both)
    if comparison.is_better and why_no_gain(*simulated):
        comparison = comparison.objecting(
            "the gain rests on a part of the error that the fitted model does not explain"
        )
    if loops[1].joint_speed > _MOST_AGITATION * loops[0].joint_speed:
        nominal = Loop(search.simulation, walker.policy, [Physics.of(walker.robot)] * _NOMINAL_ROBOTS)
        nominal.hold(commands[:_NOMINAL_ROBOTS])
        if (factor := loops[1].joint_speed / nominal.joint_speed) > _MOST_AGITATION:
            comparison = comparison.objecting(f"its gait has changed: the joints move {factor:.1f} times as fast")
    return Judgement(comparison, before, after, not lost_margin(*both))
