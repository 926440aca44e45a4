"""Each way to learn from recordings, on a robot whose right answer is known."""

import json
import math
import shutil
import struct

import numpy as np
import pytest
import torch
from mcap.reader import make_reader
from mcap.writer import Writer

from support.recordings import messages_of, rewritten
from support.slider import CLONING, DQN, TABLE, target_of
from support.training import CPU, differences, new_policy_of, run_trainer
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.algorithms.registry import algorithm_for
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.learn.storage.bag_buffer import open_bags
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.status import Level

pytestmark = pytest.mark.usefixtures("no_pictures")

MIXED, FREE = "from_bags.share=0.5", "from_bags.max_drift=1"


def runs(slider):
    ppo = [f"bags={slider.noisy}", f"start={slider.aside}", FREE]
    table = [f"bags={slider.table_noisy}"]
    return {
        "ppo": ppo,
        "mixed ppo": [*ppo, MIXED],
        "ppo with a table": [*table, TABLE, f"start={slider.table_aside}", FREE],
        "ppo from a clone": [f"bags={slider.noisy}", FREE, "from_bags.cloning_steps=4096", CLONING[-1]],
        "dqn": [*table, *DQN],
        "mixed dqn": [*table, *DQN, MIXED],
        "cloning": [f"bags={slider.noisy}", *CLONING],
    }


LEARNERS = ["ppo", "mixed ppo", "ppo with a table", "ppo from a clone", "dqn", "mixed dqn"]


@pytest.mark.parametrize("name", LEARNERS)
def test_a_log_of_a_policy_that_stands_aside_teaches_one_that_stands_nearer_the_middle(name, slider, tmp_path, device):
    trainer = run_trainer(slider.recipe(*runs(slider)[name], f"device={device}"), tmp_path)
    assert trainer.run.progress.test_return > 7  # Standing aside earns 5.2, and no policy over 10.
    assert trainer.run.learner.optimiser.skipped == 0
    values = trainer.registry.values
    own = ["drift", "held_out_bag_value_loss", "kl"] if "ppo" in name else ["conservative_loss", "held_out_q_loss"]
    assert [key for key in [*own, "return", "reward_hold_pose"] if not math.isfinite(values[key])] == []


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_what_is_learnt_comes_from_the_bag_and_not_from_the_simulator(name, slider, tmp_path):
    # In this simulator the mass cannot move, so every action earns the same.
    (stuck := tmp_path / "stuck.xml").write_text(slider.robot.read_text().replace('mass="0.1"', 'mass="1e6"'))
    trainer = run_trainer(slider.recipe(*runs(slider)[name], f"task.robot={stuck}"), tmp_path / "run")
    assert target_of(new_policy_of(trainer), 0.25) < 0.15


@pytest.mark.parametrize("name", ["mixed ppo", "mixed dqn"])
def test_a_mixed_run_depends_on_its_bags_and_on_its_simulator(name, slider, tmp_path):
    (heavy := tmp_path / "heavy.xml").write_text(slider.robot.read_text().replace('mass="0.1"', 'mass="0.3"'))
    other = slider.record(f"other {name}", slider.aside if "ppo" in name else slider.table_aside, 0.4, 6)
    policies = set()
    for number, change in enumerate(["seed=0", f"task.robot={heavy}", f"bags={other}"]):
        trainer = run_trainer(slider.recipe(*runs(slider)[name], "steps=1024", change), tmp_path / str(number))
        policies.add(trainer.run.best.model.weights[0].detach().numpy().tobytes())
    assert len(policies) == 3


@pytest.mark.parametrize("mixed", [[], [MIXED]])
def test_drift_stays_under_its_cap_however_long_ppo_goes_on(mixed, slider, tmp_path):
    recipe = slider.recipe(*runs(slider)["ppo"], "from_bags.max_drift=0.02", "steps=8192", *mixed)
    drifts = []
    with open_trainer(recipe, tmp_path) as trainer:
        trainer.train(lambda: drifts.append(trainer.registry.values["drift"]))
    assert 0.01 < max(drifts) <= 0.02
    # With noise of 0.5, that KL is a shift of 0.1 in the action, and so of 0.025 m.
    assert target_of(trainer.folder.policy, 0.25) == pytest.approx(0.225, abs=0.015)


def test_the_conservative_term_holds_down_actions_that_the_log_lacks(slider, tmp_path):
    bag = slider.record("one row", slider.table_aside, 0, 6)
    # Every step costs, so the untried rows, whose Q stays near zero, look better.
    costly = [f"bags={bag}", *DQN, "task.rewards={alive: -50}", "steps=1024"]
    for weight, target in ((0, False), (10, True)):
        recipe = slider.recipe(*costly, f"from_bags.conservative_weight={weight}")
        policy = run_trainer(recipe, tmp_path / str(weight)).folder.policy
        assert (target_of(policy, 0.25) == 0.25) is target


@pytest.mark.parametrize("own_records", [True, False])
def test_cloning_needs_only_commands(own_records, slider, tmp_path, device):
    bag = rewritten(slider.calm, tmp_path / "other.mcap", without=() if own_records else ["/policy/step"])
    trainer = run_trainer(slider.recipe(f"bags={bag}", *CLONING, "steps=16384", f"device={device}"), tmp_path / "run")
    assert target_of(trainer.folder.policy, 0.25) == pytest.approx(target_of(slider.aside, 0.25), abs=0.01)


def test_a_clone_can_start_ppo_in_the_simulator_without_probabilities(slider, tmp_path):
    recipe = slider.recipe(f"bags={slider.calm}", "from_bags={share: 0, cloning_steps: 8192}", CLONING[-1])
    outputs = []
    with open_trainer(recipe, tmp_path) as trainer:
        resting = torch.tensor([[0.25, 0.25, 0]])
        trainer.train(lambda: outputs.append(trainer.run.learner.policy(resting)[0].item()))
    assert outputs[0] == pytest.approx(1, abs=0.05)
    assert outputs[1] == outputs[0]  # The critic warms up first.
    assert trainer.run.progress.test_return > 7


def test_ppo_is_refused_a_log_without_probabilities_and_told_what_it_allows(slider, tmp_path):
    with pytest.raises(InputError, match=r"no usable step has one.*exploration_std above 0.*allow cloning"):
        run_trainer(slider.recipe(f"bags={slider.calm}", f"start={slider.aside}"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_probabilities_of_a_policy_with_other_gains_are_refused_for_that_reason(slider, tmp_path):
    with pytest.raises(InputError, match=r"no usable step has one\. noisy.mcap: The step records of .* are left out"):
        run_trainer(slider.recipe(f"bags={slider.noisy}", "task.policy.kp=50"), tmp_path)


def test_a_start_that_did_not_make_the_bags_is_refused(slider, tmp_path):
    recipe = slider.recipe(f"bags={slider.noisy}", f"start={slider.policy('middle', [0.0])}")
    with pytest.raises(InputError, match=r"its drift is (2|1\.99|2\.0\d), .* is 0.5\. Start from the policy that rec"):
        run_trainer(recipe, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_confident_table_policy_can_learn_though_its_softmax_is_not_epsilon_greedy(slider, tmp_path):
    start = slider.policy("confident", [0.0, 0, 6], TABLE)
    trainer = run_trainer(slider.recipe(TABLE, f"bags={slider.table_noisy}", f"start={start}"), tmp_path)
    assert trainer.run.learner.drift_at_start > 1
    assert trainer.run.progress.comparison["is_better"]


def test_a_folder_stands_for_every_recording_in_it_once(slider, tmp_path):
    names = ["run_1.mcap", "run_2.mcap", "monday/monday_0.mcap", "week 2/2025_01_02/box.mcap"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(slider.noisy, tmp_path / name)
    (tmp_path / "monday" / "up").symlink_to(tmp_path)
    once, bags = "from_bags.held_out=0", f"bags=[{tmp_path}, {tmp_path}/monday/../run_1.mcap]"
    assert logs_of(slider, bags, once).training.size == 4 * logs_of(slider, f"bags={slider.noisy}", once).training.size
    (tmp_path / "week 2" / "damaged.mcap").write_text("?")
    with pytest.raises(InputError, match=r"damaged\.mcap: this is no bag"):
        logs_of(slider, bags)


@pytest.mark.parametrize(
    ("text", "names"), [("[2025_01_02, 010,2025-01-02]", ["2025_01_02", "010", "2025-01-02"]), ("['a,b']", ["a,b"])]
)
def test_names_in_a_list_of_bags_stay_as_they_are_typed(text, names, slider):
    assert [bag.rpartition("/")[2] for bag in slider.recipe(f"bags={text}").bags] == names


def test_steps_without_a_probability_are_left_out_and_counted(slider, tmp_path):
    for bag in (slider.calm, slider.noisy):
        shutil.copy(bag, tmp_path)
    (tmp_path / "notes.txt").write_text("Not a bag.")
    alone, both = (logs_of(slider, f"bags={bags}") for bags in (slider.noisy, tmp_path))
    assert both.training.size + both.held_out.size == alone.training.size + alone.held_out.size
    assert any("steps have no recorded probability" in note for note in both.notes)


def logs_of(slider, *overrides):
    recipe = slider.recipe(*overrides)
    return open_bags(recipe, make_env_factory(recipe), 3, CPU, algorithm_for(recipe).needs_probabilities)


def test_a_log_gives_the_network_what_it_saw_on_the_robot(slider, tmp_path):
    recipe = slider.recipe(*runs(slider)["ppo"], "from_bags.held_out=0")
    with open_trainer(recipe, tmp_path) as trainer:
        buffer, policy = trainer.run.bags.training, trainer.run.start.policy
    indices = torch.arange(buffer.size)
    behaviour, noise = buffer.behaviour(indices), (buffer.actions(indices) - buffer.behaviour(indices).intended)[:, 0]
    assert buffer.size > 1400
    assert policy(buffer.observations(indices))[0].numpy() == pytest.approx(behaviour.intended.numpy(), abs=1e-6)
    density = -noise.square() / 0.5 - math.log(0.5 * math.sqrt(2 * math.pi))
    assert behaviour.log_probabilities.numpy() == pytest.approx(density.numpy(), abs=1e-4)


def test_rewards_may_come_from_a_topic(slider, tmp_path):
    """The topic pays for 0.5 m, on the far side from what the recipe's rewards want."""
    bag = tmp_path / "judged.mcap"
    positions = iter(message.position[0] for message in messages_of(slider.noisy)["/joint_states"])
    with slider.noisy.open("rb") as source, bag.open("wb") as target:
        (writer := Writer(target)).start(profile="ros2")
        number = writer.register_schema("std_msgs/msg/Float64", "ros2msg", b"float64 data")
        channels = {"/reward": writer.register_channel("/reward", "cdr", number)}
        for schema, channel, message in make_reader(source).iter_messages(log_time_order=False):
            if channel.topic not in channels:
                schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.topic] = writer.register_channel(channel.topic, "cdr", schema_id)
            writer.add_message(channels[channel.topic], message.log_time, message.data, message.log_time)
            if channel.topic == "/joint_states":
                paid = b"\0\1\0\0" + struct.pack("<d", -0.2 * abs(next(positions) - 0.5))
                writer.add_message(channels["/reward"], message.log_time, paid, message.log_time)
        writer.finish()
    recipe = slider.recipe(*runs(slider)["ppo"], f"bags={bag}", "from_bags.reward_topic=/reward")
    trainer = run_trainer(recipe, tmp_path / "run")
    assert target_of(new_policy_of(trainer), 0.25) > 0.35
    assert [status.name for status in trainer.problems() if status.name != "KL"] == ["Comparison"]


@pytest.mark.parametrize("name", [*LEARNERS, "cloning"])
def test_a_run_with_bags_that_is_stopped_ends_bit_for_bit_like_one_that_is_not(name, slider, tmp_path):
    recipe = slider.recipe(*runs(slider)[name], "steps=1536", *["ppo.warm_up_share=0.3"] * ("ppo" in name))
    run_trainer(recipe, tmp_path / "straight")
    for stop_at in (0, 300, 1000, None):
        run_trainer(recipe, tmp_path / "stopped", stop_at)
    straight, stopped = (read_checkpoint(tmp_path / folder / "checkpoint.pt") for folder in ("straight", "stopped"))
    assert (differences(straight, stopped), stopped["progress"]["finished"]) == ([], True)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*LEARNERS, "cloning"])
def test_a_run_with_bags_moves_between_the_gpu_and_the_cpu(name, slider, tmp_path):
    for device, stop_at in (("cuda", 300), ("cpu", 1000), ("cuda", None)):
        trainer = run_trainer(slider.recipe(*runs(slider)[name], "steps=1536", f"device={device}"), tmp_path, stop_at)
    assert (trainer.run.progress.finished, trainer.run.learner.optimiser.skipped) == (True, 0)


def test_a_run_knows_its_bags_by_what_they_hold(slider, tmp_path):
    run_trainer(slider.recipe(*runs(slider)["cloning"]), tmp_path / "run", stop_at=1)
    with pytest.raises(InputError, match="other bags"):
        run_trainer(slider.recipe(*CLONING, f"bags={slider.calm}"), tmp_path / "run")
    moved = shutil.copy(slider.noisy, tmp_path / "2026-12-25, run 1.mcap")
    assert run_trainer(slider.recipe(*CLONING, f"bags={moved}"), tmp_path / "run").note == "resumed at step 256"


def test_the_command_says_what_the_bags_gave_and_which_policy_is_better(slider, tmp_path, capsys):
    command = ["train", str(slider.recipe_file), *runs(slider)["ppo"], "--out", str(tmp_path)]
    assert main([*command, "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert "steps in 30 episodes, of which 0 end in a failure. 3 episodes are held out" in printed.err
    assert result["notes"][-1] in printed.err
    comparison = result["comparison"]
    assert comparison["is_better"]
    assert (comparison["old_return"], comparison["new_return"]) == pytest.approx((5.2, result["test_return"]), abs=0.3)
    assert main(command) == 0
    assert "The new policy is better" in " ".join(capsys.readouterr().out.split())


def test_the_bags_episodes_feed_the_usual_metrics(slider, tmp_path):
    trainer = run_trainer(slider.recipe(*runs(slider)["ppo"]), tmp_path, stop_at=1)
    buffer, values = trainer.run.bags.training, trainer.registry.values
    rewards = buffer.rollout(torch.arange(buffer.size)[:, None]).rewards.numpy()
    assert values["return"] == pytest.approx(rewards.sum() / 27, rel=1e-4)
    assert values["length"] == pytest.approx(buffer.size / 27)
    assert values["reward"] == pytest.approx(np.mean(rewards), rel=0.01)
    assert [status.level for status in trainer.statuses() if status.name == "Bags"] == [Level.OK]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (CLONING, "cloning needs a recording"),
        (["from_bags.share=0.5"], "learns from bags. Add bags=PATH"),
        (["bags=BAG", "from_bags.share=0.95"], "at most 0.9, or 1"),
        (["bags=BAG", "max_drift=1"], "Did you mean 'from_bags.max_drift'"),
        (["bags=BAG", *CLONING, MIXED], "Remove from_bags.share"),
        (["bags=BAG", *DQN, "from_bags.share=0"], "only serve PPO as its start"),
        (["bags=BAG", "task=null", "environment=CartPole-v1"], "a Gymnasium id has no robot"),
        (["bags=BAG", "task.privileged=[dynamics]"], "lacks a signal: privileged needs 'dynamics'"),
        (["bags=absent.mcap"], "absent.mcap"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(overrides, message, slider, tmp_path, capsys):
    overrides = [each.replace("BAG", str(slider.noisy)) for each in overrides]
    assert main(["train", str(slider.recipe_file), *overrides, "--out", str(tmp_path / "run")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert (message in line, (tmp_path / "run").exists()) == (True, False)
