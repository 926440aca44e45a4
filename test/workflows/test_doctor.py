"""`doctor` on a simulated robot that a hand moves as the printed words say, behind a driver with one fault."""

import math
import re

import mujoco
import numpy as np
import pytest

from support.policies import write_arm_policy
from support.rigs import ARM, QUADRUPED, WALK
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.workflows.check.sweeps import TYPICAL_NOISE
from thrust_rl_ros.workflows.doctor.readings import Readings
from thrust_rl_ros.workflows.doctor.run import Doctor

VIEWS = {"the front": 0, "the robot's left": 1, "above": 2}
BODY_MOTIONS = {"Tilt the robot's right side down": 0, "Tilt its nose down": 1, "Turn it to its left": 2}
LEG = ["front_left_hip", "front_left_thigh", "front_left_calf"]


class Hand:
    """Each motion takes 2 s. The robot is held 3 degrees off level, and not quite about the axes."""

    def __init__(self, policy, model, fault, rate):
        self.robot, self.fault, self.period = SimulatedRobot(load_robot(model), noise=TYPICAL_NOISE), fault, 1 / rate
        self.readings = Readings(policy.runner.spec.joint_names, self.wait)
        self.time, self.began, self.direction = 1.0, -math.inf, np.zeros(self.robot.model.nv)
        if self.robot.robot.base is not None:
            self.robot.data.qpos[3:7] = np.roll(rotation.from_roll_pitch_yaw(0.03, -0.04, 1.0), 1)
        self.rest = self.robot.data.qpos.copy()

    def ask(self, text):
        self.began, self.direction[:], data = self.time + 0.3, 0, self.robot.data
        if found := re.match(r"Turn (\w+) (\w+) as seen from ([^,]+),", text):
            axis = data.joint(found[1]).xaxis @ data.xmat[self.robot.robot.base or 0].reshape(3, 3)
            way = np.sign(axis[VIEWS[found[3]]]) * (1 if found[2] == "anticlockwise" else -1)
            self.direction[self.robot.model.joint(found[1]).dofadr[0]] = 0.5 * way
        elif found := re.match(r"Move (\w+) either way", text):
            self.direction[self.robot.model.joint(found[1]).dofadr[0]] = 0.5
        elif (axis := BODY_MOTIONS.get(text.partition(" by ")[0])) is not None:
            self.direction[3:6] = 0.4 * np.eye(3)[axis] + 0.03

    def wait(self, seconds):
        robot, data = self.robot, self.robot.data
        for _ in range(round(seconds / self.period)):
            self.time += self.period
            phase = math.pi * min(max(self.time - self.began, 0), 2)
            data.qpos[:], data.qvel[:] = self.rest, self.direction * math.pi / 2 * math.sin(phase)
            mujoco.mj_integratePos(robot.model, data.qpos, self.direction, (1 - math.cos(phase)) / 2)
            mujoco.mj_forward(robot.model, data)
            sent = dict(zip(("q", "dq"), robot.read_joints(), strict=False), names=list(robot.robot.joint_names))
            if robot.robot.base is not None:
                body = robot.read_body()
                sent |= {
                    "quaternion": body.orientation,
                    "gyro": body.angular_velocity,
                    "acceleration": body.linear_acceleration,
                }
            sent |= self.fault(sent) or {}
            self.readings.add_joints(JointStateEncoder(sent["names"])(0, sent["q"], sent["dq"], 0), self.time)
            if sent.get("gyro") is not None:
                self.readings.add_imu(
                    ImuEncoder("imu")(0, sent["quaternion"], sent["gyro"], sent["acceleration"]), self.time
                )


def diagnosis(fault=lambda sent: None, joints=LEG, policy=WALK, model=QUADRUPED, robot=None, rate=100, given=(0, 0, 0)):
    loaded = load_policy(policy, "cpu")
    hand = Hand(loaded, model, fault, rate)
    doctor = Doctor(loaded, robot, hand.readings, hand.ask)
    doctor.look(lambda sensor: "Start it.")
    doctor.examine(joints, given)
    return doctor.diagnosis


def mounted(*angles):
    turn = rotation.from_roll_pitch_yaw(*angles)
    return lambda sent: (
        {name: rotation.rotate(rotation.inverse(turn), sent[name]) for name in ("gyro", "acceleration")}
        | {"quaternion": rotation.multiply(sent["quaternion"], turn)}
    )


def only(joint, factor):
    return np.where(np.arange(12) == joint, factor, 1)


def test_a_sound_robot_has_no_findings_and_nothing_is_left_untested():
    found = diagnosis(joints=None)
    assert (found.findings, found.untested, found.parameters) == ([], [], {})
    assert found.rates_hz == pytest.approx({"joint_states": 100, "imu": 100})
    assert (found.joints["rear_left_calf"][0], found.attitude[2]) == pytest.approx((-1.6, 1.0), abs=0.04)


FAULTS = {
    "swapped legs": (
        lambda sent: {"names": [*sent["names"][3:6], *sent["names"][:3], *sent["names"][6:]]},
        [f"calls {name} reads as {name.replace('left', 'right')}.*--rename" for name in LEG],
    ),
    "a reversed joint": (
        lambda sent: {"q": sent["q"] * only(1, -1), "dq": sent["dq"] * only(1, -1)},
        ["front_left_thigh counts the wrong way"],
    ),
    "a reversed velocity": (lambda sent: {"dq": sent["dq"] * only(2, -1)}, ["front_left_calf has the wrong sign"]),
    "turns a minute": (
        lambda sent: {"dq": sent["dq"] * only(0, 60 / math.tau)},
        ["front_left_hip is in turns a minute"],
    ),
    "degrees": (lambda sent: {"q": np.degrees(sent["q"])}, ["positions are in degrees"]),
    "a wrong zero": (lambda sent: {"q": sent["q"] + only(11, 2.6) - 1}, ["rear_right_calf is outside its range"]),
    "a dead encoder": (lambda sent: {"q": sent["q"] * only(0, 0)}, ["No joint moved when front_left_hip"]),
    "another name": (lambda sent: {"names": [*sent["names"][:11], "RR"]}, ["no joint rear_right_calf, and has RR"]),
    "w, x, y, z": (lambda sent: {"quaternion": np.roll(sent["quaternion"], 1)}, ["in the order w, x, y, z"]),
    "no orientation": (lambda sent: {"quaternion": np.zeros(4)}, ["orientation is absent"]),
    "gyro in degrees": (lambda sent: {"gyro": np.degrees(sent["gyro"])}, ["gyro is in degrees"]),
    "gyro reversed": (lambda sent: {"gyro": sent["gyro"] * [1, -1, -1]}, ["wrong sign about the IMU's y and z"]),
    "gyro's axes swapped": (lambda sent: {"gyro": sent["gyro"][[1, 0, 2]]}, ["gyro's axes are not those"]),
    "accelerometer in g": (
        lambda sent: {"acceleration": sent["acceleration"] / 9.81},
        ["accelerometer reads 1 at rest"],
    ),
    "no IMU": (lambda sent: {"gyro": None}, ["No IMU is heard. Start it."]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_nothing_else(name):
    fault, expected = FAULTS[name]
    findings = diagnosis(fault).findings
    assert len(findings) == len(expected), findings
    assert all(map(re.search, expected, findings)), findings


@pytest.mark.parametrize(
    "angles", [(math.pi, 0, 0), (0, 0, math.pi / 2), (0, math.pi / 2, 0), (math.pi, 0, -math.pi / 2), (0, 0.5, 0.7)]
)
def test_the_parameters_undo_the_imus_mounting(angles):
    found = diagnosis(mounted(*angles), joints=[])
    told = rotation.from_roll_pitch_yaw(*(found.parameters.get(f"imu_{axis}", 0) for axis in ("roll", "pitch", "yaw")))
    error = 2 * math.acos(min(abs(np.dot(told, rotation.from_roll_pitch_yaw(*angles))), 1))
    assert error < (0.12 if angles[2] == 0.7 else 1e-3)
    assert [finding.partition(":=")[0][:-4].rpartition(" ")[0] for finding in found.findings] == [
        "The IMU is turned against the body. Start the policy node with"
    ]


def test_a_mounting_that_has_been_set_is_no_finding_unless_it_is_wrong():
    assert diagnosis(mounted(math.pi, 0, 0), joints=[], given=(3.14, 0, 0)).findings == []
    assert diagnosis(joints=[], given=(3.14, 0, 0)).parameters == {"imu_roll": 0}


def test_slow_sensors_are_named():
    assert (
        "joint_states topic comes at 25 Hz, and the policy runs at 50 Hz" in diagnosis(joints=[], rate=25).findings[0]
    )


def test_an_arms_signs_are_tested_only_with_its_model(tmp_path):
    arm = {"policy": write_arm_policy(tmp_path / "arm.onnx"), "model": ARM, "joints": None}

    def reversed_elbow(sent):
        return {name: sent[name] * [1, 1, -1] for name in ("q", "dq")}

    without = diagnosis(reversed_elbow, **arm)
    assert (without.findings, without.untested[-1]) == ([], "the sign of elbow")
    assert diagnosis(reversed_elbow, robot=ARM, **arm).findings[0].startswith("elbow counts the wrong way")
