"""Run a policy on a robot: ros2 launch thrust_rl_ros policy.launch.py policy:=FILE."""

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from thrust_rl_ros.ros.launching import checked_arguments, declare_arguments, make_robot_nodes


def generate_launch_description() -> LaunchDescription:
    """Start the policy node, which configures and activates itself, and the driver of a Unitree robot."""
    return LaunchDescription([*declare_arguments("policy", "unitree"), OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    return make_robot_nodes(checked_arguments(context, __file__, "policy", "unitree"))
