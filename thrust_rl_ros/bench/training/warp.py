"""The shipped quadruped's task on MuJoCo Warp, beside bare Warp and the CPU backend."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mujoco
import mujoco_warp
import numpy as np
import torch
import warp

from thrust_rl_ros.bench.rounds import spread
from thrust_rl_ros.learn.distributed import join_process_group
from thrust_rl_ros.learn.envs.device_env import training_environments
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.warm_start import read_start
from thrust_rl_ros.sim.backends.mujoco_cpu import usable_cores
from thrust_rl_ros.sim.backends.warp import CONSTRAINTS_A_ROBOT, CONTACTS_A_ROBOT, MujocoWarp, PhysicsPeriod
from thrust_rl_ros.utils.files import shipped

TARGET = 0.8
_STEPS_TO_SETTLE = 5


class _BareWarp:
    """Warp without sensors, which is handed the task's states, dynamics and controls, and repeats its physics."""

    def __init__(self, robots: MujocoWarp) -> None:
        self._robots, model = robots, copy.copy(robots.model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        count = robots.warp_data.nworld
        with warp.ScopedDevice(robots.warp_controls.device):
            self._model = mujoco_warp.put_model(model, dict.fromkeys(robots.model_fields, count))
            self._model.opt.warn_overflow = False
            self.data = mujoco_warp.make_data(model, count, CONTACTS_A_ROBOT, njmax=CONSTRAINTS_A_ROBOT)
        self.step = PhysicsPeriod(self._model, self.data, robots.warp_controls).run

    def catch_up(self) -> None:
        for name in self._robots.model_fields:
            warp.copy(getattr(self._model, name), getattr(self._robots.warp_model, name))
        for name in ("qpos", "qvel", "qacc_warmstart"):
            warp.copy(getattr(self.data, name), getattr(self._robots.warp_data, name))


def bench_warp(
    robots: int, steps: int, rounds: int, seed: int, device: str, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """Let the shipped policy walk. The three sides take turns at every step, and each is timed by the wall clock."""
    overrides = [f"seed={seed}", f"start={shipped('models/quadruped_walk.onnx')}", f"threads={usable_cores()}"]
    recipe = load_recipe("quadruped_ppo", [*overrides, "physics=warp", f"device={device}"])
    with join_process_group(device) as group:
        factory = make_env_factory(recipe)
        ours: Any = training_environments(factory, robots, group.device, seed)
        on_cpu: Any = training_environments(replace(factory, make_on_device=None), robots, group.device, seed)
        policy = read_start(recipe, factory, ours.observations.shape[1]).policy.to(group.device)
        bare = _BareWarp(ours.vector.robots)
        for environments in (ours, on_cpu):
            environments.vector.spread_episodes()

        def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
            warp.synchronize()
            began, result = time.perf_counter(), work(*arguments)
            warp.synchronize()  # It waits for torch's work too.
            return time.perf_counter() - began, result

        per_round, seconds, differences = math.ceil(steps / robots), [], []
        for number in range(-_STEPS_TO_SETTLE, rounds * per_round):
            bare.catch_up()
            own, step = timed(ours.step, policy.forward(ours.observations)[0])
            seconds.append([own, timed(bare.step)[0], timed(on_cpu.step, policy.forward(on_cpu.observations)[0])[0]])
            apart = warp.to_torch(bare.data.qpos) - warp.to_torch(ours.vector.robots.warp_data.qpos)
            differences.append(float(torch.where(step.ends[:, None], 0.0, apart).abs().max()))
            on_progress(max(number, 0) / (rounds * per_round))
    speeds = (robots / np.reshape(seconds[_STEPS_TO_SETTLE:], (rounds, per_round, 3)).mean(axis=1)).T.tolist()
    names = ("ours_per_second", "baseline_per_second", "cpu_backend_per_second")
    result = {"baseline": f"mujoco_warp {mujoco_warp.__version__}", "device": group.device.type, "robots": robots}
    result |= {"target": TARGET, "largest_difference": max(differences), "threads": recipe.threads}
    return result | dict(zip(names, map(statistics.median, speeds), strict=True)) | spread(*speeds[:2])
