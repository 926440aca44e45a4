"""The report: one HTML page that needs no network. Whatever came from a user's files is escaped."""

import base64
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import mujoco
import numpy as np
from matplotlib.figure import Figure

from thrust_rl_ros.contract.commands import VELOCITY_AXES
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.workflows.calibration.result import INTERVAL
from thrust_rl_ros.workflows.improve.holds import Holds
from thrust_rl_ros.workflows.improve.result import Improvement
from thrust_rl_ros.workflows.improve.simulation import HOLD_SECONDS, Loop
from thrust_rl_ros.workflows.improve.walker import Walker
from thrust_rl_ros.workflows.plotting import plain_style, png

SIGNATURE = '<meta name="generator" content="thrust-rl improve">'
_SHOWN_COMMANDS = ((0.0, 0.0, 0.0), (0.5, 0.0, 0.0), (0.5, 0.0, 0.5), (0.0, 0.3, 0.0), (-0.4, 0.0, 0.0))
_FRAME_SECONDS = 0.04
_COLOURS = {"recorded": "#555555", "before": "#d9730d", "after": "#1769aa"}


def animate(loop: Loop, walker: Walker) -> dict[str, Any]:
    """Return one robot's walk as a stick figure, beside the path of one that does exactly as it is told."""
    robot, frames, goal = walker.robot, [], np.zeros(3)
    model, feet = robot.model, Stance(robot, walker.file.spec, "", []).lowest_geoms(0.03)
    data, bodies = mujoco.MjData(model), np.flatnonzero(model.body_rootid == robot.base).tolist()
    parents = [*model.body_parentid[bodies[1:]], *model.geom_bodyid[feet]]
    stride, start = max(round(_FRAME_SECONDS / loop.period), 1), None
    commands = np.repeat(np.clip(_SHOWN_COMMANDS, *walker.command_limits), round(HOLD_SECONDS / loop.period), axis=0)
    for step, command in enumerate(commands):
        if step % stride == 0:
            data.qpos[:] = loop.robots.qpos[0]
            mujoco.mj_kinematics(model, data)
            start = data.xpos[robot.base] * (1, 1, 0) if start is None else start
            points = np.vstack([data.xpos[bodies], data.geom_xpos[feet]]) - start
            frames.append(
                {"points": points.round(3).tolist(), "goal": goal[:2].round(3).tolist(), "command": command.tolist()}
            )
        loop.observe(command[None])
        if loop.act()[0]:
            break
        cosine, sine = np.cos(goal[2]), np.sin(goal[2])
        goal += loop.period * np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) @ command
    links = [[bodies.index(parent), place] for place, parent in enumerate(parents, 1)]
    return {"frames": frames, "links": links, "period": stride * loop.period, "fell": step + 1 < len(commands)}


def report_html(
    walker: Walker, result: Improvement, holds: dict[str, Holds], walks: list[dict[str, Any]] | None
) -> bytes:
    """Return the page. `holds` are plotted under their names, and `walks` are those before and after."""
    reproduction, estimates = result.reproduction, result.calibration.parameters.items()
    errors = {
        "on the robot": reproduction.recorded,
        "in the fitted model": reproduction.simulated,
        "left unexplained": reproduction.unexplained,
    }
    intervals = [
        (name, f"{each.before:.3g}", f"{each.value:.3g}", f"± {INTERVAL * each.uncertainty:.2g}", each.unit)
        for name, each in estimates
    ]
    parts = {
        "signature": SIGNATURE,
        "title": escape(f"{walker.subject.path.name} on {walker.robot.path.name}"),
        "outcome": "better" if result.policy else "not-better",
        "verdict": escape(result.verdict),
        "advice": escape(result.advice),
        "findings": _list(result.findings),
        "changes": _list(result.changes or ["Nothing was tried."]),
        "comparison": _table(("", "before", "after"), result.comparison.rows) if result.comparison else "",
        "plot": base64.b64encode(_plot(holds)).decode(),
        "holds": str(result.recorded.holds),
        "falls": str(result.recorded.falls),
        "reproduction": _table(
            ("error of the old policy", "planar", "yaw rate"),
            [(name, f"{planar:.3f} m/s", f"{yaw:.3f} rad/s") for name, (planar, yaw) in errors.items()],
        ),
        "parameters": _table(("quantity", "model", "robot", "95% interval", "unit"), intervals),
        "notes": _list(result.notes),
        "walks": json.dumps(walks, separators=(",", ":")),
    }
    page = files("thrust_rl_ros.workflows.improve").joinpath("report.html").read_text(encoding="utf-8")
    return Template(page).substitute(parts).encode(errors="replace")


def _list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row('th', titles)}{''.join(row('td', cells) for cells in rows)}</table>"


@plain_style()
def _plot(holds: dict[str, Holds]) -> bytes:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for place, (axes, axis) in enumerate(zip(figure.subplots(1, 3), VELOCITY_AXES, strict=True)):
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        for name, own in holds.items():
            axes.plot(
                own.commands[..., place].ravel(),
                own.velocities[..., place].ravel(),
                ".",
                color=_COLOURS[name],
                alpha=0.55,
                label=name,
            )
        axes.set(title=f"{axis.description} ({axis.unit})", xlabel="commanded", ylabel="reached")
    figure.axes[0].legend()
    return png(figure, "improve")
