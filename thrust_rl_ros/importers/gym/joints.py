"""Which joints the network drives, in which order, and which order the config's lists are in."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.importers.gym.settings import FlatSettings
from thrust_rl_ros.importers.joint_names import unlike_their_twins
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.utils.errors import InputError, listed, wrong_value
from thrust_rl_ros.utils.validation import require_unique

_OF_THE_NETWORK = re.compile("policy|isaac|lab|gym|train|model|action|usd|obs")
_ORDER = "the order of the joints"


class Joints:
    """`driven` are in the network's order. `listed` are all that the lists cover, in that order, the driven first."""

    def __init__(
        self,
        settings: FlatSettings,
        count: int,
        end: str | None,
        own_model: Mapping[str, list[str]],
        options: ImportOptions,
        notes: Notes,
    ) -> None:
        """The network has `count` actions, for one `end` of the joints. `own_model` has the orders of the config's."""
        self._settings, self._options, self._notes = settings, options, notes
        self._count, self._end, self._own_model = count, end, own_model
        lists = [values for fact in ("pose", "kp", "kd") if isinstance(values := settings.numbers(fact), list)]
        self._length = max([count, *map(len, lists)])
        self._part: slice | None = None  # Of the lists, where the robot lacks the joints that are not driven.
        self._in_robot: list[str] = []  # The same joints in the robot's order.
        names = settings.lists("joint|dof|motor", str)
        settings.use(*names)
        names = {key: value for key, value in names.items() if len(value) >= count}
        if names:
            options.match_names(lambda own: set(next(iter(names.values()))) <= set(own), notes)
        numbered = self._numbered(names)
        in_network = numbered or self._unnumbered(names)
        self._in_network = in_network
        self.driven = in_network[self._driven_part(len(in_network))]
        covered = self._in_robot if len(self._in_robot) == self._length else in_network
        self.listed = list(dict.fromkeys([*self.driven, *covered]))

    def values(self, fact: str, names: list[str]) -> list[float] | None:
        """Return a fact for each of these joints, or None if it is not stated."""
        stated, key = self._settings.numbers(fact), self._settings.key_of(fact) or fact
        if stated is None:
            return None
        if isinstance(stated, dict):
            return _by_name(stated, names, key)
        if len(stated) == 1:
            return each(stated, len(names), key)
        if self._part and len(stated) == self._length:
            stated = stated[self._part]
        own = [name for name in self._in_robot if name in self._in_network]
        orders = {"network": self._in_network, "robot": own, "all": self._in_robot, "driven": self.driven}
        readings = {
            title: dict(zip(order, stated, strict=False))
            for title, order in orders.items()
            if len(order) == len(stated)
        }
        if not (readings := {title: values for title, values in readings.items() if values.keys() >= set(names)}):
            raise wrong_value(key, f"has {len(stated)} values. Give {len(names)}, or one for all.")
        # In the wrong order, the two sides of the robot mostly differ.
        fewest = min(len(unlike_their_twins(values)) for values in readings.values())
        likely = {title: values for title, values in readings.items() if len(unlike_their_twins(values)) == fewest}
        if len(likely) > 1 and fact != "torque":
            likely = {"": self._options.answers.choose("lists", "the order of the config's lists", likely)}
        return [next(iter(likely.values()))[name] for name in names]

    def held(self) -> dict[str, tuple[float, ...]]:
        """Return the pose and the gains of the joints that unitree_rl_gym's config for the real robot holds."""
        rows = [
            each(self._settings.numbers(fact) or [], len(self._held), self._settings.key_of(fact) or fact)
            for fact in ("held_pose", "held_kp", "held_kd")
            if self._held
        ]
        return dict(zip(self._held, zip(*rows, strict=True), strict=True))

    def _numbered(self, names: dict[str, list[str]]) -> list[str]:
        """Follow a list of each joint's motor number, unless the robot has only a part of those motors."""
        self._held: list[str] = []
        slots, held = (self._indices(fact) for fact in ("motor_numbers", "held_numbers"))
        motors = self._options.actuators()
        if not slots or (held and len(motors or slots) <= len(slots)):
            return []
        if not self._count <= len(slots) <= self._length:
            raise wrong_value(
                self._settings.key_of("motor_numbers") or "", f"must have {self._count} motors. Correct it."
            )
        stated = next((value for key, value in names.items() if not _is_the_networks(key)), None)
        if stated and not self._options.joints:
            if max(slots + held) >= len(stated):
                raise wrong_value(self._settings.key_of("motor_numbers") or "", f"goes past the {len(stated)} joints.")
            self._in_robot, chosen = stated, [stated[slot] for slot in slots + held]
        else:
            chosen = self._options.motors_at(slots + held, self._notes)
            self._in_robot = self._options.in_motor_order(self._notes)
            legs = [[*map(self._options.renaming, order)] for order in self._own_model.values()]
            is_ours = held and legs and len(legs[0]) == len(slots) and set(legs[0]) <= set(self._in_robot)
            if is_ours and not self._options.joints and chosen[: len(slots)] not in legs:
                raise InputError("its own model has the legs in another order. Give the motors' order with --joints.")
        self._held = chosen[len(slots) :]
        return chosen[: len(slots)]

    def _unnumbered(self, names: dict[str, list[str]]) -> list[str]:
        options, answers = self._options, self._options.answers
        stated = {key: value for key, value in names.items() if _is_the_networks(key)}
        others = [value for key, value in names.items() if key not in stated]
        if options.given_joints() and options.joints:
            self._in_robot = next(iter([*others, *stated.values()]), options.joints)
            if not set(options.joints) <= set(self._in_robot):
                raise InputError(f"--joints must put these in order: {listed(self._in_robot, 40)}. Correct it.")
            return options.joints if names else self._of_the_robot()
        self._in_robot = robot = next(iter([*others, *stated.values()]), None) or self._of_the_robot()
        if stated:
            return answers.choose("network_order", _ORDER, stated, usual=False)
        if maps := self._maps(robot):
            return answers.choose("network_order", _ORDER, maps, usual=False)
        # A program may put the joints in another order than its lists have, without a word in any file.
        known = options.orders_of(robot)
        orders = {title: known[title] for title in ("breadth_first", "depth_first") if title in known}
        return answers.choose("network_order", f"{_ORDER} in the network", {"as_listed": robot} | orders)

    def _maps(self, robot: list[str]) -> dict[str, list[str]]:
        """No name such as mujoco_to_isaac tells which way it is used."""
        orders = {}
        for key, indices in self._settings.lists("idx|ind(ex|ices)|ids|map|order|2|_to_", int).items():
            if sorted(indices) == list(range(len(robot))):
                self._settings.use(key)
                name = key.rpartition(".")[2]
                orders[name] = [robot[index] for index in indices]
                orders[f"inverse_of_{name}"] = [robot[indices.index(index)] for index in range(len(robot))]
        return dict(sorted(orders.items(), key=lambda item: item[0].startswith("inverse_of_")))

    def _of_the_robot(self) -> list[str]:
        """Name the lists' joints after the pose, the config's own model, or the robot."""
        options, pose = self._options, self._settings.numbers("pose")
        motors, own = options.actuators(), next(iter(self._own_model.values()), [])
        if isinstance(pose, dict) and len(pose) >= self._count and not options.joints:
            options.match_names(lambda names: set(pose) <= set(names), self._notes)
            if not (known := options.orders_of(list(pose))):
                raise InputError(
                    "it does not state the joints' order. Give --robot with a model that has them, or --joints."
                )
            # Isaac Gym goes limb by limb, and a script for MuJoCo by the model.
            orders = {"depth_first": known["depth_first"]} | known
            return options.answers.choose("joints", _ORDER, orders, usual=known["depth_first"] == known["model"])
        has_those = not motors or {options.renaming(name) for name in own} <= set(motors)
        if len(own) == self._length and has_those and not options.joints:
            is_plain = self._own_model["model"] == self._own_model["motors"]
            return options.answers.choose("joints", _ORDER, {**self._own_model}, usual=is_plain)
        if motors and len(motors) == self._count < self._length:
            self._part = self._driven_part(self._length)
            self._notes.warn(
                f"Only {self._count} joints are commanded, as the robot has no more. The config also holds "
                f"{self._length - self._count} others: for the real robot, import again with all its motors."
            )
            return options.names_for(self._count, self._notes)
        return options.names_for(self._length, self._notes)

    def _driven_part(self, length: int) -> slice:
        if length < self._count:
            raise InputError(f"the network has {self._count} actions for {length} joints. Check --robot and --joints.")
        ends = {"first": slice(0, self._count), "last": slice(length - self._count, length)}
        if self._end:
            return ends[self._end]
        return self._options.answers.choose("driven", "which joints the network drives", ends, usual=False)

    def _indices(self, fact: str) -> list[int]:
        values, key = self._settings.numbers(fact) or [], self._settings.key_of(fact) or fact
        if any(value < 0 or value % 1 for value in values):
            raise wrong_value(key, "must be motors' numbers, from 0. Correct it.")
        require_unique(values, key)
        return [int(value) for value in values]


def _is_the_networks(key: str) -> bool:
    return bool(_OF_THE_NETWORK.search(key.lower().rpartition(".")[2]))


def _by_name(values: dict[str, Any], names: list[str], key: str) -> list[float]:
    """As in legged_gym, a value is for every joint whose name has its own in it, and the last holds."""
    chosen = {name: value for part, value in values.items() for name in names if part in name or _fits(part, name)}
    if left := [name for name in names if name not in chosen]:
        raise wrong_value(key, f"has no value for {listed(left)}. Add them.")
    return [values.get(name, chosen[name]) for name in names]


def _fits(pattern: str, name: str) -> bool:
    """Of regular expressions, only the .* of Isaac Lab's habit is understood."""
    return fnmatchcase(name, pattern.replace(".*", "*"))
