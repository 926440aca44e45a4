"""From a policy and a live robot to findings, and the parameters to set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from thrust_rl_ros.contract.kinematics import matrices
from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.contract.signals import signals_from
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.utils.errors import error_context
from thrust_rl_ros.utils.rotation import from_roll_pitch_yaw
from thrust_rl_ros.workflows.doctor.imu import ImuCheck, roll_pitch_yaw
from thrust_rl_ros.workflows.doctor.joints import JointCheck
from thrust_rl_ros.workflows.doctor.readings import Readings

_SECONDS_TO_LOOK, _LOOKS = 2.0, 5
_SLOWEST_SHARE = 0.9
_SAME_MOUNTING = 0.2  # rad. A hand is no more exact.


@dataclass
class Diagnosis:
    """`joints` has each one's position, velocity and effort, and `attitude` the IMU's own roll, pitch and yaw.

    `untested` says what a diagnosis without findings does not vouch for.
    """

    rates_hz: dict[str, float] = field(default_factory=dict)
    joints: dict[str, list[float | None]] = field(default_factory=dict)
    attitude: list[float] | None = None
    findings: list[str] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)
    untested: list[str] = field(default_factory=list)


class Doctor:
    """Call `look`, and then `examine`. Both add to `diagnosis`, and tell the user what to do through `ask`."""

    def __init__(
        self, policy: LoadedPolicy, robot: Path | None, readings: Readings, ask: Callable[[str], None]
    ) -> None:
        self._spec, self._readings, tables = policy.runner.spec, readings, policy.runner.tables
        self._needs_imu = bool(self._spec.limits.tilt or tables.needed_by.keys() & set(signals_from("imu")))
        limits = JointLimits(self._spec, readings.names, simulation=policy.simulation)
        self._joints, self._imu = JointCheck(readings, limits, _axes(policy, robot), ask), ImuCheck(readings, ask)
        self.diagnosis = Diagnosis()

    def look(self, advice: Callable[[str], str]) -> None:
        """Judge the robot as it is. `advice` says where a sensor that is silent may be found."""
        readings, found = self._readings, self.diagnosis
        for _ in range(_LOOKS):  # DDS takes a while to find the publishers.
            readings.listen(_SECONDS_TO_LOOK)
            if readings.names_heard and (len(readings.imu().times) or not self._needs_imu):
                break
        readings.listen(_SECONDS_TO_LOOK)
        joints, imu = readings.joints(), readings.imu()
        if len(joints.times):
            newest = [
                [value if math.isfinite(value) else None for value in row] for row in joints.values[-1].T.tolist()
            ]
            found.joints, found.rates_hz["joint_states"] = dict(zip(readings.names, newest, strict=True)), joints.rate
        if readings.names_heard:
            found.findings += self._joints.at_rest(
                joints.values[-1, 0] if found.joints else np.full(len(readings.names), np.nan)
            )
        else:
            found.findings.append(f"No joint states come. {advice('joint_states')}")
        if len(imu.times):
            found.rates_hz["imu"] = imu.rate
            found.findings += self._imu.at_rest()
            found.attitude = (
                [*roll_pitch_yaw(matrices(self._imu.orientations()[-1:])[0])] if self._imu.is_usable else None
            )
        elif self._needs_imu:
            found.findings.append(f"No IMU is heard. {advice('imu')}")
        for sensor, rate in found.rates_hz.items():
            if rate < _SLOWEST_SHARE / self._spec.control_dt:
                needed = f"and the policy runs at {1 / self._spec.control_dt:g} Hz"
                found.findings.append(f"The {sensor} topic comes at {rate:.0f} Hz, {needed}. Raise the driver's rate.")
        found.untested = [*readings.names, *["the IMU's mounting"] * self._needs_imu]

    def examine(self, joints: Sequence[str] | None = None, given: Sequence[float] = (0.0, 0.0, 0.0)) -> None:
        """Have each of these joints moved, by default all, and then the body. `given` is the IMU's known mounting."""
        found = self.diagnosis
        for name in self._readings.names if joints is None else joints:
            if found.joints and name in self._readings.names_heard:
                found.findings += [finding for finding in self._joints.moved(name) if finding not in found.findings]
                found.untested.remove(name)
                found.untested += [f"the sign of {name}"] * (name not in self._joints.axes)
        if self._needs_imu and self._imu.is_usable:
            found.findings += self._imu.moved()
            if mounting := self._imu.mounting:
                found.untested.remove("the IMU's mounting")
                self._compare_mounting(mounting, given)

    def _compare_mounting(self, mounting: Sequence[float], given: Sequence[float]) -> None:
        found, cosine = self.diagnosis, np.dot(from_roll_pitch_yaw(*mounting), from_roll_pitch_yaw(*given))
        if abs(cosine) < math.cos(_SAME_MOUNTING / 2):
            angles = zip(("imu_roll", "imu_pitch", "imu_yaw"), mounting, given, strict=True)
            found.parameters = {name: angle for name, angle, before in angles if angle or before}
            arguments = " ".join(f"{name}:={angle:g}" for name, angle in found.parameters.items())
            found.findings.append(f"The IMU is turned against the body. Start the policy node with {arguments}")


def _axes(policy: LoadedPolicy, robot: Path | None) -> Mapping[str, Sequence[float]]:
    """Return each hinge's axis in the body frame: from the model, or else those of the legs from the policy's file."""
    if robot is None:
        return {hinge.joint: hinge.axis for foot in (policy.robot.feet if policy.robot else ()) for hinge in foot.chain}
    from thrust_rl_ros.sim.model import load_robot  # MuJoCo is needed only with a robot.
    from thrust_rl_ros.sim.robot_facts import hinge_axes

    model = load_robot(robot)
    with error_context(robot):
        model.require_joints(policy.runner.spec.joint_names)
    return hinge_axes(model, policy.runner.spec)
