"""The training-set half of `bench bags`, on a short recording."""

import pytest

from thrust_rl_ros.bench.training_set import bench_training_set
from thrust_rl_ros.utils.errors import InputError


@pytest.mark.parametrize(("step_records", "steps"), [(False, [46, 496]), (True, [49, 499])])
def test_both_sizes_become_training_sets_and_are_measured(tmp_path, monkeypatch, step_records, steps):
    pytest.importorskip("mujoco")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = bench_training_set(10, step_records=step_records)
    assert [result[size]["steps"] for size in ("tenth", "whole")] == steps
    assert result["whole"]["training_set_mb"] < result["peak_mb"] < 200
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("arguments", [(1, 0), (float("nan"), 0)])
def test_a_length_out_of_range_is_refused(arguments):
    with pytest.raises(InputError, match="give a recording of 10 to"):
        bench_training_set(*arguments)
