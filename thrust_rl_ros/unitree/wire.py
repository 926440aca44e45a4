"""LowState and LowCmd as raw CDR bytes: where each field lies, and the CRC."""

import zlib
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.unitree.structs import members
from thrust_rl_ros.utils.types import Array

PREAMBLE = b"\0\1\0\0"
MOST_PADDING = 15  # A longer message is of another revision of the type.
# What Unitree's programs send in place of a target that is not to be used.
NO_POSITION, NO_VELOCITY = 2.146e9, 16000.0
JOINT_FIELDS = {
    "LowState": ("motor_state.q", "motor_state.dq", "motor_state.tau_est"),
    "LowCmd": ("motor_cmd.q", "motor_cmd.dq", "motor_cmd.tau", "motor_cmd.kp", "motor_cmd.kd"),
}
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Wire:
    """The layout of one type. `size` includes the preamble.

    `joints` (fields, slots) has the places of JOINT_FIELDS among a message's float32.
    """

    def __init__(self, family: str, struct: str) -> None:
        self.family, self.struct = family, struct
        self._kinds: dict[str, np.dtype] = {}
        offsets: dict[str, list[int]] = {}
        self.size = len(PREAMBLE)
        for path, kind in _numbers(family, struct):
            self.size += -self.size % kind.itemsize
            self._kinds[path] = kind
            offsets.setdefault(path, []).append(self.size)
            self.size += kind.itemsize
        self._places: dict[str, Array] = {
            path: np.array(own) // self._kinds[path].itemsize for path, own in offsets.items()
        }
        self.joints = np.array([self._places[path] for path in JOINT_FIELDS[struct]])
        motors = JOINT_FIELDS[struct][0].partition(".")[0]
        self._first_mode, self._first_position = offsets[f"{motors}.mode"][0], offsets[f"{motors}.q"][0]

    def __contains__(self, path: str) -> bool:
        return path in self._places

    def places(self, path: str) -> Array:
        """Return where a field's values lie, counted in its own size: those of all motors, for a motor's field."""
        return self._places[path]

    @cached_property
    def imu(self) -> dict[str, Array]:
        """The places of a LowState's IMU among its float32, with the names and the quaternion's order of ROS."""
        return {
            "orientation": np.roll(self.places("imu_state.quaternion"), -1),
            "angular_velocity": self.places("imu_state.gyroscope"),
            "linear_acceleration": self.places("imu_state.accelerometer"),
        }

    def blank(self) -> bytearray:
        """Return a message of zeros, but for the marks that every one has."""
        message = bytearray(PREAMBLE.ljust(self.size, b"\0"))
        if self.family == "go":
            self.write(message, "head", (0xFE, 0xEF))
            self.write(message, "level_flag", 0xFF if self.struct == "LowCmd" else 0)
        return message

    def require_whole(self, data: bytes) -> None:
        """Raise MalformedMessageError unless the other methods can read this message."""
        if not (self.size <= len(data) <= self.size + MOST_PADDING and data[:2] == PREAMBLE[:2]):
            raise MalformedMessageError(f"its {len(data)} bytes are no unitree_{self.family} {self.struct}")

    def read(self, data: bytes | bytearray, path: str) -> Array:
        """Return a field's values."""
        values: Array = self._view(data, path)[self._places[path]]
        return values

    def write(self, message: bytearray, path: str, values: object) -> None:
        """Set a field's values."""
        self._view(message, path)[self._places[path]] = values

    def crc(self, data: bytes | bytearray) -> int:
        """Return the checksum. It covers the C struct, where the first motor is aligned as on the wire it is not."""
        mode, position = self._first_mode, self._first_position
        padded = (data[len(PREAMBLE) : mode], bytes(position - mode), data[mode : mode + 1], bytes(3))
        struct = b"".join((*padded, data[position : self.size - 4]))
        # This is CRC-32/MPEG-2 of 32-bit words: zlib's, with all bits in the opposite order.
        mirrored = np.frombuffer(struct, "<u4").byteswap().tobytes().translate(_BITS_REVERSED)
        return int.from_bytes(
            (zlib.crc32(mirrored) ^ 0xFFFFFFFF).to_bytes(4, "little").translate(_BITS_REVERSED), "big"
        )

    def stated_crc(self, data: bytes) -> int:
        """Return the checksum that a message carries."""
        return int.from_bytes(data[self.size - 4 : self.size], "little")

    def sealed(self, message: bytearray) -> bytes:
        """Return a message with its checksum."""
        message[-4:] = self.crc(message).to_bytes(4, "little")
        return bytes(message)

    def _view(self, data: bytes | bytearray, path: str) -> Array:
        kind = self._kinds[path]
        return np.frombuffer(data, kind, self.size // kind.itemsize)


@cache
def wire_of(family: str, struct: str) -> Wire:
    """Return the layout of LowState or LowCmd, in the family go or hg."""
    return Wire(family, struct)


def _numbers(family: str, struct: str) -> Iterator[tuple[str, np.dtype]]:
    for member in members(family, struct):
        for _ in range(member.length or 1):
            if member.is_struct:
                yield from ((f"{member.name}.{path}", kind) for path, kind in _numbers(family, member.kind))
            else:
                yield member.name, np.dtype(f"<{member.kind}")
