"""Makes a policy file from a network and its contract."""

import os
from collections.abc import Mapping
from typing import Any

import onnx

from thrust_rl_ros.contract.compiled import CompiledPolicy
from thrust_rl_ros.contract.file import decode_policy, encode_policy, read_network
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.errors import about, explaining_missing_extras
from thrust_rl_ros.files import users_path, write_atomically
from thrust_rl_ros.validation import validate

with explaining_missing_extras():
    from thrust_rl_ros.control.reference import record_reference, replay_reference
    from thrust_rl_ros.control.runner import Runner
    from thrust_rl_ros.control.session import Backend


def write_policy(
    network: str | os.PathLike[str] | onnx.ModelProto, contract: Mapping[str, Any], path: str | os.PathLike[str]
) -> None:
    """Write an ONNX network and its contract (docs/formats.md) as one policy file.

    Raises ValueError, and writes nothing, if the two do not fit.
    """
    model = network if isinstance(network, onnx.ModelProto) else read_network(users_path(network))
    with about("contract"):
        spec = validate(PolicySpec, dict(contract))
    write_atomically(users_path(path), policy_bytes(model, spec))


def policy_bytes(model: onnx.ModelProto, spec: PolicySpec) -> bytes:
    """Return a policy file, with a new reference sequence."""
    runner = Runner(model, CompiledPolicy(model, spec), Backend.CPU)
    data = encode_policy(model, spec, record_reference(runner))
    # A second pass catches a network that draws random numbers, and a term that hides state.
    replay_reference(runner, decode_policy(data).reference)
    return data
