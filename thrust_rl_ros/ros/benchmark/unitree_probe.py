"""The probe as a G1: it sends LowState, and times the LowCmd that answers it."""

import time

import numpy as np

from thrust_rl_ros.ros import loopback
from thrust_rl_ros.ros.benchmark.probe import Probe
from thrust_rl_ros.unitree.catalogue import LOOPBACK
from thrust_rl_ros.unitree.network import RobotNetwork
from thrust_rl_ros.unitree.wire import wire_of

MODEL = "g1"


class UnitreeProbe(Probe):
    """A LowCmd has no stamp, so the policy's last target must repeat that joint's position, which tells the sample.

    Cyclone DDS does not date what it receives. The wake-up of a listener is therefore part of each latency.
    """

    def destroy_node(self) -> None:
        self._network.close()
        super().destroy_node()

    def _connect(self) -> None:
        wire, joints = wire_of("hg", "LowState"), self._positions.shape[1]
        self._states, self._sent_at = [], dict[float, int]()
        for row, position in enumerate(self._positions):
            floats = np.frombuffer(message := wire.blank(), "<f4")
            floats[wire.joints[:2, :joints]] = position, self._velocities[row]
            floats[wire.imu["orientation"]] = self._orientations[row]
            floats[wire.imu["angular_velocity"]] = self._gyros[row]
            floats[wire.imu["linear_acceleration"]] = 0, 0, 9.81
            self._states.append(wire.sealed(message))
        self._tag_at, self._arrivals = wire_of("hg", "LowCmd").joints[0, joints - 1], list[int]()
        self._network = RobotNetwork("hg", LOOPBACK, loopback.robot_domain())
        self._writer = self._network.writer("LowState")
        self._reader = self._network.reader("LowCmd", 64, lambda: self._arrivals.append(time.time_ns()))

    def _is_heard(self) -> bool:
        return self._writer.is_matched

    def _take_answers(self) -> None:
        for sample in self._reader.take(64):
            # A listener is called after the write, and may be called once for two.
            arrival = next(
                (each for each in self._arrivals if each > sample.sample_info.source_timestamp), time.time_ns()
            )
            if stamp := self._sent_at.get(float(np.frombuffer(sample.data, "<f4")[self._tag_at])):
                self._answered_at.setdefault(stamp, arrival)
        del self._arrivals[:-8]

    def _publish_sample(self, row: int) -> int:
        self._sent_at[float(np.float32(self._positions[row, -1]))] = stamp = time.time_ns()
        self._writer.write_raw(self._states[row])
        return stamp
