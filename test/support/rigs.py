"""The supervisor without ROS, in a time of the test's own: on made-up sensors, or on a simulated robot."""

import struct
from collections import defaultdict

import numpy as np

from support import MODELS, TEST_FOLDER
from support.policies import ARM_JOINTS, limited, linear
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.drivers.registry import make_driver
from thrust_rl_ros.inference.loading import load_policies
from thrust_rl_ros.messages.cdr import Reader
from thrust_rl_ros.messages.decode import ArrayDecoder, JointStateDecoder
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder, encode_joy
from thrust_rl_ros.supervisor.diagnostics.report import SupervisorReport
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.supervisor import Clocks, Supervisor
from thrust_rl_ros.utils.validation import validate

WALK, QUADRUPED = MODELS / "quadruped_walk.onnx", MODELS / "quadruped.xml"
ARM = TEST_FOLDER / "data" / "arm.xml"
ANNOUNCEMENTS = ("~/mode", "~/active_policy", "~/events")
LEGS = [
    f"{end}_{side}_{part}"
    for end in ("front", "rear")
    for side in ("left", "right")
    for part in ("hip", "thigh", "calf")
]
# The settings of both the supervisor and the simulator, and those of the simulator alone.
DRIVERS = {
    "takes gains": ({}, {}),
    "ignores gains": ({}, {"ignore_gains": True, "driver_kp": 25.0, "driver_kd": 0.6}),
    "position controller": ({"position_joints": LEGS[::-1]}, {"driver_kp": 25.0, "driver_kd": 0.6}),
    "effort controller": ({"effort_joints": LEGS[::-1]}, {}),
}
ARM_DRIVERS = {
    "takes gains": ({}, {}),
    "position controller": ({"position_joints": ARM_JOINTS}, {"driver_kp": 800.0, "driver_kd": 40.0}),
    "effort controller": ({"effort_joints": ARM_JOINTS}, {}),
}


def walker(folder, model=None, name="walker.onnx", **changes):
    """The shipped walk under another contract, and without its record."""
    shipped = read_policy(WALK)
    write_policy(model or shipped.network, shipped.spec.model_dump() | changes, folder / name)
    return folder / name


def small_policy(folder, *more_terms, first_term=None, name="p.onnx", **changes):
    """The frame is joint position (0:3), gyro (3:6), gravity (6:9), command (9:12) and any further term.

    The action is the first three values.
    """
    terms = ("angular_velocity", "projected_gravity", "command", *more_terms)
    observation = [first_term or {"term": "joint_position"}, *({"term": term} for term in terms)]
    fields = limited(**{"observation": observation, "default_position": 0} | changes)
    write_policy(linear(np.eye(3 * len(observation), 3)), fields, folder / name)
    return folder / name


def wobble(centre=0.0):
    """A reading that is never twice the same, as a function of the time."""
    return lambda time: np.add(centre, 1e-9 * time)


def twist(vx, vy=0.0, yaw_rate=0.0):
    return b"\0\1\0\0" + struct.pack("<6d", vx, vy, 0, 0, 0, yaw_rate)


def joy(*pressed, buttons=11, axes=()):
    return encode_joy(0, axes, [int(button in pressed) for button in range(buttons)])


def fields_of(record):
    """Returns the labelled fields of a serialised step or state record."""
    reader, values, fields = Reader(record), ArrayDecoder()(record), {}
    for _ in range(reader.length("dim")):
        label, size = reader.string("label"), reader.length("size")
        reader.length("stride")
        fields[label], values = values[:size], values[size:]
    return fields


class Rig:
    """`sent` has the time and bytes of each message, by topic."""

    def __init__(self, policy, simulated=False, **parameters):
        self.now, self.clock_offset = 1.0, 0.0
        self.sent, self.in_order = defaultdict(list), []
        self.parameters = validate(PolicyParameters, parameters)
        clocks = Clocks(lambda: self.now, lambda: round((self.now + self.clock_offset) * 1e9), simulated)
        loaded = load_policies(policy, parameters.get("device", "cpu"))
        self.supervisor = Supervisor(loaded, make_driver(self.parameters), self.parameters, clocks, self.on_sent)
        self.reporter = SupervisorReport(self.supervisor)
        self.inputs = {source.topic: source for source in self.supervisor.inputs}
        self.names = self.supervisor.sync.joints.names
        self._next_watch = self.now
        self.supervisor.activate()

    def on_sent(self, topic, data):
        self.sent[topic].append((self.now, data))
        self.in_order.append((topic, data))

    def give(self, topic, data):
        if topic in self.inputs:
            self.supervisor.receive(self.inputs[topic], data)
            if self.supervisor.is_due:
                self.supervisor.step()

    def wait_until(self, time):
        while self._next_watch <= time:
            self.now = max(self.now, self._next_watch)
            self._next_watch = self.now + self.supervisor.watch_period
            self.watch()
        self.now = max(self.now, time)

    def watch(self):
        self.supervisor.watch()

    def joints(self, position=0, velocity=0, names=None, stamp=0):
        self.give("joint_states", JointStateEncoder(names or self.names)(stamp, position, velocity, 0))

    def imu(self, gyro=(0, 0, 0), orientation=(0, 0, 0, 1), stamp=0):
        self.give("imu/data", ImuEncoder("imu")(stamp, orientation, gyro, (0, 0, 0)))

    def run(self, seconds, joints=True, imu=True, rate=500, each=lambda: None, **fields):
        """A field may be a function of the time."""
        for _ in range(round(seconds * rate)):
            self.wait_until(self.now + 1 / rate)
            values = {key: value(self.now) if callable(value) else value for key, value in fields.items()}
            each()
            if imu:
                self.imu(**{key: values[key] for key in values.keys() & {"gyro", "orientation", "stamp"}})
            if joints:
                self.joints(**{key: values[key] for key in values.keys() - {"gyro", "orientation"}})

    @property
    def mode(self):
        return self.supervisor.mode.value

    @property
    def modes(self):
        return [Reader(data).string("data") for _, data in self.sent["~/mode"]]

    @property
    def events(self):
        return [Reader(data).string("data") for _, data in self.sent["~/events"]]

    @property
    def policy(self):
        return self.supervisor.switcher.active.name

    @property
    def steps(self):
        return [fields_of(data) for _, data in self.sent["~/step"]]

    def rows(self, topic):
        """Returns the arrays of each message: position, velocity and effort; kp and kd; or a controller's one."""
        if not topic.startswith("joint_"):
            return np.array([ArrayDecoder()(data) for _, data in self.sent[topic]])
        decode = JointStateDecoder()
        return np.array([[row for row in decode(data)[2:] if len(row)] for _, data in self.sent[topic]])

    def times(self, topic="joint_commands"):
        return np.array([time for time, _ in self.sent[topic]])

    def statuses(self):
        return {status.name: status for status in self.reporter.report()}

    def status(self, name):
        return self.statuses()[name]


class SimRig(Rig):
    """`alter` may change the readings, which it gets as a dictionary, before they are sent."""

    def __init__(self, policy=WALK, model=QUADRUPED, driver=({}, {}), keyframe="", delay=0.004, noise=None, **settings):
        from thrust_rl_ros.sim.emulated_driver import EmulatedDriver
        from thrust_rl_ros.sim.model import load_robot
        from thrust_rl_ros.sim.robot import SimulatedRobot
        from thrust_rl_ros.sim.stance import starting_state

        self._motors = None
        super().__init__(policy, **driver[0] | settings)
        model = load_robot(model)
        start = starting_state(model, keyframe, self.supervisor.switcher.active.whole_spec)
        self.robot = SimulatedRobot(model, delay=delay, noise=noise, start=start)
        gains = (driver[1].get("driver_kp", 0), driver[1].get("driver_kd", 0))
        self._motors = EmulatedDriver(self.robot, make_driver(self.parameters), gains, "ignore_gains" in driver[1])
        self._encoders = JointStateEncoder(self.robot.robot.joint_names), ImuEncoder("imu"), OdometryEncoder("", "")
        self.alter = lambda readings: None
        self.heights = []

    def on_sent(self, topic, data):
        super().on_sent(topic, data)
        if self._motors and topic in self._motors.topics:
            self._motors.receive(topic, data)

    def run(self, seconds, command=(0, 0, 0)):
        joints, imu, odometry = self._encoders
        for count in range(round(seconds / 0.002)):
            self.wait_until(self.now + 0.002)
            self.robot.advance(0.002)
            stamp = round(self.now * 1e9)
            readings = dict(zip(("position", "velocity", "effort"), self.robot.read_joints(), strict=True))
            if self.robot.robot.base is not None:
                body = self.robot.read_body()
                self.heights.append(body.position[2])
                readings |= {"orientation": body.orientation, "gyro": body.angular_velocity}
                readings["acceleration"] = body.linear_acceleration
            self.alter(readings)
            if count % 25 == 0:
                self.give("cmd_vel", twist(*command))
            if "gyro" in readings:
                self.give("imu/data", imu(stamp, readings["orientation"], readings["gyro"], readings["acceleration"]))
                self.give("odom", odometry(stamp, body.position, body.orientation, body.linear_velocity, 0))
            self.give("joint_states", joints(stamp, readings["position"], readings["velocity"], readings["effort"]))

    def complaints(self):
        return {name: status.message for name, status in self.statuses().items() if status.level}


class RecordedRig(Rig):
    def __init__(self, policy, recorder, **settings):
        self.recorder = recorder
        super().__init__(policy, **{"start_mode": "run"} | settings)

    def on_sent(self, topic, data):
        super().on_sent(topic, data)
        self.recorder.add(topic, data, self.now)

    def give(self, topic, data):
        if topic in self.inputs:
            self.recorder.add(topic, data, self.now)
        super().give(topic, data)

    def watch(self):
        super().watch()
        self.recorder.tick(self.now, self.supervisor.switcher.state_records)
