"""Decides what the robot is commanded, and stops it when a guard finds a fault. docs/safety.md has the rules."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thrust_rl_ros.contract.limits import POSITION
from thrust_rl_ros.contract.policy_set import REQUESTS
from thrust_rl_ros.drivers.base import CommandContext, Driver, Message
from thrust_rl_ros.inference.loading import LoadedSet
from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.messages.topics import (
    CANCEL,
    DRIVER_REQUEST_TOPIC,
    ESTIMATE_TOPIC,
    STEP_TOPIC,
    TAKE_OVER,
)
from thrust_rl_ros.supervisor.diagnostics.setup_checks import SetupChecks
from thrust_rl_ros.supervisor.diagnostics.timing import Timing
from thrust_rl_ros.supervisor.events import Events
from thrust_rl_ros.supervisor.gamepad import Gamepad
from thrust_rl_ros.supervisor.guards import Guards
from thrust_rl_ros.supervisor.handover import Handover
from thrust_rl_ros.supervisor.modes import Mode, ModeMachine
from thrust_rl_ros.supervisor.operator import Operator
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.policy_slot import PolicySlot
from thrust_rl_ros.supervisor.policy_switcher import PolicySwitcher
from thrust_rl_ros.supervisor.posture import UPRIGHT_TILT
from thrust_rl_ros.supervisor.request_topics import EmergencyStop, SwitchTopic
from thrust_rl_ros.supervisor.sequencer import PolicySequencer
from thrust_rl_ros.supervisor.standing import StandWatch
from thrust_rl_ros.supervisor.wiring import Deserialisers, build_sync
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.types import Array

_SECONDS_UNHEARD = 1.0
# After one of these, start_mode would start the robot in the hands of whoever sets it right.
_SET_RIGHT_BY_HAND = ("tilt", "position", "velocity", "imu", "rival", "limits", "evidence", "clamping", "driver")
_SHORT_PERIOD = 0.01  # A look between two steps that are closer than this costs more than it gains.


@dataclass(frozen=True)
class Clocks:
    """The time, as the caller has it: `steady` in seconds, and ROS time in nanoseconds."""

    steady: Callable[[], float]
    ros: Callable[[], int]
    simulated: bool = False


class Supervisor:
    """The control loop without ROS: it takes sensor messages and requests, and sends guarded joint commands.

    Call `receive` with every message, then `step` if `is_due`, and `watch` after any `watch_period` without a step.
    All that it has to say goes to `send`, as a topic and a serialised message.
    """

    def __init__(
        self,
        policies: LoadedSet,
        driver: Driver,
        parameters: PolicyParameters,
        clocks: Clocks,
        send: Callable[[str, bytes], None],
        deserialisers: Deserialisers | None = None,
    ) -> None:
        self.driver, self.parameters, self.clocks, self._send = driver, parameters, clocks, send
        self.policy_set, self.events = policies.listing, Events(send)
        self.sync = sync = build_sync(policies, parameters, clocks.simulated, deserialisers)
        period = min(policy.runner.spec.control_dt for policy in policies.policies.values())
        self.watch_period = period if period < _SHORT_PERIOD else period / 2
        self.gamepad = Gamepad(parameters, self.policy_set) if parameters.gamepad else None
        self.handover = Handover(parameters.sensor_timeout) if driver.takes_over and not parameters.dry_run else None
        self._emergency_stop = EmergencyStop(parameters.emergency_stop_timeout)
        self._switch_topic = SwitchTopic() if len(policies.policies) > 1 else None
        self._beside_sync = [*filter(None, (self.gamepad, self.handover, self._emergency_stop, self._switch_topic))]
        self.inputs = [*sync.inputs, *self._beside_sync]
        self.guards = Guards(sync, parameters, period)
        driver.attach(sync.joints, period)
        # A dry run does not even advertise them.
        self.command_topics = {} if parameters.dry_run else driver.topics
        self.switcher = PolicySwitcher(policies, sync, self.guards, driver, parameters, clocks.steady)
        self._operator = Operator(sync, self.gamepad, parameters.acceleration)
        self.sequencer = PolicySequencer(
            self.policy_set, self.switcher, self._operator, sync, parameters.settle_seconds
        )
        self.setup_checks = SetupChecks(sync)
        self.timing = Timing(period)
        self.fault: Fault | None = None
        self.unreported_fault: Fault | None = None
        # A reason not to start that only the caller can know.
        self.hindrance: Fault | None = None
        self.trips = 0
        self.is_active = self._takes_requests = False
        self.is_moving = False
        self.is_commanding = False
        self._modes, self._stand_watch = ModeMachine(parameters), StandWatch(sync)
        self._start_mode = Mode.PASSIVE
        self._start_cause = ""
        self._joint_command = self.safe_command()
        self._last_step = self._last_sent = self._heard_at = self._clock = -math.inf
        self._joints_followed = 0
        self._update_time()

    @property
    def mode(self) -> Mode:
        """What the robot is doing."""
        return Mode.DAMPING if self.fault else self._modes.phase.mode

    @property
    def is_running(self) -> bool:
        """Whether the policy commands the robot: in run, or to balance it in stand."""
        return self._modes.phase.by_policy

    @property
    def is_due(self) -> bool:
        """Whether `step` may have something to do."""
        return self.is_active and (self.sync.is_due or self._effort_is_due)

    def activate(self) -> None:
        """Take requests from now on. A fault stays."""
        self.is_active = self._takes_requests = True
        start_mode = Mode.RUN if self.parameters.dry_run else Mode(self.parameters.start_mode)
        self._start_mode = Mode.PASSIVE if self.fault else start_mode
        self._start_cause = "this is a dry run" if self.parameters.dry_run else "start_mode asked for it"
        self.events.cause = "an earlier fault is still latched" if self.fault else "the node was activated"
        self._announce()

    def wind_down(self) -> None:
        """Change to the safe command, without a fault, and take no request to move until the next activation."""
        self._takes_requests = False
        self._rest("the node was stopped")

    def deactivate(self, is_taken_over: bool = False) -> None:
        """Send the safe command in the form that a driver may hold for good, unless another goes on with it."""
        self.wind_down()
        if self.is_heard and not is_taken_over:
            # By the end of time every joint is stale, so an effort is zero.
            context = CommandContext(self.switcher.joint_limits, self.clocks.ros(), math.inf, is_safe=True)
            self._publish(self.driver.encode(self._joint_command, context))
        self.is_active = self.is_commanding = False

    def ask(self, request: str, asker: str = "a caller", is_name: bool = False) -> str:
        """Meet one of REQUESTS, or run the policy of that name. Return what will follow, or raise InputError.

        With `is_name`, it can only be a policy's.
        """
        self._update_time()
        try:
            if request not in (slots := self.switcher.slots) and (is_name or request not in REQUESTS):
                raise InputError(f"no policy has that name. {did_you_mean(request[:60], slots)}")
            outlook = self._meet(request, asker)
        except InputError as error:
            self.events.say(f"{asker} asks for {request:.60}, which is refused: {str(error).rstrip('.')}")
            raise
        if request != "stop":  # Its change of mode has said who asked, and a button that is held asks on and on.
            self.events.say(f"{asker} asks for {request}: {outlook}")
        self._announce()
        return outlook

    def begin_swap(self, path: Path) -> None:
        """Start to load a policy in place of the active one, or raise InputError."""
        self.sequencer.require_free(self.is_running)
        if self.is_running and self.sequencer.is_under_way:
            raise InputError("a switch is under way. Try again when it has ended.")
        self.switcher.begin_swap(path, self.is_moving)

    def poll_swap(self) -> bool:
        """Move a swap on. Return whether it has just ended, one way or the other."""
        if has_ended := self.switcher.poll_swap(self.is_moving, self.is_running):
            self._announce()
        return has_ended

    def blocking_fault(self, slot: PolicySlot | None = None) -> Fault | None:
        """Return why the robot must not move, if so: under the active policy, or another."""
        joints, gamepad, now = self.sync.joints, self.gamepad, self.sync.now
        joint_command = self._joint_command if self.is_moving and not self.parameters.dry_run else None
        slot = slot or self.switcher.active
        fault = None if self.is_moving or self.parameters.dry_run else self.switcher.unfit_policy()
        fault = fault or self.guards.robot(slot, joint_command, slot.index if self.is_running else None)
        if self.handover and (not fault or fault.guard in ("absent", "stale")):  # The driver knows why.
            fault = self.handover.fault(now, self.is_moving) or fault
        fault = fault or self._emergency_stop.problem(now)
        # No goal asks for nothing, so only a stop can halt such a policy.
        if not fault and gamepad and (self.parameters.deadman_action == "stop" or slot.takes_goal):
            fault = gamepad.release(now)
        if fault or self.is_moving:
            return fault
        if (unknown := np.isnan(joints.held_position)).any():
            return Fault(
                "absent", f"joint_states: the position of {joints.chosen(unknown)} is unknown. Check its driver"
            )
        fault = self.hindrance or self.guards.rivals.unreadiness(now) or self.guards.sensor_rate()
        fault = fault or self.driver.held.unreadiness(now)
        return fault or (gamepad.unreadiness(now) if gamepad else None)

    def safe_command(self) -> Array:
        """Return the joint command (5, joints) that would stop the robot now."""
        return self.switcher.active.safe.command()

    def trip(self, fault: Fault, cause: str = "") -> None:
        """Latch a fault, and send the safe command. Of several faults the first stands."""
        joints = self.sync.joints
        self.trips += 1
        if not self.fault:
            self.fault = fault
            self.unreported_fault = self.unreported_fault or fault
        # A robot that was never commanded must not be sent to a position at which it no longer is.
        is_there = not joints.problem(self.sync.now) and (joints.held_position == joints.position).all()
        is_there &= not self.driver.held.unreadiness(self.sync.now)
        # Whatever holds a fixed robot knows its load, and we do not.
        if self.is_active and is_there and not self.switcher.active.safe.holds:
            self.is_commanding = True
        self._rest("a fault came", cause or f"a fault came: {describe(fault).partition('. ')[0]}")

    def receive(self, source: Input, data: bytes, arrived: float = math.inf) -> None:
        """Take a serialised message. One that has waited comes with the steady time at which it `arrived`."""
        self._update_time(arrived)
        if not self.sync.receive(source, data):
            return
        if source is self.sync.joints:
            if not (self.is_moving or self.is_heard):
                self.switcher.active.safe.note_pause()
            if self.driver.held.names and (self.driver.computes_torque or not self.is_moving):
                self.driver.held.note(data, self.sync.now, self.is_moving or self.is_heard)
            self._heard_at = self.clocks.steady()
            if self.guards.rivals.joint_publishers > 1:
                self.guards.rivals.note_joints(self.sync.now)
        elif source is self.gamepad:
            self._on_gamepad(self.gamepad)
        elif source is self._emergency_stop and source.flaw and not self.fault:
            self.ask("stop", f"the topic {source.topic}")
        elif source is self._switch_topic and self._switch_topic.request:
            with suppress(InputError):  # Its event has the reason.
                self.ask(self._switch_topic.request, f"the topic {source.topic}", is_name=True)
        if source.flaw and self.is_moving and (source in self.sync.sensors or source is self.handover):
            self._trip_on(self.guards.message(source))

    def step(self) -> bool:
        """Return whether a sample was complete, and answered. Between steps, an effort follows each joint state."""
        started = self.clocks.steady()
        if not (self.is_active and self.sync.take()):
            if self._effort_is_due:
                self._send_effort()
            return False
        self.guards.lag.note_sample(
            0.0 if self.clocks.simulated else self.clocks.ros() / NANOSECONDS - self.clocks.steady()
        )
        if self._start_mode is not Mode.PASSIVE:
            self._start_unasked()
        if self.is_moving:
            self._check_robot()
        if self.is_moving:
            self._move(started)
        else:
            self._send_safe()
        self._watch_posture()
        return True

    def watch(self) -> None:
        """Run the guards, whether or not messages come, and keep the safe command going."""
        self._update_time()
        if self.is_moving:
            self._check_robot()
        elif self.handover and self.handover.is_awaited:
            self._trip_on(self.blocking_fault())
        if not self.is_moving:
            if self.clocks.steady() - self._last_sent >= self.watch_period:
                self._send_safe()
        elif self.driver.computes_torque and self.sync.now - self.sync.joints.arrived > self.watch_period:
            self._send_effort()

    @property
    def is_heard(self) -> bool:
        """Whether commands go out. A driver that has gone may come back with the robot in another pose."""
        return self.is_commanding and self.clocks.steady() - self._heard_at < _SECONDS_UNHEARD

    @property
    def _effort_is_due(self) -> bool:
        return self.driver.computes_torque and self.is_commanding and self.sync.joints.received > self._joints_followed

    def _update_time(self, latest: float = math.inf) -> None:
        clock, fault = self.clocks.steady(), None
        if latest < clock:
            clock = max(latest, self._clock)
        if self.clocks.simulated:
            simulated = self.clocks.ros() / NANOSECONDS
            # While /clock stands still, the sensors age on the steady clock.
            fault, stalled = self.guards.clock(simulated, clock)
            clock = simulated + stalled
        self.sync.update_time(clock)
        if clock < self._clock:
            self._last_step = clock
            self._modes.shift(clock - self._clock)
            self.guards.forget()
            for source in self._beside_sync:
                source.forget()
        self._clock = clock
        if fault and self.is_moving:
            self.trip(fault)

    def _on_gamepad(self, gamepad: Gamepad) -> None:
        for request, buttons in gamepad.requests:
            with suppress(InputError):  # Its event has the reason.
                self.ask(request, f"the gamepad's {buttons}")
        if self.is_moving and self.parameters.deadman_action == "stop":
            self._trip_on(gamepad.release(self.sync.now))

    def _meet(self, request: str, asker: str) -> str:
        cause = f"{asker} asked for {request}"
        if request == "stop":
            self.trip(Fault("stop", "emergency stop", f"by {asker}"), cause)
            return "the robot is stopped, until a clear"
        if request == "clear":
            if pressed := self._emergency_stop.flaw:
                raise InputError(f"{pressed.message}.")
            self.fault, self.events.cause = None, cause
            self.guards.lag.accept_clock_steps()
            if self.is_moving or (self.handover and self.handover.is_awaited):
                return "there is no fault, so nothing changes"
            self.switcher.select(self.switcher.first, cause)
            return "there is no fault now, and nothing moves until the next request"
        if not self._takes_requests:
            raise InputError("the node is not active. Activate it first.")
        if self.fault:
            raise InputError(f"a fault is latched: {describe(self.fault)}. Clear it first.")
        self._request(request, cause)
        if self.handover and self.handover.is_awaited:
            return f"the driver takes the robot over, and then the mode is {self._start_mode.value}"
        return self.sequencer.outlook(self._modes, self.sync.now) if self.is_moving else "the robot is passive already"

    def _request(self, request: str, cause: str) -> None:
        """A policy's name is a request to run that policy."""
        switcher, sequencer, now = self.switcher, self.sequencer, self.sync.now
        named, before = switcher.slots.get(request), switcher.active
        goal = Mode.RUN if named else Mode(request)
        slot = named or sequencer.default(self.is_moving, self.is_running)
        if goal is not Mode.LIE and not self.is_moving and (fault := self.blocking_fault(slot)):
            raise InputError(f"{describe(fault)}{sequencer.advice_after(fault)}.")
        if named or (goal is Mode.RUN and not self.is_running):
            sequencer.require_possible(slot, self.is_moving, self.is_running)
        if self.is_running:
            self._request_mode(goal, cause, sequencer.chain_from(named or switcher.incoming or slot)[-1])
            sequencer.begin(slot, cause)
            return
        if self.is_moving and named and slot is not before:
            if not (slot.can_halt or self._modes.has_arrived(now)):
                raise InputError("the robot is still on its way to a pose. Ask again when it stands.")
            if fault := self.guards.limits(slot, None):
                raise InputError(f"under the limits of {slot.name}, {fault.message}.")
        switcher.select(slot, cause)
        try:
            self._request_mode(goal, cause, slot)
        except InputError:
            switcher.select(before, before.cause)
            raise

    def _start_unasked(self) -> None:
        slot, blocking_fault = self.switcher.active, self.blocking_fault()
        if not blocking_fault:
            try:
                if self._start_mode is Mode.RUN and not (self.handover and self.handover.is_awaited):
                    if self._operator.lack_of_goal(slot):
                        return
                    self.sequencer.require_possible(slot, is_moving=False, is_running=False)
                self._request_mode(self._start_mode, self._start_cause, slot)
            except InputError as error:
                self.trip(Fault("fall", str(error).rstrip(".")))
        elif self.handover and self.handover.is_awaited:
            self.trip(blocking_fault)
        elif blocking_fault.guard in _SET_RIGHT_BY_HAND and not self.parameters.dry_run:
            self._start_mode = Mode.PASSIVE

    def _request_mode(self, goal: Mode, cause: str, slot: PolicySlot) -> None:
        if self.handover and not (self.handover.is_ready or self.is_moving or goal is Mode.LIE):
            # Targets that set out before the motors follow them would reach those as a jolt.
            self._start_mode, self._start_cause = goal, cause
            if self.handover.begin_wait(self.sync.now):
                self._publish([(DRIVER_REQUEST_TOPIC, encode_string(TAKE_OVER))])
            return
        self._drop_waiting_start()
        if self.policy_set.entries[slot.name].when:
            self._modes.run_at_once()
        else:
            self._modes.request(goal, slot, self.sync.joints.position, self.sync.now)
        self.events.cause = cause
        if not self.is_moving and self.mode is not Mode.PASSIVE:
            self.is_moving, self._last_step = True, self.sync.now
            self._joint_command = self.safe_command()
            self.sync.lock_sources(True)
            self.driver.restart()
            self.timing.restart()

    def _drop_waiting_start(self) -> None:
        self._start_mode = Mode.PASSIVE
        if self.handover and self.handover.end_wait():
            self._publish([(DRIVER_REQUEST_TOPIC, encode_string(CANCEL))])

    def _check_robot(self) -> None:
        if fault := self.blocking_fault() or self.guards.lateness(self._last_step):
            self.trip(fault)

    def _trip_on(self, fault: Fault | None) -> None:
        if fault:
            self.trip(fault)

    def _move(self, started: float) -> None:
        modes, switcher, sync = self._modes, self.switcher, self.sync
        now, joints, last_position = sync.now, sync.joints, self._joint_command[POSITION]
        period, sequencer = sync.schedule.period, self.sequencer
        if modes.phase.by_policy and modes.is_halting and sequencer.is_under_way:
            modes.keep_policy(now + period)
        is_upright = not (modes.is_halting and sync.imu) or sync.imu.tilt() < UPRIGHT_TILT
        if modes.advance(now, self._joint_command, joints.position, is_upright):
            last_position = joints.position
            self._stand_watch.reset()
            switcher.change_phase()
        phase, goal = modes.phase, modes.phase.pose
        if phase.mode is Mode.PASSIVE:
            self._rest("the robot lay down", self.events.cause)
            return
        if phase.by_policy:
            self._operator.advance(switcher.active, modes.is_halting or sequencer.wants_halt)
            incoming = switcher.incoming
            goal, fault = switcher.infer(self._operator.command_for)
            if incoming and switcher.refusal:
                self.events.say(f"the policy stays {switcher.active.name}: {switcher.refusal.rstrip('.')}")
            if goal is None:
                self._update_time()  # After an overrun, the joints are no longer fresh.
                self._trip_on(fault)
                self._record_step(0.0)
                return
        joint_command, share = modes.blend(now, self.safe_command() if goal is None else goal)
        joint_limits = switcher.joint_limits
        self.driver.apply_own_gains(joint_command, joint_limits)
        if "target_rate" not in self.guards.off:
            joint_limits.bound_rates(joint_command, last_position, period)
        if "torque" not in self.guards.off:
            self.setup_checks.note_torque_limit(joint_limits.bound_torque(joint_command, joints.readings))
        self._joint_command, self._last_step = joint_command, now
        self.is_commanding = True
        self._send_joint_command(joints.newest_stamp or self.clocks.ros())
        duration = self.clocks.steady() - started
        self._announce()
        if phase.by_policy or phase.pose is not None:
            switcher.active.safe.note_motion(joint_command, sync.schedule.period)
        if phase.by_policy:
            self._record_step(0.0 if self.parameters.dry_run else share)
            self.setup_checks.note_policy_step(switcher.active)
        if not self.parameters.dry_run:
            self.setup_checks.note_joint_command(joint_command)
        age = sync.sensor_age(self.clocks.ros())
        self.timing.note_step(now, duration, age, sync.schedule.just_missed, sync.just_skipped)
        if phase.by_policy:
            self._trip_on(sequencer.after_step())

    def _watch_posture(self) -> None:
        """This follows a step's command, which it would delay."""
        modes, guards, slot, now = self._modes, self.guards, self.switcher.active, self.sync.now
        phase, watch = modes.phase, self._stand_watch
        is_posing = phase.mode is Mode.STAND and not phase.by_policy and not self.parameters.dry_run
        # The next step may be the policy's.
        is_standing_up = is_posing and not modes.has_arrived(now + 2 * self.sync.schedule.period)
        if is_standing_up or (is_posing and not slot.posture.holds_pose):
            watch.note_step(slot, self._joint_command)
        if guards.imu:
            guards.imu.note_sample(now, self.sync.joints.position if is_standing_up and watch.is_on_feet else None)
            if not is_standing_up:
                guards.imu.judge_standing_up(slot.posture.legs)
        if is_posing and not is_standing_up and phase.pose is slot.joint_limits.stand and (fault := guards.stand(slot)):
            self.trip(fault)
        # Without a command to zero, the policy would start its task unasked.
        elif is_posing and watch.is_tipping and not slot.posture.holds_pose and slot.can_halt:
            modes.hand_to_policy()
        elif (phase.by_policy or (is_posing and modes.has_arrived(now))) and not self.parameters.dry_run:
            self._trip_on(guards.fall(slot, slot.index if phase.by_policy else None))

    def _record_step(self, share: float) -> None:
        self.sync.stamps[0] = self.clocks.ros()
        if (estimate := self.sync.estimate) and estimate.is_estimated:
            self._send(ESTIMATE_TOPIC, estimate.message)
        for record in self.switcher.step_records(share):
            self._send(STEP_TOPIC, record)

    def _rest(self, reason: str, cause: str = "") -> None:
        self.events.cause = cause or reason
        if self.is_moving:
            self._heard_at = self.clocks.steady()
        self.is_moving = False
        self.sync.lock_sources(False)
        self._drop_waiting_start()
        self.switcher.drop_incoming(f"{reason} while it was blended in")
        self._modes.rest()
        self.sequencer.cancel()
        self._operator.reset()
        if not self.fault:
            self.switcher.select(self.switcher.first, reason)
        self._joint_command = self.safe_command()
        self._send_safe()
        self._announce()

    def _send_safe(self) -> None:
        if self.is_heard and not self.driver.held.lacks_targets:
            self._joint_command = self.safe_command()
            self._send_joint_command(self.clocks.ros())

    def _send_joint_command(self, stamp: int) -> None:
        self._last_sent, self._joints_followed = self.clocks.steady(), self.sync.joints.received
        context = self._context(stamp)
        self._publish(self.driver.encode(self._joint_command, context))

    def _send_effort(self) -> None:
        self._joints_followed = self.sync.joints.received
        context = self._context(self.clocks.ros())
        self._publish(self.driver.encode_torque(self._joint_command, context))

    def _context(self, stamp: int) -> CommandContext:
        is_frozen = self.fault is not None and self.fault.guard == "frozen"
        return CommandContext(self.switcher.joint_limits, stamp, self.sync.now, not self.is_moving, is_frozen)

    def _publish(self, messages: list[Message]) -> None:
        if self.command_topics:
            for topic, data in messages:
                self._send(topic, data)

    def _announce(self) -> None:
        self.events.announce(self.mode, self.switcher.active)


def describe(fault: Fault) -> str:
    """Return a fault's message with its reading."""
    cause, _, advice = fault.message.partition(". ")
    return (f"{cause} ({fault.reading})" if fault.reading else cause) + (advice and f". {advice}")
