"""From any controller's recorded commands to the steps and actions of a policy that would have sent them.

Times are int64 arrays (steps,) in ns. Joint commands are (steps, 5, joints), as in contract/limits.py.
"""

from collections.abc import Mapping

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.selection import LARGEST_INPUT
from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inputs.sync import Schedule
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.types import Array

ACTION_TOLERANCE = 1e-3
RATE_TOLERANCE = 0.1
# In control periods:
LONGEST_STEP = 1.75  # A sensor that is hardly faster than the policy makes single steps this long.
_FASTER = 0.75
_SLOWER = 1.25
_COMMANDS_AT_ONCE = 250_000


def step_times(recording: Recording, spec: PolicySpec, sent: Array) -> Array:
    """Return times about a control period apart, from those at which commands were `sent`."""
    period = spec.control_dt * NANOSECONDS
    times = _changes(recording, spec, sent) if _spacing(sent) < _FASTER * period else sent
    if _spacing(times) < _FASTER * period:
        times = _last_answers(_on_schedule(sent, period), sent, recording.sample_times(spec.action_joints), period)
    elif len(sent) > 1 and (times is not sent or _spacing(times) >= _SLOWER * period):
        times = _repeated(times, sent, period, recording.max_gap)
    steps = np.diff(times)
    steps = steps[steps <= LONGEST_STEP * period]
    if len(steps) and abs(steps.mean() / period - 1) > RATE_TOLERANCE:
        # The controller's rate is no multiple of the policy's, so each step takes the command that is in force.
        starts = sent[np.append(True, np.diff(sent) > recording.max_gap)]
        return _repeated(starts, sent, period, recording.max_gap)
    return times


def commands_of(recording: Recording, spec: PolicySpec, times: Array) -> Array:
    """Return the command that was decided at each time. That of a split controller is whole a little later."""
    joints = spec.action_joints
    is_split = len(recording.command_times(joints)) > len(recording.command_times(joints[:1]))
    return recording.commands_at(times + round(is_split * spec.control_dt * NANOSECONDS / 4), spec.joint_names)


def actions_behind(
    commands: Array, sensors: Mapping[str, Array], spec: PolicySpec, begins: Array
) -> tuple[Array, Array]:
    """Return the actions that give the torque of these commands under the contract's gains; NaN where none does.

    Of a table, that is the nearest row. Also return the steps at which that row is not what was commanded.
    """
    position, velocity, effort, kp, kd = np.moveaxis(commands, 1, 0)
    has_position, has_velocity, has_effort = map(np.isfinite, (position, velocity, effort))
    measured, speed = sensors["joint_position"], sensors["joint_velocity"]
    # A driver whose gains were not recorded is taken to have the contract's.
    kp = np.where(np.isnan(kp), spec.kp, kp)
    lacks_position = (kp > 0) & has_velocity & ~has_position
    kp = kp * has_position
    kd = np.where(np.isnan(kd), spec.kd, kd) * (has_position | has_velocity)
    position, velocity, effort = map(np.nan_to_num, (position, velocity, effort))
    # What each part of the torque has beyond the contract's own PD law. A sensor counts only where the gains differ.
    drive = kp * position + kd * velocity + effort
    drive -= np.where(kp == spec.kp, 0.0, (kp - spec.kp) * measured) + np.where(
        kd == spec.kd, 0.0, (kd - spec.kd) * speed
    )
    drive[lacks_position | ((kp == 0) & (kd == 0) & ~has_effort)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        # Without a gain to go by, the target itself is all there is.
        positions = np.where(spec.kp > 0, drive / spec.kp, np.where(has_position, position, np.nan))
        velocities = np.where(spec.kd > 0, drive / spec.kd, np.where(has_velocity, velocity, np.nan))
    targets = np.concatenate([positions, velocities, drive], axis=1)
    del position, velocity, effort, kp, kd, positions, velocities, drive  # An hour of each takes 17 MB.
    targets[np.abs(targets) >= LARGEST_INPUT] = np.nan
    free = spec.model_copy(update={"action": spec.action.model_copy(update={"table": None})})
    exact = ActionMap(free, len(spec.action_joints)).invert(targets, measured, begins)
    if not spec.action.table:
        return exact, np.zeros(len(exact), dtype=bool)
    table = ActionMap(spec, 1)
    rows = table.invert(targets, measured, begins)
    return rows, (np.abs(table.choose(np.nan_to_num(rows))[1] - exact) > ACTION_TOLERANCE).any(axis=1)


def _repeated(times: Array, sent: Array, period: float, max_gap: int) -> Array:
    """A command that stands for several periods is chosen again in each, unless the controller has gone."""
    ends = np.append(sent[:-1][np.diff(sent) > max_gap], sent[-1])
    stops = np.minimum(np.append(times[1:], sent[-1]), ends[np.searchsorted(ends, times)])
    is_last = stops < np.append(times[1:], sent[-1] + 1)
    counts = np.where(is_last, (stops - times) // period + 1, np.maximum(np.round((stops - times) / period), 1))
    steps = np.where(is_last, period, (stops - times) / counts)
    counts = counts.astype(np.int64)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    repeated: Array = np.repeat(times, counts) + (within * np.repeat(steps, counts)).astype(np.int64)
    return repeated


def _spacing(times: Array) -> float:
    span = min(4, len(times) - 1)
    return float(np.quantile(times[span:] - times[:-span], 0.25)) / span if span > 0 else np.inf


def _changes(recording: Recording, spec: PolicySpec, sent: Array) -> Array:
    """A driver's loop may repeat each target many times."""
    changed = np.diff(sent, prepend=sent[0] - 2 * recording.max_gap) > recording.max_gap
    for start in range(0, len(sent) - 1, _COMMANDS_AT_ONCE):
        block = slice(start, start + _COMMANDS_AT_ONCE + 1)
        values = np.nan_to_num(recording.commands_at(sent[block], spec.action_joints), copy=False)
        changed[block][1:] |= (values[1:] != values[:-1]).any(axis=(1, 2))
        # Each block costs a pass over the bag, and the first shows a controller that is faster than the policy.
        if not start and _spacing(sent[block][changed[block]]) < _FASTER * spec.control_dt * NANOSECONDS:
            return np.compress(changed[block], sent[block])
    return sent[changed]


def _last_answers(times: Array, sent: Array, samples: Array, period: float) -> Array:
    """Of several commands between two joint states, the last is the one that stays in force."""
    following = np.append(samples, np.iinfo(np.int64).max)[np.searchsorted(samples, times, side="right")]
    last: Array = sent[np.searchsorted(sent, np.minimum(following, times + round(period / 4))) - 1]
    return last


def _on_schedule(sent: Array, period: float) -> Array:
    """Choose as the policy node chooses among its samples."""
    offsets, spacing = (sent - sent[0]).astype(np.float64), _spacing(sent)
    schedule, chosen, place = Schedule(period), [], 0
    while place < len(sent):
        chosen.append(place)
        schedule.advance(float(offsets[place]), spacing)
        place = int(offsets.searchsorted(schedule.next_step))
    return sent[chosen]
