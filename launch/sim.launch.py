"""Run a policy in MuJoCo: ros2 launch thrust_rl_ros sim.launch.py [policy:=FILE robot:=XML]."""

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from thrust_rl_ros.ros.launching import checked_arguments, declare_arguments, make_simulation


def generate_launch_description() -> LaunchDescription:
    """Start the simulator node and the policy node. When one ends, so does the other."""
    return LaunchDescription([*declare_arguments("policy", "sim", "unitree"), OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    return make_simulation(checked_arguments(context, __file__, "policy", "sim", "unitree"))
