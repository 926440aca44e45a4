"""Starts one node after another beside the probe, on loopback."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rclpy.utilities import get_rmw_implementation_identifier

from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.ros import loopback
from thrust_rl_ros.ros.benchmark.probe import Measurement, Probe
from thrust_rl_ros.ros.parameter_file import node_arguments
from thrust_rl_ros.ros.process import POLICY_NODE, child_process, ros_context
from thrust_rl_ros.utils.errors import NodeExitedError


@contextmanager
def node_timers(
    policy: Path, sensor_rate: float, settings: Mapping[str, object], seconds: float, seed: int
) -> Iterator[dict[str, Callable[[], Measurement]]]:
    """Yield, for each node, a function that starts and times it. `settings` are parameters of the policy node."""
    spec, runs = read_policy(policy).spec, itertools.count()
    faults = TemporaryDirectory()
    parameters = {"policy": str(policy), "start_mode": "run", "fault_folder": faults.name, **settings}
    programs = {
        "floor": [f"{__package__}.echo_node", str(policy), str(sensor_rate), "--ros-args"],
        "plain": [f"{__package__}.plain_node", str(policy), "--ros-args"],
        "policy": [*POLICY_NODE, *node_arguments("policy", parameters)],
    }
    loopback.confine()
    with faults, ros_context([]) as stop_signals:

        def measure(name: str) -> Measurement:
            # A namespace of its own keeps a run from the messages of the last.
            namespace = f"/bench_{os.getpid()}_{next(runs)}"
            probe = Probe(spec, sensor_rate, seed, namespace)

            def keep_waiting() -> None:
                if stop_signals:
                    raise KeyboardInterrupt
                if child.poll() is not None:
                    raise NodeExitedError(child.returncode)

            try:
                loopback.verify(get_rmw_implementation_identifier())
                with child_process([*programs[name], "-r", f"__ns:={namespace}"]) as child:
                    return probe.measure(child.pid, seconds, name == "policy", keep_waiting)
            finally:
                probe.destroy_node()

        yield {name: partial(measure, name) for name in programs}
