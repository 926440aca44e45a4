"""Rewards, episodes and the split of a training set that comes from recordings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.bag_files import serialised
from support.rigs import twist
from support.robot_logs import MS, WALL, RobotLog, controlled, tables
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.messages.encode import OdometryEncoder
from thrust_rl_ros.tasks.bag_dataset import methods_allowed, read_bag_dataset, split_by_episode
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate

DECIDED = 0.005 + 0.02 * np.arange(50)
FALLEN = (0.8, 0, 0, 0.6)


@pytest.fixture
def bag(tmp_path):
    return tmp_path / "bag.mcap"


def task(rewards=None, **more):
    return validate(TaskSpec, {"robot": "unused.xml", "policy": {}, "rewards": rewards or {"alive": 1}} | more)


def gathered(bag, scored, contract_tables=None, **more):
    return read_bag_dataset([bag], BagSettings(), contract_tables or tables(), scored, **more)


def lengths(experience, longest=1000):
    return np.diff(np.flatnonzero(experience.episodes(experience.valid, longest)[1]), prepend=-1).tolist()


def test_rewards_terminations_and_the_critics_signals_are_the_simulators(bag):
    pytest.importorskip("mujoco")
    from thrust_rl_ros.learn.recipe_file import load_recipe
    from thrust_rl_ros.sim.environment import RobotEnvironments
    from thrust_rl_ros.sim.task import RobotTask

    changes = ["task.randomise={}", "task.commands.seconds=0.2", "task.floor_rewards=false"]
    settings = load_recipe("quadruped_bags_ppo", ["bags=[a]", "start=b", *changes, "task.rewards.effort=-0.001"]).task
    robot_task, log, generator = RobotTask(settings), RobotLog(), np.random.default_rng(0)
    robots, names = RobotEnvironments(robot_task, 1, threads=1, autoreset=False), robot_task.spec.joint_names
    frames, rewards, terms, seen, has_failed = [robots.reset(seed=0)[0][0]], [], [], [], False
    for time in range(WALL, WALL + 4000 * MS, 20 * MS):
        state = {name: values[0] for name, values in robots.robots.read().items()}
        log.add("/cmd_vel", time, twist(*robots.command[0]))
        log.add("/odom", time, OdometryEncoder("", "")(time, 0, 0, state["linear_velocity"], 0))
        log.imu(time, time, state["angular_velocity"], tuple(state["orientation"]))
        joints = [state[f"joint_{field}"] for field in ("position", "velocity", "effort")]
        log.joints("/joint_states", time, time, *joints, names=names)
        action = generator.normal(0, 1, 12) + (len(rewards) > 30) * np.repeat([8, 0, 8, 0], 3) * np.tile([0, 0, 1], 4)
        action += (len(rewards) > 30) * np.repeat([0, -4, 0, -4], 3)
        log.joints("/joint_commands", time, time, robot_task.spec.default_position + 0.25 * action, names=names)
        if has_failed:
            break
        frame, reward, [has_failed], _, info = robots.step(action[None])
        for column, value in zip(
            (frames, rewards, terms, seen), (frame, reward, info["reward_terms"], info["privileged"]), strict=True
        ):
            column.append(value[0])
    experience = gathered(bag=log.write(bag), scored=settings, contract_tables=robot_task.tables)
    rows = np.flatnonzero(experience.valid)
    assert list(rows) == list(range(3, len(rewards)))
    assert list(np.flatnonzero(experience.terminated)) == [len(rewards) - 1]
    np.testing.assert_allclose(experience.frames, frames, atol=1e-6)
    np.testing.assert_allclose(experience.rewards[rows], np.array(rewards)[rows], atol=1e-6)
    np.testing.assert_allclose(experience.reward_terms[rows], np.array(terms)[rows], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(experience.privileged[1:], seen)


def test_a_step_is_paid_for_the_state_that_it_leads_to(bag):
    experience = gathered(controlled().write(bag), task({"joint_deviation": -2}))
    assert list(experience.valid) == [True] * 49 + [False]
    np.testing.assert_allclose(experience.rewards[:-1], -2 * 0.02 * 3 * DECIDED[1:] ** 2, rtol=1e-6)


def test_a_reward_of_the_last_action_skips_the_step_before_which_there_is_none(bag):
    experience = gathered(controlled().write(bag), task({"action_change": 1}))
    assert list(np.flatnonzero(experience.valid)) == list(range(1, 49))
    np.testing.assert_allclose(experience.rewards[1:49], 0.02 * 3 * 0.02**2, rtol=1e-5)


def falling(start, stop):
    def imu(log, time):
        log.imu(WALL + time, WALL + time, 0, FALLEN if start * MS <= time < stop * MS else None)

    return controlled(imu=imu)


def test_a_termination_is_terminal_and_no_step_starts_from_a_fallen_robot(bag):
    experience = gathered(falling(405, 605).write(bag), task(terminations={"tilted": None}))
    assert (lengths(experience), list(np.flatnonzero(experience.terminated))) == ([20, 19], [19])
    assert lengths(experience, longest=8) == [8, 8, 4, 8, 8, 3]


def test_a_termination_whose_sensor_has_a_gap_is_not_taken_for_no_failure(bag):
    falling(605, 2000).without("/imu/data", WALL + 403 * MS, WALL + 703 * MS).write(bag)
    experience = gathered(bag, task(terminations={"tilted": None}), tables(observation=[{"term": "joint_position"}]))
    assert (lengths(experience), experience.terminated.any()) == ([24], False)


def test_a_robot_that_always_lies_on_its_side_gives_one_message(bag):
    with pytest.raises(InputError, match="every recorded step meets one of the recipe's terminations"):
        gathered(falling(0, 2000).write(bag), task(terminations={"tilted": None}))


def test_every_missing_signal_is_named_with_what_was_found(bag):
    controlled().without("/cmd_vel").write(bag)
    scored = task({"track_linear_velocity": 1, "height_error": {"weight": 1, "height": 0.3}})
    with pytest.raises(InputError) as error:
        gathered(bag, scored, tables(observation=[{"term": "joint_position"}]))
    expected = [f"rewards.track_linear_velocity needs '{name}'" for name in ("command", "linear_velocity")]
    expected += ["rewards.height_error needs 'base_height'", "joint_position, joint_velocity", "/imu/data (Imu)"]
    assert [part for part in [str(bag), *expected] if part not in str(error.value)] == []


def test_a_reward_topic_pays_each_step_what_came_until_the_next_and_needs_no_signals(bag):
    log, kind = controlled(), "std_msgs/msg/Float64"
    log.types["/judge/reward"] = kind
    for time, value in ((15, 1), (26, 2), (35, 4), (105, np.nan), (205, 8)):
        log.add("/judge/reward", WALL + time * MS, serialised(kind, data=value))
    experience = gathered(log.write(bag), task({"track_linear_velocity": 1}), reward_topic="reward")
    assert list(np.flatnonzero(~experience.valid)) == [4, 49]
    assert {row: experience.rewards[row] for row in np.flatnonzero(experience.valid * experience.rewards > 0)} == {
        0: 3,
        1: 4,
        9: 8,
    }
    with pytest.raises(InputError, match=r"reward_topic is 'score'.*The bag has .*/judge/reward \(Float64\)"):
        gathered(bag, task(), reward_topic="score")
    with pytest.raises(InputError, match=r"a geometry_msgs/msg/Twist\. Give a topic of std_msgs/msg/Float64"):
        gathered(bag, task(), reward_topic="/cmd_vel")


def test_no_episode_or_history_reaches_from_one_bag_into_the_next(tmp_path):
    bags = [controlled(seconds).write(tmp_path / f"{seconds}.mcap") for seconds in (1, 2)]
    experience = read_bag_dataset(bags, BagSettings(), tables(), None)
    assert (lengths(experience), list(experience.first)) == ([49, 99], [0] * 50 + [50] * 100)
    assert np.isnan(experience.log_probabilities).all()


def ends_of(episode_lengths):
    return np.concatenate([np.arange(length) == length - 1 for length in episode_lengths])


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40), st.floats(0, 0.5), st.integers(0, 100))
def test_the_split_holds_out_whole_episodes_and_never_twice_its_share(episode_lengths, share, seed):
    ends = ends_of(episode_lengths)
    is_held = split_by_episode(ends, share, seed)
    assert ends[:-1][is_held[1:] != is_held[:-1]].all()
    assert is_held.sum() <= 2 * share * len(ends)
    assert not is_held.all()


@pytest.mark.parametrize(("episodes", "held"), [(1, 0), (2, 0), (6, 1), (10, 1), (100, 10)])
def test_the_split_comes_as_near_to_its_share_as_it_can(episodes, held):
    assert split_by_episode(ends_of([30] * episodes), 0.1, 0).sum() == 30 * held


def test_the_split_follows_its_seed():
    first, again, other = (list(split_by_episode(ends_of([3] * 50), 0.2, seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_ppo_needs_probabilities_and_dqn_a_table():
    for has_probabilities, has_table in np.ndindex(2, 2):
        methods = methods_allowed(bool(has_probabilities), bool(has_table))
        assert ("PPO on the bags" in methods, "DQN" in methods) == (has_probabilities, has_table)
