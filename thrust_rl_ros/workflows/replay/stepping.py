"""Steps a policy as the policy node does, on the recorded inputs and after the recorded actions."""

from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.bags.align.alignment import keeps_memory, reads_action, state_of, usable_inputs
from thrust_rl_ros.bags.align.selection import LARGEST_INPUT
from thrust_rl_ros.bags.align.step_records import Records, state_before
from thrust_rl_ros.bags.align.steps import RecordedSteps, action_map
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.replay.result import ActionSource
from thrust_rl_ros.workflows.replay.sources import runs_of

_STEPS_PER_REPORT = 50


@dataclass(frozen=True)
class ReplayedRun:
    """The steps between two resets, a row for each. `names` are those of the columns of `recorded` and `replayed`.

    `frames` are NaN where an input is missing. `recorded_frames` are there if they have this policy's size.
    """

    tables: ObservationTables
    times: Array
    index: Array
    command: Array
    names: list[str]
    recorded: Array
    replayed: Array
    is_compared: Array
    frames: Array
    recorded_frames: Array | None

    @property
    def differences(self) -> Array:
        """The largest of each step, or NaN if it is not compared."""
        return np.where(self.is_compared, np.abs(self.replayed - self.recorded).max(axis=1), np.nan)


class Stepper:
    """A policy that is run again on recorded steps.

    `states` are the policy's own state records, and `start` is the recording's time zero, in nanoseconds.
    """

    def __init__(
        self, runner: PolicyRunner, source: ActionSource, steps: RecordedSteps, states: list[Records], start: int
    ) -> None:
        self._runner, self._source, self._steps, self._states = runner, source, steps, states
        self._times, tables = (steps.times - start) / NANOSECONDS, runner.tables
        self._inputs, is_good = usable_inputs(steps.sensors, tables)
        self._command = np.where(_is_usable(steps.command)[:, None], steps.command, 0.0)
        self._is_sensed = np.logical_and.reduce([_is_usable(steps.command), *is_good.values()])
        frames = steps.records.fields["frame"] if steps.records else None
        self._recorded_frames = frames if frames is not None and frames.shape[1] == tables.frame_size else None
        self._has_memory, self._reads_action = keeps_memory(tables), reads_action(tables)

    def runs(self, on_progress: OnProgress) -> list[ReplayedRun]:
        """Replay every run."""
        return [self._run(rows, on_progress) for rows in runs_of(self._steps)]

    def _run(self, rows: Array, on_progress: OnProgress) -> ReplayedRun:
        runner, steps = self._runner, self._steps
        outputs, frames = np.empty((len(rows), runner.output_size)), np.full((len(rows), runner.frame.size), np.nan)
        has_start, is_lost = self._begin(rows[0]), np.zeros(len(rows), dtype=bool)
        is_known = _is_usable(steps.taken[rows])
        for place, row in enumerate(rows):
            if row % _STEPS_PER_REPORT == 0:
                on_progress(row / len(self._times), "running the policy")
            state = state_of(self._inputs, row)
            try:
                outputs[place] = runner.infer(state, self._command[row])
                if self._is_sensed[row]:
                    frames[place] = runner.frame
                else:
                    is_lost[place] = not self._run_on_recorded_frame(row)
                runner.apply(steps.taken[row] if is_known[place] else outputs[place], state)
            except InputError as error:
                raise InputError(f"at {self._times[row]:.3f} s, in step {steps.index[row]}: {error}") from None
        # What went wrong in one step is in the next frame, if that holds the last action.
        is_lost |= self._reads_action & np.append(not has_start, ~is_known[:-1])
        names, recorded, replayed = self._side_by_side(rows, outputs)
        is_compared = self._has_state(is_lost, has_start) & self._is_sensed[rows] & _is_usable(recorded)
        recorded_frames = None if self._recorded_frames is None else self._recorded_frames[rows]
        timeline = self._times[rows], steps.index[rows], self._command[rows]
        return ReplayedRun(runner.tables, *timeline, names, recorded, replayed, is_compared, frames, recorded_frames)

    def _begin(self, row: int) -> bool:
        """Put the runner into the state before this row, and return whether all of that is known."""
        runner, records, index = self._runner, self._steps.records, self._steps.index[row]
        runner.reset()
        if records is None or index == 0:
            return records is not None
        fresh, stored = runner.read_state(), state_before(self._states, records, row) or {}
        is_whole = all(name in stored and stored[name].size == values.size for name, values in fresh.items())
        runner.write_state(stored if is_whole else fresh | {"step": np.array([index])})
        return is_whole

    def _run_on_recorded_frame(self, row: int) -> bool:
        """Carry the history and the recurrent state over a message that the recorder missed, if that can be done."""
        if self._source is not ActionSource.OWN_RECORDS or self._recorded_frames is None or self._has_memory:
            return False
        if not _is_usable(self._recorded_frames[row]):
            return False
        self._runner.frame[...] = self._recorded_frames[row]
        self._runner.network.run()
        return True

    def _has_state(self, is_lost: Array, has_start: bool) -> Array:
        """A wrong frame leaves the history in time, but never a memory or a recurrent state."""
        places, depth = np.arange(len(is_lost)), self._runner.tables.depth
        lasts = self._source is not ActionSource.COMMANDS and (self._has_memory or self._runner.spec.network.recurrent)
        reach = 2 * len(places) + depth if lasts else depth
        latest = np.maximum.accumulate(np.where(is_lost, places, -reach if has_start else -1))
        has_state: Array = places - latest >= reach
        return has_state

    def _side_by_side(self, rows: Array, outputs: Array) -> tuple[list[str], Array, Array]:
        """Return the most exact values that the recording shares with this policy, before any exploration."""
        spec, records = self._runner.spec, self._steps.records
        recorded = (records.fields.get("output", records.fields["action"]) if records else self._steps.taken)[rows]
        if not spec.action.table:
            return (
                spec.action_joints,
                recorded,
                outputs if records else action_map(self._runner.tables).choose(outputs)[1],
            )
        if self._source is ActionSource.OWN_RECORDS and outputs.shape[1] > 1:
            return [f"value of row {row}" for row in range(outputs.shape[1])], recorded, outputs
        return ["row"], _row_of(recorded), _row_of(outputs)


def _is_usable(values: Array) -> Array:
    return np.asarray((np.abs(values) < LARGEST_INPUT).all(axis=-1))


def _row_of(values: Array) -> Array:
    return values if values.shape[1] == 1 else np.where(_is_usable(values), values.argmax(axis=1), np.nan)[:, None]
