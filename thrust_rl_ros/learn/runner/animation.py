"""A film of a trained policy on its robot."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.runner.evaluation import greedy_actions
from thrust_rl_ros.sim.film import FRAME_SECONDS, OutlineCamera, gif

_SECONDS = 10.0


def animation(policy: Policy, factory: EnvFactory, seed: int, title: str) -> bytes:
    """Return a GIF of the start of one episode, with the task's own commands, pushes and ground."""
    period = factory.tables.spec.control_dt
    stride = max(round(FRAME_SECONDS / period), 1)
    return gif(_frames(policy, factory, seed, title, stride), stride * period)


def _frames(policy: Policy, factory: EnvFactory, seed: int, title: str, stride: int) -> Iterator[Image.Image]:
    task, state = factory.task, None
    assert task is not None
    environments = HostEnv(factory, 1, policy.normaliser.mean.device, seed, restarts=False)
    vector: Any = environments.vector
    camera = OutlineCamera(task.scene)
    for step in range(min(task.episode_steps, max(round(_SECONDS / task.spec.control_dt), 1))):
        if step % stride == 0:
            command, goal, asked = vector.command[0, :3], None, ""
            if task.settings.commands.goal:
                base = task.start.body(task.end_effector.base)
                goal = base.xpos + base.xmat.reshape(3, 3) @ command if task.robot.base is None else None
            elif task.error_unit:
                asked = "asked: {:.2f} m/s ahead, {:.2f} m/s left, {:.2f} rad/s".format(*np.round(command, 2) + 0.0)
            yield camera.picture(
                vector.robots.poses()[0], f"{title}\n{step * task.spec.control_dt:.1f} s  {asked}", goal
            )
        with torch.no_grad():
            outputs, state = policy.forward(environments.observations, state)
        if environments.step(greedy_actions(outputs, factory)).report.episodes:
            return
