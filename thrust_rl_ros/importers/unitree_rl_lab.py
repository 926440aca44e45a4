"""unitree_rl_lab: params/deploy.yaml beside exported/policy.onnx, and the robot's config.yaml above them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from thrust_rl_ros.contract.file import read_network
from thrust_rl_ros.contract.values import Numbers, Ranges, each
from thrust_rl_ros.errors import InputError, about, nearest
from thrust_rl_ros.importers.common import Hints, Imported, recurrent_states, users_term
from thrust_rl_ros.validation import require_unique, validate
from thrust_rl_ros.yaml_reader import Tagged, read_yaml

NAME = "unitree_rl_lab"
EXPECTS = "params/deploy.yaml beside exported/policy.onnx"
_MODES = {"JointPositionAction": "position", "JointVelocityAction": "velocity"}
_PLAIN_TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "projected_gravity",
    "velocity_commands": "command",
    "keyboard_velocity_commands": "command",
    "last_action": "last_action",
}
_JOINT_TERMS = {
    "joint_pos": ("joint_position", {"relative": False}),
    "joint_pos_rel": ("joint_position", {}),
    "joint_vel": ("joint_velocity", {}),
    "joint_vel_rel": ("joint_velocity", {}),
}
_STANDING_BELOW = {"gait_phase": 0.0, "gait_phase_my": 0.1}


def _slice_or_list(value: Any) -> Any:
    if isinstance(value, Tagged) and value.tag.endswith("builtins.slice"):
        if not isinstance(value.value, list) or any(part is not None for part in value.value):
            raise ValueError("only the slice of all joints is understood. List the joint indices.")
        return None
    return value


JointIds = Annotated[list[Annotated[int, Field(ge=0)]] | None, BeforeValidator(_slice_or_list)]


class _Asset(BaseModel):
    joint_ids: JointIds = None


class _Term(BaseModel):
    params: dict[str, Any] | None = None
    clip: Ranges | None = None
    scale: Numbers | None = None
    history_length: int | None = None


class _Action(BaseModel):
    joint_ids: JointIds = None
    clip: Ranges | None = None
    scale: Numbers | None = None
    offset: Numbers | None = None


class _CommandRanges(BaseModel):
    lin_vel_x: tuple[float, float]
    lin_vel_y: tuple[float, float]
    ang_vel_z: tuple[float, float]


class _VelocityCommand(BaseModel):
    ranges: _CommandRanges


class _Options(BaseModel):
    use_gym_history: bool = False
    scale_first: bool = False


class _Deploy(BaseModel):
    joint_ids_map: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    step_dt: float
    stiffness: list[float]
    damping: list[float]
    default_joint_pos: list[float]
    commands: dict[str, Any] | None = None
    actions: dict[str, _Action] = Field(min_length=1)
    observations: dict[str, Any] = Field(min_length=1)


class _State(BaseModel):
    kp: list[float] = []
    kd: list[float] = []
    qs: list[list[float]] = []


class _States(BaseModel):
    Passive: _State = _State()
    FixStand: _State = _State()


def main_file(path: Path) -> Path | None:
    """Return the deploy.yaml that `path` is, or belongs to."""
    if path.name == "deploy.yaml":
        return path
    deploy = path.parent.parent / "params" / "deploy.yaml"
    return deploy if path.parts[-2:] == ("exported", "policy.onnx") and deploy.is_file() else None


def read(path: Path, hints: Hints) -> Imported:
    """Translate deploy.yaml into a contract whose joints are in the policy's order."""
    document = read_yaml(path)
    assumptions = ["Joint names follow the robot model's actuator order, taken to be Unitree's motor order."]
    with about(path):
        deploy = validate(_Deploy, document)
        joints = _joint_names(deploy, hints)
        contract = {
            "name": path.parent.parent.name or NAME,
            "control_dt": hints.control_dt or deploy.step_dt,
            "joint_names": joints,
            "default_position": deploy.default_joint_pos,
            # Only the gains are in motor order.
            "kp": _in_policy_order(deploy.stiffness, deploy, "stiffness"),
            "kd": _in_policy_order(deploy.damping, deploy, "damping"),
            "command_limits": _command_limits(deploy.commands or {}, assumptions),
            "action": _action(deploy, joints),
            **_observation(deploy.observations, joints, assumptions),
        }
    contract |= _poses(path, deploy, assumptions)
    exported, beside = path.parent.parent / "exported" / "policy.onnx", path.with_name("policy.onnx")
    network = read_network(beside if beside.is_file() and not exported.exists() else exported)
    return Imported(network, contract | {"network": recurrent_states(network)}, assumptions)


def _joint_names(deploy: _Deploy, hints: Hints) -> list[str]:
    motors, slots = hints.motor_names, deploy.joint_ids_map
    require_unique(slots, "joint_ids_map")
    if motors is None:
        raise InputError("it names no joints. Give --robot with an MJCF model whose actuators are in motor order.")
    if len(motors) == len(slots):
        # Some robots leave motor slots empty, which their models leave out.
        return [motors[sorted(slots).index(slot)] for slot in slots]
    if len(motors) == len(deploy.stiffness) > max(slots):
        return [motors[slot] for slot in slots]
    raise InputError(f"the policy has {len(slots)} joints, but the robot has {len(motors)} actuators. Check --robot.")


def _in_policy_order(values: list[float], deploy: _Deploy, what: str) -> list[float]:
    if len(values) <= max(deploy.joint_ids_map):
        raise InputError(
            f"{what} has {len(values)} values, but joint_ids_map reaches further. Give one for each motor."
        )
    return [values[slot] for slot in deploy.joint_ids_map]


def _command_limits(commands: dict[str, Any], assumptions: list[str]) -> list[tuple[float, float]] | None:
    name = next(iter(commands)) if len(commands) == 1 else "base_velocity"
    if not isinstance(commands.get(name), dict) or "ranges" not in commands[name]:
        assumptions.append("The command has no limits: no velocity ranges were found under `commands`.")
        return None
    with about(f"commands.{name}"):
        return [limits for _, limits in validate(_VelocityCommand, commands[name]).ranges]


def _select(joints: list[str], ids: list[int] | None) -> list[str]:
    if ids and max(ids) >= len(joints):
        raise InputError(f"joint_ids has {max(ids)}, but there are only {len(joints)} joints. Correct it.")
    return [joints[index] for index in ids] if ids else joints


def _action(deploy: _Deploy, joints: list[str]) -> dict[str, Any]:
    merged: dict[str, Any] = {"joints": [], "mode": [], "scale": [], "offset": [], "target_clip": []}
    for name, action in deploy.actions.items():
        if name not in _MODES:
            raise InputError(f"unknown action '{name}'. {nearest(name, _MODES)}")
        with about(f"actions.{name}"):
            driven = _select(joints, action.joint_ids)
            merged["joints"] += driven
            merged["mode"] += [_MODES[name]] * len(driven)
            merged["scale"] += each(action.scale or [1.0], len(driven), "scale")
            merged["offset"] += each(action.offset or [0.0], len(driven), "offset")
            merged["target_clip"] += each(action.clip or [(None, None)], len(driven), "clip")
    if not any(action.clip for action in deploy.actions.values()):
        del merged["target_clip"]
    return merged


def _observation(observations: dict[str, Any], joints: list[str], assumptions: list[str]) -> dict[str, Any]:
    # Terms stand either at the top, or in groups that are named after the network's inputs.
    sections = [value for value in observations.values() if isinstance(value, dict)]
    is_grouped = bool(sections) and not any(section.keys() & _Term.model_fields for section in sections)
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
                order = "scale_then_clip" if validate(_Options, {name: entry}).scale_first else "clip_then_scale"
            else:
                with about(f"observations.{name}"):
                    term = validate(_Term, entry)
                    meaning = _meaning(str(name), term.params or {}, joints, assumptions)
                for key in entry.keys() - _Term.model_fields:
                    assumptions.append(f"observations.{name}.{key} is unknown, and is taken to have no effect.")
                label = name if len(groups) == 1 else f"{group}.{name}"
                shaping = {"scale": term.scale or 1.0, "clip": term.clip, "history_length": term.history_length or 1}
                terms.append({**meaning, **shaping, "name": label, "order": order, "input": group})
    return {"observation": terms, "history": {"layout": layout}}


def _meaning(name: str, params: dict[str, Any], joints: list[str], assumptions: list[str]) -> dict[str, Any]:
    if name in _PLAIN_TERMS:
        return {"term": _PLAIN_TERMS[name]}
    if name in _JOINT_TERMS:
        term, fixed = _JOINT_TERMS[name]
        ids = validate(_Asset, params.get("asset_cfg") or {}).joint_ids
        return {"term": term, "params": {**fixed, "joints": _select(joints, ids)} if ids else fixed}
    if name in _STANDING_BELOW:
        assumptions.append("The gait clock starts two steps in, as in Unitree's deployment program.")
        clock = {"period": params.get("period"), "first_step": 2, "standing_below": _STANDING_BELOW[name]}
        return {"term": "gait_phase", "params": clock}
    return users_term(name, [*_PLAIN_TERMS, *_JOINT_TERMS, *_STANDING_BELOW]) | {"params": params}


def _poses(deploy_path: Path, deploy: _Deploy, assumptions: list[str]) -> dict[str, Any]:
    """Read the damping and stand states of the robot's config/config.yaml, all in motor order."""
    configs = [folder / "config.yaml" for folder in deploy_path.parents[:6] if folder.name == "config"]
    if not configs or not configs[0].is_file():
        assumptions.append("There are no stand or lie poses: no config/config.yaml was found above the policy.")
        return {}
    document = read_yaml(configs[0])
    poses: dict[str, Any] = {}
    with about(configs[0]):
        states = validate(_States, document.get("FSM") or {})
        if states.Passive.kd:
            poses["damping_kd"] = _in_policy_order(states.Passive.kd, deploy, "Passive.kd")
        # The way up ends in the stand pose and, on quadrupeds, starts by folding the legs.
        stand, way_up = states.FixStand, [pose for pose in states.FixStand.qs if pose]
        for name, position in zip(("stand", "lie"), way_up[-1:] + way_up[:-1], strict=False):
            rows = {"position": position, "kp": stand.kp, "kd": stand.kd}
            poses[name] = {key: _in_policy_order(row, deploy, f"FixStand's {key}") for key, row in rows.items()}
    return poses
