"""The contract: all that must be known to run a network on a robot. docs/formats.md explains each field."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    field_validator,
    model_validator,
)

from thrust_rl_ros.utils.errors import InputError, did_you_mean, wrong_value
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import Section, fits_a_topic, require_unique


def as_list(value: Any) -> Any:
    """Let a single value stand for a list of one."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return value if isinstance(value, (list, tuple)) else [value]


def _as_ranges(value: Any) -> Any:
    pairs = [as_list(pair) for pair in as_list(value)]
    if all(len(pair) == 1 for pair in pairs):
        pairs = [[pair[0] for pair in pairs]]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("give [low, high], or a list of such pairs.")
    # JSON has no infinity.
    return [(None if low == -math.inf else low, None if high == math.inf else high) for low, high in pairs]


def ordered(pair: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    """Refuse a range that is backwards."""
    low, high = pair
    if low is not None and high is not None and low > high:
        raise ValueError(f"[{low}, {high}] is backwards. Put the lower bound first.")
    return pair


def _all_ordered(pairs: list[tuple[float | None, float | None]]) -> list[tuple[float | None, float | None]]:
    return [ordered(pair) for pair in pairs]


def _read_only(values: list[float]) -> Array:
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array


Name = Annotated[str, Field(min_length=1, max_length=256)]
Numbers = Annotated[list[float], BeforeValidator(as_list)]
Amounts = Annotated[list[Annotated[float, Field(ge=0)]], BeforeValidator(as_list)]
Ranges = Annotated[list[tuple[float | None, float | None]], BeforeValidator(_as_ranges), AfterValidator(_all_ordered)]
JointArray = Annotated[
    Array,
    GetPydanticSchema(lambda _, handler: handler(Numbers)),
    AfterValidator(_read_only),
    PlainSerializer(lambda array: array.tolist()),
]


def each(values: Sequence[Any] | Array, count: int, what: str) -> list[Any]:
    """Return one value for each of `count` things."""
    if len(values) not in (1, count):
        raise wrong_value(what, f"has {len(values)} values. Give {count}, or one for all.")
    return list(values) * (count if len(values) == 1 else 1)


def bounds(ranges: Ranges | None, count: int, what: str) -> tuple[Array, Array]:
    """Return the lower and upper bounds of `count` things, infinite where there is none."""
    pairs = each(ranges or [(None, None)], count, what)
    return (
        np.array([-math.inf if low is None else low for low, _ in pairs]),
        np.array([math.inf if high is None else high for _, high in pairs]),
    )


VERSION = 2  # Version 1 has no `command`, `armature`, `action.low_pass` or `delay` of a term.
MAX_JOINTS = 512
MAX_HISTORY = 1000
MAX_DELAY = 100
MAX_CLIP_FRAMES = 30_000
MAX_COMMAND_VALUES = 32

Layout = Literal["frame_major", "term_major"]
Fill = Literal["first_frame", "zeros"]
Mode = Literal["position", "relative_position", "incremental_position", "velocity", "effort"]
Age = Annotated[int, Field(ge=0, lt=MAX_HISTORY)]


class TermSpec(Section):
    """One part of the observation."""

    term: Name
    name: Name | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    scale: Numbers = Field(default=[1.0])
    clip: Ranges | None = None
    order: Literal["clip_then_scale", "scale_then_clip"] = "clip_then_scale"
    history_length: int = Field(default=1, ge=1, le=MAX_HISTORY)
    ages: list[Age] | None = Field(default=None, min_length=1, max_length=MAX_HISTORY)
    delay: int = Field(default=0, ge=0, le=MAX_DELAY)
    input: Name | None = None

    @property
    def label(self) -> str:
        """What messages call this term."""
        return self.name or self.term

    @property
    def own_params(self) -> dict[str, Any]:
        """The params without `indices`, which every built-in term takes."""
        return {key: value for key, value in self.params.items() if key != "indices"}

    @field_validator("params")
    @classmethod
    def _as_stored(cls, params: dict[str, Any]) -> Any:
        try:
            return json.loads(json.dumps(params, allow_nan=False))
        except (TypeError, ValueError, RecursionError):
            raise ValueError("use only finite numbers, text, lists and mappings.") from None

    @model_validator(mode="after")
    def _check(self) -> "TermSpec":
        if self.ages is not None and self.history_length != 1:
            raise ValueError("give either history_length or ages, not both.")
        return self


class HistorySpec(Section):
    """How frames are stacked into the network's input."""

    layout: Layout = "term_major"
    order: Literal["oldest_first", "newest_first"] = "oldest_first"
    fill: Fill = "first_frame"

    def ages_of(self, term: TermSpec) -> list[int]:
        """Return the frame ages of a term in the order written; 0 is the newest."""
        newest_first = list(range(term.history_length))
        return term.ages or (newest_first if self.order == "newest_first" else newest_first[::-1])


class ActionSpec(Section):
    """How the network's output becomes targets. Lists follow `joints`."""

    joints: list[Name] | None = None
    mode: Annotated[list[Mode], BeforeValidator(as_list)] = Field(default=["position"])
    clip: Ranges | None = None
    scale: Numbers = Field(default=[1.0])
    offset: Numbers | None = None
    target_clip: Ranges | None = None
    low_pass: Amounts | None = None
    table: list[Numbers] | None = Field(default=None, min_length=2)


class RecurrentState(Section):
    """A network output that becomes an input of the next step. It starts at zero."""

    input: Name
    output: Name


class NetworkSpec(Section):
    """Which of the network's tensors are which. Names may be left out where only one is possible."""

    action_output: Name | None = None
    recurrent: list[RecurrentState] = Field(default_factory=list)


class Limits(Section):
    """What the robot and the policy can bear. None means unknown."""

    position: Ranges | None = None
    velocity: Amounts | None = None
    torque: Amounts | None = None
    target_rate: Amounts | None = None
    action: float | None = Field(default=None, gt=0)
    tilt: float | None = Field(default=None, gt=0)


class Pose(Section):
    """Joint positions, and the gains that hold them."""

    position: Numbers
    kp: Amounts
    kd: Amounts


class Statistics(Section):
    """The frames seen in training, after scale and clip: one value for each column."""

    samples: int = Field(ge=1)
    mean: Numbers
    std: Amounts
    low: Numbers
    high: Numbers


class Motion(Section):
    """A clip to follow, with a row for each control step. The anchor is one body, in the clip's own world."""

    joint_position: list[list[float]] = Field(min_length=1, max_length=MAX_CLIP_FRAMES)
    joint_velocity: list[list[float]]
    anchor_position: list[tuple[float, float, float]]
    anchor_orientation: list[tuple[float, float, float, float]]

    @property
    def frames(self) -> int:
        """The clip's length in control steps. After it, the last row repeats."""
        return len(self.joint_position)

    @model_validator(mode="after")
    def _check(self) -> "Motion":
        for name, rows in self:
            if len(rows) != self.frames:
                raise ValueError(f"{name} has {len(rows)} rows. Give {self.frames}, as joint_position has.")
        if not all(map(any, self.anchor_orientation)):
            raise ValueError("a row of anchor_orientation is all zeros. Give unit quaternions as x, y, z, w.")
        return self


class CommandSection(Section):
    """What the operator asks of the policy. `rest` asks for nothing, and `body` is the part that reaches a goal."""

    kind: Literal["velocity", "pose", "height", "values"] = "velocity"
    names: list[Name] | None = Field(default=None, min_length=1, max_length=MAX_COMMAND_VALUES)
    rest: Numbers | None = None
    body: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> "CommandSection":
        if (self.kind == "values") != (self.names is not None):
            raise InputError("the kind `values` needs `names`, and no other kind takes them.", "names")
        if self.body and self.kind != "pose":
            raise wrong_value("body", "is only for the kind `pose`. Remove it.")
        if self.kind in ("pose", "height") and self.rest is None:
            raise InputError(f"a {self.kind} needs `rest`. Give a usual one of its training.", "rest")
        require_unique(self.names or (), "names")
        for index, name in enumerate(self.names or ()):
            if not fits_a_topic(name):
                raise InputError(f"'{name}' cannot name a topic. Use letters, digits and single _.", f"names.{index}")
        return self


class Origin(Section):
    """Where the policy came from, and which facts were assumed and not read."""

    framework: str = ""
    assumptions: list[str] = Field(default_factory=list)


class PolicySpec(Section):
    """A policy's contract. Every per-joint list follows `joint_names`."""

    name: Name = "policy"
    control_dt: float = Field(ge=1e-4, le=10)
    joint_names: list[Name] = Field(max_length=MAX_JOINTS)
    default_position: JointArray
    kp: JointArray
    kd: JointArray
    observation: list[TermSpec] = Field(min_length=1, max_length=256)
    history: HistorySpec = HistorySpec()
    command: CommandSection = CommandSection()
    command_limits: Ranges | None = None
    action: ActionSpec = ActionSpec()
    network: NetworkSpec = NetworkSpec()
    limits: Limits = Limits()
    stand: Pose | None = None
    lie: Pose | None = None
    damping_kd: Amounts | None = None
    armature: Amounts | None = None
    statistics: Statistics | None = None
    motion: Motion | None = None
    origin: Origin = Origin()

    @property
    def action_joints(self) -> list[str]:
        """The joints that the network drives, in the order of its output. The rest hold their default position."""
        return self.joint_names if self.action.joints is None else self.action.joints

    @property
    def default_pose(self) -> Pose:
        """The default position, with the policy's own gains."""
        return Pose(position=self.default_position.tolist(), kp=self.kp.tolist(), kd=self.kd.tolist())

    @property
    def action_modes(self) -> dict[str, Mode]:
        """The mode of each of those joints, in the same order."""
        driven = self.action_joints
        return dict(zip(driven, each(self.action.mode, len(driven), "action.mode"), strict=True))

    def joint_indices(self, names: list[str], key: str = "") -> list[int]:
        """Return where each named joint stands in the per-joint lists. `key` is that of `names`, for an error."""
        for index, name in enumerate(names):
            if name not in self.joint_names:
                problem = f"joint '{name}' is not in joint_names. {did_you_mean(str(name), self.joint_names)}"
                raise InputError(problem, f"{key}.{index}" if key else ())
        return [self.joint_names.index(name) for name in names]

    @model_validator(mode="before")
    @classmethod
    def _spread_over_joints(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if "joint_names" in data:
            names = data["joint_names"]
            if isinstance(names, (str, set, frozenset)) or not isinstance(names, Iterable):
                raise wrong_value("joint_names", "must be a list, in the order of the other lists.")
            data = data | {"joint_names": list(names)}
        count = len(data.get("joint_names", []))
        keys = ("default_position", "kp", "kd")
        absent: dict[str, Any] = {} if count else {key: [] for key in ("joint_names", *keys)}
        return absent | data | {key: each(as_list(data[key]), count, key) for key in keys if key in data}

    @model_validator(mode="after")
    def _check(self) -> "PolicySpec":
        require_unique(self.joint_names, "joint_names")
        require_unique(self.action_joints, "action.joints")
        labels = {f"observation.{index}": term.label for index, term in enumerate(self.observation)}
        require_unique(labels.values(), "observation, where `name` tells two terms apart", list(labels))
        self.joint_indices(self.action_joints, "action.joints")
        if (self.kp < 0).any() or (self.kd < 0).any():
            raise InputError("kp and kd must not be negative.", "kp" if (self.kp < 0).any() else "kd")
        per_joint: dict[str, Any] = {"damping_kd": self.damping_kd, "armature": self.armature}
        for title, part in (("limits", self.limits), ("stand", self.stand), ("lie", self.lie)):
            per_joint |= {f"{title}.{key}": values for key, values in part or ()}
        for what, values in per_joint.items():
            if isinstance(values, list):
                each(values, len(self.joint_names), what)
        clip = self.motion.joint_position + self.motion.joint_velocity if self.motion else []
        if any(len(row) != len(self.joint_names) for row in clip):
            raise ValueError(f"motion: give each row of the joints {len(self.joint_names)} values, as joint_names has.")
        return self
