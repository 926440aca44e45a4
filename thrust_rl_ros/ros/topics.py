"""QoS profiles, and message classes and definitions by the name of their type."""

import re
from importlib import import_module
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from thrust_rl_ros.utils.errors import InputError

# Subscribing best-effort and publishing reliably matches every peer.
# The queue is shared by all publishers of a topic, so it must hold one message from each.
INPUT_QOS = QoSProfile(depth=16, reliability=ReliabilityPolicy.BEST_EFFORT)
NEWEST_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
EVERY_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.RELIABLE)
LATCHED_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_MSG_NAMES = {"boolean": "bool", "octet": "byte", "float": "float32", "double": "float64"}


def message_class(name: str) -> Any:
    """Return the class of a type such as "sensor_msgs/msg/Imu"."""
    parts = name.split("/")
    try:
        return getattr(import_module(f"{parts[0]}.msg"), parts[-1])
    except (ImportError, AttributeError, ValueError):
        raise InputError(f"message type '{name}' was not found. Install and source its package.") from None


def definition_of(name: str) -> str:
    """Return a type's fields and those of the types inside it. The classes are always there, unlike .msg files."""
    types, texts = [name], []
    for current in types:
        lines = [] if current == name else ["=" * 80, f"MSG: {current}"]
        for field, declared in message_class(current).get_fields_and_field_types().items():
            element, array = _split(declared)
            if "/" in element and element not in types:
                types.append(element)
            lines.append(f"{_MSG_NAMES.get(element, element)}{array} {field}")
        texts.append("".join(f"{line}\n" for line in lines))
    return "".join(texts)


def _split(declared: str) -> tuple[str, str]:
    """Turn IDL such as sequence<double, 3> or string<8>[2] into an element's type and its brackets."""
    if sequence := re.fullmatch(r"sequence<(.+?)(?:, (\d+))?>", declared):
        element, array = sequence[1], f"[<={sequence[2]}]" if sequence[2] else "[]"
    else:
        element, bracket, size = declared.partition("[")
        array = bracket + size
    return re.sub(r"<(\d+)>", r"<=\1", element), array
