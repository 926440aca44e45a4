"""MuJoCo Playground: a bare ONNX file. All else is in its programs, which the presets describe, and its models."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles, first_file
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context

NAME = "mujoco_playground"
_PERIOD, _GAIT_FREQUENCY = 0.02, 1.5
_SCENE = "scene_mjx_feetonly_flat_terrain.xml"
_IMU, _JOINTS = ("angular_velocity", "projected_gravity"), ("joint_position", "joint_velocity", "last_action")
_FACTS = {
    "joint_names": "the joints",
    "default_position": "the default pose (keyframe {})",
    "kp": "kp",
    "kd": "kd (which includes the joints' passive damping)",
}


@dataclass(frozen=True)
class _Preset:
    """A task. `table` has each joint's default position, kp and kd, for where the task's model is not at hand."""

    robot: str
    joints: int
    keyframe: str = "home"
    terms: tuple[str, ...] = ("linear_velocity", *_IMU, "command", *_JOINTS, "gait_phase")
    scale: float = 0.5
    mode: str = "position"
    fastest: tuple[float, float, float] | None = None
    stops_clock: bool = False
    unseen_joints: int = 0
    tilt: float | None = None
    table: dict[str, tuple[float, float, float]] = field(default_factory=dict)

    @property
    def inputs(self) -> int:
        return sum(self.joints if term in _JOINTS else 4 if term == "gait_phase" else 3 for term in self.terms)


def _g1_limb(side: str, parts: str, pose: list[float], kp: list[float], kd: list[float]) -> dict[str, Any]:
    return {f"{side}_{part}_joint": row for part, *row in zip(parts.split(), pose, kp, kd, strict=True)}


_LEG = ("hip_pitch hip_roll hip_yaw knee ankle_pitch ankle_roll", [-0.312, 0, 0, 0.669, -0.363, 0])
_LEG_GAINS = ([75.0] * 4 + [20, 2], [2.0] * 4 + [1, 0.2])
_ARM = "shoulder_pitch shoulder_roll shoulder_yaw elbow wrist_roll wrist_pitch wrist_yaw"
_ARM_GAINS = ([75.0] * 4 + [2] * 3, [2.0] * 4 + [0.2] * 3)
_G1 = (
    _g1_limb("left", *_LEG, *_LEG_GAINS)
    | _g1_limb("right", *_LEG, *_LEG_GAINS)
    | _g1_limb("waist", "yaw roll pitch", [0, 0, 0.073], [75] * 3, [2] * 3)
    | _g1_limb("left", _ARM, [0.2, 0.2, 0, 0.6, 0, 0, 0], *_ARM_GAINS)
    | _g1_limb("right", _ARM, [0.2, -0.2, 0, 0.6, 0, 0, 0], *_ARM_GAINS)
)
_GO1 = {
    f"{leg}_{part}_joint": (position, 35.0, 0.5)
    for leg in ("FR", "FL", "RR", "RL")
    for part, position in (("hip", 0.1 if leg[1] == "R" else -0.1), ("thigh", 0.9), ("calf", -1.8))
}
_GO1_STATE = ("linear_velocity", *_IMU, *_JOINTS)
PRESETS = {
    "playground_g1": _Preset("g1", 29, "knees_bent", fastest=(1, 0.5, 1), table=_G1),
    "playground_go1": _Preset("go1", 12, terms=(*_GO1_STATE, "command"), fastest=(1.5, 0.8, 1.2), table=_GO1),
    "playground_t1": _Preset("t1", 23, scale=1, fastest=(1, 0.8, 1), stops_clock=True, unseen_joints=2),
    "playground_berkeley_humanoid": _Preset("berkeley_humanoid", 12, fastest=(1, 1, 1)),
    "playground_apollo": _Preset("apollo", 32, "knees_bent", fastest=(1.5, 0.8, 1.5), stops_clock=True),
    "playground_go1_getup": _Preset(
        "go1", 12, terms=_GO1_STATE[1:], mode="relative_position", tilt=math.pi, table=_GO1
    ),
    "playground_go1_handstand": _Preset(
        "go1", 12, "home", _GO1_STATE, 0.3, "incremental_position", tilt=2.2, table=_GO1
    ),
}


def claim(file: Candidate) -> Path | None:
    """Return the file, if it is a network with the output of Playground's exporter."""
    return file.path if [value.name for value in file.network.graph.output] == ["continuous_actions"] else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Take a preset, and the gains and the pose from the task's model if that is at hand."""
    name = (options.preset or "").lower() or _preset_that_fits(source, notes)
    if name not in PRESETS:
        raise InputError(f"unknown --preset '{name}'. {did_you_mean(name, PRESETS)}")
    preset = PRESETS[name]
    terms: list[dict[str, Any]] = [{"term": term} for term in preset.terms]
    notes.assume(f"The terms are {', '.join(preset.terms)}, none of them scaled.", "observation")
    for place, term in enumerate(terms):
        if term["term"] == "gait_phase":
            term |= two_leg_clock(place, notes, preset.stops_clock)
        elif term["term"] in _JOINTS[:2] and preset.unseen_joints:
            # Training shows every joint, and the play script hides the head's.
            sights = {"seen": [1.0], "zeroed": [float(joint >= preset.unseen_joints) for joint in range(preset.joints)]}
            term["scale"] = options.answers.choose("head", "the head's joints", sights, minor=True)
    notes.assume(f"The control period is {_PERIOD} s; give --control-dt if not.", "control_dt")
    notes.assume(f"The action's mode is {preset.mode}, and its scale {preset.scale:g}.", "action.scale")
    notes.assume("The last action is that of the step before, as in Playground's play scripts.")
    notes.assume("Targets are bounded by torque, where Playground's servos clamp them to the joint's range.")
    if preset.fastest:
        notes.assume(f"The command stays within {list(preset.fastest)}, as in training.", "command_limits")
    if preset.tilt:
        notes.assume(f"The tilt limit is {math.degrees(preset.tilt):.0f} degrees.", "limits.tilt")
    notes.advice_on_misfit = f"This is not the task of {name}: give another --preset, or describe it with --contract."
    return _joints(source, name, options, notes) | {
        "name": source.main.stem,
        "control_dt": _PERIOD,
        "observation": terms,
        "command_limits": preset.fastest and [(-most, most) for most in preset.fastest],
        "action": {"mode": preset.mode, "scale": preset.scale},
        "limits": {"tilt": preset.tilt},
    }


def two_leg_clock(place: int, notes: Notes, stops: bool = False) -> dict[str, Any]:
    """Return Playground's phase term. One that `stops` has both legs at half a turn while there is no command."""
    key = f"observation.{place}.params.period"
    notes.assume(f"The two legs' clock runs at {_GAIT_FREQUENCY} Hz; else give --set {key}=SECONDS.", key)
    params = {"period": 1 / _GAIT_FREQUENCY, "offsets": [0, 0.5], "layout": "cos_sin"}
    standing = {"standing_below": 0.01, "standing_value": [-1, -1, 0, 0]} if stops else {}
    return {"term": "gait_phase", "params": params | standing}


def _preset_that_fits(source: SourceFiles, notes: Notes) -> str:
    shape = source.shape
    # The sizes of the tasks without a command are also those of common walking tasks.
    for name, preset in PRESETS.items():
        if preset.fastest and (preset.inputs, preset.joints) == shape:
            notes.assume(f"The task is that of the preset {name}, which has {shape[0]} inputs and {shape[1]} outputs.")
            return name
    raise InputError(
        f"{source.main}: no walking task of Playground has {shape[0]} inputs and {shape[1]} outputs. "
        f"Give --preset with one of {', '.join(PRESETS)}, or describe the policy with --contract."
    )


def _joints(source: SourceFiles, name: str, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    preset = PRESETS[name]
    facts: dict[str, Any] = {}
    if preset.table:
        facts = dict(zip(_FACTS, map(list, (preset.table, *zip(*preset.table.values(), strict=True))), strict=True))
    places = ("_src/locomotion", "mujoco_playground/_src/locomotion")
    scene = first_file(
        up / place / preset.robot / "xmls" / _SCENE for up in source.main.parents[:6] for place in places
    )
    origins = dict.fromkeys(facts, f"the preset {name}")
    if scene or options.robot:
        from thrust_rl_ros.importers.robot_model import parse_model, servo_facts

        model = servo_facts(parse_model(scene) if scene else options.robot and options.robot.spec, preset.keyframe)
        if len(model["joint_names"]) == preset.joints and (scene or not facts):
            facts |= model
            origins |= dict.fromkeys(model, scene.name if scene else "the robot's model")
    names, motors = facts.get("joint_names"), options.actuators()
    is_named = scene or preset.table
    if (
        options.joints
        or not (names and is_named)
        or (motors and not {*names, *map(options.renaming, names)} & set(motors))
    ):
        with error_context(source.main):
            facts["joint_names"] = options.names_for(preset.joints, notes)
        origins.pop("joint_names", None)
    for origin in dict.fromkeys(origins.values()):
        taken = [_FACTS[key].format(preset.keyframe) for key in _FACTS if origins.get(key) == origin]
        notes.assume(f"These come from {origin}: {', '.join(taken)}.")
    advice = f"only Playground's model has it, in {preset.robot}/xmls. Import from a checkout of Playground, or give"
    return {key: Unknown(f"{key}: {advice} --set {key}=[...]") for key in _FACTS} | facts
