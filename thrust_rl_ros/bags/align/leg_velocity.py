"""The base's velocity in a bag without odometry, by the estimator that runs on the robot."""

from collections.abc import Mapping

import numpy as np

from thrust_rl_ros.contract.kinematics import matrices
from thrust_rl_ros.contract.leg_odometry import LegOdometry, reads_gravity
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.types import Array


def means_between(sample_times: Array, samples: Array, times: Array) -> Array:
    """Return the mean of the samples since the time before each, or else the newest. Times are sorted."""
    sums = np.cumsum(np.vstack([np.zeros(samples.shape[1]), samples]), axis=0)
    ends = np.maximum(np.searchsorted(sample_times, times, side="right"), 1)
    starts = np.minimum(np.append(ends[0] - 1, ends[:-1]), ends - 1)
    means: Array = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    return means


def estimate_velocity(legs: LegOdometry, times: Array, sensors: Mapping[str, Array], accelerations: Array) -> Array:
    """Return the velocity (steps, 3) at `times` (ns). It is NaN in a gap, and if the accelerometer is of no use."""
    readings = np.stack([sensors["joint_position"], sensors["joint_velocity"]], axis=1)
    orientation, gyro = sensors["orientation"], sensors["angular_velocity"]
    needed = np.column_stack([readings[:, :, legs.joints].reshape(len(times), -1), orientation, gyro, accelerations])
    steps = np.flatnonzero(np.isfinite(needed).all(axis=1) & orientation.any(axis=1))
    velocity = np.full((len(times), 3), np.nan)
    if len(steps) and reads_gravity((matrices(orientation[steps])[:, 2] * accelerations[steps]).sum(axis=1).mean()):
        readings, elapsed = np.nan_to_num(readings), np.diff(times[steps], prepend=times[steps[0]]) / NANOSECONDS
        legs.reset()
        for step, seconds in zip(steps, elapsed, strict=True):
            velocity[step] = legs.update(seconds, readings[step], orientation[step], gyro[step], accelerations[step])
    return velocity
