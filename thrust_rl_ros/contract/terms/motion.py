"""The terms of a policy that follows the contract's motion clip. At a reset, the clip is moved to meet the robot."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from math import atan2, cos, sin
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.kinematics import Axis, Body, Chain, apply, headings, matrices
from thrust_rl_ros.contract.spec import Motion, PolicySpec
from thrust_rl_ros.contract.terms.base import Term
from thrust_rl_ros.contract.terms.built_in import JointParams
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.rotation import multiply
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

_UP = Axis((0.0, 0.0, 1.0))


class MotionJoints(Term):
    """The clip's joint positions, and then its joint velocities."""

    counts_steps = True

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        clip, joints = _clip_of(spec), spec.joint_indices(validate(JointParams, params).joints or spec.joint_names)
        self._rows = np.hstack([np.take(rows, joints, axis=1) for rows in (clip.joint_position, clip.joint_velocity)])
        self.size = self._rows.shape[1]

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        return _now(self._rows, inputs)

    def for_one_robot(self, inputs: Mapping[str, memoryview], memory: memoryview, result: Array) -> Callable[[], None]:
        step, values, rows, last = inputs["step"], result.data, [row.data for row in self._rows], len(self._rows) - 1

        def compute() -> None:
            values[:] = rows[min(int(step[0]), last)]

        return compute


class _AnchorTerm(Term):
    """Its memory starts with the yaw that turns the clip to the robot's first heading."""

    counts_steps = True

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        self._clip = clip = _clip_of(spec)
        self._body = validate(Body, params)
        self._chain = Chain(self._body, spec.joint_indices)
        self._rotations = matrices(np.array(clip.anchor_orientation))
        self._first_heading = headings(self._rotations[:1])

    def _clip_to_anchor(self, anchor: Array, inputs: Mapping[str, Array], memory: Array) -> Array:
        if not inputs["step"].all():
            np.copyto(memory[:, 0], headings(anchor) - self._first_heading, where=inputs["step"][:, 0] == 0)
        rotation: Array = anchor.transpose(0, 2, 1) @ _UP.turns(memory[:, 0])
        return rotation


class AnchorOrientation(_AnchorTerm):
    """The rotation of the clip's anchor as the robot's anchor sees it: two columns, read row by row."""

    size = 6
    memory_size = 1
    needs = ("orientation", "joint_position")

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        anchor = self._chain.rotation(matrices(inputs["orientation"]), inputs["joint_position"])
        seen: Array = self._clip_to_anchor(anchor, inputs, memory) @ _now(self._rotations, inputs)
        return seen[:, :, :2]

    def for_one_robot(self, inputs: Mapping[str, memoryview], memory: memoryview, result: Array) -> Callable[[], None]:
        step, imu, angles = inputs["step"], inputs["orientation"], inputs["joint_position"]
        hinges = [(joint, *hinge.axis) for joint, hinge in zip(self._chain.joints, self._body.chain, strict=True)]
        mounting = None if self._body.orientation == (0, 0, 0, 1) else self._body.orientation
        clip, last, first_heading = self._clip.anchor_orientation, self._clip.frames - 1, float(self._first_heading[0])
        write = partial(struct.Struct("6d").pack_into, result.data.cast("B"), 0)

        def compute() -> None:
            anchor: Any = imu
            for joint, x, y, z in hinges:
                half = angles[joint] / 2
                sine = sin(half)
                anchor = multiply(anchor, (sine * x, sine * y, sine * z, cos(half)))
            x, y, z, w = multiply(anchor, mounting) if mounting else anchor
            if not step[0]:
                heading: Any = atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
                memory[0] = heading - first_heading
            sine, cosine = sin(memory[0] / 2), cos(memory[0] / 2)
            # The anchor's inverse, times the turn about z.
            back = (-x * cosine - y * sine, x * sine - y * cosine, w * sine - z * cosine, w * cosine + z * sine)
            x, y, z, w = multiply(back, clip[min(int(step[0]), last)])
            twice = 2 / (x * x + y * y + z * z + w * w)
            write(
                1 - twice * (y * y + z * z),
                twice * (x * y - z * w),
                twice * (x * y + z * w),
                1 - twice * (x * x + z * z),
                twice * (x * z - y * w),
                twice * (y * z + x * w),
            )

        return compute


class AnchorPosition(_AnchorTerm):
    """The way from the robot's anchor to the clip's. The robot's place is the sum of its linear velocity."""

    size = 3
    memory_size = 7
    needs = ("orientation", "joint_position", "linear_velocity")

    def __init__(self, spec: PolicySpec, **params: Any) -> None:
        super().__init__(spec, **params)
        places = np.array(_clip_of(spec).anchor_position)
        self._ways, self._half_period = places - places[0], spec.control_dt / 2

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        imu = matrices(inputs["orientation"])
        anchor, offset = self._chain.pose(imu, inputs["joint_position"])
        place, last_velocity, velocity = memory[:, 1:4], memory[:, 4:7], apply(imu, inputs["linear_velocity"])
        # The origin is where the anchor was at the reset.
        place[...] = np.where(inputs["step"] == 0, -offset, place + (last_velocity + velocity) * self._half_period)
        last_velocity[...] = velocity
        wanted = apply(self._clip_to_anchor(anchor, inputs, memory), _now(self._ways, inputs))
        way: Array = wanted - apply(anchor.transpose(0, 2, 1), place + offset)
        return way


def _clip_of(spec: PolicySpec) -> Motion:
    if spec.motion is None:
        raise InputError("the contract has no `motion` for it to follow. Add the clip.")
    return spec.motion


def _now(rows: Array, inputs: Mapping[str, Array]) -> Array:
    return rows.take(inputs["step"][:, 0].astype(np.int64), axis=0, mode="clip")
