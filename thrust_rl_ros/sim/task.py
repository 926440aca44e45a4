"""A recipe's task, checked against its robot."""

from typing import Any

import numpy as np

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import simulated_signals
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.sim.source import asset_files, digest_of
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.tasks.reward_manager import RewardManager
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.validation import require_unique, validate

# A contract from `inspect` has these too. They describe the file that it was read from.
_OF_A_FILE = ("version", "source", "network", "statistics", "origin")
_RANGE_TOLERANCE = 0.01


class RobotTask:
    """The robot, the whole contract and the scoring. The digests are those of its model files and of its meshes."""

    def __init__(self, settings: TaskSpec, name: str = "policy") -> None:
        self.settings = settings
        path = expand_path(settings.robot)
        path = path if path.is_absolute() else shipped(f"models/{path}")
        self.robot = load_robot(path)
        self.digest, self.asset_digest = digest_of(self.robot.source.files), digest_of(asset_files(self.robot.spec))
        with error_context("policy"):
            self.spec = spec = self._contract(name)
            self.robot = with_trained_armature(self.robot, spec)
            self.outputs = len(spec.action.table or spec.action_joints)
            actions = ActionMap(spec, self.outputs)
            self.tables = ObservationTables(spec, actions.size)
        self.action_size = actions.size
        self.episode_steps = max(1, round(settings.episode_seconds / spec.control_dt))
        self.reward_manager = RewardManager(settings, spec)
        require_unique(settings.feet, "feet")
        self._check_sources()
        self.stance = Stance(self.robot, spec, settings.keyframe, settings.feet)
        self.start = self.stance.data
        if "body_contact" in self.reward_manager.needs:
            self.stance.require_only_feet_down()
        joints = [self.robot.joint_names.index(joint) for joint in spec.joint_names]
        self.position_limits = self.robot.position_limits[joints]
        self.torque_limits = np.minimum(self.robot.torque_limits[joints], spec.limits.torque or np.inf)

    def _contract(self, name: str) -> PolicySpec:
        """Fill in what the model knows. What the recipe gives comes first."""
        robot, given = self.robot, {key: value for key, value in self.settings.policy.items() if key not in _OF_A_FILE}
        partial = validate(PolicySpec, {"joint_names": robot.joint_names, "default_position": 0.0} | given)
        if partial.command.kind != "velocity":
            raise InputError("a task gives only velocities as commands. Remove this.", "command")
        robot.require_joints(partial.joint_names)
        if any(term.input for term in partial.observation):
            raise InputError("the trained network has one input. Remove `input` from the terms.")
        names = partial.joint_names
        indices = [robot.joint_names.index(joint) for joint in names]
        driven = [joint for joint, index in zip(names, indices, strict=True) if index < robot.actuated]
        if not (partial.action.joints or driven):
            raise InputError("none of its joints has an actuator. Name one that has in joint_names.")
        robot.require_actuators(partial.action.joints or driven)
        posed = robot.posed(self.settings.keyframe)
        known: dict[str, Any] = {
            "name": name,
            "joint_names": names,
            "default_position": [posed.joint(joint).qpos[0] for joint in names],
            "command_limits": [(min(low, 0.0), max(high, 0.0)) for low, high in self.settings.commands.spans],
            "origin": {"framework": "thrust_rl_ros"},
        }
        merged: dict[str, Any] = {
            "action": {"joints": driven} | partial.action.model_dump(exclude_none=True),
            "limits": _limits(robot, indices) | partial.limits.model_dump(exclude_none=True),
        }
        for gain in ("kp", "kd"):
            if np.size(given[gain]) == 1:  # One gain for all means all that have a motor.
                merged[gain] = getattr(partial, gain) * np.isin(names, driven)
        spec = validate(PolicySpec, known | given | merged)
        for joint, position, (low, high) in zip(
            names, spec.default_position, robot.position_limits[indices], strict=True
        ):
            if not low - _RANGE_TOLERANCE <= position <= high + _RANGE_TOLERANCE:
                raise InputError(
                    f"the default position of '{joint}', {position:g}, is outside its range of {low:g} to {high:g}. "
                    "Give default_position, or a keyframe."
                )
        robot.require_actuators([joint for joint, kp, kd in zip(names, spec.kp, spec.kd, strict=True) if kp or kd])
        return spec

    def _check_sources(self) -> None:
        available = simulated_signals(self.robot.base is not None, bool(self.settings.feet))
        source = "the simulation"
        if self.robot.base is None:
            source = "a robot that is fixed to the world"
            if self.settings.feet or any(self.settings.randomise.payload) or self.settings.randomise.centre_of_mass:
                raise InputError("feet, payload and centre_of_mass need a floating base. Remove them.")
        elif not self.settings.feet:
            source = "a task without `feet`"
        self.reward_manager.require(available, source)
        for signal, reader in self.tables.needed_by.items():
            if signal in self.tables.extras or signal not in available:
                raise InputError(f"{reader} reads '{signal}', which {source} lacks. Remove the term.")


def _limits(robot: RobotModel, joints: list[int]) -> dict[str, Any]:
    torque = robot.torque_limits[joints]
    return {
        "position": robot.position_limits[joints].tolist(),
        "torque": torque if np.isfinite(torque).all() else None,
        "velocity": robot.velocity_limits([robot.joint_names[joint] for joint in joints]),
    }
