"""The ONNX metadata that mjlab, BeyondMimic and their deployment programs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from thrust_rl_ros.contract.policy_file import metadata_of
from thrust_rl_ros.importers.comparing import reconcile
from thrust_rl_ros.importers.frameworks.isaac_env import Environment, read_agent
from thrust_rl_ros.importers.frameworks.isaac_terms import history_section
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import first_file
from thrust_rl_ros.utils.errors import InputError, error_context, listed

TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "projected_gravity",
    "joint_pos": "joint_position",
    "joint_vel": "joint_velocity",
    "actions": "last_action",
}
_DEFAULT_CONTROL_DT = 0.02
_SHAPING = {
    "observation_terms_scale": "scale",
    "observation_terms_clip": "clip",
    "observation_terms_history_length": "history_length",
    "observation_history_lengths": "history_length",
}


class Metadata:
    """Lists, written with commas between their entries."""

    def __init__(self, network: onnx.ModelProto) -> None:
        self.entries = metadata_of(network)

    def words(self, key: str) -> list[str]:
        """Return a list that must be there."""
        if not self.entries.get(key):
            raise InputError(f"its metadata lacks '{key}'. Export it again with the framework's own exporter.")
        return [word.strip() for word in self.entries[key].split(",")]

    def names(self, key: str) -> list[str]:
        """Return the names of joints or bodies, without that of the robot in front."""
        return [name.rpartition("/")[2] for name in self.words(key)]

    def numbers(self, key: str) -> list[float]:
        """Return a list of numbers."""
        return _floats(self.words(key), key)

    def contract(
        self, path: Path, meaning: Callable[[str], dict[str, Any]], options: ImportOptions, notes: Notes
    ) -> dict[str, Any]:
        """Translate all but the names of the terms, which is left to `meaning`."""
        joints, kp, kd = self.names("joint_names"), self.numbers("joint_stiffness"), self.numbers("joint_damping")
        driven = _driven_joints(joints, len(kp), len(kd), options)
        notes.assume("Term names mean what they do in the framework's own task: joint_pos is relative to the default.")
        terms = self._shaped([meaning(name) for name in self.words("observation_names")], notes)
        key = "observation_terms_flatten_history_dim"
        flags = self.words(key) if key in self.entries else []
        with_history = [flag for flag, term in zip(flags, terms, strict=False) if term.get("history_length", 1) != 1]
        for term in (term for term in terms if term["term"] == "last_action"):
            term["params"] = {"clipped": True}  # A trainer clips before the environment sees the action.
        return {
            "name": path.stem,
            "joint_names": joints,
            "default_position": self.numbers("default_joint_pos"),
            "kp": [kp[driven.index(name)] if name in driven else 0.0 for name in joints],
            "kd": [kd[driven.index(name)] if name in driven else 0.0 for name in joints],
            "observation": terms,
            "history": history_section({flag.lower() not in ("false", "0", "0.000") for flag in with_history}),
            "action": {"joints": driven, "scale": self.numbers("action_scale")},
        }

    def facts(self) -> dict[str, Any]:
        """Return as much of a contract as it states, to compare another file with."""
        joints = self.names("joint_names")
        keys = {
            "default_position": "default_joint_pos",
            "kp": "joint_stiffness",
            "kd": "joint_damping",
            "scale": "action_scale",
        }
        stated = {fact: self.numbers(key) for fact, key in keys.items() if self.entries.get(key)}
        facts: dict[str, Any] = {fact: values for fact, values in stated.items() if len(values) in (1, len(joints))}
        facts |= {"joint_names": joints, "action": {"joints": joints, "scale": facts.pop("scale", None)}}
        if {"kp", "kd"} <= facts.keys() and len(facts["kp"]) == len(facts["kd"]) == len(joints) and void_gains(facts):
            del facts["kp"], facts["kd"]
        # Older exporters do not record the terms' scales and history, which then cannot be compared.
        if "observation_terms_scale" in self.entries and TERMS.keys() | {"command"} >= {
            *self.words("observation_names")
        }:
            facts["observation"] = self._shaped(
                [{"term": TERMS.get(name, name)} for name in self.words("observation_names")], Notes()
            )
            for term in (term for term in facts["observation"] if term["term"] == "last_action"):
                term["params"] = {"clipped": True}
        return facts

    def _shaped(self, terms: list[dict[str, Any]], notes: Notes) -> list[dict[str, Any]]:
        recorded = {key: field for key, field in _SHAPING.items() if key in self.entries}
        if absent := [field for field in dict.fromkeys(_SHAPING.values()) if field not in recorded.values()]:
            notes.assume(f"Observations have no {' or '.join(absent)}; this exporter does not record that.")
        for key, field in recorded.items():
            entries = self.words(key)
            if len(entries) != len(terms):
                raise InputError(
                    f"metadata '{key}' has {len(entries)} entries for {len(terms)} terms. Export it again."
                )
            for term, entry in zip(terms, entries, strict=True):
                values = _floats(entry.split(";"), key)
                term[field] = (values[0] or 1) if field == "history_length" else values
        return terms


def add_training(
    contract: dict[str, Any], network: Path, options: ImportOptions, notes: Notes, compares_terms: bool = True
) -> None:
    """Complete a contract from metadata with the params/ of its run, and refuse gains that are no gains."""
    joints = contract["joint_names"]
    settings = first_file(folder / "params" / "env.yaml" for folder in network.parents[:2])
    agent = read_agent(settings and settings.with_name("agent.yaml"))
    if agent is None:
        notes.assume("Actions are not clipped; the metadata does not record clip_actions.", "action.clip")
    else:
        agent.apply(contract, notes)
    if settings:
        environment = Environment(settings, notes, agent)
        facts = environment.facts(joints, options, compares_terms)
        # For all but position servos, the exporter writes MuJoCo's own numbers in place of the gains.
        contract |= {key: facts[key] for key in ("kp", "kd", "armature") if isinstance(facts.get(key), list)}
        for term, trained in zip(contract["observation"], facts.get("observation", ()), strict=False):
            term |= {"params": trained["params"]} if term["term"] == trained["term"] == "gait_phase" else {}
        reconcile(contract, "metadata", facts, settings.name, options, notes)
        with error_context(settings):
            limits = environment.settings(joints) if facts.get("kp") else {}
        contract |= limits | ({"control_dt": facts["control_dt"]} if isinstance(facts["control_dt"], float) else {})
    if void := void_gains(contract):
        reason = (
            f"the gains of {listed(void)} are those that mjlab writes for a PD, ideal or DC motor, whatever it was "
            "given. Put the run's params/ beside it, or give --set kp=... --set kd=..."
        )
        contract |= dict.fromkeys(("kp", "kd"), Unknown(reason))


def void_gains(contract: dict[str, Any]) -> list[str]:
    """Return the joints whose gains in the metadata are only MuJoCo's defaults."""
    gains = zip(contract["joint_names"], contract["kp"], contract["kd"], strict=True)
    return [name for name, kp, kd in gains if kp == 1 and kd in (0, 1)]


def default_period(notes: Notes) -> float:
    """Return the control period, which the metadata lacks."""
    notes.assume(
        f"The control period is the default of {_DEFAULT_CONTROL_DT} s; give --control-dt if not.", "control_dt"
    )
    return _DEFAULT_CONTROL_DT


def _driven_joints(joints: list[str], stiffnesses: int, dampings: int, options: ImportOptions) -> list[str]:
    """Gains are listed for the actuated joints only."""
    driven = joints
    if stiffnesses != len(joints):
        robot = options.robot
        motors = options.given_joints() or (robot.joint_names[: robot.actuated] if robot else [])
        driven = [name for name in joints if {name, options.renaming(name)} & set(motors)]
    if not len(driven) == stiffnesses == dampings:
        raise InputError(
            f"it has {len(joints)} joints, but {stiffnesses} stiffnesses and {dampings} dampings. "
            "If some joints are passive, give --robot with a model that has actuators on the others."
        )
    return driven


def _floats(words: list[str], key: str) -> list[float]:
    try:
        return [float(word) for word in words]
    except ValueError as error:
        raise InputError(f"metadata '{key}' must hold numbers ({error}). Export it again.") from None
