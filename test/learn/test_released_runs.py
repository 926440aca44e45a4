"""A stopped run of each algorithm from release 0.1.0 goes on as it would have there."""

import json
import shutil

import numpy as np
import pytest

from support import TEST_FOLDER
from support.training import differences, run_trainer
from thrust_rl_ros import Controller
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.utils.yaml_io import read_yaml

pytestmark = pytest.mark.usefixtures("no_pictures")

V1 = TEST_FOLDER / "data" / "v1"
LAST_WEIGHTS = json.loads((V1 / "last_weights.json").read_text())


def moved(name, tmp_path):
    """Copies a run, and points its recipe at where its robot, bags and start now are."""
    folder = shutil.copytree(V1 / name, tmp_path / "run")
    stored, overrides = read_yaml(folder / "recipe.yaml"), []
    paths = {"task.robot": stored.get("task", {}).get("robot"), "start": stored.get("start")}
    for key, path in (paths | {"bags": next(iter(stored["bags"]), None)}).items():
        if path and path.startswith("/"):
            overrides.append(f"{key}={V1 / path.rpartition('/')[2]}")
    return load_recipe(folder / "recipe.yaml", overrides), folder


@pytest.mark.parametrize("name", [*LAST_WEIGHTS, "finished", "two_ranks"])
def test_all_that_was_learnt_is_restored(name, tmp_path):
    recipe, folder = moved(name, tmp_path)
    stored = read_checkpoint(folder / "checkpoint.pt")
    with open_trainer(recipe, folder) as trainer:
        restored = trainer.run.state()
    assert (restored["progress"], restored["points"]) == (stored["progress"] | {"test_error": None}, stored["points"])
    assert [differences(restored[key], stored[key]) for key in ("learner", "best")] == [[], []]


@pytest.mark.parametrize("name", LAST_WEIGHTS)
def test_it_ends_with_the_weights_that_the_release_reached(name, tmp_path):
    if name == "pendulum" and np.__version__.startswith("1."):
        pytest.skip("the run was made on numpy 2, which rounds Pendulum's physics differently")
    recipe, folder = moved(name, tmp_path)
    trainer = run_trainer(recipe, folder)
    assert trainer.note == f"resumed at step {recipe.steps * 3 // 4}"
    weights = trainer.run.learner.policy.model.weights[-1].flatten()[:8].tolist()
    assert weights == pytest.approx(LAST_WEIGHTS[name], abs=1e-5)
    assert Controller.load(trainer.folder.policy, "cpu").spec.name == recipe.name


def test_a_finished_run_keeps_its_policy(tmp_path):
    recipe, folder = moved("finished", tmp_path)
    assert run_trainer(recipe, folder).run.progress.finished
    assert (folder / "policy.onnx").read_bytes() == (V1 / "finished" / "policy.onnx").read_bytes()
