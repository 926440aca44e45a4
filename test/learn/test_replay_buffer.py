import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.training import CPU, on_toy
from thrust_rl_ros.learn.algorithms.base import TrainingSetup
from thrust_rl_ros.learn.algorithms.dqn import Dqn
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.learn.storage.replay_buffer import PrioritisedReplay, Transitions, UniformReplay
from thrust_rl_ros.learn.storage.rollout import Rollout

FACTORY = make_env_factory(on_toy("dqn", "Pick"))


def numbered(numbers, device="cpu"):
    numbers = torch.tensor(list(numbers), dtype=torch.float32, device=device)
    return Transitions(numbers[:, None], numbers.long(), numbers, numbers > 0, numbers, numbers[:, None])


@given(st.text("...ftx", min_size=1, max_size=30), st.integers(1, 5), st.integers(1, 7))
def test_n_step_returns_match_a_plain_loop_however_the_steps_are_cut_into_rollouts(steps, n, length):
    """A step goes on (.), fails (f), meets the time limit (t), or was spent on a reset (x)."""
    time = torch.arange(len(steps), dtype=torch.float32)[:, None]
    flags = [torch.tensor([[step in kinds] for step in steps]) for kinds in ("f", "t", ".ft")]
    whole = Rollout(time[..., None], time.long(), time + 1, *flags, time[..., None] + 0.5)
    recipe = on_toy("dqn", "Pick", f"dqn.n_step={n}", "dqn.discount=0.5")
    learner = Dqn(TrainingSetup(recipe, FACTORY, 1, ProcessGroup(CPU)))
    for start in range(0, len(steps), length):
        learner.update(Rollout(*(column[start : start + length] for column in whole)), 0.0)

    expected = []
    for first in (index for index in range(len(steps) - n + 1) if steps[index] != "x"):
        last = next((index for index in range(first, first + n) if steps[index] in "ft"), first + n - 1)
        total = sum((index + 1) * 0.5 ** (index - first) for index in range(first, last + 1))
        expected.append(([first], first, total, steps[last] == "f", 0.5 ** (last - first + 1), [last + 0.5]))
    stored = learner.replay.state()["transitions"].values()
    assert list(zip(*(column.tolist() for column in stored), strict=True)) == expected


@given(st.integers(1, 20), st.lists(st.integers(0, 30), min_size=1, max_size=6), st.booleans())
def test_the_ring_keeps_the_newest_and_draws_only_those(capacity, sizes, prioritised):
    replay, added = PrioritisedReplay(capacity, 1, CPU, 0.6) if prioritised else UniformReplay(capacity, 1, CPU), 0
    for size in (1, *sizes):
        assert replay.add(numbered([*range(added, added + size), math.nan])) == 1
        added += size
    batch, _, _ = replay.sample(500, seeded(0), 1.0)
    assert set(batch.actions.tolist()) == set(range(max(0, added - capacity), added))
    assert torch.equal(batch.observations[:, 0], batch.rewards)


def test_draws_follow_the_priorities_and_the_weights_undo_that(device):
    replay = PrioritisedReplay(7, 1, torch.device(device), alpha=0.5)
    replay.add(numbered(range(4), device))
    replay.report_errors(torch.arange(4, device=device), torch.tensor([1.0, -4, 9, 16], device=device))
    replay.add(numbered([4], device))  # It gets the largest priority so far.
    batch, slots, weights = replay.sample(40_000, seeded(0), beta=1.0)
    assert (batch.actions.bincount() / 40_000).tolist() == pytest.approx([n / 14 for n in (1, 2, 3, 4, 4)], abs=0.01)
    assert [float(weights[slots == slot][0]) for slot in range(5)] == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 4])
    assert float(replay.sample(1000, seeded(0), beta=0.5)[2].min()) == pytest.approx(1 / 2)


@pytest.mark.parametrize("hold", [1, 5])
def test_epsilon_is_the_share_of_random_actions_however_long_they_are_held(hold):
    recipe = on_toy("dqn", "Pick", f"dqn.hold_steps={hold}", "dqn.final_epsilon=0.4", "num_envs=2000")
    learner, seen = Dqn(TrainingSetup(recipe, FACTORY, 1, ProcessGroup(CPU))), torch.ones(2000, 1)
    *_, before, last = (learner.act(seen, 1.0) != learner.policy(seen)[0].argmax(-1) for _ in range(40))
    assert float(last.float().mean()) == pytest.approx(0.4 / 2, abs=0.03)  # Half of them are the best one anyway.
    assert float(last[before].float().mean()) == pytest.approx(1 - 0.8 / hold, abs=0.06)


def test_the_highest_draw_never_lands_on_an_empty_slot(device, monkeypatch):
    """A GPU sums in parallel, so rounding can make a running total rise where only zeros are added."""
    replay, random = PrioritisedReplay(40_000, 1, torch.device(device), alpha=0.5), torch.Generator().manual_seed(0)
    monkeypatch.setattr(torch, "rand", lambda *shape, generator: torch.zeros(shape))
    for _ in range(100):
        replay.add(numbered(range(397), device))
        errors = torch.randn(replay.size, generator=random)
        replay.report_errors(torch.arange(replay.size, device=device), errors.to(device))
        _, slots, weights = replay.sample(4, random, beta=1.0)
        assert (int(slots.max()) < replay.size, bool(weights.isfinite().all())) == (True, True)


def test_a_running_total_that_rises_over_zeros_draws_no_empty_slot(monkeypatch):
    """The same on a machine without a GPU."""
    replay, exact = PrioritisedReplay(100, 1, CPU, alpha=0.5), torch.Tensor.cumsum
    replay.add(numbered(range(25)))
    monkeypatch.setattr(torch, "rand", lambda *shape, generator: torch.zeros(shape))
    monkeypatch.setattr(torch.Tensor, "cumsum", lambda values, axis: exact(values + 1e-5, axis))
    _, slots, weights = replay.sample(4, seeded(0), beta=1.0)
    assert (slots.tolist(), weights.tolist()) == ([24] * 4, [1.0] * 4)
