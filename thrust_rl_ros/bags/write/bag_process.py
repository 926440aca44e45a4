"""Writes a growing bag from a process of its own, where that takes no turns with the control thread's interpreter."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from thrust_rl_ros.bags.write.segment import Segment, paced
from thrust_rl_ros.bags.write.writer import GrowingBag, Topic
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import MODULE_FOLDER


class BagProcess:
    """A `GrowingBag` in a child process. Each call waits for it, and raises its OSError or InputError.

    The child ends after an error. If this process dies, the child finishes the bag with what it has.
    """

    def __init__(self, path: Path, topics: Sequence[Topic], facts: Mapping[str, str]) -> None:
        self.path = path
        # In a session of its own, it is spared the Ctrl-C after which the last messages are still to come.
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            cwd=MODULE_FOLDER,
        )
        self._ask((path.absolute(), topics, facts))

    def add(self, segment: Segment, is_hurried: bool) -> None:
        """Put a complete segment on the disk."""
        self._ask((segment, is_hurried))

    def close(self) -> None:
        """Finish the bag."""
        self._ask(None)
        self.process.communicate()

    def _ask(self, request: object) -> None:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin is not None
        assert stdout is not None
        try:
            pickle.dump(request, stdin, pickle.HIGHEST_PROTOCOL)  # It writes a large buffer without a copy.
            stdin.flush()
            error = pickle.load(stdout)
        except (BrokenPipeError, EOFError):
            error = InputError(f"the process that writes {self.path} has ended")
        if error:
            self.process.communicate()
            raise error


def _requests() -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # The parent has died.
        while request := pickle.load(sys.stdin.buffer):
            yield request


def _answer(error: Exception | None = None) -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
        pickle.dump(error, stream)


def _serve() -> None:
    # systemd stops a service by signalling all of its processes at once.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests = _requests()
    try:
        bag = GrowingBag(*next(requests))
        _answer()
        for segment, is_hurried in requests:
            for message in segment.messages() if is_hurried else paced(segment):
                bag.writer.add(*message)
            bag.sync()
            _answer()
        bag.close()
    except (OSError, InputError) as error:
        _answer(error)
    else:
        _answer()


if __name__ == "__main__":
    _serve()
