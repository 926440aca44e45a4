"""The life of a node's process: start, spin and stop on a signal, in this process or in a child."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from thrust_rl_ros.ros.executor import LeanExecutor
from thrust_rl_ros.utils.errors import InputError, NodeExitedError, one_line
from thrust_rl_ros.utils.files import MODULE_FOLDER

# SIGHUP comes when an ssh connection drops, unless nohup has asked to go on.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN))
_POLL_SECONDS = 0.1


@contextmanager
def ros_context(arguments: Sequence[str]) -> Iterator[list[int]]:
    """Initialise ROS, and yield the list of stop signals received so far.

    rclpy's own handlers shut the context down first, after which a node can publish nothing.
    """
    received: list[int] = []
    previous = [signal.signal(number, lambda caught, _: received.append(caught)) for number in STOP_SIGNALS]
    try:
        try:
            rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            reason = one_line(error).split(", at ")[0]
            raise InputError(f"ROS could not start: {reason}. Check the arguments and parameter files.") from None
        yield received
    finally:
        rclpy.try_shutdown()
        for number, handler in zip(STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


def spin(node: Node, should_stop: Callable[[], Any], executor: Any = None) -> None:
    """Run a node's callbacks on this thread until `should_stop`."""
    executor = executor or LeanExecutor()
    executor.add_node(node)
    try:
        while not should_stop():
            executor.spin_once(timeout_sec=_POLL_SECONDS)
    finally:
        executor.remove_node(node)
        executor.shutdown()


POLICY_NODE = ("thrust_rl_ros.ros.main", "policy")
UNITREE_NODE = ("thrust_rl_ros.ros.main", "unitree")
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
        cwd=MODULE_FOLDER,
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


def require_running(children: Iterable["subprocess.Popen[bytes]"]) -> None:
    """Raise NodeExitedError if any has ended."""
    for child in children:
        if child.poll() is not None:
            raise NodeExitedError(child.returncode)
