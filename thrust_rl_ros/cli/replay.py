"""`thrust-rl replay`."""

import argparse
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import (
    Outcome,
    Table,
    add_bag_settings,
    add_device,
    add_subcommand,
    bag_settings,
    progress,
    seconds,
)
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.workflows.replay.result import Replay

_MOST_LINES = 30


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "run a recording through a policy, and show what differs and what led to a fault"
    parser = add_subcommand(subcommands, "replay", summary, "replay black_box.mcap --policy policy.onnx", _run)
    parser.add_argument("bag", type=expand_path, help="a recording or a black box")
    parser.add_argument("--policy", type=expand_path, required=True, help="a policy file, or a set of them")
    add_device(parser, "auto")
    parser.add_argument(
        "--tolerance", type=float, help="how far an action may be off; default: 1e-6, or 1e-3 without step records"
    )
    parser.add_argument(
        "--plot",
        type=expand_path,
        metavar="PNG",
        help="where the plot goes; default: NAME_replay.png, if there is a fault",
    )
    parser.add_argument("--seconds", type=seconds, default=5.0, help="how many seconds the plot shows; default: 5")
    parser.add_argument("--until", type=seconds, metavar="S", help="where the plot ends; default: at the last fault")
    add_bag_settings(parser)


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.workflows.replay import replay

    options = {name: getattr(arguments, name) for name in ("device", "tolerance", "seconds", "until")}
    options |= {"settings": bag_settings(arguments), "plot": arguments.plot or "on_fault"}
    with progress("Replaying") as show:
        result = replay(arguments.bag, arguments.policy, on_progress=show, **options)
    text = [
        *result.notes,
        f"Ran policy {result.policy} ({result.device}) against {result.source.value}: "
        f"{result.steps} steps in {result.runs} run{'s' * (result.runs != 1)}.",
        *_differences(result),
        *_ranges(result),
        *_timeline(result),
        *([f"Wrote {result.plot}."] if result.plot else []),
    ]
    return Outcome(result.to_json(), text, passed=result.reproduced)


def _differences(result: "Replay") -> list[str | Table]:
    from thrust_rl_ros.workflows.replay.result import ActionSource

    if not result.compared:
        return ["No step could be compared. Record a run from before the policy starts."]
    sizes = f"largest difference {result.largest_difference:.3g}, RMS {result.rms_difference:.3g}"
    if (first := result.first_difference) is None:
        return [f"All {result.compared} compared steps agree to {result.tolerance:g} ({sizes})."]
    rows = [(f"term {each.term}", f"{each.time:.3f}", each.worst) for each in first.terms]
    rows.append(("action", f"{first.time:.3f}", first.action))
    cells = [(what, time, it.name, _digits(it.recorded), _digits(it.replayed)) for what, time, it in rows]
    network = "Its network or history is another."
    if result.source is ActionSource.OWN_RECORDS:
        network = "Try the --device that recorded it, or raise --tolerance."
    causes = {
        "terms": "The policy saw other frames than were recorded.",
        "network": f"The policy saw the recorded frames. {network}",
        "unknown": "The recording has no frames of this policy's size, so no term can be named.",
    }
    return [
        f"{result.differing} of {result.compared} compared steps differ by over {result.tolerance:g} ({sizes}).",
        f"The first is step {first.step} of run {first.run}, at {first.time:.3f} s. {causes[first.cause]}",
        Table(("what", "time (s)", "furthest off", "recorded", "replayed"), cells),
    ]


def _ranges(result: "Replay") -> list[str]:
    if not result.steps:
        return []
    if result.out_of_range is None:
        return ["Ranges are not checked: the policy file has no statistics."]
    lines = [
        f"From {each.spans[0][0]:.2f} s, for {sum(end - start for start, end in each.spans):.2f} s in all: "
        f"{'; '.join(each.findings)}."
        for each in result.out_of_range
    ]
    return lines or ["No term was far outside its training range."]


def _timeline(result: "Replay") -> list[str]:
    dated = [(event.time, f"At {event.time:.2f} s, {event.text}.") for event in result.events]
    dated += [(each.time, f"Fault at {each.time:.2f} s ({each.guard}): {each.message}") for each in result.faults]
    lines = [line for _, line in sorted(dated, key=lambda each: each[0])]
    earlier = len(lines) - _MOST_LINES
    return [f"{earlier} earlier events and faults are listed by --json.", *lines[earlier:]] if earlier > 0 else lines


def _digits(value: float | None) -> str:
    """A table's four digits would hide a small difference."""
    return "not finite" if value is None else f"{value:.8g}"
