"""What is known of a policy beyond its contract: the robot's model, and how the policy did on it."""

from typing import Literal

from pydantic import Field

from thrust_rl_ros.contract.kinematics import Body
from thrust_rl_ros.contract.spec import Amounts, PolicySpec, Pose, Ranges, each
from thrust_rl_ros.utils.validation import Section

VERSION = 1
# A policy is given no more than this where neither its contract nor a check allows it: vx, vy and yaw rate.
MODERATE_COMMAND = (0.5, 0.3, 0.5)


class RobotFacts(Section):
    """What a model says about the robot. Per-joint lists follow the contract's `joint_names`.

    A robot `balances` if it stands on fewer than three limbs, and `sags` if the stand pose's gains cannot carry it.
    Each of `feet` is level in that pose, and one of `foot_radii` above the ground. `hold` has gains for a fixed robot
    whose contract leaves it to gravity.
    """

    position: Ranges
    torque: Amounts | None = None
    velocity: Amounts | None = None
    fixed_base: bool = False
    balances: bool = False
    sags: bool = False
    feet: list[Body] = Field(default_factory=list, max_length=16)
    foot_radii: Amounts = Field(default_factory=list)
    hold: Pose | None = None


class SimulationRecord(Section):
    """A policy on one model. The three limits are those that a check found to be safe.

    It `needs_odometry` if it has failed a check on the velocity from its legs.
    """

    model: str
    model_digest: str
    robot: RobotFacts
    outcome: Literal["untried", "passed", "failed", "fell"] = "untried"
    needs_odometry: bool = False
    command_limits: Ranges | None = Field(default=None, min_length=3, max_length=3)
    velocity_limit: float | None = Field(default=None, gt=0)
    action_limit: float | None = Field(default=None, gt=0)

    def require_fit(self, spec: PolicySpec) -> None:
        """Refuse facts that are not about these joints."""
        robot = self.robot
        for values in (robot.position, robot.torque, robot.velocity, *dict(robot.hold or ()).values()):
            each(values or [None], len(spec.joint_names), "robot")
        each(robot.foot_radii or [None], len(robot.feet), "robot.foot_radii")
        spec.joint_indices([hinge.joint for foot in robot.feet for hinge in foot.chain])


class Evidence(Section):
    """It holds only for the policy of that `digest`. `imported_from` is a hash of the source's paths."""

    version: int = VERSION
    digest: str = ""
    imported_from: str = ""
    simulation: SimulationRecord | None = None
