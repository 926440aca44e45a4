"""Turns a TorchScript module into ONNX, with the state that it keeps in itself as inputs and outputs.

A TorchScript file is a program, and this is the only place that runs one.
"""

import io
import os
import signal
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import MAX_FILE_BYTES
from thrust_rl_ros.importers.network.parity import Step
from thrust_rl_ros.importers.network.torch_operators import record
from thrust_rl_ros.utils.errors import InputError, did_you_mean, listed, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes, stdout_into
from thrust_rl_ros.utils.types import Array

_OPSET = 17
_WIDEST_TRIED = 4000
_RESETS = ("reset_memory", "reset")
_ADVICE = "Export it to ONNX in the program that trained it, with any state as inputs and outputs."


class Script:
    """A module and its calling convention: the observations first, and then any state that the caller carries."""

    def __init__(self, path: Path, sizes: Mapping[str | None, int], advice: str = "") -> None:
        """`sizes` are those of the observation inputs, by the name of `forward`'s argument, or None for the first.

        A size of 0 is found out. `advice` is for sizes that do not fit.
        """
        self._data = read_bytes(path, MAX_FILE_BYTES)
        _require_script(self._data)
        with _failing_as("torch cannot load it", "Copy it again, or install the release of torch that saved it."):
            module, self._spare = self._load(), self._load()
            arguments = module.forward.schema.arguments[1:]
        names = [argument.name for argument in arguments]
        for name in sizes.keys() - {None, *names}:
            raise InputError(f"its forward has no argument '{name}'. {did_you_mean(str(name), names)}")
        first = next((name for name in names if name not in sizes), "")
        self._sizes = {name or first: size for name, size in sizes.items()}
        others = {each.name: str(each.type) for each in arguments if not each.has_default_value()}
        self._carried = {name: kind.count("Tensor") for name, kind in others.items() if name not in self._sizes}
        self._start = _zero_state(module, self._carried)
        given = " and ".join(map(str, self._sizes.values()))
        if len(sizes) == 1 and not self._takes(size := next(iter(sizes.values()))):
            width = next(filter(self._takes, _likely_widths(module)), 0)
            if width and size:
                problem = f"it takes {width} values, but the terms give {size}."
                raise InputError(f"{problem} {advice or 'Correct the terms or their history.'}")
            self._sizes = dict.fromkeys(self._sizes, width or size)
        with _failing_as(
            f"it fails on the {given} values of the contract's terms", "Correct the terms or their history."
        ):
            plain_values = _plain_values_of(module)
            self._kept = self._changing_tensors(module)
        if changed := [name for name, value in _plain_values_of(module).items() if value != plain_values.get(name)]:
            raise InputError(
                f"it keeps state that is no tensor, in {listed(changed)}. Make that a buffer, and export again."
            )

    @property
    def shape(self) -> tuple[int, int]:
        """The sizes of its first input and of its action."""
        zeros = {name: np.zeros(size, np.float32) for name, size in self._sizes.items()}
        return next(iter(self._sizes.values())), self.stepper(None)({**zeros}).size

    def stepper(self, policy: CompiledPolicy | None) -> Step:
        """Return a function from the observation inputs to the action, on a fresh copy of the module."""
        with _failing_as("torch cannot load it", _ADVICE):
            module, carried = self._load(), list(self._start.values())

        def step(inputs: Mapping[str | None, Array]) -> Array:
            rows = [torch.tensor(inputs[name if name in inputs else None][None]) for name in self._sizes]
            with _failing_as("it fails", _ADVICE):
                action, *carried[:] = self._call(module, rows, carried)
            return action.numpy()

        return step

    def exports(self, precision: str | None) -> list[Callable[[], onnx.ModelProto]]:
        """Return the ways to convert it, the best first. Without a `precision`, the first is the fast one."""
        types = {None: (torch.float32, torch.float64), "float64": (torch.float64,), "float32": ()}[precision]
        ways = [(dtype, True) for dtype in (*types, torch.float32)]
        # The exporter alone loses state, but it can follow a branch on the input.
        ways += [(torch.float32, False)] * (not (self._kept or self._start))
        return [partial(self._export, dtype, is_recorded) for dtype, is_recorded in ways]

    def _export(self, dtype: torch.dtype, is_recorded: bool) -> onnx.ModelProto:
        # On a failure, the exporter prints its whole graph from C++.
        with (
            open(os.devnull, "wb") as nowhere,
            stdout_into(nowhere.fileno()),
            _failing_as("it cannot be converted to ONNX", _ADVICE),
        ):
            module = self._load()
            start = self._start | {name: _tensors_of(module)[name].clone() for name in self._kept}
            module.to(dtype)

            def step(*inputs: Tensor) -> tuple[Tensor, ...]:
                observations = [value.to(dtype) for value in inputs[: len(self._sizes)]]
                # A policy file's state starts at zero, so it is counted from the module's start.
                state = [
                    _shifted(value, first, 1)
                    for value, first in zip(inputs[len(self._sizes) :], start.values(), strict=True)
                ]
                state = [value.to(dtype) if value.is_floating_point() else value for value in state]
                for name, value in zip(self._kept, state[len(self._start) :], strict=True):
                    owner, _, attribute = name.rpartition(".")
                    setattr(dict(module.named_modules())[owner], attribute, value.clone())
                action, *state = self._call(module, observations, state[: len(self._start)])
                state += [_tensors_of(module)[name] for name in self._kept]
                ends = zip(state, start.values(), strict=True)
                return action.float(), *(_shifted(value.to(first.dtype), first, -1) for value, first in ends)

            examples = (
                *(torch.zeros(1, size) for size in self._sizes.values()),
                *map(torch.zeros_like, start.values()),
            )
            plain = record(step, module, examples, dtype) if is_recorded else self._load()
            stream = io.BytesIO()
            torch.onnx.export(
                plain,
                examples,
                stream,  # type: ignore[arg-type]
                input_names=[*self._sizes, *(f"{name}_in" for name in start)],
                output_names=["actions", *(f"{name}_out" for name in start)],
                opset_version=_OPSET,
                **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
            )
        return onnx.load_model_from_string(stream.getvalue())

    def _takes(self, size: int) -> bool:
        with suppress(InputError), _failing_as("", ""):
            self._call(self._spare, [torch.zeros(1, size)], list(self._start.values()))
            return size > 0
        return False

    def _load(self) -> Any:
        module = torch.jit.load(io.BytesIO(self._data), map_location="cpu").eval()  # type: ignore[no-untyped-call]
        module.float()
        for parameter in module.parameters():
            parameter.requires_grad_(False)
        # A module that was saved after a run has that run's state.
        for reset in (getattr(module, name) for name in _RESETS if hasattr(module, name)):
            if all(argument.has_default_value() for argument in reset.schema.arguments[1:]):
                reset()
        return module

    def _call(self, module: Any, observations: Sequence[Tensor], carried: Sequence[Tensor]) -> list[Tensor]:
        arguments: dict[str, Any] = dict(zip(self._sizes, observations, strict=True))
        left = iter(carried)
        for name, count in self._carried.items():
            arguments[name] = next(left) if count == 1 else tuple(next(left) for _ in range(count))
        action, *others = _flattened(module(**arguments))
        return [action, *others[len(others) - len(carried) :]]

    def _changing_tensors(self, module: Any) -> list[str]:
        before = {name: value.clone() for name, value in _tensors_of(module).items()}
        generator, carried, changed = torch.Generator().manual_seed(0), list(self._start.values()), set()
        for _ in range(8):
            observations = [torch.randn(1, size, generator=generator) for size in self._sizes.values()]
            _, *carried = self._call(module, observations, carried)
            changed |= {
                name for name, value in _tensors_of(module).items() if name in before and not value.equal(before[name])
            }
        return [name for name in before if name in changed]


def _likely_widths(module: Any) -> list[int]:
    """Mostly a first layer shows the width."""
    widths = [tensor.shape[-1] for tensor in _tensors_of(module).values() if tensor.ndim]
    return list(dict.fromkeys([*widths, *range(1, _WIDEST_TRIED)]))


def _require_script(data: bytes) -> None:
    try:
        entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError("this archive is damaged or was cut off. Copy the file again.") from None
    if not any(entry.filename.endswith("/constants.pkl") for entry in entries):
        raise InputError(
            "this is a training checkpoint, with no network to run. Give the exported ONNX or TorchScript file."
        )
    if sum(entry.file_size for entry in entries) > MAX_FILE_BYTES:
        raise InputError(f"it unpacks to over {MAX_FILE_BYTES // MIB} MiB. Use a smaller network.")


@contextmanager
def _failing_as(problem: str, advice: str) -> Iterator[None]:
    """Run the module quietly, and as plain operators."""
    try:
        with (
            _keeping_interrupts(),
            warnings.catch_warnings(),
            redirect_stdout(io.StringIO()),
            torch.no_grad(),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
        ):
            warnings.simplefilter("ignore")
            with torch.backends.mkldnn.flags(enabled=False):
                yield
    except Exception as error:
        # TorchScript puts a whole traceback in front of the reason.
        reason = str(error).rpartition("Error: ")[2].strip()
        reason = (
            one_line(Exception(reason)) if reason else "it does what cannot be recorded, such as a branch on a value"
        )
        raise InputError(f"{problem}: {reason}. {advice}") from None


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """TorchScript turns Ctrl-C into a RuntimeError, which would only make the import try its next way."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    is_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if is_interrupted:
            raise KeyboardInterrupt


def _attributes_of(module: Any) -> dict[str, Any]:
    """Buffers are not enough: a plain attribute can hold state too."""
    return dict(torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"])  # type: ignore[attr-defined]


def _tensors_of(module: Any) -> dict[str, Tensor]:
    return {name: value for name, value in _attributes_of(module).items() if isinstance(value, Tensor)}


def _plain_values_of(module: Any) -> dict[str, str]:
    kinds = (int, float, str, list, tuple, dict)
    return {
        name: repr(value)
        for name, value in _attributes_of(module).items()
        if isinstance(value, kinds) and "_flat_weights" not in name
    }


def _zero_state(module: Any, carried: Mapping[str, int]) -> dict[str, Tensor]:
    """The state that a caller carries has the shape of the module's recurrent layers."""
    layers = [value for name, value in module.named_parameters() if "weight_hh" in name]
    if carried and not (layers and all(carried.values())):
        raise InputError(
            f"nothing feeds the argument {listed(list(carried))} of its forward. Name it as a term's `input`."
        )
    is_cell = any(name.endswith("weight_hh") for name, _ in module.named_parameters())
    shape = (*(() if is_cell else (len(layers),)), 1, layers[0].shape[1]) if carried else ()
    return {f"{name}{part or ''}": torch.zeros(shape) for name, count in carried.items() for part in range(count)}


def _flattened(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, (tuple, list)) else ()
    return [tensor for part in parts for tensor in _flattened(part)]


def _shifted(value: Tensor, start: Tensor, sign: int) -> Tensor:
    if not start.numpy().any():
        return value
    return value ^ start if start.dtype == torch.bool else value + sign * start
