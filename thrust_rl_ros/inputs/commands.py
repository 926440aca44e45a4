"""The topics on which the operator gives a command. None of them ever holds a step up."""

import math

from thrust_rl_ros.inputs.sensors import LARGEST_VALUE, Fault, FixedInput
from thrust_rl_ros.messages.cdr import Reader
from thrust_rl_ros.messages.decode import FixedDecoder, PoseStampedDecoder
from thrust_rl_ros.messages.topics import GOAL_TOPIC, POSE_STAMPED


class CommandInput(FixedInput):
    """Some values of the command, by their `names`. Without a good and recent message, they are at rest."""

    def __init__(
        self, topic: str, message_type: str, names: tuple[str, ...], decode: FixedDecoder, timeout: float
    ) -> None:
        super().__init__(topic, message_type, "the command", timeout)
        self.names, self._decode = names, decode
        self.provides = tuple(f"the command's {name}" for name in names)

    def values(self, now: float) -> dict[str, float]:
        """Return those of a good message that stands, or none."""
        return dict(zip(self.names, self._values, strict=True)) if self._is_live(now) and not self.flaw else {}

    def problem(self, now: float) -> Fault | None:
        return self.flaw if self._is_live(now) else None

    def remark(self, now: float) -> str:
        return "fresh" if self._is_live(now) else f"no recent {self.message_type}, so it asks for nothing"

    def _is_live(self, now: float) -> bool:
        return now - self.arrived < self.timeout

    def _find_flaw(self) -> Fault | None:
        if math.hypot(*self._values) < LARGEST_VALUE:
            return None
        return Fault("values", "it is not finite, so it is not followed. Check its source")


class GoalInput(FixedInput):
    """The newest goal, which never times out. `refusal` says why the policy does not follow it, if so."""

    provides = ("a goal",)
    is_latched = True

    def __init__(self, frame: str) -> None:
        super().__init__(GOAL_TOPIC, POSE_STAMPED, "the command", math.inf)
        self._decode, self._frame, self._given_frame, self.refusal = PoseStampedDecoder(), frame, "", ""

    @property
    def pose(self) -> tuple[float, ...]:
        """The position and the orientation as x, y, z, w. Empty before the first message."""
        return self._values

    def store(self, data: bytes) -> int:
        reader = Reader(data)
        reader.skip(8, 4, "stamp")
        self._given_frame, self.refusal = reader.string("frame_id").lstrip("/"), ""
        return super().store(data)

    def problem(self, now: float) -> Fault | None:
        return self.flaw or (Fault("values", self.refusal) if self.refusal else None)

    def remark(self, now: float) -> str:
        return f"at {', '.join(f'{value:.3g}' for value in self.pose[:3])}" if self.pose else "no goal yet"

    def _find_flaw(self) -> Fault | None:
        if self._given_frame in ("", self._frame):
            return None
        advice = "Transform it, or set goal_frame to the name of the robot's base"
        return Fault("values", f"the goal is in the frame '{self._given_frame:.60}', not '{self._frame}'. {advice}")
