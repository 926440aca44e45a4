"""The node that ROS's tutorials lead to: typed subscriptions, a timer, numpy, and `session.run` on one thread.

It is written for the benchmark's humanoid, and has no supervisor, diagnostics or recording.
"""

import sys
from collections import deque
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Twist
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Imu, JointState

from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.inference.session import open_plain_session
from thrust_rl_ros.ros.process import ros_context
from thrust_rl_ros.utils.rotation import projected_gravity
from thrust_rl_ros.utils.types import Array


class PlainNode(Node):
    """A node as the tutorials would write it: it keeps the last message of each topic, and steps on a timer."""

    def __init__(self, policy: Path) -> None:
        super().__init__("plain")
        file = read_policy(policy)
        self._spec = spec = file.spec
        self._session = open_plain_session(file.network.SerializeToString())
        self._histories: list[deque[Array]] = [deque(maxlen=term.history_length) for term in spec.observation]
        self._scales = [term.scale[0] for term in spec.observation]
        self._action = np.zeros(len(spec.joint_names))
        self._joints = self._imu = None
        self._command = Twist()
        self.create_subscription(JointState, "joint_states", self.on_joints, qos_profile_sensor_data)
        self.create_subscription(Imu, "imu/data", self.on_imu, qos_profile_sensor_data)
        self.create_subscription(Twist, "cmd_vel", self.on_command, 1)
        self._publisher = self.create_publisher(JointState, "joint_commands", 1)
        self.create_timer(spec.control_dt, self._step)

    def on_joints(self, message: JointState) -> None:
        """Keep the joints."""
        self._joints = message

    def on_imu(self, message: Imu) -> None:
        """Keep the IMU."""
        self._imu = message

    def on_command(self, message: Twist) -> None:
        """Keep the command."""
        self._command = message

    def answer(self, joints: JointState, imu: Imu) -> JointState:
        """Return the command for a sample, with its stamp. The driver is trusted to keep the joints in order."""
        turn, gyro, command = imu.orientation, imu.angular_velocity, self._command
        terms = (
            np.array([gyro.x, gyro.y, gyro.z]),
            np.array(projected_gravity(turn.x, turn.y, turn.z, turn.w)),
            np.array([command.linear.x, command.linear.y, command.angular.z]),
            np.array(joints.position) - self._spec.default_position,
            np.array(joints.velocity),
            self._action,
        )
        for history, term, scale in zip(self._histories, terms, self._scales, strict=True):
            history.extend([term * scale] * (1 if history else history.maxlen or 1))
        observation = np.concatenate([frame for history in self._histories for frame in history], dtype=np.float32)
        self._action = self._session.run(None, {"obs": observation[None]})[0][0]
        targets = self._spec.default_position + self._spec.action.scale[0] * self._action
        return JointState(header=joints.header, name=joints.name, position=targets.tolist())

    def _step(self) -> None:
        if self._joints is not None and self._imu is not None:
            self._publisher.publish(self.answer(self._joints, self._imu))


if __name__ == "__main__":
    with ros_context(sys.argv) as stop_signals:
        # `rclpy.spin`, but its signal handler would end the context in the middle of a wait.
        executor = SingleThreadedExecutor()
        executor.add_node(PlainNode(Path(sys.argv[1])))
        while not stop_signals:
            executor.spin_once()
