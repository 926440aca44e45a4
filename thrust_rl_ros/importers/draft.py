"""A contract with its gaps marked, for a network that no importer can describe."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from thrust_rl_ros.importers.finalise import GAP
from thrust_rl_ros.importers.options import ImportOptions
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import holds, write_atomically
from thrust_rl_ros.utils.yaml_io import format_yaml

_HEADING = (
    f"# A draft. Replace each {GAP} from the program that trained or deploys the network, and import this file.\n"
    "# docs/import.md has an example, and lists the terms.\n"
)
_USUAL_TERMS = ("angular_velocity", "projected_gravity", "command", "joint_position", "joint_velocity")


class NothingFitsError(InputError):
    """No layout fits a network. `known` is what its files do say, and `shape` its numbers of inputs and actions."""

    def __init__(
        self, message: str, network: Path, shape: tuple[int, int] | None = None, known: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.network, self.shape, self.known = network, shape, known or {}


def write_draft(error: NothingFitsError, options: ImportOptions, output: Path) -> InputError:
    """Write a draft beside the output, and return the error that points to it. No other file is replaced."""
    motors = options.actuators()
    remarks = f"# The network takes {error.shape[0]} values, and gives {error.shape[1]}.\n" if error.shape else ""
    if motors and "joint_names" not in error.known:
        remarks += "".join(f"# {line}\n" for line in format_yaml({"The robot has": motors}).splitlines())
    document = {
        "source": os.path.relpath(error.network.resolve(), output.parent.resolve()),
        **dict.fromkeys(("control_dt", "joint_names", "default_position", "kp", "kd"), GAP),
        "observation": [*({"term": term, "scale": GAP} for term in _USUAL_TERMS), {"term": "last_action"}, GAP],
        "action": {"scale": GAP},
    } | error.known
    data = (_HEADING + remarks + format_yaml(document)).encode()
    names = (output.with_name(f"{output.stem}_contract{f'_{number}' * (number > 1)}.yaml") for number in count(1))
    path = next(path for path in names if not os.path.lexists(path) or holds(path, data))
    write_atomically(path, data)
    return InputError(f"{error} Otherwise fill in the draft {path}, and import that.")
