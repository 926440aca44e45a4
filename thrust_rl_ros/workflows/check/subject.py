"""The policy and the robot under test, known to fit each other."""

from dataclasses import dataclass, replace
from pathlib import Path

import mujoco
import onnx

from thrust_rl_ros.contract.commands import CommandSpec
from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.signals import SIGNALS
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.inference.loading import LoadedPolicy, load_policy
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.session import Backend
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.end_effector import EndEffector
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.sim.robot_facts import untried_record
from thrust_rl_ros.utils.errors import InputError, error_context, listed


@dataclass(frozen=True)
class Subject:
    """The policy and the robot under check. Without `odometry`, the policy gets the velocity from the legs."""

    policy: LoadedPolicy
    path: Path
    robot: RobotModel
    network: onnx.ModelProto
    odometry: bool = True

    @property
    def spec(self) -> PolicySpec:
        """The policy's contract."""
        return self.policy.runner.spec

    @property
    def command(self) -> CommandSpec:
        """The command that the policy takes."""
        return self.policy.runner.tables.command

    @property
    def reads_command(self) -> bool:
        """Whether the policy can be told where to go."""
        return "command" in self.policy.runner.tables.needed_by

    @property
    def can_travel(self) -> bool:
        """Whether it reads a plain velocity command."""
        return self.reads_command and self.command.kind == "velocity"

    @property
    def takes_goal(self) -> bool:
        """Whether it reads a goal."""
        return self.reads_command and self.command.kind == "pose"

    @property
    def reads_velocity(self) -> bool:
        """Whether the policy reads the base's linear velocity."""
        return "linear_velocity" in self.policy.runner.tables.needed_by

    @property
    def record(self) -> SimulationRecord:
        """What the supervisor is told of the robot and the policy."""
        assert self.policy.simulation is not None
        return self.policy.simulation

    @property
    def missing_limits(self) -> list[str]:
        """The limits that neither the contract nor the model has."""
        return JointLimits(self.spec, self.spec.joint_names, simulation=self.record).missing

    def under(self, record: SimulationRecord) -> "Subject":
        """Return the same pair with another record."""
        return replace(self, policy=replace(self.policy, simulation=record))

    def with_contract(self, spec: PolicySpec) -> "Subject":
        """Return the same network under another contract."""
        return subject_of(self.network, spec, self.path, self.robot, self.odometry)

    def wheels_on_position(self) -> list[str]:
        """Return the joints that take a position although they can turn without end."""
        joints = [self.robot.model.joint(name) for name, mode in self.spec.action_modes.items() if mode == "position"]
        return [joint.name for joint in joints if joint.type[0] == mujoco.mjtJoint.mjJNT_HINGE and not joint.limited[0]]

    def notes(self) -> list[str]:
        """Return where the simulation may differ from what the user expects."""
        robot, notes = self.robot, list(self.robot.notes)
        if robot.keyframe() is None:
            notes.append("The model has no keyframe, so the robot starts in the policy's default pose.")
        if limp := [name for name in robot.joint_names[: robot.actuated] if name not in self.spec.joint_names]:
            notes.append(f"The policy does not know these joints, so they are limp: {listed(limp)}.")
        if self.reads_velocity and self.record.robot.feet and self.odometry:
            notes.append("It was given the true velocity of its base. For a robot without odometry, add --no-odometry.")
        if self.missing_limits:
            notes.append(
                "The policy node will not move the robot, because neither the policy nor the model has torque limits. "
                "Give the model's actuators a forcerange, or the contract limits.torque."
            )
        return notes


def load_subject(policy: Path, robot: Path, odometry: bool = True, flat: bool = False) -> Subject:
    """Load both, and refuse a pair that cannot be simulated."""
    loaded = load_policy(policy, "cpu")
    return _fitted(Subject(loaded, policy, load_robot(robot, flat), read_policy(policy).network, odometry))


def subject_of(
    network: onnx.ModelProto, spec: PolicySpec, path: Path, robot: RobotModel, odometry: bool = True
) -> Subject:
    """Likewise for a policy that has no file yet. `path` is what messages call it."""
    runner = PolicyRunner(network, CompiledPolicy(network, spec), Backend.CPU)
    return _fitted(Subject(LoadedPolicy(runner, path, "", "", None), path, robot, network, odometry))


def _fitted(subject: Subject) -> Subject:
    spec, tables = subject.spec, subject.policy.runner.tables
    subject = replace(subject, robot=with_trained_armature(subject.robot, spec))
    with error_context(subject.path):
        if not spec.joint_names:
            raise InputError("this policy has no joints, so it cannot drive a robot. Run it with Controller in Python.")
        for name in tables.unsimulated:
            raise InputError(
                f"{tables.needed_by[name]} reads the signal '{name}', which the simulator does not have. "
                "Try the policy on the simulator node, with a node of your own that publishes it."
            )
    with error_context(subject.robot.path):
        subject.robot.require_joints(spec.joint_names)
        joint_limits = JointLimits(spec, spec.joint_names)
        powered = joint_limits.is_driven | joint_limits.is_stiff | (joint_limits.kd + joint_limits.damping > 0)
        subject.robot.require_actuators([name for name, is_so in zip(spec.joint_names, powered, strict=True) if is_so])
        readers = [
            tables.needed_by[name]
            for name in (*STATE_FIELDS, *tables.extras)
            if name in tables.needed_by and (name in tables.extras or SIGNALS[name].requires == "base")
        ]
        if subject.robot.base is None and (readers or spec.limits.tilt):
            raise InputError(
                f"the robot is fixed to the world, so it has no IMU for the policy's {[*readers, 'limits.tilt'][0]}. "
                "Give its base a <freejoint/>."
            )
        if subject.takes_goal:
            if subject.robot.base is not None and not readers:
                raise InputError(
                    "its base is free, but the policy reads no IMU, as that of an arm. Fix the base to the world: "
                    "in a URDF, by a fixed joint to a link named 'world'."
                )
            EndEffector(subject.robot, spec.command.body)
    # What an earlier check found must not sway this one.
    return subject.under(untried_record(subject.robot, spec))
