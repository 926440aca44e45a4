"""`thrust-rl inspect`."""

import argparse
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand
from thrust_rl_ros.files import users_path

if TYPE_CHECKING:
    from thrust_rl_ros.contract.spec import PolicySpec


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "check a policy file and show its contract"
    parser = add_subcommand(subcommands, "inspect", summary, "inspect policy.onnx", _run)
    parser.add_argument("path", type=users_path, help="a policy file")


def _run(arguments: argparse.Namespace) -> Outcome:
    from thrust_rl_ros.contract.spec import VERSION
    from thrust_rl_ros.control.loading import load_policy

    policy = load_policy(arguments.path, "cpu")
    spec, tables = policy.runner.spec, policy.runner.tables
    inputs = sum(map(len, tables.history_index.values()))
    terms = [
        (term.label, size, _short(term.scale), _short(term.clip), _short(spec.history.ages_of(term), repeats=True))
        for term, size in zip(spec.observation, tables.term_sizes, strict=True)
    ]
    stacking = f", {spec.history.layout}, filled with {spec.history.fill}" if tables.depth > 1 else ""
    text: list[str | Table] = [
        f"{spec.name} (sha256 {policy.digest}) runs at {1 / spec.control_dt:g} Hz and reproduces its reference.",
        f"Network: {inputs} inputs{stacking}; {policy.runner.output_size} outputs; "
        f"{len(spec.network.recurrent)} recurrent states.",
        f"Needs: {', '.join(tables.needed_by)}.",
        f"Command limits (vx, vy, yaw rate): {_short(spec.command_limits) or 'none'}.",
        f"For the supervisor: {_presence(spec)}.",
        Table(("term", "size", "scale", "clip", "ages"), terms),
        Table(("joint", "action", "mode", "scale", "default", "kp", "kd", "max torque"), _joint_rows(spec)),
        *(f"Assumed: {assumption}" for assumption in spec.origin.assumptions),
    ]
    data = {"version": VERSION, "sha256": policy.digest, "needs": list(tables.needed_by), **spec.model_dump()}
    return Outcome(data, text)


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
