"""The supervisor on a simulated robot, without ROS and faster than real time. They talk in serialised messages."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from thrust_rl_ros.contract.commands import VELOCITY_NAMES
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inference.loading import LoadedPolicy, LoadedSet
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.decode import Float32ArrayDecoder
from thrust_rl_ros.messages.encode import (
    ImuEncoder,
    JointStateEncoder,
    OdometryEncoder,
    encode_float,
    encode_float32_array,
    encode_pose,
    encode_twist,
)
from thrust_rl_ros.messages.topics import (
    CMD_VEL_TOPIC,
    GOAL_TOPIC,
    IMU_TOPIC,
    JOINT_STATES_TOPIC,
    ODOMETRY_TOPIC,
    VALUE_TOPIC,
)
from thrust_rl_ros.sim.emulated_driver import EmulatedDriver
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import Clocks, Supervisor


class ClosedLoop:
    """A supervisor and a simulated robot that step together.

    `now` is the time of both (ns). `on_message` gets each message between them: its topic, its time and its bytes.
    """

    def __init__(
        self,
        policy: LoadedPolicy,
        robot: SimulatedRobot,
        parameters: PolicyParameters,
        *,
        now: int = NANOSECONDS,
        odometry: bool = True,
        on_message: Callable[[str, int, bytes], None] = lambda topic, time, data: None,
    ) -> None:
        self.robot, self.now = robot, now
        self._has_odometry, self._on_message = odometry, on_message
        self._encoders = JointStateEncoder(robot.robot.joint_names), ImuEncoder("imu"), OdometryEncoder("odom", "imu")
        driver = make_driver(parameters)
        self._motors = EmulatedDriver(robot, driver)
        clocks = Clocks(lambda: self.now / NANOSECONDS, lambda: self.now)
        self.supervisor = Supervisor(
            LoadedSet.of(policy), driver, parameters, clocks, self._send, deserialisers=_scan_deserialiser
        )
        self._scan = policy.runner.tables.scan
        self._inputs = {source.topic: source for source in self.supervisor.inputs}
        self.supervisor.activate()

    def command(self, command: Iterable[float]) -> None:
        """Publish the policy's command, if it reads one. All but a goal lasts for `cmd_vel_timeout`."""
        tables = self.supervisor.switcher.active.tables
        values = dict(zip(tables.command.names, command, strict=True))
        if GOAL_TOPIC in self._inputs:
            self._receive(GOAL_TOPIC, encode_pose(self.now, list(values.values())))
        if CMD_VEL_TOPIC in self._inputs:
            vx, vy, yaw_rate = (values.get(name, 0.0) for name in VELOCITY_NAMES)
            self._receive(CMD_VEL_TOPIC, encode_twist(vx, vy, yaw_rate))
        for name, value in values.items():
            if (topic := VALUE_TOPIC.format(name=name)) in self._inputs:
                self._receive(topic, encode_float(value))

    def sample(self, seconds: float) -> None:
        """Let time pass, publish the sensors, and let the supervisor step if that is due."""
        robot, (joints, imu, odometry) = self.robot, self._encoders
        robot.advance(seconds)
        self.now = now = self.now + round(seconds * NANOSECONDS)
        if robot.robot.base is not None:
            body = robot.read_body()
            self._receive(IMU_TOPIC, imu(now, body.orientation, body.angular_velocity, body.linear_acceleration))
            if self._has_odometry:
                # An estimator's position drifts, so there is none here for a reader to lean on.
                motion = odometry(now, 0.0, body.orientation, body.linear_velocity, body.angular_velocity)
                self._receive(ODOMETRY_TOPIC, motion)
            if self._scan:
                self._receive(self._scan.topic, encode_float32_array(robot.read_heights(self._scan.points)))
        self._receive(JOINT_STATES_TOPIC, joints(now, *robot.read_joints()))
        if self.supervisor.is_due:
            self.supervisor.step()

    def _receive(self, topic: str, data: bytes) -> None:
        self._on_message(topic, self.now, data)
        if topic in self._inputs:
            self.supervisor.receive(self._inputs[topic], data)

    def _send(self, topic: str, data: bytes) -> None:
        self._on_message(topic, self.now, data)
        if topic in self._motors.topics:
            self._motors.receive(topic, data)


def _scan_deserialiser(message_type: str) -> Callable[[bytes], Any]:
    """The height scan is the only signal of a term that has a source here."""
    decode = Float32ArrayDecoder()
    return lambda data: SimpleNamespace(data=decode(data))
