"""The last trial of a new policy: its very file, under the supervisor, on the fitted model."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from thrust_rl_ros.contract.evidence import Evidence
from thrust_rl_ros.contract.policy_file import with_evidence
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.utils.types import OnProgress
from thrust_rl_ros.workflows.check.commands import choose_commands
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.nominal import nominal_trials
from thrust_rl_ros.workflows.check.subject import load_subject
from thrust_rl_ros.workflows.check.trial import try_once
from thrust_rl_ros.workflows.improve.walker import Walker

_SECONDS = 4.0


def try_supervised(
    walker: Walker, data: bytes, model: Path, odometry: bool, on_progress: OnProgress
) -> tuple[bytes, str]:
    """Return the file with the record of a pass, which has the old policy's limits, and why it did not pass, if so."""
    old = load_subject(walker.subject.path, model, odometry)
    record = walker.record.model_copy(update={"model": old.record.model, "model_digest": old.record.model_digest})
    old = old.under(record.model_copy(update={"outcome": "untried", "needs_odometry": False}))
    data = with_evidence(data, Evidence(simulation=record.model_copy(update={"outcome": "passed"})))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "policy.onnx")).write_bytes(data)
        new = replace(old, policy=load_policy(path, "cpu")).under(old.record)
    for trial in nominal_trials(new, choose_commands(new, ()), _SECONDS, [], on_progress):
        if trial.run.outcome != "ok":
            return data, f"it fails `check` on the fitted model: in '{trial.run.name}', {trial.run.reason}"
    for command in np.concatenate([np.diag(ends) for ends in walker.command_limits]):
        on_progress(1.0, "the fastest commands")
        run = try_once(new, "", command, _SECONDS, Conditions()).run
        if not run.held and try_once(old, "", command, _SECONDS, Conditions()).run.held:
            return data, f"at the command {command.tolist()}, which the old policy bears, {run.reason}"
    return data, ""
