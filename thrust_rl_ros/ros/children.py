"""A node in a process of its own, which does not outlive the one that started it."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

POLICY_NODE = ("thrust_rl_ros.ros.main", "policy")
_SECONDS_TO_STOP = 15.0
_PR_SET_PDEATHSIG = 1


@contextmanager
def child_process(module_and_arguments: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a module of this package, and stop it on leaving."""
    prctl = ctypes.CDLL(None).prctl
    child = subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments],
        # The child must not outlive a parent that is killed, nor get the terminal's Ctrl-C before the parent does.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        start_new_session=True,
        cwd=Path(__file__).parents[2],  # `python -m` imports from its folder, which must not be the user's.
    )
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(timeout=_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
