"""Isaac Lab's terms and actions, whichever file describes them."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.importers.options import Notes
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.yaml_io import Tagged

PLAIN_TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "projected_gravity",
    "last_action": "last_action",
}
JOINT_TERMS: dict[str, tuple[str, dict[str, Any]]] = {
    "joint_pos": ("joint_position", {"relative": False}),
    "joint_pos_rel": ("joint_position", {}),
    "joint_vel": ("joint_velocity", {}),
    "joint_vel_rel": ("joint_velocity", {}),
}
_IMU_TERMS = {
    "imu_ang_vel": "angular_velocity",
    "imu_lin_acc": "linear_acceleration",
    "imu_projected_gravity": "projected_gravity",
    "pva_projected_gravity": "projected_gravity",
}
KNOWN_TERMS = (*PLAIN_TERMS, *JOINT_TERMS, *_IMU_TERMS, "generated_commands")
_MODES = {
    "JointPositionAction": "position",
    "RelativeJointPositionAction": "relative_position",
    "JointVelocityAction": "velocity",
    "JointEffortAction": "effort",
}


def _slice_or_list(value: Any) -> Any:
    if isinstance(value, Tagged) and value.tag.endswith("builtins.slice"):
        if not isinstance(value.value, list) or any(part is not None for part in value.value):
            raise ValueError("only the slice of all joints is understood. List the joint indices.")
        return None
    return None if value == "slice(None, None, None)" else value


JointIds = Annotated[list[Annotated[int, Field(ge=0)]] | None, BeforeValidator(_slice_or_list)]


class CommandRanges(BaseModel):
    """Those of a velocity command."""

    lin_vel_x: tuple[float, float]
    lin_vel_y: tuple[float, float]
    ang_vel_z: tuple[float, float]


@dataclass(frozen=True)
class Action:
    """One action term. Its lists have a value for each joint, or one for all."""

    mode: str
    joints: list[str]
    scale: list[Any]
    offset: list[Any]
    clip: list[Any] | None


def select(joints: list[str], ids: list[int] | None) -> list[str]:
    """Return the joints with these indices, or all."""
    if ids and max(ids) >= len(joints):
        raise InputError(f"joint_ids has {max(ids)}, but there are only {len(joints)} joints. Correct it.")
    return [joints[index] for index in ids] if ids else joints


def last_name(path: str) -> str:
    """Return the name of a function or class without its module."""
    return path.replace(":", ".").rpartition(".")[2]


def mode_of(action_class: str) -> str:
    """Return the contract's word for a class of action term."""
    if (name := last_name(action_class)) not in _MODES:
        raise InputError(
            f"unknown action '{name}'. {did_you_mean(name, _MODES)} For another, describe it with --contract."
        )
    return _MODES[name]


def action_section(actions: list[Action]) -> dict[str, Any]:
    """Return a contract's `action`. Isaac Lab's clip bounds the target."""
    merged: dict[str, Any] = {"joints": [], "mode": [], "scale": [], "offset": [], "target_clip": []}
    for action in actions:
        count = len(action.joints)
        merged["joints"] += action.joints
        merged["mode"] += [action.mode] * count
        merged["scale"] += each(action.scale, count, "the action's scale")
        merged["offset"] += each(action.offset, count, "the action's offset")
        merged["target_clip"] += each(action.clip or [(None, None)], count, "the action's clip")
        if action.clip and action.mode == "relative_position":
            raise InputError("a clip on a relative action cannot be imported. Describe the policy with --contract.")
    return merged | ({} if any(action.clip for action in actions) else {"target_clip": None})


def meaning(function: str, joints: list[str] | None, notes: Notes) -> dict[str, Any]:
    """Return the term for a function among `KNOWN_TERMS`. `joints` are those that it reads, if not all."""
    name = last_name(function)
    if name != function and not function.startswith(("isaaclab.", "omni.isaac.", "mjlab.")):
        notes.assume(f"{function} does what Isaac Lab's own {name} does.")
    if name in JOINT_TERMS:
        term, fixed = JOINT_TERMS[name]
        return {"term": term, "params": fixed | ({"joints": joints} if joints else {})}
    if name in _IMU_TERMS:
        notes.assume("The IMU of training is on the base, along its axes.")
    if name == "last_action":
        return {"term": name, "params": {"clipped": True}}  # A trainer clips before the environment sees the action.
    return {"term": (PLAIN_TERMS | _IMU_TERMS).get(name, "command")}


def history_section(flattened: set[bool]) -> dict[str, Any]:
    """Terms that keep their history as an axis are joined frame by frame."""
    if len(flattened) > 1:
        raise InputError("flatten_history_dim differs between its terms. Describe the policy with --contract.")
    return {"layout": "frame_major" if False in flattened else "term_major"}
