"""Puts the simulated robot behind the topics of a driver."""

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.utils.errors import error_context

_USUAL_GAINS = (50.0, 1.0)


class EmulatedDriver:
    """The robot's side of a driver: it takes the messages of `topics`, and moves the simulated motors."""

    def __init__(
        self,
        robot: SimulatedRobot,
        driver: Driver,
        own_gains: tuple[float, float] = (0.0, 0.0),
        ignores_gains: bool = False,
        spec: PolicySpec | None = None,
    ) -> None:
        """`own_gains` are the kp and kd of forward controllers, and of a driver that `ignores_gains`.

        For a negative one, each joint has that of `spec`.
        """
        self._robot, self._driver, self._ignores_gains = robot, driver, ignores_gains
        self.topics = {
            topic: message_type
            for topic, message_type in driver.topics.items()
            if not (ignores_gains and topic == driver.gains_topic)
        }
        model, self._own_gains, self._spec = robot.robot, own_gains, spec
        for interface, names in driver.controllers.items():
            with error_context(f"{interface}_joints"):
                model.require_joints(names)
                model.require_actuators(names)
            self._fix_gains(names, interface == "position", interface in ("position", "velocity"))
        if ignores_gains and not driver.controllers:
            self._fix_gains(model.joint_names[: model.actuated], True, True)

    def receive(self, topic: str, data: bytes) -> None:
        """Take a serialised message. Raises InputError or MalformedMessageError for a bad one."""
        targets, gains = self._driver.decode(topic, data)
        if gains and not self._ignores_gains:
            self._robot.set_gains(gains)
        if targets:
            self._robot.command(targets)

    def _fix_gains(self, names: list[str], has_kp: bool, has_kd: bool) -> None:
        spec, rows = self._spec, []
        for key, own, usual in zip(("kp", "kd"), self._own_gains, _USUAL_GAINS, strict=True):
            of_policy = dict(zip(spec.joint_names, getattr(spec, key), strict=True)) if spec else {}
            rows.append(np.array([own if own >= 0 else of_policy.get(name, usual) for name in names]))
        self._robot.set_gains(JointSample(0, tuple(names), rows[0] * has_kp, rows[1] * has_kd, np.zeros(0)))
