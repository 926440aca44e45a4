"""Isaac Lab: an exported network with params/env.yaml, the IO descriptors of older releases, or both."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from thrust_rl_ros.contract.spec import Numbers, Ranges, each
from thrust_rl_ros.importers.comparing import reconcile
from thrust_rl_ros.importers.frameworks import isaac_terms
from thrust_rl_ros.importers.frameworks.isaac_env import Environment, read_agent
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles, first_file, only_network
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import read_yaml

NAME = "isaac_lab"
_FOLDERS = ("io_descriptors", "params", "exported")


class _Overloads(BaseModel):
    scale: Numbers | None = None
    clip: Ranges | None = None
    history_length: int | None = None
    flatten_history_dim: bool = True


class _TermDescriptor(BaseModel):
    name: str
    full_path: str = ""
    shape: list[int] = []
    joint_names: list[str] | None = None
    joint_pos_offsets: list[float] | None = None
    overloads: _Overloads = _Overloads()
    extras: dict[str, Any] = {}


class _ActionDescriptor(BaseModel):
    full_path: str
    joint_names: list[str] = []
    scale: Numbers | None = None
    offset: Numbers | None = None
    clip: Ranges | None = None


class _Articulation(BaseModel):
    joint_names: list[str] = []
    default_joint_pos: Numbers
    default_joint_stiffness: Numbers = [0.0]
    default_joint_damping: Numbers = [0.0]
    default_joint_pos_limits: Ranges | None = None


class _Scene(BaseModel):
    dt: float


class _Observations(BaseModel):
    policy: list[_TermDescriptor] = Field(min_length=1)


class _Descriptors(BaseModel):
    observations: _Observations
    actions: list[_ActionDescriptor] = Field(min_length=1)
    articulations: dict[str, _Articulation] = Field(min_length=1)
    scene: _Scene


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is an env.yaml or a file of IO descriptors."""
    if not (_are_descriptors(file) or _is_environment(file)):
        return None
    run = _run_of(file.path)
    return only_network([run / "exported", file.path.parent, run]) or run / "exported" / "policy.onnx"


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """The descriptors know the joints' order, and env.yaml knows the motors and every term."""
    run = _run_of(source.main)
    folders = [run / folder for folder in (*_FOLDERS, ".")]
    nearby = [
        source.main,
        *sorted((path for folder in folders for path in folder.glob("*.y*ml")), key=lambda path: len(path.name)),
    ]
    descriptors = first_file(path for path in nearby if _are_descriptors(Candidate(path)))
    settings = first_file(path for path in nearby if path.name == "env.yaml" or _is_environment(Candidate(path)))
    agent = read_agent(first_file(folder / "agent.yaml" for folder in folders))
    environment = Environment(settings, notes, agent) if settings else None
    if descriptors:
        contract = _from_descriptors(descriptors, environment, options, notes)
    elif environment:
        with error_context(settings):
            contract = _from_environment(environment, source, options, notes)
    joints = contract["joint_names"]
    if environment:
        with error_context(settings):
            known = environment.settings(joints) | {"armature": environment.armature(joints)}
        contract |= known | {"limits": contract.get("limits", {}) | known["limits"]}
    if agent is None:
        notes.assume("Actions are not clipped: there is no params/agent.yaml to give clip_actions.", "action.clip")
    else:
        agent.apply(contract, notes)
    if held := [name for name in joints if name not in contract["action"]["joints"]]:
        notes.assume(f"No action drives {listed(held)}, which hold their default position.")
    return contract | {"name": run.name or NAME}


def _are_descriptors(file: Candidate) -> bool:
    return "articulations" in file.document("articulations:", "observations:")


def _is_environment(file: Candidate) -> bool:
    document = file.document("decimation:", "scene:", "isaac") or file.document("decimation:", "joint_names_expr:")
    return {"sim", "scene"} <= document.keys() and not file.document("mjlab.")


def _run_of(path: Path) -> Path:
    return path.parent.parent if path.parent.name in _FOLDERS else path.parent


def _from_environment(
    environment: Environment, source: SourceFiles, options: ImportOptions, notes: Notes
) -> dict[str, Any]:
    order = environment.joint_order()
    joints = options.given_joints() or (order if isinstance(order, list) else None)
    orders = {} if joints else _orders_of_the_robot(environment, order, source, options, notes)
    no_order = "Give --robot, or --joints in the order of `robot.joint_names` in Isaac Lab."
    if not (named := joints or next(iter(orders.values()), None) or environment.joints_named()):
        raise InputError(f"it names no joints. {no_order}")

    def contract(joints: list[str]) -> dict[str, Any]:
        action = isaac_terms.action_section(environment.actions(joints, options))
        known = {"joint_names": joints, "default_position": environment.default_position(joints), "action": action}
        return known | environment.observation(joints, options) | environment.gains(joints)

    read = contract(named)
    if environment.needs_order and not joints:
        if not orders:
            raise InputError(f"the order of its joints cannot be known. {no_order}")
        joints = options.answers.choose("joints", "the order of the joints", orders, usual=order is not None)
        notes.assume(f"The simulator of training listed the joints as {', '.join(joints)}. If not, give --joints.")
        read = contract(joints)
    return read | {"control_dt": environment.period()}


def _orders_of_the_robot(
    environment: Environment, usual: list[str] | str | None, source: SourceFiles, options: ImportOptions, notes: Notes
) -> dict[str, list[str]]:
    """Return the joints that the robot of training had, in each order that they may have had, the usual first."""
    if options.robot is None:
        return {}
    options.match_names(lambda names: bool(environment.has_actuators_for(names)), notes)
    names = [*map(options.renaming.undo, options.robot.joint_names)]
    numbered = [name for name in names if name in (environment.robot.joint_sdk_names or ())]
    driven = environment.has_actuators_for(names)
    # A model may have spare joints. One that the training left without an actuator is rare, and shows in the sizes.
    names = numbered or (driven if driven != names and len(driven) == source.shape[1] else names)
    notes.advice_on_misfit = "If the robot of training had other joints than --robot, name them with --joints."
    orders = options.orders_of(names)
    return {title: orders[title] for title in (str(usual), "breadth_first", "depth_first", "model") if title in orders}


def _from_descriptors(
    path: Path, environment: Environment | None, options: ImportOptions, notes: Notes
) -> dict[str, Any]:
    document = read_yaml(path)
    with error_context(path):
        descriptors = validate(_Descriptors, document)
        robot = descriptors.articulations.get("robot") or next(iter(descriptors.articulations.values()))
        joints = robot.joint_names or [name for action in descriptors.actions for name in action.joint_names]
        pose = dict(zip(joints, each(robot.default_joint_pos, len(joints), "default_joint_pos"), strict=True))
        if not robot.joint_names:
            notes.assume("The articulation names no joints, so its lists are taken to be in the order of the actions.")
        # These are what the training subtracted.
        for term in descriptors.observations.policy:
            pose |= {
                name: zero
                for name, zero in zip(term.joint_names or joints, term.joint_pos_offsets or (), strict=False)
                if name in pose
            }
        actions = [
            isaac_terms.Action(
                isaac_terms.mode_of(each.full_path), each.joint_names, each.scale or [1], each.offset or [0], each.clip
            )
            for each in descriptors.actions
        ]
        contract: dict[str, Any] = {"action": isaac_terms.action_section(actions), "control_dt": descriptors.scene.dt}
        terms = descriptors.observations.policy
        # Isaac Lab leaves out a term that has no descriptor, and does not say what a command is.
        has_other_command = any(_is_other_command(term) and term.name not in options.extra for term in terms)
        if environment and (has_other_command or len(environment.terms()) > len(terms)):
            contract |= environment.observation(joints, options)
        else:
            flattened = {term.overloads.flatten_history_dim for term in terms if term.overloads.history_length}
            contract["history"] = isaac_terms.history_section(flattened)
            contract["observation"] = [_term(terms, place, pose, options, notes) for place in range(len(terms))]
            notes.advice_on_misfit = "The descriptors leave out terms that have none: put params/env.yaml beside them."
        gains = environment.gains(joints) if environment else {}
        facts = environment.facts(joints, options) if environment else {}
    if any(not isinstance(gains.get(key), list) for key in ("kp", "kd")):
        no_gains = Unknown(
            "stiffness and damping are all zero, as Isaac Lab writes them for a motor model of its own. "
            "Put params/env.yaml beside it, or give your robot's with --set kp=... --set kd=..."
        )
        own = {"kp": robot.default_joint_stiffness, "kd": robot.default_joint_damping}
        gains = own if any(own["kp"] + own["kd"]) else gains or dict.fromkeys(own, no_gains)
    limits = {"position": robot.default_joint_pos_limits}
    contract |= gains | {"joint_names": joints, "default_position": list(pose.values()), "limits": limits}
    if environment:
        # The descriptors have the pose and the gains of one robot, after its random changes.
        lasting = {key: value for key, value in facts.items() if key not in ("default_position", "kp", "kd")}
        reconcile(contract, path.name, lasting, environment.path.name, options, notes)
    return contract


def _is_other_command(term: _TermDescriptor) -> bool:
    return term.name == "generated_commands" and term.shape not in ([], [3])


def _term(
    terms: list[_TermDescriptor], place: int, pose: dict[str, float], options: ImportOptions, notes: Notes
) -> dict[str, Any]:
    term = terms[place]
    name = term.name if term.name not in [earlier.name for earlier in terms[:place]] else f"{term.name}_{place}"
    with error_context(f"observation '{name}'"):
        if term.extras.get("modifiers"):
            raise InputError("its modifiers cannot be imported. Describe the policy with --contract.")
        if name in options.extra or term.name not in isaac_terms.KNOWN_TERMS:
            meaning = options.users_term(name, isaac_terms.KNOWN_TERMS)
        elif _is_other_command(term):
            advice = f"Put params/env.yaml beside it, or feed it with --extra {name}={term.shape[0]}."
            raise InputError(f"this command is no velocity. {advice}")
        else:
            function = term.full_path if isaac_terms.last_name(term.full_path) == term.name else term.name
            meaning = isaac_terms.meaning(function, None if term.joint_names == list(pose) else term.joint_names, notes)
    shaping = term.overloads
    return meaning | {
        "name": name,
        "scale": shaping.scale or 1.0,
        "clip": shaping.clip,
        "history_length": shaping.history_length or 1,
    }
