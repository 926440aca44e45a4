"""The topics that carry requests: a hardware emergency stop, and the name of a policy to switch to."""

import math

from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.cdr import Reader
from thrust_rl_ros.messages.topics import BOOL, EMERGENCY_STOP_TOPIC, STRING, SWITCH_TOPIC

_SECONDS_OF_REPEATS = 2.0  # `ros2 topic pub` repeats its message every second.


class EmergencyStop(Input):
    """True is a button that is pressed. With a `timeout`, so is silence."""

    is_latched = True

    def __init__(self, timeout: float) -> None:
        super().__init__(EMERGENCY_STOP_TOPIC, BOOL, "the emergency stop", timeout or math.inf)

    def store(self, data: bytes) -> int:
        is_pressed = data[Reader(data).skip(1, 1, "data")]
        self.flaw = Fault("stop", "the emergency stop is pressed. Release it") if is_pressed else None
        return 0

    def problem(self, now: float) -> Fault | None:
        if self.flaw or self.timeout == math.inf or now - self.arrived <= self.timeout:
            return self.flaw
        guard = "stop" if self.received else "absent"
        return Fault(guard, f"no message on {self.topic} for over {self.timeout:g} s. Check the button's node")

    def remark(self, now: float) -> str:
        return "released" if self.received else "no button has been heard"


class SwitchTopic(Input):
    """`request` is the name in the message stored last, unless that only repeats the one before."""

    def __init__(self) -> None:
        super().__init__(SWITCH_TOPIC, STRING, "a switch", math.inf)
        self.request = self._name = ""

    def store(self, data: bytes) -> int:
        self._name_before, self._name = self._name, Reader(data).string("data").strip()
        return 0

    def note_arrival(self, now: float) -> None:
        # A publisher that goes on would start a clip again, or a robot whose fault has just been cleared.
        is_repeat = self._name == self._name_before and now - self.arrived < _SECONDS_OF_REPEATS
        self.request = "" if is_repeat else self._name
        super().note_arrival(now)

    def problem(self, now: float) -> Fault | None:
        return None

    def remark(self, now: float) -> str:
        return f"it last asked for {self._name:.60}" if self.received else "nothing has come"
