"""`thrust-rl inspect`."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import Outcome, Table, add_bag_settings, add_subcommand, bag_settings, progress
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import YAML_SUFFIXES, expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.contract.evidence import SimulationRecord
    from thrust_rl_ros.contract.spec import PolicySpec
    from thrust_rl_ros.workflows.inspection import Training

_BAG_SUFFIXES = (".mcap", ".db3", ".bag", ".active", ".zst", ".zstd")
_FACTS = {"kind": "Kind of recording", "reason": "Why it was saved"}


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "check a policy file and show its contract, or show a bag's health"
    parser = add_subcommand(subcommands, "inspect", summary, "inspect walk.mcap --policy policy.onnx", _run)
    parser.add_argument("path", type=expand_path, help="a policy file, a set of them, or a bag")
    parser.add_argument("--policy", type=expand_path, help="with a bag: say whether it can train this policy")
    advice = "write a policy's contract to this file, to be edited and imported again"
    parser.add_argument("--contract", type=expand_path, metavar="YAML", help=advice)
    add_bag_settings(parser)


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bags.read.folder import is_bag

    path = arguments.path
    # What is meant as a bag and is none gets the reader's error, and not that of a policy file.
    if arguments.policy or arguments.overrides or os.path.isdir(path) or path.suffix in _BAG_SUFFIXES or is_bag(path):
        if arguments.contract:
            raise InputError("--contract writes the contract of a policy file. Give only that file, or leave it out.")
        return _bag(arguments)
    return _policy_set(arguments) if path.suffix.lower() in YAML_SUFFIXES else _policy(arguments)


def _policy_set(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.inference.loading import load_policies

    if arguments.contract:
        raise InputError("--contract writes the contract of a policy file. Give one, in place of the set.")
    listing, policies = load_policies(arguments.path, "cpu")
    rows = {
        name: listing.entries[name].model_dump()
        | {"sha256": policy.digest, "rate_hz": 1 / policy.runner.spec.control_dt}
        | {"joints": len(policy.runner.spec.joint_names), "check": policy.simulation and policy.simulation.outcome}
        for name, policy in policies.items()
    }
    table = Table(("policy", *next(iter(rows.values()))), [(name, *row.values()) for name, row in rows.items()])
    return Outcome({"policies": rows}, [f"Each policy of {arguments.path} reproduces its reference.", table])


def _bag(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.inference.loading import load_policy
        from thrust_rl_ros.workflows.inspection import inspect_bag

    settings = bag_settings(arguments)
    policy = load_policy(arguments.policy, "cpu") if arguments.policy else None
    with progress("Inspecting") as show:
        report = inspect_bag(arguments.path, settings, policy, show)
    topics = [
        (name, each.type, each.count, each.rate_hz, each.gaps, each.longest_gap_s, each.role)
        for name, each in report.topics.items()
    ]
    files = f"{len(report.files)} file{'s' * (len(report.files) > 1)}"
    text: list[str | Table] = [
        f"{arguments.path}: {report.messages} messages over {report.duration_s:.2f} s, in {files} of {report.storage}.",
        *(f"{words}: {report.facts[key]}" for key, words in _FACTS.items() if key in report.facts),
        Table(("topic", "type", "count", "rate (Hz)", "gaps", "longest gap (s)", "read as"), topics),
        f"Joints: {', '.join(report.joints) or 'none'}.",
        *([f"Lost: {loss}" for loss in report.losses] or ["Nothing was lost from its files."]),
        *(f"Note: {note}" for note in report.notes),
        *(_verdict(report.training, arguments.policy) if report.training else ()),
    ]
    return Outcome(dataclasses.asdict(report), text, passed=not report.training or report.training.can_train)


def _verdict(training: "Training", policy: Path) -> list[str]:
    if not training.can_train:
        return [f"It cannot train {policy}:", *(f"- {lack}" for lack in training.lacks)]
    return [
        f"It can train {policy}, with the actions of its {training.actions_from}.",
        f"Steps: {training.steps}, of which {training.steps_with_probability} were recorded with exploration. "
        f"Episodes: {training.episodes}, of which the supervisor ended {training.failures} as a failure.",
        *(f"- {count} ended because {cause}." for cause, count in training.cuts.items()),
        f"Methods: {', '.join(training.methods)}.",
        *training.ruled_out,
        f"Signals for rewards: {', '.join(training.signals)}.",
    ]


def _policy(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.contract.spec import VERSION
        from thrust_rl_ros.inference.loading import load_policy

    policy = load_policy(arguments.path, "cpu")
    spec, tables = policy.runner.spec, policy.runner.tables
    inputs = sum(map(len, tables.history_index.values()))
    terms = [
        (
            term.label,
            size,
            _short(term.scale),
            _short(term.clip),
            _short([age + term.delay for age in spec.history.ages_of(term)], repeats=True),
        )
        for term, size in zip(spec.observation, tables.term_sizes, strict=True)
    ]
    stacking = f", {spec.history.layout}, filled with {spec.history.fill}" if tables.depth > 1 else ""
    text: list[str | Table] = [
        f"{spec.name} (sha256 {policy.digest}) runs at {1 / spec.control_dt:g} Hz and reproduces its reference.",
        f"Network: {inputs} inputs{stacking}; {policy.runner.output_size} outputs; "
        f"{len(spec.network.recurrent)} recurrent states.",
        f"Needs: {', '.join(tables.needed_by)}.",
        f"Command limits ({', '.join(tables.command.names)}): {_short(spec.command_limits) or 'none'}.",
        *([f"It follows a motion clip of {spec.motion.frames} steps."] if spec.motion else ()),
        f"For the supervisor: {_presence(spec)}.",
        f"In simulation: {_evidence(policy.simulation)}.",
        Table(("term", "size", "scale", "clip", "frames read (0 is the newest)"), terms),
        Table(("joint", "action", "mode", "scale", "default", "kp", "kd", "max torque"), _joint_rows(spec)),
        *(f"Assumed: {assumption}" for assumption in spec.origin.assumptions),
    ]
    if arguments.contract:
        from thrust_rl_ros.importers.frameworks.contract_yaml import write_contract

        write_contract(spec, arguments.path, arguments.contract)
        text.append(f"Wrote {arguments.contract}. Edit it, and give it to `thrust-rl import`.")
    data: dict[str, Any] = {"version": VERSION, "sha256": policy.digest, "needs": list(tables.needed_by)}
    data["simulation"] = policy.simulation and policy.simulation.model_dump()
    clip = spec.motion and {"frames": spec.motion.frames}
    return Outcome(data | spec.model_dump(exclude={"motion"}) | {"motion": clip}, text)


def _evidence(record: "SimulationRecord | None") -> str:
    if record is None or record.outcome == "untried":
        return "not tried. Run `thrust-rl check`"
    commands = record.command_limits and f", with commands within {_short(record.command_limits)}"
    return f"it {record.outcome} on {record.model}{commands or ''}"


def _presence(spec: "PolicySpec") -> str:
    parts = {f"limits.{name}": value for name, value in spec.limits}
    parts |= {name: getattr(spec, name) for name in ("stand", "lie", "damping_kd", "statistics")}
    has, lacks = (", ".join(name for name in parts if (parts[name] is None) == absent) for absent in (False, True))
    return f"it has {has or 'nothing'}, and lacks {lacks or 'nothing'}"


def _joint_rows(spec: "PolicySpec") -> list[tuple[object, ...]]:
    rows = []
    for joint, name in enumerate(spec.joint_names):
        action: tuple[object, ...] = (None, "held", None)
        if name in spec.action_joints:
            index = spec.action_joints.index(name)
            action = (index, _pick(spec.action.mode, index), _pick(spec.action.scale, index))
        gains = (spec.default_position[joint], spec.kp[joint], spec.kd[joint])
        rows.append((name, *action, *gains, _pick(spec.limits.torque, joint)))
    return rows


def _pick(values: list[Any] | None, index: int) -> object:
    return values[index % len(values)] if values else None


def _short(values: list[Any] | None, repeats: bool = False) -> str | None:
    if not values:
        return None
    shown = values if repeats or len(set(values)) > 1 else values[:1]
    return ", ".join(map(str, shown[:8])) + (", ..." if len(shown) > 8 else "")
