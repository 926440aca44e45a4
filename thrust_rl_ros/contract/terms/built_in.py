"""The built-in computed terms: clocks, angles, given arrays, and the base's motion from an IMU beyond the waist."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from thrust_rl_ros.contract.kinematics import Axis, Hinge, apply, matrices
from thrust_rl_ros.contract.spec import Name, Numbers, PolicySpec, each
from thrust_rl_ros.contract.terms.base import Signal, Term
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import Section, validate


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

    counts_steps = True
    mirror_signs = "gait"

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

    def for_one_robot(self, inputs: Mapping[str, memoryview], memory: memoryview, result: Array) -> Callable[[], None]:
        step, command, starts = inputs["step"], inputs.get("command", ()), self._start.tolist()

        def compute() -> None:
            if math.hypot(*command) < self._standing_below:
                result[...] = self._standing_value
            else:
                result[...] = [math.sin(step[0] * self._per_step + start) for start in starts]

        return compute


class _StepCountParams(Section):
    first_step: int = Field(default=0, ge=0, le=2**24)


class StepCount(Term):
    """The number of steps since reset, for networks that index a motion clip."""

    size = 1
    counts_steps = True

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        self._first_step = validate(_StepCountParams, params).first_step

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return inputs["step"] + self._first_step

    def for_one_robot(self, inputs: Mapping[str, memoryview], memory: memoryview, result: Array) -> Callable[[], None]:
        step, count, first_step = inputs["step"], result.data, self._first_step

        def compute() -> None:
            count[0] = step[0] + first_step

        return compute


class EulerAngles(Term):
    """Roll, pitch and yaw: turns about the world's x, y and z axes, in that order."""

    size = 3
    needs = ("orientation",)
    mirror_signs = (-1.0, 1.0, -1.0)

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        if params:
            raise InputError("it takes no params but `indices`. Remove them.")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        x, y, z, w = inputs["orientation"].T
        sine_of_pitch = 2 * (w * y - z * x) / (w * w + x * x + y * y + z * z)
        roll = np.arctan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z)
        yaw = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        return np.stack([roll, np.arcsin(sine_of_pitch.clip(-1.0, 1.0)), yaw], axis=1)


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


class _ThroughTheWaist(Term):
    size = 3

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        waist = validate(Hinge, params)
        [self._joint], self._axis = spec.joint_indices([waist.joint]), Axis(waist.axis)

    def _in_the_base(self, vectors: Array, inputs: Mapping[str, Array]) -> Array:
        return apply(self._axis.turns(inputs["joint_position"][:, self._joint]), vectors)


class BaseAngularVelocity(_ThroughTheWaist):
    """The gyro, without the waist's own turning."""

    needs = ("angular_velocity", "joint_position", "joint_velocity")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        waist = np.outer(inputs["joint_velocity"][:, self._joint], self._axis.direction)
        rate: Array = self._in_the_base(inputs["angular_velocity"], inputs) - waist
        return rate


class BaseProjectedGravity(_ThroughTheWaist):
    """The unit vector that points down."""

    needs = ("orientation", "joint_position")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return self._in_the_base(-matrices(inputs["orientation"])[:, 2], inputs)
