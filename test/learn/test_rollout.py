import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

from support.training import CPU, factory_of, on_toy
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.host_env import HostEnv, ReplayedEnvironments
from thrust_rl_ros.learn.losses import generalised_advantages
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.recipe import Network
from thrust_rl_ros.learn.runner.evaluation import evaluate
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.learn.storage.rollout import Samples, collect

COUNTERS = ["Counter", *(f"Counter{mode.value}" for mode in AutoresetMode)]


@pytest.mark.parametrize("name", COUNTERS)
def test_in_every_autoreset_mode_a_time_limit_bootstraps_from_the_true_final_observation(name, device):
    environments = HostEnv(make_env_factory(on_toy("ppo", name, "history=2")), 2, torch.device(device), seed=0)
    episodes = []

    def act(observations):  # The second environment fails when it shows 2.
        return (observations[:, 1] == 2) * torch.tensor([0, 1], device=device)

    steps = 8 if name.endswith("NextStep") else 6
    rollout = collect(environments, act, steps, lambda step: episodes.extend(step.episodes))
    values, next_values = rollout.values(lambda seen: seen.sum(-1))
    ends = (rollout.terminated, rollout.truncated)
    advantages = generalised_advantages(rollout.rewards, values, next_values, *ends, gamma=0.5, lam=0.0)
    samples = Samples(rollout.observations, rollout.actions, -values, values, advantages, advantages + values)
    samples = samples.flatten(rollout.valid)
    assert samples.observations.device.type == device
    rows = zip(samples.observations.tolist(), samples.actions.tolist(), samples.returns.tolist(), strict=True)
    # Each row is the frame before, the frame, and the privileged value. The final observation is (3, 4, 40).
    assert sorted((*seen, action, target) for seen, action, target in rows) == [
        *[(1, 1, 10, 0, 1 + 23 / 2)] * 5,
        *[(1, 2, 20, 0, 1 + 35 / 2)] * 2,
        *[(1, 2, 20, 1, 1)] * 3,
        *[(2, 3, 30, 0, 1 + 47 / 2)] * 2,
    ]
    assert samples.old_values.tolist() == samples.observations.sum(1).tolist()
    assert sorted(episodes) == [(0, 3, 3, False)] * 2 + [(1, 2, 2, True)] * 3


def test_cartpole_is_natively_vectorised_and_pendulum_is_not():
    assert type(factory_of("cartpole_ppo").make(2)).__name__ == "CartPoleVectorEnv"
    assert type(factory_of("pendulum_ppo").make(2)).__name__ == "SyncVectorEnv"


def test_the_cut_that_keeps_the_action_log_short_counts_as_a_time_limit(monkeypatch):
    monkeypatch.setattr("thrust_rl_ros.learn.envs.host_env._STEPS_TO_REPLAY", 4)
    monkeypatch.setattr("thrust_rl_ros.learn.envs.host_env._EPISODES_TO_REPLAY", 0)
    environments = ReplayedEnvironments(
        make_env_factory(on_toy("ppo", "Counter", "environment_options.limit=99")), 1, CPU, 0
    )
    rollout = collect(environments, lambda _: torch.tensor([0]), 5, lambda *_: None)
    assert rollout.observations[:, 0, 0].tolist() == [1, 2, 3, 4, 1]
    assert rollout.next_observations[:, 0, 0].tolist() == [2, 3, 4, 5, 2]
    assert rollout.truncated[:, 0].tolist() == [False, False, False, True, False]
    assert len(environments.state()["actions"]) == 1


def test_an_evaluation_takes_one_episode_from_each_environment_and_bounds_an_endless_one():
    factory = make_env_factory(on_toy("ppo", "Counter", "environment_options.limit=1e9"))
    object.__setattr__(factory, "episode_steps", 7)
    policy = Policy(Normaliser(2), Mlp(1, 2, Network(hidden=[]), 0.0, seeded(0)))
    episodes = evaluate(policy, factory, 30, 0, lambda *_: None)
    assert [episode[1:] for episode in episodes] == [(7, 7, False)] * 30


def numbered(count):
    return Samples(*(torch.arange(count) + 1000 * column for column in range(6)))


@given(st.integers(0, 70), st.integers(1, 80), st.none() | st.integers(0, 99))
def test_minibatches_visit_every_sample_once_with_its_columns_together(count, size, seed):
    batches = list(numbered(count).minibatches(size, seed))
    assert [batch.size for batch in batches] == [size] * (count // size) + [count % size] * bool(count % size)
    visited = [row for batch in batches for row in batch.observations.tolist()]
    assert (visited if seed is None else sorted(visited)) == list(range(count))
    assert all(torch.equal(column, batch[0] + 1000 * at) for batch in batches for at, column in enumerate(batch))


def test_the_seed_decides_the_order_and_batches_are_views_of_one_copy():
    first, again, other = (list(numbered(50).minibatches(20, seed)) for seed in (1, 1, 2))
    assert first[0].actions.tolist() == again[0].actions.tolist() != other[0].actions.tolist()
    assert len({batch.actions.untyped_storage().data_ptr() for batch in first}) == 1


@given(st.integers(0, 100), st.integers(0, 100), st.integers(0, 99))
def test_a_split_is_a_partition_that_its_seed_decides(count, percent, seed):
    training, validation = (part.observations.tolist() for part in numbered(count).split(percent / 100, seed))
    assert len(validation) == count * percent // 100
    assert sorted(training + validation) == list(range(count))
    assert validation == numbered(count).split(percent / 100, seed)[1].observations.tolist()


@given(st.lists(st.integers(0, 40), min_size=1, max_size=5))
def test_the_normaliser_has_the_statistics_of_all_finite_rows(sizes):
    rows = np.random.default_rng(0).normal([1000, 0], [0.1, 50], (2 + sum(sizes), 2)).astype(np.float32)
    normaliser = Normaliser(2)
    for part in np.split(rows, np.cumsum(sizes)):
        normaliser.update(torch.tensor([*part.tolist(), [1.0, np.nan]]), ProcessGroup(CPU))
    assert normaliser.count == len(rows)
    assert normaliser.mean.tolist() == pytest.approx(rows.mean(0, dtype=float))
    assert normaliser.variance.tolist() == pytest.approx(rows.var(0, dtype=float), rel=1e-5)
    assert [normaliser.low.tolist(), normaliser.high.tolist()] == [rows.min(0).tolist(), rows.max(0).tolist()]
    assert normaliser(torch.tensor([1e9, normaliser.mean[1]])).tolist() == pytest.approx([10, 0], abs=1e-5)
