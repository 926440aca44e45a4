"""What the Unitree driver reports about itself and its robot."""

import time

from thrust_rl_ros.messages.topics import DRIVER_BLOCKED, DRIVER_IDLE, DRIVER_READY, DRIVER_STARTING, DRIVER_TAKING_OVER
from thrust_rl_ros.unitree.bridge import Bridge, BridgeSettings
from thrust_rl_ros.utils.status import Level, Status, warning_or

_DOING = {
    DRIVER_IDLE: "sending no commands until a request to move",
    DRIVER_TAKING_OVER: "releasing Unitree's controller",
    DRIVER_READY: "in charge of the motors",
    DRIVER_STARTING: "cannot take the robot over yet",
    DRIVER_BLOCKED: "cannot take the robot over",
}
_REPORTS_FOR_DISCOVERY = 2


class BridgeReport:
    """The driver's diagnostic statuses. Each report covers the time since the last."""

    def __init__(self, bridge: Bridge, settings: BridgeSettings) -> None:
        self._bridge, self._settings = bridge, settings
        self._reports = self._received = self._malformed = 0
        self._lost_frames: int | None = None
        self._reported_at = time.monotonic()

    def statuses(self, state: str, reason: str) -> list[Status]:
        """Return every status. The arguments are what `Bridge.update` has returned last."""
        self._reports += 1
        message = ": ".join(filter(None, (_DOING.get(state), reason)))
        is_news = self._reports > _REPORTS_FOR_DISCOVERY
        control = Status("Control", Level.WARN if reason else Level.OK, message, {"state": state}, is_news)
        return [control, self._link(), *([self._motors(), self._battery()] if self._bridge.received else [])]

    def _link(self) -> Status:
        bridge, now = self._bridge, time.monotonic()
        values: dict[str, object] = {"rate_hz": (bridge.received - self._received) / (now - self._reported_at)}
        values |= {"malformed": bridge.malformed, "mode_machine": bridge.state.mode_machine}
        findings = [f"dropped a LowState: {bridge.last_malformed}"] * (bridge.malformed > self._malformed)
        self._received, self._malformed, self._reported_at = bridge.received, bridge.malformed, now
        if not (bridge.is_linked(now) or findings):
            return Status("Link", Level.ERROR, "no LowState comes", values, worth_logging=False)
        return warning_or("Link", findings, "states come", values)

    def _motors(self) -> Status:
        state = self._bridge.state
        hottest = state.temperatures().max(axis=1)
        values: dict[str, object] = {f"{name}_celsius": hottest[slot] for name, slot in state.slots.items()}
        lost_before, self._lost_frames = self._lost_frames, state.lost_frames()
        if failure := state.failure():
            return Status("Motors", Level.ERROR, failure, values, worth_logging=False)
        findings = [f"the motor of {names} is nearly too hot. Let it cool"] if (names := state.nearly_too_hot()) else []
        if lost_before is not None and self._lost_frames > lost_before:
            findings.append("the robot loses messages to its motors. Check their cables")
        return warning_or("Motors", findings, "no fault", values)

    def _battery(self) -> Status:
        if (charge := self._bridge.state.battery) is None:
            return Status("Battery", Level.OK, "not reported: watch the robot's own display")
        findings = ["it is low. Lay the robot down before it stops"] * (charge < self._settings.least_battery)
        return warning_or("Battery", findings, "charged", {"percent": charge})
