"""A policy on ros2_control: ros2 launch robot.launch.py description:=robot.xacro policy:=policy.onnx."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import Command, LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

HERE = Path(__file__).resolve().parent
INTERFACES = ("position", "velocity", "effort", "kp", "kd")
CONTROLLERS = ["joint_state_broadcaster", "imu_sensor_broadcaster", *(f"{name}_controller" for name in INTERFACES)]


def generate_launch_description() -> LaunchDescription:
    """Start ros2_control, its controllers and the policy node. Further arguments reach policy.launch.py."""
    description = ParameterValue(Command(['xacro "', LaunchConfiguration("description"), '"']), value_type=str)
    controllers = str(HERE / "controllers.yaml")
    topics = {f"{name}_commands_topic": f"{name}_controller/commands" for name in INTERFACES}
    policy = {"params": str(HERE / "policy.yaml"), "imu_topic": "imu_sensor_broadcaster/imu", **topics}
    return LaunchDescription(
        [
            DeclareLaunchArgument("description", description="The robot's URDF or xacro, with its <ros2_control>."),
            Node(
                package="robot_state_publisher",
                executable="robot_state_publisher",
                parameters=[{"robot_description": description}],
            ),
            Node(
                package="controller_manager",
                executable="ros2_control_node",
                parameters=[controllers],
                remappings=[("~/robot_description", "robot_description")],  # Humble listens on the first.
                output="screen",
            ),
            Node(
                package="controller_manager",
                executable="spawner",
                arguments=[*CONTROLLERS, "--param-file", controllers],
            ),
            IncludeLaunchDescription(
                PathJoinSubstitution([FindPackageShare("thrust_rl_ros"), "launch", "policy.launch.py"]),
                launch_arguments=policy.items(),
            ),
        ]
    )
