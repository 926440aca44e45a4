"""Lets the sensors' messages between two steps wait in their queues. Waking for one costs more than reading it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from thrust_rl_ros.inputs.sensors import Input
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.ros.topics import INPUT_QOS
from thrust_rl_ros.supervisor.supervisor import Supervisor

_LEAD = 1e-3  # The queues are read this long before a step is due, which then waits for none of it.
_FEWEST_SAVED = 2  # Samples. For fewer, the timer's own wake-up would cost as much.


class SampleBatching:
    """Decides when the node sleeps through samples. Each is still read, and dated as DDS received it.

    The guards wake the node twice in a period, so none waits longer than that. Effort commands follow every sample, and
    simulated time cannot date one afterwards, so neither is batched.
    """

    def __init__(self, supervisor: Supervisor, takers: Sequence[tuple[Input, Callable[[], Any]]]) -> None:
        self._sync = sync = supervisor.sync
        self._takers = [(source, take) for source, take in takers if source in sync.sensors]
        self._is_possible = not (supervisor.driver.computes_torque or supervisor.clocks.simulated)
        self._counted_at, self._counts, self._longest = -math.inf, [0] * len(self._takers), 0.0
        self.is_sleeping = False
        self.wake_at = math.inf

    def plan(self, now: float) -> None:
        """Renew `is_sleeping`, and the steady time by which the queues must be read."""
        schedule = self._sync.schedule
        if self._is_possible and schedule.last_step > self._counted_at:
            # A topic may have several publishers. Half of its queue is left for a burst.
            counts = [source.received for source, _ in self._takers]
            most = max(1, *map(int.__sub__, counts, self._counts))
            self._longest = min(schedule.last_step - self._counted_at, schedule.period) * INPUT_QOS.depth / 2 / most
            self._counted_at, self._counts = schedule.last_step, counts
        wake_at = min(schedule.next_step - _LEAD, now + self._longest)
        self.is_sleeping = self._is_possible and wake_at - now > _FEWEST_SAVED * self._sync.joints.period
        self.wake_at = wake_at if self.is_sleeping else math.inf

    def take(self) -> Iterator[tuple[Input, bytes, float]]:
        """Wake, and yield the messages that have waited, oldest first, each with the steady time of its arrival."""
        self.is_sleeping, self.wake_at = False, math.inf
        waiting = [
            (info.get("received_timestamp"), source, data)
            for source, take in self._takers
            for data, info in islice(iter(take, None), INPUT_QOS.depth)
        ]
        if not all(map(itemgetter(0), waiting)):  # Some middlewares do not date them.
            self._is_possible = False
            yield from ((source, data, math.inf) for _, source, data in waiting)
            return
        ahead = time.time() - time.monotonic()
        for stamp, source, data in sorted(waiting, key=itemgetter(0)):
            yield source, data, stamp / NANOSECONDS - ahead
