"""The supervisor on a simulated robot, without ROS and faster than real time. They talk in serialised messages."""

import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder
from thrust_rl_ros.sim.emulated_driver import connect_driver
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import Clocks, Supervisor


class ClosedLoop:
    """`now` is the time of both, in nanoseconds. `overhear` gets each message: its topic, its time and its bytes."""

    def __init__(
        self,
        policy: LoadedPolicy,
        path: Path,
        robot: SimulatedRobot,
        parameters: PolicyParameters,
        *,
        now: int = NANOSECONDS,
        odometry: bool = True,
        overhear: Callable[[str, int, bytes], None] = lambda topic, time, data: None,
    ) -> None:
        self.robot, self.now = robot, now
        self._has_odometry, self._overhear = odometry, overhear
        self._encoders = JointStateEncoder(robot.robot.joint_names), ImuEncoder("imu"), OdometryEncoder("odom", "imu")
        self._driver = {topic: apply for topic, _, apply in connect_driver(robot, {}, False, (0.0, 0.0))}
        clocks = Clocks(lambda: self.now / NANOSECONDS, lambda: self.now)
        self.supervisor = Supervisor(policy, path, parameters, clocks, self._send)
        self._inputs = {source.topic: source for source in self.supervisor.inputs}
        self.supervisor.activate()

    def command(self, velocities: Iterable[float]) -> None:
        """Publish vx, vy and yaw rate, if the policy reads them. They last for `cmd_vel_timeout`."""
        if "cmd_vel" in self._inputs:
            vx, vy, yaw_rate = velocities
            self._receive("cmd_vel", b"\0\1\0\0" + struct.pack("<6d", vx, vy, 0, 0, 0, yaw_rate))

    def sample(self, seconds: float) -> None:
        """Let time pass, publish the sensors, and let the supervisor step if that is due."""
        robot, (joints, imu, odometry) = self.robot, self._encoders
        robot.advance(seconds)
        self.now = now = self.now + round(seconds * NANOSECONDS)
        if robot.robot.base is not None:
            body = robot.read_body()
            self._receive("imu/data", imu(now, body.orientation, body.angular_velocity, body.linear_acceleration))
            if self._has_odometry:
                # An estimator's position drifts, so there is none here for a reader to lean on.
                self._receive("odom", odometry(now, 0.0, body.orientation, body.linear_velocity, body.angular_velocity))
        self._receive("joint_states", joints(now, *robot.read_joints()))
        if self.supervisor.is_due:
            self.supervisor.step()

    def _receive(self, topic: str, data: bytes) -> None:
        self._overhear(topic, self.now, data)
        if topic in self._inputs:
            self.supervisor.receive(self._inputs[topic], data)

    def _send(self, topic: str, data: bytes) -> None:
        self._overhear(topic, self.now, data)
        if topic in self._driver:
            self._driver[topic](data)
