"""Computes the derived signals of contract/signals.py for one task."""

from collections.abc import Collection

import numpy as np

from thrust_rl_ros.contract.signals import SIGNALS, GaitClock, SignalContext, Signals
from thrust_rl_ros.contract.spec import PolicySpec, bounds
from thrust_rl_ros.contract.terms.built_in import GaitPhaseParams
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate


class DerivedSignals:
    """The derived signals that a task wants, computed from measured ones in a simulation or a recording alike."""

    def __init__(self, wanted: Collection[str], task: TaskSpec, spec: PolicySpec) -> None:
        low, high = bounds(spec.limits.position, len(spec.joint_names), "limits.position")
        gait = _gait_clock(task, spec) if "swing" in wanted else None
        self._context = SignalContext(spec.default_position, low, high, gait)
        self._rules = [
            (name, signal.derive, signal.inputs) for name, signal in SIGNALS.items() if name in wanted and signal.derive
        ]

    def __call__(self, measured: Signals) -> dict[str, Array]:
        signals = dict(measured)
        for name, derive, inputs in self._rules:
            signals[name] = derive(self._context, *(measured[source] for source in inputs))
        return signals


def _gait_clock(task: TaskSpec, spec: PolicySpec) -> GaitClock:
    """Join the task's `gait` to the clock that the policy observes, so that the two cannot disagree."""
    term = next((term for term in spec.observation if term.term == "gait_phase"), None)
    if task.gait is None or term is None:
        raise InputError(
            "a gait reward needs a clock. Give `gait`, and add the term gait_phase to the observation.", "gait"
        )
    if len(task.gait.offsets) != len(task.feet):
        raise InputError(
            f"gait.offsets has {len(task.gait.offsets)} values. Give one for each of `feet`.", "gait.offsets"
        )
    clock = validate(GaitPhaseParams, term.own_params)
    return GaitClock(
        first_step=clock.first_step,
        cycles_per_step=spec.control_dt / clock.period,
        offsets=np.array(task.gait.offsets),
        swing_share=task.gait.swing_share,
        standing_below=clock.standing_below,
    )
