"""What the user adds to a policy's files, and what an importer has to say about them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.importers.joint_names import Renaming
from thrust_rl_ros.importers.questions import Answers
from thrust_rl_ros.utils.errors import InputError, did_you_mean, listed
from thrust_rl_ros.utils.plugins import installed
from thrust_rl_ros.utils.validation import require_unique

if TYPE_CHECKING:
    from thrust_rl_ros.sim.model import RobotModel

# Words in the name of a setting that may change what a network sees, or what becomes of its action.
_MAY_MATTER = re.compile(
    r"scal|clip|offset|bias|filter|lpf|low_?pass|smooth|alpha|delay|(?<!f)lag|hist|stack|idx|ind(ex|ices)|_ids|map|order|"
    r"sign(?!al)|direction|invert|revers|flip|mirror|phase|gait|cycle|clock|obs|action|normal|mean|std|reduction|euler|"
    r"relative|residual|modif|encoder|latent|gravity|quat|control_(type|mode)"
)
_SIGNALS = (*STATE_FIELDS, "command", "step", "last_action", "projected_gravity")


@dataclass(frozen=True)
class Unknown:
    """A placeholder for a missing value.

    It stands in a contract for a fact that no file holds. Unless `--set` replaces it, the import is refused.
    """

    reason: str


class Notes:
    """The facts that were assumed and not read, and those that look wrong. `ignored` are the keys of --ignore."""

    def __init__(self, keys_set: Iterable[str] = (), ignored: Iterable[str] = ()) -> None:
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self.advice_on_misfit = ""
        self.normaliser = ""  # The setting by which training normalised the observation, if it did.
        self._keys_set, self._ignored = set(keys_set), set(ignored)

    def assume(self, text: str, key: str = "") -> None:
        """Note an assumption. One about a `key` of the contract lapses if the user has set that."""
        self._add(self.assumptions, text, key)

    def warn(self, text: str, key: str = "") -> None:
        """Note a doubt, which lapses in the same way."""
        self._add(self.warnings, text, key)

    def unknown(self, settings: Mapping[Any, Any], where: str = "") -> None:
        """Refuse a setting whose meaning is not known and that may matter, and note the others."""
        values = {f"{where}{key}": value for key, value in settings.items() if not _is_neutral(str(key), value)}
        heeded = [key for key in values if not self.ignores(key)]
        if doubtful := [key for key in heeded if _MAY_MATTER.search(key.removeprefix(where).lower())]:
            flags = " ".join(f"--ignore {key:.80}" for key in doubtful[:6])
            raise InputError(
                f"unknown {listed(doubtful)}, which may change what the network sees or does. Look up what the "
                f"program does with it. Then give {flags}, with --set for any effect that it has."
            )
        if values:
            self.assume(f"These are unknown, and taken to have no effect: {listed(sorted(values), 20)}.")

    def ignores(self, key: str) -> bool:
        """Return whether --ignore names this setting, a section above it, or its last part."""
        return any(f".{name}." in f".{key}." for name in self._ignored)

    def _add(self, notes: list[str], text: str, key: str) -> None:
        if key not in self._keys_set and text not in notes:
            notes.append(text)


def _is_neutral(key: str, value: Any) -> bool:
    """Whether it is switched off, zero or a factor of one."""
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    is_factor = re.search("scale|sign|direction|reduction", key.lower())
    return all(part in (None, "", 1 if is_factor else 0) or part is False for part in parts)


@dataclass
class ImportOptions:
    """The facts behind the flags of `import`. It keeps track of those that were read."""

    robot: "RobotModel | None" = None
    joints: list[str] | None = None
    preset: str | None = None
    extra: Mapping[str, int | list[float]] = field(default_factory=dict)
    renaming: Renaming = field(default_factory=Renaming)
    state: tuple[Path, str] | None = None  # Unitree's config.yaml, and the state of it that this policy is.
    answers: Answers = field(default_factory=Answers)
    _used: set[str] = field(default_factory=set)

    def given_joints(self) -> list[str] | None:
        """Return the names of --joints."""
        self._used.add("--joints")
        return self.joints

    def actuators(self) -> list[str] | None:
        """Return the names of --joints, or else the robot's actuated joints. Only the former are in a known order."""
        if self.given_joints() or not self.robot:
            return self.joints
        return self.robot.joint_names[: self.robot.actuated] or None

    def orders_of(self, names: list[str]) -> dict[str, list[str]]:
        """Return these joints in the orders of sim/joint_orders.py, or in none without a robot that has them."""
        if self.robot is None:
            return {}
        from thrust_rl_ros.sim.joint_orders import joint_orders

        own = {name if name in self.robot.joint_names else self.renaming(name): name for name in names}
        orders = joint_orders(self.robot, list(own)) if own.keys() <= set(self.robot.joint_names) else {}
        return {title: [own[name] for name in order] for title, order in orders.items()}

    def match_names(self, fits: Callable[[list[str]], bool], notes: Notes) -> None:
        """Add or drop the ending `_joint`, if only that keeps the robot's names from being those that `fits` wants."""
        if self.robot is None or self.renaming or fits(self.robot.joint_names):
            return
        for rule in ("*=*_joint", "*_joint=*"):
            if fits([*map(Renaming([rule]).undo, self.robot.joint_names)]):
                self.renaming = Renaming([rule])
                notes.assume(f"The robot's names for the joints are those of --rename '{rule}'.")
                return

    def names_for(self, count: int, notes: Notes) -> list[str]:
        """Name the joints of a policy whose files do not. A model may list joints and motors in two orders."""
        motors = self._motors("the network's order")
        if not self.joints:
            motors = self._without_spares(motors, count)
        if len(motors) != count:
            raise self._miscount(count, len(motors))
        if self.joints:
            return motors
        orders = self.orders_of(motors)
        if "motors" not in orders and "unitree" in orders:
            orders = {"motors": orders["unitree"]} | orders
        is_plain = orders.get("motors") == orders["model"] or (self._is_urdf and "unitree" in orders)
        joints = self.answers.choose("joints", "the order of the joints", orders, usual=is_plain)
        notes.assume(f"No file names the joints. They are the robot's {', '.join(joints)}; else give --joints.")
        return joints

    def motors_at(self, slots: list[int], notes: Notes, spare: bool = True) -> list[str]:
        """Name the motors with these numbers. With `spare`, the robot may have further ones."""
        require_unique(slots, "the motor numbers")
        motors = self.in_motor_order(notes)
        if len(motors) == len(slots):
            # Some robots leave motor numbers unused, which their models leave out.
            return [motors[sorted(slots).index(slot)] for slot in slots]
        if spare and len(motors) > max(slots):
            return [motors[slot] for slot in slots]
        raise self._miscount(len(slots), len(motors))

    def in_motor_order(self, notes: Notes) -> list[str]:
        """Return the robot's motors as its maker numbers them. A model of a Unitree robot may have another order."""
        motors = self._motors("the order of the motors' numbers")
        if self.joints:
            return motors
        known = self.orders_of(motors)
        orders: dict[str, list[str]] = {
            title: known[title] for title in ("unitree", "motors", "model") if title in known
        }
        motors = self.answers.choose("motors", "the numbering of the motors", orders, usual=list(orders) != ["model"])
        notes.assume(f"The motors are numbered from {listed(motors, 4)}; else give --joints in their order.")
        return motors

    @property
    def _is_urdf(self) -> bool:
        return bool(self.robot and self.robot.source.is_urdf)

    def _motors(self, order: str) -> list[str]:
        if (motors := self.actuators()) is None:
            raise InputError(f"it names no joints. Give --robot with the robot's model, or --joints in {order}.")
        return motors

    def _without_spares(self, motors: list[str], count: int) -> list[str]:
        """A model may have a motor that is no part of the robot, to fill a gap in the numbers."""
        robot = self.robot
        if robot is None or robot.base is None or len(motors) == count:
            return motors
        return [name for name in motors if robot.model.body_rootid[robot.model.joint(name).bodyid[0]] == robot.base]

    def _miscount(self, joints: int, motors: int) -> InputError:
        has = f"--joints has {motors} names" if self.joints else f"the robot has {motors} actuators"
        return InputError(f"the policy has {joints} joints, but {has}. Check --robot, or name them with --joints.")

    def users_term(self, name: str, known: Iterable[str], params: Any = None) -> dict[str, Any]:
        """Return what the user provides for a term that the framework lacks. An unknown term is never skipped."""
        if name in self.extra:
            self._used.add(f"--extra {name}")
            if isinstance(self.extra[name], list):
                return {"term": "constant", "name": name, "params": {"value": self.extra[name]}}
            # The key must not be that of a built-in signal, and the topic must be a name that ROS takes.
            key, topic = name + "_input" * (name in _SIGNALS), "extra/" + re.sub(r"\W+", "_", name, flags=re.ASCII)
            return {"term": "extra", "name": name, "params": {"key": key, "size": self.extra[name], "topic": topic}}
        if name not in installed("terms"):
            raise InputError(
                f"unknown observation term '{name}'. {did_you_mean(name, known)} To feed it from a topic, give "
                f"--extra {name}=SIZE; to fix it, --extra '{name}=[VALUES]'; to compute it, "
                "install a term of that name (docs/import.md)."
            )
        return {"term": name, "params": params or {}}

    def refuse_unused(self) -> None:
        """A flag that changed nothing must not look as if it had."""
        self.answers.refuse_unused()
        if self.joints and "--joints" not in self._used:
            raise InputError("it names its joints itself. Leave out --joints, or change the names with --rename.")
        if unused := [name for name in self.extra if f"--extra {name}" not in self._used]:
            raise InputError(f"it has no unknown term {listed(unused)}. Leave that out of --extra.")
