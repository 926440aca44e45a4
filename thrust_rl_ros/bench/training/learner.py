"""PPO beside rsl-rl-lib, with the networks and the batch that legged robots are usually trained with."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from thrust_rl_ros.bench.training.noise import ACTIONS, EPISODE_STEPS, NOISE_ID, NoiseEnv
from thrust_rl_ros.bench.training.own_trainer import rollout_size, sized_for, time_trainer
from thrust_rl_ros.bench.training.peer import ADAM_OPTIONS, time_peer, torch_as_ours
from thrust_rl_ros.bench.training.race import Race, TimedTurn, run_races
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.recipe_file import recipe_from

_TARGETS = {"128-128": 1.5, "128-128-128": 1.2, "512-256-128": 1.2}
_ENVIRONMENTS = 256
# rsl-rl-lib's defaults, but for a constant rate: the two adapt it in different ways.
_PPO = {
    "rollout_steps": 24,
    "batch_size": 1536,
    "epochs": 5,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "value_clip": 0.2,
    "value_weight": 1.0,
    "entropy_weight": 0.01,
}


def bench_learner(steps: int, rounds: int, seed: int, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Race with each network."""
    races = {}
    for name in _TARGETS:
        hidden = list(map(int, name.split("-")))
        values = {"algorithm": "ppo", "environment": NOISE_ID, "steps": 1, "num_envs": _ENVIRONMENTS, "seed": seed}
        recipe = sized_for(
            recipe_from(values | {"ppo": _PPO, "network": {"hidden": hidden, "activation": "elu"}}), steps
        )
        races[name] = Race(partial(time_trainer, recipe), partial(_time_rsl_rl, recipe))
    return {
        "baseline": f"rsl-rl-lib {version('rsl-rl-lib')}",
        "target": _TARGETS,
        "settings": run_races(races, rounds, on_progress),
    }


class _NoiseForRslRl(VecEnv):
    def __init__(self, recipe: Recipe) -> None:
        self.num_envs, self.num_actions, self.max_episode_length = recipe.num_envs, ACTIONS, EPISODE_STEPS
        self.device, self.cfg = "cpu", dict[str, Any]()
        self.noise = NoiseEnv(recipe.num_envs)
        self._frames = self.noise.reset(seed=recipe.seed)[0]

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": torch.from_numpy(self._frames)}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        self._frames, rewards, _, truncated, _ = self.noise.step(actions.numpy())
        ended = torch.from_numpy(truncated)
        return self.get_observations(), torch.from_numpy(rewards), ended, {"time_outs": ended}


def _time_rsl_rl(recipe: Recipe) -> TimedTurn:
    # It prints its networks. Without a folder for logs, it keeps no figures and saves nothing.
    with torch_as_ours(recipe), redirect_stdout(io.StringIO()):
        environments = _NoiseForRslRl(recipe)
        runner = OnPolicyRunner(environments, _configuration(recipe))
        parameters = runner.alg.optimizer.param_groups[0]["params"]
        runner.alg.optimizer = torch.optim.Adam(parameters, recipe.ppo.learning_rate, **ADAM_OPTIONS)

        def learn(steps: int) -> int:
            runner.learn(steps // rollout_size(recipe))
            return environments.noise.steps * recipe.num_envs

        return time_peer(recipe, learn, runner.alg.optimizer)


def _configuration(recipe: Recipe) -> dict[str, Any]:
    settings, network = recipe.ppo, recipe.network
    model = {
        "class_name": "MLPModel",
        "hidden_dims": network.hidden,
        "activation": network.activation,
        "obs_normalization": network.normalise,
    }
    noise = {"class_name": "GaussianDistribution", "init_std": settings.initial_std, "std_type": "log"}
    return {
        "num_steps_per_env": settings.rollout_steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": model | {"distribution_cfg": noise},
        "critic": model,
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": settings.epochs,
            "num_mini_batches": rollout_size(recipe) // settings.batch_size,
            "clip_param": settings.clip,
            "gamma": settings.discount,
            "lam": settings.gae_lambda,
            "value_loss_coef": settings.value_weight,
            "entropy_coef": settings.entropy_weight,
            "learning_rate": settings.learning_rate,
            "max_grad_norm": settings.max_gradient_norm,
            "use_clipped_value_loss": settings.value_clip is not None,
            "schedule": "fixed",
        },
    }
