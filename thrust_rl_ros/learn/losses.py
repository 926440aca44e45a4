"""The losses of DQN and PPO, as functions on torch tensors. This module is public.

`done` marks a true end, after which nothing follows. A time limit is not one.

Q values are (..., actions). Every other tensor has one value for each sample (...), and those of the advantage
estimates are (time, ...).
"""

import torch
from torch import Tensor
from torch.nn import functional

__all__ = [
    "conservative_loss",
    "double_dqn_loss",
    "double_dqn_target",
    "dqn_loss",
    "dqn_target",
    "gather_q",
    "generalised_advantages",
    "huber_loss",
    "ppo_policy_loss",
    "ppo_value_loss",
    "v_trace_advantages",
]


def gather_q(q_values: Tensor, actions: Tensor) -> Tensor:
    """Return each row's Q of its action."""
    return q_values.gather(-1, actions.long().reshape(*q_values.shape[:-1], 1)).squeeze(-1)


def huber_loss(errors: Tensor, delta: float = 1.0) -> Tensor:
    """Return the loss of each error: half its square up to `delta`, and linear beyond."""
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=delta)


def dqn_target(rewards: Tensor, done: Tensor, next_q: Tensor, gamma: float | Tensor) -> Tensor:
    """Return the reward plus the discounted best next Q, detached. For n-step returns, give each row its `gamma`."""
    return _bootstrapped(rewards, done, next_q.detach().amax(-1), gamma)


def double_dqn_target(
    rewards: Tensor, done: Tensor, next_online_q: Tensor, next_target_q: Tensor, gamma: float | Tensor
) -> Tensor:
    """Like `dqn_target`, but the online network chooses the next action and the target network values it."""
    return _bootstrapped(rewards, done, gather_q(next_target_q.detach(), next_online_q.argmax(-1)), gamma)


def dqn_loss(
    q_values: Tensor,
    actions: Tensor,
    rewards: Tensor,
    done: Tensor,
    next_q: Tensor,
    gamma: float | Tensor,
    delta: float = 1.0,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the mean Huber loss against `dqn_target`. `weights` are importance weights."""
    errors = gather_q(q_values, actions) - dqn_target(rewards, done, next_q, gamma)
    return mean_huber_loss(errors, delta, weights)


def double_dqn_loss(
    q_values: Tensor,
    actions: Tensor,
    rewards: Tensor,
    done: Tensor,
    next_online_q: Tensor,
    next_target_q: Tensor,
    gamma: float | Tensor,
    delta: float = 1.0,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the mean Huber loss against `double_dqn_target`."""
    errors = gather_q(q_values, actions) - double_dqn_target(rewards, done, next_online_q, next_target_q, gamma)
    return mean_huber_loss(errors, delta, weights)


def conservative_loss(q_values: Tensor, actions: Tensor) -> Tensor:
    """Return the term of conservative Q-learning: the mean of logsumexp Q, less the recorded action's Q."""
    return (q_values.logsumexp(-1) - gather_q(q_values, actions)).mean()


def mean_huber_loss(errors: Tensor, delta: float, weights: Tensor | None) -> Tensor:
    """Return the weighted mean of `huber_loss`."""
    losses = huber_loss(errors, delta)
    return (losses if weights is None else losses * weights).mean()


def generalised_advantages(
    rewards: Tensor, values: Tensor, next_values: Tensor, done: Tensor, truncated: Tensor, gamma: float, lam: float
) -> Tensor:
    """Return GAE for tensors whose first axis is time.

    `next_values` belong to the true successors: at a time limit, that is the final observation.
    """
    advantages = _bootstrapped(rewards, done, next_values, gamma) - values.detach()
    rows, ended = advantages.unbind(), (done.bool() | truncated.bool()).unbind()
    for step in range(len(rows) - 2, -1, -1):
        rows[step].add_(rows[step + 1].masked_fill(ended[step], 0.0), alpha=gamma * lam)
    return advantages


def v_trace_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    done: Tensor,
    truncated: Tensor,
    ratios: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Return V-trace's targets less `values`. With `ratios` of 1, that is `generalised_advantages`.

    `ratios` are each action's probability under the policy, over that with which it was taken. They are cut at 1.
    """
    weights, ended = ratios.detach().clamp(max=1.0), done.bool() | truncated.bool()
    advantages = weights * (_bootstrapped(rewards, done, next_values, gamma) - values.detach())
    for step in range(len(advantages) - 2, -1, -1):
        advantages[step].addcmul_(advantages[step + 1].masked_fill(ended[step], 0.0), weights[step], value=gamma * lam)
    return advantages


def ppo_policy_loss(
    log_probabilities: Tensor, old_log_probabilities: Tensor, advantages: Tensor, clip: float = 0.2
) -> Tensor:
    """Return the mean clipped surrogate, negated."""
    ratio = (log_probabilities - old_log_probabilities).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def ppo_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float | None = None) -> Tensor:
    """Return the mean squared error. With `clip`, a value gains nothing by leaving its old one by more than that."""
    squares = (values - returns).square()
    if clip is not None:
        squares = torch.maximum(squares, (old_values + (values - old_values).clamp(-clip, clip) - returns).square())
    return squares.mean()


def _bootstrapped(rewards: Tensor, done: Tensor, next_values: Tensor, gamma: float | Tensor) -> Tensor:
    # A mask, not a product: what follows a true end may be anything, even NaN.
    return (rewards + gamma * next_values.masked_fill(done.bool(), 0.0)).detach()
