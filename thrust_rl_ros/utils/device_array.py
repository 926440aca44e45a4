"""A torch tensor that takes numpy's functions and operators, so that one reward or term serves the CPU and a GPU.

What the tables here lack is computed by numpy on a copy on the host: slower, but right.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from thrust_rl_ros.utils.types import Array

_LARGEST_CONSTANT = 4096  # Bytes. Smaller operands are mostly the same at each step, and are uploaded once.
_SAME_UFUNCS = (
    *("add", "subtract", "multiply", "divide", "remainder", "negative", "absolute", "sign", "floor", "ceil"),
    *("square", "sqrt", "exp", "log", "sin", "cos", "tanh", "arcsin", "arccos", "arctan2", "hypot"),
    *("maximum", "minimum", "less", "less_equal", "greater", "greater_equal", "not_equal", "isnan", "isfinite"),
    *("bitwise_and", "bitwise_or", "logical_and", "logical_or", "logical_not"),
)
_UFUNCS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _SAME_UFUNCS}
_UFUNCS |= {"equal": torch.eq, "invert": torch.bitwise_not, "power": torch.pow, "true_divide": torch.divide}
_UFUNCS["matmul"] = lambda left, right: left.double() @ right.double()


def _dtype(kind: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, kind)).dtype


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(values: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return reduce(values, dim=tuple(range(values.ndim)) if axis is None else axis, keepdim=keepdims)

    return reduced


def _take(values: Tensor, indices: Tensor, axis: int, out: Tensor | None = None, mode: str = "") -> Tensor:
    taken = values.index_select(axis, indices.clamp(max=values.shape[axis] - 1) if mode == "clip" else indices)
    return taken if out is None else out.copy_(taken)


def _concatenate(parts: list[Tensor], axis: int = 0, dtype: Any = None) -> Tensor:
    return torch.cat([part if dtype is None else part.to(_dtype(dtype)) for part in parts], axis)


# numpy's functions and methods, which get tensors in place of arrays.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: _reduction(getattr(torch, name)) for name in ("sum", "any", "all")},
    **{name: _reduction(getattr(torch, f"a{name[-3:]}")) for name in ("max", "min", "amax", "amin")},
    "mean": _reduction(lambda values, **axes: values.double().mean(**axes)),
    "norm": _reduction(torch.linalg.vector_norm),
    "argmax": lambda values, axis=None: values.argmax(axis),
    "astype": lambda values, dtype: values.to(_dtype(dtype), copy=True),
    "asarray": lambda values, dtype=None: values if dtype is None else values.to(_dtype(dtype)),
    "clip": lambda values, low=None, high=None: values.clamp(low, high),
    "concatenate": _concatenate,
    "copy": torch.clone,
    "einsum": lambda formula, *operands, dtype=None: torch.einsum(formula, *(each.double() for each in operands)),
    "ravel": torch.ravel,
    "reshape": lambda values, *shape: values.reshape(*shape),
    "round": lambda values, decimals=0: values.round(decimals=decimals),
    "stack": lambda parts, axis=0: torch.stack(parts, axis),
    "take": _take,
    "where": lambda condition, chosen, other: torch.where(condition.bool(), chosen, other),
    "zeros_like": torch.zeros_like,
}


@lru_cache(maxsize=1024)
def _constant(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)


class DeviceArray(NDArrayOperatorsMixin):
    """Operands may be numpy arrays, which are uploaded. `np.asarray` gives a copy on the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.tensor.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        """numpy's name for the type of its values."""
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    @property
    def T(self) -> "DeviceArray":  # noqa: N802
        """A view with the axes reversed."""
        return DeviceArray(self.tensor.permute(*reversed(range(self.ndim))))

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(DeviceArray, self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __getitem__(self, index: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[self._index(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        tensor = self._operand(values).to(self.tensor.dtype)
        is_shared = tensor.untyped_storage().data_ptr() == self.tensor.untyped_storage().data_ptr()
        self.tensor[self._index(index)] = tensor.clone() if is_shared else tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "tensor":
            raise AttributeError(name)
        return partial(self._call, _FUNCTIONS[name], self) if name in _FUNCTIONS else getattr(np.asarray(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.tensor.cpu().numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in _UFUNCS and not keywords:
            result = DeviceArray(_UFUNCS[ufunc.__name__](*map(self._operand, inputs)))
        else:
            result = self._on_host(getattr(ufunc, method), inputs, keywords)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        name = function.__name__
        if name in ("zeros", "ones", "empty"):
            dtype = _dtype(keywords.get("dtype", float))
            return DeviceArray(getattr(torch, name)(arguments[0], dtype=dtype, device=self.tensor.device))
        if name in _FUNCTIONS:
            try:
                return self._call(_FUNCTIONS[name], *arguments, **keywords)
            except TypeError:  # Arguments that only numpy's takes.
                pass
        return self._on_host(function, arguments, keywords)

    def _call(self, function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> "DeviceArray":
        return DeviceArray(function(*_each(arguments, self._argument), **keywords))

    def _argument(self, value: Any) -> Any:
        return self._operand(value) if isinstance(value, (DeviceArray, np.ndarray)) else value

    def _index(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        return self._operand(index) if isinstance(index, (DeviceArray, np.ndarray, list)) else index

    def _operand(self, value: Any) -> Tensor:
        if isinstance(value, DeviceArray):
            return value.tensor
        array = np.asarray(value)
        if array.nbytes > _LARGEST_CONSTANT:
            return torch.tensor(np.ascontiguousarray(array), device=self.tensor.device)
        return _constant(array.tobytes(), array.dtype, array.shape, self.tensor.device)

    def _on_host(self, function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
        result = function(
            *_each(arguments, lambda each: np.asarray(each) if isinstance(each, DeviceArray) else each), **keywords
        )
        return DeviceArray(self._operand(result).clone()) if isinstance(result, np.ndarray) else result


def _each(value: Any, convert: Callable[[Any], Any]) -> Any:
    return type(value)(_each(part, convert) for part in value) if type(value) in (list, tuple) else convert(value)
