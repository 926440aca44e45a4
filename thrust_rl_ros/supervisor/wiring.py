"""Chooses the topics that the policies and their guards need, and no others."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thrust_rl_ros.contract.commands import VELOCITY_NAMES, CommandSpec
from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.contract.limits import KD, JointLimits
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import signals_from
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.terms.base import Signal
from thrust_rl_ros.inference.loading import LoadedSet
from thrust_rl_ros.inputs.commands import CommandInput, GoalInput
from thrust_rl_ros.inputs.estimated_odometry import EstimatedOdometry
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import ImuInput, Input, OdometryInput, SignalInput
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.decode import Float64Decoder, TwistDecoder, TwistStampedDecoder
from thrust_rl_ros.messages.topics import CMD_VEL_TOPIC, FLOAT64, TWIST, TWIST_STAMPED, VALUE_TOPIC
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
    policies: LoadedSet, parameters: PolicyParameters, simulated_time: bool, deserialisers: Deserialisers | None
) -> SensorSync:
    """Return inputs for all that any of the policies needs. The first sets the joints' order and the period.

    `deserialisers` serves the message types of users' terms.
    """
    timeout, extras = parameters.sensor_timeout, dict[str, Input]()
    for name, policy in policies.policies.items():
        with policies.listing.blaming(name):
            extras = _signal_inputs(policy.runner.tables, timeout, deserialisers) | extras
    every = [policy.runner.tables for policy in policies.policies.values()]
    needs = {name: reader for tables in reversed(every) for name, reader in _needs_of(tables).items()}
    spec = policies.whole.spec
    joints = JointInput(spec, timeout, needed_joints(every, spec.joint_names, parameters))
    readers = (policy for policy in policies.policies.values() if "linear_velocity" in policy.runner.tables.needed_by)
    sensors = _body_sensors(needs, parameters, joints, next(readers, policies.first).simulation)
    commands = _command_inputs([tables.command for tables in every if "command" in tables.needed_by], parameters)
    return SensorSync(spec.control_dt, joints, [*sensors, *extras.values()], commands, simulated_time)


def _signal_inputs(tables: ObservationTables, timeout: float, deserialisers: Deserialisers | None) -> dict[str, Input]:
    if not tables.spec.joint_names:
        raise InputError("this policy has no joints, so it cannot drive a robot. Run it with Controller in Python.")
    inputs: dict[str, Input] = {}
    for name, signal in tables.extras.items():
        if signal.topic is None or deserialisers is None:
            raise InputError(f"{tables.needed_by[name]} has no source: its signal '{name}' has no topic. Give it one.")
        inputs[name] = SignalInput(name, tables, timeout, deserialisers(signal.message_type))
    return inputs


def _command_inputs(commands: Sequence[CommandSpec], parameters: PolicyParameters) -> list[Input]:
    timeout, inputs = parameters.cmd_vel_timeout or math.inf, list[Input]()
    names = dict.fromkeys(name for command in commands if command.kind != "pose" for name in command.names)
    if names.keys() & VELOCITY_NAMES:
        kind, decode = (TWIST_STAMPED, TwistStampedDecoder()) if parameters.cmd_vel_stamped else (TWIST, TwistDecoder())
        inputs.append(CommandInput(CMD_VEL_TOPIC, kind, VELOCITY_NAMES, decode, timeout))
    for name in (name for name in names if name not in VELOCITY_NAMES):
        inputs.append(CommandInput(VALUE_TOPIC.format(name=name), FLOAT64, (name,), Float64Decoder(), timeout))
    if any(command.kind == "pose" for command in commands):
        inputs.append(GoalInput(parameters.goal_frame.lstrip("/")))
    return inputs


def require_likeness(spec: PolicySpec, replaced: PolicySpec) -> None:
    """Refuse to swap a policy for one with another period, or other joints."""
    if spec.control_dt != replaced.control_dt:
        raise InputError(f"its control_dt is not {replaced.control_dt:g} s. {RECONFIGURE}")
    if differing := set(spec.joint_names) ^ set(replaced.joint_names):
        raise InputError(f"only one of the two policies has joint '{min(differing)}'. {RECONFIGURE}")
    if spec.command.kind == "pose" and (spec.command, spec.command_limits) != (
        replaced.command,
        replaced.command_limits,
    ):
        raise InputError(f"it takes other goals than the policy that it would replace. {RECONFIGURE}")


def require_sources(tables: ObservationTables, sync: SensorSync, parameters: PolicyParameters) -> None:
    """Refuse a policy that needs more than the inputs, which may have been built for others, provide."""
    joints = sync.joints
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
    needs = _needs_of(tables)
    if reader := needs.pop("command", None):
        is_goal = tables.command.kind == "pose"
        needs |= dict.fromkeys(
            ["a goal"] if is_goal else [f"the command's {it}" for it in tables.command.names], reader
        )
    for name, reader in needs.items():
        if name not in provided:
            raise InputError(f"{reader} needs {name}, which no other policy reads. {RECONFIGURE}")


def needed_joints(policies: Sequence[ObservationTables], names: list[str], parameters: PolicyParameters) -> Array:
    """Return which positions and velocities (2, joints) a policy reads, or a joint command is made from."""
    needed = np.zeros((2, len(names)), dtype=bool)
    for tables in policies:
        own = tables.spec.joint_names
        joint_limits = JointLimits(tables.spec, own)
        is_damped = joint_limits.kd + joint_limits.damping + joint_limits.stand[KD] > 0
        needed[:, [names.index(name) for name in own]] |= [
            tables.columns_read("joint_position") | joint_limits.is_stiff | np.isin(own, parameters.position_joints),
            tables.columns_read("joint_velocity") | (is_damped & np.isin(own, parameters.effort_joints)),
        ]
    return needed


def _needs_of(tables: ObservationTables) -> dict[str, str]:
    return ({"orientation": "limits.tilt"} if tables.spec.limits.tilt else {}) | tables.needed_by


def _is_same_topic(ours: Signal, theirs: Signal | None) -> bool:
    fields = ("size", "topic", "message_type")
    return theirs is not None and all(getattr(ours, field) == getattr(theirs, field) for field in fields)
