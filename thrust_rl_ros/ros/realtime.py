"""Sets the process up for a control loop: priority, CPU pinning, locked memory, the allocator and the collector."""

import contextlib
import ctypes
import gc
import os
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.status import Status, warning_or

# Each page stays once it is used. Reading every page in would take gigabytes with CUDA's libraries.
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14
_USUAL_PRIORITY = 40  # Below the 50 of ros2_control, and of a real-time kernel's interrupts.
_POLICIES = {os.SCHED_FIFO: "SCHED_FIFO", os.SCHED_RR: "SCHED_RR"}


def thread_ids() -> set[int]:
    """Return the threads of this process."""
    return set(map(int, os.listdir("/proc/self/task")))


def chosen_priority(asked: int) -> int:
    """Return a priority that was asked for as it is. For -1, return the usual one as far as it is allowed, or 0."""
    if asked >= 0:
        return asked
    # The watchdog needs one more.
    within_limit = min(resource.getrlimit(resource.RLIMIT_RTPRIO)[0] - 1, _USUAL_PRIORITY)
    return next((each for each in (_USUAL_PRIORITY, within_limit) if each > 0 and _is_allowed(each + 1)), 0)


def _is_allowed(priority: int) -> bool:
    """Try it on a thread that then ends."""
    with ThreadPoolExecutor(1) as scratch:
        return not scratch.submit(os.sched_setscheduler, 0, os.SCHED_FIFO, os.sched_param(priority)).exception()


class Realtime:
    """A refusal is a warning, and the node runs on without. Make it and call it on the control thread."""

    def __init__(self, priority: int, cpus: list[int], lock_memory: bool, bystanders: set[int]) -> None:
        """`bystanders` are threads that get no priority, such as those of BLAS, which spin while they wait."""
        self._priority, self._cpus = chosen_priority(priority), set(cpus)
        self._lacks_usual = priority < 0 and not self._priority
        self._bystanders = bystanders - {threading.get_native_id()}
        self._cpus_before = os.sched_getaffinity(0)
        self._scheduling_before: dict[int, tuple[int, os.sched_param]] = {}
        self._settled: set[int] = set()
        self._refusals: dict[str, str] = {}
        self._is_locked = lock_memory and self._lock_memory()
        self._settle_new_threads()
        self._collections_before = [each["collections"] for each in gc.get_stats()]

    def status(self) -> Status:
        """Return what is in force, as the system tells it. Threads that have started since get their share."""
        self._settle_new_threads()
        policy = _POLICIES.get(os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK)
        scheduling = f"{policy} {os.sched_getparam(0).sched_priority}" if policy else "normal"
        counts = [now["collections"] - then for now, then in zip(gc.get_stats(), self._collections_before, strict=True)]
        values: dict[str, object] = {
            "scheduling": scheduling,
            "cpus": ",".join(map(str, sorted(os.sched_getaffinity(0)))),
            "memory_locked": self._is_locked,
            "collections": sum(counts),
            "full_collections": counts[-1],
        }
        asked = {"realtime_priority": self._priority, "cpus": self._cpus, "lock_memory": self._is_locked}
        granted = ", ".join(name for name, value in asked.items() if value)
        all_well = f"granted: {granted}" if granted else "no real-time setting was asked for"
        if self._lacks_usual and not granted:
            all_well = "real-time priority is not allowed here, so other programs can delay a step. See docs/deploy.md"
        return warning_or("Realtime", list(self._refusals.values()), all_well, values)

    def close(self) -> None:
        """Give everything back."""
        for thread in thread_ids():
            with contextlib.suppress(OSError):
                if self._cpus:
                    os.sched_setaffinity(thread, self._cpus_before)
                if thread in self._scheduling_before:
                    policy, parameter = self._scheduling_before[thread]
                    # Only root may take this flag off again.
                    os.sched_setscheduler(thread, policy | os.SCHED_RESET_ON_FORK, parameter)
        if self._is_locked:
            ctypes.CDLL(None).munlockall()

    def _settle_new_threads(self) -> None:
        if not self._priority and not self._cpus:
            return
        # DDS and the executor deliver the samples, so they need the priority too. Python's workers load and write.
        workers = {each.native_id for each in threading.enumerate() if each is not threading.current_thread()}
        threads = thread_ids()
        for thread in threads - self._settled:
            with contextlib.suppress(ProcessLookupError):
                if self._cpus:
                    self._pin(thread)
                if self._priority and thread not in workers | self._bystanders:
                    self._raise_priority(thread)
        self._settled = threads

    def _raise_priority(self, thread: int) -> None:
        before = os.sched_getscheduler(thread), os.sched_getparam(thread)
        try:
            # With this flag, a worker that starts later does not inherit the priority.
            os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(self._priority))
            self._scheduling_before[thread] = before
        except ProcessLookupError:
            raise
        except OSError as error:
            self._refusals["priority"] = (
                f"realtime_priority {self._priority} was refused: {error.strerror}. Raise rtprio in "
                "/etc/security/limits.conf, or give the container CAP_SYS_NICE"
            )

    def _pin(self, thread: int) -> None:
        # The system refuses a set only if it can grant none of it, and otherwise drops the rest in silence.
        try:
            os.sched_setaffinity(thread, self._cpus)
            refused = self._cpus - os.sched_getaffinity(thread)
        except ProcessLookupError:
            raise
        except OSError:
            refused = self._cpus
        if refused:
            names = listed([str(cpu) for cpu in sorted(refused)])
            self._refusals["cpus"] = f"CPU {names} is absent, or closed to this process. Correct cpus; see lscpu"

    def _lock_memory(self) -> bool:
        # Under a limit the lock may be granted now, and an allocation then fail while the robot moves.
        if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY and not _may_lock_any_amount():
            cause = "locked memory is limited"
        elif ctypes.CDLL(None, use_errno=True).mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT):
            cause = os.strerror(ctypes.get_errno())
        else:
            return True
        self._refusals["memory"] = (
            f"lock_memory was refused: {cause}. Set memlock to unlimited in /etc/security/limits.conf, "
            "or give the container CAP_IPC_LOCK"
        )
        return False


def _may_lock_any_amount() -> bool:
    _, _, rest = Path("/proc/self/status").read_text().partition("CapEff:")
    return bool(rest and int(rest.split()[0], 16) >> _CAP_IPC_LOCK & 1)


# A step gives up the interpreter several times, and by default would wait 5 ms for a worker each time.
_SWITCH_INTERVAL = 1e-4
_M_MMAP_THRESHOLD = -3
_LARGE_BLOCK = 64 * 1024


def prepare_process() -> None:
    """Call it before a policy is loaded."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    # glibc would raise this threshold after the first large block, and each swap would then leave holes in the heap.
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, _LARGE_BLOCK)


def settle_memory() -> None:
    """Give back what loading has freed. What exists now lives on, so later collections need not look at it."""
    gc.collect()
    gc.freeze()
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
