"""What the policy node tells its watchdog."""

import struct
from dataclasses import dataclass
from enum import IntEnum

from thrust_rl_ros.bags.write.black_box import BlackBoxes
from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.types import Array

READY = b"ready"
# A heartbeat is its duty and its time on the steady clock, and then doubles: the safe command, with the held joints.
HEARTBEAT = struct.Struct("<Qd")


class Duty(IntEnum):
    """What the watchdog is to do until the next heartbeat."""

    NOTHING = 0
    GUARD_REST = 1  # The robot is stopped, but its safe command must keep coming.
    GUARD_MOTION = 2
    HOLD = 3  # Take over now: the node is leaving a robot that would drop.


@dataclass(frozen=True)
class WatchdogSetup:
    """It comes once, pickled, on standard input. `topics` has the full name of each, after remapping.

    `spool` are the descriptors of the black box's copy, and `holds` says whether the safe command is a pose.
    """

    name: str
    namespace: str
    ros_arguments: list[str]
    parameters: PolicyParameters
    topics: dict[str, str]
    spec: PolicySpec
    joint_limits: JointLimits
    needed: Array
    holds: bool
    boxes: BlackBoxes
    spool: list[int]
