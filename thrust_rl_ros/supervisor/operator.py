"""The command that the operator gives each policy: by its topics, or by the gamepad's sticks."""

import math
from collections.abc import Mapping

from thrust_rl_ros.contract.commands import VELOCITY_NAMES
from thrust_rl_ros.inputs.commands import CommandInput, GoalInput
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.supervisor.driving import Steering
from thrust_rl_ros.supervisor.gamepad import Gamepad
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.utils.errors import InputError


class Operator:
    """Call `advance` once in each step. `drove_at` is when the command last asked the robot to travel."""

    def __init__(self, sync: SensorSync, gamepad: Gamepad | None, acceleration: float) -> None:
        self._sync, self._gamepad, self._steering = sync, gamepad, Steering(acceleration)
        self._topics = [source for source in sync.inputs if isinstance(source, CommandInput)]
        self._goal = next((source for source in sync.inputs if isinstance(source, GoalInput)), None)
        self.reset()

    def reset(self) -> None:
        """Start from rest, and forget the goals that were followed."""
        self._values: Mapping[str, float] = {}
        self._goals: dict[str, tuple[int, tuple[float, ...]]] = {}
        self._steering.reset()
        self.drove_at = -math.inf

    def advance(self, active: PolicySlot, is_halting: bool) -> None:
        """Work out the command of this step."""
        now, gamepad = self._sync.now, self._gamepad
        self._values = values = dict[str, float]()
        if is_halting or not active.can_halt or (gamepad and gamepad.release(now)):
            self._steering.reset()
            return
        for source in self._topics:
            values |= source.values(now)
        if gamepad:
            self._values = self._steering.steer(values, gamepad.sticks(now), active.spans, self._sync.schedule.period)
        if any(map(self._values.get, VELOCITY_NAMES)):
            self.drove_at = now

    def command_for(self, slot: PolicySlot) -> tuple[float, ...]:
        """Return a policy's command. After a goal that is refused, it keeps the one before."""
        command = slot.tables.command
        if not slot.takes_goal:
            return tuple(map(self._values.get, command.names, command.rest))
        assert self._goal is not None
        if self._goals[slot.name][0] != self._goal.received and self.lack_of_goal(slot):
            self._goals[slot.name] = self._goal.received, self._goals[slot.name][1]
        return self._goals[slot.name][1]

    def lack_of_goal(self, slot: PolicySlot) -> str:
        """Give a policy the newest goal, if it takes one, or return why that cannot be done."""
        if not (slot.takes_goal and (goal := self._goal)):
            return ""
        if not goal.pose:
            return f"no goal has come, so there is nowhere to go. Publish {goal.message_type} on {goal.topic}"
        if goal.flaw:
            return goal.flaw.message
        try:
            self._goals[slot.name] = goal.received, slot.tables.command.checked_goal(goal.pose)
            goal.refusal = ""
        except InputError as error:
            goal.refusal = str(error).rstrip(".")
        return goal.refusal
