"""Sets the interpreter and the allocator up for a control loop that shares its process with worker threads."""

import ctypes
import gc
import sys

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
