"""Requests from a gamepad's buttons, its sticks, and its dead-man switch."""

from thrust_rl_ros.contract.policy_set import PolicySet, refuse_taken_buttons
from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.decode import JoyDecoder
from thrust_rl_ros.messages.topics import JOY, JOY_TOPIC
from thrust_rl_ros.supervisor.driving import past_dead_zone
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.buttons import TRIGGER_AXES, button_name

_TRIGGER_PULLED = -0.5
# `joy_node` has the pad as two further axes, and a trigger that rests at 1 where `game_controller_node` has a stick.
_JOY_NODE_AXES, _CONTROLLER_BUTTONS, _JOY_NODE_TRIGGER = 8, 15, 2


class Gamepad(Input):
    """`requests` are those of the message stored last: each a request or a policy's name, with its buttons' names."""

    def __init__(self, parameters: PolicyParameters, policies: PolicySet) -> None:
        self._buttons, self._axes, self._dead_zone = parameters.buttons, parameters.axes, parameters.dead_zone
        self._entries = {name: entry for name, entry in policies.entries.items() if entry.buttons}
        self._combinations = {name: entry.buttons for name, entry in self._entries.items()}
        for name, buttons in self._combinations.items():
            with policies.blaming(name, "button"):
                refuse_taken_buttons(buttons, self._buttons)
        self._last_buttons = {f"button_{job}": button for job, button in self._buttons.items()} | {
            f"the button of {name}": max(buttons - TRIGGER_AXES.keys(), default=-1)
            for name, buttons in self._combinations.items()
        }
        super().__init__(JOY_TOPIC, JOY, "the gamepad", parameters.gamepad_timeout)
        self._decode = JoyDecoder()
        self._held: set[int] = set()
        self._sticks: dict[str, float] = {}
        self._was_centred = self._is_joy_node = False
        self.requests: list[tuple[str, str]] = []

    def store(self, data: bytes) -> int:
        axes, buttons = self._decode(data)
        self._held_before = self._held
        self._held = {number for number, value in enumerate(buttons[: min(TRIGGER_AXES)]) if value}
        self._held |= {number for number, axis in TRIGGER_AXES.items() if sum(axes[axis : axis + 1]) < _TRIGGER_PULLED}
        self._sticks = {
            name: past_dead_zone(axes[axis], self._dead_zone) for name, axis in self._axes.items() if axis < len(axes)
        }
        self._is_joy_node = (
            len(axes) >= _JOY_NODE_AXES
            and len(buttons) < _CONTROLLER_BUTTONS
            and _JOY_NODE_TRIGGER in self._axes.values()
        )
        self.flaw = None
        for setting, button in self._last_buttons.items():
            if button >= len(buttons):
                self.flaw = Fault("values", f"it has no button {button}. Set {setting} to one that it has")
        return 0

    def note_arrival(self, now: float) -> None:
        # What is held when the gamepad appears was not meant for us. A stop counts all the same.
        was_there = now - self.arrived <= self.timeout
        self._was_centred = (self._was_centred and was_there) or not any(self._sticks.values())
        pressed = self._held - self._held_before - {self._buttons.get("deadman")} if was_there else set()
        jobs = [job for job, button in self._buttons.items() if button in pressed]
        self.requests = [(job, button_name(self._buttons[job])) for job in (["stop"] if self._holds("stop") else jobs)]
        held = [name for name, buttons in self._combinations.items() if buttons <= self._held]
        # A thumb between two directions asks for neither.
        if len(held) == 1 and self._combinations[held[0]] & pressed and not self.requests:
            self.requests = [(held[0], str(self._entries[held[0]].button))]
        super().note_arrival(now)

    def sticks(self, now: float) -> dict[str, float]:
        """Return each stick's deflection from -1 to 1, by the value of the command that it gives."""
        counts = self._was_centred and not self._is_joy_node and now - self.arrived <= self.timeout
        return self._sticks if counts else dict.fromkeys(self._axes, 0.0)

    def release(self, now: float) -> Fault | None:
        """Return why the dead-man switch counts as released, if it does."""
        if "deadman" not in self._buttons:
            return None
        if now - self.arrived > self.timeout:
            return Fault("deadman", f"joy: no message for over {self.timeout:g} s. Check the gamepad")
        if not self._holds("deadman"):
            button = self._buttons["deadman"]
            return Fault("deadman", f"the dead-man switch is released. Hold button {button} ({button_name(button)})")
        return None

    def unreadiness(self, now: float) -> Fault | None:
        """Return why the stop button could not stop a robot that started now, or is doing so."""
        if problem := self.problem(now):
            return Fault("absent", f"joy: {problem.message}")
        return Fault("stop", "the stop button is held. Let it go") if self._holds("stop") else None

    def problem(self, now: float) -> Fault | None:
        return self.flaw or super().problem(now)

    def remark(self, now: float) -> str:
        if self._is_joy_node:
            return "its sticks do not count, as it has joy_node's layout. Run game_controller_node, or set axis_turn"
        return "fresh" if self._was_centred else "its sticks do not count until they are let go"

    def _holds(self, job: str) -> bool:
        return self._buttons.get(job) in self._held
