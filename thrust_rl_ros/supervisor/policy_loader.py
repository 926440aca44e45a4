"""Loads a new policy on a thread of its own, so that the control loop goes on meanwhile."""

import threading
from collections.abc import Callable
from pathlib import Path

from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.status import Level, Status


class PolicyLoader:
    """The progress of one swap at a time: `begin`, `take` once it `is_loaded`, and `end`.

    Call every method from the control thread. Only `load` runs on another.
    """

    def __init__(self, load: Callable[[Path], PolicySlot]) -> None:
        self._load = load
        self._thread: threading.Thread | None = None
        self._path: Path | None = None
        self._slot: PolicySlot | None = None
        self._failure = self.refusal = ""
        self._counts = {"swapped": 0, "refused": 0}

    @property
    def is_loaded(self) -> bool:
        """Whether a swap is under way, and its loading has finished or failed."""
        return self._thread is not None and not self._thread.is_alive()

    @property
    def is_loading(self) -> bool:
        """Whether a swap is under way, and its loading goes on."""
        return self._thread is not None and self._thread.is_alive()

    def begin(self, path: Path) -> None:
        """Start to load a policy."""
        if self._path:
            raise InputError(f"the swap to {self._path} is still under way. Try again in a moment.")
        self._path, self._failure, self.refusal = path, "", ""
        self._thread = threading.Thread(target=self._run, args=(path,), name="policy loader", daemon=True)
        self._thread.start()

    def take(self) -> PolicySlot | None:
        """Return the loaded policy, once."""
        slot, self._slot = self._slot, None
        return slot

    def end(self, refusal: str) -> None:
        """End the swap. `refusal` says why a policy that did load was dropped, if so."""
        self._path, self._thread, self.refusal = None, None, self._failure or refusal
        self._counts["refused" if self.refusal else "swapped"] += 1

    def status(self, active: Path) -> Status:
        """Return how the last swap went. A refusal stands until the next."""
        values: dict[str, object] = dict(self._counts)
        if self.refusal:
            return Status("Swap", Level.WARN, f"kept the old policy: {self.refusal}", values)
        if self._path:
            return Status("Swap", Level.OK, f"swapping to {self._path}", values)
        return Status("Swap", Level.OK, f"swapped to {active}" if self._counts["swapped"] else "none yet", values)

    def _run(self, path: Path) -> None:
        try:
            self._slot = self._load(path)
        except InputError as error:
            self._failure = str(error)
        except Exception as error:  # A user's term may raise anything, and the old policy must go on.
            self._failure = f"{path}: {type(error).__name__}: {one_line(error)}."
