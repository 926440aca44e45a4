"""Unitree's LowState and LowCmd, decoded by the thousand. Which joint a motor's slot is, the messages do not say."""

import numpy as np

from thrust_rl_ros.messages.bulk import MALFORMED, Layout, Piece, gather
from thrust_rl_ros.messages.topics import PD_INTERFACES
from thrust_rl_ros.unitree.remote import STICKS
from thrust_rl_ros.unitree.wire import MOST_PADDING, NO_POSITION, NO_VELOCITY, PREAMBLE, wire_of
from thrust_rl_ros.utils.types import Array

UNITREE_TYPES = {
    f"unitree_{family}/msg/{struct}": (family, struct) for family in ("go", "hg") for struct in ("LowState", "LowCmd")
}


class UnitreeDecoder:
    """Works as a BulkDecoder does. Joint fields have a column for each slot, and `sticks` are forward, left and yaw."""

    has_header = is_over_limit = False

    def __init__(self, message_type: str) -> None:
        self._wire = wire = wire_of(*UNITREE_TYPES[message_type])
        self.layouts = {Layout((), ()): 0}
        self._places = dict(zip(PD_INTERFACES, wire.joints, strict=False))
        if wire.struct == "LowState":
            self._places |= wire.imu | {"sticks": (wire.places("wireless_remote")[0] + np.array(list(STICKS))) // 4}

    def __call__(self, data: bytes, starts: Array, ends: Array, with_values: bool) -> tuple[Array, Array, list[Piece]]:
        size = self._wire.size
        rows = np.flatnonzero((ends - starts >= size) & (ends - starts <= size + MOST_PADDING))
        rows = rows[(gather(data, starts[rows], "u1", 2) == list(PREAMBLE[:2])).all(axis=1)]
        layouts = np.full(len(starts), MALFORMED, np.int16)
        layouts[rows] = 0
        pieces = [Piece(rows, 0, self._fields(gather(data, starts[rows], "<f4", size // 4)))] if with_values else []
        return np.zeros(len(starts), np.int64), layouts, pieces

    def widths(self) -> dict[str, int]:
        """Return how many columns each field has."""
        return {name: len(places) for name, places in self._places.items()}

    def _fields(self, floats: Array) -> dict[str, Array]:
        fields = {name: floats[:, places] for name, places in self._places.items()}
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            if "sticks" in fields:
                fields["sticks"] *= np.array(list(STICKS.values()), dtype=np.float32)
            else:
                fields["position"][fields["position"] >= 0.99 * NO_POSITION] = np.nan
                fields["velocity"][fields["velocity"] >= NO_VELOCITY] = np.nan
        as_bytes, wire = floats.view(np.uint8), self._wire
        if wire.struct == "LowCmd":  # A motor of mode 0 is off. A program for a simulator may set no mode at all.
            modes = as_bytes[:, wire.places("motor_cmd.mode")]
            for name in ("effort", "kp", "kd"):
                fields[name][(modes == 0) & modes.any(axis=1, keepdims=True)] = 0.0
        if "mode_pr" in wire:  # The ankles' slots then hold the angles of their two motors.
            fields["position"][as_bytes[:, wire.places("mode_pr")[0]] != 0] = np.nan
        return fields
