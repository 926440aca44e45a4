"""Requests from a gamepad's buttons, and its dead-man switch."""

from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.decode import JoyDecoder
from thrust_rl_ros.messages.topics import JOY, JOY_TOPIC
from thrust_rl_ros.supervisor.parameters import PolicyParameters


class Gamepad(Input):
    """The gamepad's buttons, as requests and as a dead-man switch.

    `requests` are those of the message stored last.
    """

    def __init__(self, parameters: PolicyParameters) -> None:
        self._buttons = parameters.buttons
        super().__init__(JOY_TOPIC, JOY, "the gamepad", parameters.gamepad_timeout)
        self._decode = JoyDecoder()
        self._held: set[str] = set()
        self.requests: list[str] = []

    def store(self, data: bytes) -> int:
        values = self._decode(data)
        self._held_before = self._held
        self._held = {job for job, button in self._buttons.items() if button < len(values) and values[button]}
        self.flaw = None
        for job, button in self._buttons.items():
            if button >= len(values):
                self.flaw = Fault("values", f"it has no button {button}. Set button_{job} to one that it has")
        return 0

    def note_arrival(self, now: float) -> None:
        # A button that is down when the gamepad appears was not pressed for us. A stop counts all the same.
        pressed = self._held - self._held_before - {"deadman"} if now - self.arrived <= self.timeout else set()
        self.requests = ["stop"] if "stop" in self._held else [job for job in self._buttons if job in pressed]
        super().note_arrival(now)

    def release(self, now: float) -> Fault | None:
        """Return why the dead-man switch counts as released, if it does."""
        if "deadman" not in self._buttons:
            return None
        if now - self.arrived > self.timeout:
            return Fault("deadman", f"joy: no message for over {self.timeout:g} s. Check the gamepad")
        if "deadman" not in self._held:
            return Fault("deadman", f"the dead-man switch is released. Hold button {self._buttons['deadman']}")
        return None

    def unreadiness(self, now: float) -> Fault | None:
        """Return why the stop button could not stop a robot that started now, or is doing so."""
        if problem := self.problem(now):
            return Fault("absent", f"joy: {problem.message}")
        return Fault("stop", "the stop button is held. Let it go") if "stop" in self._held else None

    def problem(self, now: float) -> Fault | None:
        return self.flaw or super().problem(now)
