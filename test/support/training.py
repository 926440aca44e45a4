"""Short runs."""

import torch

from support.environments import toy
from thrust_rl_ros import Metric, Stream
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.trainer import open_trainer

CPU = torch.device("cpu")
BRIEF = ["network.hidden=[16]", "validation={times: 2, episodes: 3, test_episodes: 3}"]
SHORT = {
    "cartpole_ppo": [*BRIEF, "steps=2048", "ppo.epochs=2", "history=2"],
    "cartpole_dqn": [*BRIEF, "steps=1024", "dqn.warm_up=200", "dqn.updates=8", "dqn.target_period=5"],
    "pendulum_ppo": [*BRIEF, "steps=1024", "num_envs=4", "ppo.rollout_steps=32", "ppo.schedule=adaptive"],
    "acrobot_dqn": [*BRIEF, "steps=1024", "dqn.warm_up=200", "dqn.capacity=500", "dqn.updates=8"],
    "quadruped_ppo": [*BRIEF, "steps=768", "num_envs=4", "task.episode_seconds=0.7", "task.randomise.push_seconds=0.3"],
    "arm_reach_ppo": [*BRIEF, "steps=768", "num_envs=4", "task.episode_seconds=0.7"],
    "cart_pole_robot_dqn": [*BRIEF, "steps=1024", "num_envs=8", "dqn.warm_up=200", "dqn.updates=4"],
}
LONGEST_EPISODE = Metric("longest", Stream.EPISODE_END, lambda event: event["length"], "For the entry point test.")


def last_of_each(overrides):
    """Lets a test's override take the place of a helper's."""
    keys = [override.partition("=")[0] for override in overrides]
    is_undone = [any(f"{key}.".startswith(f"{later}.") for later in keys[at + 1 :]) for at, key in enumerate(keys)]
    return [override for override, undone in zip(overrides, is_undone, strict=True) if not undone]


def short(name, *overrides):
    return load_recipe(name, last_of_each([*SHORT[name], *overrides]))


def on_toy(algorithm, name, *overrides):
    return short(f"cartpole_{algorithm}", f"environment={toy(name)}", "history=1", *overrides)


def factory_of(name, *overrides):
    return make_env_factory(load_recipe(name, overrides))


def run_trainer(recipe, folder, stop_at=None, metrics=()):
    with open_trainer(recipe, folder, metrics) as trainer:

        def on_update():
            if stop_at is not None and trainer.run.progress.steps >= stop_at:
                trainer.requests.stop.set()

        trainer.train(on_update)
    return trainer


def new_policy_of(trainer):
    """What the run has learnt, whether or not that beat its start."""
    return trainer.folder.candidate if trainer.run.progress.is_no_better else trainer.folder.policy


def tensors_in(state, path=""):
    if isinstance(state, torch.Tensor):
        yield path, state
    elif isinstance(state, (dict, list)):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            yield from tensors_in(value, f"{path}/{key}")


def differences(first, second):
    first, second = dict(tensors_in(first)), dict(tensors_in(second))
    assert first
    assert first.keys() == second.keys()
    return [path for path in first if not torch.equal(first[path].cpu(), second[path].cpu())]
