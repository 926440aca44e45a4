"""Short stretches of a recording, in which the robot is upright, commanded and moving."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.contract.kinematics import matrices
from thrust_rl_ros.contract.leg_odometry import GRAVITY, LegOdometry, reads_gravity
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.robot_facts import leg_facts
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.commands import Gains, complete
from thrust_rl_ros.workflows.calibration.parameters import longest_delay
from thrust_rl_ros.workflows.calibration.states import States

LEAD_IN, HORIZON = 0.1, 0.2
FEWEST_CLIPS = 12
_SECONDS = LEAD_IN + HORIZON
_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.004, 0.05
_LOOKED_AT = 1000  # However long the recording, memory holds no more clips than this, or than are wanted.
_FALLING_TILT, _FALLING_HEIGHT_SHARE = math.radians(35), 0.5
_WARM_UP_CLIPS = 2  # For so long before a clip, the velocity from the legs settles.
_LEAST_MOTION = 0.001
_GAP, _UNCOMMANDED, _FALLEN, _STILL = "span a gap", "lack commands", "show a fall", "show no motion"
_FIXES = {
    _GAP: "Check the sensors' topics, or raise max_gap.",
    _UNCOMMANDED: "Record while the robot is commanded, or raise max_gap if commands are rare.",
    _FALLEN: "Record the robot on its feet, and check imu_roll, imu_pitch and the joints' zeros and signs.",
    _STILL: "Record the robot while it moves.",
}


@dataclass(frozen=True)
class Clip:
    """A short stretch of a recording, for the simulator to reproduce.

    `start` is in seconds of the recording, and the other times count from it. `commands` are completed ones.
    `guide` has the sensors and, without odometry, the base's velocity from the legs, which no prediction is judged by.
    """

    start: float
    times: Array
    sensors: dict[str, Array]
    guide: dict[str, Array]
    command_times: Array
    commands: Array


def choose_clips(
    recordings: Sequence[Recording], robot: RobotModel, gains: Gains, wanted: int, seed: int
) -> tuple[list[Clip], dict[str, int]]:
    """Return clips that do not overlap, in random order, and how many others were passed over for each reason.

    Each recording gives its share by length, and they keep the signals that all have.
    """
    needed = dict.fromkeys(_needed(robot), "calibration")
    for recording in recordings:
        recording.require(robot.joint_names, needed)
    lengths = np.array([len(recording.sample_times(robot.joint_names)) + 1 for recording in recordings])
    shares = np.maximum(np.ceil(wanted * lengths / lengths.sum()).astype(int), FEWEST_CLIPS)
    found = [
        _clips_of(recording, robot, gains, share, seed) for recording, share in zip(recordings, shares, strict=True)
    ]
    clips = [clip for own, _ in found for clip in own]
    times = min((clip.times for clip in clips), key=len)
    names = [name for name in clips[0].sensors if all(name in clip.sensors for clip in clips)]
    guided = [name for name in clips[0].guide if all(name in clip.guide for clip in clips)]

    def alike(clip: Clip) -> Clip:
        kept = np.linspace(0, len(clip.times) - 1, len(times)).round().astype(int)
        sensors, guide = (
            {name: clip.sensors[name][kept] for name in names},
            {name: clip.guide[name][kept] for name in guided},
        )
        return replace(clip, times=clip.times[kept], sensors=sensors, guide=guide)

    order = np.random.default_rng(seed).permutation(len(clips))
    return [alike(clips[place]) for place in order], dict(sum((counts for _, counts in found), Counter[str]()))


def _clips_of(
    recording: Recording, robot: RobotModel, gains: Gains, wanted: int, seed: int
) -> tuple[list[Clip], Counter[str]]:
    names, states, stand_ins = robot.joint_names, States(robot), gains.stand_ins(robot)
    samples, commanded = recording.sample_times(names), recording.command_times(names)
    with error_context(recording.path):
        windows, spans, passed_over = _windows(samples, commanded, recording.max_gap, longest_delay(robot))
        _require_enough(len(windows), passed_over, samples)
    order = np.random.default_rng(seed).permutation(len(windows))[: max(_LOOKED_AT, wanted)]
    windows, spans = windows[order], spans[order]
    command_times = np.unique(np.concatenate([commanded[first:last] for first, last in spans]))
    read, recorded = recording.sensors_at(windows.ravel(), names), recording.commands_at(command_times, names)
    with error_context(recording.path):
        sensors = _sensors(read, _needed(robot), windows.shape)
        commands = complete(recorded, robot, gains, stand_ins)
        clips, kept = list[Clip](), []
        for index, (times, (first, last)) in enumerate(zip(windows, spans, strict=True)):
            clip = Clip(
                (times[0] - samples[0]) / NANOSECONDS,
                (times - times[0]) / NANOSECONDS,
                {name: values[index] for name, values in sensors.items()},
                {},
                (commanded[first:last] - times[0]) / NANOSECONDS,
                commands[np.searchsorted(command_times, commanded[first:last])],
            )
            if flaw := _flaw(clip, states):
                passed_over[flaw] += 1
                continue
            # A joint that turns without end may report its angle within one turn.
            unwrapped = np.unwrap(clip.sensors["joint_position"], axis=0)
            measured = clip.sensors | {"joint_position": unwrapped}
            clips.append(replace(clip, sensors=measured, guide=measured))
            kept.append(index)
            if len(clips) == wanted:
                break
        _require_enough(len(clips), passed_over, samples)
    if states.floats and "linear_velocity" not in sensors and (legs := _legs(robot, sensors)):
        velocities = _leg_velocities(recording, legs, names, windows[kept])
        clips = [
            replace(clip, guide=clip.guide | {"linear_velocity": own})
            for clip, own in zip(clips, velocities, strict=True)
        ]
    return clips, passed_over


def _needed(robot: RobotModel) -> list[str]:
    return ["joint_position", "joint_velocity", *(() if robot.base is None else ("orientation", "angular_velocity"))]


def _windows(samples: Array, commanded: Array, max_gap: int, delay: float) -> tuple[Array, Array, Counter[str]]:
    """Return the sample times of each stretch without a gap, and the range of the commands that may act in it."""
    intervals = np.diff(samples)
    usual = intervals[intervals <= max_gap]
    period = float(usual.mean() if len(usual) else intervals.min(initial=NANOSECONDS * 3600)) / NANOSECONDS
    if len(intervals) and period > _LONGEST_PERIOD:
        raise InputError(f"its joint states come at {1 / period:.3g} Hz. Record at least {1 / _LONGEST_PERIOD:g} Hz.")
    stride = max(1, int(_SHORTEST_PERIOD / period))
    count = max(2, round(_SECONDS / (period * stride)))
    thinned = samples[::stride]
    windows = thinned[: len(thinned) // count * count].reshape(-1, count)
    is_whole = np.diff(windows).max(axis=1) <= min(max_gap, max(2.5 * period * stride, 0.025) * NANOSECONDS)
    first = np.searchsorted(commanded, windows[:, 0] - round(delay * NANOSECONDS), side="right") - 1
    last = np.searchsorted(commanded, windows[:, -1])
    pauses = np.concatenate([[0], np.cumsum(np.diff(commanded) > max_gap), [-1]])
    is_commanded = (first >= 0) & (pauses[first] == pauses[last])
    usable = is_whole & is_commanded
    passed_over = Counter({_GAP: int(np.sum(~is_whole)), _UNCOMMANDED: int(np.sum(is_whole & ~is_commanded))})
    return windows[usable], np.column_stack([first, last])[usable], passed_over


def _sensors(read: dict[str, Array], needed: list[str], shape: tuple[int, ...]) -> dict[str, Array]:
    """Return the readings by clip. Odometry counts if the base floats, and most clips have it."""
    sensors = {name: values.reshape(*shape, -1) for name, values in read.items()}
    if "orientation" in needed:
        sensors["orientation"][~(np.abs(np.linalg.norm(sensors["orientation"], axis=2) - 1) < 0.1)] = np.nan
    found = [name for name, values in sensors.items() if np.isfinite(values).all(axis=2).any()]
    if empty := [name for name in needed if name not in found]:
        raise InputError(
            f"its {' and '.join(empty)} is never complete while the robot is commanded; it has "
            f"{', '.join(found) or 'no whole reading'}. Make the driver publish it."
        )
    odometry = sensors.get("linear_velocity") if "orientation" in needed else None
    if odometry is not None and odometry.any() and np.isfinite(odometry).all(axis=(1, 2)).mean() > 0.5:
        needed = [*needed, "linear_velocity"]
    return {name: sensors[name] for name in needed}


def _legs(robot: RobotModel, sensors: dict[str, Array]) -> LegOdometry | None:
    facts = leg_facts(robot, np.nanmedian(sensors["joint_position"], axis=(0, 1)).tolist())
    return LegOdometry(facts, robot.joint_names) if facts.feet else None


def _leg_velocities(recording: Recording, legs: LegOdometry, names: list[str], windows: Array) -> Array:
    """Return the base's velocity (clips, samples, 3) at the times of all clips."""
    count, spacing = windows.shape[1], np.diff(windows).mean()
    times = np.hstack([windows[:, :1] - (spacing * np.arange(_WARM_UP_CLIPS * count, 0, -1)).astype(np.int64), windows])
    read = {
        name: values.reshape(*times.shape, -1) for name, values in recording.sensors_at(times.ravel(), names).items()
    }
    needed = [read[name] for name in ("joint_position", "joint_velocity", "orientation", "angular_velocity")]
    is_gap = ~np.isfinite(np.concatenate(needed, axis=2)).all(axis=2, keepdims=True) | ~needed[2].any(
        axis=2, keepdims=True
    )
    position, velocity, orientation, gyro = (
        np.where(is_gap, each[:, -count, None], each).swapaxes(0, 1) for each in needed
    )
    up = matrices(orientation.reshape(-1, 4))[:, 2].reshape(gyro.shape)
    acceleration = read["linear_acceleration"].swapaxes(0, 1)
    acceleration = np.where(np.isfinite(acceleration), acceleration, GRAVITY * up)
    if not reads_gravity((up * acceleration).sum(axis=2).mean()):
        acceleration = GRAVITY * up  # Without an accelerometer, the feet alone change the estimate.
    samples = zip(np.stack([position, velocity], axis=2), orientation, gyro, acceleration, strict=True)
    return np.stack([legs.update(spacing / NANOSECONDS, *sample) for sample in samples][-count:], axis=1)


def _flaw(clip: Clip, states: States) -> str:
    if not all(np.isfinite(values).all() for values in clip.sensors.values()):
        return _GAP
    if not np.isfinite(clip.commands).all():
        return _UNCOMMANDED
    if states.floats:
        upright = -rotation.projected_gravity(*clip.sensors["orientation"].T)[2]
        ends = states.measured({name: values[[0, -1]] for name, values in clip.sensors.items()})
        has_sunk = ends[:, states.height].min() < _FALLING_HEIGHT_SHARE * states.standing_height
        if has_sunk or upright.min() < math.cos(_FALLING_TILT):
            return _FALLEN
    position = clip.sensors["joint_position"]
    noise = np.diff(position, 2, axis=0).std(axis=0) / math.sqrt(6)
    return "" if (position.std(axis=0) > np.maximum(3 * noise, _LEAST_MOTION)).any() else _STILL


def _require_enough(usable: int, passed_over: Counter[str], samples: Array) -> None:
    if usable >= FEWEST_CLIPS:
        return
    reasons = (+passed_over).most_common()
    found = "".join(f", {count} {reason}" for reason, count in reasons)
    is_short = usable + sum(passed_over.values()) < 2 * FEWEST_CLIPS and all(count < 4 for _, count in reasons)
    raise InputError(
        f"calibration needs {FEWEST_CLIPS} clips of {_SECONDS:g} s. In its {np.ptp(samples) / NANOSECONDS:.1f} s, "
        f"{usable} can be used{found}. {'Record for longer.' if is_short else _FIXES[reasons[0][0]]}"
    )
