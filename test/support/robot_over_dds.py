"""The policy node on a simulated robot, each in a process of its own."""

import itertools

from geometry_msgs.msg import Twist, Vector3
from rcl_interfaces.srv import GetParameters
from std_msgs.msg import Float64MultiArray, String

from support import TEST_FOLDER
from support.faulty_sim import TRUTH_PERIOD
from support.policies import contract, echo
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros import write_policy
from thrust_rl_ros.ros.topics import LATCHED_QOS


class Robot:
    """The two nodes, in simulated time."""

    def __init__(self, graph, monkeypatch, driver, policy=WALK, model=QUADRUPED, **changes):
        monkeypatch.setenv("PYTHONPATH", str(TEST_FOLDER), prepend=":")
        self.graph, (shared, own) = graph, driver
        self._files = self._files_to_swap_to()
        self.modes = graph.listen(String, "policy/mode", LATCHED_QOS)
        self.truth = graph.listen(Float64MultiArray, "truth", 1)
        self._faults = graph.node.create_publisher(String, "fault", LATCHED_QOS)
        commander = graph.node.create_publisher(Twist, "cmd_vel", 1)
        graph.every(0.1, lambda _: commander.publish(Twist(linear=Vector3(x=0.5))))
        timing = {"publish_clock": True, "sensor_rate": 500 if "effort_joints" in shared else 250}
        self.sim = graph.start("sim", "support.faulty_sim", robot=model, **shared | own | timing)
        settings = {"device": "cpu", "use_sim_time": True, "black_box": graph.folder / "boxes"}
        settings |= {"watchdog_timeout": 5} | shared | changes
        self.settings = settings | {"policy": policy, "clock_timeout": 5}
        self.start_node()

    def start_node(self, safety="no fault"):
        self.node = self.graph.start("policy", **self.settings)
        self.graph.status("Safety", safety)

    def cause(self, fault):
        self._faults.publish(String(data=fault))

    def wait(self, seconds):
        """Lets at least that much of the robot's time pass."""
        enough = len(self.truth) + seconds / TRUTH_PERIOD
        self.graph.wait_for(lambda: len(self.truth) > enough)

    def walk(self):
        assert self.graph.ask("clear").success
        self.cause("held")
        self.wait(0.3)
        assert self.graph.ask("run").success, self.node.log
        self.cause("none")
        self.wait(1.2)
        assert self.modes[-1].data == "run", self.node.log

    def comes_to_rest(self):
        """No joint is driven on or fights another, for half a second."""
        self.truth.clear()
        self.graph.wait_for(lambda: len(self.truth) > 10 and max(each.data[1] for each in self.truth[-10:]) < 1.5, 20)
        return self.truth[-1].data[:3]

    def swap(self):
        """Swaps the walking quadruped to the next file. Three in eight are bad."""
        (path, is_good), graph, before = next(self._files), self.graph, self._policy_parameter()
        graph.forget_reports()
        reply = graph.set("policy", str(path))
        assert reply.successful is is_good, reply.reason
        graph.status("Swap", f"swapped to {path}" if is_good else f"kept the old policy: {path}", fresh=False)
        assert self._policy_parameter() == (str(path) if is_good else before)

    def _files_to_swap_to(self):
        good, cut, other = (self.graph.folder / name for name in ("copy of it.onnx", "cut.onnx", "other robot.onnx"))
        good.write_bytes(WALK.read_bytes())
        cut.write_bytes(WALK.read_bytes()[:50_000])
        write_policy(echo(3), contract(), other)
        # No file follows itself, or a late report of one swap would pass for the end of the next.
        for path in itertools.cycle([good, cut, WALK, good, other, good, self.graph.folder / "absent", WALK]):
            yield path, path in (good, WALK)

    def _policy_parameter(self):
        return self.graph.call(GetParameters, "policy/get_parameters", names=["policy"]).values[0].string_value
