"""The stages of a run: how far it has come, and their results, from which the same command goes on after a stop."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MIB, read_bytes, write_atomically
from thrust_rl_ros.utils.types import OnProgress

_T = TypeVar("_T")
_MARK = "thrust-rl improve"
_LARGEST_FILE = 64 * MIB


class Stages:
    """`weights` say how long each stage takes beside the others. Results count only under the same `key`."""

    def __init__(self, path: Path, key: str, weights: dict[str, float], on_progress: OnProgress) -> None:
        self._path, self._key, self._weights, self._on_progress = path, key, weights, on_progress
        self._results: dict[str, Any] = {}
        self._stage, self._steps, self._expected_steps = next(iter(weights)), 0, 1.0
        if os.path.lexists(path):
            try:
                stored = json.loads(read_bytes(path, _LARGEST_FILE))
                self._results = dict(stored["results"]) if stored[_MARK] == key else {}
            except (ValueError, LookupError, TypeError, RecursionError):
                raise InputError(
                    f"{path} exists, and is no progress of `improve`. Remove it, or choose another output."
                ) from None
        self.resumed = list(self._results)

    def begin(self, stage: str, expected_steps: float = 1.0) -> None:
        """Start a stage in which `step` will be called about that often."""
        self._stage, self._steps, self._expected_steps = stage, 0, expected_steps
        self.advance(0.0)

    def advance(self, share: float, doing: str = "") -> None:
        """Report this share of the present stage as done. It is an OnProgress, and goes by the stage's own name."""
        before = sum(list(self._weights.values())[: list(self._weights).index(self._stage)])
        self._on_progress(
            (before + min(share, 1.0) * self._weights[self._stage]) / sum(self._weights.values()), self._stage
        )

    def step(self) -> None:
        """Count a control period of the simulation."""
        self._steps += 1
        self.advance(self._steps / self._expected_steps)

    def kept(self, stage: str, kind: type[_T], compute: Callable[[], _T], expected_steps: float = 1.0) -> _T:
        """Return a stage's result, after working it out and storing it if there is none."""
        self.begin(stage, expected_steps)
        adapter = TypeAdapter(kind)
        if stage not in self._results:
            self._results[stage] = adapter.dump_python(compute())
            write_atomically(self._path, json.dumps({_MARK: self._key, "results": self._results}).encode())
        try:
            return adapter.validate_python(self._results[stage])
        except ValueError:
            raise InputError(f"{self._path} is damaged. Remove it, and the run starts anew.") from None

    def finish(self) -> None:
        """Remove the stored results."""
        self._path.unlink(missing_ok=True)
