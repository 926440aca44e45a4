"""Isaac Lab's params/env.yaml and agent.yaml, in which regular expressions stand for joints."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from thrust_rl_ros.contract.short_forms import by_pattern, matching
from thrust_rl_ros.contract.spec import Numbers, Ranges, as_list
from thrust_rl_ros.importers.frameworks import isaac_terms
from thrust_rl_ros.importers.frameworks.isaac_pose_command import PoseCommand
from thrust_rl_ros.importers.frameworks.mjlab_env import in_isaac_form, is_mjlabs
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import read_yaml

_Patterns = Annotated[list[str], BeforeValidator(as_list)]
_PerJoint = float | dict[str, float]
_WITHOUT_WHEELS = "joint_pos_rel_without_wheel"
_CLOCKS, _PERIODS = ("gait_phase", "phase"), ("period", "cycle_time")
_STANDING_BELOW = 0.1
_KNOWN_PARAMS = {"asset_cfg", "wheel_asset_cfg", "command_name", "action_name", *_PERIODS}
# Keys that only concern the training, or are read elsewhere.
_OF_A_TERM = {"noise", "delay_hold_prob", "delay_per_env", "delay_update_period", "delay_per_env_phase"}
_OF_A_GROUP = {"concatenate_terms", "concatenate_dim", "enable_corruption", "nan_policy", "nan_check_per_term"}
_OF_A_GROUP |= {"history_length", "flatten_history_dim", "history_order"}
# Each limit's names. Isaac Lab 3.0 brought those that begin with actuator_ and joint_.
_LIMITS = {"torque": "effort_limit", "velocity": "velocity_limit"}
_SPELLINGS = ("{}", "{}_sim", "actuator_{}", "joint_{}")


class _Selection(BaseModel):
    joint_names: _Patterns | None = None
    joint_ids: isaac_terms.JointIds = None
    preserve_order: bool = False


class _EnvAction(_Selection, extra="allow"):
    class_type: str
    asset_name: str = "robot"
    scale: _PerJoint = 1.0
    offset: _PerJoint = 0.0
    clip: dict[str, tuple[float, float]] | None = None
    use_default_offset: bool = True
    use_zero_offset: bool = True


class _EnvTerm(BaseModel):
    func: str
    params: dict[str, Any] | None = None
    modifiers: Any = None
    scale: Numbers | None = None
    clip: Ranges | None = None
    history_length: int | None = None
    flatten_history_dim: bool = True
    delay_min_lag: int = 0
    delay_max_lag: int = 0


class _Actuator(BaseModel):
    class_type: str = ""
    joint_names_expr: _Patterns
    stiffness: _PerJoint | None = None
    damping: _PerJoint | None = None
    effort_limit: _PerJoint | None = None
    effort_limit_sim: _PerJoint | None = None
    velocity_limit: _PerJoint | None = None
    velocity_limit_sim: _PerJoint | None = None
    actuator_effort_limit: _PerJoint | None = None
    actuator_velocity_limit: _PerJoint | None = None
    joint_effort_limit: _PerJoint | None = None
    joint_velocity_limit: _PerJoint | None = None
    armature: _PerJoint | None = None


class _Start(BaseModel):
    joint_pos: dict[str, float] = {}


class _Robot(BaseModel):
    init_state: _Start = _Start()
    actuators: dict[str, _Actuator | None] = {}
    joint_sdk_names: list[str] | None = None
    joint_ordering: Any = None


class _Sim(BaseModel):
    dt: float = 0.0
    newton_cfg: Any = None
    physics: Any = None


class _Env(BaseModel):
    sim: _Sim = _Sim()
    decimation: int = 0
    scene: dict[str, Any] = {}
    observations: dict[str, dict[str, Any] | None] = {}
    actions: dict[str, _EnvAction | None] = {}
    commands: dict[str, dict[str, Any] | None] | None = None
    terminations: dict[str, dict[str, Any] | None] | None = None
    curriculum: dict[str, Any] | None = None


class Agent(BaseModel):
    """What the trainer did between the network and the environment."""

    clip_actions: float | None = Field(default=None, gt=0)
    obs_groups: dict[str, list[str]] | None = None
    empirical_normalization: Any = None
    policy: dict[str, Any] | None = None
    actor: dict[str, Any] | None = None

    def apply(self, contract: dict[str, Any], notes: Notes) -> None:
        """Add the clip to a contract, and note a normaliser, which the network must then have."""
        if self.clip_actions:
            contract["action"]["clip"] = [-self.clip_actions, self.clip_actions]
        switches = {
            "empirical_normalization": self.empirical_normalization,
            "actor_obs_normalization": (self.policy or {}).get("actor_obs_normalization"),
            "obs_normalization": (self.actor or {}).get("obs_normalization"),
        }
        notes.normaliser = next((key for key, value in switches.items() if value is True), "")


def read_agent(path: Path | None) -> Agent | None:
    """Read agent.yaml, if there is one."""
    if path is None or not path.is_file():
        return None
    document = read_yaml(path)
    with error_context(path):
        return validate(Agent, document)


def standstill(usual: str | None, options: ImportOptions) -> float:
    """Return the command below which the gait's clock gives zeros. Some programs stop it, under the same name."""
    answers = {"runs": 0.0, "zeros": _STANDING_BELOW}
    ordered = {usual: answers[usual]} | answers if usual else answers
    return options.answers.choose("standstill", "the clock at a standstill", ordered, usual=bool(usual), minor=True)


@lru_cache(maxsize=1)
def _read_once(path: Path, changed: int) -> dict[str, Any]:
    """It is long, and each reading of a policy's files needs it."""
    return read_yaml(path)


class Environment:
    """The settings of a training. `needs_order` says whether any that were read depend on the joints' order."""

    def __init__(self, path: Path, notes: Notes, agent: Agent | None = None) -> None:
        self._notes, self._agent, self.needs_order = notes, agent, False
        self._goal: PoseCommand | None = None
        self._command_name: str | None = None
        self.path, document = path, _read_once(path, path.stat().st_mtime_ns)
        self.is_mjlabs = is_mjlabs(document)
        with error_context(path):
            self._env = validate(_Env, in_isaac_form(document) if self.is_mjlabs else document)
            self._actions = {name: action for name, action in self._env.actions.items() if action}
            name = next((action.asset_name for action in self._actions.values()), "robot")
            with error_context(f"scene.{name}"):
                self.robot = validate(_Robot, self._env.scene.get(name) or {})

    def joint_order(self) -> list[str] | str | None:
        """Return the joints as the training listed them, the name of their order, or None if that is not known."""
        ordering = self.robot.joint_ordering
        if isinstance(ordering, list):
            return [str(name) for name in ordering]
        has_newton = self._env.sim.newton_cfg or "newton" in str(self._env.sim.physics).lower()
        stated = str(ordering).lower() if ordering else "mjwarp" if has_newton else "physx"
        return "breadth_first" if "physx" in stated else "depth_first" if "mjwarp" in stated else None

    def has_actuators_for(self, names: list[str]) -> list[str]:
        """Return those of these joints that an actuator drives, or none if one of its patterns matches nothing."""
        patterns = [pattern for each in self.robot.actuators.values() if each for pattern in each.joint_names_expr]
        try:
            driven = {name for pattern in patterns for name in matching(pattern, names)}
        except InputError:
            return []
        return [name for name in names if name in driven]

    def facts(self, joints: list[str], options: ImportOptions, with_terms: bool = True) -> dict[str, Any]:
        """Return as much of a contract as can be read, to compare another file with."""
        parts: dict[str, Callable[[], dict[str, Any]]] = {
            "pose": lambda: {"default_position": self.default_position(joints)},
            "gains": lambda: self.gains(joints) | {"armature": self.armature(joints)},
            "action": lambda: {"action": isaac_terms.action_section(self.actions(joints, options))},
            "observation": lambda: self.observation(joints, options),
        }
        stated = {"pose": self.robot.init_state.joint_pos, "gains": self.robot.actuators, "action": self._actions}
        facts = {"joint_names": joints, "control_dt": self.period()}
        for name in (name for name in parts if stated.get(name, with_terms and self._env.observations)):
            try:
                facts |= parts[name]()
            except InputError as error:
                self._notes.warn(
                    f"The {name} could not be compared with {self.path.name}: {str(error).partition('. ')[0]}."
                )
        return facts

    def joints_named(self) -> list[str] | None:
        """Return the driven joints, if the actions spell out their names."""
        names = [name for action in self._actions.values() for name in action.joint_names or [".*"]]
        return names if names and all(re.fullmatch(r"[\w-]+", name) for name in names) else None

    def terms(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the policy's terms with their names. A group's history replaces that of its terms."""
        groups = (self._agent and self._agent.obs_groups) or {}
        terms = []
        for group in groups.get("actor") or groups.get("policy") or ["policy"]:
            entries = self._env.observations.get(group) or {}
            history = {key: entries.get(key, True) for key in ("history_length", "flatten_history_dim")}
            shared = history if entries.get("history_length") is not None else {}
            if shared and entries.get("history_order") == "time":
                shared["flatten_history_dim"] = False  # Which joins the terms frame by frame too.
            others = {
                key: value for key, value in entries.items() if key not in _OF_A_GROUP and not isinstance(value, dict)
            }
            self._notes.unknown(others, f"observations.{group}.")
            terms += [(str(name), entry | shared) for name, entry in entries.items() if isinstance(entry, dict)]
        return terms

    def observation(self, joints: list[str], options: ImportOptions) -> dict[str, Any]:
        """Return a contract's `observation` and `history`."""
        terms, flattened = [], set()
        for name, entry in self.terms():
            with error_context(f"observations.{name}"):
                term = validate(_EnvTerm, entry)
                if term.modifiers:
                    raise InputError("its modifiers cannot be imported. Describe the policy with --contract.")
                shaping = {"scale": term.scale or [1.0], "clip": term.clip, "history_length": term.history_length or 1}
                terms.append(
                    self._meaning(name, term, shaping, joints, options) | {"name": name, "delay": term.delay_min_lag}
                )
                if term.delay_max_lag > term.delay_min_lag:
                    self._notes.assume(
                        "Terms that were delayed at random have their least delay; a robot adds its own."
                    )
            self._notes.unknown(
                {key: entry[key] for key in entry.keys() - _EnvTerm.model_fields - _OF_A_TERM}, f"{name}."
            )
            flattened |= {term.flatten_history_dim} if term.history_length else set()
        if not terms:
            raise InputError("it has no observations.policy, as a manager-based task has. Describe it with --contract.")
        return {"observation": terms, "history": isaac_terms.history_section(flattened)}

    def default_position(self, joints: list[str]) -> list[float]:
        """Return the pose."""
        with error_context("init_state.joint_pos"):
            return by_pattern(self.robot.init_state.joint_pos, joints, 0.0)

    def actions(self, joints: list[str], options: ImportOptions) -> list[isaac_terms.Action]:
        """Return the action terms."""
        actions, pose = [], dict(zip(joints, self.default_position(joints), strict=True))
        for name, action in self._actions.items():
            with error_context(f"actions.{name}"):
                mode, driven = isaac_terms.mode_of(action.class_type), self._chosen(action, joints)
                if action.class_type.startswith("omni.") and len(driven) == len(joints):
                    # Until the end of 2024, an action on all joints ignored preserve_order.
                    orders = {"as_listed": driven, "simulator": joints}
                    driven = options.answers.choose("action_order", "the order of the actions", orders, usual=False)
                    self.needs_order |= action.preserve_order
                self._notes.unknown(
                    {key: value for key, value in (action.model_extra or {}).items() if key != "debug_vis"}, f"{name}."
                )
                offset = by_pattern(action.offset, driven, 0.0)
                if action.use_default_offset and mode in ("position", "velocity"):
                    offset = [pose[joint] * (mode == "position") for joint in driven]
                if action.use_zero_offset and mode == "relative_position":
                    offset = [0.0]
                clip = action.clip and by_pattern(action.clip, driven, (None, None))
                actions.append(
                    isaac_terms.Action(mode, driven, by_pattern(action.scale, driven, 1.0), offset, clip or None)
                )
        return actions

    def gains(self, joints: list[str]) -> dict[str, Any]:
        """Return `kp` and `kd`. A joint without an actuator is limp."""
        gains: dict[str, Any] = {}
        for key, field in (("kp", "stiffness"), ("kd", "damping")):
            values = self._of_actuators(joints, field)
            unknown = [joint for joint in values if values[joint] is None] if values else joints
            reason = (
                f"the actuators of {listed(unknown)} have no {field}. Give your robot's with --set kp=... --set kd=..."
            )
            gains[key] = Unknown(reason) if unknown else [values.get(joint, 0.0) for joint in joints]
        return gains

    def armature(self, joints: list[str]) -> list[float] | None:
        """Return the rotors' inertia, if any is stated."""
        values = self._of_actuators(joints, "armature")
        return [values.get(joint) or 0.0 for joint in joints] if any(values.values()) else None

    def settings(self, joints: list[str]) -> dict[str, Any]:
        """Return a contract's `limits` and `command_limits`, and the `command` that its `observation` reads."""
        limits: dict[str, Any] = {}
        for key, field in _LIMITS.items():
            # An explicit actuator has a limit of its own, and sets the simulator's out of reach.
            stated = [self._of_actuators(joints, spelling.format(field)) for spelling in _SPELLINGS]
            values = [min(each.get(joint) or math.inf for each in stated) for joint in joints]
            limits[key] = values if max(values) < 1e6 else None
        for entry in filter(None, (self._env.terminations or {}).values()):
            if str(entry.get("func")).endswith("bad_orientation") and isinstance(entry.get("params"), dict):
                limits["tilt"] = entry["params"].get("limit_angle")
        return {"limits": limits} | (
            self._goal.contract() if self._goal else {"command_limits": self.as_trained(self._command_limits())}
        )

    def as_trained(self, limits: list[tuple[float, float]] | None) -> list[tuple[float, float]] | None:
        """Take out of a command's limits a turn that training never asked for, whatever `limit_ranges` would allow."""
        ranges = [each["ranges"] for each in (self._env.commands or {}).values() if each and each.get("limit_ranges")]
        widened = [name for name, term in (self._env.curriculum or {}).items() if term and "lin_vel" not in name]
        is_straight = any(isinstance(each, dict) and each.get("ang_vel_z") == [0, 0] for each in ranges)
        if not (limits and any(limits[2]) and is_straight) or any(
            re.search("ang|yaw|cmd|command", it) for it in widened
        ):
            return limits
        self._notes.warn(
            f"{self.path.name} shows that it was never told to turn, so it gets no yaw rate.", "command_limits"
        )
        return [*limits[:2], (0.0, 0.0)]

    def period(self) -> Any:
        """Return the control period."""
        return self._env.sim.dt * self._env.decimation or Unknown("it has no sim.dt or decimation. Give --control-dt")

    def _chosen(self, selection: _Selection, joints: list[str]) -> list[str]:
        if not selection.joint_names:
            self.needs_order = True
            return isaac_terms.select(joints, selection.joint_ids)
        matches = [matching(pattern, joints) for pattern in selection.joint_names]
        chosen = list(dict.fromkeys(name for names in matches for name in names))
        self.needs_order |= any(len(names) > 1 for names in (matches if selection.preserve_order else [chosen]))
        return chosen if selection.preserve_order else [name for name in joints if name in chosen]

    def _meaning(
        self, name: str, term: _EnvTerm, shaping: dict[str, Any], joints: list[str], options: ImportOptions
    ) -> dict[str, Any]:
        function, params = isaac_terms.last_name(term.func), term.params or {}
        known = [*isaac_terms.KNOWN_TERMS, _WITHOUT_WHEELS, *_CLOCKS]
        period = next((params[key] for key in _PERIODS if key in params), None)
        if name in options.extra or function not in known or (function in _CLOCKS and period is None):
            return options.users_term(name, known) | shaping
        self._notes.unknown({key: params[key] for key in params.keys() - _KNOWN_PARAMS}, f"{name}.params.")
        if function in _CLOCKS:
            self._notes.assume(f"{term.func} is the sine and the cosine of a clock that starts at zero.")
            below = standstill("zeros" if "command_name" in params else "runs", options)
            return {"term": "gait_phase", "params": {"period": period, "standing_below": below}} | shaping
        if function == "generated_commands":
            kind = isaac_terms.last_name(str(self._command(params).get("class_type") or "Velocity"))
            if kind == "UniformPoseCommand":
                return self._goal_term(name, params) | shaping
            if "Velocity" not in kind:
                raise InputError(f"this command is no velocity and no pose. Feed it with --extra {name}=SIZE.")
            self._claim_command(name, params)
        if params.get("action_name") and len(self._actions) > 1:
            raise InputError("the last action of a single action term cannot be imported. Use --contract.")
        if function not in (*isaac_terms.JOINT_TERMS, _WITHOUT_WHEELS):
            return isaac_terms.meaning(term.func, None, self._notes) | shaping
        read = self._chosen(validate(_Selection, params.get("asset_cfg") or {}), joints)
        if function == _WITHOUT_WHEELS:
            patterns = validate(_Selection, params.get("wheel_asset_cfg") or {}).joint_names or []
            wheels = [wheel for pattern in patterns for wheel in matching(pattern, joints)]
            self._notes.assume(f"{term.func} gives zero for {listed(wheels)}, as in robot_lab.")
            scale = [
                shaping["scale"][place % len(shaping["scale"])] * (joint not in wheels)
                for place, joint in enumerate(read)
            ]
            return isaac_terms.meaning("joint_pos_rel", read, self._notes) | shaping | {"scale": scale}
        return isaac_terms.meaning(term.func, None if read == joints else read, self._notes) | shaping

    def _goal_term(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        self._claim_command(name, params)
        with error_context(f"commands.{params.get('command_name')}"):
            self._goal = validate(PoseCommand, self._command(params))
        # Isaac Lab 3.0 changed the order of its quaternions, and renamed sim.physx to sim.physics.
        order = "xyzw" if self._env.sim.physics else "wxyz"
        release = "3.0 and later" if self._env.sim.physics else "before 3.0"
        self._notes.assume(f"The network reads the goal's quaternion as {', '.join(order)}, as in Isaac Lab {release}.")
        return {"term": "command", "params": {"values": [*"xyz", *(f"q{part}" for part in order)]}}

    def _claim_command(self, name: str, params: dict[str, Any]) -> None:
        if self._command_name not in (None, params.get("command_name")):
            raise InputError(f"a policy takes one command, and this is a second. Feed it with --extra {name}=SIZE.")
        self._command_name = params.get("command_name")

    def _command(self, params: dict[str, Any]) -> dict[str, Any]:
        return (self._env.commands or {}).get(str(params.get("command_name"))) or {}

    def _command_limits(self) -> list[tuple[float, float]] | None:
        for name, command in (self._env.commands or {}).items():
            # A curriculum widens `ranges` as far as `limit_ranges`.
            ranges = command and (command.get("limit_ranges") or command.get("ranges"))
            if command and isinstance(ranges, dict) and "lin_vel_x" in ranges:
                if command.get("heading_command"):
                    self._notes.assume(
                        "Training steered by heading; here the yaw rate is commanded, so the robot may drift."
                    )
                with error_context(f"commands.{name}"):
                    # The command is zero whenever cmd_vel stops.
                    return [
                        (min(low, 0.0), max(high, 0.0))
                        for _, (low, high) in validate(isaac_terms.CommandRanges, ranges)
                    ]
        return None

    def _of_actuators(self, joints: list[str], field: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, actuator in self.robot.actuators.items():
            if actuator is not None:
                with error_context(f"actuators.{name}"):
                    own = [joint for pattern in actuator.joint_names_expr for joint in matching(pattern, joints)]
                    # A network in place of a motor model has no gains, and an implicit one ignores this limit.
                    is_void = ("ActuatorNet" in actuator.class_type and field in ("stiffness", "damping")) or (
                        "Implicit" in actuator.class_type and field == "velocity_limit"
                    )
                    values |= zip(own, by_pattern(None if is_void else getattr(actuator, field), own, 0.0), strict=True)
        return values
