"""From a term's name in the contract to the columns that it reads, or to the code that computes it."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec, TermSpec
from thrust_rl_ros.contract.state import SENSOR_SIZES
from thrust_rl_ros.contract.terms.base import Term
from thrust_rl_ros.contract.terms.built_in import (
    BaseAngularVelocity,
    BaseProjectedGravity,
    Extra,
    GaitPhase,
    JointParams,
    StepCount,
)
from thrust_rl_ros.contract.terms.motion import AnchorOrientation, AnchorPosition, MotionJoints
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line
from thrust_rl_ros.utils.plugins import load_plugin
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import Section, validate

ALWAYS_GIVEN = ("step", "last_action")

_VECTORS = ("angular_velocity", "linear_velocity", "linear_acceleration", "projected_gravity", "command")
_COMPUTED: dict[str, type[Term]] = {
    "gait_phase": GaitPhase,
    "step_count": StepCount,
    "extra": Extra,
    "base_angular_velocity": BaseAngularVelocity,
    "base_projected_gravity": BaseProjectedGravity,
    "motion_joints": MotionJoints,
    "motion_anchor_orientation": AnchorOrientation,
    "motion_anchor_position": AnchorPosition,
}
CLOCKS = ("gait_phase", "step_count", "motion_joints", "motion_anchor_orientation", "motion_anchor_position")
_BUILT_IN = (*_VECTORS, "joint_position", "joint_velocity", "last_action", *_COMPUTED)


@dataclass(frozen=True)
class Lookup:
    """A term that only picks columns of one signal and subtracts an offset."""

    signal: str
    columns: list[int]
    offset: Array | float = 0.0

    @property
    def size(self) -> int:
        """The number of values in the term."""
        return len(self.columns)


class _JointPositionParams(JointParams):
    relative: bool = True


class _LastActionParams(Section):
    clipped: bool = False


def resolve(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup | Term:
    """Return what stands behind one term of the contract."""
    if term.term not in _BUILT_IN:
        return _build_installed(term, spec)
    with error_context("params") if term.params else nullcontext():
        return _build_own(term, spec, action_size)


def _build_own(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup | Term:
    if term.term in _VECTORS:
        if term.params:
            raise InputError("it takes no params. Remove them.")
        return Lookup(term.term, [0, 1, 2])
    if term.term == "joint_position":
        position = validate(_JointPositionParams, term.params)
        joints = _chosen_joints(position, spec)
        return Lookup(term.term, joints, spec.default_position[joints] if position.relative else 0.0)
    if term.term == "joint_velocity":
        return Lookup(term.term, _chosen_joints(validate(JointParams, term.params), spec))
    if term.term == "last_action":
        clipped = validate(_LastActionParams, term.params).clipped
        return Lookup("clipped_action" if clipped else "last_action", list(range(action_size)))
    return _COMPUTED[term.term](spec, **term.params)


def _chosen_joints(params: JointParams, spec: PolicySpec) -> list[int]:
    return spec.joint_indices(spec.joint_names if params.joints is None else params.joints, "joints")


def _build_installed(term: TermSpec, spec: PolicySpec) -> Term:
    provider = load_plugin("terms", term.term, _BUILT_IN)
    try:
        built = provider(spec, **term.params)
        if not isinstance(built, Term) or not isinstance(built.size, (int, np.integer)):
            raise TypeError("it must be a thrust_rl_ros.Term with a whole-number size")
    except Exception as error:
        raise InputError(f"{provider!r} could not be built: {one_line(error)}. Correct it or its params.") from error
    for need in built.needs:
        if need not in (*SENSOR_SIZES, "command", *ALWAYS_GIVEN, *built.signals):
            raise InputError(f"it needs '{need}', which has no source. {did_you_mean(need, SENSOR_SIZES)}")
    return built
