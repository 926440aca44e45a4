"""Values that load without an error and are probably wrong."""

import re
from collections.abc import Iterator

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.contract.values import bounds, each
from thrust_rl_ros.errors import listed

_STIFFEST = 5000.0
_LEAST_DAMPING = 0.002  # Of kd over kp, in seconds. Published policies have 0.01 to 0.25.
_SMALLEST_ERROR = 0.01  # No joint should reach its torque limit within this many radians.
_LARGEST_ERROR = 100.0  # Nor need this many to reach it.
_PAST_LIMIT = 0.05
_SIDES = (("left", "right"), ("Left", "Right"), (r"^([FRH])L(?=_)", r"\1R"), (r"^L(?=[FHL]?_)", "R"), (r"^l(?=_)", "r"))


def doubts(spec: PolicySpec) -> Iterator[str]:
    """Yield a sentence for each kind of value that looks wrong."""
    names, kp, kd = spec.joint_names, spec.kp, spec.kd
    modes = spec.action_modes
    takes_position = np.array(["position" in modes.get(name, "") for name in names], dtype=bool)
    takes_velocity = np.array([modes.get(name) == "velocity" for name in names], dtype=bool)
    torque = np.array(each(spec.limits.torque or [np.nan], len(names), ""))
    low, high = bounds(spec.limits.position, len(names), "")
    is_stiff, pose = kp > 0, spec.default_position
    too_stiff = (kp > _STIFFEST) | ((torque > 0) & (kp * _SMALLEST_ERROR > torque))
    findings: list[tuple[Array, str]] = [
        (takes_position & ~is_stiff, "kp is 0 at {}, so position targets do nothing there. Give --set kp=..."),
        (takes_velocity & (kd == 0), "kd is 0 at {}, so velocity targets do nothing there. Give --set kd=..."),
        (is_stiff & (kd < _LEAST_DAMPING * kp), "kd is next to nothing beside kp at {}, which may shake. Check kd."),
        (is_stiff & (kd > kp), "kd is above kp at {}. Check that they are not swapped."),
        (too_stiff, "kp is very high for the motor at {}. Check its unit, N m/rad."),
        (is_stiff & (kp * _LARGEST_ERROR < torque), "kp is very low for the motor at {}. Check its unit, N m/rad."),
        (_unlike_their_twins(spec), "The gains of {} differ from those of the other side. Check the joints' order."),
        (
            (pose < low - _PAST_LIMIT) | (pose > high + _PAST_LIMIT),
            "The default position of {} is outside the joint's range. Check the joints' order, and that it is radians.",
        ),
    ]
    for flagged, text in findings:
        if flagged.any():
            yield text.format(listed([names[joint] for joint in np.flatnonzero(flagged)]))


def _unlike_their_twins(spec: PolicySpec) -> Array:
    gains = dict(zip(spec.joint_names, zip(spec.kp, spec.kd, strict=True), strict=True))
    twins = [[gains.get(re.sub(left, right, name), own) for left, right in _SIDES] for name, own in gains.items()]
    return np.array([not np.allclose(rows, own, rtol=0.05) for rows, own in zip(twins, gains.values(), strict=True)])
