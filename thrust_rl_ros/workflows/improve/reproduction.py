"""Whether the fitted robots follow the recorded commands as the real one did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.robot import LONGEST_PHYSICS_STEP
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.holds import HOLDS_IN_A_RUN, STANDING_BELOW, Holds, ridge, sizes_of
from thrust_rl_ros.workflows.improve.simulation import Loop, Policy, Simulation

_RIDGE = 3.0
_SHARE_UNEXPLAINED = 0.5
_NEGLIGIBLE = (0.04, 0.08)  # m/s and rad/s.
_FEW_EXTRA_FALLS, _MOST_EXTRA_FALLS = 0.03, 0.1  # As shares of the holds.


@dataclass(frozen=True)
class Reproduction:
    """The first three are a planar error (m/s) and one of the yaw rate (rad/s), measured as the recording measures.

    `weights` give the part of the real velocity that the simulation lacks, and `unexplained` is its mean size.
    `falls` are the shares of the recorded and the simulated holds, and `physics_dt` is the step that it took.
    """

    recorded: list[float]
    simulated: list[float]
    unexplained: list[float]
    falls: list[float]
    weights: list[list[float]]
    physics_dt: float

    @property
    def failure(self) -> str:
        """How the simulation plainly differs from the recording, or nothing."""
        if self.falls[1] > self.falls[0] + _MOST_EXTRA_FALLS:
            return f"it falls in {self.falls[1]:.0%} of the commands, and the robot did in {self.falls[0]:.0%}"
        for real, simulated, unexplained, negligible, unit in zip(
            self.recorded, self.simulated, self.unexplained, _NEGLIGIBLE, ("m/s", "rad/s"), strict=True
        ):
            if max(unexplained, real - simulated) > max(_SHARE_UNEXPLAINED * real, negligible):
                return (
                    f"the robot's error was {real:.3f} {unit} and the model's is {simulated:.3f}, "
                    f"with velocities that differ by {unexplained:.3f}"
                )
        return ""

    def corrected(self, holds: Holds) -> Holds:
        """Return simulated holds as they would be on the robot, if what the simulation lacks stays as it was."""
        return Holds(holds.commands, holds.velocities + _features(holds.commands) @ np.array(self.weights))


def reproduce(simulation: Simulation, policy: Policy, physics: Sequence[Physics], recorded: Holds) -> Reproduction:
    """A gait that is near its limit may fall only for the long physics step, and then gets a shorter one."""
    found = _reproduce(simulation, policy, physics, recorded)
    if found.falls[1] > found.falls[0] + _FEW_EXTRA_FALLS:
        return _reproduce(replace(simulation, physics_dt=LONGEST_PHYSICS_STEP), policy, physics, recorded)
    return found


def _reproduce(simulation: Simulation, policy: Policy, physics: Sequence[Physics], recorded: Holds) -> Reproduction:
    """Give each robot a run of the recorded commands, in their order."""
    real = recorded.upright()
    starts = np.linspace(0, len(real.commands), len(physics), endpoint=False).astype(int)
    rows = (starts[:, None] + np.arange(HOLDS_IN_A_RUN)) % len(real.commands)
    simulated = Loop(simulation, policy, physics, as_recorded=True).hold(real.commands[rows])
    upright, repeats = simulated.upright(), max(rows.size / len(real.commands), 1.0)
    lacking = real.velocities[rows[~simulated.fell]] - upright.velocities
    weights = ridge(_features(upright.commands), lacking, _RIDGE * repeats)
    return Reproduction(
        recorded=real.mean_errors.tolist(),
        simulated=np.nan_to_num(simulated.mean_errors).tolist(),
        unexplained=sizes_of(_features(real.commands) @ weights).mean(axis=0).tolist(),
        falls=[float(recorded.fell.mean()), float(simulated.fell.mean())],
        weights=weights.tolist(),
        physics_dt=simulation.physics_dt,
    )


def _features(commands: Array) -> Array:
    is_standing = np.abs(commands).sum(axis=-1, keepdims=True) < STANDING_BELOW
    return np.concatenate([commands, is_standing, ~is_standing], axis=-1)
