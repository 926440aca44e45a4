"""The derivatives of the functions in losses.py by their first argument. Tests hold each to autograd."""

import torch
from torch import Tensor


def ppo_policy_slope(
    log_probabilities: Tensor, old_log_probabilities: Tensor, advantages: Tensor, clip: float
) -> Tensor:
    """Return that of `ppo_policy_loss`. A sample counts unless its clipped gain is the smaller."""
    ratio = (log_probabilities - old_log_probabilities).exp_()
    gain = ratio * advantages
    # A product, not a mask: what is not finite must stay so, for the update to be skipped.
    return gain.mul_(gain <= ratio.clamp_(1 - clip, 1 + clip).mul_(advantages)).div_(-gain.numel())


def ppo_value_slope(values: Tensor, old_values: Tensor, returns: Tensor, clip: float | None, weight: float) -> Tensor:
    """Return that of `ppo_value_loss` times `weight`. A sample counts unless its clipped error is the larger."""
    errors = values - returns
    if clip is not None:
        moved = values - old_values
        clipped_errors = old_values + moved.clamp(-clip, clip) - returns
        errors *= (moved.abs() <= clip) | (errors.abs() >= clipped_errors.abs())
    return errors.mul_(2 * weight / errors.numel())


def mean_huber_slope(errors: Tensor, delta: float, weights: Tensor | None) -> Tensor:
    """Return that of `mean_huber_loss`."""
    share = 1 / errors.numel()
    return errors.clamp(-delta, delta).mul_(share if weights is None else weights * share)


def gather_q_slope(q_values: Tensor, actions: Tensor, slope: Tensor) -> Tensor:
    """Given a loss's derivative by `gather_q`, return that by all Q values."""
    return torch.zeros_like(q_values).scatter_(-1, actions.unsqueeze(-1), slope.unsqueeze(-1))
