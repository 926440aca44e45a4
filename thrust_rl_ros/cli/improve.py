"""`thrust-rl improve` and `compare`."""

import argparse
import os
import sys
from dataclasses import asdict
from typing import Any

from thrust_rl_ros.cli.common import (
    Outcome,
    Table,
    add_no_odometry,
    add_subcommand,
    bag_settings,
    progress,
    seed,
)
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

_SETTINGS = "and key=value for what a bag cannot say, such as imu_topic=/imu; see docs/reference.md"


def register(subcommands: Any) -> None:
    """Add the subcommands."""
    summary = "make a policy track better on the robot, from recordings of it; the same command resumes a stopped run"
    example = "improve policy.onnx walk_bag --robot robot.xml -o better.onnx"
    parser = add_subcommand(subcommands, "improve", summary, example, _improve)
    parser.add_argument("policy", type=expand_path, help="the policy file that walked")
    parser.add_argument("overrides", nargs="+", metavar="BAG", help=f"its recordings, {_SETTINGS}")
    parser.add_argument(
        "--robot", type=expand_path, required=True, metavar="XML", help="the robot's MJCF or URDF model"
    )
    advice = "the new policy; a report and the fitted model go beside it"
    parser.add_argument("-o", "--out", type=expand_path, required=True, metavar="ONNX", help=advice)
    parser.add_argument(
        "--quick", action="store_true", help="fit and search less, and do not fine-tune; needs no torch"
    )
    parser.add_argument("--seed", type=seed, default=0, help="of the clips, the ensemble and the commands; default: 0")

    summary = (
        "say whether a second policy is better than a first: two policy files, two recordings or two training runs"
    )
    parser = add_subcommand(
        subcommands, "compare", summary, "compare policy.onnx better.onnx --robot fitted.xml", _compare
    )
    parser.add_argument("before", type=expand_path, help="a policy file, a bag or a run's folder")
    parser.add_argument("after", type=expand_path, help="another of the same kind")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="with bags: what they cannot say")
    advice = "the robot's model; bags need it only if they have no odometry"
    parser.add_argument("--robot", type=expand_path, metavar="XML", help=advice)
    parser.add_argument("--seed", type=seed, default=0, help="of the simulated commands; default: 0")
    add_no_odometry(parser)


def _improve(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.workflows.improve.run import FULL, QUICK, improve

    words = arguments.overrides
    arguments.overrides = [word for word in words if "=" in word and not os.path.exists(word)]
    if not (bags := [expand_path(word) for word in words if word not in arguments.overrides]):
        raise InputError("no recording was given. Name at least one bag after the policy.")
    options = {
        "settings": bag_settings(arguments),
        "effort": QUICK if arguments.quick else FULL,
        "seed": arguments.seed,
    }
    try:
        with progress("Improving", says_time_left=True) as show:
            result = improve(arguments.policy, bags, arguments.robot, arguments.out, on_progress=show, **options)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on after the last stage that had ended.", file=sys.stderr)
        raise
    real, simulated = result.reproduction.recorded, result.reproduction.simulated
    text: list[str | Table] = [
        *result.notes,
        f"Over {result.recorded.holds} recorded commands, the error was {real[0]:.3f} m/s and {real[1]:.3f} rad/s. "
        f"The fitted model has {simulated[0]:.3f} and {simulated[1]:.3f}.",
        "Found:",
        *(f"- {line}" for line in result.findings),
    ]
    if result.comparison:
        text += ["Changed:" if result.policy else "Tried:", *(f"- {line}" for line in result.changes)]
        text.append(Table(("on the fitted robots", "before", "after"), result.comparison.rows))
    written = ", ".join(filter(None, (result.policy, result.report)))
    text += [
        result.verdict,
        f"Wrote {written} and {result.model}{'' if result.policy else ', and no policy'}.",
        result.advice,
    ]
    return Outcome(result.to_json(), text, passed=result.policy is not None)


def _compare(arguments: argparse.Namespace) -> Outcome:
    if any(runs := [(path / "checkpoint.pt").exists() for path in (arguments.before, arguments.after)]):
        if not all(runs) or arguments.overrides or arguments.robot or not arguments.odometry:
            raise InputError(
                "a run is compared with another run, on the first one's task. Give only their two folders."
            )
        return _compare_runs(arguments)
    with uninterrupted():
        from thrust_rl_ros.workflows.improve.compare import compare_policies, compare_recordings

    before, after, notes = arguments.before, arguments.after, list[str]()
    policies = [path.suffix.lower() == ".onnx" for path in (before, after)]
    if any(policies) and (not all(policies) or arguments.overrides or not arguments.robot):
        raise InputError("give two policy files and --robot, or two bags and their settings.")
    with progress("Comparing") as show:
        if any(policies):
            result = compare_policies(before, after, arguments.robot, arguments.odometry, arguments.seed, show)
        else:
            result, notes = compare_recordings(before, after, arguments.robot, bag_settings(arguments), show)
    table = Table(("in simulation" if any(policies) else "as recorded", "before", "after"), result.rows)
    data = asdict(result) | {"better": result.is_better, "verdict": result.verdict, "notes": notes}
    return Outcome(data, [*notes, table, result.verdict], passed=result.is_better)


def _compare_runs(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.learn.runner.compare_runs import compare_runs

    with progress("Comparing") as show:
        result = compare_runs(arguments.before, arguments.after, arguments.seed, show)
    figures = [("steps", "steps", "{:,}"), ("seconds of training", "seconds", "{:.0f}"), ("return", "return", "{:.4g}")]
    figures += [("early ends", "terminated", "{:.1%}"), (f"error ({result['error_unit']})", "error", "{:.3f}")]
    rows = [
        (title, *(form.format(run[key]) for run in result["runs"]))
        for title, key, form in figures
        if all(run[key] is not None for run in result["runs"])
    ]
    verdict = f"The second is {'better' if result['better'] else 'NOT better'}"
    if result["gain_error"] is not None:
        verdict += f": its return differs by {result['gain']:+.3g}, with a standard error of {result['gain_error']:.2g}"
    verdict += ", and it fails more often." if result["fails_more"] else "."
    table = Table((f"on {result['episodes']} episodes of the first's task", "first", "second"), rows)
    return Outcome(result, [table, verdict], passed=result["better"])
