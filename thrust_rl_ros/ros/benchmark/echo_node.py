"""The floor: a raw node that runs the bare network on a constant, and sends the joint state back unread."""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.inference.session import open_plain_session
from thrust_rl_ros.messages.topics import JOINT_COMMANDS_TOPIC, JOINT_STATES_TOPIC
from thrust_rl_ros.ros.executor import message_taker
from thrust_rl_ros.ros.process import ros_context, spin
from thrust_rl_ros.ros.topics import INPUT_QOS, NEWEST_QOS


class EchoNode(Node):
    """A node that answers joint states at the policy's rate, on the policy node's executor, and reads no more."""

    def __init__(self, policy: Path, sensor_rate: float) -> None:
        super().__init__("echo")
        file = read_policy(policy)
        self._session = open_plain_session(file.network.SerializeToString())
        self._feed = {each.name: np.full(each.shape, 0.1, np.float32) for each in self._session.get_inputs()}
        self._samples_per_step = round(sensor_rate * file.spec.control_dt)
        self._is_turn = cycle([True] + [False] * (self._samples_per_step - 1))
        self._publisher = self.create_publisher(JointState, JOINT_COMMANDS_TOPIC, NEWEST_QOS)
        joints = self.create_subscription(JointState, JOINT_STATES_TOPIC, self._on_joints, INPUT_QOS, raw=True)
        self._take_joints = message_taker(joints)

    def _on_joints(self, data: bytes) -> None:
        if next(self._is_turn):
            # Working through a queue would make later samples late, which flatters a node that skips it.
            while self._samples_per_step == 1 and (newer := self._take_joints()):
                data = newer[0]
            self._session.run(None, self._feed)
            self._publisher.publish(data)


if __name__ == "__main__":
    with ros_context(sys.argv) as stop_signals:
        spin(EchoNode(Path(sys.argv[1]), float(sys.argv[2])), lambda: stop_signals)
