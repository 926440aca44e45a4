"""What every importer takes and gives."""

from dataclasses import dataclass, field
from typing import Any

import onnx

from thrust_rl_ros.errors import InputError, nearest
from thrust_rl_ros.plugins import installed


@dataclass(frozen=True)
class Hints:
    """Facts that the user supplies. `motor_names` is the robot model's actuator order."""

    motor_names: list[str] | None = None
    control_dt: float | None = None


@dataclass
class Imported:
    """A network, its contract as `write_policy` takes it, and the facts that were assumed and not read."""

    network: onnx.ModelProto
    contract: dict[str, Any]
    assumptions: list[str] = field(default_factory=list)


def users_term(name: str, known: list[str]) -> dict[str, Any]:
    """Return the installed term that has a framework's name for it. An unknown term is never skipped."""
    if name not in installed("terms"):
        raise InputError(
            f"unknown observation term '{name}'. {nearest(name, known)} "
            "If it is your own, install a package that provides a term of that name (docs/terms.md)."
        )
    return {"term": name}


def recurrent_states(network: onnx.ModelProto) -> dict[str, Any]:
    """Return the contract's `network` section for the tensor names of rsl_rl's exporters: h_in, h_out, ..."""
    outputs = [value.name for value in network.graph.output]
    pairs = {value.name: value.name.removesuffix("_in") + "_out" for value in network.graph.input}
    return {
        "action_output": "actions" if "actions" in outputs else None,
        "recurrent": [{"input": fed, "output": produced} for fed, produced in pairs.items() if produced in outputs],
    }
