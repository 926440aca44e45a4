"""What the programs of some makers know, and their files do not say. layouts.yaml has it as data."""

from functools import cache
from importlib.resources import files
from typing import Any, Literal

from pydantic import Field

from thrust_rl_ros.utils.validation import Strict, validate
from thrust_rl_ros.utils.yaml_io import parse_yaml


class KnownProgram(Strict):
    """One program. It is known by `keys` that its settings all have, by a `joint`, or by a path in its `checkout`.

    Attributes:
        network: With `checkout`, the end of the network's path.
        settings: What its files lack, as they would write it.
        passed_over: Patterns for its keys that do not concern the policy.
        held: The sections with the pose and the gains of the joints that the network does not drive.
        driven: Which end of the robot's joints the network drives.
        observation: Its terms. The scales, clips and history that they lack come from the settings.
        contract: Further keys of the contract.
    """

    keys: list[str] = Field(default_factory=list)
    joint: str = ""
    checkout: str = ""
    network: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    passed_over: list[str] = Field(default_factory=list)
    held: list[str] = Field(default_factory=list)
    driven: Literal["first", "last"] | None = None
    observation: list[Any] = Field(default_factory=list)
    contract: dict[str, Any] = Field(default_factory=dict)
    note: str = ""


class _Data(Strict):
    orders: dict[str, list[str]]
    layouts: dict[str, KnownProgram]


@cache
def _data() -> _Data:
    return validate(_Data, parse_yaml(files(__package__).joinpath("layouts.yaml").read_bytes()))


def layouts() -> dict[str, KnownProgram]:
    """Return the known programs by name."""
    return _data().layouts


def orders() -> dict[str, list[str]]:
    """Return the usual orders of terms by name, the likeliest first. A term that ends in ? may be absent."""
    return _data().orders
