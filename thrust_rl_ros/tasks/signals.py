"""The signals that rewards read: those that are measured, and those that follow from them."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec, bounds
from thrust_rl_ros.contract.state import SENSOR_SIZES
from thrust_rl_ros.contract.terms.built_in import GaitPhaseParams
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

Signals = Mapping[str, Array]

OF_THE_POLICY = ("step", "command", "action", "last_action")
OF_FEET = ("foot_height", "foot_speed", "foot_contact")
PER_JOINT = ("joint_position", "joint_velocity", "joint_effort", "joint_offset", "joint_clearance")
RECORDABLE = (*OF_THE_POLICY, *SENSOR_SIZES, "joint_effort")
SIMULATED_ONLY = ("base_height", *OF_FEET, "body_contact", "dynamics")
_DERIVED_FROM = {
    "projected_gravity": ("orientation",),
    "joint_offset": ("joint_position",),
    "joint_clearance": ("joint_position",),
    "swing": ("step", "command"),
}


def sources_of(signal: str) -> tuple[str, ...]:
    """Return the measured signals that a signal is made of."""
    known = (*RECORDABLE, *SIMULATED_ONLY, *_DERIVED_FROM)
    if signal not in known:
        raise InputError(f"unknown signal '{signal}'. {did_you_mean(signal, known)}")
    return _DERIVED_FROM.get(signal, (signal,))


class DerivedSignals:
    """Adds the wanted signals that follow from measured ones, in a simulation or a recording alike."""

    def __init__(self, wanted: Iterable[str], task: TaskSpec, spec: PolicySpec) -> None:
        low, high = bounds(spec.limits.position, len(spec.joint_names), "limits.position")
        rules: dict[str, Callable[..., Array]] = {
            "projected_gravity": lambda orientation: np.stack(rotation.projected_gravity(*orientation.T), axis=1),
            "joint_offset": lambda position: position - spec.default_position,
            "joint_clearance": lambda position: np.minimum(position - low, high - position),
        }
        self._rules = {
            name: _swing_rule(task, spec) if name == "swing" else rules[name]
            for name in wanted
            if name in _DERIVED_FROM
        }

    def __call__(self, measured: Signals) -> dict[str, Array]:
        signals = dict(measured)
        for name, rule in self._rules.items():
            signals[name] = rule(*(measured[source] for source in _DERIVED_FROM[name]))
        return signals


def _swing_rule(task: TaskSpec, spec: PolicySpec) -> Callable[[Array, Array], Array]:
    """Each foot's swing is half a sine wave: 0 on the ground, and 1 at the top."""
    term = next((term for term in spec.observation if term.term == "gait_phase"), None)
    if task.gait is None or term is None:
        raise InputError("a gait reward needs a clock. Give `gait`, and add the term gait_phase to the observation.")
    if len(task.gait.offsets) != len(task.feet):
        raise InputError(f"gait.offsets has {len(task.gait.offsets)} values. Give one for each of `feet`.")
    clock, share = validate(GaitPhaseParams, term.params), task.gait.swing_share
    offsets = np.array(task.gait.offsets)

    def swing(step: Array, command: Array) -> Array:
        # Rounding keeps a step that falls on the edge of a swing on the same side in every period.
        phase = np.round((step + clock.first_step) * (spec.control_dt / clock.period) + offsets, 9) % 1.0
        moving = np.linalg.norm(command, axis=1, keepdims=True) >= clock.standing_below
        return np.where(moving & (phase < share), np.sin(phase * (np.pi / share)), 0.0)

    return swing
