"""The node executables. Imports come late, so that a missing extra gets a message and no traceback."""

import signal
import sys
from importlib import import_module

from thrust_rl_ros.utils.errors import InputError, explaining_missing_extras


def policy() -> int:
    """Run the policy node."""
    return _run("policy")


def sim() -> int:
    """Run the simulator node."""
    return _run("sim")


def unitree() -> int:
    """Run the Unitree driver node."""
    return _run("unitree")


def trainer() -> int:
    """Run the trainer node."""
    return _run("trainer")


def _run(module: str) -> int:
    try:
        with explaining_missing_extras():
            from thrust_rl_ros.ros.process import STOP_SIGNALS, ros_context

            # `ros2 launch` repeats the signal that a terminal has already sent, and may do so after the context ends.
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            with ros_context(sys.argv) as stop_signals:
                status = import_module(f"thrust_rl_ros.ros.nodes.{module}").run(stop_signals)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return int(status or 0)


if __name__ == "__main__":
    sys.exit({"policy": policy, "sim": sim, "unitree": unitree, "trainer": trainer}[sys.argv.pop(1)]())
