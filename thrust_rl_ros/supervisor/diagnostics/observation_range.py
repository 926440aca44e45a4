"""Names the parts of an observation that lie far outside what the policy saw in training."""

from itertools import combinations

import numpy as np

from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import Statistics, bounds
from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import Array

_SHARE_OF_SPAN = 0.25
_LEAST_MARGIN = 0.05  # In the signal's own units, for a value that hardly varied.
_PAST_LIMIT = 0.2
_SHARE_OF_FRAMES = 0.25
_MOST_PAIRED = 12
_SENSED = (*STATE_FIELDS, "projected_gravity")


def far_outside(tables: ObservationTables, statistics: Statistics, frames: Array, is_running: bool) -> list[str]:
    """Return a finding for each term with such values. Outside run, only the sensors count, in any legal pose."""
    spec, low, high = tables.spec, np.array(statistics.low), np.array(statistics.high)
    margin = np.maximum(_SHARE_OF_SPAN * (high - low), _LEAST_MARGIN * np.abs(tables.scale))
    low, high = low - margin, high + margin
    positions, joints = _columns_of(tables, "joint_position")
    if not is_running:
        legal = np.array(bounds(spec.limits.position, len(spec.joint_names), ""))[:, joints]
        legal = (legal + np.array([[-_PAST_LIMIT], [_PAST_LIMIT]]) - tables.offset[positions]) * tables.scale[positions]
        low[positions] = np.minimum(low[positions], legal.min(axis=0))
        high[positions] = np.maximum(high[positions], legal.max(axis=0))
    outside = ((frames < low) | (frames > high)).mean(axis=0) >= _SHARE_OF_FRAMES
    if not is_running:
        is_sensed = np.zeros(tables.signal_size, dtype=bool)
        for name in _SENSED:
            is_sensed[tables.slots[name]] = True
        outside &= is_sensed[tables.gather]
    if not outside.any():
        return []

    findings, starts = [], np.cumsum([0, *tables.term_sizes])
    for term, start, stop in zip(spec.observation, starts, starts[1:], strict=False):
        if names := [_name_of(tables, start, column) for column in start + np.flatnonzero(outside[start:stop])]:
            findings.append(f"term '{term.label}' is far outside its training range at {listed(names)}")
    suspects = [(column, joint) for column, joint in zip(positions, joints, strict=True) if outside[column]]
    for (first, first_joint), (second, second_joint) in combinations(suspects[:_MOST_PAIRED], 2):
        pair = [first, second]
        readings = frames[:, pair].mean(axis=0) / tables.scale[pair] + tables.offset[pair]
        exchanged = (readings[::-1] - tables.offset[pair]) * tables.scale[pair]
        if ((exchanged >= low[pair]) & (exchanged <= high[pair])).all():
            findings.append(f"{spec.joint_names[first_joint]} and {spec.joint_names[second_joint]} look swapped")
    return findings


def _columns_of(tables: ObservationTables, signal: str) -> tuple[Array, Array]:
    """Return the columns of a frame that hold a signal, and the place in the signal of each."""
    slot = tables.slots[signal]
    columns = np.flatnonzero((tables.gather >= slot.start) & (tables.gather < slot.stop))
    return columns, tables.gather[columns] - slot.start


def _name_of(tables: ObservationTables, term_start: int, column: int) -> str:
    spec, source = tables.spec, tables.gather[column]
    signal, slot = next((name, slot) for name, slot in tables.slots.items() if slot.start <= source < slot.stop)
    place = int(source - slot.start)
    if signal in ("joint_position", "joint_velocity"):
        return spec.joint_names[place]
    if signal in ("last_action", "clipped_action"):
        return spec.action_joints[place]
    if signal == "command":
        return tables.command.names[place]
    return "xyz"[place] if signal in _SENSED else f"value {column - term_start}"
