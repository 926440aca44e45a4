import json
from itertools import pairwise

import pytest

from thrust_rl_ros.bench import step
from thrust_rl_ros.bench.humanoid import FRAME_SIZE
from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.cli.bench.step import step_text
from thrust_rl_ros.cli.main import main


def test_each_side_comes_first_in_turn():
    order = []
    alternate({name: lambda name=name: order.append(name) for name in "abc"}, 3)
    assert "".join(order) == "abcbcacab"


def test_a_ratio_compares_the_sides_within_a_round():
    assert spread([2, 30, 4], [1, 10, 4]) == {"ratio": 2, "ratio_min": 1, "ratio_max": 3}


def test_the_sizes_reach_from_a_small_network_to_twenty_million_weights():
    layers = [pairwise((frames * FRAME_SIZE, *hidden, 29)) for hidden, frames in step.SIZES]
    weights = [sum((inputs + 1) * outputs for inputs, outputs in pairs) for pairs in layers]
    assert (weights == sorted(weights), weights[0] < 25_000, 20e6 < weights[-1] < 21e6) == (True, True, True)


def test_every_size_is_timed_on_the_device(device, monkeypatch, capfd):
    monkeypatch.setattr(step, "SIZES", [((4,), 1), ((8,), 3)])
    monkeypatch.setattr(step, "_TURNS", 2)
    assert main(["bench", "step", "--device", device, "--rounds", "1", "--json", *["--sizes"] * (device == "cpu")]) == 0
    result = json.loads(capfd.readouterr().out)
    assert [(each["weights"], each["frames"]) for each in result["networks"]] == [(533, 1), (2573, 3)]
    assert all(("cuda_bare_us" in each["paced"]) == (device == "cuda") for each in result["networks"])
    assert result["device"] == device


@pytest.mark.usefixtures("no_gpu")
def test_without_a_gpu_no_gpu_figure_is_given(capfd):
    assert main(["bench", "step", "--device", "cuda"]) == 2
    text, errors = capfd.readouterr()
    assert (text, "device 'cuda' cannot be used" in errors) == ("", True)


def timed(cpu, cuda):
    return step.summary([{"bare": 10.0, "step": cpu, "cuda_bare": 4 * cuda, "cuda_step": cuda}])


@pytest.mark.parametrize(
    ("cuda", "size"), [([30, 10, 10], 200), ([10, 30, 10], 300), ([10, 10, 10], 100), ([10, 10, 30], None)]
)
def test_the_gpu_wins_from_the_size_after_its_last_loss(cuda, size):
    assert step.gpu_wins_from([100, 200, 300], [timed(20, each) for each in cuda]) == size


def test_the_table_has_both_devices_and_says_where_the_gpu_wins():
    network = {"policy": "p", "weights": 5000, "frames": 2, "backend": "CUDA graphs", **timed(20, 5)}
    result = {"device": "cuda", "networks": [network | {"paced": timed(20, 40)}], "gpu_wins_from": 5000}
    _, hot, table, paced, _ = step_text(result | {"paced": {"gpu_wins_from": None}}, 1)
    assert ("GPU wins from 5,000 weights" in hot, "CPU wins" in paced) == (True, True)
    twice, quarter = "2.00 (2.00 to 2.00)", "0.25 (0.25 to 0.25)"
    assert table.rows == [[5000, 2, 10, 20, twice, 20, 5, quarter, quarter, "CUDA graphs"]]
    assert len(table.columns) == len(table.rows[0])
