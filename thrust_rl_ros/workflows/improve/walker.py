"""A policy that follows a velocity, and its robot."""

from dataclasses import dataclass
from pathlib import Path

from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.contract.evidence import RobotFacts, SimulationRecord
from thrust_rl_ros.contract.policy_file import PolicyFile, read_policy
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.check.subject import Subject, load_subject
from thrust_rl_ros.workflows.improve.simulation import Policy


@dataclass(frozen=True)
class Walker:
    """A policy's `file`, known to fit its robot."""

    file: PolicyFile
    subject: Subject

    @property
    def policy(self) -> Policy:
        """Its network and contract."""
        return self.file.network, self.file.spec

    @property
    def robot(self) -> RobotModel:
        """The given model."""
        return self.subject.robot

    @property
    def record(self) -> SimulationRecord:
        """What the policy node knows of the robot or, if the file has no record, what the model says."""
        return self.file.evidence.simulation or self.subject.record

    @property
    def legs(self) -> RobotFacts | None:
        """The same facts, if the velocity can be estimated from them."""
        return self.record.robot if self.record.robot.feet else None

    @property
    def command_limits(self) -> Array:
        """The lowest and the highest command (2, 3) that the policy node lets through."""
        return safe_command_limits(self.subject.command, self.file.evidence.simulation)


def load_walker(policy: Path, robot: Path) -> Walker:
    """Load both, and refuse a pair that has no tracking error."""
    subject = load_subject(policy, robot)
    if subject.robot.base is None or not subject.can_travel:
        raise InputError(
            f"{policy}: it does not move a free base at a commanded velocity, so it has no tracking error. "
            "Fit its model with `thrust-rl calibrate`, and train in that."
        )
    if subject.policy.runner.tables.scan:
        raise InputError(
            f"{policy}: it reads a height scan, and this simulates only flat ground without one. "
            "Fit its model with `thrust-rl calibrate` on a walk on flat ground, and train in that."
        )
    return Walker(read_policy(policy), subject)
