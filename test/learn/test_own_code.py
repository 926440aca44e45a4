"""Users' own files beside a recipe, and the short forms of its contract."""

import re
import shutil

import numpy as np
import pytest

from support import MODELS
from support.training import BRIEF, run_trainer
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.utils.errors import InputError

pytest.importorskip("mujoco.batch")
pytestmark = pytest.mark.usefixtures("no_pictures")

RECIPE = """algorithm: ppo
steps: 512
num_envs: 2
task:
  robot: quadruped.xml
  episode_seconds: 0.2
  policy:
    control_dt: 0.02
    kp: {.*: 20, .*_calf: 30}
    kd: 0.5
    observation: [projected_gravity, {term: joint_position, history_length: 1}]
    every_term: {history_length: 2}
    action: {scale: {.*: 0.25, .*_hip: 0.1}}
  rewards:
    lean: {term: my code.py:lean, weight: 2, target: 3}
    knees: {term: joint_speed, weight: -1, joints: .*_calf}
  terminations:
    early: {term: my code.py:early}
"""
CODE = """import gymnasium
import numpy as np


def lean(step, *, target: float = 0.1):
    return np.full(len(step), target)


def early(step):
    return step[:, 0] >= 4


class Ones(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    max_episode_steps = 5

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, False, False, {}
"""


@pytest.fixture
def recipe(tmp_path):
    folder = tmp_path / "my task"
    folder.mkdir()
    (folder / "my code.py").write_text(CODE)
    (folder / "recipe.yaml").write_text(RECIPE)
    return folder / "recipe.yaml"


def test_rewards_and_terminations_come_from_a_file_beside_the_recipe(recipe, tmp_path):
    trainer = run_trainer(load_recipe(recipe, BRIEF), tmp_path / "run")
    assert (trainer.registry.values["reward_lean"], trainer.registry.values["length"]) == (6, 4)
    assert b"my code" not in trainer.folder.policy.read_bytes()
    assert sorted(path.name for path in recipe.parent.iterdir()) == ["my code.py", "recipe.yaml"]


def test_a_run_goes_on_with_its_code_moved_but_not_with_it_changed(recipe, tmp_path):
    run_trainer(load_recipe(recipe, BRIEF), tmp_path / "run", stop_at=256)
    moved = shutil.move(recipe.parent, tmp_path / "moved") / "recipe.yaml"
    assert run_trainer(load_recipe(moved, BRIEF), tmp_path / "run").note == "resumed at step 256"
    moved.with_name("my code.py").write_text(CODE.replace(">= 4", ">= 5"))
    with pytest.raises(InputError, match="other code"):
        run_trainer(load_recipe(moved, BRIEF), tmp_path / "run")


def test_an_environment_comes_from_a_file_with_its_options_and_time_limit(recipe, tmp_path):
    recipe.write_text("algorithm: ppo\nsteps: 64\nenvironment: my code.py:Ones\nenvironment_options: {pay: 2}\n")
    progress = run_trainer(load_recipe(recipe, BRIEF), tmp_path / "run").run.progress
    assert (progress.test_return, progress.test_terminated) == (10, 0)


def test_a_recipe_takes_the_short_forms_of_a_contract(recipe):
    factory = make_env_factory(load_recipe(recipe))
    spec = factory.tables.spec
    assert (spec.kp.tolist(), spec.action.scale) == ([20, 20, 30] * 4, [0.1, 0.25, 0.25] * 4)
    assert [term.history_length for term in spec.observation] == [2, 1]
    assert factory.task.reward_manager.chosen_joints == {"rewards.knees": [2, 5, 8, 11]}


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("py:lean", "py:laen", 15, "it has no function or class 'laen'. Did you mean 'lean'?"),
        ("py:lean", "py", 15, "add the name, as in my code.py:NAME"),
        ("my code.py:early", "other.py:early", 18, "other.py"),
        ("target: 3", "target: far", 15, "task.rewards.lean.target"),
        ("joints: .*_calf", "joints: .*_knee", 16, "'.*_knee' matches none of the joints"),
        ("{.*: 20, ", "{", 9, "task.policy.kp: there is no value for front_left_hip"),
        ("history_length: 2", "history_lenght: 2", 12, "Did you mean 'history_length'?"),
        ("[projected_gravity", "[my code.py:lean", 11, "a policy's term cannot be a file to run"),
        ("  episode_seconds: 0.2", "  terrain: {kinds: [steps]}", 6, "task.terrain.kinds.0"),
        ("  episode_seconds: 0.2", "  commands: {goal: {site: hand, x: 0, y: 0, z: 0}}", 6, "no site or body 'hand'"),
    ],
)
def test_a_mistake_is_refused_with_its_line_before_any_work(old, new, line, message, recipe, tmp_path):
    recipe.write_text(RECIPE.replace(old, new, 1))
    with pytest.raises(InputError, match=f"line {line}: .*{re.escape(message)}"):
        run_trainer(load_recipe(recipe), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("code", "message"), [("\n1 / 0", "line 2 failed with ZeroDivisionError"), ("def (", "line 1")]
)
def test_a_file_that_fails_is_named_with_its_line(code, message, recipe):
    recipe.with_name("my code.py").write_text(code)
    with pytest.raises(InputError, match=f"my code.py: .*{message}"):
        make_env_factory(load_recipe(recipe))


def test_neither_a_contract_nor_a_checkpoint_runs_a_file(recipe, tmp_path):
    run_trainer(load_recipe(recipe, BRIEF), tmp_path / "run")
    code = recipe.with_name("my code.py")
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="cannot be a file to run"):
        ObservationTables(PolicySpec(control_dt=0.02, observation=[{"term": f"{code}:lean"}]), 1)
    rewards = [
        "task.rewards={alive: 1}",
        "steps=8",
        "num_envs=2",
        "task.episode_seconds=0.1",
        f"task.robot={MODELS}/quadruped.xml",
    ]
    run_trainer(load_recipe("quadruped_ppo", [*rewards, BRIEF[1], f"start={tmp_path / 'run'}"]), tmp_path / "next")
    assert not (tmp_path / "ran").exists()


def test_installed_names_keep_their_meaning_when_a_release_builds_them_in(tmp_path, monkeypatch):
    (tmp_path / "older-1.0.dist-info").mkdir()
    (tmp_path / "older-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: older\nVersion: 1.0\n")
    points = "[thrust_rl_ros.terms]\nheight_scan = older:Scan\n[thrust_rl_ros.rewards]\nair_time = older:lean\n"
    (tmp_path / "older-1.0.dist-info/entry_points.txt").write_text(points)
    term = "from thrust_rl_ros import Term\nclass Scan(Term):\n size = 1\n def compute(self, inputs, memory):\n"
    (tmp_path / "older.py").write_text(f"{CODE}\n{term}  return inputs['step'] + 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    overrides = ["task.policy.observation=[height_scan]", "task.rewards={air_time: 1}", "ppo.mirror=false"]
    robots = make_env_factory(load_recipe("quadruped_ppo", overrides)).make(1)
    assert robots.reset(seed=0)[0].tolist() == [[7]]
    assert robots.step(np.zeros((1, 12)))[4]["reward_terms"].tolist() == [[0.1]]
