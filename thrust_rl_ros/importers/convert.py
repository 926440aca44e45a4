"""Imports a policy: finds it, reads its contract, converts its network, compares the two, and writes one file."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from thrust_rl_ros.contract.evidence import Evidence, SimulationRecord
from thrust_rl_ros.contract.limits import JointLimits, lack_of
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import PolicyFile, decode_policy, read_policy, with_evidence
from thrust_rl_ros.contract.spec import NetworkSpec, Origin, PolicySpec
from thrust_rl_ros.importers import finalise
from thrust_rl_ros.importers.finalise import doubts
from thrust_rl_ros.importers.finding import find_policy
from thrust_rl_ros.importers.frameworks import contract_yaml
from thrust_rl_ros.importers.joint_names import Renaming
from thrust_rl_ros.importers.network.parity import Comparison, PlainNetwork, compare
from thrust_rl_ros.importers.network.ports import network_section
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import SourceFiles
from thrust_rl_ros.inference.reference import policy_bytes
from thrust_rl_ros.utils.errors import InputError, Key, MisfitError, error_context
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import TypedFile

_COMPARING = "comparing it with its source"


@dataclass(frozen=True)
class Imported:
    """What was written, and from what."""

    spec: PolicySpec
    source: SourceFiles
    comparison: Comparison
    warnings: list[str]
    robot_notes: list[str]


class _TranslatedFile(TypedFile):
    """A framework's own file has other keys than the contract made from it, so only an override can be blamed."""

    def line(self, key: Key) -> None:
        return None


def import_policy(
    source: Path,
    output: Path,
    robot_path: Path | None = None,
    control_dt: float | None = None,
    *,
    contract: Path | None = None,
    preset: str | None = None,
    joints: list[str] | None = None,
    rename: Sequence[str] = (),
    extra: Mapping[str, int] | None = None,
    changes: Sequence[str] = (),
    float32: bool = False,
    state: tuple[Path, str] | None = None,
    announce: Callable[[str], None] = lambda text: None,
    advance: OnProgress = unreported,
) -> Imported:
    """Convert the one policy at or under `source`. The arguments are the flags of `thrust-rl import`.

    `announce` takes what the user must read at once, and `advance` the share that is done and the next stage.
    """
    advance(0.0, "finding the policy")
    importer, files = find_policy(source, contract, preset is not None)
    is_policy_file = importer is contract_yaml and files.main == files.network
    if is_policy_file and not (changes or rename or control_dt or robot_path):
        raise InputError(f"{source} is a thrust_rl_ros policy already. Use it as it is, or change it with --set.")
    origins = [bytes(path.resolve()) for path in (source, contract, files.network) if path]
    imported_from = hashlib.sha256(b"\0".join(origins)).hexdigest()[:16]
    replaced = _policy_at(output)
    advance(0.1, "reading its contract")
    options = ImportOptions(None, joints, preset, extra or {}, Renaming(rename), state)
    if robot_path is not None:
        from thrust_rl_ros.sim.model import load_robot  # MuJoCo is needed only with a robot.

        options.robot = load_robot(robot_path)
    changes = [*([f"control_dt={control_dt!r}"] if control_dt else ()), *changes]
    keys_set = {change.partition("=")[0].strip() for change in changes}
    notes = Notes(keys_set)
    read = importer.read(files, options, notes)
    is_written = importer is contract_yaml and not is_policy_file
    typed = (contract_yaml.ContractFile if is_written else _TranslatedFile)(files.main, changes)
    with typed.locating_errors():
        options.refuse_unused()
        spec = finalise.with_changes(read if importer is contract_yaml else finalise.without_repeats(read), changes)
        if importer is contract_yaml and (earlier := files.earlier_policy):
            contract_yaml.note_edits(spec, earlier.spec, notes)
            spec = finalise.without_stale_statistics(spec, earlier.spec, notes)
        # A limit that the user wrote holds. Of any other and the model's, the tighter does.
        stated = {key for key, value in spec.limits if value and (is_written or {"limits", f"limits.{key}"} & keys_set)}
        spec, model_names = finalise.fitted_to_robot(spec, options, notes, stated)
    if files.is_torchscript:
        announce(f"Running {files.network}. A TorchScript file is a program: import only those that you trust.")
    with typed.locating_errors():
        if files.is_torchscript:
            network, spec, comparison = _from_torchscript(files, spec, notes, float32, advance)
        else:
            network, spec = files.model, _with_ports(files.model, spec, notes)
            advance(0.7, _COMPARING)
            comparison = compare(network, spec, PlainNetwork(files.network).stepper)
        assumptions = list(dict.fromkeys([*spec.origin.assumptions, *notes.assumptions]))
        spec = spec.model_copy(
            update={"origin": Origin(framework=spec.origin.framework or importer.NAME, assumptions=assumptions)}
        )
        advance(0.9, "recording the reference sequence")
        data = policy_bytes(network, spec)
    digest = decode_policy(data).digest
    _require_replaceable(output, replaced, files, imported_from, digest)
    same = [each.evidence.simulation for each in (replaced, files.earlier_policy) if each and each.digest == digest]
    tried = next((record for record in same if record and record.outcome != "untried"), None)
    evidence = Evidence(
        imported_from=imported_from, simulation=tried or _record(spec, files, options, model_names, notes)
    )
    write_atomically(output, with_evidence(data, evidence))
    robot_notes = options.robot.notes if options.robot else []
    return Imported(spec, files, comparison, [*notes.warnings, *doubts(spec)], robot_notes)


def _from_torchscript(
    files: SourceFiles, spec: PolicySpec, notes: Notes, float32: bool, advance: OnProgress
) -> tuple[onnx.ModelProto, PolicySpec, Comparison]:
    advance(0.2, "loading torch")
    from thrust_rl_ros.importers.network.torchscript import Script

    sizes = {name: len(index) for name, index in finalise.observation_tables(spec).history_index.items()}
    file = Path(files.network.name)
    with error_context(file):
        script = Script(files.network, sizes)

    def converted(export: Callable[[], onnx.ModelProto]) -> tuple[onnx.ModelProto, PolicySpec, Comparison]:
        advance(0.5, "converting the network")
        with error_context(file):
            network = export()
        fitted = _with_ports(network, spec.model_copy(update={"network": NetworkSpec()}), notes)
        advance(0.7, _COMPARING)
        with error_context(file):
            return network, fitted, compare(network, fitted, script.stepper)

    *better, last = script.exports(float32)
    for export in better:
        with suppress(InputError):
            return converted(export)
    return converted(last)


def _with_ports(network: onnx.ModelProto, spec: PolicySpec, notes: Notes) -> PolicySpec:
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


def _record(
    spec: PolicySpec, files: SourceFiles, options: ImportOptions, model_names: list[str], notes: Notes
) -> SimulationRecord | None:
    """Return what is known of the robot. No check of the new policy is."""
    earlier = files.earlier_policy
    record = earlier and earlier.evidence.simulation
    if record and record.outcome != "untried":
        notes.warn("The policy has changed, so its check no longer counts. Run `thrust-rl check` again.")
    if options.robot and spec.joint_names:
        from thrust_rl_ros.sim.robot_facts import untried_record

        record = untried_record(options.robot, spec, model_names)
    elif earlier and record and [*map(options.renaming, earlier.spec.joint_names)] == spec.joint_names:
        feet = [foot.renamed(options.renaming) for foot in record.robot.feet]
        robot = record.robot.model_copy(update={"feet": feet})
        record = SimulationRecord(model=record.model, model_digest=record.model_digest, robot=robot)
    else:
        record = None
    if spec.joint_names and (missing := JointLimits(spec, spec.joint_names, simulation=record).missing):
        notes.warn(f"The policy node will not move the robot, because {lack_of(missing)}.")
    return record


def _policy_at(output: Path) -> PolicyFile | None:
    """Refuse to replace what is no policy. It might be the only copy of the source network."""
    if not output.exists() or (output.is_file() and output.stat().st_size == 0):
        return None
    try:
        return read_policy(output)
    except InputError:
        raise InputError(f"{output} exists and is not a thrust_rl_ros policy. Choose another name with -o.") from None


def _require_replaceable(
    output: Path, replaced: PolicyFile | None, files: SourceFiles, imported_from: str, digest: str
) -> None:
    """Only the policy that is being edited may be replaced, or an earlier import of the same files."""
    if replaced is None or output.samefile(files.network) or replaced.evidence.imported_from == imported_from:
        return
    if replaced.digest != digest:
        raise InputError(
            f"{output} holds another policy, or one that was edited. Choose another name with -o, or remove it."
        )
