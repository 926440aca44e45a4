"""A long benchmark's folder and processes. Each result is kept, so the same command goes on where it stopped."""

import json
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thrust_rl_ros.errors import InputError
from thrust_rl_ros.files import write_atomically


def kept(path: Path, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the result in that file, after working it out if there is none."""
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(result).encode())
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Delete it, and it is worked out again.") from None
    return stored


def wait_for(trials: list[Future[Any]], advance: Callable[[float], None]) -> None:
    """Raise the first error as soon as it happens. `advance` gets the share that is done."""
    for done, trial in enumerate(as_completed(trials), 1):
        trial.result()
        advance(done / len(trials))


@contextmanager
def workplace(out: Path, settings: dict[str, Any], jobs: int) -> Iterator[Executor]:
    """Claim a folder for a benchmark with these settings, and yield its processes."""
    marker = out / "benchmark.json"
    if out.is_dir() and any(out.iterdir()) and not marker.exists():
        raise InputError(f"{out} holds other files. Give a new folder.")
    if (earlier := kept(marker, lambda: settings)) != settings:
        raise InputError(f"{out} holds a benchmark with other settings, {earlier}. Use those, or a new folder.")
    pool = ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn"))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
