"""The newest LowState of one robot: its readings, and what they say of its health and its posture."""

import math

import numpy as np

from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.unitree.model import Imu, UnitreeModel, before_joint
from thrust_rl_ros.unitree.remote import read_remote
from thrust_rl_ros.unitree.wire import wire_of
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import Array

# Where Unitree advises stopping, in degrees Celsius: a motor's casing, and the winding where that is measured.
_HOTTEST, _NEARLY_HOT = (85, 120), 10
# rad. A robot lies if the joints that its lie pose folds this far, its knees, are nearly that folded.
_FOLDED, _NEARLY = 2.0, 0.2
_STILL = 1.0  # rad/s
_IDLE_SHARE, _IDLE_TORQUE = 0.03, 1.0


class LowState:
    """`joints` (3, slots) are position, velocity and effort, and `slots` has those of this build by name."""

    def __init__(self, model: UnitreeModel) -> None:
        self._model, self._wire = model, wire_of(model.family, "LowState")
        wire, count = self._wire, len(model.motors)
        self._places = np.concatenate([wire.joints[:, :count].ravel(), *wire.imu.values()])
        self._values = np.zeros(len(self._places))
        self.joints: Array = self._values[: 3 * count].reshape(3, count)
        orientation, gyro, accelerometer = np.split(self._values[3 * count :], [4, 7])
        self.imu: Imu = (orientation, gyro, accelerometer)  # type: ignore[assignment]
        self._build_at = int(wire.places("mode_machine")[0]) if "mode_machine" in wire else 0
        self._data, self.mode_machine, self.slots = bytes(wire.blank()), 0, model.slots()
        self._waist = self.slots.get(model.imu_beyond or "")

    def store(self, data: bytes) -> None:
        """Take a message, or raise MalformedMessageError."""
        wire = self._wire
        wire.require_whole(data)
        if self._build_at:
            # Unitree checks only this family's, and its simulator leaves it at zero.
            if (stated := wire.stated_crc(data)) and stated != wire.crc(data):
                raise MalformedMessageError("its CRC is wrong")
            if data[self._build_at] != self.mode_machine:
                self.mode_machine = data[self._build_at]
                self.slots = self._model.slots(self.mode_machine)
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            self._values[:] = np.frombuffer(data, "<f4", wire.size // 4)[self._places]
        self._data = data

    def base_imu(self) -> Imu:
        """Return what an IMU on the base would read."""
        return self.imu if self._waist is None else before_joint(self.imu, *self.joints[:2, self._waist])

    def remote(self) -> tuple[list[float], list[int]] | None:
        """Return the remote's axes and buttons, if it is on."""
        return read_remote(self._read("wireless_remote").tobytes())

    @property
    def battery(self) -> int | None:
        """The charge in percent, where the robot reports it."""
        if "bms_state.soc" not in self._wire:
            return None
        charge = int(self._read("bms_state.soc")[0])
        return charge if charge or self._read("power_v")[0] > 0 else None

    def temperatures(self) -> Array:
        """Return each slot's temperatures (slots, 1 or 2)."""
        readings = self._read("motor_state.temperature").reshape(self._wire.joints.shape[1], -1)
        return readings.view("i1") if readings.itemsize == 1 else readings  # A cold motor's is negative.

    def lost_frames(self) -> int:
        """Return how many messages the robot has lost on the way to its motors, where it counts them."""
        return int(self._read("motor_state.lost")[: len(self._model.motors)].sum()) if self._model.family == "go" else 0

    def failure(self) -> str:
        """Return why the motors must not be driven, if so."""
        if self._model.family == "hg" and (names := self._named(self._read("motor_state.motorstate") != 0)):
            return f"the motor of {names} reports a fault. See its code in Unitree's app"
        if names := self._hotter_than(0):
            return f"the motor of {names} is too hot. Let it cool"
        return ""

    def nearly_too_hot(self) -> str:
        """Return the joints whose motors will soon be too hot."""
        return self._hotter_than(_NEARLY_HOT)

    def is_at_rest(self) -> bool:
        """Return whether the robot could lose its controller and not fall: it lies, or its motors carry nothing."""
        slots = list(self.slots.values())
        motors, (position, velocity, effort) = self._model.motors_of(list(self.slots)), self.joints[:, slots]
        lying = np.array([motor.lie or math.nan for motor in motors])
        is_folded = np.abs(lying) > _FOLDED
        lies = is_folded.any() and (position * np.sign(lying) > np.abs(lying) - _NEARLY)[is_folded].all()
        is_limp = (np.abs(effort) < [max(_IDLE_SHARE * motor.torque, _IDLE_TORQUE) for motor in motors]).all()
        return bool((lies or is_limp) and (np.abs(velocity) < _STILL).all())

    def _hotter_than(self, margin: int) -> str:
        readings = self.temperatures()
        return self._named((readings - _HOTTEST[: readings.shape[1]]).max(axis=1) >= -margin)

    def _named(self, by_slot: Array) -> str:
        return listed([name for name, slot in self.slots.items() if by_slot[slot]])

    def _read(self, path: str) -> Array:
        return self._wire.read(self._data, path)
