"""`thrust-rl demo`."""

import argparse
import os
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from thrust_rl_ros.cli.common import (
    Outcome,
    add_device,
    add_no_odometry,
    add_policy_and_robot,
    add_subcommand,
    policy_and_robot,
    progress,
    seconds,
    seed,
)
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "walk a simulated robot at 0.5 m/s under the policy node, over DDS on loopback"
    parser = add_subcommand(subcommands, "demo", summary, "demo --policy policy.onnx --robot robot.xml", _run)
    add_policy_and_robot(parser)
    parser.add_argument("--seconds", type=seconds, default=10.0, metavar="N", help="simulated time; default: 10")
    parser.add_argument("--viewer", action="store_true", help="watch in MuJoCo's viewer, and drive with its arrow keys")
    parser.add_argument("--record", type=expand_path, metavar="BAG", help="record the run: a new folder or .mcap file")
    advice = "play this Unitree robot, such as go2, behind its own protocol and our driver node"
    parser.add_argument("--driver", default="", metavar="MODEL", help=advice)
    advice = (
        "record random commands on a robot with the flaws of this seed, 0 for none; faster than real time, without ROS"
    )
    parser.add_argument("--flaws", type=seed, metavar="SEED", help=advice)
    advice = "with --flaws: their share, up to 1; default: the largest under which the policy does not fall"
    parser.add_argument("--flaw-size", type=float, metavar="SHARE", help=advice)
    add_no_odometry(parser)
    add_device(parser, "auto")


def _record_flawed(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.sim.flaws import SENSOR_NOISE, draw_flaws
        from thrust_rl_ros.sim.model import load_robot
        from thrust_rl_ros.sim.record import record_simulated_run
        from thrust_rl_ros.workflows.improve.stand_in import walkable_flaws

    bag, files = arguments.record, policy_and_robot(arguments)
    if bag is None or arguments.viewer or arguments.driver:
        raise InputError("--flaws makes a recording. Give --record, and neither --viewer nor --driver.")
    if (size := arguments.flaw_size) is not None and not 0 < size <= 1:
        raise InputError(f"--flaw-size is {size:g}. Give a share above 0, and at most 1.")
    if os.path.lexists(bag):
        raise InputError(f"{bag} exists. Name a new recording.")
    file = bag if bag.suffix == ".mcap" else bag / f"{bag.name}_0.mcap"
    with progress("Recording") as show:
        if size is None:
            flaws = walkable_flaws(*files, arguments.flaws, arguments.odometry)
        else:
            flaws = draw_flaws(load_robot(files[1]), arguments.flaws).lessened(size)
        options = {"seed": arguments.flaws, "noise": SENSOR_NOISE, "odometry": arguments.odometry, "flaws": flaws}
        tries = record_simulated_run(*files, file, arguments.seconds, on_progress=show, **options)
    text = f"Recorded {sum(tries):.0f} s of random commands in {bag}. The robot fell {len(tries) - 1} times."
    again = [f"For the same robot under another policy, add --flaw-size {flaws.size:g}."] * (flaws.size != (size or 1))
    data = {"bag": str(bag), "seconds": sum(tries), "falls": len(tries) - 1, "flaw_size": flaws.size}
    return Outcome(data, [f"The robot {flaws}.", *again, text])


def _run(arguments: argparse.Namespace) -> Outcome:
    if arguments.flaws is not None:
        return _record_flawed(arguments)
    if arguments.flaw_size is not None:
        raise InputError("--flaw-size scales the flaws of a seed. Give --flaws too.")
    with uninterrupted():
        from thrust_rl_ros.ros.demo import VIEWER_KEYS, as_a_go2, run_demo
        from thrust_rl_ros.unitree.model import load_model

    if arguments.viewer:
        print(VIEWER_KEYS, file=sys.stderr)
    with TemporaryDirectory() as folder, progress("walking", arguments.seconds) as advance:
        files = policy_and_robot(arguments)
        if arguments.driver and not (arguments.policy or arguments.robot):
            if load_model(arguments.driver).name != "go2":
                raise InputError(
                    f"the shipped quadruped is too unlike a {arguments.driver}. Give --policy and --robot."
                )
            files = as_a_go2(*files, Path(folder))
        result = run_demo(
            *files,
            arguments.seconds,
            arguments.device,
            arguments.viewer,
            lambda seconds_run, _: advance(seconds_run),
            arguments.record,
            arguments.driver,
            arguments.odometry,
        )
    ending = "fell" if result.fell else "stayed up"
    text = [f"The robot went {result.distance_m:.2f} m in {result.seconds:.1f} s and {ending}."]
    timing = result.diagnostics.get("Timing", {})
    if "step_time_p50_ms" in timing:
        text.append(
            f"The policy ran at {float(timing['rate_hz']):.1f} Hz on {result.diagnostics['Device']['backend']}: "
            f"median step {timing['step_time_p50_ms']} ms, {timing['missed_deadlines']} missed deadlines."
        )
    if result.error:
        text.append(f"The supervisor stopped the robot: {result.error}.")
    if arguments.record:
        text.append(f"Recorder: {result.diagnostics.get('Recorder', {}).get('message', arguments.record)}.")
    return Outcome(asdict(result), text, passed=not (result.fell or result.error))
