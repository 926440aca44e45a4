"""Finds a sensor whose messages keep coming, with values that no longer change."""

import math
from collections.abc import Sequence
from itertools import compress, count
from operator import eq

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP, POSITION, VELOCITY, JointLimits
from thrust_rl_ros.inputs.sensors import Fault, FixedInput
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import Array

# A coarse encoder at rest repeats itself too. These are changes that no sensor could miss.
PLAIN_MOVE = 0.15
PLAIN_SPEED_CHANGE = 1.0
PLAIN_SHARE_OF_TORQUE = 0.25
PLAIN_SPEED = 0.1
NOISY_SPEED = 0.5


class _Stillness:
    """A detector for channels that stand still although their own speed, or a cue such as a target, says otherwise."""

    def __init__(self, channels: int, cues: int, timeout: float) -> None:
        self._timeout = timeout
        self._changes, self._doubted = np.full((2, channels), math.nan)
        self._cues = np.full((cues, channels), math.nan)

    def frozen(self, times: Array, claims: Array, cues: Array | None, plain: Array | float) -> Array:
        """Return which channels stood still for too long, while they claimed to move or a cue changed plainly.

        `times` has two rows: when each channel last arrived, and when it last changed.
        """
        arrivals, changes = times
        new = changes != self._changes
        self._changes[new] = changes[new]
        uncued = new | (cues is None)
        self._doubted[uncued], self._cues[:, uncued] = math.inf, math.nan
        if cues is not None:
            np.copyto(self._cues, cues, where=np.isnan(self._cues))
            cued = (np.abs(cues - self._cues) > plain).any(axis=0)
            np.minimum(self._doubted, arrivals, out=self._doubted, where=cued)
        frozen: Array = arrivals > np.where(claims, changes, self._doubted) + self._timeout
        return frozen


class _Drift:
    """A detector for readings that stay the same while their own rates, which do change, say that they move."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._values: Sequence[object] = ()
        self._times: Sequence[float] = ()
        # Of a channel that repeats: the missing move, and since when.
        self._missing: dict[int, tuple[float, float]] = {}

    def stuck(self, arrivals: Sequence[float], values: Sequence[object], speeds: Sequence[float] | Array) -> list[int]:
        """Return the channels whose rates add up to a plain move that they have not made."""
        stuck, missing, times = [], {}, self._times
        for channel in compress(count(), map(eq, values, self._values)):
            if (elapsed := arrivals[channel] - times[channel]) >= 0:
                distance, since = self._missing.get(channel, (0.0, times[channel]))
                # Speeds below that of noise shrink it, so that it does not grow over a long rest.
                distance = max(distance + (abs(speeds[channel]) - NOISY_SPEED) * elapsed, 0.0)
                missing[channel] = distance, since
                if distance > PLAIN_MOVE and arrivals[channel] > since + self._timeout:
                    stuck.append(channel)
        self._values, self._times, self._missing = values, arrivals, missing
        return stuck


class FrozenSensors:
    """The guard against frozen sensors.

    A joint should follow its targets, and the IMU and the odometry should follow the joints.
    """

    def __init__(self, sync: SensorSync, timeout: float) -> None:
        self._joints = joints = sync.joints
        self._of_joints = _Stillness(len(joints.names), KP, timeout)
        self._imu = sync.imu if sync.imu and "orientation" in sync.imu.fields else None
        self._positions, self._orientation = _Drift(timeout), _Drift(timeout)
        others = (sensor for sensor in sync.sensors if isinstance(sensor, FixedInput))
        self._others = [(sensor, _Stillness(1, len(joints.names), timeout)) for sensor in others]

    def check(self, joint_limits: JointLimits, joint_command: Array | None) -> Fault | None:
        """Return the fault of a frozen sensor, if any. `joint_command` (5, joints) is None for a robot at rest."""
        joints = self._joints
        if joints.any_repeats and (frozen := self._frozen_joints(joint_limits, joint_command)).any():
            return Fault("frozen", f"joint_states: joint {joints.chosen(frozen)} is frozen. Check its driver")
        for sensor, stillness in self._others:
            if sensor.arrived > sensor.changed:
                times, claims = np.array([[sensor.arrived], [sensor.changed]]), np.array([sensor.claims_motion])
                cues = None if joint_command is None else joints.position[:, None]
                if stillness.frozen(times, claims, cues, PLAIN_MOVE)[0]:
                    return Fault("frozen", f"{sensor.topic}: its values are frozen. Check its driver")
        return self._half_frozen()

    def _half_frozen(self) -> Fault | None:
        joints, imu = self._joints, self._imu
        if joints.oldest_arrival() > -math.inf:
            stuck = self._positions.stuck(joints.arrivals.tolist(), joints.position.tolist(), joints.known_velocity())
            if stuck:
                names = listed([joints.names[joint] for joint in stuck])
                return Fault("frozen", f"joint_states: the position of {names} is frozen. Check its driver")
        if imu and imu.arrived > -math.inf:
            orientation, speed = imu.orientation_and_speed()
            if self._orientation.stuck([imu.arrived], [orientation], [speed]):
                return Fault("frozen", "imu/data: its orientation is frozen. Check its orientation filter")
        return None

    def _frozen_joints(self, joint_limits: JointLimits, joint_command: Array | None) -> Array:
        joints, interfaces = self._joints, joint_limits.interfaces
        plain = np.full((KP, len(interfaces)), math.inf)
        plain[POSITION, (interfaces == "position") & joint_limits.is_stiff] = PLAIN_MOVE
        plain[VELOCITY, interfaces == "velocity"] = PLAIN_SPEED_CHANGE
        plain[EFFORT] = np.where(interfaces == "effort", PLAIN_SHARE_OF_TORQUE * joint_limits.torque, math.inf)
        # Nothing can be said of a joint that is not measured.
        plain[:, ~joints.is_finite.any(axis=0)] = math.inf
        claims = np.abs(joints.known_velocity()) > PLAIN_SPEED
        times, cues = np.array([joints.arrivals, joints.changes]), None
        if joint_command is not None:
            # A change of mode trades a position error for an effort, which asks nothing new of the joint.
            cues = joint_command[:KP].copy()
            cues[POSITION] += joint_command[EFFORT] / np.where(joint_command[KP] > 0, joint_command[KP], math.inf)
            cues[EFFORT] += joint_command[KP] * (joint_command[POSITION] - joints.position)
        return self._of_joints.frozen(times, claims, cues, plain)
