"""Asks ros2_control whether it clamps commands to the joints' limits, as it does by default from Kilted on."""

import math
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.node import Node

from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.ros.executor import send_request, take_response

PARAMETER = "enforce_command_limits"
_SECONDS_BETWEEN_CALLS = 1.0


class ClampingCheck:
    """It never waits. `fault` is known once the controller manager has answered, and `is_awaited` until then."""

    def __init__(self, node: Node, manager: str) -> None:
        self._node, self._client = node, node.create_client(GetParameters, f"{manager}/get_parameters")
        self._asked_at, self._has_answered, self.is_awaited = -math.inf, False, False
        self.fault: Fault | None = None

    def update(self, now: float) -> None:
        """Ask now and then, since the manager may be started again with another value."""
        response: Any = take_response(self._client)
        if response is not None:
            self._has_answered, clamps = True, any(value.bool_value for value in response.values)
            cause = "ros2_control clamps targets to the joints' limits, past which policies aim to make torque"
            self.fault = Fault("clamping", f"{cause}. Set its {PARAMETER} to false") if clamps else None
        is_there = self._client.service_is_ready()
        self.is_awaited = is_there and not self._has_answered
        if is_there and (self.is_awaited or now - self._asked_at > _SECONDS_BETWEEN_CALLS):
            self._asked_at = now
            send_request(self._client, GetParameters.Request(names=[PARAMETER]))

    def close(self) -> None:
        """Leave the service."""
        self._node.destroy_client(self._client)
