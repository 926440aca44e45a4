"""The held commands of a recording."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from thrust_rl_ros.bags.align.faults import is_running, read_faults
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.step_records import read_steps
from thrust_rl_ros.bags.align.steps import velocity_commands
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.contract.limits import EFFORT, KP
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.holds import SECONDS_TO_SETTLE, Holds

PERIOD = 0.02
_SHORTEST, _LONGEST = 1.0, 3.0  # What is measured of a hold (s). A longer one counts as several.
_STEADY_WITHIN = 0.1  # A stick that moves less than this while the robot settles is being held.
_FALLEN_TILT = math.radians(45)
_SECONDS_AROUND_A_FALL = 0.5
_SAMPLES = 200
_FEWEST_HOLDS = 10


def has_odometry(recording: Recording) -> bool:
    """Return whether a topic has the base's velocity. Some estimators publish only a pose."""
    if not (topic := recording.topic("odom")):
        return False
    times = recording.series(topic).times
    velocity = recording.sensors_at(times[:: math.ceil(len(times) / _SAMPLES)], [])["linear_velocity"]
    return bool(np.nan_to_num(velocity).any())


def shows_gains(recording: Recording, joints: Sequence[str]) -> bool:
    """Return whether each target came with its gain. If not, the driver may have gains of its own."""
    times = recording.command_times(joints)
    is_known = np.isfinite(recording.commands_at(times[:: math.ceil(len(times) / _SAMPLES)], joints)).sum(axis=0) > 0
    return bool((is_known[KP:] | ~is_known[:EFFORT]).all())


def recorded_holds(
    recording: Recording, joints: Sequence[str], legs: RobotFacts | None, limits: Array | None = None, policy: str = ""
) -> Holds:
    """Return them in their order, with the velocity from `legs` or else the odometry.

    Commands count as cut to `limits`. If some steps are of the `policy` with that digest, no others count.
    """
    recording.require(joints, dict.fromkeys(("orientation", "angular_velocity"), "a tracking error"))
    times, commands = _commands(recording, joints, policy)
    sensors = recording.sensors_at(times, joints)
    if legs:
        sensors = recording.with_leg_velocity(times, sensors, LegOdometry(legs, joints))
        if np.isnan(sensors["linear_velocity"]).all():
            raise InputError(
                f"{recording.path}: it has no odometry, and the legs cannot stand in, as its accelerometer does not "
                "read gravity. Record one of the two."
            )
    velocities = np.column_stack([sensors["linear_velocity"][:, :2], sensors["angular_velocity"][:, 2]])
    commands = commands if limits is None else commands.clip(*limits)
    with np.errstate(all="ignore"):
        has_tipped = -rotation.projected_gravity(*sensors["orientation"].T)[2] < math.cos(_FALLEN_TILT)
    is_good = np.isfinite(velocities + commands).all(axis=1) & ~has_tipped
    begins = np.diff(times, prepend=0) > 2 * PERIOD * NANOSECONDS
    failures = np.array([*(fault.time for fault in read_faults(recording) if fault.is_failure), *times[has_tipped]])
    holds: list[tuple[Array, Array]] = []
    for run in np.split(np.arange(len(times)), np.flatnonzero(begins | (is_good != np.roll(is_good, 1)))):
        if len(run) and is_good[run[0]]:
            fell = (np.abs(failures - times[run[-1]]) < _SECONDS_AROUND_A_FALL * NANOSECONDS).any()
            own = [(commands[rows].mean(axis=0), velocities[rows].mean(axis=0)) for rows in _held(commands, run)]
            # A robot that rocks on its side does not fall again and again.
            is_new_fall = fell and len(run) * PERIOD > _SECONDS_AROUND_A_FALL
            holds += [*own[:-1], (commands[run[-1]], np.full(3, np.nan))] if is_new_fall else own
    return Holds(*np.reshape(holds, (-1, 2, 3)).swapaxes(0, 1))


def require_enough(holds: Holds, bags: Sequence[Path]) -> None:
    """Refuse recordings that say too little of how the robot follows a command."""
    moving = np.count_nonzero(np.abs(holds.upright().commands).sum(axis=1) > _STEADY_WITHIN)
    if moving < _FEWEST_HOLDS:
        raise InputError(
            f"{listed([str(bag) for bag in bags])}: only {moving} commands to move were held for "
            f"{SECONDS_TO_SETTLE + _SHORTEST:g} s or more, and {_FEWEST_HOLDS} are needed. "
            "Record some minutes, and hold each command for three seconds."
        )


def _commands(recording: Recording, joints: Sequence[str], policy: str) -> tuple[Array, Array]:
    """Return evenly spaced times at which the robot was driven, and the command at each."""
    records = [each for each in read_steps(recording) if each.fields["command"].shape[1] == 3]
    records = [each for each in records if (each.fields["commanded"] == 1).any()]
    if own := [each for each in records if each.policy == policy]:
        records = own
    elif records and policy:
        recording.note(f"Its steps are of the policy {records[0].policy}, and this file is {policy}.")
    if records:
        sent = np.concatenate([recording.clock.arrivals(each.topic, each.rows) for each in records])
        commands, shares = (
            np.concatenate([each.fields[name] for each in records]) for name in ("command", "commanded")
        )
        order = np.argsort(sent, kind="stable")
        order = order[shares[order, 0] == 1]
        times, newest = _evenly(sent[order], recording.max_gap)
        return times, commands[order[newest]]
    topic, sent = recording.require_topic("cmd_vel", "a tracking error"), recording.command_times(joints)
    times = _evenly(sent[is_running(recording, sent)], recording.max_gap)[0]
    return times, velocity_commands(recording, topic, times)


def _evenly(sent: Array, max_gap: int) -> tuple[Array, Array]:
    """Return times a period apart within each unbroken run of `sent`, and the newest of those at each."""
    runs = np.split(sent, np.flatnonzero(np.diff(sent) > max_gap) + 1)
    times = np.concatenate(
        [sent[:0], *(np.arange(run[0], run[-1], round(PERIOD * NANOSECONDS)) for run in runs if len(run))]
    )
    return times, np.searchsorted(sent, times, side="right") - 1


def _held(commands: Array, run: Array) -> list[Array]:
    """Return the rows of each hold in an unbroken run."""
    if len(run) <= (settling := round(SECONDS_TO_SETTLE / PERIOD)):
        return []
    is_steady = np.ptp(sliding_window_view(commands[run], settling + 1, axis=0), axis=2).max(axis=1) <= _STEADY_WITHIN
    rows = run[settling:][is_steady]
    stretches = [
        each for each in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(each) * PERIOD >= _SHORTEST
    ]
    return [hold for each in stretches for hold in np.array_split(each, math.ceil(len(each) * PERIOD / _LONGEST))]
