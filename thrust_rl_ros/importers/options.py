"""What the user adds to a policy's files, and what an importer has to say about them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.importers.joint_names import Renaming
from thrust_rl_ros.unitree.model import models_with
from thrust_rl_ros.utils.errors import InputError, did_you_mean, listed
from thrust_rl_ros.utils.plugins import installed
from thrust_rl_ros.utils.validation import require_unique

if TYPE_CHECKING:
    from thrust_rl_ros.sim.model import RobotModel

_SIGNALS = (*STATE_FIELDS, "command", "step", "last_action", "projected_gravity")


@dataclass(frozen=True)
class Unknown:
    """A placeholder for a missing value.

    It stands in a contract for a fact that no file holds. Unless `--set` replaces it, the import is refused.
    """

    reason: str


class Notes:
    """The facts that were assumed and not read, and those that look wrong."""

    def __init__(self, keys_set: Iterable[str] = ()) -> None:
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self.advice_on_misfit = ""
        self._keys_set = set(keys_set)

    def assume(self, text: str, key: str = "") -> None:
        """Note an assumption. One about a `key` of the contract lapses if the user has set that."""
        self._add(self.assumptions, text, key)

    def warn(self, text: str, key: str = "") -> None:
        """Note a doubt, which lapses in the same way."""
        self._add(self.warnings, text, key)

    def ignore(self, keys: Iterable[object], where: str = "") -> None:
        """Note settings whose meaning is not known."""
        for key in sorted(map(str, keys)):
            self.assume(f"{where}{key} is unknown, and is taken to have no effect.")

    def _add(self, notes: list[str], text: str, key: str) -> None:
        if key not in self._keys_set and text not in notes:
            notes.append(text)


@dataclass
class ImportOptions:
    """The facts behind --robot, --joints, --preset, --extra and --rename. It keeps track of those that were read."""

    robot: "RobotModel | None" = None
    joints: list[str] | None = None
    preset: str | None = None
    extra: Mapping[str, int] = field(default_factory=dict)
    renaming: Renaming = field(default_factory=Renaming)
    state: tuple[Path, str] | None = None  # Unitree's config.yaml, and the state of it that this policy is.
    _used: set[str] = field(default_factory=set)

    def given_joints(self) -> list[str] | None:
        """Return the names of --joints."""
        self._used.add("--joints")
        return self.joints

    def actuators(self) -> list[str] | None:
        """Return the names of --joints, or else the robot's actuated joints in their order.

        A URDF's are in no order, unless it is that of a Unitree robot.
        """
        if self.given_joints() or not self.robot:
            return self.joints
        driven = self.robot.joint_names[: self.robot.actuated]
        if not self.robot.source.is_urdf:
            return driven or None
        orders = {tuple(sorted(driven, key=model.slots().__getitem__)) for model in models_with(driven)}
        return list(orders.pop()) if len(orders) == 1 else None

    def names_for(self, count: int, notes: Notes) -> list[str]:
        """Name the joints of a policy whose files do not."""
        return self.motors_at(list(range(count)), notes, "the network's order", spare=False)

    def motors_at(self, slots: list[int], notes: Notes, order: str = "motor order", spare: bool = True) -> list[str]:
        """Name the motors with these numbers. With `spare`, the robot may have further ones."""
        motors = self.actuators()
        require_unique(slots, "the motor numbers")
        if motors is None:
            raise InputError(
                f"it names no joints. Give --robot with an MJCF model whose actuators are in {order}, or --joints."
            )
        if not self.joints:
            notes.assume(f"Joint names follow the robot model's actuators, taken to be in {order}; else give --joints.")
        if len(motors) == len(slots):
            # Some robots leave motor numbers unused, which their models leave out.
            return [motors[sorted(slots).index(slot)] for slot in slots]
        if spare and len(motors) > max(slots):
            return [motors[slot] for slot in slots]
        has = f"--joints has {len(motors)} names" if self.joints else f"the robot has {len(motors)} actuators"
        raise InputError(f"the policy has {len(slots)} joints, but {has}. Check --robot, or name them with --joints.")

    def users_term(self, name: str, known: Iterable[str], params: Any = None) -> dict[str, Any]:
        """Return what the user provides for a term that the framework lacks. An unknown term is never skipped."""
        if name in self.extra:
            self._used.add(f"--extra {name}")
            # The key must not be that of a built-in signal, and the topic must be a name that ROS takes.
            key, topic = name + "_input" * (name in _SIGNALS), "extra/" + re.sub(r"\W+", "_", name, flags=re.ASCII)
            return {"term": "extra", "name": name, "params": {"key": key, "size": self.extra[name], "topic": topic}}
        if name not in installed("terms"):
            raise InputError(
                f"unknown observation term '{name}'. {did_you_mean(name, known)} To feed it from a topic, give "
                f"--extra {name}=SIZE; to compute it, install a term of that name (docs/import.md)."
            )
        return {"term": name, "params": params or {}}

    def refuse_unused(self) -> None:
        """A flag that changed nothing must not look as if it had."""
        if self.joints and "--joints" not in self._used:
            raise InputError("it names its joints itself. Leave out --joints, or change the names with --rename.")
        if unused := [name for name in self.extra if f"--extra {name}" not in self._used]:
            raise InputError(f"it has no unknown term {listed(unused)}. Leave that out of --extra.")
