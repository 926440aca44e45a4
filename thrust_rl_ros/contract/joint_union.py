"""Policies with different joints on one robot: each holds those that only the others have."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.limits import FALLBACK_VELOCITY, JointLimits
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.policy_set import read_policy_set
from thrust_rl_ros.contract.spec import PolicySpec, Pose, each

# For a limit that only the policy which has the joint leaves open. Without a torque limit, that one cannot start.
_OPEN_LIMITS = {"position": (None, None), "velocity": FALLBACK_VELOCITY, "torque": 0.0, "target_rate": 1e3}


class Described(NamedTuple):
    """A contract, and what its file knows of the robot."""

    spec: PolicySpec
    record: SimulationRecord | None = None


def with_joints_of(own: Described, others: Sequence[Described]) -> Described:
    """Return the contract with the others' further joints at its end, for limits and poses. No network fits it.

    Each is held in the stand pose of the first policy that has it, and within that policy's limits.
    """
    for other in others:
        if added := [name for name in other.spec.joint_names if name not in own.spec.joint_names]:
            own = _extended(own, other, added)
    return own


def read_whole_contract(path: Path) -> PolicySpec:
    """Return the contract of a policy file or, with the joints of all, that of a set's first."""
    listing, every = read_policy_set(path), []
    for name in listing.entries:
        with listing.blaming(name):
            every.append(Described(read_policy(listing.file_of(name)).spec))
    return with_joints_of(every[0], every).spec


def _extended(own: Described, other: Described, added: list[str]) -> Described:
    (spec, record), (donor, donors_record) = own, other
    indices = donor.joint_indices(added)

    def joined(ours: Any, theirs: Any) -> list[Any]:
        further = each(theirs, len(donor.joint_names), "")
        return [*each(ours, len(spec.joint_names), ""), *(further[index] for index in indices)]

    def joined_pose(ours: Pose, theirs: Pose) -> Pose:
        return Pose(**{key: joined(values, getattr(theirs, key)) for key, values in ours})

    def if_any(ours: Any, theirs: Any, join: Callable[[Any, Any], Any] = joined) -> Any:
        return ours and join(ours, theirs)

    stand = donor.stand or donor.default_pose
    held = joined_pose(spec.default_pose, stand)
    ours, theirs = (JointLimits(it.spec, it.spec.joint_names, simulation=it.record).stated for it in (own, other))
    limits = {key: if_any(getattr(ours, key), getattr(theirs, key) or [value]) for key, value in _OPEN_LIMITS.items()}
    changes = {
        "joint_names": [*spec.joint_names, *added],
        "default_position": np.array(held.position),
        "kp": np.array(held.kp),
        "kd": np.array(held.kd),
        "action": spec.action.model_copy(update={"joints": spec.action_joints}),
        "limits": ours.model_copy(update=limits),
        "stand": if_any(spec.stand, stand, joined_pose),
        "lie": if_any(spec.lie, donor.lie or stand, joined_pose),
        "damping_kd": joined(spec.damping_kd or spec.kd, donor.damping_kd or donor.kd),
        "armature": joined(spec.armature or [0.0], donor.armature or [0.0]),
    }
    if record:
        motors = (donors_record and donors_record.robot.torque) or theirs.torque or [0.0]
        facts = {"position": limits["position"], "velocity": None, "torque": if_any(record.robot.torque, motors)}
        facts["hold"] = if_any(record.robot.hold, stand, joined_pose)
        record = record.model_copy(update={"robot": record.robot.model_copy(update=facts)})
    return Described(spec.model_copy(update=changes), record)
