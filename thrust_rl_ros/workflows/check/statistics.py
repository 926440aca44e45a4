"""The statistics of what a policy sees in simulation, for a file that has none from training."""

import math

import numpy as np

from thrust_rl_ros.contract.spec import Statistics
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import OnProgress
from thrust_rl_ros.workflows.check.commands import extreme_commands
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.sweeps import TYPICAL_NOISE, pushes
from thrust_rl_ros.workflows.check.trial import Trial, try_once

_FEWEST_RUNS = 4
_DELAY = 0.01
_PUSH = 0.5
_LARGEST_COUNT = 2.0**24


def require_no_statistics(subject: Subject) -> None:
    """Refuse to replace statistics: those of training cannot be had again."""
    if subject.spec.statistics:
        raise InputError(
            f"{subject.path}: it has statistics already, which may be those of its training. "
            "Leave out --store-statistics, or import the policy again to start without them."
        )


def survey(subject: Subject, seconds: float, seed: int, on_progress: OnProgress) -> list[Trial]:
    """Return runs as rough as a real robot's day: at the command's limits, with noise, delay and pushes."""
    commands, trials = extreme_commands(subject), []
    commands *= math.ceil(_FEWEST_RUNS / len(commands))
    for count, command in enumerate(commands):
        on_progress(count / len(commands), "rough runs for the statistics")
        own = seed * len(commands) + count
        # A policy that falls in rough conditions still has to be seen at this command.
        for conditions in (
            Conditions(delay=_DELAY, noise=TYPICAL_NOISE, pushes=pushes(_PUSH, seconds, own), seed=own),
            Conditions(),
        ):
            if (trial := try_once(subject, "", command, seconds, conditions)).run.held:
                trials.append(trial)
                break
    return trials


def statistics_of(trials: list[Trial]) -> Statistics:
    """Return the statistics of the frames of these runs."""
    frames = np.concatenate([trial.frames for trial in trials], dtype=np.float64)
    # A count of steps would leave its range as soon as the robot runs for longer than these runs.
    is_count = np.all([(np.diff(trial.frames, axis=0) > 0).all(axis=0) for trial in trials], axis=0)
    high = np.maximum(frames.max(axis=0), np.where(is_count, _LARGEST_COUNT, -np.inf))
    mean, std, low = frames.mean(axis=0), frames.std(axis=0), frames.min(axis=0)
    return Statistics(samples=len(frames), mean=mean.tolist(), std=std.tolist(), low=low.tolist(), high=high.tolist())
