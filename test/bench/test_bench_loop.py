"""`bench loop` and `bench cart`, far too short to learn anything."""

import json
import os
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from thrust_rl_ros.bench.loop.walkers import summarise
from thrust_rl_ros.cli.main import main


def trial(seed, before, after=None, falls=0, **others):
    scores = {"before": {"planar_error": before, "falls": 0}}
    if after:
        scores["after"] = {"planar_error": after, "falls": falls}
    return {"walker": "walk", "seed": seed, "seconds": 100, "peak_mb": 500} | scores | others


@pytest.mark.parametrize(
    ("other", "missed"),
    [
        (trial(1, 0.2, 0.05), []),
        (trial(1, 0.09), []),
        (trial(1, 0.2), ["an error"]),
        (trial(1, 0.2, 0.11), ["an error"]),
        (trial(1, 0.2, 0.05, falls=1), ["an error", "no policy"]),
        (trial(1, 0.06, 0.07), ["no policy"]),
        (trial(1, 0.2, 0.05, seconds=301), ["a run"]),
        (trial(1, 0.2, 0.05, step_ratio=1.3), ["the node's"]),
    ],
)
def test_each_target_can_be_missed(other, missed):
    targets = summarise([trial(0, 0.05), other], quick=True)["targets"]
    assert [" ".join(name.split()[:2]) for name, is_met in targets.items() if not is_met] == missed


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
