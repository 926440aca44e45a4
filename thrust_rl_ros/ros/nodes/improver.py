"""`improve` in the trainer node. It has a thread of its own, so that diagnostics go on meanwhile."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.contract.spec import as_list
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.parameters import TrainerParameters
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.overrides import apply_overrides
from thrust_rl_ros.utils.status import Level, Status
from thrust_rl_ros.utils.validation import Section, validate
from thrust_rl_ros.workflows.improve.run import FULL, QUICK, improve

_REPORT_PERIOD, _SECONDS_TO_DELIVER = 1.0, 0.3


class _Inputs(Section):
    start: str
    bags: Annotated[list[str], BeforeValidator(lambda bags: list(map(str, as_list(bags))))] = Field(min_length=1)
    seed: int = Field(default=0, ge=0, lt=2**31)


class Improver:
    """Overrides other than `start`, `bags` and `seed` are bag settings."""

    def __init__(self, node: Node, parameters: TrainerParameters, overrides: Sequence[str]) -> None:
        given = apply_overrides({}, overrides, ("start", "bags"))
        if not (parameters.robot and parameters.out and given.keys() >= {"start", "bags"}):
            raise InputError(
                "improve needs start, bags, robot and out. Give the policy, its recordings, the model and a new file."
            )
        inputs = validate(_Inputs, {key: given.pop(key) for key in _Inputs.model_fields if key in given})
        paths: list[Path] = [expand_path(path) for path in (inputs.start, parameters.robot, parameters.out)]
        self._improve = partial(
            improve,
            paths[0],
            list(map(expand_path, inputs.bags)),
            *paths[1:],
            settings=validate(BagSettings, given),
            effort=QUICK if parameters.quick else FULL,
            seed=inputs.seed,
        )
        self._node, self._stopping = node, threading.Event()
        self._diagnostics = Diagnostics(node, ("progress", "planar_error", "yaw_error"))
        self._stage, self._metrics, self._errors = "starting", {"progress": 0.0}, dict[str, object]()

    def run(self, stop_signals: list[int]) -> int:
        """Serve and report until it ends. Return 1 if it found no better policy."""
        self._node.create_service(Trigger, "~/stop", self._stop)
        self._node.create_timer(_REPORT_PERIOD, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))
        with ThreadPoolExecutor(1) as thread:
            self._work = thread.submit(self._improve, on_progress=self._on_progress, on_error=self._on_error)
            try:
                spin(self._node, lambda: stop_signals or self._work.done(), SingleThreadedExecutor())
            finally:
                self._stopping.set()
        self._report()
        time.sleep(_SECONDS_TO_DELIVER)
        if isinstance(self._work.exception(), CancelledError):
            return 0
        result = self._work.result()
        self._node.get_logger().info(f"{result.verdict} The report is {result.report}. {result.advice}")
        return int(result.policy is None)

    def _on_progress(self, share: float, stage: str) -> None:
        if self._stopping.is_set():
            raise CancelledError
        self._stage, self._metrics["progress"] = stage, share

    def _on_error(self, stage: str, errors: Sequence[float]) -> None:
        self._metrics = self._metrics | {"planar_error": errors[0], "yaw_error": errors[1]}
        self._errors = self._errors | {f"{stage}_m_per_s": errors[0], f"{stage}_rad_per_s": errors[1]}

    def _stop(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._stopping.set()
        response.success, response.message = (
            True,
            "stopping; the same launch goes on after the last stage that had ended",
        )
        return response

    def _report(self) -> None:
        statuses = [Status("Run", Level.OK, self._stage, {"progress": self._metrics["progress"]})]
        statuses.append(Status("Tracking", Level.OK, "the error after each stage", self._errors))
        if self._work.done():
            error = self._work.exception()
            level, state = Level.OK, "stopped" if error else "finished"
            if error and not isinstance(error, CancelledError):
                level, state = Level.ERROR, one_line(error)
            statuses[0] = Status("Run", level, state, statuses[0].values, worth_logging=False)
            if not error:
                result = self._work.result()
                statuses.append(
                    Status("Comparison", Level.OK if result.policy else Level.WARN, result.verdict, worth_logging=False)
                )
        self._diagnostics.publish(statuses, dict(self._metrics))
