"""The `task` section of a recipe. docs/reference-train.md explains each key."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from thrust_rl_ros.contract.spec import Name, as_list, ordered
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import Section


def _as_pair(value: Any) -> Any:
    pair = value if isinstance(value, (list, tuple)) else (value, value)
    if len(pair) != 2:
        raise ValueError("give [low, high], or one number.")
    return pair


_Positive = Annotated[float, Field(gt=0, le=1e6)]
_Delay = Annotated[float, Field(ge=0, le=1)]
_Amount = Annotated[float, Field(ge=0, le=100)]
_Share = Annotated[float, Field(ge=0, le=1)]
_PAIR = BeforeValidator(_as_pair)
_ORDERED = AfterValidator(ordered)
Span = Annotated[tuple[float, float], _PAIR, _ORDERED]
PositiveSpan = Annotated[tuple[_Positive, _Positive], _PAIR, _ORDERED]


class Goal(Section):
    """The site or body that is to reach goals, and the box in the frame of the base that they are drawn from."""

    site: Name
    x: Span
    y: Span
    z: Span


class Commands(Section):
    """The velocities, or the goals, that are asked for."""

    forward: Span = (0.0, 0.0)
    sideways: Span = (0.0, 0.0)
    turn: Span = (0.0, 0.0)
    goal: Goal | None = None
    seconds: PositiveSpan = (3.0, 8.0)
    standing_share: _Share = 0.1
    zero_share: _Share = 0.25

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The ranges in the order of a command."""
        return [self.goal.x, self.goal.y, self.goal.z] if self.goal else [self.forward, self.sideways, self.turn]

    @model_validator(mode="after")
    def _check(self) -> "Commands":
        if self.goal and any((*self.forward, *self.sideways, *self.turn)):
            raise InputError("a task has goals or velocities, and not both. Remove one.", "goal")
        return self


class TerrainSpec(Section):
    """Ground in `levels` of difficulty. The sizes are those of the hardest."""

    kinds: Annotated[list[Literal["stairs", "slope", "rough"]], BeforeValidator(as_list)] = Field(
        default=["stairs", "slope", "rough"], min_length=1, max_length=16
    )
    step_height: float = Field(default=0.15, gt=0, le=1)
    slope: float = Field(default=0.4, gt=0, le=1)
    roughness: float = Field(default=0.08, gt=0, le=1)
    levels: int = Field(default=8, ge=1, le=20)
    curriculum: bool = True


class Gait(Section):
    """When each foot should be in the air. The period is that of the policy's gait_phase term."""

    offsets: list[_Share] = Field(min_length=1)
    swing_share: float = Field(default=0.5, gt=0, lt=1)


class Start(Section):
    """How far from the keyframe an episode may start."""

    joint_position: _Amount = 0.0
    joint_velocity: _Amount = 0.0


class SensorNoise(Section):
    """Standard deviations of white noise on the fields of RobotState, and on the height scan."""

    joint_position: _Amount = 0.0
    joint_velocity: _Amount = 0.0
    orientation: _Amount = 0.0
    angular_velocity: _Amount = 0.0
    linear_acceleration: _Amount = 0.0
    linear_velocity: _Amount = 0.0
    height_scan: _Amount = 0.0


class Randomisation(Section):
    """How robots differ from the model and from each other. The defaults change nothing."""

    mass: PositiveSpan = (1.0, 1.0)
    payload: Span = (0.0, 0.0)
    centre_of_mass: _Amount = 0.0
    friction: PositiveSpan = (1.0, 1.0)
    motor_strength: PositiveSpan = (1.0, 1.0)
    kp: PositiveSpan = (1.0, 1.0)
    kd: PositiveSpan = (1.0, 1.0)
    encoder_zero: _Amount = 0.0
    delay: Annotated[tuple[_Delay, _Delay], _PAIR, _ORDERED] = (0.0, 0.0)
    push: _Amount = 0.0
    push_seconds: PositiveSpan = (3.0, 8.0)
    noise: SensorNoise = SensorNoise()


class TaskSpec(Section):
    """A robot, the contract of its policy, and that policy's rewards."""

    robot: str = Field(min_length=1, max_length=4096)
    keyframe: str = ""
    physics_dt: float = Field(default=0.005, ge=1e-4, le=1)
    self_collisions: bool = True
    terrain: TerrainSpec | None = None
    episode_seconds: float = Field(default=20.0, gt=0, le=3600)
    policy: dict[str, Any] = Field(default_factory=dict)
    commands: Commands = Commands()
    feet: list[Name] = Field(default_factory=list, max_length=64)
    gait: Gait | None = None
    rewards: dict[str, Any] = Field(min_length=1, max_length=128)
    floor_rewards: bool = False
    terminations: dict[str, Any] = Field(default_factory=dict, max_length=128)
    privileged: list[Name] = Field(default_factory=list, max_length=64)
    start: Start = Start()
    randomise: Randomisation = Randomisation()
