"""Imports a policy: finds it, reads its contract, converts its network, tries the two, and writes one file."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from thrust_rl_ros.contract.evidence import Evidence, SimulationRecord
from thrust_rl_ros.contract.limits import JointLimits, lack_of
from thrust_rl_ros.contract.policy_file import PolicyFile, decode_policy, read_policy, with_evidence
from thrust_rl_ros.contract.spec import Origin, PolicySpec
from thrust_rl_ros.importers.deciding import Decision, decide, undecided
from thrust_rl_ros.importers.draft import NothingFitsError, write_draft
from thrust_rl_ros.importers.finalise import doubts, observation_tables
from thrust_rl_ros.importers.finding import find_policy
from thrust_rl_ros.importers.frameworks import contract_yaml
from thrust_rl_ros.importers.joint_names import Renaming
from thrust_rl_ros.importers.network.conversion import Converted, convert, with_ports
from thrust_rl_ros.importers.network.parity import Comparison
from thrust_rl_ros.importers.options import ImportOptions
from thrust_rl_ros.importers.reading import ContractReader, Reading
from thrust_rl_ros.importers.source import SourceFiles
from thrust_rl_ros.inference.reference import policy_bytes
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.types import OnProgress, unreported

if TYPE_CHECKING:
    import onnx

    from thrust_rl_ros.workflows.check.result import Check

_SECONDS_OF_A_RUN = 4.0


@dataclass(frozen=True)
class Imported:
    """What was written, and from what. `check` is the short one, if it ran."""

    spec: PolicySpec
    source: SourceFiles
    comparison: Comparison
    warnings: list[str]
    robot_notes: list[str]
    decision: Decision
    check: "Check | None"


def import_policy(
    source: Path,
    output: Path,
    robot_path: Path | None = None,
    control_dt: float | None = None,
    *,
    contract: Path | None = None,
    network: Path | None = None,
    preset: str | None = None,
    joints: list[str] | None = None,
    rename: Sequence[str] = (),
    extra: Mapping[str, int | list[float]] | None = None,
    changes: Sequence[str] = (),
    choose: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    precision: str | None = None,
    check: bool = False,
    state: tuple[Path, str] | None = None,
    announce: Callable[[str], None] = lambda text: None,
    advance: OnProgress = unreported,
) -> Imported:
    """Convert the one policy at or under `source`. The arguments are the flags of `thrust-rl import`.

    `announce` takes what the user must read at once, and `advance` the share that is done and the next stage.
    """
    advance(0.0, "finding the policy")
    options = ImportOptions(None, joints, preset, extra or {}, Renaming(rename), state)
    if robot_path is not None:
        from thrust_rl_ros.sim.model import load_robot  # MuJoCo is needed only with a robot.

        options.robot = load_robot(robot_path, flat=check)
    changes = [*([f"control_dt={control_dt!r}"] if control_dt else ()), *changes]
    try:
        importer, files = find_policy(source, contract, preset, network)
        if importer is contract_yaml and files.main == files.network and not (changes or rename or robot_path):
            raise InputError(f"{source} is a thrust_rl_ros policy already. Use it as it is, or change it with --set.")
        replaced = _policy_at(output)
        if files.is_torchscript:
            announce(f"Running {files.network}. A TorchScript file is a program: import only those that you trust.")
        advance(0.1, "reading its contract")
        reader = ContractReader(importer, files, options, changes, choose or {}, ignore)
        first = reader.read({})
    except NothingFitsError as error:
        raise write_draft(error, options, output) from None

    with reader.typed.locating_errors():
        converted = convert(files, first.spec, first.encoder, first.notes, precision, advance)
        decision = _decision(reader, first, converted, check, lambda done, doing: advance(0.5 + 0.3 * done, doing))
        reading = decision.reading
        spec = converted.spec if reading is first else with_ports(converted.network, reading.spec, reading.notes)
        assumptions = list(
            dict.fromkeys(
                [*spec.origin.assumptions, *reading.notes.assumptions, *decision.assumptions(), *decision.findings()]
            )
        )
        origin = Origin(framework=spec.origin.framework or importer.NAME, assumptions=assumptions)
        spec = spec.model_copy(update={"origin": origin})
        advance(0.8, "recording the reference sequence")
        data = policy_bytes(converted.network, spec)
    origins = [bytes(path.resolve()) for path in (source, contract, files.network) if path]
    imported_from, digest = hashlib.sha256(b"\0".join(origins)).hexdigest()[:16], decode_policy(data).digest
    _require_replaceable(output, replaced, files, imported_from, digest)

    result, record = _short_check(converted.network, spec, reading, output, advance) if check else (None, None)
    same = [each.evidence.simulation for each in (replaced, files.earlier_policy) if each and each.digest == digest]
    tried = next((record for record in same if record and record.outcome != "untried"), None)
    # A full check of the same policy knows more than a short one, and a pass outlasts a failure on another model.
    if tried and (record is None or tried.outcome == "passed"):
        record = tried
    record = record or _untried_record(spec, files, reading)
    if spec.joint_names and (missing := JointLimits(spec, spec.joint_names, simulation=record).missing):
        reading.notes.warn(f"The policy node will not move the robot, because {lack_of(missing)}.")
    write_atomically(output, with_evidence(data, Evidence(imported_from=imported_from, simulation=record)))
    robot_notes = result.notes if result else options.robot.notes if options.robot else []
    warnings = [*reading.notes.warnings, *doubts(spec)]
    return Imported(spec, files, converted.comparison, warnings, robot_notes, decision, result)


def _decision(
    reader: ContractReader, first: Reading, converted: Converted, check: bool, advance: OnProgress
) -> Decision:
    robot, tables = reader.options.robot, observation_tables(first.spec)

    def read(answers: Mapping[str, str]) -> Reading:
        reading = reader.read(answers)
        with_ports(converted.network, reading.spec, reading.notes)
        return reading

    if not first.asked:
        return Decision(first)
    if robot is None or not check:
        return undecided(first, read, f"which {'a run without --no-check' if robot else '--robot'} would try out")
    if robot.base is None or tables.unsimulated or tables.command.kind == "pose":
        return undecided(first, read, "which the simulator cannot judge of this policy")
    from thrust_rl_ros.workflows.check.screening import Screen

    screen = Screen(converted.network, robot, first.spec)
    ports = {"network": converted.spec.network}
    return decide(first, read, lambda it: screen(it.spec.model_copy(update=ports), it.model_names), advance)


def _short_check(
    network: "onnx.ModelProto", spec: PolicySpec, reading: Reading, output: Path, advance: OnProgress
) -> "tuple[Check | None, SimulationRecord | None]":
    if (robot := reading.options.robot) is None:
        return None, None
    from thrust_rl_ros.workflows.check.nominal import judge
    from thrust_rl_ros.workflows.check.record import record_of
    from thrust_rl_ros.workflows.check.subject import subject_of

    try:
        subject = subject_of(network, spec, output, robot)
    except InputError as error:
        reading.notes.warn(f"It was not tried in the simulator: {error}")
        return None, None
    result, trials = judge(subject, (), _SECONDS_OF_A_RUN, lambda done, doing: advance(0.8 + 0.2 * done, doing))
    return result, record_of(subject, trials, result.passed, unreported, tries_more=False)


def _untried_record(spec: PolicySpec, files: SourceFiles, reading: Reading) -> SimulationRecord | None:
    """Return what is known of the robot. No check of the new policy is."""
    earlier, options = files.earlier_policy, reading.options
    record = earlier and earlier.evidence.simulation
    if record and record.outcome != "untried":
        reading.notes.warn("The policy has changed, so its check no longer counts. Run `thrust-rl check` again.")
    if options.robot and spec.joint_names:
        from thrust_rl_ros.sim.robot_facts import untried_record

        return untried_record(options.robot, spec, reading.model_names)
    if earlier and record and [*map(options.renaming, earlier.spec.joint_names)] == spec.joint_names:
        feet = [foot.renamed(options.renaming) for foot in record.robot.feet]
        robot = record.robot.model_copy(update={"feet": feet})
        return SimulationRecord(model=record.model, model_digest=record.model_digest, robot=robot)
    return None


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
