"""mjlab: an ONNX file with metadata, and maybe the params/ of its run or unitree_bringup's controllers.yaml."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from thrust_rl_ros.importers.frameworks.mjlab_metadata import TERMS, Metadata, add_training, default_period
from thrust_rl_ros.importers.frameworks.playground import PRESETS, two_leg_clock
from thrust_rl_ros.importers.network.ports import input_width
from thrust_rl_ros.importers.options import ImportOptions, Notes, Unknown
from thrust_rl_ros.importers.source import Candidate, SourceFiles
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.validation import validate

NAME = "mjlab"
_TRAINING_TILT = math.radians(70)
_TERMS = TERMS | {"command": "command", "phase": "gait_phase"}
_MODES = {
    "position_absolute": "position",
    "position_delta": "relative_position",
    "position_relative": "incremental_position",
}
_TRICKS = {"position_delta": "playground_go1_getup", "position_relative": "playground_go1_handstand"}


class _Policy(BaseModel):
    update_rate: float | None = Field(default=None, gt=0)
    action_type: Literal["position_absolute", "position_delta", "position_relative"] = "position_absolute"


def claim(file: Candidate) -> Path | None:
    """Return the file, if it is a network with this metadata."""
    return file.path if "observation_names" in file.metadata else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Translate the metadata into a contract."""
    metadata, controller = Metadata(source.model), _controller_of(source.network)

    def meaning(name: str) -> dict[str, Any]:
        commands = metadata.entries.get("command_names") or "twist"
        if name == "command" and name not in options.extra and not any(word in commands for word in ("twist", "vel")):
            raise InputError(f"its command '{commands:.80}' is no velocity. Feed it with --extra command=SIZE.")
        return (
            {"term": _TERMS[name]} if name in _TERMS and name not in options.extra else options.users_term(name, _TERMS)
        )

    with error_context(source.main):
        contract = metadata.contract(source.main, meaning, options, notes)
        _set_clock(contract, input_width(source.model), notes)
    contract |= {"limits": {}}
    add_training(contract, source.network, options, notes)
    tilt, task = _TRAINING_TILT, "at which mjlab's velocity task ends an episode"
    if (
        controller
        and controller.action_type in _TRICKS
        and all(term["term"] != "command" for term in contract["observation"])
    ):
        name = _TRICKS[controller.action_type]
        tilt, task = PRESETS[name].tilt or tilt, f"as in {name}"
    if not contract["limits"].get("tilt"):
        contract["limits"]["tilt"] = tilt
        notes.assume(f"The tilt limit is {math.degrees(tilt):.0f} degrees, {task}.", "limits.tilt")
    if controller is None:
        notes.assume("An action is added to the default pose.", "action.mode")
    contract["action"]["mode"] = _MODES[controller.action_type] if controller else "position"
    if controller and controller.update_rate:
        contract["control_dt"] = 1 / controller.update_rate
    return contract | {"control_dt": contract.get("control_dt") or default_period(notes)}


def _controller_of(network: Path) -> _Policy | None:
    """Return the settings of unitree_bringup's controller that runs this network."""
    path = network.with_name("controllers.yaml")
    for section in Candidate(path).document(network.name).values() if path.is_file() else ():
        parameters = section.get("ros__parameters") if isinstance(section, dict) else None
        policy = parameters.get("policy") if isinstance(parameters, dict) else None
        if parameters and isinstance(policy, dict) and Path(str(policy.get("path"))).name == network.name:
            with error_context(path):
                return validate(_Policy, parameters | policy)
    return None


def _set_clock(contract: dict[str, Any], width: int, notes: Notes) -> None:
    """`phase` is only a label. Its width tells Playground's clock of two legs from a single one."""
    terms, joints = contract["observation"], len(contract["joint_names"])
    place = next((place for place, term in enumerate(terms) if term["term"] == "gait_phase"), None)
    if place is None:
        return
    sizes = {"joint_position": joints, "joint_velocity": joints, "last_action": len(contract["action"]["joints"])}
    sizes["gait_phase"] = 4
    widths = [sizes.get(term["term"], term.get("params", {}).get("size", 3)) for term in terms]
    if sum(size * term.get("history_length", 1) for size, term in zip(widths, terms, strict=True)) == width:
        terms[place] |= two_leg_clock(place, notes)
        return
    key = f"observation.{place}.params"
    notes.assume(
        f"phase is a sine and a cosine that never stop; see docs/import.md for --set {key}.standing_below.", key
    )
    terms[place]["params"] = {
        "period": Unknown(f"the period of 'phase' is not recorded. Give --set {key}.period=SECONDS")
    }
