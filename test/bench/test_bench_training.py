"""The benchmarks of training's speed. No test looks at a speed."""

import itertools
import json
import sys

import pytest
import torch

from thrust_rl_ros.bench.training import cartpole, learner, task, trot
from thrust_rl_ros.bench.training.own_trainer import sized_for
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.sim.backends.mujoco_cpu import MujocoCpu

ONCE = ("--rounds", 1, "--steps", 1)


@pytest.fixture
def bench(capfd):
    def run(*arguments):
        try:
            status = main(["bench", *map(str, arguments)])
        except SystemExit as refusal:
            status = refusal.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def few_robots(monkeypatch):
    monkeypatch.setattr(task, "_SETTINGS", {"few": ["num_envs=4", "task.episode_seconds=0.2"]})


def work_in(text):
    """Returns the work in each setting, which must be that of both sides."""
    settings = json.loads(text)["settings"]
    for each in settings.values():
        assert each["work"]["ours"] == each["work"]["baseline"]
        assert each["ratio_min"] <= each["ratio"] <= each["ratio_max"]
    return {name: tuple(each["work"]["ours"].values()) for name, each in settings.items()}


def size_of(*widths):
    return sum((before + 1) * after for before, after in itertools.pairwise(widths))


def test_both_sides_of_ppo_take_the_same_steps_with_the_same_networks(bench):
    status, text, _ = bench("ppo", "--json", "--rounds", 2, "--steps", 300)
    size = size_of(4, 64, 64, 2) + size_of(4, 64, 64, 1)
    assert (status, work_in(text)) == (0, {"recipe": (512, 20, size), "zoo": (512, 40, size)})


def test_both_sides_of_dqn_take_the_same_steps_with_the_same_networks(bench):
    status, text, _ = bench("dqn", "--json", *ONCE)
    expected = {"recipe": (128, 24, size_of(4, 128, 128, 2)), "zoo": (256, 128, size_of(4, 256, 256, 2))}
    assert (status, work_in(text)) == (0, expected)


def test_both_learners_take_the_same_steps_with_the_same_networks(bench, monkeypatch):
    monkeypatch.setattr(learner, "_TARGETS", {"16-8": 1.0})
    threads = torch.get_num_threads()
    status, text, _ = bench("learner", "--json", *ONCE)
    size = size_of(45, 16, 8, 12) + 12 + size_of(45, 16, 8, 1)
    assert (status, work_in(text), torch.get_num_threads()) == (0, {"16-8": (6144, 20, size)}, threads)


@pytest.mark.usefixtures("few_robots")
def test_the_bare_batch_reaches_the_tasks_poses_across_resets_and_the_seed_decides_those(bench):
    first, again, other = (
        work_in(bench("task", "--json", "--rounds", 1, "--steps", 80, "--seed", seed)[1])["few"] for seed in (0, 0, 1)
    )
    assert first[:2] == (80, 2 * (80 - 8))  # Eight episodes ended.
    assert first == again != other


@pytest.mark.usefixtures("few_robots")
def test_a_baseline_with_other_physics_voids_the_ratio(bench, monkeypatch):
    step = MujocoCpu.step

    def forgetful_step(robots, targets):
        unstable = step(robots, targets)
        robots.controls[...] = 0
        return unstable

    monkeypatch.setattr(MujocoCpu, "step", forgetful_step)
    status, text, _ = bench("task", *ONCE)
    assert (status, "the ratio is void" in text) == (1, True)


def test_stable_baselines_is_given_the_recipes_settings_and_a_fused_adam(monkeypatch):
    models = []
    monkeypatch.setattr(cartpole, "time_peer", lambda recipe, learn, adam: models.append(adam))
    monkeypatch.setattr(cartpole.stable_baselines3.DQN, "set_logger", lambda model, logger: models.append(model))
    cartpole._time_stable_baselines(sized_for(load_recipe("cartpole_dqn"), 1))
    model, adam = models
    assert (model.batch_size, model.n_envs, model.n_steps, model.target_update_interval) == (128, 8, 5, 683)
    assert (model.get_vec_normalize_env().norm_obs, model.get_vec_normalize_env().norm_reward) == (True, False)
    assert (type(adam), adam.defaults["fused"], adam.defaults["lr"]) == (torch.optim.Adam, True, 1e-3)


@pytest.mark.parametrize("name", ["ppo", "dqn", "learner", "task"])
@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("--steps", 0, "at least 1"),
        ("--steps", 10**8, "from 1 to 10000000"),
        ("--rounds", 5000, "from 1 to 1000"),
        ("--seed", -1, "from 0 to"),
    ],
)
def test_a_bad_argument_gets_one_message(bench, name, option, value, advice):
    status, text, errors = bench(name, option, value)
    assert (status, text) == (2, "")
    assert [option in errors.splitlines()[-1], errors.count(advice)] == [True, 1]


@pytest.mark.parametrize(
    ("name", "ours", "peer"), [("ppo", cartpole, "stable_baselines3"), ("learner", learner, "rsl_rl")]
)
def test_a_missing_baseline_gives_the_command_that_installs_it(bench, name, ours, peer, monkeypatch):
    monkeypatch.delitem(sys.modules, ours.__name__)
    for module in [module for module in sys.modules if module.partition(".")[0] == peer]:
        monkeypatch.setitem(sys.modules, module, None)
    status, text, errors = bench(name)
    assert (status, text, errors.count("\n"), "'thrust_rl_ros[bench]'" in errors) == (2, "", 1, True)


@pytest.mark.parametrize(("ours", "ratio"), [({150: 10, 161: 30, 170: 50}, 0.3), ({150: 10, 159: 30}, None)])
def test_the_trot_is_timed_until_it_first_has_the_baselines_best_return(ours, ratio):
    assert trot.time_to_the_same_return({100: 20, 160: 100}, ours)["ratio"] == ratio


@pytest.mark.usefixtures("no_pictures")
def test_the_trot_benchmark_trains_both_sides(capsys, monkeypatch):
    monkeypatch.setattr(trot, "_VALIDATION", "validation={times: 2, episodes: 2, test_episodes: 1}")
    assert main(["bench", "trot", "--scale", "0.002", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["baseline_seconds"] > 0, result["our_return"] > 0, len(result["curves"])) == (True, True, 2)
