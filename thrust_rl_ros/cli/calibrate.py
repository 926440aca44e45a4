"""`thrust-rl calibrate`."""

import argparse
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import (
    Outcome,
    Table,
    add_bag_settings,
    add_subcommand,
    bag_settings,
    count,
    progress,
    seed,
)
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.workflows.calibration.result import Calibration


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "fit a robot's delay, motors, joints, zeros and load to a recording"
    parser = add_subcommand(subcommands, "calibrate", summary, "calibrate walk.mcap --robot my.xml -o fitted.xml", _run)
    parser.add_argument("bag", type=expand_path, help="a recording of the robot in motion")
    parser.add_argument("--robot", type=expand_path, required=True, metavar="XML", help="its MJCF or URDF model")
    parser.add_argument(
        "-o",
        "--out",
        type=expand_path,
        required=True,
        metavar="XML",
        help="the calibrated model; a plot goes beside it",
    )
    parser.add_argument(
        "--policy", type=expand_path, help="a policy file whose gains stand in where none were recorded"
    )
    for gain in ("kp", "kd"):
        parser.add_argument(f"--{gain}", type=float, help=f"the driver's {gain} at all joints, whatever was recorded")
    parser.add_argument(
        "--clips", type=count, default=144, help="how many clips to use, a third held out; default: 144"
    )
    parser.add_argument("--seed", type=seed, default=0, help="chooses the clips; default: 0")
    add_bag_settings(parser)


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.workflows.calibration import calibrate

    options = {name: getattr(arguments, name) for name in ("seed", "clips", "policy", "kp", "kd")}
    options["settings"] = bag_settings(arguments)
    with progress("Calibrating") as show:
        result = calibrate(arguments.bag, arguments.robot, arguments.out, on_progress=show, **options)
    skipped = ", ".join(f"{number} that {reason}" for reason, number in result.passed_over.items())
    values = [(name, it.before, it.value, it.uncertainty, it.unit) for name, it in result.parameters.items()]
    errors = [(name, error.before, error.after, error.unit) for name, error in result.errors.items()]
    verdict = f"The held-out error is {result.error_ratio:.0%} of what it was."
    if not result.improved:
        verdict += " That is no improvement: keep the given model. Either it is right, or it is wrong in other ways."
    text: list[str | Table] = [
        *result.notes,
        f"Fitted {result.fitted_clips} clips, held out {result.held_out_clips}, passed over {skipped or 'none'}.",
        Table(("parameter", "before", "after", "uncertainty", "unit"), values),
        "The uncertainty is a standard error: the truth lies within twice that about 19 times in 20.",
        *_caveats(result),
        Table(("held-out RMS error", "before", "after", "unit"), errors),
        verdict,
        f"Wrote {result.model} and {result.plot}.",
    ]
    return Outcome(result.to_json(), text, passed=result.improved)


def _caveats(result: "Calibration") -> list[str]:
    parameters = result.parameters.items()
    groups = dict.fromkeys(it.joints for _, it in parameters if it.joints)
    lines = [f"These joints have one kind of drive: {listed(joints)}." for joints in groups if len(joints) > 1]
    if bounded := [name for name, it in parameters if it.on_bound]:
        lines.append(f"On a bound: {', '.join(bounded)}.")
    doubts = [
        f"The data cannot tell {pair.first} from {pair.second} (correlation {pair.correlation:+.2f})."
        for pair in result.confounded
    ]
    if poor := [name for name, it in parameters if it.poorly_determined]:
        doubts.append(f"Poorly determined: {listed(poor)}. Record livelier motion, or raise --clips.")
    return lines + (doubts or ["The data tell all parameters apart."])
