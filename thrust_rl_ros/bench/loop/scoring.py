"""Policies on a stand-in, under the supervisor and behind noisy sensors. It shares no simulation with `improve`."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.sim.closed_loop import ClosedLoop
from thrust_rl_ros.sim.flaws import SENSOR_NOISE, FlawedRobot, Flaws
from thrust_rl_ros.sim.model import IMU_SENSORS, load_robot
from thrust_rl_ros.sim.stance import starting_state
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

_SEED = 1_000_003
_SENSOR_PERIOD, _SAMPLES, _SETTLING_SAMPLES, _SAMPLES_PER_COMMAND = 0.01, 300, 50, 10
_ZERO_SHARE = 0.2


def score(policies: Sequence[Path], robot: Path, flaws: Flaws, odometry: bool, holds: int) -> dict[str, Any]:
    """Return the scores "before" and, of a second policy, "after". They take turns at the same commands."""
    runs, random = [_StandInRun(policy, robot, flaws, odometry) for policy in policies], np.random.default_rng(_SEED)
    low, high = runs[0].limits
    commands = random.uniform(low, high, (holds, 3)) * (random.random((holds, 3)) > _ZERO_SHARE)
    misses = np.array([[run.hold(command) - command for run in runs] for command in commands]).swapaxes(0, 1)
    scores: dict[str, Any] = {}
    for name, own in zip(("before", "after"), misses, strict=False):
        upright = own[np.isfinite(own[:, 0])]
        errors = (np.hypot(*upright[:, :2].T).mean(), np.abs(upright[:, 2]).mean()) if len(upright) else (1.0, 1.0)
        scores[name] = {
            "planar_error": float(errors[0]),
            "yaw_error": float(errors[1]),
            "falls": holds - len(upright),
            "holds": holds,
        }
    if len(runs) > 1:
        scores["step_ratio"] = statistics.median(runs[1].step_seconds) / statistics.median(runs[0].step_seconds)
    return scores


class _StandInRun:
    def __init__(self, policy: Path, robot: Path, flaws: Flaws, odometry: bool) -> None:
        self._policy, given = load_policy(policy, "cpu"), load_robot(robot)
        self._model, self._flaws, self._odometry = flaws.physics(given).applied_to(given), flaws, odometry
        self.limits = safe_command_limits(self._policy.runner.tables.command, self._policy.simulation)
        self.step_seconds: list[float] = []
        self._start()

    def hold(self, command: Array) -> Array:
        """Return the true mean velocity. After a fall or a stop it is NaN, and the robot starts anew."""
        loop, total = self._loop, np.zeros(3)
        _, gyro, _, velocity = (loop.robot.data.sensor(name).data for name in IMU_SENSORS)
        for sample in range(_SAMPLES):
            if sample % _SAMPLES_PER_COMMAND == 0:
                loop.command(command)
            loop.sample(_SENSOR_PERIOD)
            if loop.robot.fell or loop.supervisor.fault:
                self._start()
                return total * np.nan
            if sample >= _SETTLING_SAMPLES:
                total += velocity[0], velocity[1], gyro[2]
        return total / (_SAMPLES - _SETTLING_SAMPLES)

    def _start(self) -> None:
        start = starting_state(self._model, spec=self._policy.runner.spec)
        robot = FlawedRobot(self._model, self._flaws, noise=SENSOR_NOISE, start=start)
        parameters = validate(PolicyParameters, {"start_mode": "run", "guards_off": "limits, evidence"})
        self._loop = ClosedLoop(self._policy, robot, parameters, odometry=self._odometry)
        step = self._loop.supervisor.step

        def timed() -> bool:
            began = time.perf_counter()
            has_stepped = step()
            self.step_seconds.append(time.perf_counter() - began)
            return has_stepped

        self._loop.supervisor.step = timed  # type: ignore[method-assign]
