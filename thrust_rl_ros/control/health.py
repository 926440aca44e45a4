"""What the policy node reports about itself, worked out without ROS."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from thrust_rl_ros.control.inputs import CommandInput, Input
from thrust_rl_ros.control.loading import LoadedPolicy
from thrust_rl_ros.control.loop import ControlLoop

STEPS_KEPT = 500
_REPORTS_FOR_DISCOVERY = 2  # Until DDS has found the publishers, silence is no news.
METRICS = (
    "rate_hz",
    "missed_deadlines",
    *(f"{name}_{figure}_ms" for name in ("step_time", "sensor_age") for figure in ("p50", "p99", "max")),
)


class Level(IntEnum):
    """The levels of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Status:
    """One line in rqt. Its message stays the same while the condition does, so that it is logged once."""

    name: str
    level: Level
    message: str
    values: dict[str, object] = field(default_factory=dict)
    worth_logging: bool = True


class Health:
    """Collects the timing of steps, and reports on the time since the last report."""

    def __init__(self, loop: ControlLoop, policy: LoadedPolicy, facts: dict[str, object]) -> None:
        """`facts` are added to the policy's status."""
        self._loop = loop
        self._policy = policy
        self._facts = facts
        self._step_times, self._sensor_ages = np.zeros((2, STEPS_KEPT))
        self._steps = 0
        self._reports = 0
        self._reported_steps = 0
        self._reported_step_at = -math.inf
        self._reported_missed = 0
        self._reported_malformed = dict.fromkeys(loop.inputs, 0)
        self._standing_faults: dict[Input, str] = {}
        self.metrics: dict[str, float] = {}

    def note_step(self, duration: float, sensor_age: float) -> None:
        """Count a step; both figures are in seconds."""
        slot = self._steps % STEPS_KEPT
        self._step_times[slot] = duration
        self._sensor_ages[slot] = sensor_age
        self._steps += 1
        if self._loop.index == 0:
            self._reported_steps, self._reported_step_at = self._steps, self._loop.now

    def report(self, active: bool, dry_run: bool) -> list[Status]:
        """Return every status, and renew `metrics`."""
        self._reports += 1
        inputs = [self._input_status(source) for source in self._loop.inputs]
        return [self._policy_status(active, dry_run), self._device_status(), self._timing_status(), *inputs]

    def _policy_status(self, active: bool, dry_run: bool) -> Status:
        loop, spec = self._loop, self._loop.runner.spec
        waiting = ["/clock"] if loop.awaits_clock else [s.topic for s in loop.sensors if s.problem(loop.now)]
        # A failure stands until it has been reported, however brief it was.
        failure, loop.failure = loop.failure, ""
        if failure:
            level, message = Level.ERROR, f"a step commanded nothing: {failure}"
        elif not active:
            level, message = Level.OK, "inactive"
        elif waiting:
            level, message = Level.WARN, f"sending nothing: waiting for {', '.join(waiting)}"
        else:
            level, message = (Level.WARN, "dry run: commanding nothing") if dry_run else (Level.OK, "running")
        values = {"name": spec.name, "sha256": self._policy.digest, "control_hz": 1 / spec.control_dt}
        # A sensor's own status says what is wrong with it.
        worth_logging = (
            level == Level.ERROR or not waiting or (loop.awaits_clock and self._reports > _REPORTS_FOR_DISCOVERY)
        )
        return Status("Policy", level, message, {**values, **self._facts, "steps": self._steps}, worth_logging)

    def _device_status(self) -> Status:
        backend, warning = self._loop.runner.backend, self._policy.warning
        values: dict[str, object] = {"device": backend.device, "backend": backend.value}
        return Status("Device", Level.WARN if warning else Level.OK, warning or backend.value, values)

    def _timing_status(self) -> Status:
        schedule = self._loop.schedule
        # From step to step, so that the figure does not depend on where the report falls between two.
        steps, span = self._steps - self._reported_steps, schedule.last_step - self._reported_step_at
        self.metrics = {"rate_hz": steps / span if steps and span > 0 else 0.0, "missed_deadlines": schedule.missed}
        for name, ring in (("step_time", self._step_times), ("sensor_age", self._sensor_ages)):
            ordered = np.sort(ring[: self._steps])
            for figure, share in (("p50", 0.5), ("p99", 0.99), ("max", 1.0)) if self._steps else ():
                self.metrics[f"{name}_{figure}_ms"] = 1e3 * float(ordered[math.ceil(share * len(ordered)) - 1])
        missed_any = schedule.missed > self._reported_missed
        self._reported_steps, self._reported_step_at = self._steps, schedule.last_step
        self._reported_missed = schedule.missed
        if missed_any:
            message = "deadlines were missed. Check that the sensors are as fast as the policy, and the CPU's load"
            return Status("Timing", Level.WARN, message, dict(self.metrics))
        return Status("Timing", Level.OK, "on time" if steps else "not stepping", dict(self.metrics))

    def _input_status(self, source: Input) -> Status:
        loop = self._loop
        problem = source.problem(loop.now)
        level, message = (Level.ERROR, problem) if problem else (Level.OK, "fresh")
        if source.malformed > self._reported_malformed[source]:
            # While they keep coming the first stands for all, so that it is logged once.
            fault = self._standing_faults.setdefault(source, source.last_malformed)
            level, message = max(level, Level.WARN), f"dropped a malformed message: {fault}. Check its publisher"
        else:
            self._standing_faults.pop(source, None)
        if level == Level.OK and isinstance(source, CommandInput) and not source.is_live(loop.now):
            message = f"no recent {source.message_type}: the command is zero"
        self._reported_malformed[source] = source.malformed
        age = loop.now - source.oldest_arrival()
        values: dict[str, object] = {
            "rate_hz": 1 / source.period if source.period and age <= source.timeout else 0.0,
            "age_ms": 1e3 * age,
            "received": source.received,
            "malformed": source.malformed,
        }
        worth_logging = source.received + source.malformed > 0 or self._reports > _REPORTS_FOR_DISCOVERY
        return Status(f"Input {source.topic.replace('/', ' ').strip()}", level, message, values, worth_logging)
