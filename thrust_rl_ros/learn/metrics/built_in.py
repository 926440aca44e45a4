"""The metrics of every run, and the events that feed them."""

from collections.abc import Callable, Mapping
from operator import itemgetter, methodcaller
from typing import Any, Literal

from thrust_rl_ros.learn.envs.vec_env import Episode, Step
from thrust_rl_ros.learn.metrics.registry import Metric, Stream
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.utils.types import Array

Event = Mapping[str, Any]
_Row = tuple[str, str, str, Literal["higher", "lower"] | None]

_OF_ANY_UPDATE: list[_Row] = [
    ("steps", "Environment steps so far.", "", None),
    ("steps_per_second", "Environment steps a second, learning included.", "1/s", "higher"),
    ("learning_rate", "Adam's rate.", "", None),
    ("skipped_updates", "Updates, and DQN transitions, dropped so far because they were not finite.", "", "lower"),
]
_OF_ALGORITHM: dict[str, list[_Row]] = {
    "ppo": [
        ("policy_loss", "The clipped surrogate, negated.", "", None),
        ("value_loss", "The critic's squared error.", "", "lower"),
        ("explained_variance", "Share of the returns' variance that the critic foresaw.", "", "higher"),
        ("entropy", "Entropy of the actions.", "nat", None),
        ("exploration", "Entropy as a share of the largest, or action noise as a share of the first.", "", None),
        ("kl", "How far the update moved the policy.", "nat", None),
        ("clip_fraction", "Share of samples whose ratio was clipped.", "", None),
    ],
    "dqn": [
        ("q_loss", "The mean Huber loss.", "", "lower"),
        ("q_value", "The mean Q of the actions taken.", "", None),
        ("epsilon", "Share of random actions.", "", None),
        ("replay_size", "Transitions in the replay.", "", None),
    ],
    "bc": [
        ("cloning_loss", "The squared error of the actions, or for a table their cross-entropy.", "", "lower"),
        ("held_out_cloning_loss", "The same on the bags' held-out episodes.", "", "lower"),
    ],
}
_OF_BAGS: dict[str, list[_Row]] = {
    "ppo": [
        ("drift", "KL from the policy that acted in the bags.", "nat", None),
        ("held_out_bag_value_loss", "The critic's squared error on the bags' held-out episodes.", "", "lower"),
    ],
    "dqn": [
        ("conservative_loss", "The conservative term, before its weight.", "", None),
        ("held_out_q_loss", "The mean Huber loss on the bags' held-out episodes.", "", "lower"),
    ],
}
_HELD_OUT: _Row = ("held_out_value_loss", "The critic's squared error on held-out samples.", "", "lower")


def step_event(actions: Array, step: Step) -> Event:
    """Return the event of one step of many environments."""
    return {"actions": actions, "rewards": step.rewards, "valid": step.valid, "info": step.info}


def episode_event(episode: Episode) -> Event:
    """Return the event of an episode's end."""
    return {"return": episode.total_reward, "length": episode.length, "terminated": episode.terminated}


def built_in_metrics(recipe: Recipe, reward_names: list[str]) -> list[Metric]:
    """Return those that suit a run."""
    rows = [*_OF_ANY_UPDATE, *_OF_ALGORITHM[recipe.algorithm], *([_HELD_OUT] if recipe.ppo.held_out else [])]
    rows += _OF_BAGS[recipe.algorithm] if recipe.scores_bags else []
    rows += _OF_ALGORITHM["bc"] if recipe.clones_first else []
    metrics = [Metric(row[0], Stream.TRAINING_STEP, methodcaller("get", row[0]), *row[1:]) for row in rows]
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
    for column, name in enumerate(reward_names):
        description = "One weighted reward of a robot task."
        metrics.append(Metric(f"reward_{name}", Stream.ENVIRONMENT_STEP, _term(column), description, "1/s", "higher"))
    if reward_names:
        description = "Share of steps in which the physics blew up, which ends the episode."
        metrics.append(Metric("unstable", Stream.ENVIRONMENT_STEP, _unstable, description, better="lower"))
    return metrics


def _mean_reward(event: Event) -> float | None:
    rewards = event["rewards"][event["valid"]]
    return rewards.sum() / len(rewards) if len(rewards) else None


def _ending(event: Event) -> str:
    return f"{'terminated' if event['terminated'] else 'time limit'} after {event['length']} steps"


def _term(column: int) -> Callable[[Event], float | None]:
    def mean(event: Event) -> float | None:
        terms = event["info"]["reward_terms"]  # Rewards from a bag's topic have none.
        return terms[:, column].sum() / len(event["rewards"]) if terms.shape[1] else None

    return mean


def _unstable(event: Event) -> float:
    return float(event["info"]["unstable"].sum() / len(event["rewards"]))
