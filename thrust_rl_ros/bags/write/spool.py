"""A copy of the black box in shared memory, which the watchdog can still read after the node's death."""

import os
from collections.abc import Sequence
from contextlib import suppress

from thrust_rl_ros.bags.write.segment import Segment

_SEGMENTS = 32


class Spool:
    """The newest segments, each in an anonymous file. A child process that inherits `descriptors` can `read` them."""

    def __init__(self) -> None:
        self.descriptors = [os.memfd_create("black box") for _ in range(_SEGMENTS)]
        self._segment: Segment | None = None
        self._count = self._start = self._copied = 0

    def copy(self, segment: Segment) -> None:
        """Catch up with the segment that is being filled. Without memory for that, the copy has a gap."""
        with suppress(OSError):
            if segment is not self._segment:
                self._count += 1
                os.ftruncate(self._descriptor, 0)
                self._start = os.pwrite(self._descriptor, segment.opening(), 0)
                self._segment, self._copied = segment, 0
            if segment.length > self._copied:
                self._copied += os.pwrite(self._descriptor, segment.since(self._copied), self._start + self._copied)

    def close(self) -> None:
        """Let go of the files."""
        while self.descriptors:
            os.close(self.descriptors.pop())

    @property
    def _descriptor(self) -> int:
        return self.descriptors[self._count % _SEGMENTS]


def read_spool(descriptors: Sequence[int]) -> tuple[list[Segment], bool]:
    """Return the segments, oldest first, and whether the run may have begun before them."""
    found = (Segment.parse(os.pread(each, os.fstat(each).st_size, 0)) for each in descriptors)
    segments = sorted(filter(None, found), key=lambda segment: segment.began)
    return segments, len(segments) > 1 and segments[0].began >= 0
