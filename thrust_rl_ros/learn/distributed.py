"""The processes that torchrun has started, or this one alone."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from thrust_rl_ros.utils.errors import InputError

T = TypeVar("T")
# The others wait while rank 0 validates. A rank that dies is noticed by torchrun.
_LONGEST_WAIT = timedelta(hours=24)


class StoppedError(Exception):
    """Ends some work early, because the run was asked to stop."""


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one run, of which this is number `rank`.

    Every process must make the same calls in the same order. Rank 0 alone reads and writes files.
    """

    device: torch.device
    rank: int = 0
    count: int = 1

    def reduce(self, tensor: torch.Tensor, operation: str = "SUM") -> torch.Tensor:
        """Combine a tensor over all ranks, in place."""
        if self.count > 1:
            distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation))
        return tensor

    def agree(self, values: list[float], operation: str) -> list[float]:
        """Combine numbers over all ranks."""
        if self.count == 1:
            return values
        return self.reduce(torch.tensor(values, dtype=torch.float64, device=self.device), operation).tolist()

    def gather(self, value: T) -> list[T]:
        """Return the value of every rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_writer(self, work: Callable[[], T]) -> T:
        """Do some work on rank 0, and give all ranks its result, its refusal or its stop."""
        if self.count == 1:
            return work()
        shared: list[Any] = [None]
        if self.rank == 0:
            try:
                shared[0] = work()
            except (InputError, StoppedError) as error:
                shared[0] = error
        distributed.broadcast_object_list(shared)
        if isinstance(shared[0], (InputError, StoppedError)):
            raise shared[0]
        result: T = shared[0]
        return result


def started_by_torchrun() -> bool:
    """Whether this is one of several processes."""
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@contextmanager
def join_process_group(device_name: str) -> Iterator[ProcessGroup]:
    """Choose the device, and join the other processes if there are any."""
    device = _choose_device(device_name)
    if not started_by_torchrun():
        yield ProcessGroup(device)
        return
    # Imported later, as by the optimiser, this would hold the group in default arguments. Its threads would then
    # outlive it, and now and then abort the process as Python exits.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"device 'cuda' cannot be used: torch {torch.__version__} {cause}. Fix that, or set device=cpu."
        )
    index = int(os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(f"there is no GPU for process {index}. Lower --nproc-per-node, or set device=cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
