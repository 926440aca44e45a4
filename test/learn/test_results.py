"""What a run shows of itself: its animation, its error, its curves, the time left, and a comparison."""

import json

import numpy as np
import pytest
from PIL import Image

from support import MODELS
from support.training import BRIEF, run_trainer, short
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.api import result_of, summary_of
from thrust_rl_ros.learn.envs.vec_env import Episode
from thrust_rl_ros.learn.metrics.episode_order import EpisodeOrder
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.trainer import open_trainer

pytest.importorskip("mujoco.batch")

AHEAD = [
    "task.commands={forward: 0.8, zero_share: 0, standing_share: 0}",
    "task.episode_seconds=2",
    "task.randomise=null",
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One whose policy has learnt nothing, and one that starts from the shipped trot."""
    folder = tmp_path_factory.mktemp("runs")
    start = [f"start={MODELS / 'quadruped_walk.onnx'}", BRIEF[1], "steps=96", "num_envs=2", *AHEAD]
    idle = run_trainer(short("quadruped_ppo", *AHEAD, "steps=96"), folder / "idle")
    return idle, run_trainer(load_recipe("quadruped_ppo", start), folder / "trot")


def test_a_run_ends_with_its_error_and_an_animation_that_moves(runs):
    idle, trot = runs
    assert idle.run.progress.test_error == pytest.approx(0.8, abs=0.03)
    assert result_of(trot)["test_error"] < 0.12
    assert f"{trot.run.progress.test_error:.3f} m/s" in " ".join(summary_of(trot))
    with Image.open(result_of(trot)["animation"]) as film:
        first = np.array(film.convert("L"))
        film.seek(film.n_frames - 1)
        assert (film.n_frames, film.info["duration"]) == (50, 40)
        assert (first != np.array(film.convert("L")))[60:].mean() > 0.02


def test_the_curves_have_the_starts_score_on_the_same_episodes(runs):
    idle, trot = runs
    [(step, score)] = trot.run.points["start_return"]
    assert (step, "start_return" in idle.run.points) == (0, False)
    assert score == pytest.approx(trot.run.points["validation_return"][0][1], rel=0.05)


def test_compare_takes_two_runs(runs, capsys):
    idle, trot = (str(each.folder.path) for each in runs)
    assert main(["compare", idle, trot, "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["runs"]
    assert second["error"] < 0.12 < 0.7 < first["error"]
    assert main(["compare", trot, idle]) == 1
    assert "The second is NOT better" in capsys.readouterr().out
    assert main(["compare", idle, str(MODELS / "quadruped_walk.onnx")]) == 2
    assert "a run is compared with another run" in capsys.readouterr().err


def test_a_policy_that_does_not_change_has_a_level_curve():
    random, order, seen = np.random.default_rng(0), EpisodeOrder(500), []
    lengths, ages = np.minimum(random.geometric(0.01, 500), 100), np.zeros(500)
    for _ in range(600):
        ages += 1
        ended = np.flatnonzero(ages == lengths)
        seen += order.after_step([Episode(index, ages[index], int(ages[index]), True) for index in ended])
        lengths[ended], ages[ended] = np.minimum(random.geometric(0.01, len(ended)), 100), 0
    means = np.convolve([episode.total_reward for episode in seen], np.full(100, 0.01), "valid")
    assert len(seen) > 3500
    assert 50 < means.min() < means.max() < 76  # The true mean is 63. The first hundred to end have 11.


@pytest.mark.usefixtures("no_pictures")
def test_the_time_left_follows_the_pace_and_is_gone_at_the_end(tmp_path, monkeypatch):
    clock, left = [0.0], []
    monkeypatch.setattr("thrust_rl_ros.learn.runner.trainer.time.monotonic", lambda: clock[0])
    with open_trainer(short("pendulum_ppo", "validation.times=1"), tmp_path) as trainer:
        update = trainer._update
        monkeypatch.setattr(trainer, "_update", lambda: (update(), clock.append(clock.pop() + 3)))
        trainer.train(lambda: left.append(trainer.statuses()[0].values["seconds_left"]))
    assert left[:8] == [21, 18, 15, 12, 9, 6, 3, 0]
    assert "seconds_left" not in trainer.statuses()[0].values
