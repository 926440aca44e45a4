"""The policy node's end of the watchdog."""

import math
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.ros.watchdog.protocol import HEARTBEAT, READY, Duty, WatchdogSetup
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MODULE_FOLDER
from thrust_rl_ros.utils.types import Array

_SECONDS_TO_START = 60.0
_SECONDS_TO_END = 5.0
_BEATS_IN_A_TIMEOUT = 4
_GONE = Fault("watchdog", "the watchdog has ended or hangs. Clean up and configure the node, or start it again")


class Watchdog:
    """Starts the watchdog, and sends it heartbeats. Call `beat` at least once in each `period`.

    From `deadline` on, the watchdog may have taken over.
    """

    def __init__(self, setup: WatchdogSetup) -> None:
        self._timeout = setup.parameters.watchdog_timeout
        self.period = self._timeout / _BEATS_IN_A_TIMEOUT
        self.deadline, self._beaten_at, self._duty = math.inf, -math.inf, Duty.NOTHING
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # In a session of its own, it is spared what a terminal or a launch sends to the node's group.
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.process", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *setup.spool],
                start_new_session=True,
                cwd=MODULE_FOLDER,
            )
        self._socket.settimeout(_SECONDS_TO_START)
        assert self.process.stdin is not None
        with suppress(OSError):
            with self.process.stdin as stream:
                pickle.dump(setup, stream)
            if self._socket.recv(len(READY)) == READY:
                self._socket.setblocking(False)
                return
        self.process.kill()
        self.close()
        raise InputError("the watchdog did not start. Correct what it has printed, if anything, and try again.")

    def beat(self, duty: Duty, safe_command: Callable[[], Array]) -> Fault | None:
        """Send a heartbeat, unless the last will do. Return the fault if the robot may have been left unguarded."""
        now = time.monotonic()
        if duty is self._duty and now - self._beaten_at < self.period / 2:
            return None
        try:
            self._socket.send(HEARTBEAT.pack(duty, now) + safe_command().tobytes())
        except OSError:
            self.deadline = math.inf
            return _GONE if duty is Duty.GUARD_MOTION else None
        # The process may have been held up on the way to that send.
        fault = self.overdue()
        self._duty, self._beaten_at = duty, now
        self.deadline = now + self._timeout if duty in (Duty.GUARD_REST, Duty.GUARD_MOTION) else math.inf
        return fault

    def overdue(self) -> Fault | None:
        """Return the fault of a node that has let the deadline pass, once."""
        if (now := time.monotonic()) < self.deadline:
            return None
        self.deadline = math.inf
        message = f"the node hung for over {self._timeout:g} s. Check the computer's load, or raise watchdog_timeout"
        return Fault("watchdog", message, f"{now - self._beaten_at:.3f} s")

    def absence(self) -> Fault | None:
        """Return why no robot may start, if so."""
        return None if self.process.poll() is None else _GONE

    def close(self) -> None:
        """Let it end. One that holds the robot lives on."""
        self._socket.close()
        if self._duty is Duty.NOTHING:
            try:
                self.process.wait(_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                self.process.kill()
