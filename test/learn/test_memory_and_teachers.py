"""Networks with memory, and students of other policies."""

import re

import numpy as np
import pytest
import torch

from support import MODELS
from support.environments import toy
from support.training import differences, on_toy, run_trainer, short
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.learn.models.factory import make_model
from thrust_rl_ros.learn.recipe import Network
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.utils.errors import InputError

pytest.importorskip("mujoco.batch")
pytestmark = pytest.mark.usefixtures("no_pictures")

WALKER = f"teacher={MODELS / 'quadruped_walk.onnx'}"
RECALL = ["steps=12000", "num_envs=32", "validation={times: 1, episodes: 8, test_episodes: 100}"]
QUICK_PPO = "ppo={rollout_steps: 10, batch_size: 160, epochs: 4, learning_rate: 0.01}"


def recalling(memory, folder, *overrides):
    common = [f"environment={toy('Recall')}", "network.hidden=[16]", f"network.memory={memory}", *RECALL]
    return run_trainer(load_recipe("cartpole_ppo", [*common, *overrides]), folder)


@pytest.fixture(scope="module")
def rememberer(tmp_path_factory):
    return recalling("lstm", tmp_path_factory.mktemp("lstm"), QUICK_PPO, "network.memory_size=8")


def test_memory_solves_what_a_perceptron_can_only_guess(rememberer, tmp_path):
    assert rememberer.run.progress.test_return == 1
    assert recalling("gru", tmp_path / "gru", QUICK_PPO, "network.memory_size=8").run.progress.test_return == 1
    assert recalling("none", tmp_path / "none", QUICK_PPO).run.progress.test_return < 0.65


def test_the_exported_memory_lasts_from_step_to_step_until_a_reset(rememberer):
    controller = Controller.load(rememberer.folder.policy, "cpu")
    assert [state.input for state in controller.spec.network.recurrent] == ["h_in", "c_in"]
    for sign in (0, 1, 1, 0):
        controller.reset()
        frames = [[2 * sign - 1, 0], [0, 0.25], [0, 0.5], [0, 0.75]]
        assert [controller.step(RobotState(extra={"obs": frame})).action for frame in frames][-1] == [sign]


def test_a_teachers_memory_passes_to_a_student_with_one_and_to_a_history(rememberer, tmp_path):
    taught = [f"teacher={rememberer.folder.path}", "distillation={learning_rate: 0.02, batch_size: 192}"]
    assert recalling("gru", tmp_path / "gru", *taught).run.progress.test_return == 1
    assert recalling("none", tmp_path / "history", *taught, "history=4").run.progress.test_return == 1


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_a_sequence_gives_what_its_steps_give_and_forgets_at_each_end(memory):
    model = make_model(3, 2, Network(memory=memory, memory_size=5, hidden=[4]), 1.0, seeded(0))
    inputs, ends = torch.randn(6, 2, 3, generator=seeded(1)), torch.zeros(6, 2, dtype=torch.bool)
    ends[2, 1] = True
    together, _ = model.unroll(inputs, None, ends)
    for environment, first in ((0, 0), (1, 3)):
        state = None
        for step in range(first, 6):
            alone, state = model(inputs[step, environment], state)
            assert torch.allclose(alone, together[step, environment], atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        ["network.memory=lstm", "task.terrain={levels: 2}", "task.rewards.air_time=1", "task.randomise.kp=[0.8, 1.2]"],
        ["network.memory=gru", WALKER],
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(overrides, device, tmp_path):
    recipe = short("quadruped_ppo", *overrides, "threads=1", f"device={device}")
    whole = run_trainer(recipe, tmp_path / "whole")
    assert run_trainer(recipe, tmp_path / "broken", stop_at=288).state == "stopped"
    broken = run_trainer(recipe, tmp_path / "broken")
    assert broken.note == "resumed at step 288"
    assert differences(*(read_checkpoint(each.folder.checkpoint) for each in (whole, broken))) == []
    assert Controller.load(whole.folder.policy, device).spec.network.recurrent


def test_a_run_with_memory_is_a_start(rememberer, tmp_path):
    again = run_trainer(on_toy("ppo", "Recall", "steps=1024", f"start={rememberer.folder.path}"), tmp_path)
    assert again.recipe.network.memory == "lstm"
    assert again.run.progress.comparison["old_return"] == 1


def test_the_teacher_acts_on_the_students_states_as_it_would_on_the_robot(tmp_path):
    exact = ["task.randomise.noise=null", "task.episode_seconds=0.2", "task.policy.observation=[joint_position]"]
    with open_trainer(short("quadruped_ppo", WALKER, *exact), tmp_path) as trainer:
        learner, environments = trainer.run.learner, trainer.run.environments
        robots, controller = environments.vector, Controller.load(MODELS / "quadruped_walk.onnx", "cpu")
        for _ in range(25):
            true = {name: values[0] for name, values in robots.robots.read().items()}
            state = RobotState(
                true["joint_position"], true["joint_velocity"], true["orientation"], true["angular_velocity"]
            )
            expected = controller.step(state, robots.command[0]).action
            with torch.no_grad():
                learner.act(environments.observations, 0.0)
            assert learner._labels[-1][0].numpy() == pytest.approx(expected, abs=1e-4)
            learner.after_step(step := environments.step(learner._labels[-1]))
            if step.ends[0]:
                controller.reset()


def test_a_privileged_run_teaches_a_student_that_a_robot_can_run(tmp_path):
    seeing = "task.policy.observation=[joint_position, site_position, {term: command, params: {values: [x, y, z]}}]"
    teacher = run_trainer(short("arm_reach_ppo", seeing), tmp_path / "teacher")
    assert [term.term for term in read_policy(teacher.folder.policy).spec.observation][1] == "extra"
    recipe = short("arm_reach_ppo", f"teacher={teacher.folder.path}", "task.policy=null", "steps=3000")
    student = run_trainer(recipe, tmp_path / "student")
    spec = read_policy(student.folder.policy).spec
    assert [term.term for term in spec.observation] == ["joint_position", "command"]
    assert (spec.command.body, spec.kp.tolist()) == ("tool", [60, 60, 60, 20])
    losses = np.array(student.run.points["distillation_loss"])[:, 1]
    assert losses[-1] < losses[0] / 3


def test_a_student_takes_its_teachers_clock_gains_and_commands(tmp_path):
    overrides = ["task.robot=quadruped.xml", WALKER, "task.commands.forward=[-5, 5]", "num_envs=2"]
    recipe = load_recipe("walk", [*overrides, "task.policy.observation.6.params.period=0.9"])
    with open_trainer(recipe, tmp_path) as trainer:
        spec = trainer.factory.tables.spec
    assert (spec.observation[-1].params["period"], spec.kp[0], spec.command_limits[0]) == (0.4, 25, (-0.65, 1.15))


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("cartpole_dqn", ["network.memory=lstm"], "network.memory: it is for PPO and distillation"),
        ("cartpole_ppo", ["network.memory=gru", "ppo.held_out=0.1"], "cannot split the sequences"),
        ("cartpole_ppo", ["algorithm=distillation", "ppo=null"], "distillation needs a teacher"),
        ("cartpole_ppo", [WALKER], "teacher: this policy needs a recipe with its `task`"),
        ("cartpole_ppo", ["teacher=nowhere.onnx"], "override 'teacher=nowhere.onnx': teacher:"),
        ("cartpole_ppo", ["physics=warp"], "physics: it is for a robot `task`"),
        ("quadruped_ppo", [WALKER, "ppo.epochs=2"], "the `ppo` section would do nothing"),
        ("quadruped_ppo", [WALKER, "task.policy.kp=40"], "task.policy.kp: a student acts as its teacher does"),
        ("arm_reach_ppo", [WALKER], "its command is a velocity, and the task's a pose"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(name, overrides, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        run_trainer(load_recipe(name, overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()
