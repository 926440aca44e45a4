"""Observation terms that are computed: the base class, the built-in ones, and those of other packages."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.contract.values import Name, Numbers, each
from thrust_rl_ros.validation import Section, validate


@dataclass(frozen=True)
class Signal:
    """An array that a term brings along: `RobotState.extra[name]` in Python, a topic in the policy node.

    `decode` turns a message of `message_type`, such as "sensor_msgs/msg/Range", into `size` numbers.
    `timeout` is how many seconds a message stays fresh; None takes the node's `sensor_timeout`.
    """

    size: int
    topic: str | None = None
    message_type: str = "std_msgs/msg/Float32MultiArray"
    decode: Callable[[Any], ArrayLike] = lambda message: message.data
    timeout: float | None = None


class Term:
    """An observation term. It is built as `YourTerm(spec, **params)` and must then have a `size`.

    Register a subclass under the entry point group "thrust_rl_ros.terms"; see docs/import.md.
    """

    size: int
    needs: Sequence[str] = ()
    signals: Mapping[str, Signal] = MappingProxyType({})
    memory_size: int = 0

    def __init__(self, spec: PolicySpec) -> None:
        """Take the contract, and the term's `params` as keyword arguments."""

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        """Return `size` values for each of N robots.

        `inputs` holds read-only arrays with N rows: "step" (the count since reset), "last_action", what `needs`
        lists ("command", or RobotState fields), and the term's own `signals`. Keep all state in `memory`, an
        N x `memory_size` array that is zero after a reset; changes are dropped if the step fails.
        """
        raise NotImplementedError


class JointParams(Section):
    """The joints that a term reads, if not all."""

    joints: list[Name] | None = None


class GaitPhaseParams(Section):
    """The settings of the clock, which a task's gait rewards follow too."""

    period: float = Field(gt=0)
    offsets: Numbers = Field(default=[0.0], min_length=1)
    layout: Literal["sin_cos", "cos_sin"] = "sin_cos"
    first_step: int = Field(default=0, ge=0, le=1000)
    standing_below: float = Field(default=0.0, ge=0)
    standing_value: Numbers = Field(default=[0.0])


class GaitPhase(Term):
    """A clock: the sines of every leg's phase and then the cosines, or the other way round."""

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        clock = validate(GaitPhaseParams, params)
        self.size = 2 * len(clock.offsets)
        self._per_step = math.tau * spec.control_dt / clock.period
        # A cosine is a sine a quarter turn ahead.
        ahead = (0.0, 0.25) if clock.layout == "sin_cos" else (0.25, 0.0)
        self._start = math.tau * np.add.outer(ahead, clock.offsets).ravel() + clock.first_step * self._per_step
        self._standing_below = clock.standing_below
        self.needs = ["command"] if clock.standing_below else []
        self._standing_value = np.array(each(clock.standing_value, self.size, "standing_value"))

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        waves = np.sin(inputs["step"] * self._per_step + self._start)
        if self._standing_below:
            waves[np.linalg.norm(inputs["command"], axis=1) < self._standing_below] = self._standing_value
        return waves


class _StepCountParams(Section):
    first_step: int = Field(default=0, ge=0, le=2**24)


class StepCount(Term):
    """The number of steps since reset, for networks that index a motion clip."""

    size = 1

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        self._first_step = validate(_StepCountParams, params).first_step

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return inputs["step"] + self._first_step


class _ExtraParams(Section):
    key: Name
    size: int = Field(ge=1)
    topic: Name | None = None


class Extra(Term):
    """An array as it is given: a height scan, or a Gymnasium observation."""

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        extra = validate(_ExtraParams, params)
        self.size = extra.size
        self.signals = {extra.key: Signal(extra.size, extra.topic)}
        self._key = extra.key

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return inputs[self._key]
