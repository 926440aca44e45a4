"""One Unitree model, as its data file describes it."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from pydantic import Field

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.unitree.catalogue import model_files, model_name
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context
from thrust_rl_ros.utils.validation import Section, validate
from thrust_rl_ros.utils.yaml_io import read_yaml

Imu = tuple[Sequence[Any], Sequence[Any], Sequence[Any]]  # Orientation as x, y, z, w; gyro; accelerometer.


class Motor(Section):
    """A motor and its joint. `also` is another name in Unitree's own files. `kp` and `kd` hold the two poses."""

    joint: str
    also: str | None = None
    range: tuple[float | None, float | None] = (None, None)
    torque: float = Field(gt=0)
    kp: float = Field(ge=0)
    kd: float = Field(ge=0)
    damping: float = Field(gt=0)
    stand: float = 0.0
    lie: float | None = None
    mode: int | None = None


class Build(Section):
    """The joints that a robot lacks if it reports one of these numbers."""

    mode_machine: list[int]
    lacks: list[str]


class UnitreeModel(Section):
    """`motors` follow the messages' slots. `imu_beyond` is a joint about z between the base and the IMU."""

    name: str
    family: Literal["go", "hg"]
    mode: int
    imu_beyond: str | None = None
    builds: list[Build] = Field(default_factory=list)
    motors: list[Motor | None]

    @property
    def can_lie(self) -> bool:
        """Whether it has a pose in which it rests on the ground."""
        return all(motor.lie is not None for motor in self.motors if motor)

    def is_waist_undone_by(self, spec: PolicySpec) -> bool:
        """Return whether a policy takes the IMU where it is, in the torso, and works out the base's motion itself."""
        waists = [term.params.get("joint") for term in spec.observation if term.term.startswith("base_")]
        if others := set(waists) - {self.imu_beyond, None}:
            raise InputError(
                f"the policy expects the IMU beyond '{others.pop()}', where that of a {self.name} is not. "
                "Give it angular_velocity and projected_gravity in place of its base_ terms."
            )
        return self.imu_beyond is not None and self.imu_beyond in waists

    def lying_pose(self, joints: Sequence[str]) -> dict[str, float]:
        """Return that pose for those of these joints that it has, or nothing."""
        names = [name for name in joints if name in self.slots() and self.can_lie]
        return {name: motor.lie or 0.0 for name, motor in zip(names, self.motors_of(names), strict=True)}

    def slots(self, mode_machine: int = 0) -> dict[str, int]:
        """Return the slot of each joint of a build, under each of its names."""
        lacking = {name for build in self.builds if mode_machine in build.mode_machine for name in build.lacks}
        present = [(slot, motor) for slot, motor in enumerate(self.motors) if motor and motor.joint not in lacking]
        return {motor.joint: slot for slot, motor in present} | {
            motor.also: slot for slot, motor in present if motor.also
        }

    def motors_of(self, joints: Sequence[str]) -> list[Motor]:
        """Return the motor of each joint, or refuse a joint that the robot lacks."""
        motors = {name: motor for motor in self.motors if motor for name in (motor.joint, motor.also) if name}
        for joint in joints:
            if joint not in motors:
                raise InputError(
                    f"the {self.name} has no joint '{joint}'. {did_you_mean(joint, motors)} Check the parameter "
                    "driver, or give the policy Unitree's names with `thrust-rl import FILE --rename OLD=NEW`."
                )
        return [motors[joint] for joint in joints]


@cache
def load_model(driver: str) -> UnitreeModel:
    """Return the model that a driver's name stands for."""
    if not (name := model_name(driver)):
        raise InputError(f"'{driver}' is no Unitree model. {did_you_mean(driver, model_files())}", "driver")
    with error_context(model_files()[name]):
        return validate(UnitreeModel, {"name": name, **read_yaml(model_files()[name])})


def models_with(joints: Collection[str]) -> list[UnitreeModel]:
    """Return the models that have all of these joints."""
    return [model for model in map(load_model, model_files()) if model.slots().keys() >= set(joints)]


@np.errstate(invalid="ignore", over="ignore")  # A value that is not finite is for the guards to refuse.
def before_joint(imu: Imu, angle: Any, speed: Any) -> Imu:
    """Return what an IMU would read on the near side of a joint about z. Values are floats, or arrays of many.

    With the joint's angle and speed negated, this leads to the far side.
    """
    orientation, gyro, acceleration = imu
    turn = (0.0, 0.0, np.sin(angle / 2), np.cos(angle / 2))
    x, y, z = rotation.rotate(turn, gyro)
    return (
        rotation.multiply(orientation, rotation.inverse(turn)),
        (x, y, z - speed),
        rotation.rotate(turn, acceleration),
    )
