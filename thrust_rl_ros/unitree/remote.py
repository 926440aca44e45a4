"""Unitree's remote control, as the axes and buttons of ROS's `game_controller_node`."""

import math
import struct

_FIELDS = struct.Struct("<2xH3f4xf")
# The offset and the sign of the axes that Unitree's programs read as forward, left and yaw.
STICKS = {20: 1.0, 4: -1.0, 8: -1.0}
_KEYS = "R1 L1 start select R2 L2 F1 F2 A B X Y up right down left".split()  # noqa: SIM905
# That node's guide button and its two stick buttons have no match, so F1 and F2 stand for the latter.
_BUTTONS = "A B X Y select - start F1 F2 L1 R1 up down left right".split()  # noqa: SIM905


def read_remote(data: bytes) -> tuple[list[float], list[int]] | None:
    """Return the axes and the buttons of LowState's 40 bytes, or None if no remote is on. Left and up are positive."""
    if not any(data):
        return None
    bits, left_x, right_x, right_y, left_y = _FIELDS.unpack_from(data)
    held = {key for bit, key in enumerate(_KEYS) if bits >> bit & 1}
    sticks = [
        max(-1.0, min(axis, 1.0)) if math.isfinite(axis) else 0.0 for axis in (-left_x, left_y, -right_x, right_y)
    ]
    return [*sticks, -float("L2" in held), -float("R2" in held)], [int(key in held) for key in _BUTTONS]
