"""unitree_rl_lab and unitree_rl_mjlab: params/deploy.yaml, exported/policy.onnx, and the robot's config.yaml above."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from thrust_rl_ros.contract.kinematics import Body
from thrust_rl_ros.contract.policy_file import metadata_of
from thrust_rl_ros.contract.spec import Motion, Numbers, Ranges
from thrust_rl_ros.contract.terms.registry import TERMS
from thrust_rl_ros.importers import motion_clips
from thrust_rl_ros.importers.comparing import reconcile
from thrust_rl_ros.importers.frameworks import isaac_terms
from thrust_rl_ros.importers.frameworks.isaac_env import Environment, read_agent, standstill
from thrust_rl_ros.importers.frameworks.isaac_terms import JointIds
from thrust_rl_ros.importers.frameworks.mjlab_metadata import Metadata
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import Candidate, SourceFiles, first_file, only_network
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.files import read_bytes
from thrust_rl_ros.utils.validation import require_unique, validate
from thrust_rl_ros.utils.yaml_io import MAX_BYTES, TypedFile, read_yaml

NAME = "unitree_rl_lab"
_COMMANDS = ("velocity_commands", "keyboard_velocity_commands")
_CLOCKS = ("gait_phase", "gait_phase_my")
_CLOCK_IN_THE_PROGRAM = re.compile(rb"REGISTER_OBSERVATION\(gait_phase\)(.*?)\n}", re.DOTALL)
_HEADER = "include/isaaclab/envs/mdp/observations/observations.h"
_KNOWN_PARAMS = {"asset_cfg", "command_name", "period"}
_MOTION_JOINTS, _ANCHOR = "motion_command", "motion_anchor_ori_b"
_WAIST_MOTORS = (12, 13, 14)


class _Asset(BaseModel):
    joint_ids: JointIds = None


class _DeployTerm(BaseModel):
    params: dict[str, Any] | None = None
    clip: Ranges | None = None
    scale: Numbers | None = None
    history_length: int | None = None


class _DeployAction(BaseModel, extra="allow"):
    joint_names: Any = None
    joint_ids: JointIds = None
    clip: Ranges | None = None
    scale: Numbers | None = None
    offset: Numbers | None = None


class _VelocityCommand(BaseModel):
    ranges: isaac_terms.CommandRanges


class _Options(BaseModel):
    use_gym_history: bool = False
    scale_first: bool = False


class _Deploy(BaseModel):
    joint_ids_map: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    step_dt: float = Field(gt=0)
    stiffness: list[float]
    damping: list[float]
    default_joint_pos: list[float]
    commands: dict[str, Any] | None = None
    actions: dict[str, _DeployAction] = Field(min_length=1)
    observations: dict[str, Any] = Field(min_length=1)


class _State(BaseModel):
    kp: list[float] = []
    kd: list[float] = []
    qs: list[list[float]] = []


class _States(BaseModel):
    Passive: _State = _State()
    FixStand: _State = _State()


class _Mimic(BaseModel):
    motion_file: str = ""
    fps: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    time_start: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    time_end: float = Field(default=1e9, gt=0, allow_inf_nan=False)


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is a deploy.yaml."""
    if file.path.name != "deploy.yaml" and "joint_ids_map" not in file.document("joint_ids_map"):
        return None
    exported = file.path.parent.parent / "exported"
    return only_network([exported, file.path.with_name("exported"), file.path.parent]) or exported / "policy.onnx"


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Translate deploy.yaml into a contract whose joints are in the policy's order."""
    path, document = source.main, read_yaml(source.main)
    above = first_file(folder / "config.yaml" for folder in path.parents[:6] if folder.name == "config")
    config, state = options.state or (above, "")
    states = (read_yaml(config).get("FSM") or {}) if config else {}
    agent, settings = read_agent(path.with_name("agent.yaml")), path.with_name("env.yaml")
    environment = Environment(settings, notes, agent) if settings.is_file() else None
    metadata = (
        None if source.is_torchscript or "joint_names" not in metadata_of(source.model) else Metadata(source.model)
    )
    with TypedFile(path).locating_errors():
        deploy = validate(_Deploy, document)
        notes.unknown({key: value for key, value in document.items() if key not in _Deploy.model_fields})
        joints = _joint_names(deploy, environment, metadata, options, notes)
        stopping = _usual_standstill(path, environment)
        waist = [joints[deploy.joint_ids_map.index(motor)] for motor in _WAIST_MOTORS if motor in deploy.joint_ids_map]
        contract = {
            "name": path.parent.parent.name or NAME,
            "control_dt": deploy.step_dt,
            "joint_names": joints,
            "default_position": deploy.default_joint_pos,
            # Only the gains are in motor order.
            "kp": _in_policy_order(deploy.stiffness, deploy, "stiffness"),
            "kd": _in_policy_order(deploy.damping, deploy, "damping"),
            "action": _action(deploy, joints, notes),
            **_observation(deploy.observations, joints, waist, stopping, options, notes),
        }
        kinds = {term["term"] for term in contract["observation"]}
        if "command" in kinds:
            contract["command_limits"] = _command_limits(deploy.commands or {}, notes)
    has_clip = bool(kinds & {"motion_joints", "motion_anchor_orientation"})
    if agent:
        agent.apply(contract, notes)
    if environment:
        facts = environment.facts(joints, options, with_terms=not has_clip)
        reconcile(contract, path.name, facts, settings.name, options, notes)
        contract |= {
            "armature": facts.get("armature"),
            "command_limits": environment.as_trained(contract.get("command_limits")),
        }
    elif metadata:
        with error_context(source.network):
            reconcile(contract, path.name, metadata.facts(), "metadata", options, notes)
    with error_context(config):
        contract |= _poses(validate(_States, states), deploy, notes)
    if has_clip:
        own = {state: states[state]} if state else states
        contract["motion"] = _clip(path, config, own, deploy, joints, motion_clips.g1_torso(waist, notes))
        contract["limits"] = {"tilt": motion_clips.tilt_limit(contract["motion"], notes)}
    return contract


def _joint_names(
    deploy: _Deploy, environment: Environment | None, metadata: Metadata | None, options: ImportOptions, notes: Notes
) -> list[str]:
    slots = deploy.joint_ids_map
    require_unique(slots, "joint_ids_map")
    motors, numbered = options.actuators(), (environment and environment.robot.joint_sdk_names) or []
    stated = {
        "metadata": metadata.names("joint_names") if metadata else [],
        "env.yaml": [numbered[slot] for slot in slots if slot < len(numbered) and numbered[slot]],
    }
    stated = {
        file: names
        for file, names in stated.items()
        if len(names) == len(slots) and (not motors or {*names, *map(options.renaming, names)} & set(motors))
    }
    if stated and not options.joints:
        return options.answers.choose("joints", "the order of the joints", stated, usual=False)
    has_gaps = max(slots) >= len(slots)
    return options.motors_at(slots, notes, has_gaps or len(motors or ()) == len(deploy.stiffness))


def _usual_standstill(path: Path, environment: Environment | None) -> str | None:
    """Some releases of unitree_rl_mjlab stop the clock that unitree_rl_lab lets run."""
    clocks = [term for _, term in (environment.terms() if environment else ()) if "phase" in str(term.get("func"))]
    if clocks:
        return "zeros" if "command_name" in str(clocks[0].get("params")) else "runs"
    header = first_file(folder / _HEADER for folder in path.parents)
    body = header and _CLOCK_IN_THE_PROGRAM.search(read_bytes(header, MAX_BYTES))
    return None if not body else "zeros" if b"norm" in body[1] else "runs"


def _in_policy_order(values: list[float], deploy: _Deploy, what: str) -> list[float]:
    slots = deploy.joint_ids_map
    if len(values) == len(slots):
        return [values[sorted(slots).index(slot)] for slot in slots]  # It leaves out the unused motors.
    if len(values) <= max(slots):
        raise InputError(
            f"{what} has {len(values)} values, but joint_ids_map reaches further. Give one for each motor."
        )
    return [values[slot] for slot in slots]


def _command_limits(commands: dict[str, Any], notes: Notes) -> list[tuple[float, float]] | None:
    name = next(iter(commands)) if len(commands) == 1 else "base_velocity"
    if not isinstance(commands.get(name), dict) or "ranges" not in commands[name]:
        notes.assume("The command has no limits: no velocity ranges were found under `commands`.", "command_limits")
        return None
    with error_context(f"commands.{name}"):
        return [limits for _, limits in validate(_VelocityCommand, commands[name]).ranges]


def _action(deploy: _Deploy, joints: list[str], notes: Notes) -> dict[str, Any]:
    actions = []
    for name, action in deploy.actions.items():
        mode = isaac_terms.mode_of(name)
        with error_context(f"actions.{name}"):
            driven = isaac_terms.select(joints, action.joint_ids)
        notes.unknown(action.model_extra or {}, f"actions.{name}.")
        if mode == "position" and not action.offset:
            notes.warn(
                f"actions.{name} has no offset, so its targets lie around 0, not the default pose.", "action.offset"
            )
        actions.append(isaac_terms.Action(mode, driven, action.scale or [1.0], action.offset or [0.0], action.clip))
    return isaac_terms.action_section(actions)


def _observation(
    observations: dict[str, Any],
    joints: list[str],
    waist: list[str],
    stopping: str | None,
    options: ImportOptions,
    notes: Notes,
) -> dict[str, Any]:
    # Terms stand either at the top, or in groups that are named after the network's inputs.
    sections = [value for value in observations.values() if isinstance(value, dict)]
    is_grouped = bool(sections) and not any(section.keys() & _DeployTerm.model_fields for section in sections)
    groups: dict[Any, Any] = observations if is_grouped else {None: observations}
    terms, layout = [], "term_major"
    for group, entries in groups.items():
        if not isinstance(entries, dict):
            raise InputError(f"observations.{group} stands among groups of terms. Move it into one of them.")
        order = "clip_then_scale"
        for name, entry in entries.items():
            if name == "use_gym_history":
                layout = "frame_major" if validate(_Options, {name: entry}).use_gym_history else "term_major"
            elif name == "scale_first":
                if name != next(key for key in entries if key != "use_gym_history"):
                    notes.warn("scale_first acts only on the terms after it, as in Unitree's deployment program.")
                order = "scale_then_clip" if validate(_Options, {name: entry}).scale_first else "clip_then_scale"
            else:
                with error_context(f"observations.{name}"):
                    term = validate(_DeployTerm, entry)
                    meaning = _meaning(str(name), term.params or {}, joints, waist, options, notes)
                    if meaning["term"] == "gait_phase":
                        meaning["params"]["standing_below"] = standstill(
                            "zeros" if name != "gait_phase" else stopping, options
                        )
                params = term.params if term.params and meaning["term"] in TERMS else {}
                others = {key: entry[key] for key in entry.keys() - _DeployTerm.model_fields}
                notes.unknown(
                    others | {key: params[key] for key in params.keys() - _KNOWN_PARAMS}, f"observations.{name}."
                )
                label = name if len(groups) == 1 else f"{group}.{name}"
                shaping = {"scale": term.scale or 1.0, "clip": term.clip, "history_length": term.history_length or 1}
                terms.append({**meaning, **shaping, "name": label, "order": order, "input": group})
    return {"observation": terms, "history": {"layout": layout}}


def _meaning(
    name: str, params: dict[str, Any], joints: list[str], waist: list[str], options: ImportOptions, notes: Notes
) -> dict[str, Any]:
    if name in _COMMANDS:
        return {"term": "command"}
    if name in isaac_terms.KNOWN_TERMS:
        ids = validate(_Asset, params.get("asset_cfg") or {}).joint_ids
        return isaac_terms.meaning(name, isaac_terms.select(joints, ids) if ids else None, notes)
    if name in _CLOCKS:
        notes.assume("The gait clock starts two steps in, as in Unitree's program, and so does its history.")
        clock = {"period": params.get("period"), "first_step": 2}
        return {"term": "gait_phase", "params": clock}
    if name == _MOTION_JOINTS:
        return {"term": "motion_joints"}
    if name == _ANCHOR:
        return {"term": "motion_anchor_orientation", "params": motion_clips.g1_torso(waist, notes).model_dump()}
    return options.users_term(name, [*_COMMANDS, *isaac_terms.KNOWN_TERMS, *_CLOCKS, _MOTION_JOINTS, _ANCHOR], params)


def _poses(states: _States, deploy: _Deploy, notes: Notes) -> dict[str, Any]:
    """Read the damping and stand states of the robot's config.yaml, all in motor order."""
    poses: dict[str, Any] = {}
    if states.Passive.kd:
        poses["damping_kd"] = _in_policy_order(states.Passive.kd, deploy, "Passive.kd")
    # The way up ends in the stand pose and, on quadrupeds, starts by folding the legs.
    stand, way_up = states.FixStand, [pose for pose in states.FixStand.qs if pose]
    for name, position in zip(("stand", "lie"), way_up[-1:] + way_up[:-1], strict=False):
        rows = {"position": position, "kp": stand.kp, "kd": stand.kd}
        poses[name] = {key: _in_policy_order(row, deploy, f"FixStand's {key}") for key, row in rows.items()}
    if not way_up:
        notes.assume("There are no stand or lie poses: no config/config.yaml above the policy has them.", "stand")
    return poses


def _clip(path: Path, config: Path | None, states: Any, deploy: _Deploy, joints: list[str], anchor: Body) -> Motion:
    """Read the clip that config.yaml names for this policy, or else the one beside deploy.yaml."""
    mimic, files = _Mimic(), sorted(path.parent.glob("*.npz"))
    for state in states.values():
        folder = config and isinstance(state, dict) and config.parent.parent / str(state.get("policy_dir"))
        if config and folder and Path(os.path.abspath(folder)) in path.parents and "motion_file" in state:
            with error_context(config):
                mimic = validate(_Mimic, state)
            files = [config.parent.parent / mimic.motion_file]
    if len(files) != 1 or not (files[0].suffix == ".npz" or mimic.fps):
        raise InputError(
            f"{path}: its motion clip is unknown. Put the .npz beside it, or motion_file and fps in config.yaml."
        )
    if files[0].suffix == ".npz":
        motion = motion_clips.read_npz(files[0], joints, anchor)
    else:
        columns = [sorted(deploy.joint_ids_map).index(slot) for slot in deploy.joint_ids_map]
        motion = motion_clips.read_csv(files[0], joints, columns, anchor, mimic.fps or 0.0, deploy.step_dt)
    first = min(math.floor(mimic.time_start / deploy.step_dt + 1e-6), motion.frames - 1)
    last = max(math.floor(mimic.time_end / deploy.step_dt + 1e-6), first)
    return motion.model_copy(update={name: rows[first : last + 1] for name, rows in motion})
