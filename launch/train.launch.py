"""Train a policy: ros2 launch thrust_rl_ros train.launch.py recipe:=NAME."""

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from thrust_rl_ros.ros.launching import checked_arguments, declare_arguments, make_node


def generate_launch_description() -> LaunchDescription:
    """Start the trainer node. The launch ends with the run."""
    return LaunchDescription([*declare_arguments("trainer"), OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    return [make_node("trainer", checked_arguments(context, __file__, "trainer"))]
