"""Puts the simulated robot behind the topics of a driver."""

import numpy as np

from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.utils.errors import error_context


class EmulatedDriver:
    """The robot's side of a driver: it takes the messages of `topics`, and moves the simulated motors."""

    def __init__(
        self,
        robot: SimulatedRobot,
        driver: Driver,
        own_gains: tuple[float, float] = (0.0, 0.0),
        ignores_gains: bool = False,
    ) -> None:
        """`own_gains` are the kp and kd of forward controllers, and of a driver that `ignores_gains`."""
        self._robot, self._driver, self._ignores_gains = robot, driver, ignores_gains
        self.topics = {
            topic: message_type
            for topic, message_type in driver.topics.items()
            if not (ignores_gains and topic == driver.gains_topic)
        }
        model, (kp, kd) = robot.robot, own_gains
        for interface, names in driver.controllers.items():
            with error_context(f"{interface}_joints"):
                model.require_joints(names)
                model.require_actuators(names)
            self._fix_gains(names, kp * (interface == "position"), kd * (interface != "effort"))
        if ignores_gains and not driver.controllers:
            self._fix_gains(model.joint_names[: model.actuated], kp, kd)

    def receive(self, topic: str, data: bytes) -> None:
        """Take a serialised message. Raises InputError or MalformedMessageError for a bad one."""
        targets, gains = self._driver.decode(topic, data)
        if gains and not self._ignores_gains:
            self._robot.set_gains(gains)
        if targets:
            self._robot.command(targets)

    def _fix_gains(self, names: list[str], kp: float, kd: float) -> None:
        count = len(names)
        self._robot.set_gains(JointSample(0, tuple(names), np.full(count, kp), np.full(count, kd), np.zeros(0)))
