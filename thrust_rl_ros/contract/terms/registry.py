"""From a term's name in the contract to the columns that it reads, or to the code that computes it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from thrust_rl_ros.contract.commands import command_of
from thrust_rl_ros.contract.signals import signal_size
from thrust_rl_ros.contract.spec import Name, Numbers, PolicySpec, TermSpec
from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.contract.terms.base import Term
from thrust_rl_ros.contract.terms.built_in import (
    BaseAngularVelocity,
    BaseProjectedGravity,
    EulerAngles,
    Extra,
    GaitPhase,
    JointParams,
    StepCount,
)
from thrust_rl_ros.contract.terms.height_scan import HeightScan
from thrust_rl_ros.contract.terms.motion import AnchorOrientation, AnchorPosition, MotionJoints
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line, wrong_value
from thrust_rl_ros.utils.plugins import installed, load_plugin
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.user_code import split_reference
from thrust_rl_ros.utils.validation import Section, validate

ALWAYS_GIVEN = ("step", "last_action")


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


class _CommandParams(Section):
    values: list[Name] | None = None


class _ConstantParams(Section):
    value: Numbers


class _Parts(Section):
    indices: list[Annotated[int, Field(ge=0)]] | None = Field(default=None, min_length=1)


class _LastActionParams(Section):
    clipped: bool = False


def _whole_signal(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    if term.params:
        raise InputError("it takes no params. Remove them.")
    return Lookup(term.term, list(range(signal_size(term.term, spec, action_size))))


def _command(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    names = command_of(spec).names
    chosen = validate(_CommandParams, term.params).values or names
    for index, name in enumerate(chosen):
        if name not in names:
            raise InputError(f"the command has no value '{name}'. {did_you_mean(name, names)}", f"values.{index}")
    return Lookup(term.term, [names.index(name) for name in chosen])


def _constant(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    value = validate(_ConstantParams, term.params).value
    return Lookup("zero", [0] * len(value), -np.array(value))


def _joint_position(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    params = validate(_JointPositionParams, term.params)
    joints = _chosen_joints(params, spec)
    return Lookup(term.term, joints, spec.default_position[joints] if params.relative else 0.0)


def _joint_velocity(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    return Lookup(term.term, _chosen_joints(validate(JointParams, term.params), spec))


def _last_action(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup:
    is_clipped = validate(_LastActionParams, term.params).clipped
    return Lookup("clipped_action" if is_clipped else "last_action", list(range(action_size)))


# A class computes its values at each step. A function only says which columns of a signal to copy.
TERMS: dict[str, type[Term] | Callable[[TermSpec, PolicySpec, int], Lookup]] = {
    "angular_velocity": _whole_signal,
    "linear_velocity": _whole_signal,
    "linear_acceleration": _whole_signal,
    "projected_gravity": _whole_signal,
    "euler_angles": EulerAngles,
    "command": _command,
    "constant": _constant,
    "joint_position": _joint_position,
    "joint_velocity": _joint_velocity,
    "last_action": _last_action,
    "gait_phase": GaitPhase,
    "step_count": StepCount,
    "extra": Extra,
    "height_scan": HeightScan,
    "base_angular_velocity": BaseAngularVelocity,
    "base_projected_gravity": BaseProjectedGravity,
    "motion_joints": MotionJoints,
    "motion_anchor_orientation": AnchorOrientation,
    "motion_anchor_position": AnchorPosition,
}


def resolve(term: TermSpec, spec: PolicySpec, action_size: int) -> Lookup | Term:
    """Build one term of the contract: from an installed plugin, or else from TERMS."""
    if split_reference(term.term):
        raise InputError(
            "a policy's term cannot be a file to run. Install it as a package; see docs/import.md.", "term"
        )
    if not _is_built_in(term):
        return _build_installed(term, spec)
    build, whole = TERMS[term.term], term.model_copy(update={"params": term.own_params})
    with error_context("params") if term.params else nullcontext():
        return build(spec, **whole.params) if isinstance(build, type) else build(whole, spec, action_size)


def chosen_parts(term: TermSpec, whole: Lookup) -> Lookup:
    """Return the values that a built-in term's `indices` pick. An installed term's params are all its own."""
    indices = validate(_Parts, {"indices": term.params.get("indices")}).indices if _is_built_in(term) else None
    if indices is None:
        return whole
    if max(indices) >= whole.size:
        raise wrong_value("indices", f"has {max(indices)}, but the term has {whole.size} values. Count from 0.")
    offsets = np.broadcast_to(whole.offset, whole.size)
    return Lookup(whole.signal, [whole.columns[index] for index in indices], offsets[indices])


def _is_built_in(term: TermSpec) -> bool:
    """A name that a later release builds in must not change the meaning of a user's own."""
    return term.term in TERMS and term.term not in installed("terms")


def _chosen_joints(params: JointParams, spec: PolicySpec) -> list[int]:
    return spec.joint_indices(spec.joint_names if params.joints is None else params.joints, "joints")


def _build_installed(term: TermSpec, spec: PolicySpec) -> Term:
    provider = load_plugin("terms", term.term, TERMS)
    try:
        built = provider(spec, **term.params)
        if not isinstance(built, Term) or not isinstance(built.size, (int, np.integer)):
            raise TypeError("it must be a thrust_rl_ros.Term with a whole-number size")
    except Exception as error:
        raise InputError(f"{provider!r} could not be built: {one_line(error)}. Correct it or its params.") from error
    for need in built.needs:
        if need not in (*STATE_FIELDS, "command", *ALWAYS_GIVEN, *built.signals):
            raise InputError(f"it needs '{need}', which has no source. {did_you_mean(need, STATE_FIELDS)}")
    return built
