"""Run a policy on a robot: ros2 launch thrust_rl_ros policy.launch.py policy:=FILE."""

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from thrust_rl_ros.ros.launching import checked_arguments, declare_arguments, make_node


def generate_launch_description() -> LaunchDescription:
    """Start the policy node, which configures and activates itself."""
    return LaunchDescription([*declare_arguments("policy"), OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    return [make_node("policy", checked_arguments(context, __file__, "policy"))]
