"""PPO and DQN on CartPole beside Stable-Baselines3, whose settings are taken from our recipe."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import stable_baselines3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from torch import nn

from thrust_rl_ros.bench.training.own_trainer import rollout_size, sized_for, time_trainer
from thrust_rl_ros.bench.training.peer import ADAM_OPTIONS, time_peer, torch_as_ours
from thrust_rl_ros.bench.training.race import Race, TimedTurn, run_races
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import load_recipe

_TARGETS = {"ppo": 2.5, "dqn": 2.0}
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
# Stable-Baselines3's DQN has none of these, so ours goes without.
_PLAIN_DQN = ["dqn.double=false", "dqn.prioritised=false", "dqn.hold_steps=1", "dqn.huber_delta=1"]
# Changes to the shipped recipes. "zoo" is what rl-baselines3-zoo has tuned for CartPole, but with a constant clip.
_SETTINGS = {
    "ppo": {
        "recipe": [],
        "zoo": [
            *("num_envs=8", "network.normalise=false"),
            *("ppo.epochs=20", "ppo.scale_rewards=false", "ppo.max_gradient_norm=0.5"),
        ],
    },
    "dqn": {
        "recipe": _PLAIN_DQN,
        "zoo": [
            *_PLAIN_DQN,
            *("num_envs=1", "network.normalise=false", "network.hidden=[256, 256]"),
            *("dqn.rollout_steps=256", "dqn.updates=128", "dqn.batch_size=64", "dqn.n_step=1"),
            *("dqn.learning_rate=2.3e-3", "dqn.schedule=constant", "dqn.final_epsilon=0.04"),
            "dqn.exploration_share=0.16",
        ],
    },
}


def bench_cartpole(
    algorithm: str, steps: int, rounds: int, seed: int, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """Race "ppo" or "dqn" in each of its settings."""
    races = {}
    for name, changes in _SETTINGS[algorithm].items():
        recipe = sized_for(load_recipe(f"cartpole_{algorithm}", [*changes, f"seed={seed}"]), steps)
        races[name] = Race(partial(time_trainer, recipe), partial(_time_stable_baselines, recipe))
    return {
        "baseline": f"Stable-Baselines3 {stable_baselines3.__version__}",
        "target": _TARGETS[algorithm],
        "settings": run_races(races, rounds, on_progress),
    }


def _time_stable_baselines(recipe: Recipe) -> TimedTurn:
    with torch_as_ours(recipe), closing(_environments(recipe)) as environments:
        settings: Any = recipe.learning
        rate, make = settings.learning_rate, {"ppo": _ppo, "dqn": _dqn}[recipe.algorithm]
        model = make(recipe)(
            "MlpPolicy",
            environments,
            learning_rate=LinearSchedule(rate, 0.0, 1.0) if settings.schedule == "linear" else rate,
            batch_size=settings.batch_size,
            gamma=settings.discount,
            max_grad_norm=settings.max_gradient_norm,
            policy_kwargs={
                "net_arch": recipe.network.hidden,
                "activation_fn": _ACTIVATIONS[recipe.network.activation],
                "optimizer_kwargs": dict(ADAM_OPTIONS),
            },
            seed=recipe.seed,
            device="cpu",
        )
        model.set_logger(Logger(None, []))

        def learn(steps: int) -> int:
            return int(model.learn(steps, log_interval=None, reset_num_timesteps=False).num_timesteps)

        return time_peer(recipe, learn, model.policy.optimizer)


def _environments(recipe: Recipe) -> VecEnv:
    """For so cheap an environment, one process is its fastest. Without a Monitor, it keeps no episode figures."""
    make = partial(gymnasium.make, str(recipe.environment), disable_env_checker=True)
    environments = DummyVecEnv([make] * recipe.num_envs)
    if not (recipe.network.normalise or recipe.ppo.scale_rewards):
        return environments
    return VecNormalize(
        environments, norm_obs=recipe.network.normalise, norm_reward=recipe.ppo.scale_rewards, gamma=recipe.ppo.discount
    )


def _ppo(recipe: Recipe) -> Callable[..., Any]:
    settings = recipe.ppo
    return partial(
        stable_baselines3.PPO,
        n_steps=settings.rollout_steps,
        n_epochs=settings.epochs,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip,
        clip_range_vf=settings.value_clip,
        ent_coef=settings.entropy_weight,
        vf_coef=settings.value_weight,
    )


def _dqn(recipe: Recipe) -> Callable[..., Any]:
    settings = recipe.dqn
    return partial(
        stable_baselines3.DQN,
        buffer_size=settings.capacity,
        learning_starts=settings.warm_up,
        train_freq=settings.rollout_steps,
        gradient_steps=settings.updates,
        n_steps=settings.n_step,
        # It counts this period in environment steps, and we in gradient steps.
        target_update_interval=round(settings.target_period * rollout_size(recipe) / settings.updates),
        exploration_fraction=settings.exploration_share,
        exploration_final_eps=settings.final_epsilon,
    )
