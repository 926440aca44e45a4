"""unitree_rl_gym: a TorchScript file, with a config for MuJoCo, one for the real robot, or both."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from thrust_rl_ros.contract.spec import Numbers, each
from thrust_rl_ros.importers.frameworks.legged_gym import Indices, without_empty
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles, first_file
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import TypedFile, read_yaml

NAME = "unitree_rl_gym"
_ROOT = "{LEGGED_GYM_ROOT_DIR}/"
_GAIT_PERIOD = 0.8
_LINEAR_SCALE = 2.0
_WITHOUT_EFFECT = {
    "simulation_duration",
    "cmd_init",
    "msg_type",
    "lowcmd_topic",
    "lowstate_topic",
    "weak_motor",
    "num_actions",
}
_IN_BOTH = (
    "kps",
    "kds",
    "default_angles",
    "ang_vel_scale",
    "dof_pos_scale",
    "dof_vel_scale",
    "cmd_scale",
    "action_scale",
)


class _DeployConfig(BaseModel):
    policy_path: str
    xml_path: str = ""
    simulation_dt: float = 0.0
    control_decimation: int = 0
    control_dt: float = 0.0
    kps: Numbers
    kds: Numbers
    default_angles: list[float] = Field(min_length=1)
    lin_vel_scale: float | None = None
    ang_vel_scale: float
    dof_pos_scale: float
    dof_vel_scale: float
    cmd_scale: Numbers
    action_scale: Numbers
    num_obs: int
    leg_joint2motor_idx: Indices = []
    arm_waist_joint2motor_idx: Indices = []
    arm_waist_kps: list[float] = []
    arm_waist_kds: list[float] = []
    arm_waist_target: list[float] = []
    imu_type: Literal["pelvis", "torso"] = "pelvis"
    max_cmd: tuple[float, float, float] | None = None


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is one of the two configs."""
    path = file.document("policy_path", "default_angles").get("policy_path")
    return _locate(str(path), file.path) if path else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Take the real robot's config if the robot has all its motors, and else the one that was found."""
    configs = _configs(source, notes)
    real = next((path for path, config in configs.items() if config.leg_joint2motor_idx), None)
    legs = _legs_in_the_model(configs)
    motors = options.actuators()
    # A model of the legs alone is in motor order only if the legs are all that the robot has.
    only_legs = real and not (configs[real].arm_waist_joint2motor_idx or legs)
    is_whole = bool(real and motors and (only_legs or len(motors) > len(configs[real].default_angles)))
    path = real if real and is_whole else source.main
    config, count = configs[path], len(configs[path].default_angles)
    with TypedFile(path).locating_errors():
        rows = [config.default_angles, each(config.kps, count, "kps"), each(config.kds, count, "kds")]
        if is_whole:
            joints = _whole_robot(config, legs, rows, options, notes)
        elif legs and not options.joints and (not motors or {options.renaming(leg) for leg in legs} <= set(motors)):
            joints = legs
        else:
            joints = options.names_for(count, notes)
        if real and not is_whole:
            _note_what_is_left_out(configs[real], notes)
        if real and configs[real].imu_type == "torso" and not configs[real].arm_waist_joint2motor_idx:
            raise InputError("imu_type is torso, but no waist is known. Put it first in arm_waist_joint2motor_idx.")
        others = [other for other in configs.values() if other is not config]
        if differing := [key for key in _IN_BOTH if any(getattr(each, key) != getattr(config, key) for each in others)]:
            notes.warn(f"The two configs differ in {', '.join(differing)}. That of {path} is taken.")
        period = config.control_dt or config.simulation_dt * config.control_decimation
        limits = configs[real].max_cmd if real else None
        waist = joints[count:][:1] if is_whole and config.imu_type == "torso" else []
        return dict(zip(("default_position", "kp", "kd"), rows, strict=True)) | {
            "name": path.stem,
            "control_dt": period or Unknown("it has neither control_dt nor simulation_dt. Give --control-dt"),
            "joint_names": joints,
            "observation": _observation(config, joints[:count], waist, notes),
            "command_limits": limits and [(-abs(most), abs(most)) for most in limits],
            "action": {"joints": joints[:count], "scale": config.action_scale},
        }


def _locate(text: str, config: Path) -> Path:
    relative = Path(text.removeprefix(_ROOT))
    places = [*(folder / relative for folder in config.parents[:6]), config.with_name(relative.name or "policy.pt")]
    return first_file(places) or config.parents[min(3, len(config.parents) - 1)] / relative


def _configs(source: SourceFiles, notes: Notes) -> dict[Path, _DeployConfig]:
    """Return the config that was found, and the one of the other kind for the same network."""
    main, configs = source.main, dict[Path, _DeployConfig]()
    nearby = sorted([*main.parent.parent.parent.glob("deploy_*/configs/*.y*ml"), *main.parent.glob("*.y*ml")])
    for path in (main, *sorted(nearby, key=lambda path: (path.name != main.name, len(path.name)))):
        is_real = "leg_joint2motor_idx" in Candidate(path).document("leg_joint2motor_idx")
        is_new = is_real not in [bool(config.leg_joint2motor_idx) for config in configs.values()]
        if is_new and (path == main or claim(Candidate(path)) == source.network):
            document = without_empty(read_yaml(path))
            notes.ignore(document.keys() - _DeployConfig.model_fields - _WITHOUT_EFFECT)
            with TypedFile(path).locating_errors():
                configs[path] = validate(_DeployConfig, document)
    return configs


def _legs_in_the_model(configs: dict[Path, _DeployConfig]) -> list[str] | None:
    for path, config in configs.items():
        if config.xml_path and (model := _locate(config.xml_path, path)).is_file():
            from thrust_rl_ros.importers.robot_model import actuated_joints, parse_model

            names = actuated_joints(parse_model(model))
            return names if len(names) == len(config.default_angles) else None
    return None


def _whole_robot(
    config: _DeployConfig, legs: list[str] | None, rows: list[list[float]], options: ImportOptions, notes: Notes
) -> list[str]:
    """Return the legs' names and then the held joints', whose values are added to `rows`."""
    count, held = len(rows[0]), config.arm_waist_joint2motor_idx
    if len(config.leg_joint2motor_idx) != count:
        raise InputError(f"leg_joint2motor_idx must have {count} motors, as default_angles has. Correct it.")
    joints = options.motors_at(config.leg_joint2motor_idx + held, notes, "Unitree's motor order")
    legs = [options.renaming(name) for name in legs or ()]
    if not options.joints and set(legs) <= set(options.actuators() or ()) and legs not in ([], joints[:count]):
        raise InputError("the robot's actuators are not in Unitree's motor order. Give that order with --joints.")
    for place, key in enumerate(("arm_waist_target", "arm_waist_kps", "arm_waist_kds")):
        rows[place] = rows[place] + each(getattr(config, key), len(held), key)
    return joints


def _note_what_is_left_out(real: _DeployConfig, notes: Notes) -> None:
    if real.arm_waist_joint2motor_idx:
        notes.warn(
            f"Only the legs are commanded. The real robot also holds {len(real.arm_waist_joint2motor_idx)} arm and "
            f"waist joints{', and has its IMU in the torso' * (real.imu_type == 'torso')}: for it, import again with "
            "all its motors in --robot or --joints."
        )


def _observation(config: _DeployConfig, legs: list[str], waist: list[str], notes: Notes) -> list[dict[str, Any]]:
    imu: dict[str, Any] = {"params": {"joint": waist[0]}} if waist else {}
    terms = [
        {"term": "base_" * bool(waist) + "angular_velocity", "scale": config.ang_vel_scale, **imu},
        {"term": "base_" * bool(waist) + "projected_gravity", **imu},
        {"term": "command", "scale": config.cmd_scale},
        {"term": "joint_position", "params": {"joints": legs}, "scale": config.dof_pos_scale},
        {"term": "joint_velocity", "params": {"joints": legs}, "scale": config.dof_vel_scale},
        {"term": "last_action"},
    ]
    if waist:
        notes.assume(f"The IMU is in the torso, which {waist[0]} turns about z.")
    left = config.num_obs - 9 - 3 * len(legs)
    if left == 2:
        terms.append({"term": "gait_phase", "params": {"period": _GAIT_PERIOD, "first_step": 1}})
        key = "observation.6.params.period"
        notes.assume(
            f"The gait's period is {_GAIT_PERIOD} s, which no file states; else give --set {key}=SECONDS.", key
        )
    elif left == 3:
        terms.insert(0, {"term": "linear_velocity", "scale": config.lin_vel_scale or _LINEAR_SCALE})
        notes.assume(f"The linear velocity is scaled by {terms[0]['scale']:g}.", "observation.0.scale")
    elif left:
        raise InputError(f"no known terms add up to num_obs {config.num_obs}. Describe the policy with --contract.")
    notes.assume(f"The terms, which no file states, are {', '.join(term['term'] for term in terms)}.", "observation")
    return terms
