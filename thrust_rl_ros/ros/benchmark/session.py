"""Starts one node after another beside the probe, on loopback."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.ros import loopback
from thrust_rl_ros.ros.benchmark.probe import Measurement, Probe
from thrust_rl_ros.ros.parameter_file import node_arguments
from thrust_rl_ros.ros.process import POLICY_NODE, UNITREE_NODE, child_process, require_running, ros_context
from thrust_rl_ros.unitree.catalogue import LOOPBACK

_ORDINARY = {"realtime_priority": 0}  # As the baselines have.


@contextmanager
def node_timers(
    policy: Path,
    sensor_rate: float,
    settings: Mapping[str, object],
    seconds: float,
    seed: int,
    through_driver: bool = False,
) -> Iterator[dict[str, Callable[[], Measurement]]]:
    """Yield, for each node, a function that starts and times it. `settings` are parameters of the policy node.

    With `through_driver`, the two sides are the policy node alone, and behind the Unitree driver.
    """
    spec, runs = read_policy(policy).spec, itertools.count()
    faults = TemporaryDirectory()
    parameters = {"policy": str(policy), "start_mode": "run", "fault_folder": faults.name, **_ORDINARY, **settings}
    policy_node = [*POLICY_NODE, *node_arguments("policy", parameters)]
    programs = {
        "floor": [[f"{__package__}.echo_node", str(policy), str(sensor_rate), "--ros-args"]],
        "plain": [[f"{__package__}.plain_node", str(policy), "--ros-args"]],
        "policy": [policy_node],
    }
    probes: dict[str, type[Probe]] = {}
    loopback.confine()
    if through_driver:
        from thrust_rl_ros.ros.benchmark.unitree_probe import MODEL, UnitreeProbe  # It needs an extra.

        robot = {"driver": MODEL, "interface": LOOPBACK, "robot_domain": loopback.robot_domain(), **_ORDINARY}
        behind = [*POLICY_NODE, *node_arguments("policy", parameters | {"driver": MODEL})]
        programs = {"policy": [policy_node], "driver": [behind, [*UNITREE_NODE, *node_arguments("unitree", robot)]]}
        probes["driver"] = UnitreeProbe
    with faults, ros_context([]) as stop_signals:

        def measure(name: str) -> Measurement:
            # A namespace of its own keeps a run from the messages of the last.
            namespace = f"/bench_{os.getpid()}_{next(runs)}"
            loopback.verify_with_a_node()
            probe = probes.get(name, Probe)(spec, sensor_rate, seed, namespace)

            def keep_waiting() -> None:
                if stop_signals:
                    raise KeyboardInterrupt
                require_running(children)

            try:
                with ExitStack() as running:
                    commands = [[*program, "-r", f"__ns:={namespace}"] for program in programs[name]]
                    children = [running.enter_context(child_process(command)) for command in commands]
                    return probe.measure(children[-1].pid, seconds, name in ("policy", "driver"), keep_waiting)
            finally:
                probe.destroy_node()
                if recording := settings.get("record"):  # No turn may overwrite the last one's.
                    shutil.rmtree(str(recording), ignore_errors=True)

        yield {name: partial(measure, name) for name in programs}
