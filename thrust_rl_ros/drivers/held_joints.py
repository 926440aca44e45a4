"""The joints of a controller that no policy has. A controller takes a value for each of its joints, or none."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.limits import KD, KP, POSITION, ROWS
from thrust_rl_ros.inputs.sensors import LARGEST_VALUE, Fault
from thrust_rl_ros.messages.decode import JointStateDecoder
from thrust_rl_ros.utils.errors import InputError, did_you_mean, listed
from thrust_rl_ros.utils.types import Array

_LARGEST_ERROR = 0.5  # rad. A joint that is forced further away is pulled back no harder.


class HeldJoints:
    """Holds them where they were when commands began: at `targets` (joints,). Times are in seconds."""

    def __init__(self, names: list[str], gains: tuple[float, float], timeout: float) -> None:
        self.names, self._timeout = names, timeout
        self._command = np.zeros((ROWS, len(names)))
        self._command[KP], self._command[KD] = self._gains = gains
        self.targets = self._command[POSITION]
        self._readings, self._arrivals = np.zeros((2, len(names))), np.full(len(names), -math.inf)
        self._is_awaited, self.lacks_targets = np.zeros(len(names), dtype=bool), False
        self._decode = JointStateDecoder()

    def require_gains(self, names: list[str], parameter: str, known: Sequence[str]) -> None:
        """Refuse to leave limp any of these joints that is held."""
        if not all(self._gains) and (held := [name for name in names if name in self.names]):
            raise InputError(
                f"{parameter}: the policy has no joint '{held[0]}'. {did_you_mean(held[0], known)} "
                "If the policy has another name for it, import the policy with --rename. "
                "To have it held where it is, set hold_kp and hold_kd."
            )

    def note(self, data: bytes, now: float, is_commanding: bool) -> None:
        """Take a JointState that is known to be well formed."""
        sample = self._decode(data)
        for column, name in enumerate(self.names):
            if name in sample.names and len(sample.position):
                index = sample.names.index(name)
                reading = sample.position[index], sample.velocity[index] if len(sample.velocity) else 0.0
                if abs(reading[0]) < LARGEST_VALUE:
                    self._readings[:, column] = reading[0], reading[1] if abs(reading[1]) < LARGEST_VALUE else 0.0
                    self._arrivals[column] = now
        # After a pause, a joint with a publisher of its own may come back later than the others, and elsewhere.
        self._is_awaited |= not is_commanding
        np.copyto(self.targets, self._readings[POSITION], where=self._is_awaited)
        self._is_awaited &= now - self._arrivals > self._timeout
        self.lacks_targets = bool(self._is_awaited.any())

    def unreadiness(self, now: float) -> Fault | None:
        """Return why they could not be held, if so."""
        unknown = [name for name, time in zip(self.names, self._arrivals, strict=True) if now - time > self._timeout]
        if not unknown:
            return None
        advice = "Check its name in the controller's list, and its driver"
        return Fault("absent", f"joint_states: {listed(unknown)} is to be held, but its position is unknown. {advice}")

    def extend(self, joint_command: Array) -> Array:
        """Return a joint command (5, joints) with a further column for each."""
        return np.hstack([joint_command, self._command]) if self.names else joint_command

    def extend_torque(self, torque: Array, now: float) -> Array:
        """Likewise for torques. A joint that is stale gets none."""
        if not self.names:
            return torque
        (position, velocity), (kp, kd) = self._readings, self._gains
        own = kp * np.clip(self.targets - position, -_LARGEST_ERROR, _LARGEST_ERROR) - kd * velocity
        return np.concatenate([torque, np.where(now - self._arrivals <= self._timeout, own, 0.0)])
