"""The policy node's diagnostics, made in slices: a whole report takes longer than a fast policy's period."""

import time
from collections.abc import Callable, Iterator


class Reporter:
    """`slices` makes and publishes one report, and yields wherever it can be interrupted."""

    def __init__(self, slices: Callable[[], Iterator[None]], seconds_at_a_time: float) -> None:
        self._slices, self._seconds_at_a_time = slices, seconds_at_a_time
        self._under_way: Iterator[None] | None = None
        self.is_due = False

    def work(self) -> None:
        """Go on with the report that is under way or due: by one slice, and by more while there is time."""
        if self._under_way is None:
            if not self.is_due:
                return
            self._under_way, self.is_due = self._slices(), False
        end = time.monotonic() + self._seconds_at_a_time
        for _ in self._under_way:
            if time.monotonic() >= end:
                return
        self._under_way = None

    def finish(self) -> None:
        """Complete the report under way. It holds findings that no later one repeats."""
        for _ in self._under_way or ():
            pass
        self._under_way = None

    def report_now(self) -> None:
        """Make a whole report as of now."""
        self.finish()
        self._under_way, self.is_due = self._slices(), False
        self.finish()
