"""The trainer node. Training has a thread of its own, so that services and diagnostics answer meanwhile."""

import os
import shlex
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from thrust_rl_ros.learn.api import summary_of
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.trainer import Trainer, open_trainer
from thrust_rl_ros.ros import parameters
from thrust_rl_ros.ros.diagnostics import Diagnostics
from thrust_rl_ros.ros.parameters import TrainerParameters
from thrust_rl_ros.ros.process import spin
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.status import Level, Status

IMPROVE = "improve"
_REPORT_PERIOD = 1.0
_REPLY_PERIOD = 0.05
_SECONDS_TO_DELIVER = 0.3
_SIGNALS_TO_GIVE_UP = 3  # One Ctrl-C may arrive twice: from the terminal, and from `ros2 launch`.


class TrainerNode(Node):
    """Each service replies once its request has been met."""

    def __init__(self) -> None:
        super().__init__("trainer")
        self.settings = settings = parameters.read_once(self, TrainerParameters)
        if not settings.recipe:
            raise InputError("no recipe was given. Set the parameter `recipe` to a name such as quadruped_ppo.")
        try:
            self.overrides = shlex.split(settings.overrides)
        except ValueError as error:
            raise InputError(f"parameter overrides: {one_line(error)}. Quote it as in a shell.") from None
        if settings.recipe != IMPROVE and settings.quick:
            raise InputError(f"the parameter quick is for recipe {IMPROVE}. For a shorter training, override steps.")

    def train(self, trainer: Trainer, stop_signals: list[int]) -> None:
        """Serve and report until the run ends. Raises what the trainer raises."""
        self._trainer = trainer
        self._numbers = [name for name, metric in trainer.registry.metrics.items() if not metric.text]
        self._diagnostics = Diagnostics(self, self._numbers)
        self._waiting: dict[Future, Callable[[], bool]] = {}
        group, steady = ReentrantCallbackGroup(), Clock(clock_type=ClockType.STEADY_TIME)
        for service in (self._pause, self._resume, self._save, self._stop):
            self.create_service(Trigger, f"~/{service.__name__.lstrip('_')}", service, callback_group=group)
        self.create_timer(_REPORT_PERIOD, self._report, clock=steady)
        self.create_timer(_REPLY_PERIOD, self._reply, clock=steady)
        self.get_logger().info(
            f"training {trainer.recipe.name} in {trainer.folder.path}{trainer.note and '; '}{trainer.note}"
        )
        for remark in trainer.remarks:
            self.get_logger().info(remark)

        with ThreadPoolExecutor(1) as thread:
            self._training = thread.submit(trainer.train)
            leave_at: list[float] = []

            def is_over() -> bool:
                if stop_signals:
                    trainer.requests.stop.set()
                if len(stop_signals) >= _SIGNALS_TO_GIVE_UP:
                    os._exit(128 + stop_signals[-1])  # A thread that hangs cannot be ended in any other way.
                if self._training.done() and not leave_at:
                    self._report()
                    leave_at.append(time.monotonic() + _SECONDS_TO_DELIVER)
                return bool(leave_at) and time.monotonic() > leave_at[0]

            try:
                # Speed is no matter here, so services that wait get the executor that every distribution has.
                spin(self, is_over, SingleThreadedExecutor())
            finally:
                trainer.requests.stop.set()
        self._training.result()
        self.get_logger().info(" ".join(summary_of(trainer)))

    async def _pause(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        requests = self._trainer.requests
        requests.pause.set()
        await self._until(lambda: self._trainer.state == "paused" or not requests.pause.is_set())
        return self._answer(response, self._trainer.state == "paused")

    async def _resume(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        requests = self._trainer.requests
        requests.pause.clear()
        await self._until(lambda: self._trainer.state != "paused" or requests.pause.is_set())
        return self._answer(response, self._trainer.state != "paused" and not self._training.done())

    async def _save(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        # A checkpoint that is already being written holds an earlier state, so it does not count.
        begun = self._trainer.saves_begun
        self._trainer.requests.save.set()
        await self._until(lambda: self._trainer.saves_done > begun)
        return self._answer(response, self._trainer.saves_done > begun or self._has_ended_well())

    async def _stop(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._trainer.requests.stop.set()
        await self._until(self._training.done)
        return self._answer(response, self._has_ended_well())

    def _until(self, condition: Callable[[], bool]) -> Future:
        future = Future(executor=self.executor)
        self._waiting[future] = condition
        return future

    def _reply(self) -> None:
        for future, condition in list(self._waiting.items()):
            if condition() or self._training.done():
                del self._waiting[future]
                future.set_result(None)

    def _answer(self, response: Trigger.Response, success: bool) -> Trigger.Response:
        trainer = self._trainer
        state = f"{trainer.state} at step {trainer.run.progress.steps}; the checkpoint is of step {trainer.saved_step}"
        response.success, response.message = success, self._failure() or state
        return response

    def _has_ended_well(self) -> bool:
        return self._training.done() and not self._failure()

    def _failure(self) -> str:
        error = self._training.exception() if self._training.done() else None
        return one_line(error) if error else ""

    def _report(self) -> None:
        statuses, values = self._trainer.statuses(), dict(self._trainer.registry.values)
        if failure := self._failure():
            statuses[0] = Status(statuses[0].name, Level.ERROR, failure, statuses[0].values, worth_logging=False)
        self._diagnostics.publish(statuses, {name: float(values[name]) for name in self._numbers if name in values})


def run(stop_signals: list[int]) -> int:
    """Run the node until its run ends, and return the exit status. A signal stops the run with a checkpoint."""
    node = TrainerNode()
    try:
        if node.settings.recipe == IMPROVE:
            from thrust_rl_ros.ros.nodes.improver import Improver  # Only this needs MuJoCo whatever the task.

            return Improver(node, node.settings, node.overrides).run(stop_signals)
        robot = [f"task.robot={node.settings.robot}"] * bool(node.settings.robot)
        recipe = load_recipe(node.settings.recipe, robot + node.overrides)
        folder = expand_path(node.settings.out) if node.settings.out else Path("runs", recipe.name)
        with open_trainer(recipe, folder.absolute()) as trainer:
            node.train(trainer, stop_signals)
        return int(trainer.run.progress.is_no_better)
    finally:
        node.destroy_node()
