"""`bench loop` and `bench cart`, far too short to learn anything."""

import json
import os
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from support import MODELS
from thrust_rl_ros.bench.loop.perturbed_robot import score, write_stand_in
from thrust_rl_ros.bench.loop.quadruped import ROWS, run_trial, summarise
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.utils.yaml_io import read_yaml

WALK, NOMINAL = MODELS / "quadruped_walk.onnx", MODELS / "quadruped.xml"
ERRORS = {"none": 0.2, "more": 0.21, "bags": 0.19, "control": 0.2, "mixed": 0.18, "calibrated": 0.12, "ceiling": 0.1}


def trial(falls=(), **errors):
    return {row: {"error": (ERRORS | errors)[row], "falls": int(row in falls), "episodes": 8} for row in ROWS}


def test_the_stand_in_differs_as_stated_and_is_harder_to_walk(tmp_path):
    write_stand_in(path := tmp_path / "stand_in.xml")
    nominal, stand_in = load_robot(NOMINAL), load_robot(path)
    assert stand_in.model.body_mass.sum() - nominal.model.body_mass.sum() == pytest.approx(3)
    assert (stand_in.delay, stand_in.motor_strength, set(stand_in.model.dof_frictionloss[6:])) == (0.015, 0.8, {0.2})
    assert score(WALK, NOMINAL, 2)["error"] < score(WALK, path, 2)["error"] < 0.2


@pytest.mark.usefixtures("no_pictures")
def test_only_the_ceiling_trains_on_the_stand_in_and_a_trial_is_not_run_twice(tmp_path):
    write_stand_in(tmp_path / "stand_in.xml")
    scores, folder = run_trial(tmp_path, 0.01, "shipped", WALK, 0), tmp_path / "shipped" / "seed_0"
    recipes = {path.parent.name: read_yaml(path) for path in folder.glob("*/recipe.yaml")}
    assert {row: recipe["task"]["robot"].rpartition("/")[2] for row, recipe in recipes.items()} == dict.fromkeys(
        ("more", "bags", "control", "mixed"), "quadruped.xml"
    ) | {"calibrated": "calibrated.xml", "ceiling": "stand_in.xml"}
    assert {row for row, recipe in recipes.items() if recipe["bags"]} == {"bags", "mixed"}
    (tmp_path / "stand_in.xml").unlink()
    assert run_trial(tmp_path, 0.01, "shipped", WALK, 0) == scores


@pytest.mark.parametrize(
    ("other", "missed"),
    [
        (trial(), []),
        (trial(calibrated=0.15), ["calibrating closes 70% of the gap"]),
        (trial(ceiling=0.3), ["calibrating closes 70% of the gap"]),
        (trial(bags=0.22), ["bags alone beat no training"]),
        (trial(control=0.15), ["the mixed run beats both runs without bags"]),
        (trial(falls=["mixed", "more"]), ["bags mixed with simulation falls no more often"]),
        (trial(falls=["mixed", "none"]), []),
    ],
)
def test_each_target_can_be_missed(other, missed):
    assert [name for name, is_met in summarise([trial(), other])["targets"].items() if not is_met] == missed


def test_the_cart_reports_a_miss_and_keeps_its_folder_from_other_settings(tmp_path, capsys):
    command = ["bench", "cart", "--out", str(tmp_path), "--seeds", "1", "--jobs", "1"]
    assert main([*command, "--scale", "0.02", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    [disturbed], [random] = (result["logs"][log]["recorded"] for log in ("disturbed", "random"))
    assert 0 < random < disturbed <= result["undisturbed"] / 3
    assert main(command) == 2
    assert "other settings" in capsys.readouterr().err
    (tmp_path / "benchmark.json").unlink()
    assert main(command) == 2
    assert "holds other files" in capsys.readouterr().err


BENCHMARK = """
import sys, time
from pathlib import Path
from thrust_rl_ros.bench.loop.work_folder import wait_for, work_folder
from thrust_rl_ros.utils.files import atomic_stream

def trial(path):
    with atomic_stream(path):
        print("writing", flush=True)
        time.sleep(30)

if __name__ == "__main__":
    result = Path(sys.argv[1], "result")
    try:
        with work_folder(result.parent, {}, 1) as pool:
            wait_for([pool.submit(trial, result) for _ in range(3)], [result], lambda share: None)
    except KeyboardInterrupt:
        sys.exit(130)
"""


@pytest.mark.parametrize("by_ctrl_c", [True, False])
def test_the_workers_end_with_a_benchmark_that_is_interrupted_or_killed(by_ctrl_c, tmp_path):
    (tmp_path / "script.py").write_text(BENCHMARK)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "out"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, start_new_session=True) as process:
        assert process.stdout.readline() == "writing\n"
        os.killpg(process.pid, signal.SIGINT) if by_ctrl_c else process.kill()
        printed = process.communicate(timeout=20)  # The workers hold the pipes too.
    assert process.returncode == (130 if by_ctrl_c else -signal.SIGKILL)
    if by_ctrl_c:
        assert (printed, os.listdir(tmp_path / "out")) == (("", ""), ["benchmark.json"])
