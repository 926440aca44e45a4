"""A deployment's settings, found by what they mean, under whichever name and in whichever section."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from thrust_rl_ros.contract.spec import as_list
from thrust_rl_ros.importers.options import Unknown
from thrust_rl_ros.importers.source import NETWORK_SUFFIXES
from thrust_rl_ros.utils.errors import InputError, wrong_value
from thrust_rl_ros.utils.yaml_io import MAX_DEPTH

_OF = "(?:rl_|joint_|dof_|motor_|policy_|legs?_)?"
_SCALES = r"(?:obs_?scales?|observation_scales?|normali[sz]ation)\."


def _scale(word: str) -> tuple[str, ...]:
    return f"(?:obs_scales?_)?(?:{word})_scales?", f"(?:obs_)?scales?_(?:{word})", f"{_SCALES}(?:{word})"


# For each fact, the patterns that the end of its key may match, the most telling first.
FACTS: dict[str, tuple[str, ...]] = {
    "kp": (f"{_OF}(?:kps?|stiffness(?:es)?|p_gains?|kp_gains?)",),
    "kd": (f"{_OF}(?:kds?|dampings?|d_gains?|kd_gains?)",),
    "pose": (
        f"default_{_OF}(?:angles?|pos|pose|positions?|qpos|q)",
        f"(?:init|nominal)_{_OF}(?:state|angles?|pos|positions?)",
    ),
    "torque": ("(?:user_)?(?:torque|tau|effort)_limits?", "max_torques?"),
    "armature": (r"asset\.armature", f"{_OF}armatures?"),
    "action_scale": ("actions?_scales?(?:_pos)?", "(?:pos_action|act)_scale"),
    "hip_factor": ("hip_(?:scale_)?reduction",),
    "action_clip": ("clip_actions?", "actions?_clip", "action_limit"),
    "lowest_action": ("(?:clip_actions?|action_limit)_(?:lower|min)",),
    "highest_action": ("(?:clip_actions?|action_limit)_(?:upper|max)",),
    "control_type": ("control_type",),
    "period": ("policy_dt", "step_dt", "control_dt", "ctrl_dt", "control_period"),
    "rate": ("(?:policy|rl|inference)_(?:rate|freq|frequency|hz)",),
    "decimation": ("(?:control_)?decimation",),
    "substep": ("(?:simulation|sim|physics)_dt", "dt", "time_?step"),
    "loop_rate": (r"(?:loop|control|update)_(?:rate|freq\w*|hz)",),
    "frame_size": (r"num_(?:single|one_step)_obs\w*", "(?:single_obs|frame)_(?:dim|size)", "num_obs_per_step"),
    "inputs": ("num_obs(?:ervations)?", "obs(?:ervations?)?_(?:size|dim)"),
    "frames": (r"(?:obs_|observation_|num_)?hist(?:ory)?(?:_len|_length|_steps|_size)?", "frame_stack"),
    "terms": ("obs_config", "obs(?:ervations?)?(?:_names|_terms|_list|_order)?"),
    "clip": ("clip_obs(?:ervations?)?", "obs(?:ervations?)?_clip"),
    "linear_velocity": _scale("(?:base_)?lin_vel"),
    "angular_velocity": _scale("(?:base_)?ang_vel|gyro|omega"),
    "projected_gravity": _scale("(?:projected_)?gravity"),
    "euler_angles": _scale("quat|euler|rpy"),
    "joint_position": _scale("(?:dof|joint)_pos"),
    "joint_velocity": _scale("(?:dof|joint)_vel"),
    "command": _scale("cmds?|commands?"),
    "gait_period": (r"(?:rewards\.)?cycle_time", "(?:gait|phase)_(?:period|cycle)", "period"),
    "gait_rate": ("gait_freq(?:uency)?",),
    "standing_below": ("(?:cmd|command|stand)_threshold",),
    "stops_clock": ("sw_mode",),
    "fastest": ("max_(?:cmd|commands?)",),
    "vx": (r"\w*ranges?\.lin_vel_x",),
    "vy": (r"\w*ranges?\.lin_vel_y",),
    "yaw_rate": (r"\w*ranges?\.ang_vel_(?:z|yaw)",),
    "model": ("(?:xml|mjcf|scene)_(?:path|file)",),
    "motor_numbers": (r"(?:leg_)?joint2motor\w*", "joint_(?:ids_map|mapping)", "action_indices"),
    "held_numbers": ("arm_waist_joint2motor_idx",),
    "held_pose": ("arm_waist_target",),
    "held_kp": ("arm_waist_kps",),
    "held_kd": ("arm_waist_kds",),
    "imu": ("imu_type",),
}
_BY_JOINT = ("kp", "kd", "pose", "torque", "armature", "action_scale")
# Sections about training, or about other states of the robot. Only a pattern that names one looks inside.
_OTHER_SECTIONS = re.compile(
    r"(?:^|\.)(?:rewards?|noise|domain_rand\w*|terrain|physx|viewer|camera|algorithm|runner|asset|safety|curriculum|"
    r"prepare|stand\w*|passive|joy\w*|gamepad|keyboard|log\w*|experiment_config)\."
)
_WITHOUT_EFFECT = re.compile(
    r"(?:^|[._])(?:ip|port|addr|topic|path|duration|comment|urdf|privileged|critic|height_measurements|(?:c|short)_frame_stack|"
    r"cmd_init|init_cmd|sim\.gravity|msg_type|weak_motor|heading|num_(?:actions?|joints|dofs?|envs|commands)|"
    r"(?:actions?|commands?)_(?:size|dim))(?:$|[._])"
)
_OF_SIZES = re.compile(r"(?=.*(obs|hist|frame|stack))(?=.*(num|len|size|dim|steps|count))")
_NUMBER, _NUMBERS, _BY_NAME = (
    TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)) for kind in (float, list[float], dict[str, float])
)


class FlatSettings:
    """The settings by their dotted keys. Those of another policy in the same file are left out."""

    def __init__(self, document: Mapping[Any, Any], network_key: str = "", passed_over: Sequence[str] = ()) -> None:
        """`passed_over` are patterns for whole keys."""
        self.entries = dict(_flattened(document, ()))
        self._home, self._used = network_key.split(".")[:-1], set(self.networks())
        others = [self._branch(key) for key in self.networks() if network_key and self._branch(key) != key + "."]
        unwanted = re.compile("|".join(passed_over) or "(?!)")
        self.entries = {
            key: value
            for key, value in self.entries.items()
            if not (key.startswith(tuple(others)) or unwanted.fullmatch(key))
        }

    def networks(self) -> dict[str, str]:
        """Return the names of networks' files, by their keys."""
        texts = {key: value for key, value in self.entries.items() if isinstance(value, str)}
        return {key: text for key, text in texts.items() if text.lower().endswith(NETWORK_SUFFIXES)}

    def has(self, fact: str) -> bool:
        """Return whether any key states a fact."""
        return any(_matches(pattern, key) for pattern in FACTS[fact] for key in self.entries)

    def fall_back_on(self, usual: Mapping[str, Any]) -> None:
        """Add these settings, but for the facts that are stated already."""
        own = [key for key in self.entries if not _is_elsewhere(key)]
        stated = [patterns for patterns in FACTS.values() if any(_matches("|".join(patterns), key) for key in own)]
        for key, value in usual.items():
            if not any(_matches("|".join(patterns), key) for patterns in stated):
                self.entries.setdefault(key, value)

    def key_of(self, fact: str) -> str | None:
        """Return the key that states a fact: of several, the nearest to the network's."""
        found = [
            [key for key in self.entries if _matches(pattern, key) and ("\\." in pattern or not _is_elsewhere(key))]
            for pattern in FACTS[fact]
        ]
        self._used.update(key for keys in found for key in keys)
        if not (keys := sorted(next(filter(None, found), []), key=self._distance)):
            return None
        for other in keys[1:]:
            if self._distance(other) == self._distance(keys[0]) and self.entries[other] != self.entries[keys[0]]:
                raise InputError(
                    f"{keys[0]} and {other} differ, and seem to mean the same. Give --ignore for one.", other
                )
        return keys[0]

    def get(self, fact: str) -> Any:
        """Return a fact as it is written, or None."""
        value = self.entries.get(key := self.key_of(fact) or "")
        if isinstance(value, Unknown):
            raise wrong_value(key, value.reason)
        return value

    def number(self, fact: str) -> float | None:
        """Return a fact that is one number."""
        number: float | None = self._checked(fact, _NUMBER, self.get(fact), "one number")
        return number

    def numbers(self, fact: str) -> Any:
        """Return a list of numbers or, of a fact about joints, maybe a mapping from their names."""
        value = self.get(fact)
        if isinstance(value, dict):
            return self._checked(fact, _BY_NAME, value, "a number for each joint")
        return self._checked(fact, _NUMBERS, None if value is None else as_list(value), "numbers") or None

    def lists(self, pattern: str, kind: type) -> dict[str, list[Any]]:
        """Return the unread lists of different names, or of different whole numbers, whose keys have a match."""
        found = {
            key: value
            for key, value in self._unread().items()
            if re.search(pattern, key.lower().rpartition(".")[2])
            and isinstance(value, list)
            and all(type(item) is kind for item in value)
            and 1 < len(value) == len(set(value))
        }
        return dict(sorted(found.items(), key=lambda item: self._distance(item[0])))

    def use(self, *keys: str) -> None:
        """Count these as read."""
        self._used.update(keys)

    def use_sizes(self, *sizes: int) -> None:
        """Count as read the settings about the observation that only repeat one of these sizes."""
        self.use(*(key for key, value in self.entries.items() if _OF_SIZES.search(key.lower()) and value in sizes))

    def unknown(self) -> dict[str, Any]:
        """Return what has not been read, and is not known to be without effect."""
        for fact in FACTS:
            self._used.update(key for key in self.entries if any(_matches(pattern, key) for pattern in FACTS[fact]))
        return {key: value for key, value in self._unread().items() if not _WITHOUT_EFFECT.search(key.lower())}

    def _unread(self) -> dict[str, Any]:
        return {key: value for key, value in self.entries.items() if key not in self._used and not _is_elsewhere(key)}

    def _checked(self, fact: str, kind: TypeAdapter[Any], value: Any, words: str) -> Any:
        try:
            return None if value is None else kind.validate_python(value)
        except ValidationError:
            raise wrong_value(self.key_of(fact) or fact, f"must be {words}, not {value!r:.60}. Correct it.") from None

    def _shared(self, key: str) -> int:
        parts = zip(key.split(".")[:-1], self._home, strict=False)
        return next(
            (place for place, (own, home) in enumerate(parts) if own != home), min(key.count("."), len(self._home))
        )

    def _distance(self, key: str) -> tuple[int, int]:
        return -self._shared(key), key.count(".")

    def _branch(self, key: str) -> str:
        """Return the outermost section that holds this key, and not the network's."""
        return ".".join(key.split(".")[: self._shared(key) + 1]) + "."


def _matches(pattern: str, key: str) -> bool:
    return bool(re.search(rf"(?:^|\.)(?:{pattern})$", key.lower()))


def _is_elsewhere(key: str) -> bool:
    return bool(_OTHER_SECTIONS.search(key.lower()))


def _flattened(section: Mapping[Any, Any], above: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if len(above) > MAX_DEPTH:
        raise InputError(f"it is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    for name, value in section.items():
        key = ".".join((*above, str(name)))
        if isinstance(value, dict) and not _is_one_value(key, value):
            yield from _flattened(value, (*above, str(name)))
        elif value is not None:
            yield key, value


def _is_one_value(key: str, mapping: dict[Any, Any]) -> bool:
    is_by_joint = any(_matches(pattern, key) for fact in _BY_JOINT for pattern in FACTS[fact])
    return key == "obs_config" or (is_by_joint and not any(isinstance(part, (dict, list)) for part in mapping.values()))
