"""Holds the switches between the policies of robot.py's set to the rules in docs/field.md."""

from collections import Counter
from collections.abc import Callable

FIRST, FAST, CLIP, GET_UP, UNPROVEN = "usual", "fast", "clip", "get_up", "unproven"
CLIP_FRAMES = 10
_STEPS_TO_HAND_OVER = 10  # The longest blend, and some more.


class SwitchJudge:
    """Tell it each request that may be met, each network that runs, and what the supervisor announces."""

    def __init__(self, violation: Callable[[str], None]) -> None:
        self._violation = violation
        self._active, self._asked_for, self._steps = FIRST, {FIRST}, Counter[str]()

    @property
    def is_getting_up(self) -> bool:
        """Whether the robot may lie in any way."""
        return self._active == GET_UP and GET_UP in self._asked_for

    def asked(self, name: str, is_down: bool) -> None:
        """Take a request. Only a robot that `is_down` may be got up."""
        if name != GET_UP or is_down:
            self._asked_for.add(name)

    def stepped(self, name: str) -> None:
        """Take a step of a policy."""
        self._steps[name] += 1
        if name not in self._asked_for:
            self._violation(f"{name} ran unasked")
        if self._steps[CLIP] > CLIP_FRAMES + _STEPS_TO_HAND_OVER:
            self._violation("a clip did not hand over at its end")

    def active(self, name: str, is_moving: bool) -> None:
        """Take the name of the policy that is now in charge."""
        if name != CLIP and is_moving:
            self._require_whole_clip()
        self._active = name

    def mode(self, mode: str) -> None:
        """Take a new mode."""
        if mode in ("damping", "passive"):
            self._steps.clear()
            self._asked_for = {FIRST}
        elif mode != "run":
            self._require_whole_clip()

    def _require_whole_clip(self) -> None:
        if 0 < self._steps[CLIP] < CLIP_FRAMES:
            self._violation("a clip was left half-way")
        self._steps.clear()
