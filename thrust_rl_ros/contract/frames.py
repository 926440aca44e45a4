"""Applies the observation tables to one robot or to many."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import has_value_per
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.contract.terms.registry import ALWAYS_GIVEN
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.rotation import projected_gravity
from thrust_rl_ros.utils.types import Array, ToDevice, on_host

# One sum of squares finds NaN, infinity, and whatever would overflow float32.
LARGEST_SQUARE = 1e60
SMALLEST_QUATERNION_SQUARE = 1e-12


class FrameBuilder:
    """The map from robot states to observation frames, for one robot or many.

    `build` changes nothing that lasts, and `commit` ends the step.
    """

    def __init__(self, tables: ObservationTables, robots: int | None = None, to_device: ToDevice = on_host) -> None:
        """With `robots`, every array has that many rows. Without, it has no such axis."""
        rows = () if robots is None else (robots,)
        self.tables = tables
        self.frame = to_device(np.zeros((*rows, tables.frame_size), dtype=np.float32))
        self._work = to_device(np.zeros(self.frame.shape))
        self._signals = to_device(np.zeros((*rows, tables.signal_size)))
        self._flat_signals = self._signals.reshape(-1)
        self._views = views = {name: self._signals[..., slot] for name, slot in tables.slots.items()}
        self._sensors = [(name, views[name], len(views[name])) for name in STATE_FIELDS if name in tables.needed_by]
        self._extras = [(name, views[name]) for name in tables.extras]
        self._command, self._last_action = views["command"], views["last_action"]
        self._orientation, self._gravity = views["orientation"], views["projected_gravity"]
        self._reads_orientation = "orientation" in tables.needed_by
        self._reads_clipped_action = bool(tables.columns_read("clipped_action").any())
        self._clips = bool(np.isfinite([tables.low, tables.high]).any())

        read_only = self._signals.reshape(robots or 1, -1)
        if isinstance(read_only, np.ndarray):
            read_only.flags.writeable = False
        self._term_inputs = [
            {name: read_only[:, tables.slots[name]] for name in (*ALWAYS_GIVEN, *each.term.needs, *each.term.signals)}
            for each in tables.computed
        ]
        self._memories = [to_device(np.zeros((robots or 1, each.term.memory_size))) for each in tables.computed]
        self._next_memories = [memory.copy() for memory in self._memories]

    def build(self, state: RobotState, command: ArrayLike) -> Array:
        """Fill and return `frame` (frame size,), or (robots, frame size). `command` is (command size,) likewise."""
        value: Any
        name, view, value = "command", self._command, command
        try:
            # Lengths are compared because numpy would spread a single value over all.
            if len(value) != len(view):
                raise ValueError
            view[...] = value
            for name, view, length in self._sensors:
                value = getattr(state, name)
                if len(value) != length:
                    raise ValueError
                view[...] = value
            for name, view in self._extras:
                value = (state.extra or {}).get(name)
                if len(value) != len(view):
                    raise ValueError
                view[...] = value
        except (TypeError, ValueError):
            raise self._misfit(name, value) from None
        if not self._flat_signals.dot(self._flat_signals) < LARGEST_SQUARE:
            raise self._not_finite()
        if self._reads_orientation:
            self._project_gravity()
        if self._memories:
            self._compute_terms()

        tables, work = self.tables, self._work
        self._signals.take(tables.gather, -1, work, "clip")  # The default mode copies through a buffer.
        np.subtract(work, tables.offset, work)
        np.multiply(work, tables.scale, work)
        if self._clips:
            np.maximum(work, tables.low, out=work)
            np.minimum(work, tables.high, out=work)
        self.frame[...] = work
        return self.frame

    def commit(self, action: Array, clipped_action: Array) -> None:
        """Remember the action taken on the last frame built, and advance the terms."""
        self._last_action[...] = action
        if self._reads_clipped_action:
            self._views["clipped_action"][...] = clipped_action
        if self._memories:
            self._views["step"] += 1.0
            self._memories, self._next_memories = self._next_memories, self._memories

    def reset(self, robots: Any = ...) -> None:
        """Start the chosen robots, or all, from step zero."""
        self._signals[robots] = 0.0
        for memory in self._memories:
            memory[robots] = 0.0

    def state_arrays(self) -> list[Array]:
        """Return the live arrays that one step hands to the next, to be saved or filled."""
        return [self._signals, *self._memories]

    def named_state(self) -> dict[str, Array]:
        """Return the live arrays that the next frame depends on, under the names that recordings give them."""
        memories = zip(self.tables.computed, self._memories, strict=True)
        state = {name: self._views[name] for name in ("step", "last_action", "clipped_action")}
        return state | {f"memory:{computed.label}": memory for computed, memory in memories}

    def _project_gravity(self) -> None:
        orientation = self._orientation
        if orientation.ndim == 1:
            x, y, z, w = orientation.tolist()
            if x * x + y * y + z * z + w * w > SMALLEST_QUATERNION_SQUARE:
                self._gravity[...] = projected_gravity(x, y, z, w)
                return
        elif np.square(orientation).sum(axis=1).min() > SMALLEST_QUATERNION_SQUARE:
            self._gravity[...] = np.stack(projected_gravity(*orientation.T), axis=1)
            return
        raise InputError("orientation is all zeros. Give a unit quaternion as x, y, z, w.")

    def _compute_terms(self) -> None:
        low, high = self.tables.command.limits
        np.minimum(np.maximum(self._command, low), high, out=self._command)
        for computed, inputs, memory, changed in zip(
            self.tables.computed, self._term_inputs, self._memories, self._next_memories, strict=True
        ):
            changed[...] = memory
            result = self._views[computed.result]
            try:
                result[...] = np.asarray(computed.term.compute(inputs, changed), like=result).reshape(result.shape)
            except Exception as error:
                raise InputError(
                    f"term '{computed.label}' failed with {type(error).__name__}: {one_line(error)}. "
                    "Correct its `compute`, or its `needs`."
                ) from error
            if not np.vdot(result, result) < LARGEST_SQUARE:
                result[...] = 0.0
                raise InputError(f"term '{computed.label}' gave a value that is not finite. Correct its `compute`.")

    def _not_finite(self) -> InputError:
        magnitudes = np.nan_to_num(np.abs(self._flat_signals), nan=np.inf)
        worst = int(magnitudes.argmax())
        value, column = self._flat_signals[worst], worst % self.tables.signal_size
        name, slot = next((name, slot) for name, slot in self.tables.slots.items() if slot.start <= column < slot.stop)
        place = column - slot.start
        where = self.tables.spec.joint_names[place] if has_value_per(name, "joints") else place
        return InputError(f"{name}[{where}] is {value}. Every input must be finite and below 1e30.")

    def _misfit(self, name: str, value: Any) -> InputError:
        field = f"extra['{name}']" if name in self.tables.extras else name
        if value is None and name != "command":
            return InputError(f"{self.tables.needed_by[name]} has no source. Give RobotState.{field}.")
        return InputError(f"{field} must be numbers of shape {self._views[name].shape}, not {value!r:.80}.")
