"""Applies the observation tables to one robot or to many."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import multiply, subtract
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.observation import ComputedTerm, ObservationTables
from thrust_rl_ros.contract.signals import has_value_per
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.contract.terms.registry import ALWAYS_GIVEN
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.rotation import projected_gravity
from thrust_rl_ros.utils.types import Array, ToDevice, on_host

# One sum of squares finds NaN, infinity, and whatever would overflow float32.
LARGEST_SQUARE = 1e60
SMALLEST_QUATERNION_SQUARE = 1e-12
_NO_ORIENTATION = "orientation is all zeros. Give a unit quaternion as x, y, z, w."


class FrameBuilder:
    """The map from robot states to observation frames, for one robot or many.

    `build` changes nothing that lasts, and `commit` ends the step.
    """

    def __init__(self, tables: ObservationTables, robots: int | None = None, to_device: ToDevice = on_host) -> None:
        """With `robots`, every array has that many rows. Without, it has no such axis."""
        rows = () if robots is None else (robots,)
        self.tables = tables
        self.frame = to_device(np.zeros((*rows, tables.frame_size), dtype=np.float32))
        self._signals = to_device(np.zeros((*rows, tables.signal_size)))
        self._flat_signals = self._signals.reshape(-1)
        self._views = views = {name: self._signals[..., slot] for name, slot in tables.slots.items()}
        self._sensors = [(name, views[name], len(views[name])) for name in STATE_FIELDS if name in tables.needed_by]
        self._extras = [(name, views[name]) for name in tables.extras]
        self._command, self._last_action = views["command"], views["last_action"]
        self._clipped_action = views["clipped_action"] if tables.columns_read("clipped_action").any() else None

        # A step works on the next memory, which only `commit` keeps.
        ends = np.cumsum([0, *(computed.term.memory_size for computed in tables.computed)]).tolist()
        self._memory, self._next_memory = (to_device(np.zeros((robots or 1, ends[-1]))) for _ in range(2))
        self._memories = [self._memory[:, start:end] for start, end in pairwise(ends)]
        self._remembers = ends[-1] > 0
        self._step: Any = views["step"] if robots else views["step"].data
        self._is_one = robots is None
        self._clips_command = any("command" in computed.term.needs for computed in tables.computed)
        self._terms = [
            self._bound(computed, self._next_memory[:, start:end])
            for computed, (start, end) in zip(tables.computed, pairwise(ends), strict=True)
        ]
        self._project = _project_one if self._is_one else _project
        orientation, self._gravity = (
            views[name].data if self._is_one else views[name] for name in ("orientation", "projected_gravity")
        )
        self._orientation = orientation if "orientation" in tables.needed_by else None
        limits = (tables.low, tables.high) if np.isfinite([tables.low, tables.high]).any() else None
        work = to_device(np.zeros(self.frame.shape))
        self._operands = (self._signals, tables.gather, tables.offset, tables.scale, limits, work, self.frame)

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
        flat = self._flat_signals
        if not (flat.dot(flat) if self._is_one else _sum_of_squares(flat)) < LARGEST_SQUARE:
            raise self._not_finite()
        if self._orientation is not None:
            self._project(self._orientation, self._gravity)
        if self._terms:
            self._compute_terms()

        signals, gather, offset, scale, limits, work, frame = self._operands
        signals.take(gather, -1, work, "clip")  # The default mode copies through a buffer.
        subtract(work, offset, work)
        multiply(work, scale, work)
        if limits:
            np.maximum(work, limits[0], out=work)
            np.minimum(work, limits[1], out=work)
        frame[...] = work
        return frame

    def commit(self, action: Array, clipped_action: Array) -> None:
        """Remember the action taken on the last frame built, and advance the terms."""
        self._last_action[...] = action
        if self._clipped_action is not None:
            self._clipped_action[...] = clipped_action
        if self._terms:
            self._step[0 if self._is_one else ...] += 1.0
            if self._remembers:
                self._memory[...] = self._next_memory

    def reset(self, robots: Any = ...) -> None:
        """Start the chosen robots, or all, from step zero."""
        self._signals[robots] = 0.0
        self._memory[robots] = 0.0

    def state_arrays(self) -> list[Array]:
        """Return the live arrays that one step hands to the next, to be saved or filled."""
        return [self._signals, *self._memories]

    def named_state(self) -> dict[str, Array]:
        """Return the live arrays that the next frame depends on, under the names that recordings give them."""
        memories = zip(self.tables.computed, self._memories, strict=True)
        state = {name: self._views[name] for name in ("step", "last_action", "clipped_action")}
        return state | {f"memory:{computed.label}": memory for computed, memory in memories}

    def _compute_terms(self) -> None:
        if self._clips_command:
            low, high = self.tables.command.limits
            np.minimum(np.maximum(self._command, low), high, out=self._command)
        if self._remembers:
            self._next_memory[...] = self._memory
        for compute in self._terms:
            compute()

    def _bound(self, computed: ComputedTerm, memory: Array) -> Callable[[], None]:
        """Return a function that fills a term's result."""
        term, result = computed.term, self._views[computed.result]
        names = (*ALWAYS_GIVEN, *term.needs, *term.signals)
        if self._is_one and (
            quick := term.for_one_robot({name: self._views[name].data for name in names}, memory[0].data, result)
        ):
            return quick
        read_only = self._signals.reshape(len(memory), -1)
        if isinstance(read_only, np.ndarray):
            read_only.flags.writeable = False
        return partial(
            _compute, computed, {name: read_only[:, self.tables.slots[name]] for name in names}, memory, result
        )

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


def _sum_of_squares(values: Array) -> Any:
    """For many values, `dot` would wake BLAS's threads, which then spin on the cores that the physics needs."""
    return np.einsum("i,i", values, values)


def _project(orientation: Any, gravity: Any) -> None:
    if not np.square(orientation).sum(axis=1).min() > SMALLEST_QUATERNION_SQUARE:
        raise InputError(_NO_ORIENTATION)
    gravity[...] = np.stack(projected_gravity(*orientation.T), axis=1)


def _project_one(orientation: Any, gravity: Any) -> None:
    x, y, z, w = orientation.tolist()
    if not x * x + y * y + z * z + w * w > SMALLEST_QUATERNION_SQUARE:
        raise InputError(_NO_ORIENTATION)
    gravity[0], gravity[1], gravity[2] = projected_gravity(x, y, z, w)


def _compute(computed: ComputedTerm, inputs: dict[str, Array], memory: Array, result: Array) -> None:
    try:
        result[...] = np.asarray(computed.term.compute(inputs, memory), like=result).reshape(result.shape)
    except Exception as error:
        raise InputError(
            f"term '{computed.label}' failed with {type(error).__name__}: {one_line(error)}. "
            "Correct its `compute`, or its `needs`."
        ) from error
    if not (np.vdot(result, result) if result.ndim == 1 else _sum_of_squares(result.ravel())) < LARGEST_SQUARE:
        result[...] = 0.0
        raise InputError(f"term '{computed.label}' gave a value that is not finite. Correct its `compute`.")
