"""The policy node's modes, events and faults, on the recording's clock."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.selection import fetch
from thrust_rl_ros.bags.align.topics import absolute
from thrust_rl_ros.messages.cdr import MalformedMessageError, Reader
from thrust_rl_ros.messages.topics import DIAGNOSTIC_ARRAY, DIAGNOSTICS_TOPIC, STRING
from thrust_rl_ros.utils.status import Level
from thrust_rl_ros.utils.types import Array

# These guards stop a robot for what the policy did. The others blame a sensor, the computer or the user.
_FAILURES = ("tilt", "fall", "position", "velocity", "action")
_MODES = ("passive", "stand", "run", "lie", "damping")


class RecordedFault(NamedTuple):
    """A report of a latched fault."""

    time: int
    guard: str
    message: str

    @property
    def is_failure(self) -> bool:
        """Whether the policy is to blame."""
        return self.guard in _FAILURES


def read_faults(recording: Recording) -> list[RecordedFault]:
    """Return every report of a fault. One is repeated for as long as it is latched."""
    faults = []
    for time, data in _payloads(recording, DIAGNOSTICS_TOPIC, DIAGNOSTIC_ARRAY):
        if b"fault: " in data:
            with suppress(MalformedMessageError):
                faults += [RecordedFault(time, *fault) for fault in _faults_in(data)]
    return faults


def read_events(recording: Recording) -> list[tuple[int, str]]:
    """Return the policy node's requests and changes, with their times. An older recording has only its modes."""
    events = _strings(recording, "events")
    return events or [(time, f"the mode is {mode}") for time, mode in _strings(recording, "mode") if mode in _MODES]


def _strings(recording: Recording, name: str) -> list[tuple[int, str]]:
    steps, texts = recording.topic("step"), []
    node = absolute(steps.name).rpartition("/")[0] if steps else ""
    for time, data in _payloads(recording, f"{node or '/policy'}/{name}", STRING):
        with suppress(MalformedMessageError):
            texts.append((time, Reader(data).string("data")))
    return texts


def is_running(recording: Recording, times: Array, lead: float = 0.0) -> Array:
    """Return whether the policy node was in the mode `run` at these sorted times. Without its modes, that is always.

    A mode is announced just after its first command, so it holds from the last of `times` that is within `lead`.
    """
    modes = [(time, mode == "run") for time, mode in _strings(recording, "mode") if mode in _MODES]
    if not modes or not len(times):
        return np.ones(len(times), dtype=bool)
    announced, running = map(np.array, zip(*sorted(modes, key=lambda mode: mode[0]), strict=True))
    last = times[np.maximum(np.searchsorted(times, announced, side="right") - 1, 0)]
    starts = np.where(announced - last <= lead, np.minimum(last, announced), announced)
    return np.array([False, *running])[np.searchsorted(starts, times, side="right")]


def _payloads(recording: Recording, ending: str, message_type: str) -> list[tuple[int, bytes]]:
    topics = [
        topic
        for topic in recording.bag.topics.values()
        if absolute(topic.name).endswith(ending) and topic.message_type == message_type and len(topic.received)
    ]
    rows = {topic.name: np.arange(len(topic.received)) for topic in topics}
    fetched = fetch(recording.bag, rows)
    return [
        dated
        for topic in topics
        for dated in zip(
            recording.clock.arrivals(topic, rows[topic.name]).tolist(), fetched[topic.name].topic.payloads, strict=True
        )
    ]


def _faults_in(data: bytes) -> list[tuple[str, str]]:
    reader, faults = Reader(data), []
    reader.header()
    for _ in range(reader.length("status")):
        level = data[reader.skip(1, 1, "level")]
        name, message, _ = (reader.string(field) for field in ("name", "message", "hardware_id"))
        values = {reader.string("key"): reader.string("value") for _ in range(reader.length("values"))}
        if level == Level.ERROR and name.endswith("Safety") and "guard" in values:
            faults.append((values["guard"], message.removeprefix("fault: ")))
    return faults
