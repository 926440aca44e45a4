"""The parameters of the simulator, Unitree and trainer nodes, and how any node reads its own."""

from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from thrust_rl_ros.ros.executor import parameter_overrides
from thrust_rl_ros.ros.parameter_file import files_on_command_line, locating_parameter_errors
from thrust_rl_ros.ros.stray_parameters import refuse_strays
from thrust_rl_ros.supervisor.parameters import (
    Names,
    controller_field,
    driver_field,
    forward_controllers,
    pd_joints_field,
    realtime_priority_field,
)
from thrust_rl_ros.utils.errors import refuse_misspelt
from thrust_rl_ros.utils.validation import Settings, Strict, validate

ParametersT = TypeVar("ParametersT", bound=Strict)
_WORDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def _noise(what: str) -> Any:
    return Field(0.0, ge=0, le=10, description=f"Standard deviation of the noise on {what}.")


def _robot_domain() -> Any:
    return Field(-1, ge=-1, le=230, description="The DDS domain of a Unitree robot; by default 0, and 1 on lo.")


class SimParameters(Settings):
    """Parameters of the simulator node. They are read at start-up."""

    robot: str = Field("", description="The MJCF, URDF or xacro file.")
    policy: str = Field("", description="A policy file or a set, for its default pose and its gains.")
    keyframe: str = Field("", description="The keyframe to start in; by default home, start or the first.")
    sensor_rate: float = Field(500.0, ge=1, le=500, description="How often the sensors are published (Hz).")
    publish_clock: bool = Field(False, description="Publish /clock, and stamp with simulated time.")
    real_time_factor: float = Field(1.0, ge=0.01, le=1, description="Slow motion; needs publish_clock.")
    duration: float = Field(0.0, ge=0, description="Exit this long after the first command (s); 0 for never.")
    viewer: bool = Field(False, description="Open MuJoCo's viewer.")
    delay: float = Field(0.0, ge=0, le=1, description="How long a command takes to reach the motors (s).")
    command_timeout: float = Field(
        0.25, ge=0, description="Without a command for this long, the driver only damps (s); 0 for never."
    )
    ignore_gains: bool = Field(False, description="Act as a driver that has gains of its own.")
    driver_kp: float = Field(
        -1.0, ge=-1, description="The kp of such a driver, and of a position controller; -1 for the policy's, or 50."
    )
    driver_kd: float = Field(
        -1.0, ge=-1, description="Their kd, and that of a velocity controller; -1 for the policy's, or 1."
    )
    driver: str = driver_field()
    robot_domain: int = _robot_domain()
    position_joints: Names = controller_field("position")
    velocity_joints: Names = controller_field("velocity")
    effort_joints: Names = controller_field("effort")
    pd_joints: Names = pd_joints_field()
    joint_position_noise: float = _noise("joint positions (rad)")
    joint_velocity_noise: float = _noise("joint velocities (rad/s)")
    orientation_noise: float = _noise("the orientation (rad)")
    angular_velocity_noise: float = _noise("the gyro (rad/s)")
    linear_velocity_noise: float = _noise("the odometry's velocity (m/s)")
    seed: int = Field(0, ge=0, description="Seed of the noise.")

    @property
    def controllers(self) -> dict[str, list[str]]:
        """The joints of each forward controller in use, by its interface."""
        return forward_controllers(self)

    @property
    def hold_gains(self) -> tuple[float, float]:
        """The simulator holds nothing itself."""
        return 0.0, 0.0


class UnitreeParameters(Settings):
    """Parameters of the Unitree driver node. They are read at start-up."""

    driver: str = Field("", description="The model: go2, go2w, b2, h1, h1_2 or g1.")
    interface: str = Field("", description="The network interface that a Unitree robot is plugged into.")
    robot_domain: int = _robot_domain()
    dry_run: bool = Field(False, description="Listen, and send nothing to the robot.")
    remote: bool = Field(True, description="Publish a Unitree robot's remote on joy. Unset it for another gamepad.")
    state_rate: float = Field(500.0, ge=50, le=2000, description="About the most states to publish in a second.")
    sensor_timeout: float = Field(0.1, gt=0, le=10, description="Without a state for this long, the link is lost (s).")
    command_timeout: float = Field(0.25, gt=0, le=10, description="Without a command for this long, it damps (s).")
    least_battery: int = Field(
        20, ge=0, le=100, description="The charge below which a Unitree robot does not start (%)."
    )
    realtime_priority: int = realtime_priority_field()


class TrainerParameters(Settings):
    """Parameters of the trainer node. They are read at start-up."""

    recipe: str = Field("", description="A YAML file, the name of a shipped recipe, or improve.")
    out: str = Field("", description="The run's folder; by default runs/NAME. For improve, the new policy.")
    robot: str = Field("", description="The robot's model: for walk, climb and improve, or in place of a recipe's.")
    quick: bool = Field(False, description="For improve: fit and search less, and do not fine-tune.")
    overrides: str = Field("", description="Changes to the recipe: key=value pairs, quoted as in a shell.")


def declare(node: Node, model: type[Strict]) -> None:
    """Declare a model's fields. Types are dynamic, because rclpy would refuse 50 where the default is 50.0."""
    for name, field in model.model_fields.items():
        descriptor = ParameterDescriptor(
            description=field.description, additional_constraints=allowed_values(field), dynamic_typing=True
        )
        node.declare_parameter(name, field.default, descriptor)


def read(node: Node, model: type[ParametersT]) -> ParametersT:
    """Return the node's parameters, checked."""
    kind = model.__name__.removesuffix("Parameters").lower()
    for path in files_on_command_line():
        refuse_strays(path, node.get_fully_qualified_name(), kind, model.model_fields)
    # rclpy ignores overrides of undeclared names, and a misspelt dry_run would move the robot.
    given = {name: parameter.value for name, parameter in parameter_overrides(node).items()}
    others = sorted(given.keys() - {"use_sim_time", *model.model_fields})
    values = {name: node.get_parameter(name).value for name in model.model_fields}
    with locating_parameter_errors(node.get_fully_qualified_name(), given | values):
        refuse_misspelt(others, model.model_fields, "parameter")
        settings = validate(model, values)
    for name in others:
        if not node.has_parameter(name):
            node.get_logger().warning(f"parameter '{name}' is not one of this node's, and is ignored")
    return settings


def read_once(node: Node, model: type[ParametersT]) -> ParametersT:
    """Declare and read the parameters of a node that takes them at start-up, and refuse later changes."""
    declare(node, model)
    settings = read(node, model)
    node.add_on_set_parameters_callback(lambda _: SetParametersResult(reason="Restart the node with the new value."))
    return settings


def allowed_values(field: FieldInfo) -> str:
    """Return what a field takes, or nothing where that is neither a choice nor a number's bounds."""
    if field.annotation is bool:
        return "true or false"
    if get_origin(field.annotation) is Literal:
        *others, last = get_args(field.annotation)
        return f"{', '.join(others)} or {last}"
    bounds = {
        kind: f"{bound:,}" if isinstance(bound, int) else f"{bound:g}"
        for each in field.metadata
        for kind in _WORDS
        if (bound := getattr(each, kind, None)) is not None
    }
    if bounds.keys() == {"ge", "le"}:
        return f"{bounds['ge']} to {bounds['le']}"
    return ", ".join(f"{words} {bounds[kind]}" for kind, words in _WORDS.items() if kind in bounds)
