"""What a model's actuators can do. Their own control laws are not used: the policy's gains replace them."""

import math
from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.utils.types import Array

ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
_VOLTAGE_INPUTS = (0, 8)  # The `ctrlspec` of a dcmotor whose control is its voltage.
_RESISTANCE, _MOTOR_CONSTANT, _SUPPLY_VOLTAGE = 0, 1, 7  # Places in its `gainprm`.


def motors_by_joint(spec: Any, joints: Collection[str]) -> dict[str, list[Any]]:
    """Return the actuators of those joints that have any, in their order. A disabled group is an alternative."""
    motors: dict[str, list[Any]] = {}
    for actuator in spec.actuators:
        if actuator.trntype in ON_A_JOINT and actuator.target in joints:
            motors.setdefault(actuator.target, []).append(actuator)
    disabled = spec.option.disableactuator
    return {
        joint: [motor for motor in own if motor.group < 0 or not disabled >> motor.group & 1] or own[:1]
        for joint, own in motors.items()
    }


def torque_limit(motors: list[Any]) -> float:
    """Return what the actuators of one joint give together, at a standstill."""
    return float(sum(_force_limit(motor) * abs(motor.gear[0]) for motor in motors))


def longest_delay(motors: dict[str, list[Any]]) -> float:
    """Return the `delay` of the slowest actuator (s). Older releases of MuJoCo have none."""
    return max((getattr(motor, "delay", 0.0) for own in motors.values() for motor in own), default=0.0)


def _force_limit(motor: Any) -> float:
    force, control = _largest(motor.forcerange, motor.forcelimited), _largest(motor.ctrlrange, motor.ctrllimited)
    if motor.gaintype.name == "mjGAIN_DCMOTOR":
        volts = control if getattr(motor, "ctrlspec", 0) in _VOLTAGE_INPUTS else motor.gainprm[_SUPPLY_VOLTAGE]
        return min(force, float((volts or math.inf) * motor.gainprm[_MOTOR_CONSTANT] / motor.gainprm[_RESISTANCE]))
    # The control range of a servo is a position or a speed, not a force.
    return min(force, control * float(abs(motor.gainprm[0]))) if motor.biastype == mujoco.mjtBias.mjBIAS_NONE else force


def _largest(limits: Array, limited: int) -> float:
    return float(np.abs(limits).max()) if limited != mujoco.mjtLimited.mjLIMITED_FALSE and limits.any() else math.inf
