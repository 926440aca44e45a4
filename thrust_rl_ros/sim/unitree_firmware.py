"""The simulated robot behind Unitree's protocol, on loopback."""

import json

import numpy as np

from thrust_rl_ros.contract.limits import EFFORT, KP
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.unitree.catalogue import LOOPBACK
from thrust_rl_ros.unitree.model import Imu, UnitreeModel, before_joint
from thrust_rl_ros.unitree.motion_switcher import RELEASE, make_response
from thrust_rl_ros.unitree.network import RobotNetwork
from thrust_rl_ros.unitree.wire import NO_POSITION, NO_VELOCITY, wire_of
from thrust_rl_ros.utils.errors import InputError, listed

_WHOLE_BUILD = 5
_TICKS_BETWEEN_CALLS = 10
_TEMPERATURE, _CHARGE, _VOLTS = 30, 90, 28.0


class UnitreeFirmware:
    """Sends LowState, and follows LowCmd once its own `controller` is released. It holds the last command for good.

    The robot stays as it starts, as if in a harness, until a motor is first driven. `state` is the next message.
    """

    def __init__(self, robot: SimulatedRobot, model: UnitreeModel, domain: int) -> None:
        self._robot, self._model, slots = robot, model, model.slots()
        driven = robot.robot.joint_names[: robot.robot.actuated]
        self._names = tuple(name for name in driven if name in slots)
        if not self._names or robot.robot.base is None:
            raise InputError(f"the robot is no {model.name}, with a free base and {listed(list(slots), 3)}. Check it.")
        self._slots, self._joints = [slots[name] for name in self._names], [driven.index(n) for n in self._names]
        self._modes = [motor.mode or model.mode for motor in model.motors_of(self._names)]
        self._waist = slots.get(model.imu_beyond or "")
        self.wire, self._command_wire = wire_of(model.family, "LowState"), wire_of(model.family, "LowCmd")
        self.state, self.controller, self._ticks = self.wire.blank(), "normal", 0
        facts = {"motor_state.temperature": _TEMPERATURE, "mode_machine": _WHOLE_BUILD}
        for path, value in (facts | {"bms_state.soc": _CHARGE, "power_v": _VOLTS}).items():
            if path in self.wire:
                self.wire.write(self.state, path, value)
        self._network = network = RobotNetwork(model.family, LOOPBACK, domain)
        self._states, self._commands = network.writer("LowState"), network.reader("LowCmd")
        self._requests, self._responses = network.reader("Request", depth=16), network.writer("Response")
        self._own_commands = network.writer("LowCmd")

    def receive(self) -> None:
        """Take what has come. Raises MalformedMessageError for a command that a robot would drop."""
        self._ticks += 1
        if self._ticks % _TICKS_BETWEEN_CALLS == 0:
            self._serve()
        for sample in self._commands.take(1):
            if not self.controller:
                self._follow(sample.data)

    def send(self) -> None:
        """Send the robot's state."""
        wire, floats, body = self.wire, np.frombuffer(self.state, "<f4"), self._robot.read_body()
        floats[wire.joints[:, self._slots]] = np.array(self._robot.read_joints())[:, self._joints]
        imu: Imu = (body.orientation.tolist(), body.angular_velocity.tolist(), body.linear_acceleration.tolist())
        if self._waist is not None:
            imu = before_joint(imu, *-floats[wire.joints[:EFFORT, self._waist]])
        for places, values in zip(wire.imu.values(), imu, strict=True):
            floats[places] = values
        wire.write(self.state, "tick", round(1000 * self._robot.time))
        self._states.write_raw(wire.sealed(self.state))

    def close(self) -> None:
        """Leave the network."""
        self._network.close()

    def _serve(self) -> None:
        for request in self._requests.take():
            is_release = request.header.identity.api_id == RELEASE
            self.controller = "" if is_release else self.controller
            answer = "" if is_release else json.dumps({"form": "0", "name": self.controller})
            self._responses.write(make_response(request, answer))
        if self.controller:  # A robot's own controller is heard on this topic too.
            self._own_commands.write_raw(self._command_wire.sealed(self._command_wire.blank()))

    def _follow(self, data: bytes) -> None:
        wire = self._command_wire
        wire.require_whole(data)
        if wire.stated_crc(data) != wire.crc(data):
            raise MalformedMessageError("its CRC is wrong")
        if "mode_machine" in wire and wire.read(data, "mode_machine") != self.wire.read(self.state, "mode_machine"):
            raise MalformedMessageError("its mode_machine is not the robot's")
        command = np.frombuffer(data, "<f4", wire.size // 4)[wire.joints[:, self._slots]].astype(np.float64)
        for row, unused in enumerate((NO_POSITION, NO_VELOCITY)):
            command[row::KP] *= command[row] != np.float32(unused)
        command *= wire.read(data, "motor_cmd.mode")[self._slots] == self._modes
        if not self._robot.is_held or command[EFFORT : KP + 1].any():
            self._robot.set_gains(JointSample(0, self._names, command[KP], command[KP + 1], np.zeros(0)))
            self._robot.command(JointSample(0, self._names, *command[:KP]))
