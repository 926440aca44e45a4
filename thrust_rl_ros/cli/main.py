"""Parses the command line, and turns a subcommand's outcome into output and an exit status."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence

from thrust_rl_ros.cli.common import printable
from thrust_rl_ros.utils.errors import InputError, NodeExitedError, explaining_missing_extras
from thrust_rl_ros.utils.files import stdout_into

_EXAMPLES = """examples:
  thrust-rl demo
  thrust-rl import logs/run --robot robot.xml -o policy.onnx
  thrust-rl check policy.onnx --robot robot.xml
  thrust-rl improve policy.onnx walk_bag --robot robot.xml -o better.onnx

Each subcommand has a --help of its own."""


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of the program and all its subcommands."""
    # Imported here, where `main` catches Ctrl-C.
    from thrust_rl_ros.cli import (
        bench,
        calibrate,
        check,
        demo,
        doctor,
        import_,
        improve,
        inspect,
        replay,
        teleop,
        train,
    )

    parser = argparse.ArgumentParser(
        prog="thrust-rl",
        description="Run and train reinforcement-learning policies.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    subcommands = parser.add_subparsers(title="subcommands", metavar="SUBCOMMAND", required=True)
    for module in (demo, import_, inspect, check, doctor, teleop, replay, improve, train, calibrate, bench):
        module.register(subcommands)
    return parser


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Return the arguments, with the subcommand's function as `run`."""
    parser = make_parser()
    arguments, unknown = parser.parse_known_args(argv)
    # argparse leaves over the key=value pairs that follow an option.
    if unknown and (not hasattr(arguments, "overrides") or any(each.startswith("-") for each in unknown)):
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if unknown:
        arguments.overrides += unknown
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if all is well, 1 if a check failed, and 2 for bad input."""
    try:
        arguments = parse_arguments(argv)
        # Native libraries and child processes print as they please. Standard output is kept for the result.
        with explaining_missing_extras(), stdout_into(2):
            outcome = arguments.run(arguments)
        if not arguments.json:
            outcome.show()
        elif outcome.data is not None:
            print(json.dumps(outcome.data, allow_nan=False))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.filename is None:
            raise
        _complain(f"{error.filename}: {error.strerror}. Check the path.")
        return 2
    except InputError as error:
        _complain(str(error))
        return 2
    except NodeExitedError as error:
        if error.status == 2:
            return 2
        _complain(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 128 + outcome.signal if outcome.signal else 0 if outcome.passed else 1


def _complain(text: str) -> None:
    """A message may quote names from a file."""
    print("error:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)
