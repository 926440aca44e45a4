"""Which of a recording's steps a policy is run on."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from thrust_rl_ros.bags.align.faults import is_running
from thrust_rl_ros.bags.align.recording import NO_COMMANDS, Recording
from thrust_rl_ros.bags.align.step_records import Records, is_dry_run, read_steps
from thrust_rl_ros.bags.align.steps import (
    RecordedSteps,
    from_commands,
    from_records,
    matches_commands,
    require_inputs,
    why_unfit,
)
from thrust_rl_ros.inference.loading import LoadedPolicy, LoadedSet
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.replay.result import ActionSource

Choice = tuple[ActionSource, list[RecordedSteps], list[str]]


def steps_of_set(recording: Recording, policies: LoadedSet) -> dict[str, tuple[LoadedPolicy, Choice]]:
    """Return the steps of each policy that made any, by its digest. If none did, the first stands for the set."""
    recorded = read_steps(recording)
    digests = {records.policy for records in recorded}
    own = {policy.digest: policy for policy in policies.policies.values() if policy.digest in digests}
    chosen = own or {policies.first.digest: policies.first}
    for policy in chosen.values():
        require_inputs(recording, policy.runner.tables)
    return {digest: (policy, _choose(recording, recorded, policy, own.keys())) for digest, policy in chosen.items()}


def choose_steps(recording: Recording, policy: LoadedPolicy) -> Choice:
    """Prefer the policy's own records, then others whose actions mean the same, then the commands. Also give notes."""
    require_inputs(recording, policy.runner.tables)
    return _choose(recording, read_steps(recording), policy, ())


def _choose(recording: Recording, recorded: list[Records], policy: LoadedPolicy, beside: Collection[str]) -> Choice:
    """The policies whose digests are `beside` this one are replayed too."""
    tables = policy.runner.tables
    own = [records for records in recorded if records.policy == policy.digest]
    others: Counter[str] = Counter()
    for records in recorded:
        others[records.policy] += len(records.rows) * (records.policy not in (policy.digest, *beside))
    counts = listed([f"{count} of policy {digest}" for digest, count in (+others).items()])
    if own:
        for records in own:
            _require_sizes(recording, records, policy)
        notes = [f"Steps are left out: {counts}. Replay those with their own file."] if counts else []
        if is_dry_run(own):
            notes.append("The policy commanded nothing, as in a dry run.")
        return ActionSource.OWN_RECORDS, [from_records(recording, records, tables) for records in own], notes

    parts, notes = [], [f"This policy made none of the recorded steps, which are {counts}."] if recorded else []
    for records in recorded:
        if not (reason := why_unfit(records, tables)):
            parts.append(from_records(recording, records, tables))
            if matches_commands(recording, parts[-1], tables):
                continue
            reason = "its actions became other commands than this policy makes of them"
        notes.append(f"The records of policy {records.policy:.16} cannot be used: {reason}.")
        break
    else:
        if parts:
            return ActionSource.OTHER_RECORDS, parts, notes
    if not recorded and not is_running(recording, recording.sample_times(tables.spec.joint_names)).any():
        # The black box of a fault in another mode still has sensors to show.
        return ActionSource.COMMANDS, [], ["The policy node never was in the mode `run`."]
    if not recording.has_commands:
        raise recording.refusal([*notes, NO_COMMANDS])
    steps = from_commands(recording, tables, heeds_modes=not is_dry_run(recorded))
    notes.append(
        "Commands include blends, limits and exploration noise, and do not say when a policy was reset: "
        "its clock, memory and recurrent state start anew with each run."
    )
    return ActionSource.COMMANDS, [steps], notes + steps.notes


def runs_of(steps: RecordedSteps) -> list[Array]:
    """Return the rows of each run. A policy that is swapped for its own file has two runs at once."""
    if steps.records is None:
        return np.split(np.arange(len(steps.times)), np.flatnonzero(steps.begins)[1:])
    runs: list[list[int]] = []
    index = steps.index.tolist()
    for row, count in enumerate(index):
        run = next((run for run in runs[:-3:-1] if index[run[-1]] == count - 1 and row - run[-1] <= 2), None)
        if run is None:
            runs.append(run := [])
        run.append(row)
    return [np.array(run) for run in runs]


def _require_sizes(recording: Recording, records: Records, policy: LoadedPolicy) -> None:
    runner = policy.runner
    sizes = {"command": runner.tables.command.size, "frame": runner.frame.size, "action": runner.output_size}
    for label, size in sizes.items():
        if (found := records.fields[label].shape[1]) != size:
            raise InputError(
                f"{recording.path}: its records name this policy, but their {label} has {found} values, not {size}. "
                "Install the terms that the robot had, or copy the bag again."
            )
