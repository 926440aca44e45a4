"""Runs resume as if they had never stopped, and lose nothing."""

import pickle
import shutil
import signal
import subprocess
import time

import pytest
import torch

from support import MODELS, THRUST_RL
from support.training import SHORT, differences, last_of_each, on_toy, run_trainer, short, tensors_in
from thrust_rl_ros import Metric, Stream
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.status import Level

pytestmark = pytest.mark.usefixtures("no_pictures")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(first, second):
    assert differences(*(read_checkpoint(folder / "checkpoint.pt") for folder in (first, second))) == []
    assert (first / "policy.onnx").read_bytes() == (second / "policy.onnx").read_bytes()


@pytest.mark.parametrize("name", SHORT)
def test_a_run_that_is_stopped_twice_ends_bit_for_bit_like_one_that_is_not(name, tmp_path):
    recipe = short(name)
    run_trainer(recipe, tmp_path / "straight")
    assert not run_trainer(recipe, tmp_path / "stopped", stop_at=1).folder.policy.exists()
    middle = run_trainer(recipe, tmp_path / "stopped", stop_at=recipe.steps * 0.6).run.progress.steps
    assert middle < recipe.steps
    assert run_trainer(recipe, tmp_path / "stopped").note == f"resumed at step {middle}"
    assert_same_run(tmp_path / "straight", tmp_path / "stopped")


def test_a_validation_that_a_stop_cuts_short_is_done_again(tmp_path):
    stopper = Metric("stopper", Stream.VALIDATION_ENVIRONMENT_STEP, lambda _: trainer.requests.stop.set(), "A test.")
    with open_trainer(short("cartpole_ppo"), tmp_path / "stopped", [stopper]) as trainer:
        trainer.train()
    assert (trainer.state, trainer.saved_step, trainer.run.progress.validations) == ("stopped", 1024, 0)
    for folder in ("stopped", "straight"):
        run_trainer(short("cartpole_ppo"), tmp_path / folder)
    assert_same_run(tmp_path / "stopped", tmp_path / "straight")


@pytest.mark.gpu
@pytest.mark.parametrize("name", SHORT)
def test_a_run_moves_between_the_gpu_and_the_cpu(name, tmp_path):
    for device, stop_at in (("cuda", 300), ("cpu", 600), ("cuda", None)):
        trainer = run_trainer(short(name, f"device={device}"), tmp_path, stop_at)
    assert (trainer.run.progress.finished, trainer.run.learner.optimiser.skipped) == (True, 0)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_the_command_resumes_after_a_signal(number, status, tmp_path):
    changes = ["steps=20000", "validation.times=10", "dqn.prioritised=true"]
    command = [
        *THRUST_RL,
        "train",
        "cartpole_dqn",
        *last_of_each([*SHORT["cartpole_dqn"], *changes]),
        "--out",
        tmp_path / "hit",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "validation return" in process.stderr.readline()
        time.sleep(0.1)
        process.send_signal(number)
        assert process.wait(60) == status
    (tmp_path / "hit" / ".0123456789abcdef.partial").write_bytes(b"half a checkpoint")
    assert 0 < read_checkpoint(tmp_path / "hit" / "checkpoint.pt")["progress"]["steps"] < 20000
    for folder in ("hit", "straight"):
        run_trainer(short("cartpole_dqn", *changes), tmp_path / folder)
    assert_same_run(tmp_path / "hit", tmp_path / "straight")
    assert list(tmp_path.glob("hit/.*")) == []


@pytest.mark.parametrize(("algorithm", "name"), [("ppo", "Aim"), ("dqn", "Pick")])
def test_an_environment_that_ignores_its_seed_resumes_with_new_episodes(algorithm, name, tmp_path):
    recipe = on_toy(algorithm, name, "environment_options.seeded=false")
    run_trainer(recipe, tmp_path, stop_at=512)
    resumed = run_trainer(recipe, tmp_path)
    assert (resumed.note, resumed.run.progress.finished) == ("resumed at step 512, with new episodes", True)


def test_the_best_validated_policy_is_exported_and_not_the_last(tmp_path):
    with open_trainer(on_toy("ppo", "Aim", "steps=4096", "validation.times=4"), tmp_path) as trainer:
        exports = []

        def spoil():
            if trainer.run.progress.validations == 2 and not exports:
                exports.append(trainer.folder.policy.read_bytes())
                trainer.run.learner.policy.model.biases[-1].data += 5

        trainer.train(spoil)
    assert trainer.run.progress.best_step <= 2048
    assert exports == [trainer.folder.policy.read_bytes()]
    assert trainer.run.progress.test_return != trainer.run.progress.validation_return
    assert trainer.run.progress.test_return > -40 > trainer.registry.values["validation_return"]


@pytest.mark.parametrize("broken", ["broken_rewards", "broken_observations"])
@pytest.mark.parametrize(("algorithm", "name"), [("ppo", "Aim"), ("ppo", "Pick"), ("dqn", "Pick")])
def test_what_is_not_finite_is_skipped_reported_and_kept_out_of_the_checkpoint(algorithm, name, broken, tmp_path):
    trainer = run_trainer(on_toy(algorithm, name, "steps=6000", f"environment_options.{broken}=0.001"), tmp_path)
    optimiser = trainer.run.learner.optimiser
    assert min(optimiser.skipped, optimiser.taken) > 0
    assert {status.name: status.level for status in trainer.problems()}["Updates"] >= Level.WARN
    state = read_checkpoint(trainer.folder.checkpoint)
    assert [path for path, tensor in tensors_in([state["learner"], state["best"]]) if not tensor.isfinite().all()] == []


@pytest.mark.parametrize("steps", [600, 100_000])
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_run_that_is_never_finite_ends_with_the_cause_and_exports_nothing(algorithm, steps, tmp_path):
    with pytest.raises(InputError, match=r"finite.*Check the environment's rewards"):
        run_trainer(on_toy(algorithm, "Pick", f"steps={steps}", "environment_options.broken_rewards=1"), tmp_path)
    assert not (tmp_path / "policy.onnx").exists()


@pytest.fixture
def finished(tmp_path):
    return run_trainer(short("cartpole_ppo"), tmp_path / "my run").folder


def test_a_finished_run_is_left_as_it_is_by_its_own_command_and_by_any_other(finished):
    before = contents(finished.path)
    assert run_trainer(short("cartpole_ppo", "threads=2"), finished.path).run.progress.finished
    assert run_trainer(load_recipe(finished.recipe), finished.path).run.progress.finished
    for change, message in [("seed=1", "seed is 0 and not 1"), ("ppo.clip=0.1", "ppo.clip is 0.2 and not 0.1")]:
        with pytest.raises(InputError, match=f"my run: it holds another run, whose {message}"):
            run_trainer(short("cartpole_ppo", change), finished.path)
    assert contents(finished.path) == before


def test_a_lost_policy_is_exported_again(finished):
    before = finished.policy.read_bytes()
    finished.policy.unlink()
    run_trainer(short("cartpole_ppo"), finished.path)
    assert finished.policy.read_bytes() == before


@pytest.mark.parametrize("name", ["policy.onnx", "checkpoint.pt", "recipe.yaml", "curves.png", "tensorboard"])
def test_a_strangers_file_is_never_overwritten(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run_trainer(short("cartpole_ppo"), tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_folder_in_use_and_a_file_are_refused(tmp_path):
    with open_trainer(short("cartpole_ppo"), tmp_path), pytest.raises(InputError, match="another process is training"):
        run_trainer(short("cartpole_ppo"), tmp_path)
    with pytest.raises(InputError, match="holds another run, whose seed"):
        run_trainer(short("cartpole_ppo", "seed=1"), tmp_path)
    with pytest.raises(InputError, match="cannot be the output folder"):
        run_trainer(short("cartpole_ppo"), tmp_path / "recipe.yaml")


def test_a_robot_may_move_but_not_change(tmp_path):
    run_trainer(short("cart_pole_robot_dqn"), tmp_path / "run", stop_at=1)
    copy = tmp_path / "my robot.xml"
    shutil.copy(MODELS / "cart_pole.xml", copy)
    assert run_trainer(short("cart_pole_robot_dqn", f"task.robot={copy}"), tmp_path / "run", stop_at=1).note
    copy.write_text(copy.read_text().replace('mass="1"', 'mass="2"'))
    with pytest.raises(InputError, match="another robot file"):
        run_trainer(short("cart_pole_robot_dqn", f"task.robot={copy}"), tmp_path / "run")


def test_a_change_in_an_included_file_makes_another_run(tmp_path):
    robot = tmp_path / "cart.xml"
    shutil.copy(MODELS / "cart_pole.xml", robot)
    (tmp_path / "scene.xml").write_text('<mujoco><include file="cart.xml"/></mujoco>')
    recipe = short("cart_pole_robot_dqn", f"task.robot={tmp_path / 'scene.xml'}")
    run_trainer(recipe, tmp_path / "run", stop_at=1)
    robot.write_text(robot.read_text().replace('mass="1"', 'mass="2"'))
    with pytest.raises(InputError, match="another robot file"):
        run_trainer(recipe, tmp_path / "run")


class Program:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_damaged_newer_or_executable_checkpoint_is_refused(finished, tmp_path):
    data, state = finished.checkpoint.read_bytes(), read_checkpoint(finished.checkpoint)
    weights = state["best"]["perceptron.weights.0"].numpy().tobytes()
    for damaged in (data[:-100], data.replace(weights, weights[::-1]), pickle.dumps(Program(str(tmp_path / "ran")))):
        finished.checkpoint.write_bytes(damaged)
        with pytest.raises(InputError, match=r"checkpoint\.pt: this is damaged"):
            run_trainer(short("cartpole_ppo"), finished.path)
    for change, message in [({"version": 3}, "Upgrade"), ({"best": Program(str(tmp_path / "ran"))}, "damaged")]:
        torch.save(state | change, finished.checkpoint)
        with pytest.raises(InputError, match=message):
            run_trainer(short("cartpole_ppo"), finished.path)
    assert not (tmp_path / "ran").exists()
