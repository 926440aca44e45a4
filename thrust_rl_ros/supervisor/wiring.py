"""Chooses the topics that the policies and their guards need, and no others."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.contract.limits import KD, JointLimits
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import signals_from
from thrust_rl_ros.contract.terms.base import Signal
from thrust_rl_ros.inputs.estimated_odometry import EstimatedOdometry
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import CommandInput, ImuInput, Input, OdometryInput, SignalInput
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.decode import TwistDecoder, TwistStampedDecoder
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

Deserialisers = Callable[[str], Callable[[bytes], Any]]
Needs = Mapping[str, str]  # Each signal that is read, and the part of a contract that reads it.

RECONFIGURE = "Clean up and configure the node to load it."


def _body_sensors(
    needs: Needs, parameters: PolicyParameters, joints: JointInput, record: SimulationRecord | None
) -> list[Input]:
    timeout, mounting = parameters.sensor_timeout, (parameters.imu_roll, parameters.imu_pitch, parameters.imu_yaw)
    of_imu = {name: needs[name] for name in signals_from("imu") if name in needs}
    imu = ImuInput(of_imu, next(iter(of_imu.values())), timeout, mounting) if of_imu else None
    sensors: list[Input] = [imu] if imu else []
    if not (reader := needs.get("linear_velocity")):
        return sensors
    obstacle = _why_not_the_legs(of_imu, record, parameters.odometry == "legs")
    if obstacle and parameters.odometry == "legs":
        raise InputError(f"the legs cannot give the base's velocity: {obstacle}.")
    if obstacle or parameters.odometry == "topic":
        return [*sensors, OdometryInput(reader, timeout, f"The legs cannot stand in: {obstacle}" * bool(obstacle))]
    assert imu is not None
    assert record is not None
    legs = LegOdometry(record.robot, joints.names)
    return [imu, EstimatedOdometry(reader, timeout, legs, joints, imu, parameters.odometry == "auto")]


def _why_not_the_legs(of_imu: Needs, record: SimulationRecord | None, is_asked_for: bool) -> str:
    if not of_imu.keys() >= {"orientation", "angular_velocity"}:
        return "the policy does not read both the IMU's orientation and its gyro"
    if not record:
        return "they are not known. `thrust-rl check FILE --robot XML` records them"
    if not record.robot.feet:
        return f"{record.model} does not stand on legs of hinges that the policy knows"
    return "the policy has failed `thrust-rl check --no-odometry`" if record.needs_odometry and not is_asked_for else ""


def build_sync(
    policies: Sequence[ObservationTables],
    parameters: PolicyParameters,
    simulated_time: bool,
    deserialisers: Deserialisers | None,
    record: SimulationRecord | None = None,
) -> SensorSync:
    """Return inputs for all that any of the policies needs. The first policy sets the joints' order and the period.

    `deserialisers` serves the message types of users' terms, and `record` has the robot's legs.
    """
    spec, timeout = policies[0].spec, parameters.sensor_timeout
    if not spec.joint_names:
        raise InputError("this policy has no joints, so it cannot drive a robot. Run it with Controller in Python.")
    needs = {name: reader for tables in reversed(policies) for name, reader in _needs_of(tables).items()}
    for tables in policies[1:]:
        _require_joints(tables, spec.joint_names)
    joints = JointInput(spec, timeout, needed_joints(policies, spec.joint_names, parameters))
    others = _body_sensors(needs, parameters, joints, record)
    extras = {name: tables for tables in policies for name in tables.extras}
    for name, tables in extras.items():
        signal = tables.extras[name]
        if signal.topic is None or deserialisers is None:
            raise InputError(f"{tables.needed_by[name]} has no source: its signal '{name}' has no topic. Give it one.")
        others.append(SignalInput(name, tables, timeout, deserialisers(signal.message_type)))
    command = None
    if "command" in needs:
        decoder = TwistStampedDecoder() if parameters.cmd_vel_stamped else TwistDecoder()
        command = CommandInput(decoder, parameters.cmd_vel_timeout or math.inf)
    return SensorSync(spec.control_dt, joints, others, command, simulated_time)


def require_sources(tables: ObservationTables, sync: SensorSync, parameters: PolicyParameters) -> None:
    """Refuse a policy that needs more than the inputs, which may have been built for others, provide."""
    joints = sync.joints
    _require_joints(tables, joints.names)
    absent = needed_joints([tables], joints.names, parameters) & ~joints.needed & ~joints.is_finite
    for field, row in zip(("position", "velocity"), absent, strict=True):
        if row.any():
            raise InputError(f"it needs the {field} of {joints.chosen(row)}, which is absent. Check its driver.")
    provided = {
        name
        for source in sync.inputs
        for name in source.provides
        if not isinstance(source, SignalInput) or _is_same_topic(source.signal, tables.extras.get(name))
    }
    for name, reader in _needs_of(tables).items():
        if name not in provided:
            raise InputError(f"{reader} needs {name}, which the first policy does not read. {RECONFIGURE}")


def needed_joints(policies: Sequence[ObservationTables], names: list[str], parameters: PolicyParameters) -> Array:
    """Return which positions and velocities (2, joints) a policy reads, or a joint command is made from."""
    needed = np.zeros((2, len(names)), dtype=bool)
    position, velocity = needed
    for tables in policies:
        joint_limits = JointLimits(tables.spec, names)
        is_damped = joint_limits.kd + joint_limits.damping + joint_limits.stand[KD] > 0
        position |= tables.columns_read("joint_position")[joint_limits.order]
        position |= joint_limits.is_stiff | [name in parameters.position_joints for name in names]
        velocity |= tables.columns_read("joint_velocity")[joint_limits.order]
        velocity |= is_damped & [name in parameters.effort_joints for name in names]
    return needed


def _needs_of(tables: ObservationTables) -> dict[str, str]:
    return ({"orientation": "limits.tilt"} if tables.spec.limits.tilt else {}) | tables.needed_by


def _require_joints(tables: ObservationTables, names: list[str]) -> None:
    if differing := set(tables.spec.joint_names) ^ set(names):
        raise InputError(f"only one of the two policies has joint '{min(differing)}'. {RECONFIGURE}")


def _is_same_topic(ours: Signal, theirs: Signal | None) -> bool:
    fields = ("size", "topic", "message_type")
    return theirs is not None and all(getattr(ours, field) == getattr(theirs, field) for field in fields)
