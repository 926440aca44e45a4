"""A run that starts from a policy, and its comparison with that policy."""

import json

import numpy as np
import pytest
import torch

from support import MODELS
from support.policies import linear
from support.slider import DQN, TABLE, target_of
from support.training import new_policy_of, run_trainer, short
from thrust_rl_ros import Controller, write_policy
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.learn.api import summary_of
from thrust_rl_ros.learn.envs.vec_env import Episode
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.evaluation import compare, verdict
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.yaml_io import read_yaml

pytestmark = pytest.mark.usefixtures("no_pictures")

SEEN = torch.linspace(-1, 1, 30).reshape(10, 3)


@pytest.fixture(scope="module")
def trained(slider, tmp_path_factory):
    return run_trainer(slider.recipe("steps=1024"), tmp_path_factory.mktemp("earlier run"))


@pytest.mark.parametrize("name", ["", "checkpoint.pt", "policy.onnx"])
def test_a_run_starts_as_the_policy_that_it_was_given(name, trained, slider, tmp_path, device):
    recipe = slider.recipe(f"start={trained.folder.path / name}", "seed=1", f"device={device}")
    with open_trainer(recipe, tmp_path) as trainer:
        learner, earlier = trainer.run.learner.cpu(), trained.run
    assert torch.allclose(learner.policy(SEEN)[0], earlier.best(SEEN)[0], atol=1e-6)
    has_the_critic = torch.equal(learner.critic.weights[0], earlier.learner.critic.weights[0])
    assert has_the_critic is (name != "policy.onnx")


@pytest.mark.parametrize("change", ["ppo.discount=0.5", "task.rewards.alive=1", "task.privileged=[joint_effort]"])
def test_a_critic_of_other_returns_is_not_kept_and_less_noise_can_be_asked_for(change, trained, slider, tmp_path):
    with open_trainer(slider.recipe(f"start={trained.folder.path}", change, "ppo.initial_std=0.05"), tmp_path) as run:
        learner = run.run.learner
    assert not learner.critic.biases[-1].any()
    assert learner.log_std.exp().item() == pytest.approx(0.05)


SAFEGUARDS = [
    "task.policy.limits={position: [-0.5, 0.5], velocity: 5, torque: 20, target_rate: 10, action: 3}",
    "task.policy.stand={position: 0, kp: 9, kd: 1}",
    "task.policy.lie={position: 0.1, kp: 9, kd: 1}",
    "task.policy.damping_kd=3",
    "task.policy.command_limits=[-0.2, 0.2]",
    "task.policy.observation=[{term: joint_position}, {term: command}]",
]


@pytest.mark.parametrize("name", ["checkpoint.pt", "policy.onnx"])
def test_the_new_policy_is_as_guarded_as_the_old_unless_the_recipe_says_otherwise(name, slider, tmp_path):
    def spec_of(folder, *overrides):
        trainer = run_trainer(slider.recipe("steps=512", *overrides), tmp_path / folder)
        return Controller.load(new_policy_of(trainer), "cpu").spec, trainer

    old, _ = spec_of("old", *SAFEGUARDS)
    common = [f"start={tmp_path / 'old' / name}", SAFEGUARDS[-1], "task.commands={forward: [-0.1, 1]}"]
    new, trainer = spec_of("new", *common)
    assert (new.limits, new.stand, new.lie, new.damping_kd) == (old.limits, old.stand, old.lie, old.damping_kd)
    assert np.array(new.command_limits).tolist() == [[-0.1, 0.2], [0, 0], [0, 0]]
    assert "keeps the start's command_limits, limits.position, limits.velocity" in trainer.remarks[0]
    assert "Safeguards" not in [status.name for status in trainer.statuses()]

    new, trainer = spec_of("looser", *common, "task.policy.limits={velocity: 50, action: 3}")
    assert (new.limits.velocity, new.limits.torque) == ([50], [20])
    assert "has the recipe's limits.velocity, and not the start's" in " ".join(summary_of(trainer))
    assert "Safeguards" in [status.name for status in trainer.problems()]


@pytest.mark.parametrize("name", ["checkpoint.pt", "policy.onnx"])
def test_a_start_for_another_robot_is_refused(name, trained, slider, tmp_path):
    (other := tmp_path / "other.xml").write_text(slider.robot.read_text().replace("rail", "lift"))
    with pytest.raises(InputError, match="the robot has no joint 'rail' for the policy"):
        run_trainer(slider.recipe(f"start={trained.folder.path / name}", f"task.robot={other}"), tmp_path / "run")


def test_only_the_critic_learns_during_the_warm_up(slider, tmp_path):
    outputs, explained = [], []

    def note():
        outputs.append(trainer.run.learner.policy(SEEN)[0].detach())
        explained.append(trainer.registry.values["explained_variance"])

    with open_trainer(slider.recipe(f"start={slider.aside}", "ppo.warm_up_share=0.25"), tmp_path) as trainer:
        trainer.train(note)
    at_first = trainer.run.start.policy(SEEN)[0]
    assert [torch.equal(each, at_first) for each in outputs[:6]] == [True] * 4 + [False] * 2
    assert explained[0] < 0.1 < explained[3]
    assert "The new policy is better" in " ".join(summary_of(trainer))


def test_dqn_starts_with_both_of_its_networks(slider, tmp_path):
    with open_trainer(slider.recipe(*DQN, f"start={slider.table_aside}"), tmp_path) as trainer:
        learner = trainer.run.learner
    for scores in (learner.policy(SEEN)[0], learner.target(learner.policy.normaliser(SEEN))[0]):
        assert scores.detach().numpy() == pytest.approx(np.tile([0, 0, 1], (10, 1)), abs=0.05)


@pytest.mark.parametrize(
    ("recipe", "policy"), [("quadruped_bags_ppo", "quadruped_walk"), ("cart_pole_bags_dqn", "cart_pole_balance")]
)
def test_the_shipped_bag_recipes_take_the_shipped_policies(recipe, policy, tmp_path):
    path = MODELS / f"{policy}.onnx"
    with open_trainer(load_recipe(recipe, [f"start={path}", "from_bags=null", "num_envs=1"]), tmp_path) as trainer:
        ours, theirs = trainer.factory.tables.spec, Controller.load(path, "cpu").spec
    assert (ours.limits, trainer.remarks) == (theirs.limits, [])


@pytest.mark.parametrize("name", ["checkpoint.pt", "policy.onnx"])
def test_the_contract_and_the_network_default_to_those_of_the_start(name, trained, slider, tmp_path):
    recipe = slider.recipe(f"start={trained.folder.path / name}", "task.policy=null", "network=null", "steps=1024")
    assert run_trainer(recipe, tmp_path, stop_at=1).state == "stopped"
    trainer = run_trainer(recipe, tmp_path)
    assert trainer.note.startswith("resumed at step")
    assert load_recipe(trainer.folder.recipe).network == trained.recipe.network != recipe.network
    assert trainer.run.progress.comparison["old_return"] == pytest.approx(trained.run.progress.test_return)


def test_the_shipped_walk_trains_on_from_a_recipe_that_states_no_contract(tmp_path):
    overrides = [f"start={MODELS / 'quadruped_walk.onnx'}", "network=null", "num_envs=1"]
    recipe = load_recipe("quadruped_ppo", [*overrides, "task.policy={damping_kd: 3}"])
    with open_trainer(recipe, tmp_path) as trainer:
        new, old = trainer.run.safeguards.spec, trainer.run.start.spec
    assert (new.observation, new.limits, new.stand, new.damping_kd) == (old.observation, old.limits, old.stand, [3])
    with pytest.raises(InputError, match=r"task.policy.* is missing. Add it, or give a `start`"):
        load_recipe("quadruped_ppo", ["task.policy=null"])


def test_the_start_replaces_the_contract_and_the_network_of_a_recipes_file(trained, slider, tmp_path):
    recipe, start = read_yaml(slider.recipe_file), trained.folder.policy
    assert main(["inspect", str(start), "--contract", str(tmp_path / "contract.yaml")]) == 0
    another = recipe["task"]["policy"] | {"kp": 3, "observation": [{"term": "joint_velocity"}], "damping_kd": 77}
    for name, policy in (("inspected", read_yaml(tmp_path / "contract.yaml")), ("another", another)):
        changed = recipe | {"network": {"hidden": [5, 5]}, "task": recipe["task"] | {"policy": policy}}
        (file := slider.recipe_file.with_name(f"{name}.yaml")).write_text(json.dumps(changed))
        with open_trainer(load_recipe(file, [f"start={start}"]), tmp_path / name) as trainer:
            new, old = trainer.run.safeguards.spec, read_policy(start).spec
        assert (new.observation, list(new.kp), new.damping_kd) == (old.observation, list(old.kp), old.damping_kd)
        assert ("The contract is the start's" in str(trainer.remarks)) == (name == "another")


def test_a_gymnasium_run_can_go_on_from_another(tmp_path):
    first = run_trainer(short("pendulum_ppo"), tmp_path / "first")
    second = run_trainer(short("pendulum_ppo", f"start={first.folder.policy}"), tmp_path / "second")
    assert second.run.progress.comparison["old_return"] == pytest.approx(first.run.progress.test_return)


@pytest.mark.parametrize("name", ["checkpoint.pt", "policy.onnx"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("network.hidden=[8,8]", "its network is another: its hidden is"),
        ("task.policy.kp=50", "its kp is"),
        ("task.policy.observation.1.scale=2", "its observation.1.scale is"),
        (TABLE, "its action.table is"),
    ],
)
def test_a_start_that_means_something_else_is_refused(name, change, message, trained, slider, tmp_path):
    with pytest.raises(InputError, match=message):
        run_trainer(slider.recipe(f"start={trained.folder.path / name}", change), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_start_that_is_no_perceptron_or_no_policy_is_refused(slider, tmp_path):
    spec = Controller.load(slider.aside, "cpu").spec.model_dump(mode="json")
    write_policy(linear(np.ones((3, 1))), spec, tmp_path / "linear.onnx")
    (tmp_path / "empty.pt").touch()
    for name, message in {
        "linear.onnx": "clone it with algorithm=bc",
        "empty.pt": "empty.pt",
        "": "checkpoint.pt",
    }.items():
        with pytest.raises(InputError, match=message):
            run_trainer(slider.recipe(f"start={tmp_path / name}"), tmp_path / "run")


@pytest.mark.parametrize("name", ["checkpoint.pt", "policy.onnx"])
def test_a_run_that_got_worse_gives_status_1_and_leaves_the_start_as_its_policy(
    name, trained, slider, tmp_path, capsys
):
    out, spoiling = tmp_path / "worse", ["ppo.learning_rate=1", "ppo.clip=100", "validation.times=1"]
    command = ["train", str(slider.recipe_file), f"start={trained.folder.path / name}", *spoiling, "--out", str(out)]
    assert main([*command, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["test_return"] == result["comparison"]["old_return"] == trained.run.progress.test_return
    assert (result["best_step"], result["candidate"]) == (0, str(out / "candidate.onnx"))
    assert read_policy(out / "policy.onnx").digest == read_policy(trained.folder.policy).digest
    assert target_of(out / "candidate.onnx") != pytest.approx(target_of(out / "policy.onnx"), abs=0.01)
    assert main(command) == 1
    assert "NOT better" in capsys.readouterr().out
    # A run that goes on from this one gets the start too.
    later = run_trainer(slider.recipe(f"start={out}", "steps=256"), tmp_path / "later", stop_at=0)
    assert target_of(trained.folder.policy) == pytest.approx(
        target_of(written(later.run.start.file, tmp_path)), abs=1e-6
    )


def written(data, folder):
    (folder / "start.onnx").write_bytes(data)
    return folder / "start.onnx"


def test_a_run_that_is_stopped_has_not_replaced_its_start(slider, tmp_path):
    recipe = slider.recipe(f"start={slider.aside}", "validation.times=4")
    stopped = run_trainer(recipe, tmp_path, stop_at=2500)
    assert (stopped.folder.policy.read_bytes(), stopped.folder.candidate.exists()) == (slider.aside.read_bytes(), True)
    finished = run_trainer(recipe, tmp_path)
    assert (finished.run.progress.comparison["is_better"], finished.folder.candidate.exists()) == (True, False)
    assert abs(target_of(finished.folder.policy)) < 0.5 * target_of(slider.aside)


@pytest.mark.parametrize(("episodes", "outcome"), [(20, "passed"), (3, "untried")])
def test_enough_final_episodes_without_a_fall_are_a_pass_in_simulation(slider, tmp_path, episodes, outcome):
    trainer = run_trainer(slider.recipe("steps=512", f"validation.test_episodes={episodes}"), tmp_path)
    record = read_policy(trainer.folder.policy).evidence.simulation
    assert (record.outcome, record.model, record.robot.fixed_base) == (outcome, "slider.xml", True)


def test_a_run_does_not_resume_on_another_mesh(slider, tmp_path):
    corners, faces = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\n", "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    model = slider.robot.read_text().replace('size="0.05"', 'type="mesh" mesh="m"')
    (robot := tmp_path / "robot.XML").write_text(
        model.replace("<worldbody>", '<asset><mesh file="m.obj"/></asset><worldbody>')
    )
    (tmp_path / "m.obj").write_text(corners.format(0.1) + faces)
    recipe = slider.recipe(f"task.robot={robot}", "steps=512")
    run_trainer(recipe, tmp_path / "run", stop_at=0)
    (tmp_path / "m.obj").write_text(corners.format(0.2) + faces)
    with pytest.raises(InputError, match="whose robot had other meshes"):
        run_trainer(recipe, tmp_path / "run")


def episodes(returns, terminated=False):
    return [Episode(0, value, 10, terminated) for value in returns]


@pytest.mark.parametrize(
    ("new", "is_better"),
    [([2, 12, 23], True), ([0, 10, 20], False), ([9, 4, 23], False), ([-1, 9, 19], False), ([np.nan, 99, 99], False)],
)
def test_only_a_gain_beyond_chance_is_better(new, is_better):
    comparison = compare(episodes([0, 10, 20]), episodes(new), True)
    assert comparison["is_better"] is is_better
    assert ("NOT better" in verdict(comparison, learnt_from_bags=False)) is not is_better


def test_gains_are_paired_and_one_episode_proves_nothing():
    comparison = compare(episodes([0, 100], terminated=True), episodes([2, 104]), True)
    assert [comparison[name] for name in ("gain", "gain_error", "old_terminated", "new_terminated")] == [3, 1, 1, 0]
    assert "raise validation.test_episodes" in verdict(compare(episodes([0]), episodes([100]), True), False)


def test_a_robot_that_earns_more_but_falls_more_is_not_better():
    old, new = episodes([100] * 100), episodes([120] * 90) + episodes([30] * 10, terminated=True)
    assert "NOT better" in (text := verdict(compare(old, new, ends_are_failures=True), False))
    assert "fails more often" in text
    assert compare(old, new, ends_are_failures=False)["is_better"]


@pytest.mark.parametrize(("count", "is_better"), [(2, False), (4, False), (100, True)])
def test_three_standard_errors_prove_a_gain_only_over_many_episodes(count, is_better):
    error = (count - 1) ** -0.5
    new = [3 * error + each for each in (-1, 1) * (count // 2)]
    assert compare(episodes([0] * count), episodes(new), True)["is_better"] == is_better
