"""The black box, and the recording of a whole run. The control thread only appends bytes; a worker does the rest."""

import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from thrust_rl_ros.bags.write.bag_process import BagProcess
from thrust_rl_ros.bags.write.black_box import ON_REQUEST, BlackBoxes
from thrust_rl_ros.bags.write.segment import PAUSE, Segment, paced
from thrust_rl_ros.bags.write.spool import Spool
from thrust_rl_ros.bags.write.writer import Topic
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import MIB
from thrust_rl_ros.utils.status import Status, warning_or

SECONDS_KEPT = 30.0
MAX_RING_BYTES = 128 * MIB
STATE_TOPIC = "~/state"
_SEGMENT_SECONDS = 1.0
_MOST_JOBS = 30
_MOST_SAVES = 2
_SECONDS_TO_CLOSE = 10.0


class Recorder:
    """The black box of the last seconds and, if asked for, the bag of the whole run.

    Call its methods from one thread. None of them waits for the disk, except `close`, and none raises for it.
    """

    def __init__(
        self,
        topics: Mapping[str, Topic],
        inputs: Collection[str],
        folder: Path,
        whole_run: Path | None = None,
        time_offset: int = 0,
        facts: Mapping[str, str] | None = None,
    ) -> None:
        """`topics` are keyed as `add` names them. `time_offset` takes the caller's clock to the bag's, in ns.

        `facts` go into the metadata of every bag.
        """
        self._indices = {key: index for index, key in enumerate(topics)}
        self.boxes = boxes = BlackBoxes(
            folder, list(topics.values()), {self._indices[key] for key in inputs}, facts or {}
        )
        self._latched = {index: b"" for index, topic in enumerate(boxes.topics) if topic.is_latched}
        self._offset, self._time = time_offset, 0
        self._bag = BagProcess(whole_run, boxes.topics, {"kind": "run", **boxes.facts}) if whole_run else None
        self.spool = Spool()
        self._open = Segment(-1, [])
        self._unfiled: list[tuple[int, bytes, float]] = []
        self._ring: deque[Segment] = deque()
        self._is_trimmed = self._is_closing = False
        self._saves_asked = self._saves_done = 0
        self.last_saved = ""
        self._problems = {"black box": boxes.why_unwritable(), "skipped": "", "run": "", "backlog": "", "closing": ""}
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._worker = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._worker.start()

    def add(self, key: str, data: bytes, now: float) -> None:
        """Record a message. It is only noted until the next `tick`, since a step may be waiting."""
        self._unfiled.append((self._indices[key], data, now))

    def tick(self, now: float, states: Callable[[], Sequence[bytes]]) -> None:
        """Begin a new segment if it is time. Call it between steps, when `states` can give the policies' state."""
        self._file_messages()
        stamp = self._bag_time(now)
        is_full = self._open.length > MAX_RING_BYTES / SECONDS_KEPT
        if is_full or stamp - self._open.began >= _SEGMENT_SECONDS * NANOSECONDS:
            prelude = [(index, data) for index, data in self._latched.items() if data]
            self._cut(Segment(stamp, prelude + [(self._indices[STATE_TOPIC], state) for state in states()]))

    def save(self) -> Path:
        """Have the black box written, and return where it will be."""
        if self._saves_asked - self._saves_done >= _MOST_SAVES:
            raise InputError("earlier black boxes are still being written. Try again in a moment.")
        return self._save("on request", ON_REQUEST)

    def save_fault(self, reason: str, label: str) -> Path | None:
        """Likewise, with room of its own however many are asked for. `label` ends the file's name."""
        if self._saves_asked - self._saves_done < 2 * _MOST_SAVES:
            return self._save(reason, label)
        self._problems["skipped"] = "a fault's black box was skipped, because the disk is too slow. Use a faster one"
        return None

    def status(self) -> Status:
        """Return what is recorded, and what went wrong with it."""
        values: dict[str, object] = {"folder": self.boxes.folder, "last_black_box": self.last_saved}
        doing = f"recording to {self._bag.path}" if self._bag else f"keeping the last {SECONDS_KEPT:g} s"
        return warning_or("Recorder", [problem for problem in self._problems.values() if problem], doing, values)

    def close(self) -> None:
        """Write what is left, but do not wait for a disk that hangs."""
        self._is_closing = True
        self._file_messages()
        self._cut(Segment(self._time, []))
        self._jobs.put(self._close_bag)
        self._jobs.put(None)
        self.spool.close()
        self._worker.join(_SECONDS_TO_CLOSE)
        if self._worker.is_alive():
            self._problems["closing"] = (
                f"a recording was still unwritten after {_SECONDS_TO_CLOSE:g} s. Use a faster disk"
            )

    def _file_messages(self) -> None:
        for index, data, now in self._unfiled:
            self._open.add(index, self._bag_time(now), data)
            if index in self._latched:
                self._latched[index] = data
        self._unfiled.clear()
        if not self._is_closing:
            self.spool.copy(self._open)

    def _save(self, reason: str, label: str) -> Path:
        self._file_messages()
        self._saves_asked += 1
        path, segments = self.boxes.new_path(label), [*self._ring, self._open.snapshot()]
        self._jobs.put(partial(self._write_black_box, path, segments, self._is_trimmed, reason))
        return path

    def _bag_time(self, now: float) -> int:
        stamp = round(now * NANOSECONDS) + self._offset if now > -math.inf else self._time
        if stamp < self._time:
            # Readers sort by time, and would mix the run before a jump back with the run after it.
            self._offset += self._time - stamp
        else:
            self._time = stamp
        return self._time

    def _cut(self, next_segment: Segment) -> None:
        closed, ring = self._open, self._ring
        self._open = next_segment
        ring.append(closed)
        # One segment before the 30 s has the inputs that the first step in them used.
        oldest = self._time - SECONDS_KEPT * NANOSECONDS
        while len(ring) > 2 and (ring[2].began <= oldest or sum(each.size for each in ring) > MAX_RING_BYTES):
            ring.popleft()
            self._is_trimmed = True
        if self._jobs.qsize() < _MOST_JOBS:
            self._jobs.put(partial(self._put_away, closed))
        elif self._bag:
            self._problems["backlog"] = "the disk is too slow, so the recording has gaps. Use a faster one"

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It may hold a whole black box.

    def _put_away(self, segment: Segment) -> None:
        if bag := self._bag:
            with self._stopping_on_failure(bag):
                bag.add(segment, is_hurried=self._is_closing)
        segment.pack(self._pause_unless_behind)

    def _pause_unless_behind(self) -> None:
        if self._jobs.empty():
            time.sleep(PAUSE)

    def _close_bag(self) -> None:
        if bag := self._bag:
            with self._stopping_on_failure(bag):
                bag.close()

    @contextlib.contextmanager
    def _stopping_on_failure(self, bag: BagProcess) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", None) or one_line(error)
            self._problems["run"] = f"the recording {bag.path} ended early: {cause}. Make room, and start a new one"
            self._bag = None

    def _write_black_box(self, path: Path, segments: list[Segment], has_lead_in: bool, reason: str) -> None:
        try:
            self.boxes.write(path, segments, has_lead_in, reason, partial(paced, is_hurried=lambda: self._is_closing))
            self.last_saved, self._problems["black box"] = str(path), ""
        except InputError as error:
            self._problems["black box"] = f"a black box was lost: {one_line(error)}"
        self._saves_done += 1
