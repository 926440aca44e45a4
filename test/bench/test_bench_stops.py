import json

from support.rigs import QUADRUPED, walker
from thrust_rl_ros.bench.false_stops import bench_false_stops
from thrust_rl_ros.cli.main import main


def test_the_shipped_quadruped_is_not_stopped(capsys):
    assert main(["bench", "stops", "--seconds", "30", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["seconds"], result["starts"], result["true_stops"]) == (30, 1, 0)


def test_a_limit_that_is_too_tight_gives_false_stops_and_a_fall_a_true_one(tmp_path):
    tight = bench_false_stops(walker(tmp_path, limits={"velocity": 4}), QUADRUPED, 10, 0)
    flipped = bench_false_stops(walker(tmp_path, action={"scale": -0.25}, limits={"action": 1e9}), QUADRUPED, 5, 0)
    assert (tight["false_stops"] > 0, tight["true_stops"], flipped["true_stops"] > 0) == (True, 0, True)
