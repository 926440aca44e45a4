"""The simulator node, with a topic `fault` that names what is to go wrong. "held" holds the robot upright.

Unless FREE_RUNNING is set, time waits for the policy node, so a busy machine adds no delay.
"""

import math
import os
import sys
import time

import mujoco
import numpy as np
from std_msgs.msg import Float64MultiArray, String

from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.ros import main
from thrust_rl_ros.ros.nodes import sim
from thrust_rl_ros.ros.topics import LATCHED_QOS, NEWEST_QOS
from thrust_rl_ros.utils import rotation

# A node that is silent for this long has ended, or lacks a sensor. Time then goes on without it.
PATIENCE = 1.0
TRUTH_PERIOD = 0.05  # Seconds of the robot's time.


class Filter:
    def __init__(self, publisher, passes):
        self.publish = lambda data: passes() and publisher.publish(data)


class FaultySim(sim.SimNode):
    def __init__(self):
        super().__init__()
        self.fault, names = "none", self.robot.robot.joint_names
        self._all_joints, self._fewer_joints = self._encode_joints, JointStateEncoder(names[3:])
        self._encode_joints = self.joints
        if self.robot.robot.base is not None:
            self._sound_imu, self._encode_imu = self._encode_imu, self.imu
            self._imu = Filter(self._imu, lambda: self.fault != "IMU stops")
        self.create_subscription(String, "fault", self.on_fault, LATCHED_QOS)
        # What the robot really does: its height, its fastest joint, the largest torque, and its joints' positions.
        self._truth = self.create_publisher(Float64MultiArray, "truth", NEWEST_QOS)
        self._ticks, self._answered_tick, self._ticked_at = 0, math.inf, time.monotonic()
        # Torque answers every sample, and targets every 20 ms.
        self._ticks_ahead = 2 if self._settings.effort_joints else round(0.02 * self._settings.sensor_rate) + 2

    def _on_message(self, topic, data):
        super()._on_message(topic, data)
        self._answered_tick = self._ticks

    def _tick(self):
        if "FREE_RUNNING" not in os.environ:
            if self._ticks - self._answered_tick >= self._ticks_ahead:
                if time.monotonic() - self._ticked_at < PATIENCE:
                    return
                self._answered_tick = math.inf
            self._last_tick = self._ticked_at = time.monotonic()  # There is no time to catch up on.
        super()._tick()
        self._ticks += 1
        if self._ticks % round(TRUTH_PERIOD * self._settings.sensor_rate) == 0:
            self.tell_truth()

    def on_fault(self, message):
        self.fault, robot = message.data, self.robot
        vars(robot).pop("_deliver", None)
        if self.fault == "held":
            robot.is_held, robot._deliver = True, self.deliver_while_held
            upright = robot.robot.posed()
            robot.data.qpos[:], robot.data.qvel[:] = upright.qpos, 0
            mujoco.mj_forward(robot.model, robot.data)
        elif self.fault == "pushed over":
            robot.data.qvel[1:4] += [2, 1, -12]
        elif self.fault == "clock jumps back":
            robot.time = robot.data.time = robot._commanded_at = 0.5
            robot._in_flight.clear()

    def deliver_while_held(self, now):
        type(self.robot)._deliver(self.robot, now)
        self.robot.is_held = True

    def joints(self, stamp, position, velocity, effort):
        if self.fault == "one leg stops":
            return self._fewer_joints(stamp, position[3:], velocity[3:], effort[3:])
        if self.fault == "NaN":
            velocity[1] = np.nan
        if self.fault == "thigh and calf swapped":
            position[[4, 5]], velocity[[4, 5]] = position[[5, 4]], velocity[[5, 4]]
        return self._all_joints(stamp, position, velocity, effort)

    def imu(self, stamp, orientation, gyro, acceleration):
        if self.fault == "gyro in degrees":
            gyro = np.degrees(gyro)
        if self.fault == "IMU upside down":
            orientation = rotation.multiply(orientation, (1, 0, 0, 0))
            gyro, acceleration = gyro * [1, -1, -1], acceleration * [1, -1, -1]
        return self._sound_imu(stamp, orientation, gyro, acceleration)

    def tell_truth(self):
        position, velocity, torque = self.robot.read_joints()
        truth = [self.robot.data.qpos[2], np.abs(velocity).max(), np.abs(torque).max(), *position]
        self._truth.publish(Float64MultiArray(data=[float(value) for value in truth]))


if __name__ == "__main__":
    sim.SimNode = FaultySim
    sys.argv.pop(1)
    sys.exit(main.sim())
