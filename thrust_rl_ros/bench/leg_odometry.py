"""The error of the velocity from the legs, on a robot that walks in MuJoCo behind noisy sensors."""

from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.sim.closed_loop import ClosedLoop
from thrust_rl_ros.sim.model import IMU_SENSORS
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import describe
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.conditions import Conditions, robot_under
from thrust_rl_ros.workflows.check.record import allowing
from thrust_rl_ros.workflows.check.subject import load_subject
from thrust_rl_ros.workflows.check.sweeps import TYPICAL_NOISE

_COMMANDS = ((0.0, 0.0, 0.0), (0.5, 0.0, 0.0), (1.0, 0.0, 0.0), (-0.5, 0.0, 0.0), (0.0, 0.3, 0.5))
_SENSOR_PERIOD = 0.004
_ACCELEROMETER_NOISE, _ACCELEROMETER_BIAS = 0.2, 0.05


def bench_leg_odometry(policy: Path, robot: Path, seconds: float, seed: int) -> dict[str, Any]:
    """Return the RMS error (m/s) under each command. The policy itself gets the true velocity, if it reads one."""
    subject, random, runs = allowing(load_subject(policy, robot), _COMMANDS), np.random.default_rng(seed), []
    if not subject.record.robot.feet:
        raise InputError(f"{robot}: it does not stand on legs of hinges that the policy knows. Give a legged robot.")
    period, samples = subject.spec.control_dt, max(round(subject.spec.control_dt / _SENSOR_PERIOD), 1)
    for command in _COMMANDS:
        simulated = robot_under(Conditions(noise=TYPICAL_NOISE, seed=int(random.integers(2**31))), subject)
        loop = ClosedLoop(subject.policy, simulated, validate(PolicyParameters, {"start_mode": "run"}))
        legs, truth = (
            LegOdometry(subject.record.robot, simulated.robot.joint_names),
            simulated.data.sensor([*IMU_SENSORS][-1]),
        )
        bias, velocities = random.choice((-_ACCELEROMETER_BIAS, _ACCELEROMETER_BIAS), 3), []
        while simulated.time < seconds:
            loop.command(command)
            accelerations = random.normal(bias, _ACCELEROMETER_NOISE, (samples, 3))
            for acceleration in accelerations:
                loop.sample(period / samples)
                acceleration += (body := simulated.read_body()).linear_acceleration
            readings, imu = (
                np.array(simulated.read_joints()[:2]),
                (body.orientation.tolist(), body.angular_velocity.tolist()),
            )
            velocities.append((legs.update(period, readings, *imu, accelerations.mean(axis=0)), truth.data.copy()))
            if loop.supervisor.fault:
                raise InputError(f"the robot was stopped at the command {command}: {describe(loop.supervisor.fault)}.")
        estimated, true = np.swapaxes(velocities, 0, 1)
        squares, speed = np.square(estimated - true).mean(axis=0), np.median(np.hypot(*true[:, :2].T))
        runs.append(
            {"command": command, "speed": speed, "planar": squares[:2].sum() ** 0.5, "vertical": squares[2] ** 0.5}
        )
    return {"seed": seed, "seconds": seconds, "runs": runs}
