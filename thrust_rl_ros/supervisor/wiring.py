"""The topics that a contract and its guards need, and no others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thrust_rl_ros.contract.limits import KD, JointLimits
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import CommandInput, ImuInput, Input, OdometryInput, SignalInput
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.decode import TwistDecoder, TwistStampedDecoder
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

Deserialisers = Callable[[str], Callable[[bytes], Any]]


def build_sync(
    tables: ObservationTables, parameters: PolicyParameters, simulated_time: bool, deserialisers: Deserialisers | None
) -> SensorSync:
    """Give every term of the contract its source. `deserialisers` serves the message types of users' terms."""
    spec, timeout = tables.spec, parameters.sensor_timeout
    if not spec.joint_names:
        raise InputError("this policy has no joints, so it cannot drive a robot. Run it with Controller in Python.")
    others: list[Input] = []
    if fields := _imu_fields(tables):
        mounting = (parameters.imu_roll, parameters.imu_pitch, parameters.imu_yaw)
        others.append(ImuInput(fields, next(iter(fields.values())), timeout, mounting))
    if "linear_velocity" in tables.needed_by:
        others.append(OdometryInput(tables, timeout))
    for name, signal in tables.extras.items():
        if signal.topic is None or deserialisers is None:
            raise InputError(f"{tables.needed_by[name]} has no source: its signal '{name}' has no topic. Give it one.")
        others.append(SignalInput(name, tables, timeout, deserialisers(signal.message_type)))
    command = None
    if "command" in tables.needed_by:
        decoder = TwistStampedDecoder() if parameters.cmd_vel_stamped else TwistDecoder()
        command = CommandInput(decoder, parameters.cmd_vel_timeout or math.inf)
    joints = JointInput(tables, timeout, needed_joints(tables, spec.joint_names, parameters))
    return SensorSync(spec.control_dt, joints, others, command, simulated_time)


def require_sources(tables: ObservationTables, sync: SensorSync, parameters: PolicyParameters) -> None:
    """Refuse a policy that needs more than a sampler, built for another, has proven to be there."""
    joints, advice = sync.joints, "Clean up and configure the node to load it."
    if differing := set(tables.spec.joint_names) ^ set(joints.names):
        raise InputError(f"only one of the two policies has joint '{min(differing)}'. {advice}")
    watched = {"joint_position", "joint_velocity", *(sync.imu.fields if sync.imu else ())}
    for source in sync.inputs:
        if isinstance(source, SignalInput):
            ours, theirs = source.signal, tables.extras.get(source.name)
            if theirs and (theirs.size, theirs.topic, theirs.message_type) == (
                ours.size,
                ours.topic,
                ours.message_type,
            ):
                watched.add(source.name)
        elif isinstance(source, (OdometryInput, CommandInput)):
            watched.add("command" if source is sync.command else "linear_velocity")
    needs = tables.needed_by | _imu_fields(tables)
    unwatched = needed_joints(tables, joints.names, parameters) & ~joints.needed & ~joints.is_finite
    for field, row in zip(("position", "velocity"), unwatched, strict=True):
        if row.any():
            raise InputError(f"it needs the {field} of {joints.chosen(row)}, which is absent. Check its driver.")
    for name, reader in needs.items():
        if name not in watched:
            raise InputError(f"{reader} needs {name}, which the first policy does not read. {advice}")


def needed_joints(tables: ObservationTables, names: list[str], parameters: PolicyParameters) -> Array:
    """Return, in two rows, the positions and velocities that the policy reads or that a command is made from."""
    joint_limits = JointLimits(tables.spec, names)
    position, velocity = (
        tables.columns_read(name)[joint_limits.order] for name in ("joint_position", "joint_velocity")
    )
    is_damped = joint_limits.kd + joint_limits.damping + joint_limits.stand[KD] > 0
    position |= joint_limits.is_stiff | [name in parameters.position_joints for name in names]
    velocity |= is_damped & [name in parameters.effort_joints for name in names]
    return np.array([position, velocity])


def _imu_fields(tables: ObservationTables) -> dict[str, str]:
    needs = ({"orientation": "limits.tilt"} if tables.spec.limits.tilt else {}) | tables.needed_by
    return {name: needs[name] for name in ImuInput.FIELDS if name in needs}
