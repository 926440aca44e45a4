"""What must be said about a bag that cannot say it itself."""

import math
from typing import Any

from pydantic import Field

from thrust_rl_ros.contract.spec import Name
from thrust_rl_ros.utils.validation import Section

# The policy node has parameters of these names, and keeps their values in the bags that it writes.
KEPT_IN_A_BAG = ("imu_roll", "imu_pitch", "imu_yaw", "position_joints", "velocity_joints", "effort_joints", "pd_joints")


def _topic(what: str) -> Any:
    return Field(default=None, description=f"The topic of {what}.")


def _angle(axis: str) -> Any:
    return Field(default=None, ge=-math.tau, le=math.tau, description=f"The IMU's {axis} in the body frame (rad).")


def _joints(interface: str) -> Any:
    return Field(default=None, description=f"The joints of a forward {interface} controller, in its order.")


class BagSettings(Section):
    """A topic that is not given is found by its type and name."""

    driver: Name | None = Field(default=None, description="The Unitree model that LowState and LowCmd are of.")
    joint_states_topic: Name | None = _topic("the joint states")
    imu_topic: Name | None = _topic("the IMU")
    odom_topic: Name | None = _topic("the odometry")
    cmd_vel_topic: Name | None = _topic("the velocity command")
    joint_commands_topic: Name | None = _topic("JointState targets")
    joint_gains_topic: Name | None = _topic("their gains")
    position_commands_topic: Name | None = _topic("a forward position controller")
    velocity_commands_topic: Name | None = _topic("a forward velocity controller")
    effort_commands_topic: Name | None = _topic("a forward effort controller")
    kp_commands_topic: Name | None = _topic("a forward controller of kp")
    kd_commands_topic: Name | None = _topic("a forward controller of kd")
    step_topic: Name | None = _topic("the policy node's step records")
    position_joints: list[Name] | None = _joints("position")
    velocity_joints: list[Name] | None = _joints("velocity")
    effort_joints: list[Name] | None = _joints("effort")
    pd_joints: list[Name] | None = _joints("position, velocity, effort, kp and kd")
    imu_roll: float | None = _angle("roll")
    imu_pitch: float | None = _angle("pitch")
    imu_yaw: float | None = _angle("yaw")
    max_gap: float = Field(default=0.1, gt=0, le=60, description="An older sample or command is a gap (s).")
    cmd_vel_timeout: float = Field(
        default=0.5, ge=0, le=3600, description="Without step records, an older cmd_vel is zero (s); 0 for never."
    )
