"""Finds a sensor whose messages keep coming, with values that no longer change."""

import math

import numpy as np

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.control.inputs import Fault, FixedInput
from thrust_rl_ros.control.sampling import Sampler
from thrust_rl_ros.safety.envelope import KP, Envelope

# A coarse encoder at rest repeats itself too. These are changes that no sensor could miss.
PLAIN_MOVE = 0.15
PLAIN_SPEED_CHANGE = 1.0
PLAIN_SHARE_OF_TORQUE = 0.25
PLAIN_SPEED = 0.1


class _Stillness:
    """Watches channels that may each stand still, and the cues that say whether they should."""

    def __init__(self, channels: int, cues: int, timeout: float) -> None:
        self._timeout = timeout
        self._changes, self._noticed, self._doubted = np.full((3, channels), math.nan)
        self._stamps = np.zeros(channels, dtype=np.int64)
        self._cues = np.zeros((cues, channels))

    def frozen(self, arrivals: Array, changes: Array, stamps: Array, claims: Array, cues: Array, plain: Array) -> Array:
        """Return which channels stood still for too long, while they claimed to move or a cue changed plainly."""
        new = changes != self._changes
        self._changes[new], self._noticed[new], self._doubted[new] = changes[new], arrivals[new], math.inf
        self._stamps[new], self._cues[:, new] = stamps[new], cues[:, new]
        cued = (np.abs(cues - self._cues) > plain).any(axis=0)
        np.minimum(self._doubted, arrivals, out=self._doubted, where=cued)
        repeats_stamp = (stamps == self._stamps) & (stamps != 0) & (arrivals > self._noticed)
        frozen: Array = arrivals > np.where(claims | repeats_stamp, changes, self._doubted) + self._timeout
        return frozen


class FrozenSensors:
    """A joint should follow its targets, and the IMU and the odometry should follow the joints."""

    def __init__(self, sampler: Sampler, timeout: float) -> None:
        self._joints = joints = sampler.joints
        self._of_joints = _Stillness(len(joints.names), KP, timeout)
        others = (sensor for sensor in sampler.sensors if isinstance(sensor, FixedInput))
        self._others = [(sensor, _Stillness(1, len(joints.names), timeout)) for sensor in others]

    def check(self, envelope: Envelope, command: Array) -> Fault | None:
        """Return the fault of a frozen sensor, if there is one. `command` is the one in force."""
        joints = self._joints
        if (joints.arrivals > joints.changes).any():
            interfaces = envelope.interfaces
            plain = np.full((KP, len(interfaces)), math.inf)
            plain[0, (interfaces == "position") & envelope.is_stiff] = PLAIN_MOVE
            plain[1, interfaces == "velocity"] = PLAIN_SPEED_CHANGE
            plain[2] = np.where(interfaces == "effort", PLAIN_SHARE_OF_TORQUE * envelope.torque, math.inf)
            # Nothing can be said of a joint that is not measured.
            plain[:, ~joints.is_finite.any(axis=0)] = math.inf
            claims = (np.abs(joints.velocity) > PLAIN_SPEED) & joints.is_finite.all(axis=0)
            frozen = self._of_joints.frozen(joints.arrivals, joints.changes, joints.stamps, claims, command[:KP], plain)
            if frozen.any():
                return Fault("frozen", f"joint_states: joint {joints.chosen(frozen)} is frozen. Check its driver")
        for sensor, stillness in self._others:
            if sensor.arrived > sensor.changed:
                arrived, changed = np.array([sensor.arrived]), np.array([sensor.changed])
                claims, plain = np.array([sensor.claims_motion]), np.array(PLAIN_MOVE)
                if stillness.frozen(arrived, changed, sensor.stamps, claims, joints.position[:, None], plain)[0]:
                    return Fault("frozen", f"{sensor.topic}: its values are frozen. Check its driver")
        return None
