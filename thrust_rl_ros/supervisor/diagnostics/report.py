"""What the policy node reports about itself, worked out without ROS."""

import math
from collections.abc import Iterator

import numpy as np

from thrust_rl_ros.inputs.sensors import Input, OdometryInput
from thrust_rl_ros.messages.encode import encode_diagnostics
from thrust_rl_ros.messages.topics import DRIVER_STATE_TOPIC
from thrust_rl_ros.supervisor.modes import Mode
from thrust_rl_ros.supervisor.supervisor import Supervisor, describe
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.status import Level, Status, warning_or

_REPORTS_FOR_DISCOVERY = 2  # Until DDS has found the publishers, silence is no news.
_TRIED_BY_A_CHECK = ("target_rate", "tilt")
_DOING = {
    Mode.PASSIVE: "passive: waiting for a request",
    Mode.STAND: "standing",
    Mode.RUN: "running",
    Mode.LIE: "lying down",
    Mode.DAMPING: "stopped by a fault, until a clear",
}


class SupervisorReport:
    """The supervisor's diagnostic statuses. Each report covers the time since the last."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._reports = 0
        self._reported_malformed = dict.fromkeys(supervisor.inputs, 0)
        self._standing_faults: dict[Input, str] = {}

    def report(self) -> list[Status]:
        """Return every status."""
        return list(self.statuses())

    def statuses(self) -> Iterator[Status]:
        """Likewise, one by one. The supervisor may step in between."""
        supervisor = self._supervisor
        self._reports += 1
        was_moving, was_running = supervisor.is_moving, supervisor.is_running
        # These two must agree.
        yield from (self._policy_status(), self._safety_status())
        if not supervisor.policy_set.is_one_file:
            yield self._set_status()
        yield self._limits_status()
        yield self._device_status()
        yield supervisor.timing.report()
        yield from map(self._input_status, supervisor.inputs)
        if (imu := supervisor.guards.imu) and imu.has_gyro:
            yield warning_or("Gyro", [imu.gyro.finding] if imu.gyro.finding else [], "no disagreement seen")
        # The steps before a fault that came meanwhile are kept for the report that tells of it.
        is_moving, is_running = was_moving or supervisor.is_moving, was_running or supervisor.is_running
        yield from supervisor.setup_checks.statuses(supervisor.switcher.active, is_moving, is_running)

    def serialised(self, stamp: int, host: str) -> bytes:
        """Return a report as a DiagnosticArray, for a recording that is made without a node."""
        rows = [
            (each.level, each.name, each.message, {key: str(value) for key, value in each.values.items()})
            for each in self.statuses()
        ]
        return encode_diagnostics(stamp, host, rows)

    def _policy_status(self) -> Status:
        supervisor = self._supervisor
        slot, level, message = supervisor.switcher.active, Level.OK, _DOING[supervisor.mode]
        if not supervisor.is_active:
            message = "inactive"
        elif supervisor.parameters.dry_run:
            level, message = Level.WARN, "dry run: commanding nothing"
        elif supervisor.is_running:
            message += f" ({slot.name})" * (not supervisor.policy_set.is_one_file)
            message += ", with exploration" * bool(slot.exploration)
        values: dict[str, object] = {"mode": supervisor.mode.value, "name": slot.spec.name}
        values |= {"file": slot.path.absolute(), "sha256": slot.digest}
        values |= {"control_hz": 1 / slot.spec.control_dt, "steps": supervisor.timing.steps}
        if not supervisor.policy_set.is_one_file:
            values |= {"policy": slot.name, "policies": " ".join(supervisor.switcher.slots)}
        values |= {f"command_{name}": span.described() for name, span in slot.spans.items()}
        return Status("Policy", level, message, values)

    def _set_status(self) -> Status:
        supervisor, switcher = self._supervisor, self._supervisor.switcher
        values: dict[str, object] = {}
        for name, entry in supervisor.policy_set.entries.items():
            slot = switcher.slots[name]
            parts = (slot.path.name, slot.backend.value, entry.button, entry.then and f"then {entry.then}")
            values[name] = ", ".join(filter(None, parts))
        findings = [
            f"{name}: {reason}"
            for name, slot in switcher.slots.items()
            if not supervisor.policy_set.entries[name].when and (reason := switcher.why_unproven(slot))
        ]
        return warning_or("Policies", findings, f"loaded: {listed(list(switcher.slots))}", values)

    def _safety_status(self) -> Status:
        supervisor = self._supervisor
        if fault := supervisor.fault:
            return Status("Safety", Level.ERROR, f"fault: {describe(fault)}", {"guard": fault.guard})
        if not supervisor.is_moving and (blocking_fault := supervisor.blocking_fault()):
            values: dict[str, object] = {"guard": blocking_fault.guard, "reading": blocking_fault.reading}
            # A sensor's own status says what is wrong with it.
            is_told = any(sensor.problem(supervisor.sync.now) for sensor in supervisor.sync.sensors)
            is_told |= blocking_fault.message.startswith(DRIVER_STATE_TOPIC)  # The driver logs that itself.
            is_news = self._reports > _REPORTS_FOR_DISCOVERY if supervisor.sync.awaits_clock else not is_told
            return Status("Safety", Level.WARN, f"cannot start: {blocking_fault.message}", values, is_news)
        return Status("Safety", Level.OK, "no fault", {"guard": ""})

    def _limits_status(self) -> Status:
        supervisor = self._supervisor
        joint_limits, joints = supervisor.switcher.joint_limits, supervisor.sync.joints
        # A robot without an IMU neither tilts nor stands.
        unknown = [name for name in joint_limits.unknown if name != "tilt" or supervisor.sync.imu]
        unknown += ["stand"] * bool(supervisor.sync.imu and not joint_limits.can_stand)
        findings = supervisor.setup_checks.take_torque_finding()
        # A standing warning on a robot that is well would hide the next. A check has passed under these fallbacks.
        record = supervisor.switcher.active.simulation
        tried = [name for name in unknown if name in _TRIED_BY_A_CHECK and record and record.outcome == "passed"]
        if unknown := [name for name in unknown if name not in tried]:
            findings.append(f"unknown limits: {', '.join(unknown)}. Add them to the policy's contract")
        has_limit = np.isfinite([np.minimum(-joint_limits.low, joint_limits.high), joint_limits.velocity])
        has_limit[1] &= joint_limits.stated.velocity is not None
        unchecked = has_limit & ~joints.is_finite & ~joints.needed & (joints.arrivals > -math.inf)
        for field, row in zip(("position", "velocity"), unchecked, strict=True):
            if row.any():
                findings.append(f"the {field} of {joints.chosen(row)} is not measured, so its limit is not checked")
        if supervisor.guards.off:
            findings.append(f"guards switched off: {', '.join(sorted(supervisor.guards.off))}")
        return warning_or("Limits", findings, "none met", {"not in the contract": ", ".join(tried) or "none"})

    def _device_status(self) -> Status:
        policy = self._supervisor.switcher.active
        backend, warning = policy.backend, policy.warning
        values: dict[str, object] = {"device": backend.device, "backend": backend.value}
        return Status("Device", Level.WARN if warning else Level.OK, warning or backend.value, values)

    def _input_status(self, source: Input) -> Status:
        now = self._supervisor.sync.now
        problem = source.problem(now)
        level, message = (Level.ERROR, problem.message) if problem else (Level.OK, source.remark(now))
        if source.malformed > self._reported_malformed[source]:
            # While they keep coming the first stands for all, so that it is logged once.
            fault = self._standing_faults.setdefault(source, source.last_malformed)
            level, message = max(level, Level.WARN), f"dropped a malformed message: {fault}. Check its publisher"
        else:
            self._standing_faults.pop(source, None)
        self._reported_malformed[source] = source.malformed
        age = now - source.oldest_arrival()
        values: dict[str, object] = {
            "rate_hz": 1 / source.period if source.period and age <= source.timeout else 0.0,
            "age_ms": 1e3 * age if math.isfinite(age) else "never heard",
            "received": source.received,
            "malformed": source.malformed,
        }
        if isinstance(source, OdometryInput):
            values |= dict(zip(("vx", "vy", "vz"), source.velocity, strict=False))
        # A message from before /clock was first heard looks old.
        worth_logging = (
            source.malformed > 0
            or (source.received and age <= source.timeout)
            or self._reports > _REPORTS_FOR_DISCOVERY
        )
        return Status(
            f"Input {source.topic.replace('/', ' ').strip('~ ')}", level, message, values, bool(worth_logging)
        )
