"""The registry of signals: the named arrays that observation terms, rewards, terminations and a critic read.

A signal has shape (robots, size), and is in SI units and the body frame.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thrust_rl_ros.contract.commands import command_of
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.types import Array

Signals = Mapping[str, Array]

# What mirroring about the body's x-z plane does to a vector such as a velocity, and to one such as a rate of turn.
POLAR = (1.0, -1.0, 1.0)
AXIAL = (-1.0, 1.0, -1.0)
UNCHANGED = (1.0,)


@dataclass(frozen=True)
class GaitClock:
    """When each foot should swing. `offsets` (feet,) and `swing_share` are in cycles."""

    first_step: int
    cycles_per_step: float
    offsets: Array
    swing_share: float
    standing_below: float


@dataclass(frozen=True)
class SignalContext:
    """What derived signals need to know of a task. The arrays are (joints,), in rad or m."""

    default_position: Array
    lowest_position: Array
    highest_position: Array
    gait: GaitClock | None


@dataclass(frozen=True)
class SignalSpec:
    """One signal: its size, where it comes from, and its mirror image.

    `size` is a number, or what the signal has one value for.

    `source` is the sensor that measures it on a robot, and so in a bag. Otherwise it is "policy" for a value of the
    control loop, "simulator" for one that no robot measures, or "derived" for `derive(context, *inputs)`. In
    simulation the backend stands in for the sensors, if the model has the part that `requires` names.

    `mirror` has the sign that each value takes in the mirror image. Joints, feet and actions also change sides, and
    without `mirror` they take the signs of their axes.
    """

    size: int | Literal["joints", "feet", "action", "command"]
    source: Literal["joint_states", "imu", "odom", "policy", "simulator", "derived"]
    mirror: tuple[float, ...] | None = None
    requires: Literal["base", "feet", "goal"] | None = None
    inputs: tuple[str, ...] = ()
    derive: Callable[..., Array] | None = None

    @property
    def is_sensed(self) -> bool:
        """Whether a robot's sensor measures it."""
        return self.source not in ("policy", "simulator", "derived")


def _projected_gravity(context: SignalContext, orientation: Array) -> Array:
    return np.stack(rotation.projected_gravity(*orientation.T), axis=1)


def _joint_offset(context: SignalContext, joint_position: Array) -> Array:
    offset: Array = joint_position - context.default_position
    return offset


def _joint_clearance(context: SignalContext, joint_position: Array) -> Array:
    clearance: Array = np.minimum(joint_position - context.lowest_position, context.highest_position - joint_position)
    return clearance


def _swing(context: SignalContext, step: Array, command: Array) -> Array:
    """Each foot's swing is half a sine wave: 0 on the ground, and 1 at the top."""
    gait = context.gait
    assert gait is not None
    # Rounding keeps a step that falls on the edge of a swing on the same side in every period.
    phase = np.round((step + gait.first_step) * gait.cycles_per_step + gait.offsets, 9) % 1.0
    is_moving = np.linalg.norm(command, axis=1, keepdims=True) >= gait.standing_below
    return np.where(is_moving & (phase < gait.swing_share), np.sin(phase * (np.pi / gait.swing_share)), 0.0)


SIGNALS = {
    "step": SignalSpec(1, "policy", UNCHANGED),
    "command": SignalSpec("command", "policy"),
    "action": SignalSpec("action", "policy"),
    "last_action": SignalSpec("action", "policy"),
    "joint_position": SignalSpec("joints", "joint_states"),
    "joint_velocity": SignalSpec("joints", "joint_states"),
    "orientation": SignalSpec(4, "imu", (*AXIAL, 1.0), requires="base"),
    "angular_velocity": SignalSpec(3, "imu", AXIAL, requires="base"),
    "linear_acceleration": SignalSpec(3, "imu", POLAR, requires="base"),
    "linear_velocity": SignalSpec(3, "odom", POLAR, requires="base"),
    "joint_effort": SignalSpec("joints", "joint_states"),
    "base_height": SignalSpec(1, "simulator", UNCHANGED, requires="base"),
    "foot_height": SignalSpec("feet", "simulator", requires="feet"),
    "foot_speed": SignalSpec("feet", "simulator", requires="feet"),
    "foot_contact": SignalSpec("feet", "simulator", requires="feet"),
    "foot_force": SignalSpec("feet", "simulator", requires="feet"),
    "air_time": SignalSpec("feet", "simulator", requires="feet"),
    "ground_rise": SignalSpec("feet", "simulator", requires="feet"),
    "body_contact": SignalSpec(1, "simulator", UNCHANGED, requires="base"),
    "site_position": SignalSpec(3, "simulator", POLAR, requires="goal"),
    "encoder_zero": SignalSpec("joints", "simulator"),
    "dynamics": SignalSpec(4, "simulator", UNCHANGED),
    "projected_gravity": SignalSpec(3, "derived", POLAR, inputs=("orientation",), derive=_projected_gravity),
    "joint_offset": SignalSpec("joints", "derived", inputs=("joint_position",), derive=_joint_offset),
    "joint_clearance": SignalSpec("joints", "derived", UNCHANGED, inputs=("joint_position",), derive=_joint_clearance),
    "swing": SignalSpec("feet", "derived", inputs=("step", "command"), derive=_swing),
}


def signal_size(name: str, spec: PolicySpec, action_size: int, feet: int = 0) -> int:
    """Return how many values a signal has under a contract, which knows no feet."""
    size = SIGNALS[name].size
    if isinstance(size, int):
        return size
    return {"joints": len(spec.joint_names), "feet": feet, "action": action_size, "command": command_of(spec).size}[
        size
    ]


def measured_inputs(name: str) -> tuple[str, ...]:
    """Return the signals that a derived one is made of, or else the signal itself."""
    if name not in SIGNALS:
        raise InputError(f"unknown signal '{name}'. {did_you_mean(name, SIGNALS)}")
    return SIGNALS[name].inputs or (name,)


def signals_from(sensor: str) -> list[str]:
    """Return the signals that a sensor measures."""
    return [name for name, signal in SIGNALS.items() if signal.source == sensor]


def sensed_signals() -> list[str]:
    """Return the signals that any of a robot's sensors measures."""
    return [name for name, signal in SIGNALS.items() if signal.is_sensed]


def recordable_signals() -> list[str]:
    """Return the signals that a robot's recording can hold."""
    return [name for name, signal in SIGNALS.items() if signal.is_sensed or signal.source == "policy"]


def simulated_signals(has_base: bool, has_feet: bool, has_goal: bool = False) -> list[str]:
    """Return the signals that the simulation of such a robot gives, without the derived ones."""
    has_part = {None: True, "base": has_base, "feet": has_feet, "goal": has_goal}
    return [name for name, signal in SIGNALS.items() if signal.source != "derived" and has_part[signal.requires]]


def has_value_per(name: str, what: Literal["joints", "feet"]) -> bool:
    """Return whether a name is that of a signal with one value for each joint, or each foot."""
    return name in SIGNALS and SIGNALS[name].size == what
