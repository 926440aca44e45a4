"""An encoder in front of a policy. The two become one graph with two inputs, so nothing else needs to know."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.importers.network.ports import input_sizes
from thrust_rl_ros.inference.step_graph import IR_WITH_CONSTANT_WEIGHTS
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.types import Array

ENCODER, ENCODED, OBSERVATION = "encoder", "encoder_output", "observation"
_LEAST_OPSET = 11


@dataclass(frozen=True)
class Encoder:
    """Its file, and how many of the contract's terms come before its output in the policy's input."""

    path: Path
    terms_before: int

    def place(self, tables: ObservationTables) -> int:
        """Return where its output begins among the policy's values."""
        spec, terms = tables.spec, list(zip(tables.spec.observation, tables.term_sizes, strict=True))
        before = [(term, size) for term, size in terms[: self.terms_before] if term.input != ENCODER]
        return sum(size * len(spec.history.ages_of(term)) for term, size in before)


def take_encoder(contract: dict[str, Any], folder: Path) -> Encoder | None:
    """Take the key `encoder` and the term `encoder_output` out of a contract, and name each term's input."""
    path, terms = contract.pop(ENCODER, None), contract.get("observation")
    if path is None or not isinstance(terms, list) or not all(isinstance(term, dict) for term in terms):
        return None
    places = [place for place, term in enumerate(terms) if term.get("term") == ENCODED]
    if len(places) != 1 or not any(term.get("input") == ENCODER for term in terms):
        raise InputError(
            f"give the encoder's terms `input: {ENCODER}`, and put the term {ENCODED} once among the policy's.", ENCODER
        )
    del terms[places[0]]
    for term in terms:
        if term.setdefault("input", OBSERVATION) == ENCODER:
            term.setdefault("name", f"{ENCODER}_{term.get('term')}")
    return Encoder(folder / expand_path(str(path)), places[0])


def with_encoded(values: Array, encoded: Array, place: int) -> Array:
    """Return the policy's whole input."""
    return np.insert(values, place, encoded.ravel())


def chained(encoder: onnx.ModelProto, policy: onnx.ModelProto, place: int) -> onnx.ModelProto:
    """Return one graph, whose inputs are `encoder`, `observation` and any state of the policy's."""
    if len(input_sizes(encoder)) != 1:
        raise InputError("its encoder has several inputs. Export the two networks as one.")
    opset = max(_LEAST_OPSET, *map(_opset, (encoder, policy)))
    try:
        front, back = (
            model if _opset(model) == opset else onnx.version_converter.convert_version(model, opset)
            for model in (compose.add_prefix(encoder, f"{ENCODER}/"), policy)
        )
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(f"its two networks cannot be joined: {one_line(error)}. Export them in one opset.") from None
    (source, inputs), (target, width) = (next(iter(input_sizes(model).items())) for model in (front, back))
    ports = {value.name: value for value in (*front.graph.input, *back.graph.input)}
    size = int(np.prod(_shape(front.graph.output[0])))
    if not place + size <= width > size:
        raise InputError(f"its encoder gives {size} values, which do not fit into the policy's {width}. Check both.")
    # Concat would be plainer, but a CUDA graph cannot replay it.
    constants = {
        "encoder_shape": _shape(ports[source]),
        "row": [1, -1],
        "spread": [np.insert(np.arange(width - size), place, [0] * size)],
        "places": [place + np.arange(size)],
        "policy_shape": _shape(ports[target]),
    }
    steps = [
        ("Reshape", [ENCODER, "chain/encoder_shape"], source),
        ("Reshape", [front.graph.output[0].name, "chain/row"], "chain/encoded"),
        ("GatherElements", [OBSERVATION, "chain/spread"], "chain/gaps"),
        ("ScatterElements", ["chain/gaps", "chain/places", "chain/encoded"], "chain/whole"),
        ("Reshape", ["chain/whole", "chain/policy_shape"], "chain/input"),
    ]
    first, *others = (
        helper.make_node(kind, fed, [made], axis=None if kind == "Reshape" else 1) for kind, fed, made in steps
    )
    model = onnx.ModelProto()
    model.CopyFrom(back)
    graph, states = model.graph, [ports[name] for name in list(input_sizes(back))[1:]]
    for node in graph.node:
        node.input[:] = ["chain/input" if name == target else name for name in node.input]
    nodes = [first, *front.graph.node, *others, *graph.node]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    sizes = {ENCODER: inputs, OBSERVATION: width - size}
    graph.input.extend(
        [*(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name, size in sizes.items()), *states]
    )
    graph.initializer.extend(front.graph.initializer)
    graph.initializer.extend(
        numpy_helper.from_array(np.array(values, np.int64), f"chain/{name}") for name, values in constants.items()
    )
    model.ir_version = max(front.ir_version, back.ir_version, IR_WITH_CONSTANT_WEIGHTS)
    return model


def _opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=_LEAST_OPSET)


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    return [max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim]
