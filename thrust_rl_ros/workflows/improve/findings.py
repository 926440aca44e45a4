"""What was found about the robot, and what was changed in the policy, in plain words."""

import math
from collections.abc import Iterator

import numpy as np

from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.result import INTERVAL, Estimate
from thrust_rl_ros.workflows.improve.adaptation import Adaptation
from thrust_rl_ros.workflows.improve.walker import Walker

# Less than this is not worth a sentence, however sure it is.
_LEAST_SHARE, _LEAST_DELAY, _LEAST_SHIFT, _LEAST_ANGLE = 0.05, 0.003, 0.003, 0.015
_OFF_THE_MIDDLE = 0.03
_DIRECTIONS = {"x": ("back", "forward"), "y": ("to the right", "to the left"), "z": ("down", "up")}


def findings(walker: Walker, found: dict[str, Estimate]) -> list[str]:
    """Return a sentence for each difference from the given model that lies outside its interval."""
    lines = [*_of_the_whole(found), *_of_the_motors(walker, found)]
    for name in walker.robot.joint_names:
        if (zero := found.get(f"zero:{name}")) and _stands_out(zero, _LEAST_ANGLE):
            side = "high" if zero.value > 0 else "low"
            lines.append(f"The encoder of {name} reads {math.degrees(abs(zero.value)):.1f} degrees too {side}.")
    frictions = {name.partition(":")[2]: each for name, each in found.items() if name.startswith("joint_friction:")}
    if rubbing := [name for name, each in frictions.items() if _stands_out(each, 0.0) and each.value > each.before]:
        worst = max(rubbing, key=lambda name: frictions[name].value)
        lines.append(
            f"{len(rubbing)} of its joints rub more than the model's, and {worst} most: "
            f"{frictions[worst].value:.2g} {frictions[worst].unit}."
        )
    return lines or ["Nothing about the robot clearly differs from its model."]


def changes(walker: Walker, adaptation: Adaptation) -> list[str]:
    """Return a sentence for each thing that the adaptation does."""
    gains, lines = adaptation.gains, []
    if (gains != 1).any():
        lines.append(f"kp and kd are {gains.min():.2f} to {gains.max():.2f} times what they were.")
    for angles, words in (
        (adaptation.zeros, "The encoders' zeros are corrected"),
        (adaptation.offsets, "The legs' targets are shifted"),
    ):
        if angles.any():
            lines.append(f"{words}, by up to {math.degrees(np.abs(angles).max()):.1f} degrees.")
    trims = np.abs(adaptation.trim(np.concatenate([np.zeros((1, 3)), *map(np.diag, walker.command_limits)])))
    lines.append(f"The command is trimmed, by up to {trims[:, :2].max():.2f} m/s and {trims[:, 2].max():.2f} rad/s.")
    return lines + ["A small residual network corrects the action."] * bool(adaptation.residual)


def _stands_out(estimate: Estimate, least: float) -> bool:
    return abs(estimate.value - estimate.before) > max(INTERVAL * estimate.uncertainty, least)


def _of_the_whole(found: dict[str, Estimate]) -> Iterator[str]:
    if _stands_out(ratio := found["strength_per_mass"], _LEAST_SHARE):
        share = ratio.value / ratio.before - 1
        yield f"For its weight, the robot is {abs(share):.0%} {'stronger' if share > 0 else 'weaker'} than its model."
    if _stands_out(load := found["payload"], 0.0):
        side = "heavier" if load.value > 0 else "lighter"
        yield f"It is {abs(load.value):.1f} kg {side}, give or take {INTERVAL * load.uncertainty:.1f}."
    shifts = [
        f"{1e3 * abs(shift.value):.0f} mm further {words[shift.value > 0]}"
        for axis, words in _DIRECTIONS.items()
        if _stands_out(shift := found[f"centre_of_mass:{axis}"], _LEAST_SHIFT)
    ]
    if shifts:
        yield f"Its centre of mass lies {', '.join(shifts)}."
    if _stands_out(delay := found["delay"], _LEAST_DELAY):
        yield f"A command takes {1e3 * delay.value:.0f} ms to reach the motors."
    if _stands_out(ground := found["ground_friction"], 2 * _LEAST_SHARE):
        yield f"The ground has {ground.value:.0%} of the model's friction."


def _of_the_motors(walker: Walker, found: dict[str, Estimate]) -> Iterator[str]:
    """A limb or a motor counts against the median motor, which a few weak ones do not move."""
    names = np.array(walker.robot.joint_names)
    motors = {name: found[key] for name in names if (key := f"joint_strength:{name}") in found}
    usual = float(np.median([each.value for each in motors.values()] or [1.0]))

    def sentence(subject: str, own: list[Estimate]) -> str:
        share = float(np.mean([each.value for each in own])) / usual - 1
        doubt = INTERVAL * math.hypot(*(each.uncertainty for each in own)) / len(own)
        is_clear = abs(share) > max(doubt, 2 * _LEAST_SHARE)
        return f"{subject} is {abs(share):.0%} {'stronger' if share > 0 else 'weaker'} than the rest." * is_clear

    for limb in np.unique(walker.robot.limbs):
        joints = np.flatnonzero(walker.robot.limbs == limb)
        own = {name: motors[name] for name in names[joints] if name in motors}
        if len(own) > 1 and (line := sentence(_limb_name(walker, joints), list(own.values()))):
            yield line
        else:
            yield from filter(None, (sentence(f"The motor of {name}", [each]) for name, each in own.items()))


def _limb_name(walker: Walker, joints: Array) -> str:
    robot, feet = walker.robot, walker.record.robot.feet
    first, data = robot.joint_names[joints[0]], robot.at_rest
    if not any(hinge.joint == first for foot in feet for hinge in foot.chain):
        return f"The limb that starts at {first}"
    middle = np.mean([data.joint(foot.chain[0].joint).xanchor for foot in feet], axis=0)
    x, y, _ = (data.joint(first).xanchor - middle) @ data.xmat[robot.base].reshape(3, 3)
    words = [
        pair[bool(value > 0)]
        for value, pair in ((x, ("rear", "front")), (y, ("right", "left")))
        if abs(value) > _OFF_THE_MIDDLE
    ]
    return f"The {' '.join(words) or 'middle'} leg"
