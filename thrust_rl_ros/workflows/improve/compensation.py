"""Searches the ensemble for gains, zeros, offsets and a trim. Flaws can cancel, so each is tried in closed loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.posterior import Posterior
from thrust_rl_ros.workflows.improve.adaptation import Adaptation, adapted
from thrust_rl_ros.workflows.improve.holds import Holds, draw_commands, ridge, sizes_of
from thrust_rl_ros.workflows.improve.margins import Margins
from thrust_rl_ros.workflows.improve.reproduction import Reproduction
from thrust_rl_ros.workflows.improve.simulation import Loop, Policy, Simulation
from thrust_rl_ros.workflows.improve.trim import Trim
from thrust_rl_ros.workflows.improve.verdict import lost_margin
from thrust_rl_ros.workflows.improve.walker import Walker

GAIN_FACTORS = (0.7, 1.7)
LARGEST_OFFSET = 0.08
TRIM_ROUNDS = 2
# Powers of the factor that would undo a motor's weakness, and shares of the zeros.
_CANDIDATES = ((1.0, 1.0), (1.0, 0.0), (0.5, 1.0), (0.25, 1.0), (0.0, 1.0), (0.0, 0.0))
_MARGIN_KEPT = 0.9  # More than the verdict asks for.
_TRIM_SPREAD = 0.3  # The trim is for the middle of the ensemble, which its far members would blur.
_TRIED_OFFSET = 0.015
_NEGLIGIBLE_BIAS = 0.04
_YAW_WEIGHT, _FALL_COST = 0.3, 1.0  # In m/s.
_TRIMMED_SHARE = 0.7  # Of an error that is linear in the command. The trim has limits, and uses up the command's range.


@dataclass(frozen=True)
class Search:
    """Tries adaptations of a walker on `robots` members of the ensemble. `recorded` are the recording's commands.

    Only if the policy `sets_gains` on the robot would other ones have any effect.
    """

    walker: Walker
    simulation: Simulation
    posterior: Posterior
    reproduction: Reproduction
    recorded: Array
    robots: int
    sets_gains: bool = True

    @property
    def unchanged(self) -> Adaptation:
        """The adaptation that does nothing."""
        none = np.zeros(len(self.walker.file.spec.joint_names))
        return Adaptation(none + 1, none, none, Trim(self.walker.command_limits))

    def policy(self, adaptation: Adaptation) -> Policy:
        """Return the adapted walker."""
        return adapted(self.walker.file.network, CompiledPolicy(*self.walker.policy), adaptation)

    def draw(self, robots: int, random: np.random.Generator, spread: float = 1.0) -> tuple[list[Physics], Array]:
        """Return new robots, and their commands."""
        return self.posterior.draw(robots, random, spread), draw_commands(
            self.walker.command_limits, robots, random, self.recorded
        )

    def run(
        self, adaptation: Adaptation, physics: Sequence[Physics], commands: Array, offsets: Array | float = 0.0
    ) -> Holds:
        """Return the holds that the real robot would have."""
        return self.reproduction.corrected(
            Loop(self.simulation, self.policy(adaptation), physics, offsets).hold(commands)
        )

    def margins(self, robots: int, random: np.random.Generator) -> Margins:
        """Return the walker's margins on new robots."""
        return Margins(
            self.simulation, self.walker.policy, self.posterior.draw(robots, random), self.walker.command_limits
        )


def cost(holds: Holds) -> float:
    """Return one number for errors and falls, in m/s."""
    return float(np.nan_to_num(holds.mean_errors, nan=_FALL_COST) @ (1, _YAW_WEIGHT) + _FALL_COST * holds.fell.mean())


def compensate(search: Search, random: np.random.Generator) -> Adaptation:
    """Take the best gains and zeros that keep the margins, then offsets against a drift, and last the trim."""
    physics, commands = search.draw(search.robots // 2, random)
    tried = [(candidate, search.run(candidate, physics, commands)) for candidate in _candidates(search)]
    tried.sort(key=lambda pair: _cost_once_trimmed(pair[1]))
    margins = search.margins(search.robots // 2, random)
    for best, holds in tried:
        is_unchanged = (best.gains == 1).all() and not best.zeros.any()
        if offsets := _with_offsets(search, best, physics, holds, random):
            best, holds = min((best, holds), offsets, key=lambda pair: _cost_once_trimmed(pair[1]))
        best = replace(best, trim=best.trim.corrected(holds, share=_TRIMMED_SHARE))
        if is_unchanged or not lost_margin(margins.before, margins.of(search.policy(best)), _MARGIN_KEPT):
            break
    # The last round only averages, as the error that is left by then is mostly chance.
    for share in (*[1.0] * TRIM_ROUNDS, 0.5):
        holds = search.run(best, *search.draw(search.robots, random, _TRIM_SPREAD))
        best = replace(best, trim=best.trim.corrected(holds, share))
    return best


def _candidates(search: Search) -> list[Adaptation]:
    """A heavier robot on stronger motors moves alike, so the gains undo the loss of strength over mass."""
    robot, best = search.walker.robot, search.posterior.best
    joints = [robot.joint_names.index(name) for name in search.walker.file.spec.joint_names]
    own = robot.model.body_rootid == robot.base
    weakness = best.fields["body_mass"][own].sum() / robot.model.body_mass[own].sum() / best.motor_strength[joints]
    places = robot.model.jnt_qposadr[robot.model.dof_jntid[robot.dofs[joints]]]
    zeros = (best.fields["qpos0"] - robot.model.qpos0)[places]
    return [
        replace(search.unchanged, gains=weakness.clip(*GAIN_FACTORS) ** power, zeros=share * zeros)
        for power, share in _CANDIDATES
        if search.sets_gains or not power
    ]


def _cost_once_trimmed(holds: Holds) -> float:
    upright = holds.upright()
    features = np.column_stack([upright.commands, np.ones(len(upright.commands))])
    velocities = holds.velocities.copy()
    velocities[~holds.fell] -= _TRIMMED_SHARE * features @ ridge(features, upright.velocities - upright.commands, 0.1)
    return cost(Holds(holds.commands, velocities))


def _with_offsets(
    search: Search, adaptation: Adaptation, physics: Sequence[Physics], holds: Holds, random: np.random.Generator
) -> tuple[Adaptation, Holds] | None:
    """Learn what small offsets of the legs do, and try the smallest that would cancel the robot's drift."""
    spec, drift = search.walker.file.spec, (holds.upright().velocities - holds.upright().commands).sum(axis=0)
    drift /= max(np.count_nonzero(~holds.fell), 1)
    legs = {hinge.joint for foot in search.walker.record.robot.feet for hinge in foot.chain}
    is_free = np.array([name in legs and spec.action_modes.get(name) == "position" for name in spec.joint_names])
    if not is_free.any() or sizes_of(drift) @ (1, _YAW_WEIGHT) < _NEGLIGIBLE_BIAS:
        return None
    tried = _TRIED_OFFSET * is_free * random.normal(size=(2 * len(physics), len(is_free)))
    changed = search.run(adaptation, [*physics, *physics], np.tile(holds.commands[:, :3], (2, 1, 1)), tried)
    changes = np.nan_to_num(changed.velocities - np.tile(holds.velocities[:, :3], (2, 1, 1))).mean(axis=1)
    effects = ridge(tried / _TRIED_OFFSET, changes, 1.0) / _TRIED_OFFSET
    offsets = -ridge(effects.T, drift, 1.0)
    offsets /= max(np.abs(offsets).max() / LARGEST_OFFSET, 1.0)
    shifted = replace(adaptation, offsets=offsets)
    return shifted, search.run(shifted, physics, holds.commands)
