"""Mistakes of a driver that leave a recording well formed, and wrong."""

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.contract.kinematics import apply, matrices
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.types import Array

_WINDOWS, _MESSAGES = 400, 40
_LEAST_REPEATS, _OLDEST_SHARE = 3, 0.45  # Of a control period.
_MOVING = 0.01  # In rad or m, over one window.
_IMU_SAMPLES, _IMU_SPACING = 21, 0.005
_LEAST_MISMATCH = 0.15  # In rad/s.
_PLAINLY_CLOSER = 0.5


def sensor_faults(recording: Recording, spec: PolicySpec, reads_imu: bool = True) -> list[str]:
    """Return a cause and a fix for each. They are looked for in short windows all over the recording."""
    times = recording.sample_times(spec.joint_names)
    if len(times) < _MESSAGES:
        return []
    starts = np.unique(np.linspace(0, len(times) - _MESSAGES, _WINDOWS).astype(int))
    of_joints = times[starts[:, None] + np.arange(_MESSAGES)]
    of_imu = times[starts, None] + (_IMU_SPACING * NANOSECONDS * np.arange(_IMU_SAMPLES)).astype(np.int64)
    sensors = recording.sensors_at(np.append(of_joints, of_imu), spec.joint_names)
    positions = sensors["joint_position"][: of_joints.size].reshape(*of_joints.shape, -1)
    faults = [_stale_joints(positions, float(np.median(np.diff(times))) / NANOSECONDS, spec.control_dt)]
    if reads_imu and "orientation" in sensors:
        imu = (
            sensors[name][of_joints.size :].reshape(*of_imu.shape, -1) for name in ("orientation", "angular_velocity")
        )
        faults.append(_imu_fault(*imu))
    return [fault for fault in faults if fault]


def _stale_joints(positions: Array, spacing: float, period: float) -> str:
    moving = positions[np.nan_to_num(np.ptp(positions, axis=1)).max(axis=1) > _MOVING]
    if not len(moving):
        return ""
    changes = (np.diff(np.nan_to_num(moving), axis=1) != 0).any(axis=2)
    repeats = changes.size / changes.sum()
    if repeats < _LEAST_REPEATS or repeats * spacing < _OLDEST_SHARE * period:
        return ""
    return (
        f"Its joints change only once in {repeats:.0f} messages, which is {1 / (repeats * spacing):.0f} Hz, though "
        f"they are published at {1 / spacing:.0f} Hz. Make the driver read its encoders for each message."
    )


def _imu_fault(orientation: Array, gyro: Array) -> str:
    is_whole: Array = np.isfinite(np.concatenate([orientation, gyro], axis=2)).all(axis=(1, 2))
    if is_whole.any() and not orientation[is_whole].any():
        return "The IMU's orientation is all zeros, so its driver estimates none. Record an orientation filter's topic."
    is_whole &= np.abs(orientation).sum(axis=2).min(axis=1) > 0
    orientation, gyro = orientation[is_whole], gyro[is_whole]
    if not len(gyro):
        return ""
    as_given, reordered = (
        matrices(each.reshape(-1, 4)).reshape(*gyro.shape, 3)
        for each in (orientation, np.roll(orientation, -1, axis=2))
    )
    mismatch = _mismatch(as_given, gyro)
    is_on_its_back = np.median(as_given[..., 2, 2]) < 0 < np.median(reordered[..., 2, 2])
    if (is_on_its_back or mismatch > _LEAST_MISMATCH) and _mismatch(reordered, gyro) < _PLAINLY_CLOSER * mismatch:
        return "The IMU's quaternion is in the order w, x, y, z. Make its driver publish x, y, z, w."
    if (
        mismatch > _LEAST_MISMATCH
        and _mismatch(as_given, apply(as_given.swapaxes(2, 3), gyro)) < _PLAINLY_CLOSER * mismatch
    ):
        return "The gyro is in the world's frame. Make its driver publish it in the IMU's own."
    return ""


def _mismatch(rotations: Array, gyro: Array) -> float:
    """Return by how much the gyro misses the turn of the orientation over each window (rad/s)."""
    turn = rotations[:, 0].swapaxes(1, 2) @ rotations[:, -1]
    rates = (turn - turn.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]] / (2 * _IMU_SPACING * (_IMU_SAMPLES - 1))
    return float(np.quantile(np.linalg.norm(rates - gyro.mean(axis=1), axis=1), 0.75))
