import math

import pytest
import torch
from torch import tensor

from thrust_rl_ros.learn import losses


def values(result):
    return pytest.approx(result.tolist(), abs=1e-6)


def test_the_target_bootstraps_unless_done_and_is_detached():
    next_q = tensor([[1.0, 2, 3], [4, 5, 6]], requires_grad=True)
    target = losses.dqn_target(tensor([1.0, 2]), tensor([0.0, 1]), next_q, 0.9)
    assert values(target) == [3.7, 2.0]
    assert not target.requires_grad


def test_the_double_target_lets_the_online_network_choose():
    online, slow = tensor([[0.5, 2], [1, 0.5]], requires_grad=True), tensor([[10.0, 3], [7, 4]], requires_grad=True)
    target = losses.double_dqn_target(tensor([1, 0.5]), tensor([0, 1]), online, slow, 0.9)
    assert values(target) == [3.7, 0.5]
    assert not target.requires_grad


def test_what_follows_an_end_may_be_nan():
    assert losses.dqn_target(tensor([2.0]), tensor([True]), tensor([[math.nan]]), 0.9).tolist() == [2]


@pytest.mark.parametrize("actions", [[0, 1, 0], [[0], [1], [0]]])
def test_q_is_gathered_by_action(actions):
    assert losses.gather_q(tensor([[1, 2], [3, 4], [5, 6]]), tensor(actions)).tolist() == [1, 4, 5]


def test_huber_is_square_up_to_delta_and_linear_beyond():
    assert values(losses.huber_loss(tensor([0.1, -0.2, 0.5, 2, -3, 0]), 1)) == [0.005, 0.02, 0.125, 1.5, 2.5, 0]
    assert values(losses.huber_loss(tensor([1.0, -3]), delta=2)) == [0.5, 4]


def test_the_composed_losses_are_weighted_means_and_train_only_the_action_taken():
    q_values = tensor([[0, 3.2], [4, 0]], requires_grad=True)
    step = (q_values, tensor([1, 0]), tensor([1.0, 2]), tensor([0, 1]))
    next_q = tensor([[1.0, 3], [4, 5]], requires_grad=True)
    loss = losses.dqn_loss(*step, next_q, 0.9)  # The errors are -0.5 and 2.
    assert values(loss) == (0.125 + 1.5) / 2
    loss.backward()
    assert (values(q_values.grad.flatten()), next_q.grad) == ([0, -0.25, 0.5, 0], None)
    assert values(losses.dqn_loss(*step, next_q, 0.9, delta=4, weights=tensor([1, 0.5]))) == (0.125 + 1) / 2
    # The online network prefers the action worth 1, so the first error is 1.3.
    assert values(losses.double_dqn_loss(*step, -next_q, next_q, 0.9)) == (0.8 + 1.5) / 2


def test_advantages_stop_at_both_kinds_of_end_and_bootstrap_only_at_a_time_limit():
    rewards, estimates, following = tensor([1.0, 2, 3, 4, 5]), tensor([2.0, 4, 6, 8, 10]), tensor([4.0, 20, 8, 99, 12])
    truncated, done = tensor([0, 1, 0, 0, 0]), tensor([0, 0, 0, 1, 0])
    # With gamma 0.5 the errors are 1, 8, 1, -4 and 1. With lambda 0.8, each passes 0.4 of its advantage back.
    advantages = losses.generalised_advantages(rewards, estimates, following, done, truncated, 0.5, 0.8)
    assert values(advantages) == [1 + 0.4 * 8, 8, 1 - 0.4 * 4, -4, 1]


def test_v_trace_cuts_its_ratios_at_one_and_is_gae_on_policy():
    rewards, estimates, following = tensor([1.0, 2, 3, 4, 5]), tensor([2.0, 4, 6, 8, 10]), tensor([4.0, 20, 8, 99, 12])
    steps = (rewards, estimates, following, tensor([0, 0, 0, 1, 0]), tensor([0, 1, 0, 0, 0]))
    advantages = losses.v_trace_advantages(*steps, tensor([0.5, 3, 1, 0.25, 0]), 0.5, 0.8)
    assert values(advantages) == [0.5 * (1 + 0.4 * 8), 8, 1 - 0.4, -1, 0]
    on_policy = losses.v_trace_advantages(*steps, torch.ones(5), 0.5, 0.8)
    assert values(on_policy) == losses.generalised_advantages(*steps, 0.5, 0.8).tolist()


def test_the_conservative_term_raises_the_recorded_action_and_lowers_the_others():
    q_values = tensor([[0, math.log(3)], [1, 1]], requires_grad=True)
    loss = losses.conservative_loss(q_values, tensor([0, 1]))
    assert values(loss) == (math.log(4) + math.log(2)) / 2
    loss.backward()
    assert values(q_values.grad.flatten()) == [-0.375, 0.375, 0.25, -0.25]


def test_the_surrogate_is_clipped_only_where_the_policy_would_gain():
    new = tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().requires_grad_()
    loss = losses.ppo_policy_loss(new, torch.zeros(5), tensor([2.0, 2, -2, -2, 1]), clip=0.2)
    assert values(loss) == -(2.4 + 1 - 3 - 1.6 + 1.1) / 5
    loss.backward()
    assert values(new.grad) == [0, -1 / 5, 3 / 5, 0, -1.1 / 5]


def test_a_clipped_value_takes_the_worse_of_its_two_errors():
    new, old, returns = tensor([2.0, -1, 0.25]), torch.zeros(3), tensor([3.0, 3, 3])
    assert values(losses.ppo_value_loss(new, old, returns)) == (1 + 16 + 2.75**2) / 3
    assert values(losses.ppo_value_loss(new, old, returns, clip=0.5)) == (2.5**2 + 16 + 2.75**2) / 3
