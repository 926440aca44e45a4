"""Says what the supervisor does, and why: on latched topics, and as a line for each event."""

from collections.abc import Callable

from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.messages.topics import ACTIVE_POLICY_TOPIC, EVENTS_TOPIC, MODE_TOPIC
from thrust_rl_ros.supervisor.modes import Mode
from thrust_rl_ros.supervisor.policy_slot import PolicySlot


class Events:
    """`cause` is what the next change of mode is put down to."""

    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self._send = send
        self._mode: Mode | None = None
        self._slot: PolicySlot | None = None
        self.cause = "the node was activated"

    def say(self, text: str) -> None:
        """Tell of an event."""
        self._send(EVENTS_TOPIC, encode_string(text))

    def announce(self, mode: Mode, slot: PolicySlot) -> None:
        """Tell of the mode and the active policy, if they have changed."""
        if slot is not self._slot:
            self._send(ACTIVE_POLICY_TOPIC, encode_string(slot.name))
            if self._slot:
                self.say(f"the policy is {slot.name} ({slot.path.name}), because {slot.cause}")
            self._slot = slot
        if mode is not self._mode:
            self._mode = mode
            self._send(MODE_TOPIC, encode_string(mode.value))
            self.say(f"the mode is {mode.value}, because {self.cause}")
