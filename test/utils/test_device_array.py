"""A DeviceArray computes what numpy does."""

import numpy as np
import pytest
import torch

from thrust_rl_ros.utils.device_array import DeviceArray


def shifted(values):
    values[:, 1:] = values[:, :-1]
    return values


def masked(values):
    values[values[:, 0] > 0] = np.arange(3.0)
    return values


ON_THE_DEVICE = [
    lambda x: np.exp(-((x[:, 0] - 0.1) ** 2)) + np.hypot(*x.T[:2]) % 0.3,
    lambda x: np.where((x > 0) & ~(x > 1), x, np.nan),
    lambda x: np.clip(x, -0.5, 0.5).sum(axis=1) * x.any(axis=1),
    lambda x: np.linalg.norm(x, axis=1, keepdims=True) / np.mean(x > 0),
    lambda x: np.einsum("ij,ij->i", x, x, dtype=np.float64) + np.abs(x).max(axis=1),
    lambda x: np.stack([x @ np.eye(3)[::-1], x[:, [2, 0, 1]]], axis=1).reshape(5, -1),
    lambda x: np.concatenate([x, x.take(np.array([0, 7]), -1, mode="clip")], axis=1, dtype=np.float32),
    lambda x: np.round(x, 1).astype(np.int64),
    shifted,
    masked,
]
ON_THE_HOST = [lambda x: np.median(x, axis=1) + x[:, 0], lambda x: np.log1p(x * x), lambda x: x.std(axis=0)]


@pytest.mark.parametrize("function", ON_THE_DEVICE + ON_THE_HOST)
def test_it_gives_numpys_result_and_copies_to_the_host_only_for_what_torch_is_not_asked(function, device, monkeypatch):
    values, copies, to_host = np.random.default_rng(0).normal(size=(5, 3)), [], DeviceArray.__array__
    monkeypatch.setattr(DeviceArray, "__array__", lambda *given, **named: copies.append(1) or to_host(*given, **named))
    result = function(DeviceArray(torch.tensor(values, device=device)))
    assert bool(copies) == (function in ON_THE_HOST)
    expected = function(values)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)
