"""The left-right mirror image of frames and actions, worked out from the robot's geometry."""

from dataclasses import dataclass

import mujoco
import numpy as np

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import ComputedTerm
from thrust_rl_ros.contract.signals import AXIAL, POLAR, SIGNALS, SignalSpec
from thrust_rl_ros.contract.spec import each
from thrust_rl_ros.contract.terms import height_scan
from thrust_rl_ros.contract.terms.built_in import Extra
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_TOLERANCE = 0.01  # Metres or radians: models from CAD are never exactly symmetric.


@dataclass(frozen=True)
class Reflection:
    """The mirror image of `values` is `values[..., source] * sign`."""

    source: Array
    sign: Array

    def __call__(self, values: Array) -> Array:
        mirrored: Array = values[..., self.source] * self.sign
        return mirrored


@dataclass(frozen=True)
class Symmetry:
    """Reflections of the stacked observation followed by the privileged signals, and of the network's output."""

    observation: Reflection
    output: Reflection


def find_symmetry(task: RobotTask) -> Symmetry:
    """Return the task's symmetry about the base's x-z plane, or say where it has none."""
    spec, tables = task.spec, task.tables
    if task.settings.commands.goal:
        raise InputError("goals have no mirror image. Switch mirror off.")
    joints = _joints(task)
    if np.abs(joints(spec.default_position) - spec.default_position).max() > _TOLERANCE:
        raise _lacking("the default position")
    places = _in_base_frame(task, task.stance.foot_places)
    feet = _matched(np.abs(places[:, None] * POLAR - places).max(axis=2, initial=0), task.settings.feet)
    action = _within(np.array(spec.joint_indices(spec.action_joints)), joints, "action.joints")
    output = action if spec.action.table is None else _rows(np.array(spec.action.table), action)
    _check_motors(task, output, joints)
    for place, chosen in task.reward_manager.chosen_joints.items():
        _within(np.array(chosen), joints, f"the choice of joints in {place}")
    command = _in_place(np.array([axis.mirror_sign for axis in tables.command.axes]))
    if any(
        sign < 0 and low != -high for sign, (low, high) in zip(command.sign, task.settings.commands.spans, strict=True)
    ):
        raise _lacking("commands.sideways or commands.turn")

    by_size = {"joints": joints, "feet": feet, "action": action, "command": command}
    known = {name: _of_signal(signal, by_size) for name, signal in SIGNALS.items()}
    known |= {"clipped_action": action, "zero": _in_place(np.ones(1))}
    if tables.scan:
        known[height_scan.SIGNAL] = _of_scan(tables.scan.points)
    known |= {computed.result: _of_term(computed, task, known) for computed in tables.computed}

    signals = _joined([known[name] for name in tables.slots])
    starts = np.cumsum([0, *tables.term_sizes])
    parts = []
    for term, first, end in zip(spec.observation, starts[:-1], starts[1:], strict=True):
        part = _within(tables.gather[first:end], signals, f"term '{term.label}'")
        scale, clip = tables.scale[first:end], np.array([tables.low[first:end], tables.high[first:end]])
        if not (np.allclose(scale[part.source], scale) and np.allclose(np.sort(part(clip), axis=0), clip)):
            raise _lacking(f"the scale or clip of term '{term.label}'")
        parts.append(part)
    history = _within(tables.history_index[None], _joined([_joined(parts)] * tables.depth), "the history")
    observation = _joined([history, *(known[name] for name in task.settings.privileged)])
    return Symmetry(observation, output)


def _of_signal(signal: SignalSpec, by_size: dict[str, Reflection]) -> Reflection:
    """Return a signal's reflection. `by_size` has those of the joints, the feet, the action and the command."""
    plain = _in_place(np.ones(signal.size)) if isinstance(signal.size, int) else by_size[signal.size]
    return Reflection(plain.source, np.broadcast_to(signal.mirror, plain.sign.shape)) if signal.mirror else plain


def _of_term(computed: ComputedTerm, task: RobotTask, known: dict[str, Reflection]) -> Reflection:
    if isinstance(computed.term, (Extra, height_scan.HeightScan)):
        return known[next(iter(computed.term.signals))]
    signs = computed.term.mirror_signs
    if signs is None:
        raise InputError(f"the mirror image of term '{computed.label}' is unknown. Remove it, or switch mirror off.")
    if isinstance(signs, str):
        signs = [_clock_sign(task, known["foot_contact"])]
    return _in_place(np.array(each(signs, computed.term.size, f"mirror_signs of term '{computed.label}'")))


def _of_scan(points: Array) -> Reflection:
    places = {tuple(point): place for place, point in enumerate(points.round(6).tolist())}
    if any((ahead, -left) not in places for ahead, left in places):
        raise _lacking("the height scan")
    return Reflection(np.array([places[ahead, -left] for ahead, left in places]), np.ones(len(points)))


def _joints(task: RobotTask) -> Reflection:
    joints = [task.start.joint(name) for name in task.spec.joint_names]
    anchors = _in_base_frame(task, np.array([joint.xanchor for joint in joints]))
    axes = _in_base_frame(task, np.array([joint.xanchor + joint.xaxis for joint in joints])) - anchors
    slides = task.robot.model.jnt_type[[joint.id for joint in joints]] == mujoco.mjtJoint.mjJNT_SLIDE
    alignment = (axes * np.where(slides[:, None], POLAR, AXIAL)) @ axes.T
    misfit = np.abs(anchors[:, None] * POLAR - anchors).max(axis=2) + (1 - np.abs(alignment))
    source = _matched(misfit + (slides[:, None] != slides), task.spec.joint_names).source
    return Reflection(source, np.sign(alignment[np.arange(len(joints)), source]))


def _in_base_frame(task: RobotTask, points: Array) -> Array:
    base = task.robot.base or 0
    local: Array = (points - task.start.xpos[base]) @ task.start.xmat[base].reshape(3, 3)
    return local


def _matched(misfit: Array, names: list[str]) -> Reflection:
    source = np.array([row.argmin() for row in misfit], dtype=np.int64)
    for index, name in enumerate(names):
        if misfit[index, source[index]] > _TOLERANCE or source[source[index]] != index:
            raise InputError(f"'{name}' has no counterpart on the other side of the robot. Switch mirror off.")
    return Reflection(source, np.ones(len(names)))


def _within(chosen: Array, whole: Reflection, what: str) -> Reflection:
    """Return the reflection of `values[chosen]`."""
    place_of = {value: place for place, value in enumerate(chosen.tolist())}
    if not place_of.keys() >= set(whole.source[chosen].tolist()):
        raise _lacking(what)
    # A value that is its own image may be chosen many times, as by a constant.
    sources = [place if whole.source[own] == own else place_of[whole.source[own]] for place, own in enumerate(chosen)]
    return Reflection(np.array(sources), whole.sign[chosen])


def _in_place(sign: Array) -> Reflection:
    return Reflection(np.arange(len(sign)), sign)


def _joined(parts: list[Reflection]) -> Reflection:
    starts = np.cumsum([0, *(len(part.source) for part in parts)])
    sources = [part.source + start for part, start in zip(parts, starts, strict=False)]
    return Reflection(np.concatenate(sources), np.concatenate([part.sign for part in parts]))


def _clock_sign(task: RobotTask, feet: Reflection) -> float:
    """The mirrored gait is the same one, either at once or half a period later, when every wave is negated."""
    if task.settings.gait is None or len(task.settings.gait.offsets) != len(feet.source):
        raise InputError("the mirror image of the clock follows from `feet` and `gait`. Give one offset for each foot.")
    offsets = np.array(task.settings.gait.offsets)
    shifts = np.cos(2 * np.pi * (feet(offsets) - offsets))
    if not np.allclose(shifts, np.sign(shifts[0])):
        raise _lacking("gait.offsets")
    return float(np.sign(shifts[0]))


def _check_motors(task: RobotTask, output: Reflection, joints: Reflection) -> None:
    for what, values in {"kp": task.spec.kp, "kd": task.spec.kd, "the torque limit": task.torque_limits}.items():
        if not np.allclose(values[joints.source], values, rtol=_TOLERANCE):
            raise _lacking(what)
    # Every row of a table; or else small actions, and large ones that meet every clip.
    discrete = task.spec.action.table is not None
    probes = np.eye(task.outputs) if discrete else np.outer([1, 1e3, -1e3], np.linspace(0.5, 1.0, task.outputs))
    pose = np.tile(task.spec.default_position, (len(probes), 1))

    def targets(outputs: Array) -> Array:
        mapping = ActionMap(task.spec, task.outputs, len(outputs))
        result = mapping.targets(outputs, mapping.choose(outputs)[1], pose)
        return np.array([result.position, result.velocity, result.effort])

    if not np.allclose(joints(targets(probes)), targets(output(probes)), _TOLERANCE, _TOLERANCE):
        raise _lacking("the action's scale, offset, clip or mode")


def _rows(table: Array, action: Reflection) -> Reflection:
    misfit = np.abs(action(table)[:, None] - table).max(axis=2)
    if misfit.min(axis=1).max() > _TOLERANCE:
        raise _lacking("action.table")
    return Reflection(misfit.argmin(axis=1), np.ones(len(table)))


def _lacking(what: str) -> InputError:
    return InputError(f"{what} differs between left and right. Make it symmetric, or switch mirror off.")
