"""Long work says where it is, and Ctrl-C, which a terminal sends to the whole process group, leaves nothing."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest
import zstandard

from support import MODELS, TEST_FOLDER
from thrust_rl_ros.cli.main import main

BAG, POLICY = TEST_FOLDER / "data" / "whole_run_v1", TEST_FOLDER / "data" / "whole_run_v1.onnx"
CART, BALANCE = MODELS / "cart_pole.xml", MODELS / "cart_pole_balance.onnx"
# A shell starts background jobs, which the tests may be, with SIGINT ignored.
PRELUDE = "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
PROGRAM = "from thrust_rl_ros.cli.main import main; sys.exit(main())"
# ONNX Runtime's telemetry would leave a file of its own in TMPDIR.
ENVIRONMENT = {"TERM": "xterm", "COLUMNS": "120", "ORT_DISABLE_TELEMETRY": "1"}
SHOW_CURSOR = b"\x1b[?25h"


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@contextlib.contextmanager
def started(script, arguments, folder, stderr=subprocess.PIPE):
    """The folder is the working directory and TMPDIR. At the end it must be empty, and so must the process group."""
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + script, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert list(folder.iterdir()) == []


def read_until(terminal, text=None):
    shown = b""
    with contextlib.suppress(OSError):  # A terminal's end is an error.
        while not (text and text in shown) and (more := os.read(terminal, 4096)):
            shown += more
    return shown


def assert_stops_cleanly_at(text, arguments, folder):
    terminal, screen = pty.openpty()
    with started(PROGRAM, arguments, folder, stderr=screen) as process:
        os.close(screen)
        assert text in read_until(terminal, text)
        os.killpg(process.pid, signal.SIGINT)
        rest = read_until(terminal)
        assert (process.wait(30), process.stdout.read()) == (130, b"")
    os.close(terminal)
    assert (b"Traceback" in rest, SHOW_CURSOR in rest) == (False, True)


def assert_stops_cleanly_on(event, arguments, folder):
    """These moments are too short to hit from outside, so the process sends the signal when Python audits one."""
    hook = f"sys.addaudithook(lambda name, details: ({event}) and os.killpg(0, signal.SIGINT))\n"
    with started(hook + PROGRAM, arguments, folder) as process:
        assert (*process.communicate(timeout=60), process.returncode) == (b"", b"", 130)


def test_check_shows_a_bar_and_stops_cleanly(here):
    pytest.importorskip("mujoco")
    assert_stops_cleanly_at(b"Checking: the run", ["check", BALANCE, "--robot", CART, "--seconds", 600], here)


def test_calibrate_shows_a_bar_and_stops_cleanly(tmp_path, here):
    pytest.importorskip("mujoco.batch")
    from thrust_rl_ros.sim.record import record_simulated_run

    policy, robot = MODELS / "quadruped_walk.onnx", MODELS / "quadruped.xml"
    record_simulated_run(policy, robot, bag := tmp_path / "walk.mcap", 5, exploration=0.3)
    assert_stops_cleanly_at(b"Calibrating: fitting", ["calibrate", bag, "--robot", robot, "-o", "fitted.xml"], here)


def test_replay_leaves_no_part_of_its_plot(here):
    pytest.importorskip("matplotlib")
    event = "name == 'os.rename' and str(details[0]).endswith('.partial')"
    assert_stops_cleanly_on(event, ["replay", BAG, "--policy", POLICY, "--device", "cpu"], here)


def test_inspect_leaves_no_unpacked_copy(tmp_path, here):
    (packed := tmp_path / "run.mcap.zstd").write_bytes(zstandard.compress((BAG / "whole_run_v1_0.mcap").read_bytes()))
    event = "name == 'open' and str(details[0]).endswith('/copy') and 'r' in details[1]"
    assert_stops_cleanly_on(event, ["inspect", packed], here)


def test_an_uninterrupted_block_and_its_child_end_before_ctrl_c_acts(here):
    script = """
import subprocess, threading, time
from thrust_rl_ros.utils.interrupts import uninterrupted
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
try:
    with uninterrupted():
        subprocess.run([sys.executable, "-c", "import os, signal; os.killpg(0, signal.SIGINT)"], check=True)
        print("finished")
except KeyboardInterrupt:
    print("interrupted")
"""
    with started(script, [], here) as process:
        assert process.communicate(timeout=30) == (b"finished\ninterrupted\n", b"")


@pytest.mark.parametrize(
    ("command", "line"),
    [("inspect", "Inspecting: building the policy's frames (0%)"), ("replay", "Replaying: running the policy (0%)")],
)
def test_work_on_a_bag_reports_its_stages_in_a_log(command, line, here, capfd, monkeypatch):
    monkeypatch.chdir(here)
    monkeypatch.setattr("thrust_rl_ros.cli.common._SECONDS_BETWEEN_LINES", 0)
    bag = TEST_FOLDER / "data" / "black_box_v1.mcap"
    assert main([command, str(bag), "--policy", str(bag.with_suffix(".onnx"))]) in (0, 1)
    lines = capfd.readouterr().err.splitlines()
    assert (line in lines, f"{line.partition(':')[0]}: indexing the bag (0%)" in lines) == (True, True)


@pytest.mark.parametrize("command", [["check", "p"], ["calibrate", "bag", "-o", "out.xml"]])
def test_a_negative_seed_is_refused(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--robot", "robot.xml", "--seed", "-1"])
    assert "--seed: give a whole number from 0 to" in capsys.readouterr().err
