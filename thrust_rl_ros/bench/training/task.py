"""The shipped quadruped's task beside bare `mujoco.batch`, which repeats each step's physics and nothing else."""

import copy
import math
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import mujoco
import torch

from thrust_rl_ros.bench.rounds import alternate
from thrust_rl_ros.bench.training.race import TimedTurn, figures_of, require_steps
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.trainer import torch_threads
from thrust_rl_ros.learn.runner.warm_start import read_start
from thrust_rl_ros.sim.backends.mujoco_cpu import MujocoCpu, batch_class
from thrust_rl_ros.sim.environment import Info, RobotEnvironments
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils.files import shipped
from thrust_rl_ros.utils.types import Array

_TARGET = 0.85
# Changes to the shipped recipe, whose 10 ms physics steps leave the task the largest share of the time.
_SETTINGS = {
    "recipe": [],
    "1024 robots": ["num_envs=1024"],
    "5 ms physics steps": ["task.physics_dt=0.005"],
}


def bench_task(steps: int, rounds: int, seed: int, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Let the shipped policy walk in each setting. The two sides take turns at every step."""
    require_steps(steps)
    common = [f"seed={seed}", f"start={shipped('models/quadruped_walk.onnx')}"]
    walks = {
        name: partial(_walk, load_recipe("quadruped_ppo", [*changes, *common]), steps)
        for name, changes in _SETTINGS.items()
    }
    timings = alternate(walks, rounds, lambda done: on_progress(done / rounds))
    return {
        "baseline": f"mujoco.batch {mujoco.__version__}",
        "target": _TARGET,
        "settings": {name: figures_of(*zip(*pairs, strict=True)) for name, pairs in timings.items()},
    }


class _Tally:
    """One side's time and work. Robots that the task has put back at the start are left out of the proof."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self._seconds, self._steps, self._physics_steps, self._checksum = 0.0, 0, 0, 0

    def add(self, seconds: float, clocks_before: Array, going: Array) -> None:
        self._seconds += seconds
        self._steps += len(going)
        self._physics_steps += round((self._batch.time - clocks_before)[going].sum() / self._batch.model.opt.timestep)
        self._checksum = zlib.crc32(self._batch.qpos[going].tobytes(), self._checksum)

    def timing(self) -> TimedTurn:
        work = {"steps": self._steps, "physics_steps": self._physics_steps, "checksum_of_poses": self._checksum}
        return TimedTurn(self._seconds, self._steps, work)


class _Shadowed(RobotEnvironments):
    """Beside the task runs a batch without sensors, which is handed the same states, dynamics and controls."""

    robots: MujocoCpu

    def __init__(self, task: RobotTask, count: int) -> None:
        super().__init__(task, count, threads=1)
        model = copy.copy(self.robots.model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._bare = batch_class()(model, count, 1)
        self.ours, self.baseline = _Tally(self.robots.batch), _Tally(self._bare)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        batch, bare, clocks = self.robots.batch, self._bare, self.robots.batch.time.copy()
        state, fields = batch.state.copy(), _own_fields(batch)

        started = time.process_time()
        result = super().step(actions)
        seconds, going = time.process_time() - started, ~(result[2] | result[3])
        self.ours.add(seconds, clocks, going)

        bare.state[...], controls = state, self.robots.controls
        for name, values in fields.items():
            bare.expand(name)[...] = values
        started = time.process_time()
        bare.rollout(controls.shape[1], controls, record=())
        self.baseline.add(time.process_time() - started, clocks, going)
        return result


def _own_fields(batch: Any) -> dict[str, Array]:
    """Copy the model's fields that differ from robot to robot."""
    from mujoco.batch import MODEL_FIELDS

    return {name: values.copy() for name in MODEL_FIELDS if (values := batch.expanded(name)) is not None}


def _walk(recipe: Recipe, steps: int) -> tuple[TimedTurn, TimedTurn]:
    assert recipe.task is not None
    robots = _Shadowed(RobotTask(recipe.task), recipe.num_envs)
    factory = replace(make_env_factory(recipe), make=lambda count: robots)
    with torch_threads(1):
        environments = HostEnv(factory, recipe.num_envs, torch.device("cpu"), recipe.seed)
        policy = read_start(recipe, factory, environments.observations.shape[1]).policy
        robots.spread_episodes()
        for _ in range(math.ceil(steps / recipe.num_envs)):
            environments.step(policy.forward(environments.observations)[0])
    return robots.ours.timing(), robots.baseline.timing()
