"""Joint commands by name, as one LowCmd for all of a robot's motors."""

from functools import lru_cache

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KD, KP, POSITION, ROWS, VELOCITY
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.unitree.model import UnitreeModel
from thrust_rl_ros.unitree.state import LowState
from thrust_rl_ros.unitree.wire import NO_POSITION, NO_VELOCITY, wire_of
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_SECONDS_TO_POSE = 2.0
_LARGEST = 1.5e4  # For all values of a message together. Firmware reads some larger ones as "no target".


class LowCommand:
    """The standing command. Motors that it does not name are held in their pose while any other is driven."""

    def __init__(self, model: UnitreeModel, state: LowState) -> None:
        self._model, self._state, self._wire = model, state, wire_of(model.family, "LowCmd")
        self._message = self._wire.blank()
        self._floats = np.frombuffer(self._message, "<f4")
        rows = [(each.stand, each.kp, each.kd, each.damping) if each else (0, 0, 0, 0) for each in model.motors]
        self._pose, self._pose_kp, self._pose_kd, damping = np.array(rows, dtype=np.float64).T
        self._damping = np.zeros((ROWS, len(model.motors)))
        self._damping[KD] = damping
        self._command = self._damping.copy()
        self._gains = self._damping[KP:].copy()
        self._slots_of = lru_cache(maxsize=16)(self._find_slots)
        self._is_held = np.ones(len(model.motors), dtype=bool)
        self._held_from, self._held_since, self._build = self._pose, 0.0, -1
        self._names: tuple[str, ...] = ()
        self.is_driving = self._holds_any = False

    def set_gains(self, gains: JointSample) -> None:
        """Take kp as the position and kd as the velocity. They apply from the next targets on."""
        values = _checked(gains.position, gains.velocity)
        if values.min() < 0:
            raise InputError("a gain is negative. Check its publisher.")
        self._gains[:, self._slots_of(gains.names)] = values

    def set_targets(self, targets: JointSample, now: float) -> None:
        """Take targets. Raises InputError for a bad message."""
        values, slots = _checked(targets.position, targets.velocity, targets.effort), self._slots_of(targets.names)
        if targets.names != self._names:
            self._names, self._is_held[:] = targets.names, True
            self._is_held[slots] = False
            self._holds_any = bool((self._is_held & (self._damping[KD] > 0)).any())
        command, was_driving = self._command, self.is_driving
        command[KP:] = self._gains
        command[:KP, slots] = values
        self.is_driving = bool(np.count_nonzero(command[KP].take(slots)) or np.count_nonzero(values[VELOCITY:]))
        if self._holds_any:
            if not was_driving:
                self._held_from, self._held_since = np.nan_to_num(self._state.joints[POSITION]), now
            np.copyto(command, self._holding(now) if self.is_driving else self._damping, where=self._is_held)

    def damp(self) -> None:
        """Replace the standing command by damping."""
        self._command[:], self.is_driving = self._damping, False

    def encode(self) -> bytes:
        """Return the standing command as a LowCmd."""
        if self._state.mode_machine != self._build:
            self._lay_out()
        self._floats[self._present_places] = self._command.take(self._present, axis=1)
        return self._wire.sealed(self._message)

    def _holding(self, now: float) -> Array:
        share = min((now - self._held_since) / _SECONDS_TO_POSE, 1.0)
        holding = np.zeros_like(self._command)
        holding[POSITION] = self._held_from + share * share * (3 - 2 * share) * (self._pose - self._held_from)
        holding[KP:] = self._pose_kp, self._pose_kd
        return holding

    def _lay_out(self) -> None:
        """Set what stays the same: each motor's mode, the build, and the slots that are not in use."""
        model, wire, self._build = self._model, self._wire, self._state.mode_machine
        self._present = np.unique(list(self._state.slots.values()))
        self._present_places, self._floats[wire.joints] = wire.joints[:, self._present], 0.0
        modes = np.full(wire.joints.shape[1], model.mode)
        modes[: len(model.motors)] = [motor.mode if motor and motor.mode else model.mode for motor in model.motors]
        wire.write(self._message, "motor_cmd.mode", modes)
        if model.family == "go":
            self._floats[wire.joints[:EFFORT]] = [[NO_POSITION], [NO_VELOCITY]]
        else:
            wire.write(self._message, "mode_machine", self._build)

    def _find_slots(self, names: tuple[str, ...]) -> Array:
        self._model.motors_of(names)
        return np.array([self._model.slots()[name] for name in names], dtype=np.intp)


def _checked(*rows: Array) -> Array:
    if not all(map(len, rows)):
        raise InputError("an array is empty. Give a value for every joint.")
    values = np.array(rows)
    if not np.vdot(values, values) < _LARGEST**2:
        raise InputError("a value is not finite, or far too large. Check its publisher.")
    return values
