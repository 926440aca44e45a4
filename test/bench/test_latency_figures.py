"""What `bench latency` makes of its measurements. test/ros runs it."""

import pytest

from thrust_rl_ros.cli.main import main

pytest.importorskip("rclpy")

from thrust_rl_ros.bench.latency import Load, summary
from thrust_rl_ros.bench.latency_plot import draw_latencies
from thrust_rl_ros.cli.bench.latency import latency_text
from thrust_rl_ros.ros.benchmark.probe import Measurement


def run(usual, slow, cpu, samples=100):
    report = {
        "Timing": {"missed_deadlines": "2", "message": "on time"},
        "Device": {"device": "cpu"},
        "Realtime": {"full_collections": "1", "message": ""},
    }
    return Measurement(samples, 1000 - samples / 10, [usual / 1e3] * 95 + [slow / 1e3] * 5, cpu, report)


def test_each_target_is_set_against_its_own_baseline():
    result = summary(
        {
            "floor": [run(1, 2, 0.1), run(2, 2, 0.1)],
            "plain": [run(3, 10, 0.4), run(3, 10, 0.8)],
            "policy": [run(1.5, 3, 0.2), run(2, 5, 0.2)],
        },
        Load(),
    )
    ratios = {"p50_to_floor": [1.25, 1, 1.5], "p99_to_plain": [0.4, 0.3, 0.5], "cpu_to_plain": [0.375, 0.25, 0.5]}
    for name, expected in ratios.items():
        assert list(result[name].values()) == pytest.approx(expected)
    assert result["nodes"]["policy"] == pytest.approx(
        {"commands": 200, "p50_ms": 2, "p99_ms": 5, "max_ms": 5, "cpu": 0.2}
    )
    assert (result["full_collections"], result["missed_deadlines"]) == (2, 4)


@pytest.mark.parametrize(("is_overload", "targets"), [(False, [0.1, 1.3, None, 0.6, None]), (True, [None] * 5)])
def test_a_sample_is_on_time_only_if_it_is_answered_within_the_period(is_overload, targets):
    rounds = {
        "floor": [run(0.3, 0.9, 0.2), run(0.3, 1.1, 0.2)],
        "plain": [run(1.5, 3, 1), run(1.5, 3, 1)],
        "policy": [run(0.5, 1.2, 0.5), run(0.5, 0.9, 0.5, samples=200)],
    }
    result = summary(rounds, Load(1000, is_overload))
    assert result["on_time_percent"] == pytest.approx({"floor": 97.5, "plain": 0, "policy": 65})
    assert result["behind_floor"] == pytest.approx({"points": 32.5, "points_min": 5, "points_max": 45})
    heading, *remarks, nodes, comparisons, _, _ = latency_text(result, 2)
    assert "at 1000 Hz on 1000 Hz sensors" in heading
    assert "the sensors reached 980 Hz" in heading
    assert any("overrun guard is off" in remark for remark in remarks) == is_overload
    assert [row[-1] for row in nodes.rows] == ["97.50%", "0.00%", "65.00%"]
    assert [row[-1] for row in comparisons.rows] == targets


def test_the_plot_is_a_png():
    assert draw_latencies({"a": [1e-3, 2e-3], "b": [1e-3]}).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seconds", "61"], "from 1 to 60"),
        (["--seconds", "0.5"], "from 1 to 60"),
        (["--plot", "a.jpg"], ".png"),
        *((["--rate", rate], "from 50 to 1000") for rate in ("0", "1001", "nan")),
        (["--overload"], "Add --rate"),
    ],
)
def test_bad_arguments_are_refused_before_a_node_starts(arguments, message, capfd):
    assert main(["bench", "latency", *arguments]) == 2
    assert message in capfd.readouterr().err
