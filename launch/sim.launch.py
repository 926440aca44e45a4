"""Run a policy in MuJoCo: ros2 launch thrust_rl_ros sim.launch.py policy:=FILE robot:=XML."""

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from thrust_rl_ros.ros.launching import declare_arguments, make_node


def generate_launch_description() -> LaunchDescription:
    """Start the simulator node and the policy node. When one ends, so does the other."""
    return LaunchDescription([*declare_arguments("policy", "sim"), OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    given = dict(context.launch_configurations)
    # Neither is of use without the other.
    simulated = given["use_sim_time"] or given["publish_clock"]
    return [
        make_node("sim", given | {"publish_clock": simulated, "use_sim_time": ""}),
        make_node("policy", given | {"use_sim_time": simulated}),
    ]
