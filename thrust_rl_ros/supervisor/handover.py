"""The wait for a driver that must take the robot over from its maker's controller."""

import math

from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.cdr import Reader
from thrust_rl_ros.messages.topics import (
    DRIVER_BLOCKED,
    DRIVER_IDLE,
    DRIVER_READY,
    DRIVER_STARTING,
    DRIVER_STATE_TOPIC,
    STRING,
)

_LEAST_TIMEOUT = 0.5
_SECONDS_TO_TAKE_OVER = 10.0


class Handover(Input):
    """What the driver says of itself. Only while it `is_ready` do commands reach the robot."""

    def __init__(self, timeout: float) -> None:
        super().__init__(DRIVER_STATE_TOPIC, STRING, "the driver", max(timeout, _LEAST_TIMEOUT))
        self._state = self._reason = ""
        self._asked_at = math.inf

    def store(self, data: bytes) -> int:
        self._state, _, self._reason = Reader(data).string("data").partition(": ")
        guard = "absent" if self._state == DRIVER_STARTING else "driver"
        self.flaw = None if self.is_ready else Fault(guard, self._reason or "it has let the robot go. Ask again")
        return 0

    @property
    def is_ready(self) -> bool:
        """Whether it has taken the robot over."""
        return self._state == DRIVER_READY

    @property
    def is_awaited(self) -> bool:
        """Whether a request waits for it."""
        return self._asked_at < math.inf

    def begin_wait(self, now: float) -> bool:
        """Note that a request waits, and return whether the driver has yet to be told."""
        self._asked_at = min(self._asked_at, now)
        return self._state == DRIVER_IDLE

    def end_wait(self) -> bool:
        """Note that no request waits, and return whether the driver must be told to give up."""
        was_awaited, self._asked_at = self.is_awaited, math.inf
        return was_awaited and not self.is_ready

    def problem(self, now: float) -> Fault | None:
        if now - self.arrived > self.timeout:
            return Fault("absent", "the driver is not heard. Start it, as policy.launch.py does")
        return None

    def fault(self, now: float, is_moving: bool) -> Fault | None:
        """Return why the robot cannot move, or start to."""
        fault = self.problem(now) or (
            self.flaw if is_moving or self._state in (DRIVER_BLOCKED, DRIVER_STARTING) else None
        )
        if not fault and now - self._asked_at > _SECONDS_TO_TAKE_OVER:
            fault = Fault("driver", "the driver did not take the robot over. See its log")
        return fault and fault._replace(message=f"{self.topic}: {fault.message}")
