"""A bag as a robot's recording: its sensors and commands by joint name, at any time of one clock."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.align.clock import ABSENT, Clock, Series
from thrust_rl_ros.bags.align.leg_velocity import estimate_velocity, means_between
from thrust_rl_ros.bags.align.selection import Fetched, JointSelection, Publishers, fetch, publishers_of
from thrust_rl_ros.bags.align.topics import ROLES, find_topic, topic_lack, what_it_has
from thrust_rl_ros.bags.align.unitree_topics import UnitreeTopics
from thrust_rl_ros.bags.read.contents import Messages
from thrust_rl_ros.bags.read.reader import read_bag
from thrust_rl_ros.bags.read.unitree import UNITREE_TYPES
from thrust_rl_ros.bags.settings import KEPT_IN_A_BAG, BagSettings
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.contract.signals import SIGNALS, signals_from
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.topics import DIAGNOSTIC_ARRAY, INTERFACES, PD_INTERFACES, SENSOR_TOPICS, STRING
from thrust_rl_ros.unitree.model import Imu, before_joint
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError, error_context, listed, one_line
from thrust_rl_ros.utils.types import Array, OnProgress, unreported
from thrust_rl_ros.utils.validation import validate

JOINT_FIELDS = {"joint_position": "position", "joint_velocity": "velocity", "joint_effort": "effort"}
BODY_SENSOR_TOPICS = {sensor: topic for sensor, topic in SENSOR_TOPICS.items() if sensor != "joint_states"}
NO_COMMANDS = (
    "there are no joint commands, such as /joint_commands or a forward controller's. "
    "Record them, or name them with joint_commands_topic or position_commands_topic."
)
_MOST_NAMES = 30
_SAMPLES_AT_ONCE = 250_000
_IMU_FIELDS = ("orientation", "angular_velocity", "linear_acceleration")
_SMALL_TYPES = (*ROLES["cmd_vel"].types, STRING, DIAGNOSTIC_ARRAY)


class Purpose(NamedTuple):
    """The policy for which a recording is read, and what is known of its robot."""

    spec: PolicySpec
    robot: RobotFacts | None = None


class Recording:
    """A robot's bag, with its topics known by their jobs. Times are int64 arrays (moments,), in ns.

    It holds the times of all messages. Their values are read when they are asked for, and only those.
    """

    def __init__(
        self,
        path: Path,
        settings: BagSettings | None = None,
        on_progress: OnProgress = unreported,
        purpose: Purpose | None = None,
    ) -> None:
        self.path, self.bag = path, read_bag(path, _is_kept_whole, on_progress=on_progress)
        with error_context(path):
            given = settings.model_dump(exclude_none=True) if settings else {}
            self.settings = validate(BagSettings, _kept_settings(self.bag.facts) | given)
            self._unitree = UnitreeTopics(self.bag, self.settings)
        self._purpose = purpose
        if purpose:
            self._unitree.narrow_to(purpose.spec.joint_names)
        self._assumed: dict[str, None] = {}
        self.max_gap = round(self.settings.max_gap * NANOSECONDS)
        self._series: dict[str, Series] = {}
        self._publishers: dict[str, Publishers] = {}

    @property
    def notes(self) -> list[str]:
        """What was lost, and what had to be assumed."""
        dated = [f"{note[0].upper()}{note[1:]}." for note in self.clock.notes] if "clock" in vars(self) else []
        return [*self.bag.losses, *dated, *self._assumed]

    @property
    def joint_names(self) -> list[str]:
        """All joints whose state was recorded."""
        joints = self.topic("joint_states")
        return joints.joint_names if joints else []

    @cached_property
    def clock(self) -> Clock:
        """That of the busiest publisher of joint states."""
        joints = self.require_topic("joint_states", "a robot's recording")
        return Clock(joints, max(publishers_of(joints).values(), key=len), self.max_gap)

    def topic(self, role: str) -> Messages | None:
        """Return the topic that has one of ROLES, if it has a message that can be read."""
        with error_context(self.path):
            # The remote's sticks count only where no topic has the command.
            topic = find_topic(self.bag, self.settings, role) if role == "cmd_vel" else None
            topic = topic or self._unitree.topic(role) or find_topic(self.bag, self.settings, role)
        return topic if topic and (topic.layout >= 0).any() else None

    def require_topic(self, role: str, reader: str) -> Messages:
        """Return that topic, or say what the bag has instead."""
        if topic := self.topic(role):
            return topic
        raise self.refusal([topic_lack(role, reader)])

    def refusal(self, lacks: Sequence[str]) -> InputError:
        """Return the one error for all that is missing."""
        return InputError(f"{self.path}: {' '.join(lacks)} {what_it_has(self.bag)}")

    def require(self, joint_names: Sequence[str], sensors: Mapping[str, str]) -> None:
        """Refuse a recording without these joints, or without the topic of a sensor. `sensors` says who needs each."""
        if lacks := self.lacks(joint_names, sensors):
            raise self.refusal(lacks)

    def lacks(self, joint_names: Sequence[str], sensors: Mapping[str, str]) -> list[str]:
        """Return a cause and a fix for each thing that `require` would miss."""
        readers: dict[str, str] = {
            SIGNALS[name].source: f"{reader}, for its {name}," for name, reader in reversed(list(sensors.items()))
        }
        readers["joint_states"] = "a robot's recording"
        self._unitree.narrow_to(joint_names)
        if self._legs:
            readers.pop("odom", None)
        lacks = [topic_lack(role, readers[role]) for role in ROLES if role in readers and not self.topic(role)]
        joints = self.topic("joint_states")
        if joints and (missing := [name for name in joint_names if name not in joints.joint_names]):
            lacks.append(
                f"{joints.name} has no joint {listed(missing, _MOST_NAMES)}. It has "
                f"{listed(joints.joint_names, _MOST_NAMES) or 'none'}. Use a recording of this robot."
            )
        return lacks

    def note(self, assumption: str) -> None:
        """Add to `notes`."""
        self._assumed[assumption] = None

    def series(self, topic: Messages, is_sensor: bool = True) -> Series:
        """Return the readable messages of a topic without joint names, dated."""
        if topic.name not in self._series:
            self._series[topic.name] = self.clock.series(topic, np.flatnonzero(topic.layout >= 0), is_sensor)
        return self._series[topic.name]

    def publishers(self, topic: Messages, is_sensor: bool = True) -> Publishers:
        """Return the messages of a JointState topic, dated, for each set of joints that they name."""
        if topic.name not in self._publishers:
            with error_context(self.path):
                groups = publishers_of(topic).items()
            self._publishers[topic.name] = {names: self.clock.series(topic, rows, is_sensor) for names, rows in groups}
        return self._publishers[topic.name]

    def sample_times(self, joint_names: Sequence[str]) -> Array:
        """Return when the first of these joints was measured."""
        return _times_of(self.publishers(self.require_topic("joint_states", "a robot's recording")), joint_names[:1])

    def select_joints(self, times: Array, joint_names: Sequence[str]) -> JointSelection:
        """Return the newest message of each joint at each time."""
        joints = self.require_topic("joint_states", "a robot's recording")
        return JointSelection.newest(joints, self.publishers(joints), joint_names, times, self.max_gap)

    def sensors_at(
        self,
        times: Array,
        joint_names: Sequence[str],
        joints: JointSelection | None = None,
        rows: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Return the newest sample of each sensor at or before each time, in the body frame. A gap is NaN.

        `joints`, and `rows` for "imu" and "odom", name the very messages to use.
        """
        joints = joints or self.select_joints(times, joint_names)
        others = {role: topic for role in BODY_SENSOR_TOPICS if (topic := self.topic(role))}
        chosen = {role: self.series(topic).newest(times, self.max_gap)[0] for role, topic in others.items()}
        chosen |= rows or {}
        wanted = {joints.topic.name: joints.rows.ravel()}
        for role, topic in others.items():  # A LowState is both the joints and the IMU.
            wanted[topic.name] = np.append(wanted.get(topic.name, chosen[role]), chosen[role])
        fetched = fetch(self.bag, wanted)
        sensors = {name: joints.values(fetched, field) for name, field in JOINT_FIELDS.items()}
        for role, topic in others.items():
            sensors |= {name: fetched[topic.name].values(name, chosen[role]) for name in signals_from(role)}
        if "imu" in others:
            sensors |= self._imu_in_the_body(fetched[others["imu"].name], chosen["imu"])
        return sensors

    def with_leg_velocity(
        self, times: Array, sensors: dict[str, Array], legs: LegOdometry | None = None
    ) -> dict[str, Array]:
        """Return the sensors of consecutive steps, with the base's velocity from the legs where no odometry has it.

        `legs` go before both the odometry and those of the purpose.
        """
        if not ((legs := legs or self._legs) and (imu := self.topic("imu")) and len(times)):
            return sensors
        sample_times, rows = self.series(imu)
        blocks = np.array_split(rows, math.ceil(len(rows) / _SAMPLES_AT_ONCE))
        read = (self._imu_in_the_body(fetch(self.bag, {imu.name: block})[imu.name], block) for block in blocks)
        samples = np.nan_to_num(np.concatenate([block["linear_acceleration"] for block in read]))
        accelerations = means_between(sample_times, samples, np.maximum.accumulate(times))
        velocity = estimate_velocity(legs, times, sensors, accelerations)
        if np.isnan(velocity).all():
            self.note("There is no odometry, and the legs cannot stand in: the accelerometer does not read gravity.")
        else:
            self.note("There is no odometry, so the base's velocity is estimated from the legs and the IMU.")
        return sensors | {"linear_velocity": velocity}

    @cached_property
    def _legs(self) -> LegOdometry | None:
        robot = self._purpose and self._purpose.robot
        if not (self._purpose and robot and robot.feet and self.topic("imu")) or self.topic("odom"):
            return None
        return LegOdometry(robot, self._purpose.spec.joint_names)

    def _imu_in_the_body(self, fetched: Fetched, rows: Array) -> dict[str, Array]:
        orientation, gyro, acceleration = (list(fetched.values(name, rows).T) for name in _IMU_FIELDS)
        imu: Imu = orientation, gyro, acceleration
        model = self._unitree.model if fetched.topic.message_type in UNITREE_TYPES else None
        if model and model.imu_beyond and not (self._purpose and model.is_waist_undone_by(self._purpose.spec)):
            slot = model.slots()[model.imu_beyond]
            imu = before_joint(imu, *(fetched.values(field, rows)[:, slot] for field in ("position", "velocity")))
        mounting = (self.settings.imu_roll or 0.0, self.settings.imu_pitch or 0.0, self.settings.imu_yaw or 0.0)
        if any(mounting):
            turn = rotation.from_roll_pitch_yaw(*mounting)
            body = rotation.multiply(imu[0], rotation.inverse(turn))
            imu = body, rotation.rotate(turn, imu[1]), rotation.rotate(turn, imu[2])
        return {name: np.stack(parts, axis=1) for name, parts in zip(_IMU_FIELDS, imu, strict=True)}

    @property
    def has_commands(self) -> bool:
        """Whether joint commands of any kind were recorded."""
        return any(self.topic(f"{kind}_commands") for kind in ("joint", *INTERFACES))

    def command_times(self, joint_names: Sequence[str]) -> Array:
        """Return when any of these joints was commanded."""
        if topic := self.topic("joint_commands"):
            senders = self.publishers(topic, is_sensor=False)
        else:
            senders = {frozenset(names): self.series(each, False) for _, each, names in self._controllers()}
        if not senders:
            raise self.refusal([NO_COMMANDS])
        if not len(times := _times_of(senders, joint_names)):
            commanded = listed(sorted(frozenset().union(*senders)), _MOST_NAMES) or "no joint"
            raise InputError(
                f"{self.path}: it has no commands for {listed(joint_names)}, only for {commanded}. "
                "Use a recording of this robot."
            )
        return times

    def commands_at(self, times: Array, joint_names: Sequence[str]) -> Array:
        """Return the joint command (moments, 5, joints) in force at each time. What is not known is NaN."""
        commands = np.full((len(times), 5, len(joint_names)), math.nan)
        if targets := self.topic("joint_commands"):
            sources: list[tuple[int, Messages | None, float, Sequence[str]]] = [
                (0, targets, self.max_gap, INTERFACES),
                (3, self.topic("joint_gains"), math.inf, INTERFACES[:2]),
            ]
            if targets.message_type in UNITREE_TYPES:
                sources = [(0, targets, self.max_gap, PD_INTERFACES)]
            selected = [
                (first, JointSelection.newest(topic, self.publishers(topic, False), joint_names, times, age), fields)
                for first, topic, age, fields in sources
                if topic
            ]
            fetched = fetch(self.bag, {selection.topic.name: selection.rows for _, selection, _ in selected})
            for first, selection, fields in selected:
                for row, field in enumerate(fields, first):
                    commands[:, row] = selection.values(fetched, field)
            return commands
        controllers = self._controllers()
        rows = {topic.name: self.series(topic, False).newest(times, self.max_gap)[0] for _, topic, _ in controllers}
        fetched = fetch(self.bag, rows)
        for row, topic, names in controllers:
            # A controller drops a message of another length.
            fits = np.array([layout.sizes[-1] == len(names) for layout in topic.layouts])[
                topic.layout[rows[topic.name]]
            ]
            values = fetched[topic.name].values("data", np.where(fits, rows[topic.name], ABSENT))
            for column, name in enumerate(names):
                if name in joint_names:
                    commands[:, row, list(joint_names).index(name)] = values[:, column]
        return commands

    def _controllers(self) -> list[tuple[int, Messages, list[str]]]:
        """Return each forward controller's row in a command, its topic and its joints."""
        found = []
        for row, interface in enumerate(PD_INTERFACES):
            if topic := self.topic(f"{interface}_commands"):
                parameter = (
                    "pd_joints" if self.settings.pd_joints or self.topic("kp_commands") else f"{interface}_joints"
                )
                names = getattr(self.settings, parameter, None) or []
                if len(names) not in (lengths := [layout.sizes[-1] for layout in topic.layouts]) or not names:
                    raise InputError(
                        f"{self.path}: {topic.name} has {max(lengths)} values and no names. Give its joints in the "
                        f"controller's order, as {parameter}=[...]. The joint states have "
                        f"{listed(self.joint_names, _MOST_NAMES)}."
                    )
                found.append((row, topic, names))
        return found


def _is_kept_whole(name: str, message_type: str) -> bool:
    """These are small, and each would cost a pass over the bag of its own."""
    return name.endswith(("/cmd_vel", "/mode", "/diagnostics")) and message_type in _SMALL_TYPES


def _times_of(publishers: Publishers, joint_names: Sequence[str]) -> Array:
    times = [series.times for names, series in publishers.items() if not names.isdisjoint(joint_names)]
    return np.unique(np.concatenate([np.zeros(0, dtype=np.int64), *times]))


def _kept_settings(facts: Mapping[str, str]) -> dict[str, object]:
    try:
        return {key: json.loads(facts[key]) for key in KEPT_IN_A_BAG if key in facts}
    except (ValueError, RecursionError) as error:
        raise InputError(f"its metadata is damaged: {one_line(error)}. Copy it again.") from None
