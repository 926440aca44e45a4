"""Any ONNX or TorchScript network with a contract in YAML, which is also the form that `inspect` writes."""

import os
from pathlib import Path
from typing import Any

from thrust_rl_ros.contract.short_forms import ContractFile, with_whole_terms
from thrust_rl_ros.contract.spec import VERSION, PolicySpec
from thrust_rl_ros.importers.finalise import without_repeats
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import Candidate, SourceFiles, only_network
from thrust_rl_ros.utils.errors import InputError, refuse_newer
from thrust_rl_ros.utils.files import expand_path, holds, write_atomically
from thrust_rl_ros.utils.yaml_io import format_yaml, read_yaml

NAME = "contract"
_HEADING = "# A policy's contract. Edit it, and give it to `thrust-rl import`. docs/formats.md explains each key.\n"


def claim(file: Candidate) -> Path | None:
    """Return the network, if this is a contract."""
    document = file.document("observation") or file.document("default_position")
    if not (isinstance(document.get("observation"), list) or {"control_dt", "default_position"} <= document.keys()):
        return None
    if source := document.get("source"):
        return Path(os.path.abspath(file.path.parent / expand_path(str(source))))
    if network := only_network([file.path.parent]):
        return network
    raise InputError(f"{file.path}: there is no network beside it. Name the file, as in `source: network.onnx`.")


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Return the contract. A policy file as the main file gives its own."""
    earlier = source.earlier_policy
    contract = _as_document(earlier.spec) if earlier and source.main == source.network else read_yaml(source.main)
    with ContractFile(source.main).locating_errors():
        version = contract.pop("version", VERSION)
        if type(version) is not int or version < 1:
            raise InputError(f"give a whole number, such as {VERSION}, or leave it out.", "version")
        refuse_newer(version, VERSION)
        contract = {key: value for key, value in contract.items() if value is not None and key != "source"}
        if "joint_names" not in contract and "kp" in contract:
            lists = [contract.get(key) for key in ("default_position", "kp", "kd")]
            count = max((len(each) for each in lists if isinstance(each, list)), default=0)
            contract["joint_names"] = options.names_for(count or len(options.actuators() or ()), notes)
        contract = with_whole_terms(contract)
    kept = {"motion": earlier.spec.motion} if earlier else {}
    return {"name": source.network.stem} | kept | contract


def note_edits(spec: PolicySpec, earlier: PolicySpec, notes: Notes) -> None:
    """The assumptions that a policy file keeps may no longer hold."""
    new, old = _as_document(spec), _as_document(earlier)
    if spec.origin.assumptions and (changed := [key for key in new if key != "origin" and new[key] != old[key]]):
        notes.assume(f"These were edited later, whatever is assumed of them above: {', '.join(changed)}.")


def write_contract(spec: PolicySpec, policy: Path, path: Path) -> None:
    """Write the contract of the file `policy`, which keeps the network and any motion clip."""
    source = os.path.relpath(policy.resolve(), path.parent.resolve())
    data = (_HEADING + format_yaml({"version": VERSION, "source": source} | _as_document(spec))).encode()
    if path.exists() and not (holds(path, b"") or holds(path, data)):
        raise InputError(f"{path} exists, and may hold your edits. Remove it, or choose another name.")
    write_atomically(path, data)


def _as_document(spec: PolicySpec) -> dict[str, Any]:
    document: dict[str, Any] = spec.model_dump(mode="json", exclude={"motion"})
    document["observation"] = [term.model_dump(mode="json", exclude_defaults=True) for term in spec.observation]
    for part in (document["action"], *document["observation"]):
        for key in ("mode", "scale", "clip"):
            if part.get(key) and all(value == part[key][0] for value in part[key]):
                part[key] = part[key][0]
    for term in (term for term in document["observation"] if term.get("scale") == 1):
        del term["scale"]
    return without_repeats(document)
