"""`make gpu-report`, as far as it goes without a GPU."""

import runpy
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from support import TEST_FOLDER

ROOT = TEST_FOLDER.parent
report = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "gpu_report.py")))


def test_without_a_gpu_it_says_so_and_exits_2(tmp_path):
    if report.gpu_name():
        pytest.skip("needs a machine without a GPU")
    command = ["make", "--silent", "gpu-report", f"REPORT={tmp_path / 'report.md'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "no NVIDIA GPU" in done.stderr, "Error 2" in done.stderr) == (2, True, True)
    assert list(tmp_path.iterdir()) == []


def test_it_finds_the_tests_of_the_node_of_swaps_and_of_the_trainer():
    names = {path.name for path in report.files_with_gpu_tests(TEST_FOLDER)}
    assert {"test_policy_node.py", "test_swap.py", "test_learning.py", "test_step_bench.py", "test_devices.py"} <= names
    assert "test_losses.py" not in names


@pytest.mark.parametrize(
    ("code", "outcome", "details"),
    [
        ("def test_a(): pass\ndef test_b(): import absent", "passed", "1 passed; 1 not run (needs absent)"),
        ("def test_a(): pass\ndef test_b(): assert 0", "FAILED", "1 passed; 1 FAILED (test_b)"),
        (
            "def test_a(): pytest.skip('ONNX Runtime has no CUDA support')",
            "not run",
            "1 not run (needs onnxruntime-gpu)",
        ),
        ("import absent", "not run", "1 not run (needs absent)"),
        ("pytest.importorskip('absent')", "not run", "1 not run (needs absent)"),
        ("def test_a(): os._exit(3)", "FAILED", "status 3"),
    ],
)
def test_a_file_passes_fails_or_names_its_missing_package(tmp_path, code, outcome, details):
    (tmp_path / "test_it.py").write_text(f"import os, pytest\npytestmark = pytest.mark.gpu\n{code}\n")
    assert report.run_tests(tmp_path / "test_it.py", time.monotonic() + 100)[1:] == (outcome, details)


def test_what_runs_out_of_time_fails_with_its_output_and_leaves_no_child(tmp_path, capsys):
    pid = tmp_path / "pid"
    code = (
        f"import subprocess; child = subprocess.Popen(['sleep', '99']); open({str(pid)!r}, 'w').write(str(child.pid))"
    )
    finished = report.run_python(["-c", f"{code}; print('so far', flush=True); child.wait()"], time.monotonic() + 3)
    assert report.failure_row("it", finished) == ("it", "FAILED", "ran out of time")
    assert "so far" in capsys.readouterr().err
    for _ in range(500):
        if not any(
            each.pid == int(pid.read_text()) and each.info["cmdline"] for each in psutil.process_iter(["cmdline"])
        ):
            return
        time.sleep(0.02)
    pytest.fail("the child lives on")


def test_an_error_stays_text_in_its_cell():
    assert report.table_of([report.Row("a", "FAILED", "<b> | `x`")]).endswith("| a | FAILED | \\<b\\> \\| \\`x\\` |\n")
