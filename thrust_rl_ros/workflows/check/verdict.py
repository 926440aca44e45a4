"""The nominal runs in a user's words: the verdict, and what the supervisor had to say."""

import math
import re

from thrust_rl_ros.contract.commands import VELOCITY_NAMES
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.workflows.check.commands import velocity_in
from thrust_rl_ros.workflows.check.result import TrialResult
from thrust_rl_ros.workflows.check.subject import Subject

_DRIFT = 0.1  # In m/s or rad/s.


def verdict_on(subject: Subject, runs: list[TrialResult], better: str) -> str:
    """Return whether the policy passed, and why. `better` says how it does plainly better, if it does."""
    if failed := [run for run in runs if run.outcome != "ok"]:
        worst = next((run for run in failed if not run.held), failed[0])
        upright = "the robot stayed up, but " * (worst.held and subject.robot.base is not None)
        return f"FAILED in {len(failed)} of {len(runs)} runs. In '{worst.name}', {upright}{worst.reason}."
    if better:
        return f"FAILED: the robot stayed up, but it follows its commands far better {better}."
    if subject.takes_goal:
        furthest = max(run.distance or 0.0 for run in runs)
        return f"PASSED: it came within {100 * furthest:.1f} cm of every goal. Its orientation is not judged."
    if subject.robot.base is None:
        return (
            "PASSED, as far as can be judged: the supervisor found no fault. A robot that is fixed to the world "
            "neither falls nor travels, so this does not show that the policy does its task."
        )
    if not subject.reads_command:
        return f"PASSED: the robot stayed up for {runs[0].seconds:.3g} s. The policy reads no command to follow."
    if unjudged := [name for name in subject.command.names if name not in VELOCITY_NAMES]:
        return f"PASSED: the robot stayed up at every command. How it follows {listed(unjudged)} is not judged."
    return "PASSED: the robot stayed up and followed every command."


def drift_notes(subject: Subject, runs: list[TrialResult]) -> list[str]:
    """Point out a robot that passes, but does not stay in its place when it is told to."""
    notes = []
    for run in runs:
        velocity = velocity_in(subject, run.command)
        if run.outcome == "ok" and run.achieved and velocity is not None and not velocity.any():
            speed, turn = math.hypot(*run.achieved[:2]), abs(run.achieved[2])
            if max(speed, turn) > _DRIFT:
                notes.append(f"When told to stand, it drifts at {speed:.2f} m/s and {turn:.2f} rad/s. Leave it room.")
    return notes


def distinct_warnings(warnings: list[str], joint_names: list[str]) -> list[str]:
    """Keep one of the warnings that differ only in the joints or values that they name: the longest."""
    names = "|".join(map(re.escape, sorted(joint_names, key=len, reverse=True)))
    kinds: dict[str, str] = {}
    for warning in warnings:
        kind = re.sub(rf"range at .*| and \d+ more|, |{names}", "", warning)
        kinds[kind] = max(kinds.get(kind, ""), warning, key=len)
    return list(kinds.values())
