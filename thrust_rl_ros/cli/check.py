"""`thrust-rl check`."""

import argparse
import json
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import Outcome, Table, add_no_odometry, add_subcommand, progress, seconds, seed
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import YAML_SUFFIXES, expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.workflows.check.result import Check

_QUANTITIES = {"delay": "{} of delay", "friction": "a friction of {}", "payload": "{} of payload"}
_QUANTITIES |= {"noise": "{} the sensor noise", "push": "pushes of {}", "step": "a step of {}"}


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "try a policy in MuJoCo under the supervisor, and find its margins"
    parser = add_subcommand(subcommands, "check", summary, "check policy.onnx --robot my.xml", _run)
    parser.add_argument("policy", type=expand_path, help="a policy file, or a set of them")
    parser.add_argument(
        "--robot", type=expand_path, required=True, metavar="XML", help="its robot's MJCF or URDF model"
    )
    parser.add_argument(
        "--command",
        type=float,
        nargs="+",
        action="append",
        dest="commands",
        metavar="VALUE",
        help="try this in place of the usual commands: VX VY YAW, or a goal's X Y Z; may be repeated",
    )
    parser.add_argument(
        "--seconds", type=seconds, default=6.0, help="the length of each run; default: 6, or a motion clip's"
    )
    parser.add_argument("--seed", type=seed, default=0, help="of the noise and the pushes; default: 0")
    parser.add_argument("--no-sweeps", action="store_false", dest="sweeps", help="give the verdict, without margins")
    parser.add_argument("--plot", type=expand_path, metavar="PNG", help="where the plot goes; default: NAME_check.png")
    parser.add_argument(
        "--store-statistics", action="store_true", help="after a pass, write what the policy saw into its file"
    )
    parser.add_argument("--terrain", action="store_true", help="keep the model's obstacles; default: flat ground")
    parser.add_argument("--video", type=expand_path, metavar="FILE", help="film the runs, as .gif or .mp4")
    add_no_odometry(parser)


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.inference.loading import load_policies

    if arguments.policy.suffix.lower() not in YAML_SUFFIXES:
        return _check(arguments, arguments.policy)
    if arguments.commands or arguments.plot or arguments.video:
        raise InputError("--command, --plot and --video are for one policy. Give its file in place of the set.")
    policies = load_policies(arguments.policy, "cpu").policies
    outcomes = {name: _check(arguments, policy.path) for name, policy in policies.items()}
    failed = [name for name, outcome in outcomes.items() if not outcome.passed]
    text = [line for name, outcome in outcomes.items() for line in (f"{name}:", *outcome.text, "")]
    verdict = f"FAILED: {', '.join(failed)}." if failed else "PASSED: every policy of the set."
    data = {"passed": not failed, "verdict": verdict, "policies": {name: it.data for name, it in outcomes.items()}}
    return Outcome(data, [*text, verdict], passed=not failed)


def _check(arguments: argparse.Namespace, policy: Path) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.workflows.check.run import check

    names = ("seconds", "seed", "sweeps", "plot", "store_statistics", "odometry", "terrain", "video")
    options = {name: getattr(arguments, name) for name in names}
    with progress("Checking") as show:
        result = check(policy, arguments.robot, commands=arguments.commands or (), on_progress=show, **options)
    text: list[str | Table] = [
        *runs_of(result),
        *_margins(result),
        *(f"The supervisor warns: {warning}." for warning in result.warnings),
        *result.notes,
        f"Wrote {' and '.join(filter(None, [result.plot, result.video]))}.",
    ]
    if result.record and result.passed:
        text.append(f"Recorded the pass in {policy}.")
        if limits := result.record["command_limits"]:
            ranges = ", ".join(f"{low:g} to {high:g}" for low, high in limits)
            text.append(f"Its contract leaves the command open, so the node keeps vx, vy and yaw rate within {ranges}.")
    if result.stored_as:
        text.append(
            f"Stored the statistics in {policy}. Its sha256, by which recordings name it, "
            f"was {result.policy} and is now {result.stored_as}."
        )
    if result.proposals:
        changes = [f"--set={key}={json.dumps(value)}".replace('"', "") for key, value in result.proposals.items()]
        command = ["thrust-rl", "import", str(policy), "--robot", str(arguments.robot), "-o", str(policy), *changes]
        lacking = f"The policy file lacks {', '.join(result.proposals)}."
        text += [f"{lacking} This command adds values with which it has just run:", f"  {shlex.join(command)}"]
    return Outcome(result.to_json(), [*text, "", *verdict_of(result)], passed=result.passed)


def runs_of(result: "Check") -> list[str | Table]:
    """Return the nominal runs, and why any failed."""
    return [_table(result), *(f"In '{run.name}', {run.reason}." for run in result.runs if run.reason)]


def verdict_of(result: "Check") -> list[str]:
    """Return the verdict, with the causes of a failure."""
    causes = [f"- {cause}" for cause in result.likely_causes]
    return [result.verdict, *(["Likely causes:", *causes] if causes else [])]


def _table(result: "Check") -> Table:
    def velocities(values: list[float] | None) -> str | None:
        return None if values is None else " ".join(f"{round(value, 2) + 0.0:5.2f}" for value in values)

    if result.takes_goals:
        goals = [
            (
                run.name,
                velocities((run.command or [])[:3]),
                run.distance and round(100 * run.distance, 1),
                run.outcome.replace("_", " "),
            )
            for run in result.runs
        ]
        return Table(("run", "goal", "distance (cm)", "result"), goals)
    rows = [
        (
            run.name,
            velocities(run.command),
            velocities(run.achieved),
            None if run.largest_tilt is None else round(math.degrees(run.largest_tilt)),
            run.outcome.replace("_", " "),
        )
        for run in result.runs
    ]
    return Table(("run", "command", "achieved vx, vy, yaw rate", "tilt (deg)", "result"), rows)


def _margins(result: "Check") -> list[str]:
    from thrust_rl_ros.workflows.check.sweeps import shown

    lines = []
    for name, margin in result.margins.items():
        held = _QUANTITIES[name].format(shown(margin.held, margin.unit))
        line = f"- Holds to at least {held}, where the sweep ends."
        if margin.failed is not None:
            line = f"- Holds to {held}. At {shown(margin.failed, margin.unit)}, {margin.reason}."
        if margin.lost_command is not None:
            line += f" It first lost the command at {shown(margin.lost_command, margin.unit)}."
        lines += [line, f"  ({margin.basis})"]
    title = f"Margins, one at a time, in runs of {result.seconds:g} s like '{result.swept_run}' (seed {result.seed}):"
    return [title, *lines, ""] if lines else []
