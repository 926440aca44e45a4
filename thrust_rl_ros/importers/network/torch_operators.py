"""Records a TorchScript module as plain operators, which torch's ONNX exporter and ONNX Runtime both know."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

_RAW_MEMORY = ("aten::tensor", "aten::as_tensor", "prim::tolist", "aten::_tensor_to_list")
_SCALAR_TYPES = {None: None, 3: torch.int32, 4: torch.int64, 6: torch.float32, 7: torch.float64, 11: torch.bool}
_aten = torch.ops.aten


def record(step: Callable[..., Any], module: Any, examples: tuple[Tensor, ...], dtype: torch.dtype) -> Any:
    """Return `step`, which calls `module`, with every LSTM unrolled and each write in place as a new value."""
    _prepare_for_recording(module.forward.graph)
    return _with_plain_casts(make_fx(torch.func.functionalize(step), _decompositions(dtype))(*examples))


def _prepare_for_recording(graph: Any) -> None:
    """Some operators reach past the recording into a tensor's memory, and would crash the process."""
    torch._C._jit_pass_inline(graph)
    torch._C._jit_pass_onnx_remove_print(graph)
    torch._C._jit_pass_constant_propagation(graph)
    for node in graph.findAllNodes("aten::tensor"):
        data, dtype = (_constant(value) for value in list(node.inputs())[:2])
        if data is not None and dtype in _SCALAR_TYPES:
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(torch.tensor(data, dtype=_SCALAR_TYPES[dtype])))
            node.destroy()
    if left := [kind for kind in _RAW_MEMORY if graph.findNode(kind)]:
        raise RuntimeError(f"it uses {left[0]} on values that change")


def _constant(value: Any) -> Any:
    if value.node().kind() != "prim::ListConstruct":
        return value.toIValue()
    items = [_constant(item) for item in value.node().inputs()]
    return None if None in items or len(value.uses()) > 1 else items


def _with_plain_casts(module: Any) -> Any:
    """The exporter knows a cast only by its public name."""
    for node in module.graph.nodes:
        if node.target is _aten._to_copy.default:
            dtype = node.kwargs.get("dtype")
            node.op, node.target = "call_method", "to" if dtype else "clone"
            node.kwargs = {"dtype": dtype} if dtype else {}
    module.recompile()
    return module


def _decompositions(dtype: torch.dtype) -> dict[Any, Any]:
    """Operators that the exporter lacks, or that ONNX Runtime has only in float32."""

    is_double = dtype == torch.float64

    def slice_scatter(
        whole: Tensor, part: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
    ) -> Any:
        if step != 1:
            return NotImplemented
        start, end, _ = slice(start, end).indices(whole.shape[axis])
        pieces = [whole.narrow(axis, 0, start), part, whole.narrow(axis, end, whole.shape[axis] - end)]
        return torch.cat([piece for piece in pieces if piece.numel()], axis)

    def select_scatter(whole: Tensor, part: Tensor, axis: int, index: int) -> Any:
        index %= whole.shape[axis]
        return slice_scatter(whole, part.unsqueeze(axis), axis, index, index + 1)

    def index_put(whole: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
        *skipped, index = indices
        if accumulate or any(each is not None for each in skipped) or index is None or index.dtype != torch.int64:
            return NotImplemented
        before, after = whole.shape[: len(skipped)], whole.shape[len(indices) :]
        shape = (*before, index.numel(), *after)
        places = index.reshape(-1, *(1 for _ in after)).expand(shape)
        return whole.scatter(len(skipped), places, values.expand(shape))

    def elu(value: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
        if (alpha, scale, input_scale) == (1, 1, 1):
            return torch.maximum(value, value.minimum(value.new_zeros(())).exp() - 1) if is_double else NotImplemented
        return torch.where(value > 0, value, alpha * ((value * input_scale).exp() - 1)) * scale

    def softmax(value: Tensor, axis: int, half_to_float: bool) -> Tensor:
        powers = (value - value.amax(axis, keepdim=True)).exp()
        return powers / powers.sum(axis, keepdim=True)

    def batch_norm(value: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *more: Any) -> Any:
        shape = (-1, *(1 for _ in value.shape[2:]))
        result = (value - mean.reshape(shape)) / (variance + more[-1]).sqrt().reshape(shape)
        result = result if weight is None else result * weight.reshape(shape) + bias.reshape(shape)
        return result, mean, variance

    return {
        _aten.elu.default: elu,
        _aten._softmax.default: softmax,
        _aten.native_batch_norm.default: batch_norm,
        _aten._native_batch_norm_legit_no_training.default: batch_norm,
        _aten._prelu_kernel.default: lambda value, slope: torch.where(value > 0, value, value * slope),
        _aten.slice_scatter.default: slice_scatter,
        _aten.select_scatter.default: select_scatter,
        _aten.index_put.default: index_put,
        _aten.copy.default: lambda whole, value, non_blocking=False: value.to(whole.dtype).expand(whole.shape),
    }
