"""A recipe's task, checked against its robot."""

from typing import Any

import numpy as np

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.short_forms import with_patterns_spread, with_whole_terms
from thrust_rl_ros.contract.signals import SIGNALS, signal_size, simulated_signals
from thrust_rl_ros.contract.spec import PolicySpec, TermSpec, as_list
from thrust_rl_ros.contract.terms import height_scan
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.end_effector import EndEffector
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.sim.source import asset_files, digest_of
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.sim.terrain import Terrain
from thrust_rl_ros.tasks.reward_manager import RewardManager
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.files import expand_path, shipped
from thrust_rl_ros.utils.plugins import installed
from thrust_rl_ros.utils.validation import require_unique, validate

# A contract from `inspect` has these too. They describe the file that it was read from.
_OF_A_FILE = ("version", "source", "network", "statistics", "origin")
_RANGE_TOLERANCE = 0.01


class RobotTask:
    """The robot, the whole contract and the scoring.

    `scene` is the robot on the task's terrain. `digest` is that of its model files and of the recipe's own code, and
    `asset_digest` that of its meshes. `observers` are the tables of the policy, and then of any teacher.
    """

    def __init__(self, settings: TaskSpec, name: str = "policy", teacher: ObservationTables | None = None) -> None:
        self.settings = settings
        self.robot = load_task_robot(settings.robot)
        if goal := settings.commands.goal:
            with error_context("commands.goal.site"):
                self.end_effector = EndEffector(self.robot, goal.site, advice="")
        with error_context("policy"):
            self.spec = spec = self._contract(name)
            self.robot = with_trained_armature(self.robot, spec)
            self.outputs = len(spec.action.table or spec.action_joints)
            actions = ActionMap(spec, self.outputs)
            self.tables = ObservationTables(spec, actions.size)
        self.action_size = actions.size
        self.episode_steps = max(1, round(settings.episode_seconds / spec.control_dt))
        self.observers = [self.tables, *([teacher] if teacher else [])]
        observed = [name for tables in self.observers for name in tables.extras if name in SIGNALS]
        self.reward_manager = RewardManager(settings, spec, observed)
        self.needs = {*self.reward_manager.needs, *(name for tables in self.observers for name in tables.needed_by)}
        self.needs |= {"site_position"} if goal else set()
        self.digest = digest_of([*self.robot.source.files, *self.reward_manager.files])
        self.asset_digest = digest_of(asset_files(self.robot.spec))
        require_unique(settings.feet, "feet")
        self._check_sources()
        self.stance = Stance(self.robot, spec, settings.keyframe, settings.feet)
        self.start = self.stance.data
        if "body_contact" in self.reward_manager.needs:
            self.stance.require_only_feet_down()
        self.terrain = settings.terrain and Terrain(self.robot, settings.terrain, self.stance.reach())
        self.scene = self.terrain.robot if self.terrain else self.robot
        joints = [self.robot.joint_names.index(joint) for joint in spec.joint_names]
        self.position_limits = self.robot.position_limits[joints]
        self.torque_limits = np.minimum(self.robot.torque_limits[joints], spec.limits.torque or np.inf)

    @property
    def error_unit(self) -> str:
        """That of the distance from a command, or nothing if the task has none to follow."""
        commands = self.settings.commands
        travels = self.robot.base is not None and any((*commands.forward, *commands.sideways))
        return "m" if commands.goal else "m/s" if travels else ""

    def _contract(self, name: str) -> PolicySpec:
        """Fill in what the model knows. What the recipe gives comes first."""
        robot, given = self.robot, {key: value for key, value in self.settings.policy.items() if key not in _OF_A_FILE}
        given = {"joint_names": robot.joint_names} | with_whole_terms(given)
        actuated = robot.joint_names[: robot.actuated]
        given = with_patterns_spread(given, [name for name in as_list(given["joint_names"]) if name in actuated])
        partial = validate(PolicySpec, {"default_position": 0.0} | self._command() | given)
        if partial.command.kind != ("pose" if self.settings.commands.goal else "velocity"):
            raise InputError("a task's commands are velocities or, with commands.goal, poses. Remove this.", "command")
        given["observation"] = [self._privileged_term(term, partial) for term in partial.observation]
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
            **self._command(),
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

    def _command(self) -> dict[str, Any]:
        spans, goal = self.settings.commands.spans, self.settings.commands.goal
        if goal is None:
            return {"command_limits": [(min(low, 0.0), max(high, 0.0)) for low, high in spans]}
        # Any orientation is taken, and none is followed.
        command = {"kind": "pose", "body": goal.site, "rest": [*np.mean(spans, axis=1).tolist(), 0, 0, 0, 1]}
        return {"command": command, "command_limits": [*spans, *[(None, None)] * 4]}

    def _privileged_term(self, term: TermSpec, spec: PolicySpec) -> TermSpec:
        """A term that is named after a signal of the simulator reads that, as an array that no topic gives."""
        if term.term not in SIGNALS or SIGNALS[term.term].source != "simulator" or term.term in installed("terms"):
            return term
        params = {"key": term.term, "size": max(1, signal_size(term.term, spec, 0, len(self.settings.feet)))}
        return term.model_copy(update={"term": "extra", "name": term.label, "params": params | term.params})

    def _check_sources(self) -> None:
        has_base = self.robot.base is not None
        available = simulated_signals(has_base, bool(self.settings.feet), bool(self.settings.commands.goal))
        source = "the simulation"
        if self.robot.base is None:
            source = "a robot that is fixed to the world"
            if self.settings.feet or any(self.settings.randomise.payload) or self.settings.randomise.centre_of_mass:
                raise InputError("feet, payload and centre_of_mass need a floating base. Remove them.")
        elif not self.settings.feet:
            source = "a task without `feet`"
        if "site_position" in self.reward_manager.needs and "site_position" not in available:
            source = "a task without commands.goal"
        self.reward_manager.require(available, source)
        for tables, whose in zip(self.observers, ("", "the teacher's "), strict=False):
            for signal, reader in tables.needed_by.items():
                is_scan = signal == height_scan.SIGNAL and tables.scan is not None and has_base
                if signal not in available and not is_scan:
                    raise InputError(f"{whose}{reader} reads '{signal}', which {source} lacks. Remove the term.")
                size = tables.size_of(signal)
                if not is_scan and size != signal_size(signal, self.spec, self.action_size, len(self.settings.feet)):
                    raise InputError(f"{whose}{reader} reads {size} values of '{signal}'. Give it the signal's size.")


def load_task_robot(name: str) -> RobotModel:
    """Load the robot that a recipe names: by its absolute path, or as one in models/."""
    path = expand_path(name)
    return load_robot(path if path.is_absolute() else shipped(f"models/{path}"))


def _limits(robot: RobotModel, joints: list[int]) -> dict[str, Any]:
    torque = robot.torque_limits[joints]
    return {
        "position": robot.position_limits[joints].tolist(),
        "torque": torque if np.isfinite(torque).all() else None,
        "velocity": robot.velocity_limits([robot.joint_names[joint] for joint in joints]),
    }
