"""The conditions under which the robot must not move. docs/reference-deploy.md lists them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from thrust_rl_ros.contract.legs import UP
from thrust_rl_ros.contract.limits import KP, POSITION, JointLimits, lack_of
from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.frozen import FrozenSensors
from thrust_rl_ros.supervisor.imu_checks import ImuChecks
from thrust_rl_ros.supervisor.lag import LaggingSensors
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.rivals import Rivals
from thrust_rl_ros.utils.types import Array

_UPSIDE_DOWN = math.radians(150)
_STUCK = 0.4  # rad from the stand pose, at full torque.
_TOO_SLOW = 1.9
# A robot may crouch for a moment, as when it lands.
_SECONDS_BETWEEN_LOOKS, _LOOKS_DOWN = 0.2, 3


class Guards:
    """The checks that stop the robot.

    Each method returns the first fault that a guard finds, if that guard is on.
    """

    def __init__(self, sync: SensorSync, parameters: PolicyParameters, period: float) -> None:
        """`period` is that of the fastest policy."""
        self._sync = sync
        self._parameters = parameters
        self._period = period
        self.off = frozenset(parameters.guards_off)
        self._frozen = FrozenSensors(sync, parameters.frozen_timeout)
        self.lag, self.rivals = LaggingSensors(sync), Rivals(sync.joints)
        self.imu = ImuChecks(sync.imu) if sync.imu and "orientation" in sync.imu.fields else None
        self._clock, self._clock_moved = 0.0, math.inf
        self._looked_at, self._looks_down = -math.inf, 0

    def on(self, faults: Iterable[Fault | None]) -> Fault | None:
        """Return the first of these faults whose guard is on."""
        for fault in faults:
            if fault and fault.guard not in self.off:
                return fault
        return None

    def message(self, source: Input) -> Fault | None:
        """Judge the message that a sensor has just sent."""
        return self.on([_with_topic(source, source.flaw)])

    def policy(self, slot: PolicySlot) -> Fault | None:
        """Judge what is known of a policy before it has moved anything."""
        faults = []
        if slot.joint_limits.missing:
            faults.append(Fault("limits", lack_of(slot.joint_limits.missing)))
        if slot.posture.hides_falls:
            advice = "Run `thrust-rl check FILE --robot XML`, which records the legs, or lower limits.tilt"
            faults.append(Fault("limits", f"its tilt limit would let the robot lie on the ground. {advice}"))
        if slot.simulation and slot.simulation.outcome == "fell":
            advice = (
                "Correct it until `thrust-rl check` passes or, to watch it in a simulator, set guards_off:=evidence"
            )
            faults.append(
                Fault("evidence", f"the policy fell or was stopped in its check on {slot.simulation.model}. {advice}")
            )
        return self.on(faults)

    def robot(self, slot: PolicySlot, joint_command: Array | None, step: int | None) -> Fault | None:
        """Judge the sensors and what they show.

        `joint_command` (5, joints) is None for a robot at rest, and `step` is the policy's, if that runs.
        """
        sync = self._sync
        if sync.awaits_clock:
            return Fault("absent", "/clock: no time yet. Start the simulator, or unset use_sim_time")
        if (fault := self.rivals.fault(sync.now)) and fault.guard not in self.off:
            return fault
        for sensor in sync.sensors:
            if (fault := sensor.problem(sync.now)) and fault.guard not in self.off:
                return _with_topic(sensor, fault)
        frozen, imu = self._frozen.check(slot.joint_limits, joint_command), self.imu
        wrong_imu = ((imu.swapped_order() if joint_command is None else None) or imu.fault) if imu else None
        return self.on((frozen, self.lag.fault, wrong_imu)) or self.limits(slot, step)

    def limits(self, slot: PolicySlot, step: int | None) -> Fault | None:
        """Judge the robot's tilt, and each joint's position and speed."""
        imu = self._sync.imu
        tilt, limit = imu.tilt() if imu else 0.0, slot.posture.tilt_limit(step)
        if tilt <= limit and slot.joint_limits.bearable.contains(self._sync.joints.readings):
            return None
        return self.on(self._broken_limits(slot.joint_limits, tilt, limit))

    def fall(self, slot: PolicySlot, step: int | None) -> Fault | None:
        """Judge the height of a robot that should be up. Call it after each such step."""
        sync = self._sync
        since_look = sync.now - self._looked_at
        if 0 <= since_look < _SECONDS_BETWEEN_LOOKS:
            return None
        if not 0 <= since_look < 2 * max(_SECONDS_BETWEEN_LOOKS, slot.spec.control_dt):
            self._looks_down = 0
        is_down = slot.posture.has_collapsed(sync.joints.position, sync.imu.up() if sync.imu else UP, step)
        self._looked_at, self._looks_down = sync.now, self._looks_down + 1 if is_down else 0
        if self._looks_down < _LOOKS_DOWN:
            return None
        return self.on([Fault("fall", "the robot has collapsed. Check its motors, its load and the policy")])

    def stand(self, slot: PolicySlot) -> Fault | None:
        """Judge a robot that should by now be in its stand pose. A policy would take over from a leg that is not."""
        joints, limits, posture = self._sync.joints, slot.joint_limits, slot.posture
        if not (posture.legs and posture.legs.span_a_plane and posture.holds_pose):
            return None
        error = np.abs(limits.stand[POSITION] - joints.position)
        is_stuck = (error > _STUCK) & (error * limits.stand[KP] > limits.motor_torque)
        if not is_stuck.any():
            return None
        advice = "Check its motor, its sign, and whether it is blocked"
        return self.on([Fault("fall", f"joint {joints.chosen(is_stuck)} has not reached the stand pose. {advice}")])

    def sensor_rate(self) -> Fault | None:
        """Judge whether the joint states come often enough to run the policy at its own rate."""
        period = self._sync.joints.period
        if not _TOO_SLOW * self._period < period < math.inf:
            return None
        message = f"joint_states: they come too seldom for a policy of {1 / self._period:g} Hz. Raise the driver's rate"
        return self.on([Fault("overrun", message, f"{1 / period:.0f} Hz")])

    def forget(self) -> None:
        """Start anew, after time has gone back."""
        self.lag.forget()
        self.rivals.forget()

    def policy_step(self, slot: PolicySlot) -> Fault | None:
        """Judge the step that a policy has just taken."""
        is_slow = min(slot.durations) > slot.spec.control_dt or slot.durations[-1] > self._parameters.sensor_timeout
        if not is_slow and slot.sane_outputs.contains(slot.output):
            return None
        return self.on(self._step_faults(slot, is_slow))

    def lateness(self, last_step: float) -> Fault | None:
        """Judge the time since the robot was last commanded."""
        gap = self._sync.now - last_step
        if gap <= self._longest_gap:
            return None
        message = f"no step for over {self._longest_gap:g} s. Check the CPU's load and the sensors' rates"
        return self.on([Fault("overrun", message, f"{gap:.3f} s")])

    def clock(self, clock: float, steady: float) -> tuple[Fault | None, float]:
        """Judge simulated time. Also return how long it has stood still, if that is a fault."""
        jump, waited = clock - self._clock, steady - self._clock_moved
        fault, stalled = None, 0.0
        if jump:
            if jump < 0 or (self._clock > 0 and jump > max(self._longest_gap, 2 * waited)):
                message = f"/clock jumped {'back' if jump < 0 else 'forward'}. Was the simulator reset?"
                fault = self.on([Fault("time", message, f"{jump:+.3f} s")])
            self._clock, self._clock_moved = clock, steady
        elif waited > self._parameters.clock_timeout:
            message = f"/clock stands still for over {self._parameters.clock_timeout:g} s. Check the simulator"
            fault = self.on([Fault("time", message)])
            stalled = waited if fault else 0.0
        return fault, stalled

    @property
    def _longest_gap(self) -> float:
        """Longer than a sensor's timeout, so that a sensor that stops gets the blame."""
        return self._parameters.sensor_timeout + 2 * self._sync.schedule.period

    def _broken_limits(self, joint_limits: JointLimits, tilt: float, limit: float) -> Iterator[Fault]:
        joints = self._sync.joints
        if tilt > limit:
            advice = "Set the robot upright"
            if tilt > _UPSIDE_DOWN:
                advice = "The robot or its IMU is upside down: see imu_roll. A quaternion as w, x, y, z looks so too"
            message = f"the tilt is over the limit of {math.degrees(limit):.0f} degrees. {advice}"
            yield Fault("tilt", message, f"{math.degrees(tilt):.0f} degrees")
        low, high = joint_limits.bearable.low[POSITION], joint_limits.bearable.high[POSITION]
        beyond = np.maximum(low - joints.position, joints.position - high)
        if beyond[worst := beyond.argmax()] > 0:
            advice = "Check its name, sign and zero"
            message = f"joint {joints.chosen(beyond > 0)} is beyond its position limit. {advice}"
            yield Fault("position", message, f"{joints.names[worst]} at {joints.position[worst]:.3g}")
        beyond = np.abs(joints.velocity) - joint_limits.overspeed
        if beyond[worst := beyond.argmax()] > 0:
            message = f"joint {joints.chosen(beyond > 0)} is faster than its velocity limit. Check its units and gains"
            yield Fault("velocity", message, f"{joints.names[worst]} at {joints.velocity[worst]:.3g}")

    def _step_faults(self, slot: PolicySlot, is_slow: bool) -> Iterator[Fault]:
        size, limit = np.abs(slot.output), slot.joint_limits.action
        if size[worst := size.argmax()] > limit:
            joint = "" if slot.spec.action.table else f" of joint {slot.spec.action_joints[worst]}"
            message = f"the action{joint} ran away, past the limit of {limit:g}. See the Observation status"
            yield Fault("action", message, f"{slot.output[worst]:.3g}")
        if is_slow:
            message = "the policy takes longer than its control period. Check the CPU's load and the device"
            yield Fault("overrun", message, f"{round(1e3 * slot.durations[-1], 1):g} ms")


def _with_topic(source: Input, fault: Fault | None) -> Fault | None:
    return fault and fault._replace(message=f"{source.topic}: {fault.message}")
