"""legged_gym, unitree_rl_gym and their forks: a network with settings in YAML, JSON, Python or its own metadata."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.importers.draft import NothingFitsError
from thrust_rl_ros.importers.gym.joints import Joints
from thrust_rl_ros.importers.gym.layouts import KnownProgram, layouts
from thrust_rl_ros.importers.gym.locating import is_no_policy, locate, locate_network, networks_in
from thrust_rl_ros.importers.gym.observation import Observer
from thrust_rl_ros.importers.gym.python_config import config_of_run, read_configs
from thrust_rl_ros.importers.gym.settings import FlatSettings
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles, read_document
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, wrong_value
from thrust_rl_ros.utils.yaml_io import TypedFile

NAME = "legged_gym"
_GAINS = rb"(?i)kp|stiffness|p_gain"
_CONTROL_PERIODS = {"0.02": 0.02, "0.01": 0.01}
_SHORTEST_PERIOD = 0.008  # Less is the step of the physics.
_OF_UNITREE = {"kps", "default_angles", "cmd_scale", "dof_vel_scale"}
_IN_BOTH = ("kp", "kd", "pose", "angular_velocity", "joint_position", "joint_velocity", "command", "action_scale")


def claim(file: Candidate) -> Path | list[Path] | None:
    """Return the networks that a config names or, if it names none, those that lie with it."""
    if file.metadata:
        return file.path if _layout_of(FlatSettings(_metadata(file.metadata))) else None
    if not _is_config(file):
        return None
    named = [text for text in FlatSettings(file.document()).networks().values() if not is_no_policy(Path(text).name)]
    return [*dict.fromkeys(locate_network(text, file.path) for text in named)] or networks_in(file.path.parent)


def settings_for(network: Path, nearby: Iterable[Path]) -> Path | None:
    """Return what describes a network that no config names: one above it, its training's, or a preset."""
    above = [path for path in nearby if path.parent in network.parents and _is_config(Candidate(path))]
    unnamed = [path for path in above if not FlatSettings(read_document(path)).networks()]
    return unnamed[0] if len(unnamed) == 1 else config_of_run(network) or (network if _preset_at(network) else None)


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Take what the settings state, what a known layout adds, and ask the rest."""
    path, document = _document(source, options, notes)
    with TypedFile(path).locating_errors():
        name = (
            _preset(source, options) if path == source.network and not document else _layout_of(FlatSettings(document))
        )
        layout = layouts().get(name or "", KnownProgram())
        if name:
            notes.assume(f"What no file states is as in the program of {name}. {layout.note}".strip())
        settings = _settings(path, document, source.network, layout, notes)
        settings.fall_back_on(layout.settings)
        joints = Joints(settings, source.shape[1], layout.driven, _own_model(settings, path), options, notes)
        contract = _joints(settings, joints, _held(document, layout) | joints.held()) | {
            "name": source.network.stem,
            "control_dt": _period(settings, options, notes),
            "command_limits": _command_limits(settings),
            "action": _action(settings, joints) | layout.contract.get("action", {}),
        }
        is_unitrees = document.keys() >= _OF_UNITREE
        observer = Observer(settings, source.shape[0], joints.driven, joints.listed, options, notes)
        observed = observer.contract(layout, is_usual=is_unitrees)
        if observed:
            _through_the_waist(settings, observed["observation"], list(joints.held()), notes)
            notes.unknown(settings.unknown())
    if observed is None:
        known = {key: value for key, value in contract.items() if value and not isinstance(value, Unknown)}
        problem = f"{path}: no usual order of terms fits it and the {source.shape[0]} inputs of {source.network.name}."
        problem += " Check that the two belong together."
        raise NothingFitsError(problem, source.network, source.shape, known)
    others = {key: value for key, value in layout.contract.items() if key != "action" and not contract.get(key)}
    if "encoder" in others:
        others["encoder"] = source.network.with_name(others["encoder"])
    origin = {"framework": name or ("unitree_rl_gym" if is_unitrees else NAME)}
    return contract | others | observed | {"origin": origin}


def _is_config(file: Candidate) -> bool:
    if not file.mentions(_GAINS):
        return False
    settings = FlatSettings(file.document())
    return all(settings.has(fact) for fact in ("kp", "pose", "action_scale"))


def _metadata(entries: dict[str, str]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, text in entries.items():
        with suppress(ValueError, RecursionError):
            document[key] = json.loads(text)
    return document


def _layout_of(settings: FlatSettings) -> str | None:
    names = {name for value in settings.lists("joint|dof", str).values() for name in value}
    for name, layout in layouts().items():
        if layout.keys and settings.entries.keys() >= set(layout.keys) and layout.joint in ("", *names):
            return name
    return None


def _preset_at(network: Path) -> str | None:
    for name, layout in layouts().items():
        depth = len(Path(layout.network).parts)
        if (
            layout.checkout
            and network.match(layout.network)
            and (network.parents[depth - 1] / layout.checkout).exists()
        ):
            return name
    return None


def _preset(source: SourceFiles, options: ImportOptions) -> str:
    presets = [name for name, layout in layouts().items() if layout.checkout]
    name = options.preset.lower() if options.preset else _preset_at(source.network)
    if name not in presets:
        raise InputError(f"unknown --preset '{name}'. {did_you_mean(str(name), [*presets, 'playground_...'])}")
    return name


def _document(source: SourceFiles, options: ImportOptions, notes: Notes) -> tuple[Path, dict[str, Any]]:
    """Return the settings, and the file that most of them are in."""
    main = source.main
    if main == source.network:
        return main, {} if options.preset else _metadata(Candidate(main).metadata)
    if main.suffix == ".py":
        return main, options.answers.choose("config", "which class was trained", read_configs(main), usual=False)
    documents = {path: read_document(path) for path in (main, *_twin(main, source.network))}
    real = next((path for path, document in documents.items() if "leg_joint2motor_idx" in document), None)
    if real is None:
        return main, documents[main]
    legs, held = (documents[real].get(key) or [] for key in ("leg_joint2motor_idx", "arm_waist_joint2motor_idx"))
    motors, other = options.actuators() or (), next((path for path in documents if path != real), real)
    is_whole = not (held and isinstance(legs, list) and len(motors) <= len(legs))
    if not is_whole and isinstance(held, list):
        notes.warn(
            f"Only the legs are commanded. The real robot also holds {len(held)} arm and waist joints"
            f"{', and has its IMU in the torso' * (documents[real].get('imu_type') == 'torso')}: for it, import "
            "again with all its motors in --robot or --joints."
        )
    taken, left = (real, other) if is_whole and motors else (other, real)
    ours, theirs = (FlatSettings(documents[path]) for path in (taken, left))
    with error_context(taken):
        if differing := [str(ours.key_of(fact)) for fact in _IN_BOTH if ours.get(fact) != theirs.get(fact)]:
            notes.warn(f"The two configs differ in {', '.join(differing)}. That of {taken} is taken.")
    document = {key: value for key, value in documents[left].items() if key in ("max_cmd", "xml_path")} | documents[
        taken
    ]
    return taken, document if is_whole else {key: value for key, value in document.items() if key != "imu_type"}


def _twin(main: Path, network: Path) -> list[Path]:
    """unitree_rl_gym has one config for MuJoCo and one for the real robot. Return the other."""
    nearby = sorted([*main.parent.parent.parent.glob("deploy_*/configs/*.y*ml"), *main.parent.glob("*.y*ml")])
    is_real = Candidate(main).mentions(b"leg_joint2motor_idx")
    for file in map(Candidate, sorted(nearby, key=lambda path: (path.name != main.name, len(path.name)))):
        if file.mentions(b"leg_joint2motor_idx") != is_real and claim(file) == [network]:
            return [file.path]
    return []


def _settings(path: Path, document: dict[str, Any], network: Path, layout: KnownProgram, notes: Notes) -> FlatSettings:
    named = {key: text for key, text in FlatSettings(document).networks().items() if not is_no_policy(Path(text).name)}
    own = [key for key, text in named.items() if locate_network(text, path).with_suffix("") == network.with_suffix("")]
    if named and not any(Path(named[key]).stem == network.stem for key in own):
        notes.assume(f"{path.name} describes {network.name} too, although it names {next(iter(named.values()))}.")
    if len(named) > 1 and not own and len({key.rpartition(".")[0] for key in named}) > 1:
        raise InputError(f"it has settings for {len(named)} networks, and not for {network.name}. Give one of those.")
    ignored = [re.escape(key) for key in FlatSettings(document).entries if notes.ignores(key)]
    return FlatSettings(document, next(iter(own or named), ""), [*layout.passed_over, *ignored])


def _own_model(settings: FlatSettings, config: Path) -> dict[str, list[str]]:
    model = locate(str(settings.get("model") or ""), config)
    if model is None or model.suffix != ".xml":
        return {}
    from thrust_rl_ros.importers.robot_model import own_orders, parse_model

    return own_orders(parse_model(model))


def _held(document: dict[str, Any], layout: KnownProgram) -> dict[str, tuple[float, ...]]:
    held: dict[str, tuple[float, ...]] = {}
    for key in layout.held:
        with error_context(key):
            section = FlatSettings(reduce(lambda part, name: part.get(name) or {}, key.split("."), document))
            names = next(iter(section.lists("joint", str).values()), [])
            rows = [each(section.numbers(fact) or [], len(names), fact) for fact in ("pose", "kp", "kd")]
        held |= zip(names, zip(*rows, strict=True), strict=True)
    return held


def _joints(settings: FlatSettings, joints: Joints, held: dict[str, tuple[float, ...]]) -> dict[str, Any]:
    held = {name: row for name, row in held.items() if name not in joints.listed}
    contract: dict[str, Any] = {"joint_names": [*joints.listed, *held]}
    for place, (key, fact) in enumerate((("default_position", "pose"), ("kp", "kp"), ("kd", "kd"))):
        values = joints.values(fact, joints.listed)
        missing = Unknown(f"it states no {key} under a name that is known. Give --set {key}=...")
        contract[key] = missing if values is None else values + [row[place] for row in held.values()]
    if not held:
        contract |= {"limits": {"torque": joints.values("torque", joints.listed)}}
        contract |= {"armature": joints.values("armature", joints.listed)}
    return contract


def _action(settings: FlatSettings, joints: Joints) -> dict[str, Any]:
    if str(kind := settings.get("control_type") or "P").lower() not in ("p", "pd", "position", "joint_position"):
        raise wrong_value(
            settings.key_of("control_type") or "", f"is {kind!r:.40}. Describe the policy with --contract."
        )
    driven, scale = joints.driven, joints.values("action_scale", joints.driven)
    if scale and (factor := settings.number("hip_factor")):
        scale = [value * (1 if place % (len(driven) // 4 or 1) else factor) for place, value in enumerate(scale)]
    most = joints.values("highest_action", driven) or joints.values("action_clip", driven)
    least = joints.values("lowest_action", driven) or (most and [-value for value in most])
    return {
        "joints": driven,
        "scale": scale or Unknown("it states no action_scale. Give --set action.scale=..."),
        "clip": [list(pair) for pair in zip(least, most, strict=True)] if least and most else None,
    }


def _period(settings: FlatSettings, options: ImportOptions, notes: Notes) -> float:
    period, rate, decimation, substep, loop_rate = map(
        settings.number, ("period", "rate", "decimation", "substep", "loop_rate")
    )
    if period and decimation and period < _SHORTEST_PERIOD:
        return period * decimation
    step = substep or (loop_rate and 1 / loop_rate)
    if stated := period or (rate and 1 / rate) or (step and (decimation or step >= _SHORTEST_PERIOD) * step):
        return stated
    chosen = options.answers.choose("control_dt", "the control period in s", _CONTROL_PERIODS, minor=True)
    notes.assume(
        f"No file states the control period. It is taken to be {chosen} s; else give --control-dt.", "control_dt"
    )
    return chosen


def _command_limits(settings: FlatSettings) -> list[list[float]] | None:
    ranges = [settings.numbers(fact) for fact in ("vx", "vy", "yaw_rate")]
    if all(isinstance(pair, list) for pair in ranges):
        return [[min(0, *pair), max(0, *pair)] for pair in ranges]  # The command is zero whenever cmd_vel stops.
    fastest = settings.numbers("fastest")
    return [[-abs(most), abs(most)] for most in fastest] if isinstance(fastest, list) else None


def _through_the_waist(settings: FlatSettings, terms: list[dict[str, Any]], held: list[str], notes: Notes) -> None:
    if (imu := settings.get("imu")) in (None, "pelvis"):
        return
    if imu != "torso":
        raise wrong_value("imu_type", f"is {imu!r:.40}. Give pelvis or torso.")
    if not held:
        raise InputError("imu_type is torso, but no waist is known. Put it first in arm_waist_joint2motor_idx.")
    notes.assume(f"The IMU is in the torso, which {held[0]} turns about z.")
    for term in (term for term in terms if term["term"] in ("angular_velocity", "projected_gravity")):
        term |= {"term": f"base_{term['term']}", "params": {"joint": held[0]}}
