"""Decides when the robot is commanded. docs/unitree.md has the rules."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.messages.topics import DRIVER_BLOCKED, DRIVER_IDLE, DRIVER_READY, DRIVER_STARTING, DRIVER_TAKING_OVER
from thrust_rl_ros.unitree.command import LowCommand
from thrust_rl_ros.unitree.model import UnitreeModel
from thrust_rl_ros.unitree.motion_switcher import MotionSwitcher
from thrust_rl_ros.unitree.network import RobotNetwork
from thrust_rl_ros.unitree.senders import OtherSenders
from thrust_rl_ros.unitree.state import LowState
from thrust_rl_ros.utils.errors import InputError

UPDATE_PERIOD = 0.02
_SECONDS_TO_DISCOVER = 1.0  # A rival or the motion switcher may be found later than the robot's states.
_SECONDS_AT_REST = 0.5
_SECONDS_TO_RELEASE = 8.0
_SECONDS_FOR_FIRST_COMMAND = 2.0
_SECONDS_OF_DAMPING, _REPEATS_ON_EXIT = 1.0, 10
_SECONDS_TO_TELL = 1.0
_REPEAT_SHARE = 0.75
_EMPTY_BATTERY = 5
_RIVAL = "another program sends commands on rt/lowcmd. End it"


class BridgePhase(Enum):
    """What the driver sends: nothing, calls of the motion switcher, the joint commands, or damping for a while."""

    SILENT = "silent"
    RELEASING = "releasing"
    COMMANDING = "commanding"
    DAMPING = "damping"


@dataclass(frozen=True)
class BridgeSettings:
    """Times are in seconds, `state_rate` in Hz and `least_battery` in percent."""

    dry_run: bool = False
    state_rate: float = 500.0
    sensor_timeout: float = 0.1
    command_timeout: float = 0.25
    least_battery: int = 20


class Bridge:
    """The robot's side of the driver. Call `update` every UPDATE_PERIOD.

    `on_state` is called with each state that is to be published, on the thread of Cyclone DDS.
    """

    def __init__(
        self,
        model: UnitreeModel,
        network: RobotNetwork,
        settings: BridgeSettings,
        on_state: Callable[[LowState], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._model, self._network, self._settings, self._on_state = model, network, settings, on_state
        self.state, self.phase = LowState(model), BridgePhase.SILENT
        self._command, self._others = LowCommand(model, self.state), OtherSenders(network)
        self._writer = None if settings.dry_run else network.writer("LowCmd")
        self._switcher = None if settings.dry_run else MotionSwitcher(network)
        self.received = self.malformed = 0
        self._owes_damping = False
        self.last_malformed = self.last_stop = ""
        self._heard_at = self._written_at = self._deadline = self._stopped_at = -math.inf
        self._linked_since = self._at_rest_since = math.inf
        self._spacing = _REPEAT_SHARE / settings.state_rate
        self._newest: Any = None
        self._error: Exception | None = None
        self._lock = threading.Lock()
        with self._lock:
            self._reader = network.reader("LowState", on_data=self._take_state)

    def request(self) -> None:
        """Take over the robot, unless `update` says why not."""
        with self._lock:
            now = self._clock()
            if (
                self._switcher
                and self.phase in (BridgePhase.SILENT, BridgePhase.DAMPING)
                and not (self._wait(now) or self._obstacle(now))
            ):
                self._switcher.forget()
                self.phase, self._deadline, self.last_stop = BridgePhase.RELEASING, now + _SECONDS_TO_RELEASE, ""

    def cancel(self) -> None:
        """Give up taking the robot over."""
        with self._lock:
            if self.phase is BridgePhase.RELEASING:
                self._stop("", self._clock())

    def set_gains(self, gains: JointSample) -> None:
        """Take gains, for the targets that follow."""
        with self._lock:
            try:
                self._command.set_gains(gains)
            except InputError as error:
                self._stop(f"bad gains came: {error}".rstrip("."), self._clock())

    def set_targets(self, targets: JointSample) -> None:
        """Send targets on, if the robot has been taken over."""
        with self._lock:
            now = self._clock()
            self._check_deadlines(now)
            if self.phase is BridgePhase.COMMANDING:
                try:
                    self._command.set_targets(targets, now)
                except InputError as error:
                    self._stop(f"a bad command came: {error}".rstrip("."), now)
                else:
                    self._deadline = now + self._settings.command_timeout
                    self._write(now)

    def update(self) -> tuple[str, str]:
        """Look after all that is not urgent. Return one of the driver's states, and the reason for it."""
        if self._error:
            raise self._error
        with self._lock:
            now = self._clock()
            self._check_deadlines(now)
            self._others.listen(now)
            if self.phase is BridgePhase.COMMANDING:
                if cause := _RIVAL if self._others else self._failure():
                    self._stop(cause, now)
            else:
                self._at_rest_since = min(self._at_rest_since, now) if self.state.is_at_rest() else math.inf
            if self.phase is BridgePhase.RELEASING:
                self._go_on_releasing(now)
            elif self._switcher and self.phase is not BridgePhase.COMMANDING and self.is_linked(now):
                self._switcher.update(now, may_release=False)
            self._damp_only_a_free_robot(now)
            self._repeat(now)
            return self._status(now)

    def is_linked(self, now: float) -> bool:
        """Return whether states come, as of that time on its clock."""
        return now - self._heard_at <= self._settings.sensor_timeout

    def close(self) -> None:
        """Leave the motors damped, and the network."""
        with self._lock:
            self._stop("the driver has ended", self._clock())
        for _ in range(_REPEATS_ON_EXIT if self.phase is BridgePhase.DAMPING else 0):  # Any one may be lost.
            time.sleep(UPDATE_PERIOD)
            with self._lock:
                self._write(self._clock())
        self._network.close()

    def _take_state(self) -> None:
        try:
            with self._lock:
                for sample in self._reader.take(1):
                    self._store(sample, self._clock())
        except Exception as error:  # The library would swallow it.
            self._error = error

    def _store(self, sample: Any, now: float) -> None:
        if now - self._heard_at < self._spacing:
            return
        try:
            self.state.store(sample.data)
        except MalformedMessageError as error:
            self.malformed, self.last_malformed = self.malformed + 1, str(error)
            return
        if not self.is_linked(now):
            self._check_deadlines(now)
            self._linked_since, self._at_rest_since = now, math.inf
        self._heard_at = now
        self._newest, self.received = sample, self.received + 1
        self._on_state(self.state)
        self._check_deadlines(now)
        self._repeat(now)

    def _damp_only_a_free_robot(self, now: float) -> None:
        """After a lost link the robot may still hold our last command, or have its own controller back."""
        if self.phase is BridgePhase.DAMPING and (self._others or self._controller(now)):
            self.phase = BridgePhase.SILENT
        if self._owes_damping and self.phase is BridgePhase.SILENT and self.is_linked(now) and not self._wait(now):
            self._owes_damping = False
            if not (self._others or self._controller(now)):
                self.phase, self._deadline = BridgePhase.DAMPING, now + _SECONDS_OF_DAMPING

    def _check_deadlines(self, now: float) -> None:
        if self.phase is BridgePhase.SILENT:
            return
        if self.phase is BridgePhase.DAMPING:
            self.phase = BridgePhase.SILENT if now > self._deadline else BridgePhase.DAMPING
        elif not self.is_linked(now):
            self._owes_damping = self.phase is BridgePhase.COMMANDING
            self._stop(self._lost_link(), now)
        elif now > self._deadline and self.phase is BridgePhase.RELEASING:
            cause = _RIVAL if self._others and not self._controller(now) else "Unitree's controller did not let go"
            self._stop(f"{cause}. See docs/unitree.md", now)
        elif now > self._deadline:
            timeout = f"no command came for {self._settings.command_timeout:g} s. Check the computer's load"
            self._stop(timeout if self._command.is_driving else "", now)

    def _stop(self, cause: str, now: float) -> None:
        """Nothing but a new request leads back from here."""
        if self.phase in (BridgePhase.COMMANDING, BridgePhase.RELEASING):
            self.phase = BridgePhase.DAMPING if self.phase is BridgePhase.COMMANDING else BridgePhase.SILENT
            self.last_stop, self._stopped_at, self._deadline = cause, now, now + _SECONDS_OF_DAMPING
            self._command.damp()
            self._written_at, self._at_rest_since = -math.inf, math.inf
            self._repeat(now)

    def _go_on_releasing(self, now: float) -> None:
        assert self._switcher is not None
        is_free = self._controller(now) == "" or not self._switcher.exists
        if self._controller(now) and (obstacle := self._obstacle(now)):
            self._stop(obstacle, now)
        elif is_free and not self._others:
            self.phase, self._deadline = BridgePhase.COMMANDING, now + _SECONDS_FOR_FIRST_COMMAND
            self._command.damp()
        else:
            self._switcher.update(now, may_release=True)

    def _controller(self, now: float) -> str | None:
        return self._switcher.controller(now) if self._switcher else None

    def _wait(self, now: float) -> str:
        """Return what must first be known of the robot, if anything."""
        if not self.received:
            where = f"on {self._network.interface}, domain {self._network.domain}"
            return f"no LowState of a {self._model.name} comes {where}. Check the cable, the address and the model"
        if not self.is_linked(now):
            return ""
        if now - self._linked_since < _SECONDS_TO_DISCOVER:
            return "it is still listening to the robot's network. Ask again in a second"
        if self._switcher and self._switcher.exists and self._controller(now) is None:
            return "the robot does not say whether Unitree's controller runs. Wait until it has started up"
        return ""

    def _obstacle(self, now: float) -> str:
        """Return what someone must put right before the robot is taken over, if anything."""
        if not self.is_linked(now):
            return self._lost_link()
        if self._settings.dry_run:
            return "this is a dry run, which only listens. To move, launch without dry_run"
        if cause := self._failure() or self._low_battery():
            return cause
        robot = self._reader.sender_of(self._newest) if self._others else None
        if self._others and not (self._controller(now) and self._others.may_be_the_makers(robot)):
            return _RIVAL
        if now - self._at_rest_since < _SECONDS_AT_REST:
            how = "Lay it down" if self._model.can_lie else "Hang it in its harness, and put it into damping"
            return f"the robot is not at rest, and would fall. {how} with the remote"
        return ""

    def _failure(self) -> str:
        charge = self.state.battery
        is_empty = charge is not None and charge < min(_EMPTY_BATTERY, self._settings.least_battery)
        return "the battery is empty. Charge it" if is_empty else self.state.failure()

    def _low_battery(self) -> str:
        charge, least = self.state.battery, self._settings.least_battery
        return f"the battery is under {least}%. Charge it" if charge is not None and charge < least else ""

    def _lost_link(self) -> str:
        return f"the link is lost: no LowState came for {self._settings.sensor_timeout:g} s. Check the cable"

    def _status(self, now: float) -> tuple[str, str]:
        if self.phase is BridgePhase.RELEASING:
            return DRIVER_TAKING_OVER, ""
        if self.phase is BridgePhase.COMMANDING:
            obstacle = "" if self._command.is_driving else self._low_battery()
            return (DRIVER_BLOCKED, obstacle) if obstacle else (DRIVER_READY, "")
        if self.last_stop and now - self._stopped_at < _SECONDS_TO_TELL:
            return DRIVER_BLOCKED, self.last_stop
        if wait := self._wait(now):
            return DRIVER_STARTING, wait
        obstacle = self._obstacle(now)
        return (DRIVER_BLOCKED, obstacle) if obstacle else (DRIVER_IDLE, self.last_stop)

    def _repeat(self, now: float) -> None:
        """Unitree's own programs command at 500 Hz, and its simulator runs the PD law only when a command comes."""
        if self.phase in (BridgePhase.COMMANDING, BridgePhase.DAMPING) and now - self._written_at >= self._spacing:
            self._write(now)

    def _write(self, now: float) -> None:
        assert self._writer is not None
        self._writer.write_raw(self._command.encode())
        self._written_at = now
