"""The policy node's parameters, each with its meaning and range."""

import math
import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from thrust_rl_ros.messages.topics import INTERFACES
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.validation import Settings, Strict, require_unique
from thrust_rl_ros.utils.yaml_io import parse_yaml

GUARDS = (
    "limits",
    "evidence",
    "rival",
    "clamping",
    "stale",
    "lag",
    "frozen",
    "values",
    "quaternion",
    "imu",
    "tilt",
    "fall",
    "position",
    "velocity",
    "action",
    "inference",
    "overrun",
    "time",
    "torque",
    "target_rate",
)
BUTTONS = ("stand", "run", "lie", "stop", "clear", "deadman")


def _as_names(value: Any) -> Any:
    """A launch argument is text, and rclpy takes an empty list for bytes. So "a, b" and "" are lists too."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return parse_yaml(value.encode())
    return [name.strip() for name in value.split(",") if name.strip()]


Names = Annotated[list[str], BeforeValidator(_as_names)]


def _as_cpus(value: Any) -> Any:
    """Take CPUs as taskset lists them, as in "2,4-6", or as a number or a list."""
    cpus: list[int] = []
    for part in value if isinstance(value, (list, array)) else _as_names(str(value)):
        ends = re.fullmatch(r"([0-9]{1,4})(?: *- *([0-9]{1,4}))?", str(part))
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise InputError(f"'{part!s:.40}' names no CPU. Give numbers or ranges, such as 3 or 2,4-6.")
        cpus += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return cpus


def _names_field(description: str) -> Any:
    return Field("", validate_default=True, description=description)


def _angle(axis: str) -> Any:
    return Field(0.0, ge=-math.tau, le=math.tau, description=f"The IMU's {axis} in the body frame, as in URDF (rad).")


def _seconds(default: float, description: str) -> Any:
    return Field(default, gt=0, le=10, description=f"{description} (s).")


def _button(default: int, job: str) -> Any:
    return Field(default, ge=-1, le=255, description=f"The button {job}; -1 for none.")


def _axis(default: int, what: str) -> Any:
    return Field(default, ge=-1, le=255, description=f"The stick's axis that gives the {what}; -1 for none.")


def driver_field() -> Any:
    """Return the parameter that names the robot's interface."""
    return Field(
        "",
        description="The robot's interface: a Unitree model such as go2. By default the lists of joints decide.",
    )


def controller_field(interface: str) -> Any:
    """Return the parameter that lists a controller's joints."""
    return _names_field(f"The joints of a forward {interface} controller, in its order.")


def pd_joints_field() -> Any:
    """Return the parameter that lists the joints of hardware with interfaces for gains."""
    return _names_field("The joints of five forward controllers, for position, velocity, effort, kp and kd.")


def realtime_priority_field() -> Any:
    """Return the parameter that each node in the control loop has."""
    return Field(-1, ge=-1, le=99, description="The SCHED_FIFO priority of the loop; 0 for none, -1 for 40 if allowed.")


class PolicyParameters(Settings):
    """Parameters of the policy node. They are read when it is configured."""

    policy: str = Field("", description="The policy file, or a set of them in YAML. Setting it later swaps the policy.")
    device: Literal["auto", "cuda", "cpu"] = Field("auto", description="Where the network runs.")
    dry_run: bool = Field(False, description="Run the policy unasked, record everything, and command nothing.")
    autostart: bool = Field(True, description="Configure and activate at start-up, without a lifecycle manager.")
    start_mode: Literal["passive", "stand", "run"] = Field(
        "passive", description="The mode to enter unasked after activation."
    )
    sensor_timeout: float = _seconds(0.1, "How long a sensor message stays fresh")
    frozen_timeout: float = _seconds(0.2, "How long a sensor that should change may stay the same")
    clock_timeout: float = _seconds(0.5, "With use_sim_time: how long /clock may stand still")
    watchdog_timeout: float = Field(
        0.08, ge=0, le=10, description="How long the node may hang before the watchdog stops the robot (s); 0 for none."
    )
    cmd_vel_timeout: float = Field(0.5, ge=0, description="After this long the command is at rest (s); 0 for never.")
    cmd_vel_stamped: bool = Field(False, description="Take TwistStamped on cmd_vel, in place of Twist.")
    goal_frame: str = Field("base_link", description="The name of the robot's base, in whose frame a goal must be.")
    emergency_stop_timeout: float = Field(
        0.0, ge=0, le=10, description="How long emergency_stop may be silent (s); 0 if it need not be heard."
    )
    odometry: Literal["auto", "topic", "legs"] = Field(
        "auto", description="The source of the base's velocity; auto takes the legs if nothing comes on odom."
    )
    imu_roll: float = _angle("roll")
    imu_pitch: float = _angle("pitch")
    imu_yaw: float = _angle("yaw")
    position_margin: float = Field(
        0.1, ge=-1, le=1, description="How far a joint may pass its position limit (rad or m)."
    )
    guards_off: Names = _names_field("Names of the guards to switch off.")
    blend_seconds: float = _seconds(0.1, "How long the blend into the policy, and any change of gains, takes")
    pose_seconds: float = _seconds(1.5, "How long the move to a pose takes")
    settle_seconds: float = Field(
        1.0, ge=0, le=10, description="How long the policy runs at zero command before stand or lie takes over (s)."
    )
    swap_seconds: float = _seconds(0.3, "How long the blend from one policy to the next takes")
    driver: str = driver_field()
    position_joints: Names = controller_field("position")
    velocity_joints: Names = controller_field("velocity")
    effort_joints: Names = controller_field("effort")
    pd_joints: Names = pd_joints_field()
    hold_kp: float = Field(0.0, ge=0, description="The kp of those effort_joints or pd_joints that the policy lacks.")
    hold_kd: float = Field(0.0, ge=0, description="Their kd.")
    controller_manager: str = Field(
        "controller_manager", description="The node of ros2_control, to ask whether it clamps."
    )
    gamepad: bool = Field(False, description="Take requests from the buttons on joy, and the command from its sticks.")
    gamepad_timeout: float = _seconds(0.5, "After this long without joy, the dead-man switch counts as released")
    button_stand: int = _button(3, "that asks for stand")
    button_run: int = _button(0, "that asks for run")
    button_lie: int = _button(2, "that asks for lie")
    button_stop: int = _button(1, "of the emergency stop")
    button_clear: int = _button(4, "that clears a fault")
    button_deadman: int = _button(9, "that must be held")
    deadman_action: Literal["stop", "halt"] = Field(
        "stop", description="What releasing it does: stop is an emergency stop, and halt zeroes the command."
    )
    axis_forward: int = _axis(1, "forward speed")
    axis_left: int = _axis(0, "sideways speed")
    axis_turn: int = _axis(2, "yaw rate")
    axis_height: int = _axis(3, "height")
    dead_zone: float = Field(0.1, ge=0, le=0.9, description="The share of a stick's travel that asks for nothing.")
    acceleration: float = Field(
        1.5, gt=0, le=100, description="How fast the sticks change a speed (m/s^2). A yaw rate changes twice as fast."
    )
    fault_folder: str = Field("", description="Where a fault is kept until it is cleared; by default $ROS_HOME/faults.")
    black_box: str = Field("", description="The folder for black boxes; by default $ROS_HOME/black_box.")
    record: str = Field("", description="A bag for the whole run: a new folder, or a new .mcap file.")
    exploration_std: float = Field(0.0, ge=0, le=10, description="Standard deviation of noise on the raw action.")
    exploration_epsilon: float = Field(0.0, ge=0, le=1, description="With an action table: the share of random rows.")
    realtime_priority: int = realtime_priority_field()
    cpus: Annotated[list[int], BeforeValidator(_as_cpus)] = _names_field(
        "The CPUs to run on, as in 2,4-6; empty for any."
    )
    lock_memory: bool = Field(False, description="Keep the node's memory from being paged out.")

    @property
    def controllers(self) -> dict[str, list[str]]:
        """The joints of each forward controller in use, by its interface."""
        return forward_controllers(self)

    @property
    def hold_gains(self) -> tuple[float, float]:
        """The kp and the kd of a controller's joints that no policy has."""
        return self.hold_kp, self.hold_kd

    @property
    def buttons(self) -> dict[str, int]:
        """The buttons in use, by their job."""
        return {job: button for job in BUTTONS if (button := getattr(self, f"button_{job}")) >= 0}

    @property
    def axes(self) -> dict[str, int]:
        """The sticks' axes in use, by the value of the command that each gives."""
        axes = {"vx": self.axis_forward, "vy": self.axis_left, "yaw_rate": self.axis_turn, "height": self.axis_height}
        return {name: axis for name, axis in axes.items() if axis >= 0}

    @field_validator("guards_off")
    @classmethod
    def _known_guards(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in GUARDS:
                raise InputError(f"unknown guard '{name}'. {did_you_mean(name, GUARDS)}")
        return names

    @model_validator(mode="after")
    def _check(self) -> "PolicyParameters":
        forward_controllers(self)
        _refuse_shared(
            {f"button_{job}": [button] for job, button in self.buttons.items()}, "the gamepad's buttons", self
        )
        return self


def forward_controllers(parameters: Strict) -> dict[str, list[str]]:
    """Return the joints of each forward controller that a node's parameters name, by its interface."""
    controllers = {name: joints for name in (*INTERFACES, "pd") if (joints := getattr(parameters, f"{name}_joints"))}
    _refuse_shared(
        {f"{name}_joints": joints for name, joints in controllers.items()}, "the controllers' joints", parameters
    )
    return controllers


def _refuse_shared(values_by_name: Mapping[str, Sequence[object]], what: str, parameters: Strict) -> None:
    """Blame a parameter that is not at its default, since only that can be found in a file."""
    fields = type(parameters).model_fields
    names = sorted(values_by_name, key=lambda name: getattr(parameters, name) != fields[name].default)
    owners = [name for name in names for _ in values_by_name[name]]
    require_unique((value for name in names for value in values_by_name[name]), what, owners)
