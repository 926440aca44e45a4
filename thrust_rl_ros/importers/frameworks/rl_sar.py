"""rl_sar: policy/ROBOT/base.yaml, and below it a folder with config.yaml and the network."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from thrust_rl_ros.contract.kinematics import Body
from thrust_rl_ros.contract.spec import Amounts, Numbers, each
from thrust_rl_ros.importers import motion_clips
from thrust_rl_ros.importers.frameworks.rl_sar_config import TERMS, Indices, SharedConfig, marked, without_empty
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import Candidate, SourceFiles, first_file
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.validation import require_unique, validate
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

NAME = "rl_sar"
_MOTION_JOINTS, _ANCHOR = "whole_body_tracking/motion_command", "whole_body_tracking/motion_anchor_ori_b"
_PROGRESS, _PROGRESS_SECONDS = "RoboMimic_Deploy/phase", 18.0


class _RlSarConfig(SharedConfig):
    dt: float = Field(gt=0)
    joint_names: list[str] | None = None
    joint_controller_names: Any = None
    joint_mapping: Indices = Field(min_length=1)
    default_dof_pos: Numbers
    observations_history_priority: Literal["time", "term"] | None = None
    wheel_indices: Indices = Field(default=[])
    waist_joint_indices: Indices = Field(default=[])
    motion_file: str = ""

    @property
    def period(self) -> float:
        return self.dt * self.decimation


class _Base(BaseModel):
    """Its lists follow its own joint_mapping, which is mostly the robot's order."""

    joint_mapping: Indices = []
    default_dof_pos: Numbers = []
    fixed_kp: Amounts = []
    fixed_kd: Amounts = []


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is a policy's config.yaml."""
    section = _section(file.document("model_name", "observations"))
    return file.path.parent / str(section["model_name"]) if section.get("model_name") else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Translate the two files. The policy's joints come first, and then those that it leaves standing."""
    base_path = first_file(folder / "base.yaml" for folder in source.main.parents[:4])
    base = without_empty(_section(read_yaml(base_path))) if base_path else {}
    with error_context(base_path):
        stand = validate(_Base, base)
    document = read_yaml(source.main)
    with TypedFile(source.main, under=tuple(map(str, document))).locating_errors():
        if base_path is None and "dt" not in _section(document):
            raise InputError("there is no base.yaml in the folders above it. Copy the robot's whole folder.")
        merged = without_empty(base | _section(document))
        if "hip_scale_reduction" in merged:
            raise InputError("it is of an older rl_sar, whose lists mean other things. Describe it with --contract.")
        config = validate(_RlSarConfig, merged)
        notes.unknown({key: value for key, value in merged.items() if key not in _RlSarConfig.model_fields})
        slots = config.joint_mapping
        require_unique(slots, "joint_mapping")
        robot_order = config.joint_names or options.motors_at(
            list(range(max(len(stand.default_dof_pos), len(slots)))), notes, spare=False
        )
        marked(slots, len(robot_order), "joint_mapping")
        driven = [robot_order[slot] for slot in slots]
        contract = _joints(config, stand, robot_order, notes)
        wheels = marked(config.wheel_indices, len(slots), "wheel_indices")
        contract["action"] = {
            "joints": driven,
            "mode": ["velocity" if is_wheel else "position" for is_wheel in wheels],
            "scale": config.action_scale,
            "clip": config.action_clip(len(slots)),
        }
        anchor = Body()
        if {_MOTION_JOINTS, _ANCHOR} & set(config.observations):
            anchor = _add_clip(contract, config, source.main.parent, robot_order, notes)
        terms = [_term(name, config, driven, wheels, anchor, options, notes) for name in config.observations]
    config.note_linear_velocity(notes, "rl_sar itself feeds zeros")
    if config.observations_history and not config.observations_history_priority:
        notes.assume("The history is frame-major, in the order listed: observations_history_priority is missing.")
    layout = "term_major" if config.observations_history_priority == "term" else "frame_major"
    return contract | {
        "name": str(next(iter(document))),
        "control_dt": config.period,
        "observation": [config.shaping(config.observations_history) | term for term in terms],
        "history": {"layout": layout, "fill": "zeros"},
    }


def _section(document: dict[str, Any]) -> dict[str, Any]:
    """Each file has one key, which is the path of its folder."""
    sections = list(document.values())
    return sections[0] if len(sections) == 1 and isinstance(sections[0], dict) else {}


def _joints(config: _RlSarConfig, stand: _Base, robot_order: list[str], notes: Notes) -> dict[str, Any]:
    driven, held = config.joint_mapping, [slot for slot in range(len(robot_order)) if slot not in config.joint_mapping]
    pose = {}
    lists, places = stand.model_dump(exclude={"joint_mapping"}), stand.joint_mapping or list(range(len(robot_order)))
    if all(lists.values()):
        if sorted(places) != list(range(len(robot_order))):
            raise InputError("joint_mapping of base.yaml must have each of its joint_names once. Correct it.")
        rows = [
            dict(zip(places, each(row, len(places), f"{key} of base.yaml"), strict=True)) for key, row in lists.items()
        ]
        pose = {
            key: [row[slot] for slot in driven + held] for key, row in zip(("position", "kp", "kd"), rows, strict=True)
        }
    else:
        held = []
    if held:
        notes.assume(f"The {len(held)} joints outside joint_mapping hold the stand pose of base.yaml, with its gains.")
    contract: dict[str, Any] = {"joint_names": [robot_order[slot] for slot in driven + held], "stand": pose or None}
    for field, key, part in (
        ("default_position", "default_dof_pos", "position"),
        ("kp", "rl_kp", "kp"),
        ("kd", "rl_kd", "kd"),
    ):
        contract[field] = each(getattr(config, key), len(driven), key) + pose.get(part, [])[len(driven) :]
    if len(config.torque_limits) == len(driven) and not held:
        contract["limits"] = {"torque": config.torque_limits}
    return contract


def _add_clip(
    contract: dict[str, Any], config: _RlSarConfig, folder: Path, robot_order: list[str], notes: Notes
) -> Body:
    if not config.motion_file or len(config.waist_joint_indices) != 3:
        raise InputError("its motion terms need motion_file, and three waist_joint_indices. Add them.")
    joints = contract["joint_names"]
    marked(config.waist_joint_indices, len(joints), "waist_joint_indices")
    anchor = motion_clips.g1_torso([robot_order[slot] for slot in config.waist_joint_indices], notes)
    notes.assume("The clip plays one row in each control step, as in rl_sar, whatever rate it was recorded at.")
    columns = [robot_order.index(name) for name in joints]
    contract["motion"] = motion_clips.read_csv(
        folder / config.motion_file, joints, columns, anchor, 1 / config.period, config.period
    )
    contract.setdefault("limits", {})["tilt"] = motion_clips.tilt_limit(contract["motion"], notes)
    return anchor


def _term(
    name: str,
    config: _RlSarConfig,
    driven: list[str],
    wheels: list[bool],
    anchor: Body,
    options: ImportOptions,
    notes: Notes,
) -> dict[str, Any]:
    if name == _MOTION_JOINTS:
        return {"term": "motion_joints", "params": {"joints": driven}}
    if name == _ANCHOR:
        return {"term": "motion_anchor_orientation", "params": anchor.model_dump()}
    if name == _PROGRESS:
        place = f"observation.{config.observations.index(name)}.scale"
        notes.assume(
            f"The motion lasts {_PROGRESS_SECONDS:g} s; else --set {place} to the period over its length.", place
        )
        scale = config.period / _PROGRESS_SECONDS
        return {"term": "step_count", "params": {"first_step": 1}, "scale": scale, "clip": [0, 1]}
    if name not in TERMS:
        return options.users_term(name, [*TERMS, _MOTION_JOINTS, _ANCHOR, _PROGRESS])
    term = config.term(name)
    if name in ("dof_pos", "dof_vel"):
        term["params"] = {"joints": driven}
    if name == "dof_pos":
        term["scale"] = [0.0 if is_wheel else term["scale"] for is_wheel in wheels]
    return term
