"""The contract's action mapping, as flat tables that serve one robot or many.

Arrays are flat for one robot, and have a leading axis (robots, ...) for many. An `output` is (outputs,) and an action
(driven joints,), both without a unit. Positions and targets are (joints,), in rad or m, per second, or N m or N.
"""

from typing import Any

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec, bounds, each
from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.utils.errors import InputError, MisfitError
from thrust_rl_ros.utils.types import Array, ToDevice, on_host

_THIRD_OF_MODE = {"position": 0, "relative_position": 0, "incremental_position": 0, "velocity": 1, "effort": 2}


class ActionMap:
    """The map from a network's output to joint targets, compiled into tables.

    Positions, velocities and efforts, end to end, are `clip(clip(action)[gather] * scale + offset)`, and then
    pass the filter.
    """

    def __init__(
        self, spec: PolicySpec, output_size: int, robots: int | None = None, to_device: ToDevice = on_host
    ) -> None:
        """With `robots`, every array has that many rows. Without, it has no such axis."""
        action, joints = spec.action, len(spec.joint_names)
        driven = np.array(spec.joint_indices(spec.action_joints), dtype=np.int64)
        self._table = _checked_table(spec, output_size)
        self.size = output_size if self._table is None else self._table.shape[1]
        if joints and self.size != len(driven):
            what = "the network gives" if self._table is None else "each row of action.table has"
            problem = f"{what} {self.size} values for {len(driven)} driven joints. Correct action.joints."
            raise MisfitError(problem, "joint_names" if action.joints is None else "action.joints")
        self._action_bounds = bounds(action.clip, self.size, "action.clip") if action.clip else None
        self.is_plain = self._table is None and not action.clip  # Then an output is its own action.

        modes = np.array(list(spec.action_modes.values()), dtype=str)
        thirds = np.array([_THIRD_OF_MODE[mode] for mode in modes], dtype=np.int64)
        for joint, mode in zip(driven[thirds > 0], modes[thirds > 0], strict=True):
            if spec.kp[joint]:
                raise InputError(f"joint '{spec.joint_names[joint]}' takes {mode} targets, so its kp must be 0.", "kp")
        places = thirds * joints + driven
        self._places = places
        self._gather = np.zeros(3 * joints, dtype=np.int64)
        self._gather[places] = np.arange(len(driven))
        self._scale = np.zeros(3 * joints)
        self._scale[places] = each(action.scale, len(driven), "action.scale")
        self._offset = np.concatenate([spec.default_position, np.zeros(2 * joints)])
        if action.offset is None:
            self._offset[places[modes != "position"]] = 0.0
        else:
            self._offset[places] = each(action.offset, len(driven), "action.offset")
        self._target_bounds = None
        if action.target_clip:
            self._target_bounds = low, high = bounds(None, 3 * joints, "")
            low[places], high[places] = bounds(action.target_clip, len(driven), "action.target_clip")

        self._relative = driven[modes == "relative_position"]
        lags = np.array(each(action.low_pass or [0.0], len(driven), "action.low_pass"))
        # The targets that depend on the last ones: as an increment, or through the share that the filter keeps.
        remembers = (modes == "incremental_position") | (lags > 0)
        self._remembered, self._is_incremental = places[remembers], (modes == "incremental_position")[remembers]
        self._kept_share = (lags / (lags + spec.control_dt))[remembers]
        self._joints = joints
        self.reads_position = bool(len(self._relative) or len(self._remembered))
        rows = () if robots is None else (robots,)
        self._previous_targets = to_device(np.full((*rows, len(self._remembered)), np.nan))
        parts = [slice(third * joints, (third + 1) * joints) for third in range(3)]
        # An index without a tuple is quicker, which counts for one robot.
        self.thirds = parts if robots is None else [(..., part) for part in parts]
        self._kp, self._kd = spec.kp, spec.kd

    def choose(self, output: Array) -> tuple[Array, Array]:
        """Return the action that a network output stands for, before and after its clip."""
        action = output
        if self._table is not None:
            row = output[..., 0].astype(np.int64) if output.shape[-1] == 1 else output.argmax(axis=-1)
            if row.min() < 0 or row.max() >= len(self._table):
                raise InputError(f"the network chose row {row} of {len(self._table)}. Correct action.table.")
            action = np.asarray(self._table, like=output)[row]
        if self._action_bounds is None:
            return action, action
        return action, np.minimum(np.maximum(action, self._action_bounds[0]), self._action_bounds[1])

    def targets(self, output: Array, clipped_action: Array, joint_position: Any) -> Targets:
        """Return new targets. `joint_position` is read only if `reads_position`."""
        values, (position, velocity, effort) = self.values(clipped_action, joint_position), self.thirds
        return Targets(values[position], values[velocity], values[effort], self._kp, self._kd, output)

    def values(self, clipped_action: Array, joint_position: Any) -> Array:
        """Likewise, end to end in one array."""
        values: Array = clipped_action.take(self._gather, -1) * self._scale
        values += self._offset
        if self.reads_position:
            measured, previous = np.asarray(joint_position, like=values), self._previous_targets
            values[..., self._relative] += measured[..., self._relative]
            previous = np.where(np.isnan(previous), self._at_rest(measured), previous)
            values[..., self._remembered] += self._is_incremental * previous
        if self._target_bounds is not None:
            np.minimum(np.maximum(values, self._target_bounds[0]), self._target_bounds[1], out=values)
        if self.reads_position:
            values[..., self._remembered] += self._kept_share * (previous - values[..., self._remembered])
            self._previous_targets[...] = values[..., self._remembered]
        return values

    def invert(self, values: Array, joint_position: Array, begins: Array) -> Array:
        """Return the clipped actions behind one robot's targets, a row for each step; of a table, the nearest row.

        `values` are positions, velocities and efforts, end to end. `begins` marks the steps after a reset.
        """
        sent, kept = values[:, self._remembered], self._kept_share
        previous = np.where(begins[:, None], self._at_rest(joint_position), np.roll(sent, 1, axis=0))
        values = values - self._offset
        values[:, self._relative] -= joint_position[:, self._relative]
        values[:, self._remembered] += kept / (1 - kept) * (sent - previous) - self._is_incremental * previous
        scale = self._scale[self._places]
        actions: Array = values[:, self._places] * np.divide(1.0, scale, out=np.zeros_like(scale), where=scale != 0)
        if self._table is None:
            return actions
        rows = self.choose(np.arange(len(self._table))[:, None])[1]
        nearest = (np.square(rows).sum(axis=1) - 2 * actions @ rows.T).argmin(axis=1)
        return np.where(np.isfinite(actions).all(axis=1), nearest, np.nan)[:, None]

    def reset(self, robots: Any = ...) -> None:
        """Make the incremental and filtered targets of the chosen robots, or all, start from the measured position."""
        self._previous_targets[robots] = np.nan

    def state_arrays(self) -> list[Array]:
        """Return the live arrays that one step hands to the next, to be saved or filled."""
        return [self._previous_targets]

    def _at_rest(self, joint_position: Array) -> Array:
        """Return the remembered targets of a robot that stays where it is."""
        return np.where(self._remembered < self._joints, joint_position.take(self._remembered, -1, mode="clip"), 0.0)


def _checked_table(spec: PolicySpec, output_size: int) -> Array | None:
    table = spec.action.table
    if table is None:
        return None
    if len({len(row) for row in table}) != 1 or not table[0]:
        raise InputError(
            "the rows of action.table differ in length. Give each one value for every driven joint.", "action.table"
        )
    if output_size not in (1, len(table)):
        raise InputError(
            f"the network gives {output_size} values, but action.table has {len(table)} rows. "
            "It must give one value for each row, or a row's index.",
            "action.table",
        )
    return np.array(table)
