"""`thrust-rl import`."""

import argparse
from typing import Any

from thrust_rl_ros.cli.common import Outcome, add_subcommand, seconds
from thrust_rl_ros.files import users_path


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "convert a policy from unitree_rl_lab or mjlab into one policy file"
    parser = add_subcommand(subcommands, "import", summary, "import logs/run --robot robot.xml -o policy.onnx", _run)
    parser.add_argument("source", type=users_path, help="the policy's main file, or a folder above it")
    parser.add_argument(
        "-o", "--output", type=users_path, required=True, metavar="FILE", help="the policy file to write"
    )
    parser.add_argument("--robot", type=users_path, metavar="XML", help="an MJCF model, for joint names and limits")
    parser.add_argument("--control-dt", type=seconds, metavar="SECONDS", help="the control period used in training")


def _run(arguments: argparse.Namespace) -> Outcome:
    from thrust_rl_ros.contract.file import read_policy
    from thrust_rl_ros.importers.convert import import_policy

    import_policy(arguments.source, arguments.output, arguments.robot, arguments.control_dt)
    file = read_policy(arguments.output)
    spec = file.spec
    return Outcome(
        {"output": str(arguments.output), "sha256": file.digest, **spec.origin.model_dump()},
        [
            f"Wrote {arguments.output}: {spec.origin.framework}, "
            f"{len(spec.joint_names)} joints at {1 / spec.control_dt:g} Hz.",
            *(f"Assumed: {assumption}" for assumption in spec.origin.assumptions),
        ],
    )
