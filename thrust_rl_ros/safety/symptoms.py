"""Signs of a wrong set-up, which explain a fault or come before one. None of them stops the robot."""

from collections import deque
from typing import Any

import numpy as np
from numpy.fft import fft, fftfreq  # numpy would import these on first use, in the middle of a run.

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.contract.values import each
from thrust_rl_ros.control.sampling import Sampler
from thrust_rl_ros.control.status import Level, Status, warning_or
from thrust_rl_ros.errors import InputError, listed
from thrust_rl_ros.safety.envelope import KP, POSITION
from thrust_rl_ros.safety.gyro_check import GyroCheck
from thrust_rl_ros.safety.pilot import Pilot
from thrust_rl_ros.safety.ranges import far_outside

_STEPS_KEPT = 100
_FEWEST_STEPS = 25

# Policies make torque by aiming past the joint, so an error is large if its torque is.
_LARGE_SHARE_OF_TORQUE = 0.5
_LEAST_LARGE_ERROR = 0.2
_LARGE_ERROR_WITHOUT_LIMIT = 1.5

_CHATTER_HZ = 10.0
_CHATTER_RMS = 0.15
_CHATTER_SHARE = 0.5
_USUAL_SCALE = 0.25  # Of an action that is no position, whose own scale is in other units.


class Symptoms:
    """Keeps the last steps, and judges them when it is time to report."""

    def __init__(self, sampler: Sampler, period: float) -> None:
        self._sampler = sampler
        self._gyro = GyroCheck(longest_gap=min(3 * period, 0.1))
        self._has_gyro = bool(sampler.imu and {"orientation", "angular_velocity"} <= sampler.imu.fields.keys())
        self._digest = ""
        self._frames: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._outputs: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._errors: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._kp = np.zeros(len(sampler.joints.names))
        self._at_torque_limit = np.zeros(len(sampler.joints.names), dtype=bool)

    def note_imu(self) -> None:
        """Take the IMU's part of a sample, in any mode."""
        sampler = self._sampler
        if self._has_gyro and sampler.imu and not sampler.imu.problem(sampler.now):
            state: Any = sampler.state
            self._gyro.note(sampler.now, state.orientation, state.angular_velocity)

    def note_decision(self, pilot: Pilot) -> None:
        """Take a policy's last step."""
        if pilot.index == 0 or pilot.policy.digest != self._digest:
            self._digest = pilot.policy.digest
            self._frames.clear()
            self._outputs.clear()
        self._frames.append(pilot.runner.frame.copy())
        self._outputs.append(pilot.output)

    def note_command(self, command: Array) -> None:
        """Take a command that went to the robot."""
        self._errors.append(command[POSITION] - self._sampler.joints.position)
        self._kp = command[KP]

    def note_torque_limit(self, joints: Array | None) -> None:
        """Take the joints whose targets were shrunk."""
        if joints is not None:
            self._at_torque_limit |= joints

    def take_torque_finding(self) -> list[str]:
        """Name the joints that have met their torque limit since the last call."""
        met, self._at_torque_limit = self._at_torque_limit, np.zeros_like(self._at_torque_limit)
        return [f"joint {self._sampler.joints.chosen(met)} met its torque limit"] if met.any() else []

    def report(self, pilot: Pilot, is_moving: bool, is_running: bool) -> list[Status]:
        """Return the statuses. The steps before a stop are reported once more, and then dropped."""
        if self._digest != pilot.policy.digest:
            self._frames.clear()
            self._outputs.clear()
        gyro = self._gyro.finding
        statuses = [
            self._observation_status(pilot),
            *([warning_or("Gyro", [gyro] if gyro else [], "no disagreement seen")] if self._has_gyro else []),
            warning_or("Tracking", self._tracking(pilot), "no large error"),
            warning_or("Chatter", self._chatter(pilot), "none"),
        ]
        self._frames.clear()
        if not is_running:
            self._outputs.clear()
        if not is_moving:
            self._errors.clear()
        return statuses

    def _observation_status(self, pilot: Pilot) -> Status:
        sampler, tables, statistics = self._sampler, pilot.runner.tables, pilot.spec.statistics
        if statistics is None:
            return Status("Observation", Level.OK, "not checked: the policy file has no statistics")
        if self._frames:
            findings = far_outside(tables, statistics, np.array(self._frames), is_running=True)
        elif any(sensor.problem(sampler.now) for sensor in sampler.sensors):
            return Status("Observation", Level.OK, "not checked: an input is not fit to use")
        else:
            for sensor in sampler.sensors:
                sensor.fill(sampler.state)
            try:
                frame = pilot.runner.preview(pilot.in_own_order(sampler.state))
            except InputError as error:
                return Status("Observation", Level.WARN, str(error))
            findings = far_outside(tables, statistics, frame[None], is_running=False)
        return warning_or("Observation", findings, "within the training range")

    def _tracking(self, pilot: Pilot) -> list[str]:
        if len(self._errors) < _FEWEST_STEPS:
            return []
        torque, is_stiff = pilot.envelope.torque, self._kp > 0
        large = np.maximum(_LARGE_SHARE_OF_TORQUE * torque / np.where(is_stiff, self._kp, 1.0), _LEAST_LARGE_ERROR)
        large[np.isinf(torque)] = _LARGE_ERROR_WITHOUT_LIMIT
        lagging = is_stiff & (np.abs(self._errors).mean(axis=0) > large)
        advice = "Check its motor, sign and gains, and whether it is blocked"
        return (
            [f"joint {self._sampler.joints.chosen(lagging)} is far from its target. {advice}"] if lagging.any() else []
        )

    def _chatter(self, pilot: Pilot) -> list[str]:
        spec = pilot.spec
        # A policy with a table switches by design.
        if len(self._outputs) < _FEWEST_STEPS or spec.action.table:
            return []
        count = len(spec.action_joints)
        is_position = [mode.endswith("position") for mode in spec.action_modes.values()]
        targets = np.array(self._outputs) * np.where(is_position, each(spec.action.scale, count, ""), _USUAL_SCALE)
        window = np.hanning(len(targets))[:, None]
        power = np.square(np.abs(fft((targets - targets.mean(axis=0)) * window, axis=0)))
        power /= len(targets) * np.square(window).sum()
        # A slow policy chatters at the fastest that it can.
        is_fast = np.abs(fftfreq(len(targets), spec.control_dt)) >= min(_CHATTER_HZ, 0.4 / spec.control_dt)
        fast = power[is_fast].sum(axis=0)
        joints = np.flatnonzero((fast > _CHATTER_RMS**2) & (fast > _CHATTER_SHARE * power.sum(axis=0)))
        names = listed([spec.action_joints[joint] for joint in joints])
        advice = "Check the delay, the gains and the sensors' noise"
        return [f"the action of joint {names} chatters. {advice}"] if names else []
