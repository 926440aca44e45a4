"""What `bench latency` makes of its measurements. test/ros runs it."""

import pytest

from thrust_rl_ros.cli.main import main

pytest.importorskip("rclpy")

from thrust_rl_ros.bench.latency import summary
from thrust_rl_ros.bench.latency_plot import draw_latencies
from thrust_rl_ros.ros.benchmark.probe import Measurement


def run(usual, slow, cpu):
    report = {
        "Timing": {"missed_deadlines": "2"},
        "Device": {"device": "cpu"},
        "Realtime": {"full_collections": "1", "message": ""},
    }
    return Measurement([usual / 1e3] * 95 + [slow / 1e3] * 5, cpu, report)


def test_each_target_is_set_against_its_own_baseline():
    result = summary(
        {
            "floor": [run(1, 2, 0.1), run(2, 2, 0.1)],
            "plain": [run(3, 10, 0.4), run(3, 10, 0.8)],
            "policy": [run(1.5, 3, 0.2), run(2, 5, 0.2)],
        }
    )
    ratios = {"p50_to_floor": [1.25, 1, 1.5], "p99_to_plain": [0.4, 0.3, 0.5], "cpu_to_plain": [0.375, 0.25, 0.5]}
    for name, expected in ratios.items():
        assert list(result[name].values()) == pytest.approx(expected)
    assert result["nodes"]["policy"] == pytest.approx(
        {"commands": 200, "p50_ms": 2, "p99_ms": 5, "max_ms": 5, "cpu": 0.2}
    )
    assert (result["full_collections"], result["missed_deadlines"]) == (2, 4)


def test_the_plot_is_a_png():
    assert draw_latencies({"a": [1e-3, 2e-3], "b": [1e-3]}).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--seconds", "61"], "from 1 to 60"), (["--seconds", "0.5"], "from 1 to 60"), (["--plot", "a.jpg"], ".png")],
)
def test_bad_arguments_are_refused_before_a_node_starts(arguments, message, capfd):
    assert main(["bench", "latency", *arguments]) == 2
    assert message in capfd.readouterr().err
