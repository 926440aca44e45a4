"""The metrics of every run, and the events that feed them."""

from collections.abc import Callable, Mapping
from operator import itemgetter, methodcaller
from typing import Any, Literal

import numpy as np

from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.envs.vec_env import Episode, StepReport
from thrust_rl_ros.learn.metrics.registry import Metric, Stream
from thrust_rl_ros.utils.types import Array

Event = Mapping[str, Any]


def update_metric(
    name: str, description: str, unit: str = "", better: Literal["higher", "lower"] | None = None
) -> Metric:
    """Return the metric of a value that an algorithm's update gives under that name."""
    return Metric(name, Stream.TRAINING_STEP, methodcaller("get", name), description, unit, better)


def step_event(report: StepReport) -> Event:
    """Return the event of one step of many environments."""
    return {"actions": report.actions, "rewards": report.rewards, "valid": report.valid, "info": report.info}


def episode_event(episode: Episode) -> Event:
    """Return the event of an episode's end."""
    return {"return": episode.total_reward, "length": episode.length, "terminated": episode.terminated}


def built_in_metrics(of_algorithm: list[Metric], factory: EnvFactory) -> list[Metric]:
    """Return the metrics of a run, with those of its algorithm among them."""
    skipped = "Updates, and DQN transitions, dropped so far because they were not finite."
    metrics = [
        update_metric("steps", "Environment steps so far."),
        update_metric("steps_per_second", "Environment steps a second, learning included.", "1/s", "higher"),
        update_metric("learning_rate", "Adam's rate."),
        update_metric("skipped_updates", skipped, "", "lower"),
        *of_algorithm,
    ]
    for prefix, steps, ends in (
        ("", Stream.ENVIRONMENT_STEP, Stream.EPISODE_END),
        ("validation_", Stream.VALIDATION_ENVIRONMENT_STEP, Stream.VALIDATION_EPISODE_END),
    ):
        metrics += [
            Metric(f"{prefix}reward", steps, _mean_reward, "The reward of a step.", better="higher"),
            Metric(f"{prefix}return", ends, itemgetter("return"), "The summed reward.", better="higher"),
            Metric(f"{prefix}length", ends, itemgetter("length"), "The length of an episode.", "steps"),
            Metric(f"{prefix}terminated", ends, itemgetter("terminated"), "Share that ended before the time limit."),
            Metric(f"{prefix}ending", ends, _ending, "How the last episode ended.", text=True),
        ]
        if factory.error_unit:
            description = "How far the robot is from each command in its last second."
            metrics.append(
                Metric(f"{prefix}tracking_error", steps, _tracking_error, description, factory.error_unit, "lower")
            )
    if factory.task and factory.task.terrain:
        description = "The robots' mean level of terrain, from 0."
        metrics.append(Metric("terrain_level", Stream.ENVIRONMENT_STEP, _terrain_level, description, better="higher"))
    for column, name in enumerate(factory.reward_names):
        description = "One weighted reward of a robot task."
        metrics.append(Metric(f"reward_{name}", Stream.ENVIRONMENT_STEP, _term(column), description, "1/s", "higher"))
    if factory.reward_names:
        description = "Share of steps in which the physics blew up, which ends the episode."
        metrics.append(Metric("unstable", Stream.ENVIRONMENT_STEP, _unstable, description, better="lower"))
    return metrics


def _mean_reward(event: Event) -> float | None:
    rewards = event["rewards"][event["valid"]]
    return rewards.sum() / len(rewards) if len(rewards) else None


def tracking_errors(event: Event) -> Array:
    """Return the errors of the robots that count in this step. A bag's steps have none."""
    info = event["info"]
    if "is_settled" not in info:
        return np.zeros(0)
    errors: Array = info["tracking_error"][event["valid"] & info["is_settled"] & ~info["unstable"]]
    return errors


def _tracking_error(event: Event) -> float | None:
    errors = tracking_errors(event)
    return errors.sum() / len(errors) if len(errors) else None


def _terrain_level(event: Event) -> float | None:
    return event["info"]["terrain_level"].mean() if "terrain_level" in event["info"] else None


def _ending(event: Event) -> str:
    return f"{'terminated' if event['terminated'] else 'time limit'} after {event['length']} steps"


def _term(column: int) -> Callable[[Event], float | None]:
    def mean(event: Event) -> float | None:
        terms = event["info"]["reward_terms"]  # Rewards from a bag's topic have none.
        return terms[:, column].sum() / len(event["rewards"]) if terms.shape[1] else None

    return mean


def _unstable(event: Event) -> float:
    return float(event["info"]["unstable"].sum() / len(event["rewards"]))
