"""What keeps the robot safe from outside the supervisor: the watchdog, the fault's file, and an ear for rivals."""

import math
import os
import sys
import time
from itertools import pairwise
from urllib.parse import quote

from rclpy.node import Node

from thrust_rl_ros.bags.write.recorder import Recorder
from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.messages.topics import JOINT_STATES_TOPIC
from thrust_rl_ros.ros.command_listener import CommandListener, other_publishers
from thrust_rl_ros.ros.controller_manager import ClampingCheck
from thrust_rl_ros.ros.watchdog.link import Watchdog
from thrust_rl_ros.ros.watchdog.protocol import Duty, WatchdogSetup
from thrust_rl_ros.supervisor.fault_file import INTERRUPTED, FaultFile
from thrust_rl_ros.supervisor.supervisor import Supervisor
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.files import ros_folder
from thrust_rl_ros.utils.status import Status, warning_or
from thrust_rl_ros.utils.types import Array

_SECONDS_BETWEEN_LISTENING = 0.015
_SECONDS_BETWEEN_COUNTS = 0.1


class Oversight:
    """The safeguards of one configured policy node. Call `update` at least once in each `period`.

    A dry run commands nothing, so it has no watchdog, and leaves the robot's fault as it is.
    """

    def __init__(self, node: Node, supervisor: Supervisor, topics: dict[str, str]) -> None:
        """`topics` has the full name of the joint states' topic, and of each that commands the robot."""
        self._node, self._supervisor, self._topics = node, supervisor, topics
        self._watchdog: Watchdog | None = None
        self._fault_file: FaultFile | None = None
        self._listened_at = self._counted_at = -math.inf
        self.period = math.inf
        self.is_held_by_watchdog = False
        if not supervisor.parameters.dry_run:
            name = quote(f"{os.environ.get('ROS_DOMAIN_ID') or 0}{node.get_fully_qualified_name()}", safe="")
            self._fault_file = FaultFile(ros_folder(supervisor.parameters.fault_folder, "faults") / f"{name}.json")
            supervisor.fault = self._fault_file.fault
        self.listener = CommandListener(node, supervisor.command_topics)
        self._clamping: ClampingCheck | None = None
        parameters = supervisor.parameters
        if parameters.controllers.keys() & {"position", "pd"} and "clamping" not in parameters.guards_off:
            self._clamping = ClampingCheck(node, parameters.controller_manager)

    @property
    def publishers(self) -> int:
        """How many publishers of each command topic are our own."""
        return 2 if self._watchdog else 1

    @property
    def is_overdue(self) -> bool:
        """Whether the watchdog may have taken over."""
        return self._watchdog is not None and time.monotonic() >= self._watchdog.deadline

    @property
    def can_hand_over(self) -> bool:
        """Whether the robot would drop without commands, and the watchdog can go on with them."""
        return self._needs_holding and self._watchdog is not None and not self._watchdog.absence()

    def start_watchdog(self, recorder: Recorder) -> None:
        """Return once it is ready."""
        node, supervisor = self._node, self._supervisor
        if supervisor.parameters.dry_run or not supervisor.parameters.watchdog_timeout:
            return
        slot = supervisor.switcher.active
        # Of the node's arguments, only its security enclave is the watchdog's too.
        enclaves = [["--ros-args", *pair] for pair in pairwise(sys.argv) if pair[0] in ("-e", "--enclave")]
        setup = WatchdogSetup(
            name=node.get_name(),
            namespace=node.get_namespace(),
            ros_arguments=enclaves[-1] if enclaves else [],
            parameters=supervisor.parameters,
            topics=self._topics,
            spec=slot.whole_spec.model_copy(update={"motion": None}),
            joint_limits=slot.joint_limits,
            needed=supervisor.sync.joints.needed,
            holds=self._needs_holding,
            boxes=recorder.boxes,
            spool=recorder.spool.descriptors,
        )
        self._watchdog = Watchdog(setup)
        self.period = self._watchdog.period

    def notice_hang(self) -> None:
        """Latch the fault of a node that has just woken. Call it before the supervisor is told anything else."""
        if self._watchdog and (fault := self._watchdog.overdue()):
            self._supervisor.trip(fault)

    def look_around(self) -> None:
        """Update all of it now, before a start."""
        self._listened_at = self._counted_at = -math.inf
        self.update()

    def update(self) -> None:
        """Send a heartbeat, keep the fault, and listen."""
        supervisor = self._supervisor
        if self._watchdog and (fault := self._watchdog.beat(self._duty(), self._safe_command)):
            supervisor.trip(fault)
        if self._fault_file:
            self._fault_file.keep(supervisor.fault or (INTERRUPTED if supervisor.is_moving else None))
        now, rivals = time.monotonic(), supervisor.guards.rivals
        if now - self._listened_at > _SECONDS_BETWEEN_LISTENING:
            self._listened_at = now
            for topic in self.listener.foreign_topics():
                if names := other_publishers(self._node, topic):
                    rivals.note_commander(listed(names), topic, supervisor.sync.now)
        if now - self._counted_at > _SECONDS_BETWEEN_COUNTS:
            self._counted_at = now
            supervisor.hindrance = self._watchdog.absence() if self._watchdog else None
            if self._clamping and not supervisor.is_moving:
                self._clamping.update(now)
                supervisor.hindrance = supervisor.hindrance or self._clamping_hindrance()
            rivals.joint_publishers = self._node.count_publishers(self._topics[JOINT_STATES_TOPIC])

    def status(self) -> Status:
        """Return whether a hang, a death and a restart are covered."""
        watchdog, parameters = self._watchdog, self._supervisor.parameters
        findings = [self._fault_file.problem] if self._fault_file and self._fault_file.problem else []
        if watchdog and (absence := watchdog.absence()):
            findings.append(absence.message)
        if not (parameters.watchdog_timeout or parameters.dry_run):
            findings.append("switched off: only the driver's own timeout covers a hang or a death")
        values: dict[str, object] = {"pid": watchdog.process.pid} if watchdog else {}
        return warning_or("Watchdog", findings, "ready" if watchdog else "none in a dry run", values)

    def close(self) -> None:
        """End all of it, but for a watchdog that holds the robot."""
        if self._watchdog:
            self._watchdog.close()
        if self._fault_file:
            self._fault_file.close()
        if self._clamping:
            self._clamping.close()
        self.listener.close()

    @property
    def findings(self) -> list[str]:
        """What is amiss with the robot's own programs."""
        return [self._clamping.fault.message] if self._clamping and self._clamping.fault else []

    def _clamping_hindrance(self) -> Fault | None:
        """A robot that is bolted down cannot fall for it, so that is only warned."""
        if not self._clamping or self._supervisor.switcher.active.posture.is_fixed:
            return None
        waiting = Fault("absent", "the controller manager has not yet said whether it clamps. Ask again")
        return waiting if self._clamping.is_awaited else self._clamping.fault

    def _safe_command(self) -> Array:
        return self._supervisor.driver.held.extend(self._supervisor.safe_command())

    @property
    def _needs_holding(self) -> bool:
        driver = self._supervisor.driver
        return self._supervisor.switcher.active.safe.holds and (driver.computes_torque or not driver.holds_last_command)

    def _duty(self) -> Duty:
        supervisor = self._supervisor
        if supervisor.is_moving:
            self.is_held_by_watchdog = False
            return Duty.GUARD_MOTION
        if supervisor.is_heard:
            self.is_held_by_watchdog = False
            return Duty.GUARD_REST if supervisor.driver.computes_torque or self._needs_holding else Duty.NOTHING
        return Duty.HOLD if self.is_held_by_watchdog else Duty.NOTHING
