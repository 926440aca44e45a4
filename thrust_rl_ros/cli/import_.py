"""`thrust-rl import`."""

import argparse
import sys
import textwrap
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.check import runs_of, verdict_of
from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, count, joint_names, printable, progress, seconds
from thrust_rl_ros.importers.registry import readable_formats
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import YAML_SUFFIXES, expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.importers.convert import Imported

_FAILED = "The file was written, and is marked as failed."

_OF_THE_CHECK = ("passed", "verdict", "likely_causes", "runs")


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "convert a policy from another framework into one policy file"
    parser = add_subcommand(subcommands, "import", summary, "import logs/run --robot robot.xml -o policy.onnx", _run)
    parser.description = textwrap.fill(
        f"{summary}. It reads {readable_formats()}. "
        "A TorchScript file is a program, and is run: import only those that you trust.",
        width=110,
    )
    add = parser.add_argument
    add("source", type=expand_path, help="the policy's main file, or a folder above it")
    add(
        "-o",
        "--output",
        type=expand_path,
        required=True,
        metavar="FILE",
        help="the policy file to write, or a set in YAML",
    )
    add("--robot", type=expand_path, metavar="XML", help="an MJCF or URDF model: its joints, its limits and a trial")
    add("--control-dt", type=seconds, metavar="SECONDS", help="the control period used in training")
    add("--joints", type=joint_names, metavar="A,B,...", help="the joints in order, where the files leave that open")
    add("--rename", action="append", default=[], metavar="OLD=NEW", help="rename joints; * on both sides is any text")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="set a key of the contract, such as kp=40")
    add(
        "--extra",
        action="append",
        default=[],
        type=_term,
        metavar="TERM=SIZE",
        help="feed an unknown term from a topic, or fix it with TERM=[VALUES]",
    )
    add(
        "--choose",
        action="append",
        default=[],
        type=_answer,
        metavar="FACT=ANSWER",
        help="settle what files leave open",
    )
    add("--ignore", action="append", default=[], metavar="KEY", help="pass over a setting that is not known")
    add("--no-check", action="store_false", dest="check", help="do not try the policy on --robot")
    precision = parser.add_mutually_exclusive_group().add_argument
    for name, advice in (("float32", "even if that rounds coarsely"), ("float64", "which is slower and more exact")):
        precision(
            f"--{name}",
            dest="precision",
            action="store_const",
            const=name,
            help=f"convert TorchScript to {name}, {advice}",
        )
    describe = parser.add_mutually_exclusive_group().add_argument
    describe("--contract", type=expand_path, metavar="YAML", help="the contract of a bare network")
    describe("--network", type=expand_path, metavar="FILE", help="the network, in place of any that the source names")
    describe("--preset", metavar="NAME", help="the task of a bare network, such as playground_g1")


def _term(text: str) -> tuple[str, int | list[float]]:
    name, _, size = text.rpartition("=")
    if name and size.startswith("["):
        return name.strip(), [float(value) for value in size.strip("[] ").split(",")]
    if not (name and size.strip().isdecimal()):
        raise argparse.ArgumentTypeError("give the term's name and its number of values, as in height_scan=187")
    return name.strip(), count(size)


def _answer(text: str) -> tuple[str, str]:
    fact, _, answer = (part.strip() for part in text.partition("="))
    if not (fact and answer):
        raise argparse.ArgumentTypeError("give a fact and one of its answers, as in joints=motors")
    return fact, answer


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.importers.convert import import_policy
        from thrust_rl_ros.importers.unitree_states import import_states, lists_states

    source, output = arguments.source, arguments.output
    with progress("Importing") as advance:
        import_one = partial(
            import_policy,
            robot_path=arguments.robot,
            control_dt=arguments.control_dt,
            contract=arguments.contract,
            preset=arguments.preset,
            joints=arguments.joints,
            rename=arguments.rename,
            extra=dict(arguments.extra),
            changes=arguments.set,
            network=arguments.network,
            choose=dict(arguments.choose),
            ignore=arguments.ignore,
            precision=arguments.precision,
            check=arguments.check,
            announce=lambda text: print(printable(text), file=sys.stderr, flush=True),
            advance=advance,
        )
        advice = "with `thrust-rl check` before the robot moves: that runs for longer, and finds its margins."
        if output.suffix.lower() not in YAML_SUFFIXES:
            if lists_states(source):
                raise InputError(f"{source} lists states, which become a set of policies. Give -o policies.yaml.")
            one = _outcome(import_one(source, output), output)
            return replace(one, text=[*one.text, f"Try it {advice}" if one.passed else _FAILED])
        written = import_states(source, output, import_one)
    each = {name: _outcome(it, output.with_name(f"{name}.onnx")) for name, it in written.policies.items()}
    rows = [(name, entry.get("button"), entry.get("then")) for name, entry in written.document.items()]
    data = {"output": str(output), "policies": {name: it.data for name, it in each.items()}, "notes": written.notes}
    text = [line for outcome in each.values() for line in outcome.text]
    table = Table(("policy", "button", "then"), rows)
    last, passed = f"Wrote {output}. Try all of its policies {advice}", all(it.passed for it in each.values())
    return Outcome(data, [*text, table, *written.notes, last], passed=passed)


def _outcome(imported: "Imported", output: Path) -> Outcome:
    from thrust_rl_ros.contract.policy_file import read_policy

    spec, source, comparison = imported.spec, imported.source, imported.comparison
    check, findings = imported.check, imported.decision.findings()
    data = {
        "output": str(output),
        "sha256": read_policy(output).digest,
        "network": str(source.network),
        "torchscript": source.is_torchscript,
        "compared_steps": comparison.steps,
        "largest_difference": comparison.difference,
        "warnings": imported.warnings,
        "readings": {each.question.key: each.results for each in imported.decision.evidence},
        "check": check and {key: value for key, value in check.to_json().items() if key in _OF_THE_CHECK},
    }
    size = f"{len(spec.joint_names)} joints at {1 / spec.control_dt:g} Hz"
    rows = [
        (each.question.key * (not place), answer + " (taken)" * (not place), result)
        for each in imported.decision.evidence
        for place, (answer, result) in enumerate(each.results.items())
    ]
    text: list[str | Table] = [
        f"Wrote {output} from {source.main}: {spec.origin.framework}, {size}.",
        f"Over {comparison.steps} steps its actions are within {comparison.difference:.1g} of those of "
        f"{source.network.name}{', a TorchScript program that was run' * source.is_torchscript}.",
        *([Table(("left open", "answer", "in the simulator"), rows)] if rows else ()),
        *(f"Assumed: {assumption}" for assumption in spec.origin.assumptions if assumption not in findings),
        *imported.robot_notes,
        *(f"Warning: {warning}" for warning in imported.warnings),
        *([*runs_of(check), *verdict_of(check)] if check else ()),
    ]
    return Outcome(data | spec.origin.model_dump(), text, passed=not check or check.passed)
