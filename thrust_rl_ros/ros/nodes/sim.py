"""The simulator node: a MuJoCo robot behind the topics of a motor driver."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rosgraph_msgs.msg import Clock as ClockMessage
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Float32MultiArray
from std_srvs.srv import Trigger

from thrust_rl_ros.contract.joint_union import read_whole_contract
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.terms.height_scan import HeightScan
from thrust_rl_ros.contract.terms.registry import resolve
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.drivers.unitree import UnitreeDriver
from thrust_rl_ros.messages.cdr import NANOSECONDS, MalformedMessageError
from thrust_rl_ros.messages.encode import (
    ImuEncoder,
    JointStateEncoder,
    OdometryEncoder,
    encode_clock,
    encode_float32_array,
)
from thrust_rl_ros.messages.topics import IMU_TOPIC, JOINT_STATES_TOPIC, ODOMETRY_TOPIC
from thrust_rl_ros.ros import parameters
from thrust_rl_ros.ros.parameters import SimParameters
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.ros.topics import INPUT_QOS, LATCHED_QOS, NEWEST_QOS, message_class
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.emulated_driver import EmulatedDriver
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.sim.stance import Stance, starting_state
from thrust_rl_ros.sim.viewer import Viewer
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.files import expand_path

if TYPE_CHECKING:
    from thrust_rl_ros.sim.unitree_firmware import UnitreeFirmware

# After a longer stall the robot loses the time. Catching up would move it with no new commands.
_LONGEST_CATCH_UP = 0.01
_VIEWER_PERIOD = 1 / 30
# After a reset. The policy node stops a robot whose sensors are silent, and after a second forgets what they showed.
_SECONDS_SILENT, _SECONDS_TO_HEAR = 1.2, 0.3


class SimNode(Node):
    """A node that steps a simulated robot, and publishes its sensors, on a steady timer."""

    def __init__(self, on_key: Callable[[int], None] | None = None) -> None:
        """`on_key` gets each key that is pressed in the viewer, on another thread."""
        super().__init__("sim")
        self._viewer: Viewer | None = None  # rclpy destroys even a node that failed to start.
        self.firmware: UnitreeFirmware | None = None
        self._settings = settings = parameters.read_once(self, SimParameters)
        if not settings.robot:
            raise InputError("no robot was given. Set the parameter `robot` to an MJCF or URDF file.")
        if settings.real_time_factor != 1 and not settings.publish_clock:
            raise InputError(
                "real_time_factor needs simulated time. Set publish_clock, and use_sim_time on the policy."
            )
        noise = Noise(**{name: getattr(settings, f"{name}_noise") for name in Noise.__dataclass_fields__})
        model = load_robot(expand_path(settings.robot))
        spec = _contract_on(model, settings.policy)
        model = with_trained_armature(model, spec)
        for note in model.notes:
            self.get_logger().info(note)
        driver, start = make_driver(settings), starting_state(model, settings.keyframe, spec)
        timeout = math.inf if driver.holds_last_command else settings.command_timeout or math.inf
        if isinstance(driver, UnitreeDriver):
            timeout, pose = math.inf, None if settings.keyframe else driver.model.lying_pose(model.joint_names)
            start = Stance(model, None, "", [], pose).data if pose else start
        self.robot = SimulatedRobot(model, "", settings.delay, noise, settings.seed, timeout, start)
        self.duration, self.seconds_run, self._last_refusal = settings.duration, 0.0, ""
        if settings.publish_clock:
            self._sim_clock = self.create_publisher(ClockMessage, "/clock", NEWEST_QOS)
        if isinstance(driver, UnitreeDriver):
            from thrust_rl_ros.sim import unitree_firmware  # It needs an extra.

            self.firmware = unitree_firmware.UnitreeFirmware(self.robot, driver.model, settings.robot_domain)
        else:
            self._connect(driver, spec)

        self._silent_until = 0.0
        self.create_service(Trigger, "~/reset", self._reset)
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        if settings.viewer:
            self._viewer = Viewer(self.robot, on_key)
            self.create_timer(_VIEWER_PERIOD, self._viewer.show, clock=steady)
        self._tick_period = 1 / (settings.sensor_rate * settings.real_time_factor)
        self._last_tick = time.monotonic()
        self.create_timer(self._tick_period, self._tick, clock=steady)

    @property
    def is_finished(self) -> bool:
        """Whether `duration` has passed, or the viewer was closed."""
        return 0 < self.duration <= self.seconds_run or bool(self._viewer and not self._viewer.is_open)

    def destroy_node(self) -> None:
        if self._viewer:
            self._viewer.close()
        if self.firmware:
            self.firmware.close()
        super().destroy_node()

    def _connect(self, driver: Driver, spec: PolicySpec | None) -> None:
        settings, model = self._settings, self.robot.robot
        self._joints = self.create_publisher(JointState, JOINT_STATES_TOPIC, NEWEST_QOS)
        self._encode_joints = JointStateEncoder(model.joint_names)
        if model.base is not None:
            self._imu = self.create_publisher(Imu, IMU_TOPIC, NEWEST_QOS)
            self._odometry = self.create_publisher(Odometry, ODOMETRY_TOPIC, NEWEST_QOS)
            self._encode_imu, self._encode_odometry = ImuEncoder("base_link"), OdometryEncoder("odom", "base_link")
            self._scans = [
                (scan, self.create_publisher(Float32MultiArray, scan.topic, NEWEST_QOS)) for scan in _scans(spec)
            ]
        own_gains = (settings.driver_kp, settings.driver_kd)
        self._driver = EmulatedDriver(self.robot, driver, own_gains, settings.ignore_gains, spec)
        for topic, message_type in self._driver.topics.items():
            profile = LATCHED_QOS if topic == driver.gains_topic else INPUT_QOS
            callback = partial(self._on_message, topic)
            self.create_subscription(message_class(message_type), topic, callback, profile, raw=True)

    def _reset(self, _: Any, response: Any) -> Any:
        self.robot.reset(_SECONDS_SILENT + _SECONDS_TO_HEAR)
        self._silent_until = self.robot.time + _SECONDS_SILENT
        response.success = True
        response.message = (
            "the robot is back at its start, and is held there. In 2 s, ask for clear and then for a mode"
        )
        return response

    def _tick(self) -> None:
        settings, robot = self._settings, self.robot
        due = max(1, round((time.monotonic() - self._last_tick) / self._tick_period))
        self._last_tick += due * self._tick_period
        duration = min(due, max(1, int(_LONGEST_CATCH_UP * settings.sensor_rate))) / settings.sensor_rate
        if self.firmware:
            with self._logging_refusals("rt/lowcmd"):
                self.firmware.receive()
        robot.advance(duration)
        if not robot.is_held:
            self.seconds_run += duration

        stamp = round(robot.time * NANOSECONDS) if settings.publish_clock else time.time_ns()
        if settings.publish_clock:
            self._sim_clock.publish(encode_clock(stamp))
        if robot.time < self._silent_until:
            return
        if self.firmware:
            self.firmware.send()
        else:
            self._publish_sensors(stamp)

    def _publish_sensors(self, stamp: int) -> None:
        robot = self.robot
        if robot.robot.base is not None:
            body = robot.read_body()
            self._imu.publish(
                self._encode_imu(stamp, body.orientation, body.angular_velocity, body.linear_acceleration)
            )
            self._odometry.publish(
                self._encode_odometry(
                    stamp, body.position, body.orientation, body.linear_velocity, body.angular_velocity
                )
            )
            for scan, publisher in self._scans:
                publisher.publish(encode_float32_array(robot.read_heights(scan.points)))
        self._joints.publish(self._encode_joints(stamp, *robot.read_joints()))

    def _on_message(self, topic: str, data: bytes) -> None:
        with self._logging_refusals(topic):
            self._driver.receive(topic, data)

    @contextmanager
    def _logging_refusals(self, topic: str) -> Iterator[None]:
        try:
            yield
        except (MalformedMessageError, InputError) as error:
            refusal = f"dropped a message on {topic}: {error}"
            if refusal != self._last_refusal:
                self.get_logger().error(refusal)
            self._last_refusal = refusal


def _scans(spec: PolicySpec | None) -> list[HeightScan]:
    terms = [resolve(term, spec, 0) for term in spec.observation if term.term == "height_scan"] if spec else []
    return [term for term in terms if isinstance(term, HeightScan)]


def _contract_on(model: RobotModel, policy: str) -> PolicySpec | None:
    if not policy:
        return None
    spec = read_whole_contract(expand_path(policy))
    with error_context(model.path):
        model.require_joints(spec.joint_names)
    return spec


def run(stop_signals: list[int]) -> None:
    """Run the node until it is finished or a signal comes."""
    node = SimNode()
    try:
        spin(node, lambda: stop_signals or node.is_finished)
        outcome = "fell or lay down" if node.robot.fell else "stayed up"
        node.get_logger().info(f"went {node.robot.distance():.2f} m in {node.seconds_run:.1f} s and {outcome}")
    finally:
        node.destroy_node()
