"""A Unitree robot behind our own driver node, which takes JointState."""

from thrust_rl_ros.contract.spec import Limits, PolicySpec, Pose
from thrust_rl_ros.drivers.base import DriverSettings
from thrust_rl_ros.drivers.joint_state import JointStateDriver
from thrust_rl_ros.messages.topics import DRIVER_REQUEST_TOPIC, IMU_TOPIC, STRING, TORSO_IMU_TOPIC
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.utils.errors import InputError


class UnitreeDriver(JointStateDriver):
    """It knows the robot's limits and poses, and must take the robot over before anything moves."""

    takes_over = True

    def __init__(self, settings: DriverSettings) -> None:
        super().__init__(settings)
        self.model = load_model(settings.driver)
        self.topics[DRIVER_REQUEST_TOPIC] = STRING
        self._reads_torso_imu: bool | None = None

    def robot_limits(self) -> Limits:
        motors = self.model.motors_of(self.joints.names)
        return Limits(position=[motor.range for motor in motors], torque=[motor.torque for motor in motors])

    def fitted(self, spec: PolicySpec) -> PolicySpec:
        motors, reads_torso_imu = self.model.motors_of(spec.joint_names), self.model.is_waist_undone_by(spec)
        if self._reads_torso_imu not in (None, reads_torso_imu):
            raise InputError("it expects the IMU on another body than the first policy. Start the node again with it.")
        self._reads_torso_imu = reads_torso_imu
        known: dict[str, object] = {"damping_kd": [motor.damping for motor in motors]}
        if self.model.can_lie:
            kp, kd = [motor.kp for motor in motors], [motor.kd for motor in motors]
            known["stand"] = Pose(position=spec.default_position.tolist(), kp=kp, kd=kd)
            known["lie"] = Pose(position=[motor.lie or 0.0 for motor in motors], kp=kp, kd=kd)
        return spec.model_copy(update={key: value for key, value in known.items() if getattr(spec, key) is None})

    def source_of(self, topic: str) -> str:
        return TORSO_IMU_TOPIC if topic == IMU_TOPIC and self._reads_torso_imu else topic
