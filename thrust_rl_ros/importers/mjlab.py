"""mjlab: one ONNX file that describes itself in its metadata."""

import math
from pathlib import Path
from typing import Any

from thrust_rl_ros.contract.file import METADATA_KEY, metadata_of, read_network
from thrust_rl_ros.errors import InputError, about
from thrust_rl_ros.importers.common import Hints, Imported, recurrent_states, users_term

NAME = "mjlab"
EXPECTS = "an .onnx file with mjlab's metadata"
_DEFAULT_CONTROL_DT = 0.02
_TRAINING_TILT = math.radians(70)
_TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "projected_gravity",
    "joint_pos": "joint_position",
    "joint_vel": "joint_velocity",
    "actions": "last_action",
    "command": "command",
}


def main_file(path: Path) -> Path | None:
    """Return `path` if it is a policy in this dialect."""
    if path.suffix.lower() != ".onnx":
        return None
    metadata = metadata_of(read_network(path))
    return path if "observation_names" in metadata and METADATA_KEY not in metadata else None


def read(path: Path, hints: Hints) -> Imported:
    """Translate the metadata into a contract."""
    network = read_network(path)
    metadata = metadata_of(network)
    with about(path):
        if "anchor_body_name" in metadata or "motion" in metadata.get("command_names", "").split(","):
            raise InputError("this policy tracks a motion clip. Only mjlab's velocity policies can be imported.")
        joints = [name.rpartition("/")[2] for name in _words(metadata, "joint_names")]
        kp, kd = _numbers(metadata, "joint_stiffness"), _numbers(metadata, "joint_damping")
        driven = _driven_joints(joints, len(kp), len(kd), hints)
        contract = {
            "name": path.stem,
            "control_dt": hints.control_dt or _DEFAULT_CONTROL_DT,
            "joint_names": joints,
            "default_position": _numbers(metadata, "default_joint_pos"),
            "kp": [kp[driven.index(name)] if name in driven else 0.0 for name in joints],
            "kd": [kd[driven.index(name)] if name in driven else 0.0 for name in joints],
            "observation": _observation(metadata),
            "action": {"joints": driven, "scale": _numbers(metadata, "action_scale")},
            "network": recurrent_states(network),
            "limits": {"tilt": _TRAINING_TILT},
        }
    assumptions = [
        "Term names mean what they do in mjlab's velocity task: joint_pos is relative to the default pose.",
        "Actions are not clipped; the metadata does not record clip_actions.",
        "The tilt limit is 70 degrees, at which mjlab's velocity task ends an episode.",
    ]
    if hints.control_dt is None:
        assumptions.append(
            f"The control period is mjlab's default of {_DEFAULT_CONTROL_DT} s; set --control-dt if not."
        )
    if "observation_terms_scale" not in metadata:
        assumptions.append("Observations have no scale, clip or history; this exporter does not record them.")
    return Imported(network, contract, assumptions)


def _driven_joints(joints: list[str], stiffnesses: int, dampings: int, hints: Hints) -> list[str]:
    """Gains are listed for the actuated joints only."""
    driven = joints if stiffnesses == len(joints) else [name for name in joints if name in (hints.motor_names or ())]
    if not len(driven) == stiffnesses == dampings:
        raise InputError(
            f"it has {len(joints)} joints, but {stiffnesses} stiffnesses and {dampings} dampings. "
            "If some joints are passive, give --robot with a model that has actuators on the others."
        )
    return driven


def _observation(metadata: dict[str, str]) -> list[dict[str, Any]]:
    names = _words(metadata, "observation_names")
    terms: list[dict[str, Any]] = [
        {"term": _TERMS[name]} if name in _TERMS else users_term(name, list(_TERMS)) for name in names
    ]
    for field, key in (
        ("scale", "observation_terms_scale"),
        ("clip", "observation_terms_clip"),
        ("history_length", "observation_terms_history_length"),
    ):
        if key not in metadata:
            continue
        entries = _words(metadata, key)
        if len(entries) != len(terms):
            raise InputError(f"metadata '{key}' has {len(entries)} entries for {len(terms)} terms. Export it again.")
        for term, entry in zip(terms, entries, strict=True):
            values = _floats(entry.split(";"), key)
            term[field] = (values[0] or 1) if field == "history_length" else values
    return terms


def _words(metadata: dict[str, str], key: str) -> list[str]:
    if not metadata.get(key):
        raise InputError(f"its metadata lacks '{key}'. Export it again with mjlab's own exporter.")
    return [word.strip() for word in metadata[key].split(",")]


def _numbers(metadata: dict[str, str], key: str) -> list[float]:
    return _floats(_words(metadata, key), key)


def _floats(words: list[str], key: str) -> list[float]:
    try:
        return [float(word) for word in words]
    except ValueError as error:
        raise InputError(f"metadata '{key}' must hold numbers ({error}). Export it again.") from None
