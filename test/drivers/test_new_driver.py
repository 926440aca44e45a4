"""The recipe of docs/architecture.md: a driver is one class and one table line."""

import numpy as np

from support.rigs import ANNOUNCEMENTS, LEGS, SimRig
from thrust_rl_ros.contract.limits import KP, ROWS
from thrust_rl_ros.drivers.base import Driver, MotorUpdate
from thrust_rl_ros.drivers.registry import DRIVERS
from thrust_rl_ros.messages.decode import ArrayDecoder, JointSample
from thrust_rl_ros.messages.encode import ArrayEncoder
from thrust_rl_ros.messages.topics import FLOAT64_ARRAY

MOTORS = tuple(LEGS[::-1])


class PackedDriver(Driver):
    """Targets and gains in one array, in the order of the robot's motors."""

    topics = {"motors": FLOAT64_ARRAY}  # noqa: RUF012

    def encode(self, joint_command, context):
        values = joint_command[:, [self.joints.names.index(name) for name in MOTORS]].ravel()
        return [("motors", ArrayEncoder(len(values))(values))]

    def decode(self, topic, data):
        rows = ArrayDecoder()(data).reshape(ROWS, -1)
        return MotorUpdate(JointSample(0, MOTORS, *rows[:KP]), JointSample(0, MOTORS, *rows[KP:], np.zeros(0)))


def test_the_quadruped_walks_and_stops_behind_a_new_driver(monkeypatch):
    monkeypatch.setitem(DRIVERS, "packed", PackedDriver)
    rig = SimRig(driver=({"driver": "packed"}, {}), start_mode="run")
    rig.run(3, (0.5, 0, 0))
    assert (set(rig.sent), rig.robot.fell) == ({"motors", "~/step", *ANNOUNCEMENTS}, False)
    assert 1 < rig.robot.distance() < 2
    rig.supervisor.ask("stop")
    assert not rig.rows("motors")[-1].reshape(ROWS, -1)[KP].any()
