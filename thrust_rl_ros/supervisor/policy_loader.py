"""Loads and checks a new policy on a thread of its own, and hands it to the supervisor."""

import threading
from pathlib import Path

from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.supervisor.modes import Mode
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.supervisor import Supervisor
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.status import Level, Status


class PolicyLoader:
    """One swap at a time. Call every method from the control thread."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._loader: threading.Thread | None = None
        self._loaded: PolicySlot | str = ""
        self._path: Path | None = None
        self._counts = {"swapped": 0, "refused": 0}
        self.refusal = ""

    def begin(self, path: Path) -> None:
        """Start to load a policy."""
        if self._path:
            raise InputError(f"the swap to {self._path} is still under way. Try again in a moment.")
        self._path, self.refusal = path, ""
        self._loader = threading.Thread(target=self._load, args=(path,), name="policy loader", daemon=True)
        self._loader.start()

    def poll(self) -> bool:
        """Move the swap on. Return whether it has just ended, one way or the other."""
        switcher = self._supervisor.switcher
        if not self._path or (self._loader and self._loader.is_alive()):
            return False
        if self._loader:
            loaded, self._loaded, self._loader = self._loaded, "", None
            if isinstance(loaded, str):
                return self._end(loaded)
            switcher.swap(loaded, is_running=self._supervisor.mode is Mode.RUN)
        return False if switcher.incoming else self._end(switcher.refusal)

    def status(self) -> Status:
        """Return how the last swap went. A refusal stands until the next."""
        values: dict[str, object] = dict(self._counts)
        if self.refusal:
            return Status("Swap", Level.WARN, f"kept the old policy: {self.refusal}", values)
        if self._path:
            return Status("Swap", Level.OK, f"swapping to {self._path}", values)
        done = f"swapped to {self._supervisor.switcher.slot.path}" if self._counts["swapped"] else "none yet"
        return Status("Swap", Level.OK, done, values)

    def _load(self, path: Path) -> None:
        supervisor = self._supervisor
        # "auto" has made its choice, and timing it again would take the control thread's GPU.
        device = supervisor.switcher.slot.runner.backend.device
        try:
            policy = load_policy(path, device, beside_another=True)
            self._loaded = supervisor.switcher.prepare(policy, path, supervisor.clocks.steady)
        except InputError as error:
            self._loaded = str(error)
        except Exception as error:  # A user's term may raise anything, and the old policy must go on.
            self._loaded = f"{path}: {type(error).__name__}: {one_line(error)}."

    def _end(self, refusal: str) -> bool:
        self._path, self.refusal = None, refusal
        self._counts["refused" if refusal else "swapped"] += 1
        return True
