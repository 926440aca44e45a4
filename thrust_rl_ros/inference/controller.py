"""The public face of a policy."""

import logging
import os

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import RobotState, Targets
from thrust_rl_ros.utils.errors import explaining_missing_extras
from thrust_rl_ros.utils.files import expand_path

with explaining_missing_extras():
    from thrust_rl_ros.inference.loading import load_policy
    from thrust_rl_ros.inference.policy_runner import PolicyRunner


class Controller:
    """A policy alone, without modes or limits. Make one with `load`, and use it from one thread."""

    def __init__(self, runner: PolicyRunner) -> None:
        self._runner, self._takes_goal = runner, runner.tables.command.kind == "pose"

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> "Controller":
        """Load a policy file and replay its reference sequence. Raises ValueError if either fails.

        `device` is "cpu", "cuda", or "auto", which logs a warning when it falls back to the CPU.
        """
        loaded = load_policy(expand_path(path), device)
        if loaded.warning:
            logging.getLogger("thrust_rl_ros").warning(loaded.warning)
        return cls(loaded.runner)

    @property
    def spec(self) -> PolicySpec:
        """The contract: `joint_names`, `control_dt`, `default_position` and the rest."""
        return self._runner.spec

    @property
    def device(self) -> str:
        """Where the network runs: "cuda" or "cpu"."""
        return self._runner.backend.device

    def step(self, state: RobotState, command: ArrayLike | None = None) -> Targets:
        """Run the policy once; call it every `spec.control_dt` seconds.

        `command` is what `spec.command` says: by default vx, vy (m/s) and yaw rate (rad/s) in the body frame. It is at
        rest if it is left out. Raises ValueError, and stays as it was, if an input that it reads is missing or not
        finite, or if a goal is outside its limits.
        """
        runner = self._runner
        if command is None:
            command = runner.tables.command.rest
        elif self._takes_goal:
            command = runner.tables.command.checked_goal(np.asarray(command))
        return runner.apply(runner.infer(state, command), state)

    def reset(self) -> None:
        """Start again as after loading."""
        self._runner.reset()
