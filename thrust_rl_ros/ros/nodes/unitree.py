"""The Unitree driver node: the robot's own DDS on one side, and standard ROS messages on the other."""

import time
from collections.abc import Callable
from contextlib import suppress

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from thrust_rl_ros.messages import topics
from thrust_rl_ros.messages.cdr import MalformedMessageError, Reader
from thrust_rl_ros.messages.decode import JointStateDecoder
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, encode_joy, encode_string
from thrust_rl_ros.ros import parameters
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.executor import leave_to_polling, message_taker, raw_publisher
from thrust_rl_ros.ros.parameter_file import locating_parameter_errors
from thrust_rl_ros.ros.parameters import UnitreeParameters
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.ros.realtime import Realtime, prepare_process, settle_memory, thread_ids
from thrust_rl_ros.ros.topics import INPUT_QOS, LATCHED_QOS, NEWEST_QOS, message_class
from thrust_rl_ros.unitree.bridge import UPDATE_PERIOD, Bridge, BridgeSettings
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.unitree.network import RobotNetwork
from thrust_rl_ros.unitree.report import BridgeReport
from thrust_rl_ros.unitree.state import LowState

_REPORT_PERIOD = 1.0
_SECONDS_BETWEEN_REPEATS = 0.1


class UnitreeNode(Node):
    """Publishes a Unitree robot's sensors and remote and, once asked to take it over, passes joint commands on."""

    def __init__(self) -> None:
        bystanders = thread_ids()
        super().__init__("unitree")
        self._bridge: Bridge | None = None  # rclpy destroys even a node that failed to start.
        settings = parameters.read_once(self, UnitreeParameters)
        with locating_parameter_errors(self.get_fully_qualified_name(), settings.model_dump()):
            model = load_model(settings.driver)
            network = RobotNetwork(model.family, settings.interface, settings.robot_domain)
        # The robot's own clock starts anew with it. A stamp of zero is taken as "now" in any time.
        self._stamp = int if self.get_parameter("use_sim_time").value else time.time_ns
        self._publish_joints = self._advertise(topics.JOINT_STATES_TOPIC, topics.JOINT_STATE)
        self._publish_imu = self._advertise(topics.IMU_TOPIC, topics.IMU)
        self._publish_torso_imu = self._advertise(topics.TORSO_IMU_TOPIC, topics.IMU) if model.imu_beyond else None
        self._publish_joy = self._advertise(topics.JOY_TOPIC, topics.JOY) if settings.remote else None
        self._publish_status = self._advertise(topics.DRIVER_STATE_TOPIC, topics.STRING)
        self._encode_imu, self._encode_torso_imu = ImuEncoder("base"), ImuEncoder("torso_link")
        self._decode_targets, self._decode_gains = JointStateDecoder(), JointStateDecoder()
        self._slots: dict[str, int] = {}
        self._status, self._status_sent_at = ("", ""), 0.0
        self._diagnostics = Diagnostics(self, ())

        own = BridgeSettings(**settings.model_dump(include=set(BridgeSettings.__dataclass_fields__)))
        self._bridge = self.bridge = Bridge(model, network, own, self._on_state)
        self._report = BridgeReport(self.bridge, own)
        joint_state, text = message_class(topics.JOINT_STATE), message_class(topics.STRING)
        gains = self.create_subscription(joint_state, topics.JOINT_GAINS_TOPIC, lambda _: None, LATCHED_QOS, raw=True)
        self._take_gains = message_taker(leave_to_polling(gains))
        self.create_subscription(joint_state, topics.JOINT_COMMANDS_TOPIC, self._on_targets, INPUT_QOS, raw=True)
        self.create_subscription(text, topics.DRIVER_REQUEST_TOPIC, self._on_request, INPUT_QOS, raw=True)
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(UPDATE_PERIOD, self._update, clock=steady)
        self.create_timer(_REPORT_PERIOD, self._publish_report, clock=steady)
        self._realtime = Realtime(settings.realtime_priority, [], False, bystanders)
        self.get_logger().info(f"listening for a {model.name} on {network.interface}, domain {network.domain}")

    def destroy_node(self) -> None:
        if self._bridge:
            self._bridge.close()
        super().destroy_node()

    def _advertise(self, topic: str, message_type: str) -> Callable[[bytes], None]:
        return raw_publisher(self.create_publisher(message_class(message_type), topic, NEWEST_QOS))

    def _on_state(self, state: LowState) -> None:
        if state.slots is not self._slots:
            self._slots, self._columns = state.slots, list(state.slots.values())
            self._encode_joints = JointStateEncoder(list(state.slots))
        stamp = self._stamp()
        self._publish_imu(self._encode_imu(stamp, *state.base_imu()))
        if self._publish_torso_imu:
            self._publish_torso_imu(self._encode_torso_imu(stamp, *state.imu))
        self._publish_joints(self._encode_joints.from_rows(stamp, state.joints.take(self._columns, axis=1)))

    def _on_targets(self, data: bytes) -> None:
        # Gains are sent before their targets. A message that cannot be read counts as none, and times out.
        with suppress(MalformedMessageError):
            if gains := self._take_gains():
                self.bridge.set_gains(self._decode_gains(gains[0]))
            self.bridge.set_targets(self._decode_targets(data))

    def _on_request(self, data: bytes) -> None:
        with suppress(MalformedMessageError):
            request = Reader(data).string("data")
            if request == topics.TAKE_OVER:
                self.bridge.request()
            elif request == topics.CANCEL:
                self.bridge.cancel()

    def _update(self) -> None:
        status, now = self.bridge.update(), time.monotonic()
        if status != self._status or now - self._status_sent_at > _SECONDS_BETWEEN_REPEATS:
            self._publish_status(encode_string(": ".join(filter(None, status))))
            if status[0] == topics.DRIVER_READY != self._status[0]:
                self.get_logger().info("has taken the robot over")
            self._status, self._status_sent_at = status, now
        if self._publish_joy and self.bridge.is_linked(now) and (remote := self.bridge.state.remote()):
            self._publish_joy(encode_joy(self._stamp(), *remote))

    def _publish_report(self) -> None:
        self._diagnostics.publish([*self._report.statuses(*self._status), self._realtime.status()], {})


def run(stop_signals: list[int]) -> None:
    """Run the node until a signal comes. However it ends, the motors are left damped."""
    prepare_process()
    node = UnitreeNode()
    try:
        settle_memory()
        spin(node, lambda: stop_signals)
    finally:
        node.destroy_node()
