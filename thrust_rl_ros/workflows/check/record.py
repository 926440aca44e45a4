"""What a check leaves in the policy's file: its outcome, and the limits that it found to be safe."""

from typing import Any

import numpy as np

from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.policy_file import decode_policy, encode_policy, with_evidence
from thrust_rl_ros.contract.spec import Statistics
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.types import OnProgress
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.commands import command_ends, extreme_commands
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.trial import Trial, try_once

_SHARES_OF_BRISK = (1.0, 0.5)
_SECONDS_AT_AN_END = 3.0
# Catching a push takes far more than walking does, and a stop would turn it into a fall.
HEADROOM = 4.0
_LEAST_VELOCITY_LIMIT, _LEAST_ACTION_LIMIT = 30.0, 10.0


def allowing(subject: Subject, commands: Any) -> Subject:
    """Return a subject whose supervisor lets these commands through."""
    if subject.command.kind != "velocity":
        return subject
    size = np.abs(np.reshape(commands, (-1, subject.command.size))).max(axis=0)
    return subject.under(subject.record.model_copy(update={"command_limits": list(zip(-size, size, strict=True))}))


def record_of(
    subject: Subject, trials: list[Trial], passed: bool, on_progress: OnProgress, tries_more: bool = True
) -> SimulationRecord:
    """Return the record of these nominal runs. After a pass, `tries_more` finds what the policy can be asked for."""
    found: dict[str, object] = {"outcome": "passed", "command_limits": None}
    if not passed:
        found["outcome"] = "fell" if any(trial.run.outcome in ("fell", "fault") for trial in trials) else "failed"
    elif subject.robot.base is not None:  # Of a fixed robot, a check sees too little.
        if tries_more and subject.can_travel and not np.isfinite(subject.command.limits).all():
            share, brisk = _briskest(subject, on_progress)
            found["command_limits"], trials = command_ends(subject, share).T, trials + brisk
        speed, action = np.max([(trial.fastest_joint, trial.largest_action) for trial in trials], axis=0)
        found["velocity_limit"] = max(round(HEADROOM * speed), _LEAST_VELOCITY_LIMIT)
        found["action_limit"] = max(round(HEADROOM * action), _LEAST_ACTION_LIMIT)
    return validate(SimulationRecord, dict(subject.record) | found)


def store(subject: Subject, record: SimulationRecord | None, statistics: Statistics | None) -> str:
    """Put these into the policy's file, and return its digest. A pass on another model outlasts a failure here."""
    path = subject.path.resolve()
    data = before = path.read_bytes()
    file = decode_policy(data)
    if file.digest != subject.policy.digest:
        raise InputError(f"{subject.path}: the file changed during the check, so nothing was stored. Check it again.")
    earlier = file.evidence.simulation
    has_passed_elsewhere = (
        earlier and earlier.outcome == "passed" and earlier.model_digest != subject.record.model_digest
    )
    if record and subject.reads_velocity:
        record = _with_odometry_verdict(record, earlier, subject.odometry)
    if record is None or (record.outcome != "passed" and has_passed_elsewhere):
        record = earlier
    if statistics:
        data = encode_policy(file.network, file.spec.model_copy(update={"statistics": statistics}), file.reference)
    if statistics or record != earlier:
        data = with_evidence(data, file.evidence.model_copy(update={"simulation": record}))
    if data != before:
        mode = path.stat().st_mode
        with uninterrupted():
            write_atomically(path, data)
            path.chmod(mode)
    return decode_policy(data).digest


def _with_odometry_verdict(
    record: SimulationRecord, earlier: SimulationRecord | None, had_it: bool
) -> SimulationRecord:
    """A failure without odometry says nothing against a robot that has it, and a pass with it nothing for the legs."""
    if had_it:
        return record.model_copy(update={"needs_odometry": bool(earlier and earlier.needs_odometry)})
    if record.outcome == "passed":
        return record
    return (earlier or record.model_copy(update={"outcome": "untried"})).model_copy(update={"needs_odometry": True})


def _briskest(subject: Subject, on_progress: OnProgress) -> tuple[float, list[Trial]]:
    """Return the largest share of a brisk command at whose every end and corner the robot stays up, and those runs."""
    for share in _SHARES_OF_BRISK:
        commands, trials = extreme_commands(subject, share), list[Trial]()
        for command in commands:
            on_progress(len(trials) / len(commands), "brisk commands")
            trials.append(try_once(allowing(subject, commands), "", command, _SECONDS_AT_AN_END, Conditions()))
            if not trials[-1].run.held:
                break
        else:
            return share, trials
    return 0.0, []
