"""Signs of a wrong set-up, which explain a fault or come before one. None of them stops the robot."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.fft import fft, fftfreq  # numpy would import these on first use, in the middle of a run.

from thrust_rl_ros.contract.limits import KP, POSITION
from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.diagnostics.observation_range import far_outside
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.status import Level, Status, warning_or
from thrust_rl_ros.utils.types import Array

_STEPS_KEPT = 100
_FEWEST_STEPS = 25
_USUAL_PERIOD = 0.02  # Of a faster policy, steps this far apart are kept, so that they span whole strides.

# Policies make torque by aiming past the joint, so an error is large if its torque is.
_LARGE_SHARE_OF_TORQUE = 0.5
_LEAST_LARGE_ERROR = 0.2
_LARGE_ERROR_WITHOUT_LIMIT = 1.5

_CHATTER_HZ = 10.0
# A torque that swings about its mean by this share of the limit heats a motor as a standing load of it would, and
# hammers its gears through their backlash. Without a limit, the swing of the targets is all there is to judge.
_CHATTER_TORQUE_SHARE = 0.05
_CHATTER_RMS = 0.05
_CHATTER_SHARE = 0.5
_FEWEST_SWINGS = 2.5  # Slower motion leaks into a window's lowest frequencies.
_USUAL_SCALE = 0.25  # Of an action that is no position, whose own scale is in other units.


class SetupChecks:
    """The last steps of a run, judged for signs of a wrong set-up when it is time to report."""

    def __init__(self, sync: SensorSync) -> None:
        self._sync = sync
        self._spacing = _spacing_of(sync.schedule.period)
        self._digest = ""
        self._joint_commands = 0
        self._frames: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._outputs: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._spaced_outputs: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._errors: deque[Array] = deque(maxlen=_STEPS_KEPT)
        self._kp = np.zeros(len(sync.joints.names))
        self._at_torque_limit = np.zeros(len(sync.joints.names), dtype=bool)

    def note_policy_step(self, slot: PolicySlot) -> None:
        """Take a policy's last step."""
        if slot.index == 0 or slot.digest != self._digest:
            self._digest, self._spacing = slot.digest, _spacing_of(slot.spec.control_dt)
            self._forget_policy_steps()
        self._outputs.append(slot.output)
        if slot.index % self._spacing == 0:
            self._frames.append(slot.frame.copy())
            self._spaced_outputs.append(slot.output)

    def note_joint_command(self, joint_command: Array) -> None:
        """Take a joint command (5, joints) that went to the robot."""
        self._joint_commands += 1
        if self._joint_commands % self._spacing == 0:
            self._errors.append(joint_command[POSITION] - self._sync.joints.position)
            self._kp = joint_command[KP]

    def note_torque_limit(self, joints: Array | None) -> None:
        """Take the joints whose targets were shrunk."""
        if joints is not None:
            self._at_torque_limit |= joints

    def take_torque_finding(self) -> list[str]:
        """Name the joints that have met their torque limit since the last call."""
        met, self._at_torque_limit = self._at_torque_limit, np.zeros_like(self._at_torque_limit)
        return [f"joint {self._sync.joints.chosen(met)} met its torque limit"] if met.any() else []

    def statuses(self, slot: PolicySlot, is_moving: bool, is_running: bool) -> Iterator[Status]:
        """Yield the statuses as of the first. The steps before a stop are reported once more, and then dropped."""
        if self._digest != slot.digest:
            self._forget_policy_steps()
        frames, errors = list(self._frames), list(self._errors)
        outputs, spaced_outputs = list(self._outputs), list(self._spaced_outputs)
        self._frames.clear()
        if not is_running:
            self._forget_policy_steps()
        if not is_moving:
            self._errors.clear()
        yield self._observation_status(slot, frames)
        # Spaced steps show a swing too slow for the last hundred, which show one too fast for those.
        chatters = _chatters(slot, spaced_outputs, self._spacing)
        yield warning_or("Tracking", self._tracking(slot, errors), "no large error")
        if self._spacing > 1:
            chatters |= _chatters(slot, outputs, 1)
        names = listed([slot.spec.action_joints[joint] for joint in np.flatnonzero(chatters)])
        advice = "Check the delay, the gains and the sensors' noise"
        yield warning_or("Chatter", [f"the action of joint {names} chatters. {advice}"] if names else [], "none")

    def _forget_policy_steps(self) -> None:
        for steps in (self._frames, self._outputs, self._spaced_outputs):
            steps.clear()

    def _observation_status(self, slot: PolicySlot, frames: Sequence[Array]) -> Status:
        sync, tables, statistics = self._sync, slot.tables, slot.spec.statistics
        if statistics is None:
            return Status("Observation", Level.OK, "not checked: the policy file has no statistics")
        if frames:
            findings = far_outside(tables, statistics, np.array(frames), is_running=True)
        elif any(sensor.problem(sync.now) for sensor in sync.sensors):
            return Status("Observation", Level.OK, "not checked: an input is not fit to use")
        else:
            for sensor in sync.sensors:
                sensor.fill(sync.state)
            try:
                frame = slot.preview(sync.state)
            except InputError as error:
                return Status("Observation", Level.WARN, str(error))
            findings = far_outside(tables, statistics, frame[None], is_running=False)
        return warning_or("Observation", findings, "within the training range")

    def _tracking(self, slot: PolicySlot, errors: Sequence[Array]) -> list[str]:
        if len(errors) < _FEWEST_STEPS:
            return []
        torque, is_stiff = slot.joint_limits.motor_torque, self._kp > 0
        large = np.maximum(_LARGE_SHARE_OF_TORQUE * torque / np.where(is_stiff, self._kp, 1.0), _LEAST_LARGE_ERROR)
        large[np.isinf(torque)] = _LARGE_ERROR_WITHOUT_LIMIT
        lagging = is_stiff & (np.abs(errors).mean(axis=0) > large)
        advice = "Check its motor, sign and gains, and whether it is blocked"
        return [f"joint {self._sync.joints.chosen(lagging)} is far from its target. {advice}"] if lagging.any() else []


def _spacing_of(period: float) -> int:
    return max(1, math.floor(_USUAL_PERIOD / period + 1e-9))


def _chatters(slot: PolicySlot, outputs: Sequence[Array], spacing: int) -> Array:
    """Return whether each action chatters, in outputs that are `spacing` steps apart."""
    spec, limits = slot.spec, slot.joint_limits
    count, interval = len(spec.action_joints), spacing * spec.control_dt
    # A policy with a table switches by design.
    if len(outputs) < _FEWEST_STEPS or spec.action.table:
        return np.zeros(count, dtype=bool)
    is_position = [mode.endswith("position") for mode in spec.action_modes.values()]
    scale, driven = np.abs(each(spec.action.scale, count, "")), limits.action_columns
    harmful = _CHATTER_TORQUE_SHARE * limits.motor_torque[driven]
    by_targets = np.where(is_position, scale, _USUAL_SCALE) / _CHATTER_RMS
    by_torque = scale * limits.gain[driven] / np.where(harmful > 0, harmful, math.inf)
    # In units of the swing that does harm.
    swings = np.array(outputs) * np.where(np.isfinite(harmful), by_torque, by_targets)
    window = np.hanning(len(swings))[:, None]
    power = np.square(np.abs(fft((swings - swings.mean(axis=0)) * window, axis=0)))
    power /= len(swings) * np.square(window).sum()
    # A slow policy chatters at the fastest that it can.
    lowest = max(min(_CHATTER_HZ, 0.4 / interval), _FEWEST_SWINGS / (len(swings) * interval))
    fast = power[np.abs(fftfreq(len(swings), interval)) >= lowest].sum(axis=0)
    chatters: Array = (fast > 1) & (fast > _CHATTER_SHARE * power.sum(axis=0))
    return chatters
