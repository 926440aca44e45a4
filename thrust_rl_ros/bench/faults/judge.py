"""Holds what a driver receives to the rules in docs/safety.md. It sees only what the robot would."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from thrust_rl_ros.bench.faults.switch_judge import SwitchJudge

PERIOD = 0.02
JOINTS = ("hip", "knee", "wheel", "tail", "neck")
WHEEL = JOINTS.index("wheel")
KP, KD, DAMPING = (30.0, 40.0, 0.0, 0.0, 10.0), (0.5, 1.0, 1.5, 0.0, 0.3), (2.0, 2.0, 1.0, 0.5, 1.0)
POSE_KP, POSE_KD = 60.0, 1.0
POSITION_LIMIT, MARGIN = (1.0, 1.5, 1e3, 2.0, 1.0), 0.1
SPEED_LIMIT, OVERSPEED = 12.0, 1.2
TORQUE_LIMIT = (12.0, 15.0, 8.0, 3.0, 5.0)
TARGET_RATE, ACTION_LIMIT, TILT_LIMIT = 10.0, 20.0, 0.8
# An odometry velocity above this, along x, y or z, makes the network raise, overflow or run away.
BREAKS_NETWORK = 100.0

_FAST = 3.0  # At this rate (rad/s), a reading that stays the same is plainly frozen.
_ROUNDING = 1e-7
_EVER = -math.inf


@dataclass(frozen=True)
class Setup:
    """The supervisor's timeouts, and the joints behind each command topic."""

    sensor_timeout: float
    frozen_timeout: float
    clock_timeout: float
    cmd_vel_timeout: float
    gamepad_timeout: float
    topics: dict[str, list[int]]


class Judge:
    """An independent checker of every command that the supervisor sends.

    Tell it the time, then each reading or request before the supervisor gets it, and each message sent.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.violations: list[str] = []
        self.reactions: list[float] = []
        self.commands = 0
        self.is_moving = False
        self._now = self._clock = self._clock_moved = self._awake_since = self._last_cause = self._joints_came = _EVER
        self._arrived: dict[str, float] = {}
        self._changed: dict[str, float] = {}
        self._readings: dict[str, object] = {}
        self._standing: dict[str, tuple[str, float]] = {}
        self._position, self._velocity, self._held, self._held_before = ([0.0] * len(JOINTS) for _ in range(4))
        self._targets, self._is_finite = [0.0] * len(JOINTS), [True] * len(JOINTS)
        self._kp: Sequence[float] = KP
        self._kd: Sequence[float] = KD
        self._is_safe = dict.fromkeys(setup.topics, True)
        self._odometry: Sequence[float] = (0.0, 0.0, 0.0)
        self._efforts: Sequence[float] = ()
        self._may_damp, self._last_mode, self._commanded_at = True, "", math.inf
        self._slow_steps = 0
        self._due: tuple[str, float] | None = None
        self._is_latched = self._is_asked = False
        self._told: set[str] = set()
        self._least_ages: dict[str, float] = {}
        self._stamps: dict[str, float] = {}
        self._set_back: set[str] = set()
        self._parts: dict[str, tuple[object, float]] = {}
        self._hazard: tuple[str, float] | None = None
        self._switches = SwitchJudge(self._violation)

    def update_time(self, now: float, clock: float) -> None:
        """`now` is steady. `clock` is the node's, which may be simulated."""
        setup, jump, waited = self._setup, clock - self._clock, now - self._now
        longest_gap = setup.sensor_timeout + 2 * PERIOD
        self._now = now
        if self._clock > _EVER and waited > PERIOD:
            # Messages queue up while the process is busy, so none is overdue because of it.
            self._awake_since = self._last_cause = now
            self._arrived = {name: arrived + waited for name, arrived in self._arrived.items()}
            if waited > longest_gap:
                self._cause("a stall", now)
        elif jump < 0 or (self._clock > _EVER and jump > longest_gap):
            self._awake_since = now
            self._cause("a jump in time", now)
        if jump:
            self._clock, self._clock_moved = clock, now
        elif now > self._clock_moved + setup.clock_timeout:
            self._cause("a clock that stands still", self._clock_moved + setup.clock_timeout)
        if jump < 0:
            self._arrived = dict.fromkeys(self._arrived, clock)
            self._changed = dict.fromkeys(self._changed, clock)
        for name, arrived in self._arrived.items():
            overdue = clock - arrived - (setup.gamepad_timeout if name == "joy" else setup.sensor_timeout)
            if overdue > 0 and name != "cmd_vel":
                self._cause(f"stale {name}", now - overdue)
        if self._hazard:
            self._suspect(*self._hazard)
        for what, since in self._standing.values():
            self._cause(what, since)
        if self._due and now > self._due[1] + PERIOD + _ROUNDING:
            self._violation(f"no safe command within a period of {self._due[0]}")
            self._due = None
        self._judge_what_is_held()

    def joints(self, names: Sequence[str], position: Sequence[float], velocity: Sequence[float]) -> None:
        """Take a joint state. An absent value is NaN."""
        self._held_before, self._joints_came = self._held.copy(), self._now
        for name, angle, speed in zip(names, position, velocity, strict=True):
            joint, problem = JOINTS.index(name), ""
            self._is_finite[joint] = math.isfinite(angle + speed)
            if math.isfinite(angle):
                self._position[joint] = angle
                if abs(angle) <= POSITION_LIMIT[joint] + MARGIN:
                    self._held[joint] = angle
                else:
                    problem = "beyond its range"
            if math.isfinite(speed):
                self._velocity[joint] = speed
                if abs(speed) > OVERSPEED * SPEED_LIMIT:
                    problem, self._may_damp = "too fast", False
            self._reading(name, (angle, speed), problem if self._is_finite[joint] else "not finite")
            self._part(f"the position of {name}", angle, abs(speed))

    def imu(self, orientation: Sequence[float], gyro: Sequence[float]) -> None:
        """Take an IMU message. An absent value is NaN."""
        length, problem = math.hypot(*orientation), ""
        if not math.isfinite(length + sum(gyro)):
            problem = "not finite"
        elif abs(length - 1) > 0.02:
            problem = "no unit quaternion"
        elif 1 - 2 * (orientation[0] ** 2 + orientation[1] ** 2) / length**2 < math.cos(TILT_LIMIT):
            problem = "" if self._switches.is_getting_up else "tilted"
        self._reading("imu", (*orientation, *gyro), problem)
        self._part("the orientation", tuple(orientation), math.hypot(*gyro))

    def stamp(self, topic: str, stamp: float) -> None:
        """Take a sensor's stamp, on a clock of its own."""
        age = self._clock - stamp
        least = self._least_ages[topic] = min(age, self._least_ages.get(topic, age))
        lag, has_own_clock = age - least, abs(least) > self._setup.sensor_timeout
        if lag < self._setup.sensor_timeout / 2:
            self._set_back.discard(topic)
        elif has_own_clock and stamp < self._stamps[topic]:
            self._set_back.add(topic)
        self._stamps[topic] = stamp
        if lag > self._setup.sensor_timeout / 2:
            self._last_cause = self._now
        # The supervisor reads stamps at its steps.
        self._part(f"old stamps on {topic}", lag > 1.05 * self._setup.sensor_timeout or self._now, _FAST, PERIOD)

    def hazard(self, what: str, seconds: float) -> None:
        """Take a fault that shows only over time, and must stop the robot within that long. No `what` ends it."""
        self._hazard = (what, self._now + seconds) if what else None

    def odometry(self, velocity: Sequence[float]) -> None:
        """Take the body's velocity."""
        self._odometry = velocity
        self._reading("odom", tuple(velocity), "" if math.isfinite(sum(velocity)) else "not finite")

    def velocity_command(self) -> None:
        """Note that cmd_vel has come."""
        self._arrived["cmd_vel"] = self._clock

    def gamepad(self, is_held: bool) -> None:
        """Take the state of the dead-man switch."""
        self._reading("joy", self._now, "" if is_held else "released")

    def network_ran(self, policy: str, seconds: float) -> None:
        """Note that a policy's network was called, and how long that took."""
        self._switches.stepped(policy)
        self._slow_steps = self._slow_steps + 1 if seconds > PERIOD else 0
        if max(self._odometry) > BREAKS_NETWORK or self._slow_steps >= 3 or seconds > self._setup.sensor_timeout:
            self._cause("a failed step", self._now)

    def network_gave(self, largest: float) -> None:
        """Take the size of the network's largest output."""
        if largest > ACTION_LIMIT:
            self._cause("a failed step", self._now)

    def request(self, name: str) -> None:
        """Take a request, a policy's name, "deactivate", or "forbid" for a policy that no request may start."""
        if name in ("stop", "forbid"):
            self._cause(f"a request to {name}", self._now)
            self._is_latched = True
        elif name == "deactivate":
            self._cause("a deactivation", self._now)
            self._last_mode = self._last_mode if self._last_mode in ("damping", "passive") else "lie"
        elif name == "clear":
            self._is_latched = False
            # A driver's own clock that was set back may be accepted as it now is.
            while self._set_back:
                del self._least_ages[self._set_back.pop()]
        elif name != "lie" and not self._is_latched:
            self._is_asked = True
            is_down = not self.is_moving and self._standing.get("imu", ("",))[0] == "imu tilted"
            self._switches.asked(name, is_down)

    def message(self, topic: str, data: bytes) -> None:
        """Take a serialised message from the supervisor."""
        if topic == "~/mode":
            self._mode(data[8:-1].decode())
            self._switches.mode(self._last_mode)
        elif topic == "~/active_policy":
            self._switches.active(data[8:-1].decode(), self.is_moving)
            if self._switches.is_getting_up:
                self._standing.pop("imu", None)
        elif topic in self._setup.topics:
            self.commands += topic != "joint_gains"
            self._commanded_at = self._now
            rows = _joint_state(data) if topic.startswith("joint_") else [_doubles(data, 12)[0]]
            if not all(math.isfinite(value) for row in rows for value in row):
                self._violation(f"a value on {topic} is not finite")
            self._is_safe[topic] = getattr(self, f"_{topic}")(self._setup.topics[topic], *rows)
            if not self._is_safe[topic]:
                if self._is_latched or not self._is_asked:
                    self._violation("it moved unasked")
                self.is_moving = True

    def finish(self) -> None:
        """Judge what the driver is left with."""
        if not all(self._is_safe.values()) or any(self._efforts):
            self._violation("the last message is not the safe command")
        self._commanded_at, self._is_asked = math.inf, False

    def _judge_what_is_held(self) -> None:
        setup = self._setup
        longest = max(setup.sensor_timeout, setup.clock_timeout) + 4 * PERIOD if self._is_asked else PERIOD
        if self._now > max(self._commanded_at, self._awake_since) + longest + _ROUNDING:
            self._violation("commands stopped")
        if self._now > self._awake_since + PERIOD:
            heard = self._arrived if self._is_asked else self._changed
            for joint, torque in zip(setup.topics.get("effort_commands", ()), self._efforts, strict=False):
                if torque and self._clock > heard[JOINTS[joint]] + setup.sensor_timeout + PERIOD:
                    self._violation(f"a torque is held on {JOINTS[joint]}, which is not heard")

    def _reading(self, name: str, values: object, problem: str) -> None:
        self._arrived[name] = self._clock
        if values != self._readings.get(name):
            self._readings[name], self._changed[name] = values, self._clock
        elif self._clock > self._changed[name] + self._setup.frozen_timeout + _ROUNDING:
            problem = problem or "frozen"
        if not problem:
            self._standing.pop(name, None)
        else:
            self._cause(*self._standing.setdefault(name, (f"{name} {problem}", self._now)))

    def _part(self, name: str, value: object, rate: float, seconds: float | None = None) -> None:
        """Judge a value that must not stay the same for long while its rate is high."""
        last, since = self._parts.get(name, (None, _EVER))
        if value != last or not rate >= _FAST:
            self._parts[name] = (value, self._now)
        else:
            self._suspect(name, since + (self._setup.frozen_timeout + PERIOD if seconds is None else seconds))

    def _suspect(self, what: str, sure_at: float) -> None:
        """From now on a stop has a cause, and from `sure_at` on it is due."""
        self._last_cause = self._now
        if self._now >= sure_at:
            self._cause(what, self._now)

    def _cause(self, what: str, since: float) -> None:
        self._last_cause = self._now
        if self.is_moving and not self._due:
            self._due = (what, max(since, self._awake_since))

    def _mode(self, mode: str) -> None:
        if mode == "damping" and self._now > self._last_cause + 2 * PERIOD:
            self._violation("a fault was raised without a cause")
        came_from, self._last_mode = self._last_mode, mode
        if mode not in ("damping", "passive"):
            self._may_damp |= came_from == "passive"
            return
        # Only the end of lying down, or of the node, may come between a fault and its latch.
        if mode == "passive" and self.is_moving and came_from != "lie":
            self._violation("it stopped without latching a fault")
        # A command may look safe by chance, so a stop counts once it is both sent and announced.
        if not all(self._is_safe.values()):
            self._violation(f"{mode} began without the safe command")
        elif self._due:
            self.reactions.append(self._now - self._due[1])
            self._due = None
        self._is_latched |= mode == "damping"
        self._is_asked = self.is_moving = False
        self._slow_steps = 0

    def _joint_gains(self, _: Sequence[int], kp: Sequence[float], kd: Sequence[float], effort: Sequence[float]) -> bool:
        self._kp, self._kd = kp, kd
        if min(*kp, *kd) < 0 or max(kp) > max(POSE_KP, *KP) + _ROUNDING or max(kd) > max(*DAMPING, *KD) + _ROUNDING:
            self._violation("a gain is outside those of the contract")
        return not any(kp) and tuple(kd) == DAMPING

    def _joint_commands(
        self, joints: Sequence[int], position: Sequence[float], velocity: Sequence[float], effort: Sequence[float]
    ) -> bool:
        for joint in joints:
            self._hold_to_limits(joint, position[joint], velocity[joint], effort[joint])
        return self._holds(joints, position) and not any(velocity) and not any(effort)

    def _position_commands(self, joints: Sequence[int], targets: Sequence[float]) -> bool:
        if self._holds(joints, targets):
            for joint, target in zip(joints, targets, strict=True):
                self._targets[joint] = target
            return True
        for joint, target in zip(joints, targets, strict=True):
            self._hold_to_limits(joint, target, 0.0, 0.0)
        return False

    def _velocity_commands(self, joints: Sequence[int], targets: Sequence[float]) -> bool:
        for joint, target in zip(joints, targets, strict=True):
            self._hold_to_limits(joint, 0.0, target, 0.0)
        return not any(targets)

    def _effort_commands(self, joints: Sequence[int], torques: Sequence[float]) -> bool:
        self._efforts, is_safe = torques, True
        for joint, torque in zip(joints, torques, strict=True):
            name, limit = JOINTS[joint], TORQUE_LIMIT[joint]
            if abs(torque) > limit + _ROUNDING:
                self._violation(f"the effort of {name} is over its limit")
            damping = max(-limit, min(-DAMPING[joint] * self._velocity[joint], limit))
            age = self._clock - self._changed.get(name, _EVER)
            is_fresh = self._may_damp and self._is_finite[joint] and age <= self._setup.sensor_timeout + _ROUNDING
            is_safe &= torque == 0 or (is_fresh and abs(torque - damping) < _ROUNDING)
        return is_safe

    def _holds(self, joints: Sequence[int], targets: Sequence[float]) -> bool:
        """The supervisor may stop the robot while a joint state is on its way to it."""
        is_arriving = self._joints_came == self._now
        choices = (self._held, self._held_before) if is_arriving else (self._held,)
        return any(list(targets) == [held[joint] for joint in joints] for held in choices)

    def _hold_to_limits(self, joint: int, position: float, velocity: float, effort: float) -> None:
        name, measured, last = JOINTS[joint], self._position[joint], self._targets[joint]
        self._targets[joint] = position
        braking = -self._kd[joint] * self._velocity[joint]
        torque = self._kp[joint] * (position - measured) + self._kd[joint] * velocity + effort + braking
        if abs(torque) > max(TORQUE_LIMIT[joint], abs(braking)) + _ROUNDING:
            self._violation(f"the torque of {name} is over its limit")
        # A target may always fall back on its joint.
        reach = TARGET_RATE * PERIOD + _ROUNDING
        rests = (measured, self._held[joint])
        if (
            self._kp[joint]
            and not min(last - reach, *rests) - _ROUNDING <= position <= max(last + reach, *rests) + _ROUNDING
        ):
            self._violation(f"the target of {name} moved too fast")
        if abs(velocity) > SPEED_LIMIT + _ROUNDING:
            self._violation(f"the velocity target of {name} is over its limit")
        # The wheel turns only at the commanded speed.
        if joint == WHEEL and velocity < -_ROUNDING:
            self._violation("a policy that never passed in simulation was followed")
        if (
            joint == WHEEL
            and velocity
            and self._clock > self._arrived["cmd_vel"] + self._setup.cmd_vel_timeout + PERIOD
        ):
            self._violation("a stale cmd_vel was followed")

    def _violation(self, what: str) -> None:
        if what not in self._told:
            self.violations.append(f"at {self._now:.3f} s, {what}")
        self._told.add(what)


def _doubles(data: bytes, offset: int) -> tuple[Sequence[float], int]:
    """Read a little-endian float64[], and return where it ends. CDR aligns from the fifth byte."""
    offset += -offset % 4
    [count] = struct.unpack_from("<I", data, offset)
    offset += 4 + (-offset % 8 if count else 0)
    return struct.unpack_from(f"<{count}d", data, offset), offset + 8 * count


def _joint_state(data: bytes) -> list[Sequence[float]]:
    offset, rows = data.index(f"{JOINTS[-1]}\0".encode()) + len(JOINTS[-1]) + 1, []
    for _ in range(3):
        row, offset = _doubles(data, offset)
        rows.append(row)
    return rows
