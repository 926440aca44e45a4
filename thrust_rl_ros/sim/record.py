"""A supervised, simulated robot under random commands, recorded as the policy node would."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from rosbags.typesys import Stores, get_typestore

from thrust_rl_ros.bags.write.writer import McapWriter, Topic, recorded_name
from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.messages import topics
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.closed_loop import ClosedLoop
from thrust_rl_ros.sim.flaws import FlawedRobot, Flaws
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.sim.stance import starting_state
from thrust_rl_ros.supervisor.diagnostics.report import SupervisorReport
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.files import atomic_stream
from thrust_rl_ros.utils.types import Array, OnProgress, unreported
from thrust_rl_ros.utils.validation import validate

_RECORDED = (
    *(topics.JOINT_STATES_TOPIC, topics.JOINT_COMMANDS_TOPIC, topics.JOINT_GAINS_TOPIC),
    *(topics.IMU_TOPIC, topics.ODOMETRY_TOPIC, topics.CMD_VEL_TOPIC),
    *(topics.ACTIVE_POLICY_TOPIC, topics.EVENTS_TOPIC),
    *(topics.STEP_TOPIC, topics.MODE_TOPIC, topics.DIAGNOSTICS_TOPIC, topics.ESTIMATE_TOPIC),
)
_TYPES = {topic: topics.TOPIC_TYPES[topic] for topic in _RECORDED}
_LATCHED = (topics.JOINT_GAINS_TOPIC, topics.MODE_TOPIC, topics.ACTIVE_POLICY_TOPIC)
_SENSOR_PERIOD = 0.005
_SAMPLES_PER_COMMAND = 10
_SECONDS_PER_COMMAND = (2.0, 6.0)
_ZERO_SHARE = 0.2
_SECONDS_BETWEEN_TRIES = 1.0

_Place = Callable[[SimulatedRobot, np.random.Generator], None]


def record_simulated_run(
    policy: Path,
    robot: Path,
    bag: Path,
    seconds: float,
    *,
    seed: int = 0,
    exploration: float = 0.0,
    noise: Noise | None = None,
    odometry: bool = True,
    longest_try: float = math.inf,
    place: _Place = lambda robot, random: None,
    has_failed: Callable[[SimulatedRobot], bool] = lambda robot: robot.fell,
    flaws: Flaws | None = None,
    on_progress: OnProgress = unreported,
) -> list[float]:
    """Write an .mcap file of `seconds` under random commands, and return how long each try lasted.

    After a fault or a failure there is a gap, and the robot starts anew, as `place` puts it. `exploration` is the
    noise's standard deviation or, for a policy with a table, epsilon.
    """
    store = get_typestore(Stores.ROS2_HUMBLE)
    definitions = {name: store.generate_msgdef(name, ros_version=2)[0] for name in set(_TYPES.values())}
    channels = [Topic(recorded_name(key), name, definitions[name], key in _LATCHED) for key, name in _TYPES.items()]
    with atomic_stream(bag) as stream:
        writer = McapWriter(stream, channels, {"kind": "simulated run"})
        run = _SimulatedRun(policy, robot, writer, seed, exploration, noise, odometry, flaws)
        tries: list[float] = []
        while (left := seconds - sum(tries)) > _SENSOR_PERIOD:
            report = partial(_report, on_progress, sum(tries), seconds)
            tries.append(run.try_once(min(left, longest_try), place, has_failed, report))
        writer.finish()
    return tries


def _report(on_progress: OnProgress, before: float, whole: float, seconds: float) -> None:
    on_progress((before + seconds) / whole, "random commands")


class _SimulatedRun:
    def __init__(
        self,
        policy: Path,
        robot: Path,
        writer: McapWriter,
        seed: int,
        exploration: float,
        noise: Noise | None,
        odometry: bool,
        flaws: Flaws | None,
    ) -> None:
        self._policy = load_policy(policy, "cpu")
        self._model = with_trained_armature(load_robot(robot), self._policy.runner.spec)
        self._make_robot: Callable[..., SimulatedRobot] = SimulatedRobot
        if flaws:
            self._model = flaws.physics(self._model).applied_to(self._model)
            self._make_robot = partial(FlawedRobot, flaws=flaws)
        self._writer, self._noise, self._has_odometry = writer, noise, odometry
        self._random = np.random.default_rng(seed)
        key = "exploration_epsilon" if self._policy.runner.spec.action.table else "exploration_std"
        self._parameters = validate(
            PolicyParameters, {"start_mode": "run", "guards_off": "limits, evidence", key: exploration}
        )
        self._indices = {key: index for index, key in enumerate(_TYPES)}
        self._time = 0

    def try_once(
        self,
        seconds: float,
        place: _Place,
        has_failed: Callable[[SimulatedRobot], bool],
        on_time: Callable[[float], None],
    ) -> float:
        start = starting_state(self._model, spec=self._policy.runner.spec)
        robot = self._make_robot(self._model, noise=self._noise, seed=int(self._random.integers(2**31)), start=start)
        place(robot, self._random)
        loop = ClosedLoop(
            self._policy,
            robot,
            self._parameters,
            now=self._time + round(_SECONDS_BETWEEN_TRIES * NANOSECONDS),
            odometry=self._has_odometry,
            on_message=self._record,
        )
        supervisor = loop.supervisor
        if exploration := supervisor.switcher.active.exploration:
            exploration.generator = self._random
        next_command, failed_at, sample = 0.0, math.inf, 0
        # The policy takes one more step after a failure, so that its records show it.
        while robot.time < min(seconds, failed_at + self._policy.runner.spec.control_dt) and not supervisor.fault:
            if robot.time >= next_command:
                on_time(robot.time)
                command, next_command = self._draw_command(), robot.time + self._random.uniform(*_SECONDS_PER_COMMAND)
            if sample % _SAMPLES_PER_COMMAND == 0:
                loop.command(command)
            loop.sample(_SENSOR_PERIOD)
            sample += 1
            if has_failed(robot):
                failed_at = min(failed_at, robot.time)
        self._time = loop.now
        report = SupervisorReport(supervisor).serialised(self._time, "simulation")
        self._record(topics.DIAGNOSTICS_TOPIC, self._time, report)
        supervisor.deactivate()
        return robot.time

    def _draw_command(self) -> Array:
        command = self._policy.runner.tables.command
        low, high = safe_command_limits(command, self._policy.simulation)
        if command.kind == "pose":
            return np.append(self._random.uniform(low[:3], high[:3]), command.rest[3:])
        drawn = self._random.uniform(low, high)
        return np.where(self._random.random(command.size) < _ZERO_SHARE, command.rest, drawn)

    def _record(self, topic: str, time: int, data: bytes) -> None:
        if topic in self._indices:  # The step records have any other command than a velocity.
            self._writer.add(self._indices[topic], time, data)
