"""The policy file: an ONNX network with the contract, a reference sequence and evidence in its metadata."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from pydantic import Field

from thrust_rl_ros.contract.evidence import VERSION as EVIDENCE_VERSION
from thrust_rl_ros.contract.evidence import Evidence
from thrust_rl_ros.contract.spec import MAX_HISTORY, VERSION, PolicySpec
from thrust_rl_ros.utils.errors import InputError, error_context, one_line, refuse_newer
from thrust_rl_ros.utils.files import MIB, read_bytes
from thrust_rl_ros.utils.validation import Strict, validate

METADATA_KEY = "thrust_rl_ros.contract"
EVIDENCE_KEY = "thrust_rl_ros.evidence"
MAX_FILE_BYTES = 1024 * MIB
MAX_CONTRACT_BYTES = 32 * MIB


class ReferenceStep(Strict):
    """Inputs by their RobotState name, and what the policy made of them when the file was written."""

    inputs: dict[str, list[float]]
    action: list[float]
    position: list[float]
    velocity: list[float]
    effort: list[float]


class _Stored(Strict):
    version: int
    spec: PolicySpec
    reference: list[ReferenceStep] = Field(max_length=2 * MAX_HISTORY)


@dataclass(frozen=True)
class PolicyFile:
    """What a policy file holds. Recordings name it by `digest`, the start of its SHA-256 without the evidence."""

    network: onnx.ModelProto
    spec: PolicySpec
    reference: list[ReferenceStep]
    digest: str
    evidence: Evidence


def parse_network(data: bytes) -> onnx.ModelProto:
    """Parse an ONNX file without opening any file that it points to."""
    if data.startswith(b"PK"):
        raise InputError("this is a zip archive, such as a TorchScript file, and not ONNX. Export the network to ONNX.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the network. Run `git lfs pull`.")
    try:
        network = onnx.load_model_from_string(data)
    except DecodeError:
        network = None
    if network is None or not network.graph.output or not network.opset_import:
        raise InputError("this is not an ONNX file, or it was cut off. Check the path, or copy the file again.")
    return network


def read_network(path: Path) -> onnx.ModelProto:
    """Read any ONNX file, with the weights that it keeps in side files."""
    with error_context(path):
        network = parse_network(read_bytes(path, MAX_FILE_BYTES))
        try:
            onnx.load_external_data_for_model(network, str(path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(f"its side file of weights is unreadable: {one_line(error)}. Copy both files.") from None
        return network


def metadata_of(network: onnx.ModelProto) -> dict[str, str]:
    """Return a network's metadata; of repeated keys the last counts."""
    return {entry.key: entry.value for entry in network.metadata_props}


def decode_policy(data: bytes) -> PolicyFile:
    """Read the bytes of a policy file."""
    network = parse_network(data)
    text = metadata_of(network).get(METADATA_KEY)
    if text is None:
        raise InputError(
            "this ONNX file has no thrust_rl_ros contract. Convert it with `thrust-rl import`; "
            "if it was converted, it was cut off, so copy it again."
        )
    if any(map(onnx.external_data_helper.uses_external_data, network.graph.initializer)):
        raise InputError("its weights are in a side file, but a policy is one file. Import it again.")
    with error_context("contract"):
        stored = validate(_Stored, _current_version(text, VERSION))
    digest, evidence = _digest(_without_evidence(data, network)), Evidence()
    if EVIDENCE_KEY in (metadata := metadata_of(network)):
        with error_context("evidence"):
            found = validate(Evidence, _current_version(metadata[EVIDENCE_KEY], EVIDENCE_VERSION))
            evidence = found if found.digest == digest else evidence
            if evidence.simulation:
                evidence.simulation.require_fit(stored.spec)
    return PolicyFile(network, stored.spec, stored.reference, digest, evidence)


def read_policy(path: Path) -> PolicyFile:
    """Read a policy file."""
    with error_context(path):
        return decode_policy(read_bytes(path, MAX_FILE_BYTES))


def encode_policy(network: onnx.ModelProto, spec: PolicySpec, reference: list[ReferenceStep]) -> bytes:
    """Return the bytes of a policy file. The network's graph stays as it is."""
    stored = {"version": VERSION, "spec": spec.model_dump(), "reference": [step.model_dump() for step in reference]}
    policy = onnx.ModelProto()
    policy.CopyFrom(network)
    metadata = {key: text for key, text in metadata_of(network).items() if key != EVIDENCE_KEY}
    onnx.helper.set_model_props(policy, metadata | {METADATA_KEY: json.dumps(stored, separators=(",", ":"))})
    data: bytes = policy.SerializeToString()
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"the policy is larger than the limit of {MAX_FILE_BYTES // MIB} MiB. Use a smaller network.")
    return data


def with_evidence(data: bytes, evidence: Evidence) -> bytes:
    """Return the bytes of a policy file with this evidence in place of any other. Its digest stays."""
    policy = _without_evidence(data, parse_network(data))
    bound = evidence.model_copy(update={"digest": _digest(policy)})
    return policy + _evidence_entry(bound.model_dump_json(exclude_none=True))


def _evidence_entry(text: str) -> bytes:
    """Protobuf merges messages that follow each other, so an entry of the metadata can end the file."""
    entry = onnx.StringStringEntryProto(key=EVIDENCE_KEY, value=text)
    data: bytes = onnx.ModelProto(metadata_props=[entry]).SerializeToString()
    return data


def _without_evidence(data: bytes, network: onnx.ModelProto) -> bytes:
    text = metadata_of(network).get(EVIDENCE_KEY)
    return data if text is None else data.removesuffix(_evidence_entry(text))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _current_version(text: str, newest: int) -> Any:
    if len(text) > MAX_CONTRACT_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_CONTRACT_BYTES // MIB} MiB. Shorten the history.")
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is damaged: {one_line(error)}. Copy or import the policy again.") from None
    version = stored.get("version") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise InputError("it has no version, so it is damaged. Copy or import the policy again.")
    refuse_newer(version, newest)
    return stored
