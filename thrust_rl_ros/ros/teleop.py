"""`thrust-rl teleop`: the keys of a terminal drive the policy node, and make its requests."""

import os
import re
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from thrust_rl_ros.ros.keyboard import PERIOD, KeyboardDriver
from thrust_rl_ros.ros.process import ros_context, spin
from thrust_rl_ros.utils.errors import InputError

HELP = """\
  w s   forward, back      r f   higher, lower      U  stand    R  run    L  lie    C  clear
  a d   left, right        x     halt               SPACE  emergency stop
  q e   turn left, right   1-9   switch policy      Ctrl-C  leave
Each press adds a quarter of the policy's limit, and the arrows work too. Without a press for 2 s the robot halts."""
# A terminal tells of no release, and a link that freezes must not leave the robot walking.
_HOLD_SECONDS = 2.0
_PUSHES = {
    "w": ("vx", 1),
    "s": ("vx", -1),
    "a": ("vy", 1),
    "d": ("vy", -1),
    "q": ("yaw_rate", 1),
    "e": ("yaw_rate", -1),
}
_PUSHES |= {"r": ("height", 1), "f": ("height", -1)}
_ARROWS = {"A": "w", "B": "s", "C": "e", "D": "q"}
_REQUESTS = {"U": "stand", "R": "run", "L": "lie", "C": "clear", " ": "stop"}
# The letters that end another key's escape sequence are no requests.
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|O.?|.)?|.", re.DOTALL)


def run_teleop(namespace: str, policy_node: str, tell: Callable[[str], None], show: Callable[[str], None]) -> None:
    """Run until a signal comes. `tell` takes a line to keep, and `show` the present state."""
    if not sys.stdin.isatty():
        raise InputError("teleop reads keys, and its input is no terminal. Run it in one, or with `ssh -t`.")
    arguments = ["--ros-args", "-r", f"__ns:=/{namespace.strip('/')}"]
    with ros_context(arguments) as stop_signals, _single_keys():
        node = Node(f"teleop_{os.getpid()}", start_parameter_services=False)
        try:
            driver = KeyboardDriver(node, policy_node, _HOLD_SECONDS, tell)

            def tick() -> None:
                for key in _waiting_keys():
                    press(driver, key)
                driver.tick()
                show(_state(driver, policy_node))

            node.create_timer(PERIOD, tick, clock=Clock(clock_type=ClockType.STEADY_TIME))
            spin(node, lambda: stop_signals)
        finally:
            node.destroy_node()


def press(driver: KeyboardDriver, key: str) -> None:
    """Act on a character, or on an escape sequence."""
    if key.startswith("\x1b"):
        key = _ARROWS.get(key[-1], "") if len(key) == len("\x1b[A") else ""
    if key in _PUSHES:
        driver.push(*_PUSHES[key])
    elif key in _REQUESTS:
        driver.ask(_REQUESTS[key])
    elif key in (numbered := dict(zip("123456789", driver.policies, strict=False))):
        driver.ask(numbered[key])
    else:
        driver.let_go()


def _waiting_keys() -> list[str]:
    """A stop goes first, and whatever was typed with it is dropped."""
    has_keys = select.select([sys.stdin], [], [], 0)[0]
    keys = _KEY.findall(os.read(sys.stdin.fileno(), 4096).decode(errors="replace")) if has_keys else []
    return [" "] if any(" " in key for key in keys) else keys


def _state(driver: KeyboardDriver, policy_node: str) -> str:
    if not driver.is_connected:
        return f"waiting for the node {policy_node}. If it runs, check --namespace"
    command = "  ".join(f"{name} {value:+.2f}" for name, value in sorted(driver.command.items()))
    policies = "  ".join(f"{number} {name}" for number, name in enumerate(driver.policies[:9], 1))
    return " | ".join(filter(None, (driver.state, command, policies)))


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)
