"""quadruped_ros2_control: config/MODEL/config.yaml with its network, and a ros2_control file in config/."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.importers.frameworks.rl_sar_config import TERMS, Indices, SharedConfig, marked, without_empty
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

NAME = "quadruped_ros2_control"
_CONTROLLER = "rl_quadruped_controller"


class _ControllerConfig(SharedConfig):
    framework: str = ""
    rows: Any = None
    cols: Any = None
    hip_scale_reduction: float = 1.0
    hip_scale_reduction_indices: Indices = Field(default=[])


class _Controller(BaseModel):
    """The defaults are those built into the controller."""

    joints: list[str] = Field(min_length=1)
    update_rate: float | None = Field(default=None, gt=0)
    model_folder: str = ""
    stand_pos: list[float] = [0.0, 0.67, -1.3] * 4
    down_pos: list[float] = [0.0, 1.3, -2.4] * 4
    stand_kp: float = 80.0
    stand_kd: float = 3.5


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is a policy's config.yaml."""
    name = file.document("model_name", "observations").get("model_name")
    return file.path.parent / str(name) if name else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Translate the two files as the controller reads them."""
    controller = _controller_for(source.main.parent, options, notes)
    document = without_empty(read_yaml(source.main))
    with TypedFile(source.main).locating_errors():
        config = validate(_ControllerConfig, document)
        notes.unknown({key: value for key, value in document.items() if key not in _ControllerConfig.model_fields})
        joints = options.given_joints() or controller.joints
        if sorted(joints) != sorted(controller.joints):
            raise InputError(f"--joints must put these in order: {listed(controller.joints, 40)}. Correct it.")

        def in_order(key: str) -> list[float]:
            values = getattr(controller, key)
            if len(values) < len(joints):
                raise InputError(f"{key} of the ros2_control file has {len(values)} values. Give it {len(joints)}.")
            if len(values) > len(joints):
                notes.warn(f"{key} has {len(values)} values. The first {len(joints)} are taken, as in the controller.")
            return [values[controller.joints.index(name)] for name in joints]

        is_hip = marked(config.hip_scale_reduction_indices, len(joints), "hip_scale_reduction_indices")
        hip_factors = np.where(is_hip, config.hip_scale_reduction, 1.0)
        ages = (config.observations_history or [])[::-1]  # The controller walks the list backwards.
        terms = [
            config.shaping(ages) | _term(name, config, hip_factors, options, notes) for name in config.observations
        ]
        gains, pose = {"kp": controller.stand_kp, "kd": controller.stand_kd}, in_order("stand_pos")
        if config.default_dof_pos not in ([], pose):
            notes.warn(
                "default_dof_pos differs from stand_pos, which the controller takes in its place.", "default_position"
            )
        config.note_linear_velocity(notes, "the controller feeds its own estimate, or zeros")
        has_lie_pose = len(controller.down_pos) >= len(joints)
        no_rate = Unknown("the ros2_control file has no update_rate. Give --control-dt")
        return {
            "name": source.main.parent.name,
            "control_dt": config.decimation / controller.update_rate if controller.update_rate else no_rate,
            "joint_names": joints,
            "default_position": pose,
            "kp": config.rl_kp,
            "kd": config.rl_kd,
            "observation": terms,
            "history": {"layout": "frame_major", "fill": "zeros"},
            "action": {
                "scale": (hip_factors * each(config.action_scale, len(joints), "action_scale")).tolist(),
                "clip": config.action_clip(len(joints)),
            },
            "limits": {"torque": config.torque_limits or None},
            "stand": {"position": pose, **gains},
            "lie": {"position": in_order("down_pos"), **gains} if has_lie_pose else None,
        }


def _term(
    name: str, config: _ControllerConfig, hip_factors: Any, options: ImportOptions, notes: Notes
) -> dict[str, Any]:
    if name not in TERMS:
        return options.users_term(name, TERMS)
    if name == "commands":
        # The controller ignores commands_scale, although a policy may have been trained with it.
        scale = [config.scale_of("lin_vel")] * 2 + [config.scale_of("ang_vel")]
        scales = {"file": each(config.commands_scale or scale, 3, "commands_scale"), "controller": scale}
        chosen = options.answers.choose("command_scale", "the command's scale", scales, usual=False, minor=True)
        return {"term": "command", "scale": chosen}
    if name == "actions" and (hip_factors != 1).any():
        key = f"observation.{config.observations.index(name)}.scale"
        notes.assume(f"The last action has the hip factor, as in the controller; --set {key}=1 is as in HIMLoco.", key)
        return config.term(name) | {"scale": hip_factors.tolist()}
    return config.term(name)


def _controller_for(folder: Path, options: ImportOptions, notes: Notes) -> _Controller:
    """The joint order belongs to a policy, but is stored for a robot, and differently in each of its files."""
    paths = sorted(folder.parent.glob("*.yaml"), key=lambda path: (path.name != "robot_control.yaml", path))
    files = {path.name: found for path in paths if (found := _controller_in(path))}
    if not files:
        raise InputError(f"{folder.parent} has no file with settings for {_CONTROLLER}. Copy robot_control.yaml there.")
    fitting = {name: each for name, each in files.items() if each.model_folder == folder.name}
    if given := options.given_joints():
        fitting = {name: each for name, each in (fitting or files).items() if each.joints == given} or fitting
    orders = {name: each.joints for name, each in (fitting or files).items()}
    order = (
        orders[next(iter(orders))]
        if given
        else options.answers.choose("joints", "the joints' order", orders, usual=False)
    )
    name, controller = next((name, each) for name, each in (fitting or files).items() if each.joints == order)
    if len(fitting) != 1:
        notes.assume(f"The joints and the default pose are those of {name}; model_folder does not single it out.")
    if built_in := sorted({"stand_pos", "down_pos", "stand_kp", "stand_kd"} - controller.model_fields_set):
        notes.assume(f"{name} leaves {', '.join(built_in)} at the controller's built-in values.")
    return controller


def _controller_in(path: Path) -> _Controller | None:
    document = Candidate(path).document(_CONTROLLER)
    with error_context(path):
        sections = {key: value.get("ros__parameters") for key, value in document.items() if isinstance(value, dict)}
        own, manager = sections.get(_CONTROLLER), sections.get("controller_manager")
        if not isinstance(own, dict):
            return None
        rate = manager.get("update_rate") if isinstance(manager, dict) else None
        return validate(_Controller, {"update_rate": rate} | own)
