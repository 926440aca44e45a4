"""From a source's networks to one ONNX graph that is proven to act like them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import NetworkSpec, PolicySpec
from thrust_rl_ros.importers.finalise import observation_tables
from thrust_rl_ros.importers.network.chain import ENCODER, OBSERVATION, Encoder, chained, with_encoded
from thrust_rl_ros.importers.network.parity import Comparison, PlainNetwork, Step, compare
from thrust_rl_ros.importers.network.ports import network_section, normalises
from thrust_rl_ros.importers.options import Notes
from thrust_rl_ros.importers.source import SourceFiles
from thrust_rl_ros.utils.errors import InputError, MisfitError, error_context
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.utils.validation import validate

_FLOAT32_ACTS_THE_SAME = 1e-5


@dataclass(frozen=True)
class Converted:
    """The graph, the contract with its `network` section, and how close the two came to the source."""

    network: onnx.ModelProto
    spec: PolicySpec
    comparison: Comparison


@dataclass(frozen=True)
class _Source:
    """The ways to a graph, the best first, and the source itself as a function of one step."""

    exports: list[Callable[[], onnx.ModelProto]]
    stepper: Callable[[CompiledPolicy | None], Step]


def convert(
    files: SourceFiles,
    spec: PolicySpec,
    encoder: Encoder | None,
    notes: Notes,
    precision: str | None,
    advance: OnProgress,
) -> Converted:
    """Return the best conversion that acts like its source."""
    if files.is_torchscript:
        advance(0.2, "loading torch")
        spec = spec.model_copy(update={"network": NetworkSpec()})
    source = (
        _with_encoder(files, spec, encoder, precision) if encoder else _source(files, _sizes(spec), notes, precision)
    )

    def converted(export: Callable[[], onnx.ModelProto]) -> Converted:
        if files.is_torchscript:
            advance(0.3, "converting the network")
        network = export()
        fitted = with_ports(network, spec, notes)
        advance(0.4, "comparing it with its source")
        with error_context(Path(files.network.name)):
            return Converted(network, fitted, compare(network, fitted, source.stepper))

    result = None
    for number, export in enumerate(source.exports[:-1]):
        with suppress(InputError):
            result = result or converted(export)
            if precision is None and number == 0 and result.comparison.difference > _FLOAT32_ACTS_THE_SAME:
                result = None
    result = result or converted(source.exports[-1])
    if notes.normaliser and not notes.ignores(notes.normaliser) and not normalises(result.network):
        raise InputError(
            f"training normalised the observation, as {notes.normaliser} in agent.yaml says, but {files.network.name} "
            f"does not. Export it with its normaliser. If that is in its weights, give --ignore {notes.normaliser}."
        )
    return result


def with_ports(network: onnx.ModelProto, spec: PolicySpec, notes: Notes) -> PolicySpec:
    """Find out what the contract does not say of the network's inputs and outputs, and prove that the two fit."""
    stated = spec.network.model_dump(exclude_defaults=True)
    guesses = Notes() if len(stated) == 2 else notes
    section = network_section(network, {term.input for term in spec.observation}, len(spec.action_joints), guesses)
    spec = spec.model_copy(update={"network": validate(NetworkSpec, section | stated)})
    try:
        CompiledPolicy(network, spec)
    except MisfitError as error:
        raise InputError(f"{error} {notes.advice_on_misfit}".strip(), error.key) from None
    return spec


def _sizes(spec: PolicySpec) -> dict[str | None, int]:
    return {name: len(index) for name, index in observation_tables(spec).history_index.items()}


def _source(files: SourceFiles, sizes: Mapping[str | None, int], notes: Notes, precision: str | None) -> _Source:
    if not files.is_torchscript:
        return _Source([lambda: files.model], lambda policy: PlainNetwork(files.network).stepper(policy))
    from thrust_rl_ros.importers.network.torchscript import Script

    file = Path(files.network.name)
    with error_context(file):
        script = Script(files.network, sizes, notes.advice_on_misfit)

    def named(export: Callable[[], onnx.ModelProto]) -> Callable[[], onnx.ModelProto]:
        return error_context(file)(export)

    return _Source([*map(named, script.exports(precision))], script.stepper)


def _with_encoder(files: SourceFiles, spec: PolicySpec, encoder: Encoder, precision: str | None) -> _Source:
    own, place = SourceFiles(encoder.path, encoder.path), encoder.place(observation_tables(spec))
    front = _source(own, {None: own.shape[0]}, Notes(), "float32")
    back = _source(files, {None: files.shape[0]}, Notes(), precision)
    first = front.exports[0]()

    def stepper(policy: CompiledPolicy | None) -> Step:
        encode, act = front.stepper(None), back.stepper(policy)

        def step(inputs: Mapping[str | None, Array]) -> Array:
            return act({None: with_encoded(inputs[OBSERVATION], encode({None: inputs[ENCODER]}), place)})

        return step

    def joined(export: Callable[[], onnx.ModelProto]) -> Callable[[], onnx.ModelProto]:
        return lambda: chained(first, export(), place)

    return _Source([*map(joined, back.exports)], stepper)
