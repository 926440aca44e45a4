"""`thrust-rl doctor`."""

import argparse
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, joint_names, printable
from thrust_rl_ros.messages.topics import IMU_TOPIC, JOINT_STATES_TOPIC
from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.workflows.doctor.run import Diagnosis

_ONLY_LOOKED = "The sensors are heard. Before the robot moves, test their order and signs by running without --look."


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = "test a live robot's sensors against a policy, while you move it by hand; nothing is commanded"
    add = add_subcommand(
        subcommands, "doctor", summary, "doctor policy.onnx --driver go2 --interface eth0", _run
    ).add_argument
    add("policy", type=expand_path, help="a policy file")
    add(
        "--robot",
        type=expand_path,
        metavar="XML",
        help="its MJCF or URDF model, for the signs of joints outside the legs",
    )
    add("--driver", default="", metavar="MODEL", help="a Unitree model, such as go2, whose driver is to be started")
    add("--interface", default="", metavar="NAME", help="the network interface that it is plugged into")
    add("--joint-states-topic", default=JOINT_STATES_TOPIC, metavar="TOPIC", help=f"default: {JOINT_STATES_TOPIC}")
    add("--imu-topic", default=IMU_TOPIC, metavar="TOPIC", help=f"default: {IMU_TOPIC}")
    for axis in ("roll", "pitch", "yaw"):
        add(
            f"--imu-{axis}",
            type=_angle,
            default=0.0,
            metavar="RAD",
            help=f"the imu_{axis} that you have set; default: 0",
        )
    add("--joints", type=joint_names, metavar="A,B,...", help="move only these joints; default: all")
    add("--look", action="store_true", help="show the readings, and ask for no motion")


def _angle(text: str) -> float:
    if not abs(angle := float(text)) <= math.tau:
        raise argparse.ArgumentTypeError(f"give an angle in radians, not {text}")
    return angle


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.inference.loading import load_policy
        from thrust_rl_ros.ros.doctor import listening
        from thrust_rl_ros.workflows.doctor.run import Doctor

    if arguments.interface and not arguments.driver:
        raise InputError("--interface is that of a Unitree robot. Add its model, such as --driver go2.")
    policy = load_policy(arguments.policy, "cpu")
    if not (names := policy.runner.spec.joint_names):
        raise InputError(f"{arguments.policy}: this policy has no joints. Give a robot's policy.")
    policy.runner.spec.joint_indices(arguments.joints or [])
    topics = {"joint_states": arguments.joint_states_topic, "imu": arguments.imu_topic}
    with listening(names, topics, arguments.driver, arguments.interface) as (readings, advice):
        doctor = Doctor(policy, arguments.robot, readings, lambda text: print(printable(text), file=sys.stderr))
        doctor.look(advice)
        found = doctor.diagnosis
        if not arguments.look and found.joints:
            Outcome(
                None, [*_readings(found), *found.findings, "With the motors limp, make each motion. Ctrl-C ends it."]
            ).show()
            try:
                doctor.examine(arguments.joints, (arguments.imu_roll, arguments.imu_pitch, arguments.imu_yaw))
            except KeyboardInterrupt:  # What was found so far is worth telling.
                found.findings.append("The motions were not finished. Run it again, with --joints for the rest.")
    text = [*(_readings(found) if arguments.look else [""]), *(f"- {finding}" for finding in found.findings)]
    text += [f"Not tested: {listed(found.untested, 12)}."] * bool(found.untested)
    if not found.findings:
        text.append(_ONLY_LOOKED if arguments.look else "Nothing wrong was found.")
    return Outcome(asdict(found), text, not found.findings)


def _readings(found: "Diagnosis") -> list[str | Table]:
    rows = [
        (name, *(None if value is None else round(value, 3) for value in values))
        for name, values in found.joints.items()
    ]
    text: list[str | Table] = [Table(("joint", "position", "velocity", "effort"), rows)] if rows else []
    text += [f"{sensor}: {rate:.0f} Hz." for sensor, rate in found.rates_hz.items()]
    if found.attitude:
        roll, pitch, yaw = (round(math.degrees(angle)) for angle in found.attitude)
        text.append(f"The IMU's roll is {roll}, its pitch {pitch} and its yaw {yaw} degrees.")
    return text
