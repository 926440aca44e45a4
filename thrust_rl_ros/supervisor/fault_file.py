"""Keeps a fault on the disk, so that it outlasts the node."""

import json
import os
import queue
import threading
from pathlib import Path

from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes, unwritable_folder, write_atomically

# It is stored while the robot moves, because a node that is killed or loses its power can store nothing.
INTERRUPTED = Fault("watchdog", "the last node ended while the robot moved. Look at the robot, and at the black box")
_SECONDS_TO_CLOSE = 5.0


class FaultFile:
    """One node's fault. A worker writes it, since the control thread must not wait for the disk."""

    def __init__(self, path: Path) -> None:
        if folder := unwritable_folder(path):
            raise InputError(
                f"a fault could not be kept in {folder}. Set fault_folder to a folder that can be written."
            )
        self._path = path
        self.fault = self._read() if os.path.lexists(path) else None
        self.problem = ""
        self._changes: queue.SimpleQueue[list[Fault | None]] = queue.SimpleQueue()
        self._worker = threading.Thread(target=self._work, name="fault file", daemon=True)
        self._worker.start()

    def keep(self, fault: Fault | None) -> None:
        """Store a fault in place of any other, or none."""
        if fault != self.fault:
            self.fault = fault
            self._changes.put([fault])

    def close(self) -> None:
        """Wait for the last change."""
        self._changes.put([])
        self._worker.join(_SECONDS_TO_CLOSE)

    def _read(self) -> Fault:
        try:
            stored = json.loads(read_bytes(self._path, MIB))
            return Fault(*(str(stored[field]) for field in Fault._fields))
        except (ValueError, LookupError, TypeError, RecursionError):
            return Fault("stop", f"an earlier fault is kept in {self._path}, which is unreadable")

    def _work(self) -> None:
        while change := self._changes.get():
            [fault] = change
            try:
                if fault:
                    write_atomically(self._path, json.dumps(fault._asdict()).encode())
                else:
                    self._path.unlink(missing_ok=True)
                self.problem = ""
            except (InputError, OSError) as error:
                self.problem = f"a fault cannot be kept across a restart: {one_line(error)}"
