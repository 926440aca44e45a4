"""The simulator node in this process and the policy node in another, over DDS on loopback."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped, Twist, Vector3

from thrust_rl_ros.bags.write.writer import refuse_existing
from thrust_rl_ros.contract.commands import CommandSpec
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.inference.loading import load_policies
from thrust_rl_ros.messages.encode import encode_pose
from thrust_rl_ros.messages.topics import CMD_VEL_TOPIC, DIAGNOSTICS_TOPIC, GOAL_TOPIC
from thrust_rl_ros.ros import loopback
from thrust_rl_ros.ros.diagnostics import by_status
from thrust_rl_ros.ros.keyboard import PERIOD, KeyboardDriver
from thrust_rl_ros.ros.nodes.sim import SimNode
from thrust_rl_ros.ros.parameter_file import node_arguments
from thrust_rl_ros.ros.process import POLICY_NODE, UNITREE_NODE, child_process, require_running, ros_context, spin
from thrust_rl_ros.ros.topics import EVERY_QOS, LATCHED_QOS, NEWEST_QOS
from thrust_rl_ros.unitree.catalogue import LOOPBACK
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.utils.errors import InputError, error_context

SPEED = 0.5
VIEWER_KEYS = (
    "Drive with the arrow keys, and sideways with Insert and Delete. End halts, and Enter takes the next policy."
)
# GLFW's codes. The viewer has its own uses for the letters and the digits.
_PUSHES = {
    265: ("vx", 1),
    264: ("vx", -1),
    263: ("yaw_rate", 1),
    262: ("yaw_rate", -1),
    260: ("vy", 1),
    261: ("vy", -1),
}
_HALT, _NEXT_POLICY = 269, 257
_LONGEST_START = 60.0
_LONGEST_PAUSE = 10.0
_REPORTS_BEFORE_GIVING_UP = 8


@dataclass(frozen=True)
class DemoResult:
    """How the robot did. `diagnostics` holds the values in the policy node's last report, by status.

    `error` is the fault for which the supervisor stopped the robot, if it did.
    """

    distance_m: float
    fell: bool
    seconds: float
    error: str
    diagnostics: dict[str, dict[str, str]]


def run_demo(
    policy: Path,
    robot: Path,
    seconds: float,
    device: str = "auto",
    viewer: bool = False,
    on_progress: Callable[[float, int], None] = lambda seconds_run, policy_pid: None,
    record: Path | None = None,
    driver: str = "",
    odometry: bool = True,
) -> DemoResult:
    """Walk forward for `seconds` of simulated time, so that a slow machine gives the same result.

    With a `driver`, the simulator plays that Unitree robot, and the driver node runs between the two.
    """
    policies = load_policies(policy, "cpu").policies.values()
    every = [each.runner.tables for each in policies]
    if record:
        refuse_existing(record)
    loopback.confine()
    # The namespace keeps the commands from a driver on this machine, should one share the domain.
    namespace = ["-r", f"__ns:=/demo_{os.getpid()}"]
    sim_settings = {"robot": str(robot), "duration": seconds, "publish_clock": True, "viewer": viewer}
    sim_settings["policy"] = str(policy)
    policy_settings = {"policy": str(policy.absolute()), "device": device, "use_sim_time": True, "start_mode": "run"}
    # The simulation may pause, for its viewer or on a busy machine, and the robot pauses with it.
    policy_settings |= {"clock_timeout": _LONGEST_PAUSE, "record": str(record.absolute()) if record else ""}
    policy_settings |= {"watchdog_timeout": _LONGEST_PAUSE, "odometry": "auto" if odometry else "legs"}
    programs = []
    if driver:
        unitree = {"driver": load_model(driver).name, "robot_domain": loopback.robot_domain()}
        sim_settings |= unitree
        policy_settings["driver"] = driver
        unitree |= {"sensor_timeout": _LONGEST_PAUSE, "command_timeout": _LONGEST_PAUSE}
        programs.append(
            [*UNITREE_NODE, *node_arguments("unitree", unitree | {"interface": LOOPBACK, "use_sim_time": True})]
        )
    if len(every) > 1 or any(each.simulation and each.simulation.outcome == "fell" for each in policies):
        policy_settings["guards_off"] = "evidence"  # Here they may be watched.
    with (
        TemporaryDirectory() as faults,
        ros_context([*node_arguments("sim", sim_settings), *namespace]) as stop_signals,
    ):
        policy_settings["fault_folder"] = faults
        programs.append([*POLICY_NODE, *node_arguments("policy", policy_settings)])
        loopback.verify_with_a_node()
        keys: SimpleQueue[int] = SimpleQueue()
        sim = SimNode(keys.put)
        try:
            with error_context(robot):
                for tables in every:
                    sim.robot.robot.require_actuators(tables.spec.action_joints)
                    _require_sources(tables, has_imu=sim.robot.robot.base is not None)
            with ExitStack() as running:
                children = [running.enter_context(child_process([*program, *namespace])) for program in programs]
                operator = _Operator(sim, children, on_progress, every[0].command, keys)
                spin(sim, lambda: stop_signals or sim.is_finished)
        finally:
            sim.destroy_node()
    if stop_signals:
        raise KeyboardInterrupt
    return DemoResult(sim.robot.distance(), sim.robot.fell, sim.seconds_run, operator.error, operator.diagnostics)


def as_a_go2(policy: Path, robot: Path, folder: Path) -> tuple[Path, Path]:
    """Return copies of the shipped quadruped and its policy, under the joint names of a Go2."""
    text, rules = robot.read_text(encoding="utf-8"), []
    for name in read_policy(policy).spec.joint_names:
        end, side, part = name.split("_")
        rules.append(f"{name}={end[0].upper()}{side[0].upper()}_{part}_joint")
        text = text.replace(f'"{name}"', f'"{rules[-1].partition("=")[2]}"')
    (folder / "go2.xml").write_text(text, encoding="utf-8")
    import_policy(policy, folder / "go2.onnx", folder / "go2.xml", rename=rules)
    return folder / "go2.onnx", folder / "go2.xml"


class _Operator:
    """Asks for forward speed or the usual goal, until a key is pressed in the viewer. It watches the policy node."""

    def __init__(
        self,
        sim: SimNode,
        children: "list[subprocess.Popen[bytes]]",
        on_progress: Callable[[float, int], None],
        command: CommandSpec,
        keys: "SimpleQueue[int]",
    ) -> None:
        self._keys, self._is_driven = keys, False
        self._driver = KeyboardDriver(sim, "policy", math.inf, lambda reply: None)  # The node logs each.
        if command.kind == "pose":
            sim.create_publisher(PoseStamped, GOAL_TOPIC, LATCHED_QOS).publish(encode_pose(0, command.rest))
        self.diagnostics: dict[str, dict[str, str]] = {}
        self._sim, self._children, self._on_progress = sim, children, on_progress
        self._give_up_at = time.monotonic() + _LONGEST_START
        self.error = ""
        self._reports = self._presses = 0
        self._complaint = "it sent no diagnostics"
        self._commands = sim.create_publisher(Twist, CMD_VEL_TOPIC, NEWEST_QOS)
        sim.create_subscription(DiagnosticArray, DIAGNOSTICS_TOPIC, self._on_diagnostics, EVERY_QOS)
        sim.create_timer(PERIOD, self._tick)

    def _tick(self) -> None:
        require_running(self._children)
        if self._sim.robot.is_held and (
            self._reports > _REPORTS_BEFORE_GIVING_UP or time.monotonic() > self._give_up_at
        ):
            raise InputError(f"the policy node never commanded the robot: {self._complaint}.")
        while not self._keys.empty():
            self._press(self._keys.get())
        if self._is_driven:
            self._driver.tick()
        else:
            self._commands.publish(Twist(linear=Vector3(x=SPEED)))
        self._on_progress(self._sim.seconds_run, self._children[-1].pid)

    def _press(self, key: int) -> None:
        driver = self._driver
        if key in (*_PUSHES, _HALT, _NEXT_POLICY) and not self._is_driven:
            self._is_driven, self._sim.duration = True, 0.0
            driver.take_over({"vx": SPEED})
        if key in _PUSHES:
            driver.push(*_PUSHES[key])
        elif key == _HALT:
            driver.let_go()
        elif key == _NEXT_POLICY and driver.policies:
            self._presses += 1
            driver.ask(driver.policies[self._presses % len(driver.policies)])

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        self._reports += "Safety" in by_status(report)
        self.diagnostics |= by_status(report)
        for status in report.status:
            if status.name.endswith(": Safety") and status.level != DiagnosticStatus.OK:
                self._complaint = status.message
                if status.level == DiagnosticStatus.ERROR:
                    self.error = status.message.removeprefix("fault: ")


def _require_sources(tables: ObservationTables, has_imu: bool) -> None:
    for signal_name, reader in tables.needed_by.items():
        if signal_name in tables.unsimulated:
            raise InputError(f"{reader} has no source in the demo. Use sim.launch.py, and publish '{signal_name}'.")
        if not has_imu and signal_name not in ("joint_position", "joint_velocity", "command"):
            raise InputError(f"{reader} has no source: the robot has no floating base. Give it a free joint.")
