"""A long benchmark's folder and processes. Each result is kept, so the same command goes on where it stopped."""

import json
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import remove_partial_files, write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted

_WATCH_PERIOD = 0.5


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


def wait_for(trials: list[Future[Any]], results: list[Path], advance: Callable[[float], None]) -> None:
    """Raise the first error as soon as it happens. `advance` gets the share of the `results` that have been kept."""
    running = set(trials)
    while running:
        done, running = wait(running, _WATCH_PERIOD, FIRST_EXCEPTION)
        for trial in done:
            trial.result()
        advance(sum(path.exists() for path in results) / len(results))


@contextmanager
def work_folder(out: Path, settings: dict[str, Any], jobs: int) -> Iterator[Executor]:
    """Claim a folder for a benchmark with these settings, and yield its processes."""
    marker = out / "benchmark.json"
    if out.is_dir() and any(out.iterdir()) and not marker.exists():
        raise InputError(f"{out} holds other files. Give a new folder.")
    if (earlier := kept(marker, lambda: settings)) != settings:
        raise InputError(f"{out} holds a benchmark with other settings, {earlier}. Use those, or a new folder.")
    others = set(multiprocessing.active_children())
    pool = _Pool(jobs, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        yield pool
    except BaseException:
        # A shutdown alone would wait for the trials that are under way or queued.
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        for folder, _, _ in os.walk(out):
            remove_partial_files(Path(folder))


class _Pool(ProcessPoolExecutor):
    """Its workers never see Ctrl-C, at which each would print a traceback or take up the next trial."""

    def submit(self, *arguments: Any, **options: Any) -> Future[Any]:
        with uninterrupted():  # Workers are started here.
            return super().submit(*arguments, **options)


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise stay for ever."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
