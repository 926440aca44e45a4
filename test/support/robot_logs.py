"""Recordings for the alignment: of the supervisor, and of a made-up controller whose every value tells its time."""

import numpy as np

from support.policies import JOINTS, contract
from support.rigs import Rig, twist
from thrust_rl_ros.bags.align.alignment import align
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.bags.write.writer import McapWriter, Topic
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, encode_diagnostics
from thrust_rl_ros.utils.validation import validate

ARRAY = "std_msgs/msg/Float64MultiArray"
TYPES = dict.fromkeys(("/joint_states", "/joint_commands", "/joint_gains"), "sensor_msgs/msg/JointState")
TYPES |= {"/imu/data": "sensor_msgs/msg/Imu", "/cmd_vel": "geometry_msgs/msg/Twist", "/odom": "nav_msgs/msg/Odometry"}
TYPES |= dict.fromkeys(("/policy/mode", "/policy/active_policy", "/policy/events"), "std_msgs/msg/String")
TYPES |= {"/diagnostics": "diagnostic_msgs/msg/DiagnosticArray"}
WALL, MS = 1_700_000_000 * 10**9, 10**6
# In the frame of `tables`, these columns hold the time in seconds at which each was measured.
HIP, KNEE, ANKLE, GYRO, CMD_VEL = 0, 1, 2, 3, 6


def tables(*more_terms, **changes):
    terms = ("joint_position", "angular_velocity", "command", *more_terms)
    observation = [term if isinstance(term, dict) else {"term": term} for term in terms]
    spec = validate(PolicySpec, contract(observation=observation, default_position=0) | changes)
    return ObservationTables(spec, len(spec.action_joints))


def aligned(path, contract_tables=None, **settings):
    """Returns the only part, and the whole alignment."""
    alignment = align(Recording(path, BagSettings(**settings)), contract_tables or tables())
    [part] = alignment.parts
    return part, alignment


def episode_lengths(part):
    edges = np.flatnonzero(np.diff(part.leads_on, prepend=False, append=False))
    return np.diff(edges)[::2].tolist()


class RobotLog:
    """`messages` has a topic, a receive time and a payload for each."""

    def __init__(self):
        self.messages, self.types = [], dict(TYPES)
        self._joint_encoders, self._encode_imu = {}, ImuEncoder("imu")

    def add(self, topic, received, data):
        self.messages.append((topic, received, data))

    def joints(self, topic, received, stamp, position, velocity=0, effort=0, names=JOINTS):
        if tuple(names) not in self._joint_encoders:
            self._joint_encoders[tuple(names)] = JointStateEncoder(names)
        self.add(topic, received, self._joint_encoders[tuple(names)](stamp, position, velocity, effort))

    def imu(self, received, stamp, gyro, orientation=None):
        orientation = orientation or (0, 0, 1e-6 * len(self.messages), 1)
        self.add("/imu/data", received, self._encode_imu(stamp, orientation, gyro, 0))

    def fault(self, received, guard):
        status = (2, "policy: Safety", "fault: something", {"guard": guard})
        self.add("/diagnostics", received, encode_diagnostics(received, "robot", [status]))

    def without(self, topic, start=-np.inf, stop=np.inf):
        """Drops what was received on a topic from `start` to before `stop`."""
        self.messages = [each for each in self.messages if each[0] != topic or not start <= each[1] < stop]
        return self

    def write(self, path, renamed=None, facts=None):
        names = list(dict.fromkeys(topic for topic, _, _ in self.messages))
        topics = [Topic((renamed or {}).get(name, name), self.types.get(name, ARRAY), "") for name in names]
        with path.open("wb") as stream:
            writer = McapWriter(stream, topics, facts or {})
            for topic, received, data in sorted(self.messages, key=lambda message: message[1]):
                writer.add(names.index(topic), received, data)
            writer.finish()
        return path


def controlled(seconds=1, stamp=lambda topic, time: WALL + time, received=lambda topic, time: WALL + time, **parts):
    """Sensors at 200 Hz and commands at 50 Hz, from 5 ms on. Each value is its own time in seconds.

    `joints`, `imu` and `command` replace the way in which those are sent.
    """
    log = RobotLog()

    def times(topic, time):
        return received(topic, time), stamp(topic, time)

    send = {
        "imu": lambda log, time: log.imu(*times("imu", time), time / 1e9),
        "joints": lambda log, time: log.joints("/joint_states", *times("joints", time), time / 1e9),
        "command": lambda log, time: log.joints("/joint_commands", *times("command", time), time / 1e9),
    } | parts
    for sample in range(round(200 * seconds)):
        time = 5 * MS * (sample + 1)
        if sample % 10 == 0:
            log.add("/cmd_vel", received("cmd_vel", time), twist(time / 1e9))
        send["imu"](log, time)
        send["joints"](log, time)
        if sample % 4 == 0:
            send["command"](log, time)
    return log


class LoggedRig(Rig):
    """The supervisor, with all that it hears and says in `log`."""

    def __init__(self, policy, **parameters):
        self.log = RobotLog()
        super().__init__(policy, **{"start_mode": "run"} | parameters)
        if exploration := self.supervisor.switcher.active.exploration:
            exploration.generator = np.random.default_rng(0)

    @property
    def time(self):
        return round(self.now * 1e9)

    @property
    def tables(self):
        return self.supervisor.switcher.active.tables

    def on_sent(self, topic, data):
        super().on_sent(topic, data)
        self._note(topic, data)

    def give(self, topic, data):
        self._note(topic, data)
        super().give(topic, data)

    def _note(self, topic, data):
        """Under the topic's live name, as `ros2 bag record` has it."""
        self.log.add("/" + topic.replace("~", "policy"), self.time, data)

    def sway(self, seconds, **fields):
        moving = {
            "position": lambda time: 0.1 * np.sin([3 * time, 5 * time, 7 * time]),
            "velocity": lambda time: np.cos([3 * time, 5 * time, 7 * time]),
            "gyro": lambda time: 0.01 * np.sin([time, 2 * time, 3 * time]),
            "stamp": lambda time: round(time * 1e9),
            "each": lambda: self.give("cmd_vel", twist(np.sin(self.now))),
        }
        self.run(seconds, rate=200, **moving | fields)
        return self

    def report(self):
        self.log.add("/diagnostics", self.time, self.reporter.serialised(self.time, "robot"))

    def recorded(self, field):
        return np.array([step[field] for step in self.steps])
