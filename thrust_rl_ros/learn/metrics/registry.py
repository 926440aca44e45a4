"""Metrics, and the registry that feeds them from five streams of events."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.validation import fits_a_topic

Value = float | str


class Stream(Enum):
    """The kinds of event. docs/reference-train.md lists what each carries."""

    TRAINING_STEP = "Training step"
    ENVIRONMENT_STEP = "Environment step"
    VALIDATION_ENVIRONMENT_STEP = "Validation environment step"
    EPISODE_END = "Episode end"
    VALIDATION_EPISODE_END = "Validation episode end"


# How many events a number is averaged over. None is the whole of a validation.
_WINDOWS = {
    Stream.TRAINING_STEP: 1,
    Stream.ENVIRONMENT_STEP: 100,
    Stream.VALIDATION_ENVIRONMENT_STEP: None,
    Stream.EPISODE_END: 100,
    Stream.VALIDATION_EPISODE_END: None,
}


@dataclass(frozen=True)
class Metric:
    """A figure or, with `text`, a remark. `measure` reads it from an event, or returns None if that has no news."""

    name: str
    stream: Stream
    measure: Callable[[Mapping[str, Any]], Value | None]
    description: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    text: bool = False

    def __post_init__(self) -> None:
        if not fits_a_topic(self.name):
            raise InputError(f"metric '{self.name}' cannot name a topic. Use words joined by single underscores.")
        if not isinstance(self.stream, Stream) or self.better not in ("higher", "lower", None):
            raise InputError(f"metric '{self.name}' needs a Stream, and 'higher', 'lower' or None for `better`.")


class _Mean:
    def __init__(self, window: int | None) -> None:
        self._values: deque[float] = deque(maxlen=window)
        self._total = 0.0

    def add(self, value: float) -> float:
        self._values.append(value)
        self._total = sum(self._values) if self._values.maxlen else self._total + value
        return self._total / len(self._values)


class MetricRegistry:
    """The metrics of a run, each fed from its stream of events.

    `values` holds the newest value of each metric. One that raises is dropped, and named in `failures`.
    """

    def __init__(self) -> None:
        self.metrics: dict[str, Metric] = {}
        self.values: dict[str, Value] = {}
        self.failures: dict[str, str] = {}
        self._fed: dict[Stream, list[Metric]] = {stream: [] for stream in Stream}
        self._means: dict[str, _Mean] = {}

    def register(self, metric: Metric) -> None:
        """Add a metric."""
        if not isinstance(metric, Metric):
            raise InputError(f"{metric!r:.80} is no metric. Give a thrust_rl_ros.Metric.")
        if metric.name in self.metrics:
            raise InputError(f"there is already a metric '{metric.name}'. Choose another name.")
        self.metrics[metric.name] = metric
        self._fed[metric.stream].append(metric)
        self._means[metric.name] = _Mean(_WINDOWS[metric.stream])

    def update(self, stream: Stream, event: Mapping[str, Any]) -> dict[str, Value]:
        """Show an event to the metrics of its stream, and return the values that changed."""
        changed: dict[str, Value] = {}
        for metric in self._fed[stream]:
            try:
                value = self._measure(metric, event)
            except Exception as error:  # A user's metric must not cost a long run.
                self.failures[metric.name] = f"{type(error).__name__}: {one_line(error)}"
                self._fed[stream] = [other for other in self._fed[stream] if other is not metric]
                continue
            if value is not None and value != self.values.get(metric.name):
                changed[metric.name] = value
        self.values.update(changed)
        return changed

    def begin_validation(self) -> None:
        """Start the means of the two validation streams afresh."""
        for name, metric in self.metrics.items():
            if _WINDOWS[metric.stream] is None:
                self._means[name] = _Mean(None)

    def _measure(self, metric: Metric, event: Mapping[str, Any]) -> Value | None:
        value = metric.measure(event)
        if value is None or metric.text:
            return None if value is None else str(value)
        number = float(value)
        return self._means[metric.name].add(number) if math.isfinite(number) else None
