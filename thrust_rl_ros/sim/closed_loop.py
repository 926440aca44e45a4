"""The supervisor on a simulated robot, without ROS and faster than real time. They talk in serialised messages."""

import struct
from collections.abc import Callable, Iterable

from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder
from thrust_rl_ros.messages.topics import CMD_VEL_TOPIC, IMU_TOPIC, JOINT_STATES_TOPIC, ODOMETRY_TOPIC
from thrust_rl_ros.sim.emulated_driver import EmulatedDriver
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import MAIN_POLICY, Clocks, Supervisor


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
        self.supervisor = Supervisor({MAIN_POLICY: policy}, driver, parameters, clocks, self._send)
        self._inputs = {source.topic: source for source in self.supervisor.inputs}
        self.supervisor.activate()

    def command(self, velocities: Iterable[float]) -> None:
        """Publish vx, vy and yaw rate, if the policy reads them. They last for `cmd_vel_timeout`."""
        if CMD_VEL_TOPIC in self._inputs:
            vx, vy, yaw_rate = velocities
            self._receive(CMD_VEL_TOPIC, b"\0\1\0\0" + struct.pack("<6d", vx, vy, 0, 0, 0, yaw_rate))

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
