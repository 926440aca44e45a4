"""Recorded commands, completed to the whole PD law."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.types import Array


@dataclass(frozen=True)
class Gains:
    """The PD gains that the user gives a calibration.

    `kp` and `kd` replace the recorded gains. Those of `policy` stand in where none were recorded.
    """

    policy: Path | None = None
    kp: float | None = None
    kd: float | None = None

    def __post_init__(self) -> None:
        if not all(gain is None or 0 <= gain < np.inf for gain in (self.kp, self.kd)):
            raise InputError("a gain is negative or not finite. Check --kp and --kd.")

    def stand_ins(self, robot: RobotModel) -> Array:
        """Return the policy's kp and kd for each joint of the robot, or NaN."""
        gains = np.full((2, len(robot.joint_names)), np.nan)
        if self.policy is not None:
            spec = load_policy(self.policy, "cpu").runner.spec
            with error_context(self.policy):
                robot.require_joints(spec.joint_names)
            gains[:, [robot.joint_names.index(name) for name in spec.joint_names]] = spec.kp, spec.kd
        return gains


def complete(recorded: Array, robot: RobotModel, gains: Gains, stand_ins: Array) -> Array:
    """Return each command as `kp position + kd velocity + effort`, kp and kd. A motor without a command has NaN."""
    names = np.array(robot.joint_names)
    has_target, has_motor = np.isfinite(recorded[:, : EFFORT + 1]), np.arange(len(names)) < robot.actuated
    is_commanded = has_target.any(axis=1)
    if (idle := has_motor & ~is_commanded.any(axis=0)).any():
        raise InputError(
            f"it has no command for {listed(names[idle].tolist())}, only for "
            f"{listed(names[is_commanded.any(axis=0)].tolist()) or 'other joints'}. Record those of every motor."
        )
    known = np.where(np.isfinite(recorded[:, KP:]), recorded[:, KP:], stand_ins)
    for row, given in enumerate((gains.kp, gains.kd)):
        if given is not None:
            known[:, row] = given
    needed = np.stack([has_target[:, POSITION], has_target[:, POSITION] | has_target[:, VELOCITY]], axis=1) & has_motor
    lacking = needed.any(axis=0) & ~np.isfinite(known).any(axis=0)
    if lacking.any():
        kinds = " and ".join(kind for kind, row in zip(("kp", "kd"), lacking, strict=True) if row.any())
        raise InputError(
            f"it has targets but no gains ({kinds}) for {listed(names[lacking.any(axis=0)].tolist())}. "
            "Give the driver's with --kp and --kd, or name the policy that has them with --policy."
        )
    kp, kd = np.where(needed, known, 0.0).swapaxes(0, 1)
    position, velocity, effort = np.where(has_target, recorded[:, : EFFORT + 1], 0.0).swapaxes(0, 1)
    drive = np.where(is_commanded | ~has_motor, kp * position + kd * velocity + effort, np.nan)
    return np.stack([drive, kp, kd], axis=1)
