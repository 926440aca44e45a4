"""`thrust-rl teleop`."""

import argparse
from typing import Any

from thrust_rl_ros.cli.common import Outcome, add_subcommand, printable
from thrust_rl_ros.utils.interrupts import uninterrupted


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "drive a running policy node, and make its requests, from the keyboard"
    parser = add_subcommand(subcommands, "teleop", summary, "teleop --namespace sim", _run)
    parser.add_argument("--namespace", default="", help="that of the policy node; sim.launch.py has sim")
    parser.add_argument("--node", default="policy", metavar="NAME", help="the policy node's name; default: policy")


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        from thrust_rl_ros.ros.teleop import HELP, run_teleop

    console = Console(stderr=True)
    console.print(Text(HELP))
    with Live(console=console, transient=True) as live:
        run_teleop(
            arguments.namespace,
            arguments.node,
            lambda line: console.print(Text(printable(line))),
            lambda state: live.update(Text(printable(state))),
        )
    return Outcome({})
