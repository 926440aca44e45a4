"""A ROS graph in a namespace of its own: the package's nodes as processes, and the test as their peer."""

import itertools
import math
import subprocess
import sys
import time
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Quaternion, Vector3
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.time import Time
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from support.policies import JOINTS
from thrust_rl_ros.ros.parameter_file import node_arguments

_NUMBERS = itertools.count()
_LONGEST_WAIT = 90  # Seconds, which allow for a busy machine.
# For Driver, whose readings are no robot's, in a test process that may stall.
UNGUARDED = {"start_mode": "run", "guards_off": "frozen, action, tilt, imu, evidence", "blend_seconds": 0.001}
UNGUARDED |= {"sensor_timeout": 1, "watchdog_timeout": 2}


class Process:
    def __init__(self, command, log):
        self._log = log
        with log.open("w") as stream:
            self.popen = subprocess.Popen(command, stdout=stream, stderr=stream, cwd=log.parent)

    @property
    def log(self):
        return self._log.read_text()

    def exit_status(self):
        return self.popen.wait(_LONGEST_WAIT)

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(10)
        finally:
            self.popen.kill()


class Graph:
    def __init__(self, folder):
        self.folder = folder
        self.namespace = f"test{next(_NUMBERS)}"
        self.node = rclpy.create_node("tester", namespace=self.namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._processes, self._clients = [], {}
        self._reports = self.listen(DiagnosticArray, "/diagnostics")

    def start(self, node, module="thrust_rl_ros.ros.main", **parameters):
        parameters = {name: str(value) if hasattr(value, "parent") else value for name, value in parameters.items()}
        command = [sys.executable, "-m", module, node, *node_arguments(node, parameters)]
        self.forget_clients()
        return self.spawn([*command, "-r", f"__ns:=/{self.namespace}"])

    def forget_clients(self):
        """A new node's services must be discovered anew."""
        self._clients.clear()

    def spawn(self, command):
        self._processes.append(Process([str(part) for part in command], self.folder / f"{len(self._processes)}.log"))
        return self._processes[-1]

    def listen(self, kind, topic, qos=1000):
        received = []
        self.node.create_subscription(kind, topic, received.append, qos)
        return received

    def every(self, period, action):
        counter = itertools.count(1)
        return self.node.create_timer(period, lambda: action(next(counter)))

    def spin(self, seconds):
        end = time.monotonic() + seconds
        self.wait_for(lambda: time.monotonic() > end, seconds + 10)

    def wait_for(self, condition, timeout=_LONGEST_WAIT):
        end = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < end, "\n".join(["timed out", *(process.log for process in self._processes)])
            self._executor.spin_once(timeout_sec=0.02)
        return result

    def status(self, name, containing="", node="policy", fresh=True):
        """Waits for a report in which a node's status of that name says so."""
        if fresh:
            self.forget_reports()

        def found():
            statuses = (status for report in self._reports for status in report.status)
            wanted = f"{self.namespace} {node}: {name}"
            return next((each for each in statuses if each.name == wanted and containing in each.message), None)

        return self.wait_for(found)

    def forget_reports(self):
        self._reports.clear()

    def wait_for_file(self, name):
        self.wait_for(Path(name).exists)
        return Path(name)

    def send(self, kind, service, **fields):
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
            self.wait_for(self._clients[service].service_is_ready)
            self.spin(0.2)  # The reply's way back is discovered separately.
        return self._clients[service].call_async(kind.Request(**fields))

    def call(self, kind, service, **fields):
        future = self.send(kind, service, **fields)
        self.wait_for(future.done)
        return future.result()

    def set(self, name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        return self.call(SetParameters, "policy/set_parameters", parameters=[parameter]).results[0]

    def ask(self, request):
        return self.call(Trigger, f"policy/{request}")

    def header(self):
        return Header(stamp=self.node.get_clock().now().to_msg())

    def close(self):
        for process in self._processes:
            process.stop()
        self._executor.shutdown()
        self.node.destroy_node()


class Driver:
    """Publishes joints and an IMU with typed messages. The hip's position and the gyro's x count the samples."""

    def __init__(self, graph, rate=100, qos=10, imu=True):
        self.graph = graph
        self.joints = graph.node.create_publisher(JointState, "joint_states", qos)
        self.imu = graph.node.create_publisher(Imu, "imu/data", qos) if imu else None
        self.names = JOINTS
        self.is_broken = False
        self.count = 0
        self.timer = graph.every(1 / rate, lambda _: self.publish(graph.header()))

    def publish(self, header):
        self.count += 1
        position = [math.nan if self.is_broken else float(self.count), 2.0, 3.0]
        self.joints.publish(JointState(header=header, name=self.names, position=position, velocity=[0.0] * 3))
        if self.imu:
            gyro = Vector3(x=float(self.count))
            self.imu.publish(Imu(header=header, orientation=Quaternion(w=1.0), angular_velocity=gyro))


def step_fields(record):
    values = iter(record.data)
    return {field.label: [next(values) for _ in range(field.size)] for field in record.layout.dim}


def seconds_of(message):
    return Time.from_msg(message.header.stamp).nanoseconds / 1e9


def values_of(status):
    return {pair.key: pair.value for pair in status.values}
