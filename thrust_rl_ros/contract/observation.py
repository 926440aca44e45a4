"""The contract's observation, compiled once into flat tables: gather, offset, scale, clip, history index."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from thrust_rl_ros.contract.commands import command_of
from thrust_rl_ros.contract.signals import signal_size
from thrust_rl_ros.contract.spec import Layout, PolicySpec, TermSpec, bounds, each
from thrust_rl_ros.contract.state import STATE_FIELDS
from thrust_rl_ros.contract.terms.base import Signal, Term
from thrust_rl_ros.contract.terms.height_scan import HeightScan
from thrust_rl_ros.contract.terms.registry import Lookup, chosen_parts, resolve
from thrust_rl_ros.utils.errors import InputError, error_context, wrong_value
from thrust_rl_ros.utils.types import Array

MAX_VALUES = 1_000_000


@dataclass(frozen=True)
class ComputedTerm:
    """A term with code of its own, and the signal under which its result is kept."""

    label: str
    term: Term
    result: str


class ObservationTables:
    """A frame is `clip((signals[gather] - offset) * scale, low, high)`, where `slots` lays out the signals."""

    def __init__(self, spec: PolicySpec, action_size: int, also_needed: Iterable[tuple[str, str]] = ()) -> None:
        """`also_needed` pairs further RobotState fields with the part of the contract that reads them."""
        self.spec = spec
        self.needed_by: dict[str, str] = dict(also_needed)
        self.extras: dict[str, Signal] = {}
        self.computed: list[ComputedTerm] = []
        self.command = command_of(spec)
        self._action_size = action_size
        self._read_whole = set(self.needed_by)
        # Checkpoints store the signals in this order.
        standard = (*STATE_FIELDS, "command", "projected_gravity", "step")
        self._sizes = {name: signal_size(name, spec, action_size) for name in standard}
        self._sizes |= {"zero": 1, "last_action": action_size, "clipped_action": action_size}

        lookups = []
        for term in spec.observation:
            with self._error_context(term):
                lookups.append(self._add_term(term))
        self.term_sizes = [lookup.size for lookup in lookups]
        self.frame_size = sum(self.term_sizes)
        self._compile_history()

        starts = np.cumsum([0, *self._sizes.values()]).tolist()
        self.slots = {name: slice(starts[i], starts[i + 1]) for i, name in enumerate(self._sizes)}
        self.signal_size: int = starts[-1]
        parts = [self._compile_term(term, lookup) for term, lookup in zip(spec.observation, lookups, strict=True)]
        self.gather, self.offset, self.scale, self.low, self.high = map(np.concatenate, zip(*parts, strict=True))
        self._check_statistics()

    def size_of(self, signal: str) -> int:
        """Return how many values a signal has."""
        return self._sizes[signal]

    @property
    def scan(self) -> HeightScan | None:
        """The height scan, if the policy reads one."""
        return next((each.term for each in self.computed if isinstance(each.term, HeightScan)), None)

    @property
    def unsimulated(self) -> list[str]:
        """The signals of terms that the simulator node does not publish."""
        return [name for name in self.extras if not (self.scan and name in self.scan.signals)]

    def columns_read(self, signal: str) -> Array:
        """Return which values of a signal can affect the policy. The angle of a wheel, say, may not."""
        slot = self.slots[signal]
        return np.isin(np.arange(slot.start, slot.stop), self.gather) | (signal in self._read_whole)

    def _error_context(self, term: TermSpec) -> AbstractContextManager[None]:
        return error_context(f"observation term '{term.label}'", f"observation.{self.spec.observation.index(term)}")

    def _add_term(self, term: TermSpec) -> Lookup:
        whole = self._add_whole_term(term)
        with error_context("params"):
            return chosen_parts(term, whole)

    def _add_whole_term(self, term: TermSpec) -> Lookup:
        resolved = resolve(term, self.spec, self._action_size)
        if not 0 < resolved.size <= MAX_VALUES - sum(self._sizes.values()):
            raise InputError(f"it has {resolved.size} values. Give it at least one, and all terms under {MAX_VALUES}.")
        if isinstance(resolved, Lookup):
            self._need("orientation" if resolved.signal == "projected_gravity" else resolved.signal, term)
            return resolved
        if isinstance(resolved, HeightScan) and self.scan:
            raise InputError("a policy has one height scan. Make the first large enough for both.")
        for name, signal in resolved.signals.items():
            known = self.extras.setdefault(name, signal) if name not in self._sizes else self.extras.get(name)
            if known is None or (known.size, known.topic) != (signal.size, signal.topic):
                raise InputError(f"the name of its signal '{name}' is taken. Choose another.")
            self._sizes[name] = signal.size
        for name in (*resolved.needs, *resolved.signals):
            self._need(name, term)
            self._read_whole.add(name)
        result = f"result of {term.label}"
        self._sizes[result] = resolved.size
        self.computed.append(ComputedTerm(term.label, resolved, result))
        return Lookup(result, list(range(resolved.size)))

    def _need(self, signal: str, term: TermSpec) -> None:
        if signal in STATE_FIELDS or signal in self.extras or signal == "command":
            self.needed_by.setdefault(signal, f"term '{term.label}'")

    def _compile_term(self, term: TermSpec, lookup: Lookup) -> tuple[Array, Array, Array, Array, Array]:
        with self._error_context(term):
            scale = np.array(each(term.scale, lookup.size, "scale"))
            low, high = bounds(term.clip, lookup.size, "clip")
        # Scaling keeps order, so a clip before it equals a clip after it with scaled bounds.
        if term.order == "clip_then_scale":
            low, high = _scaled(low, high, scale)
        if lookup.signal == "command":
            least, most = self.command.limits
            slowest, fastest = _scaled(least[lookup.columns], most[lookup.columns], scale)
            low, high = np.clip(slowest, low, high), np.clip(fastest, low, high)
        columns = self.slots[lookup.signal].start + np.array(lookup.columns)
        gather = np.where(scale == 0, self.slots["zero"].start, columns)
        return gather, np.broadcast_to(lookup.offset, lookup.size), scale, low, high

    def _compile_history(self) -> None:
        terms, history = self.spec.observation, self.spec.history
        ages = [history.ages_of(term) for term in terms]
        self.depth = 1 + max(max(own) + term.delay for term, own in zip(terms, ages, strict=True))
        if max(self.depth, *map(len, ages)) * self.frame_size > MAX_VALUES:
            raise InputError(f"the observation history holds more than {MAX_VALUES} values. Shorten it.", "observation")
        self.history_index = {
            name: history_index(
                self.term_sizes,
                [own if term.input == name else [] for term, own in zip(terms, ages, strict=True)],
                history.layout,
                [term.delay for term in terms],
            )
            for name in dict.fromkeys(term.input for term in terms)
        }

    def _check_statistics(self) -> None:
        for key, values in self.spec.statistics or ():
            if isinstance(values, list) and len(values) != self.frame_size:
                raise wrong_value(
                    f"statistics.{key}", f"has {len(values)} values. Give {self.frame_size}, as in a frame."
                )


def _scaled(low: Array, high: Array, scale: Array) -> tuple[Array, Array]:
    ends = np.where(scale == 0, 0.0, [low, high]) * scale
    return ends.min(axis=0), ends.max(axis=0)


def history_index(
    term_sizes: Sequence[int], ages: Sequence[Sequence[int]], layout: Layout, delays: Sequence[int] = ()
) -> Array:
    """Return, for each value of the stacked observation, `age * frame_size + column`.

    `ages` lists for each term its frame ages in the order written, 0 being the newest. An empty list leaves
    a term out. Frame-major, a term with a shorter history is absent from the frames that it does not reach.
    A term's delay makes its values older, and leaves them in their places.
    """
    if layout == "term_major":
        blocks = [(term, age) for term, own in enumerate(ages) for age in own]
    elif layout == "frame_major":
        longest = max(ages, key=len)
        reached = [set(own) for own in ages]
        if any(list(own) != [age for age in longest if age in kept] for own, kept in zip(ages, reached, strict=True)):
            raise InputError("frame-major terms must take their ages, in order, from those of the longest history.")
        blocks = [(term, age) for age in longest for term, kept in enumerate(reached) if age in kept]
    else:
        raise InputError(f"unknown layout '{layout}'. Choose frame_major or term_major.")
    starts = np.cumsum([0, *term_sizes])
    blocks = [(term, age + delays[term]) for term, age in blocks] if delays else blocks
    return np.concatenate(
        [age * starts[-1] + np.arange(starts[term], starts[term + 1], dtype=np.int64) for term, age in blocks]
    )
