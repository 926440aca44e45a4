"""Checkpoints and recipes that a release wrote. Every later one must open them, so the files never change."""

import shutil

import pytest

from support import TEST_FOLDER
from support.training import differences, run_trainer
from thrust_rl_ros import Controller
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.learn.runner.warm_start import read_start
from thrust_rl_ros.utils.yaml_io import read_yaml

DATA = TEST_FOLDER / "data"
RUNS = {"run_v1_ppo": "cartpole_ppo", "run_v1_dqn": "cartpole_dqn", "run_v1_robot": "cart_pole_robot_ppo"}


def shared_with(values, old):
    """Leaves out the keys that later releases have added."""
    if isinstance(old, list) and len(values) == len(old):
        return list(map(shared_with, values, old))
    return {key: shared_with(values[key], old[key]) for key in old} if isinstance(old, dict) else values


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_format_version_1_is_restored_whole_and_goes_on(name, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    recipe, stored = load_recipe(folder / "recipe.yaml"), read_checkpoint(folder / "checkpoint.pt")
    with open_trainer(recipe, folder) as trainer:
        restored = trainer.run.state()
    for key in ("progress", "points", "contract"):
        assert shared_with(restored[key], stored[key]) == stored[key]
    # Another release of MuJoCo or Gymnasium may have to begin new episodes.
    for key in ("learner", "best", *["ranks"] * ("new episodes" not in trainer.note)):
        assert differences(restored[key], stored[key]) == []

    trainer = run_trainer(recipe, folder)
    assert trainer.note.startswith("resumed at step 96")
    assert (trainer.run.progress.steps, trainer.run.progress.finished) == (128, True)
    assert trainer.run.learner.optimiser.taken > stored["learner"]["optimiser"]["taken"] > 0
    assert Controller.load(trainer.folder.policy, "cpu").spec.name == RUNS[name]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_format_version_1_can_be_a_start(name):
    recipe = load_recipe(DATA / name / "recipe.yaml", [f"start={DATA / name}"])
    best = read_checkpoint(DATA / name / "checkpoint.pt")["best"]
    start = read_start(recipe, make_env_factory(recipe), len(best["normaliser.mean"]))
    assert start.policy.model.weights[0].equal(best["perceptron.weights.0"])


def test_a_robots_recipe_of_format_version_1_keeps_its_meaning():
    recipe = load_recipe(DATA / "recipe_v1_robot.yaml")
    ppo, task, problem = recipe.ppo, recipe.task, make_env_factory(recipe)
    assert (recipe.algorithm, recipe.steps, recipe.num_envs, recipe.network.hidden) == ("ppo", 6e6, 256, [128, 128])
    assert (ppo.learning_rate, ppo.discount, ppo.initial_std, ppo.mirror) == (1e-3, 0.98, 0.6, True)
    assert (ppo.clip, ppo.gae_lambda, ppo.value_weight, task.episode_seconds) == (0.2, 0.95, 0.5, 20)  # Defaults.
    assert (task.commands.forward, task.randomise.delay) == ((-0.65, 1.15), (0, 0.03))
    assert (task.rewards["hips"]["term"], task.rewards["hips"]["weight"]) == ("joint_deviation", -0.5)
    assert (problem.inputs, problem.actions.outputs, len(problem.reward_names)) == (131, 12, 19)
    spec = problem.tables.spec
    assert (spec.control_dt, set(spec.kp), spec.limits.tilt) == (0.02, {25}, 1)


def test_a_recipe_with_bags_of_format_version_1_keeps_every_value():
    recipe, written = load_recipe(DATA / "recipe_v1_bags.yaml"), read_yaml(DATA / "recipe_v1_bags.yaml")
    written |= {"bags": [str(DATA / "monday"), str(DATA / "tuesday.mcap")], "start": str(DATA / "walk.onnx")}
    assert written.pop("version") == 1
    assert shared_with(recipe.as_stored(), written) == written
    assert (recipe.bag_share, recipe.from_bags.max_drift, recipe.from_bags.imu_topic) == (0.5, 0.3, "/imu")
    assert (recipe.scores_bags, recipe.clones_first) == (True, False)
