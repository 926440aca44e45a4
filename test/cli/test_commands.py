import json
import shlex
import subprocess
import sys

import pytest

from support import ROVER
from support.framework_files import write_unitree
from support.policies import contract, echo
from thrust_rl_ros import write_policy
from thrust_rl_ros.cli.main import main


@pytest.fixture
def run(capfd):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


def test_import_prints_its_assumptions_and_inspect_the_contract(run, tmp_path):
    pytest.importorskip("mujoco")
    write_unitree(tmp_path / "my run")
    output = tmp_path / "new folder" / "policy.onnx"
    status, text, _ = run("import", tmp_path / "my run", "--robot", ROVER, "--no-check", "-o", output)
    assert (status, "Assumed: The motors are numbered" in text) == (0, True)
    status, text, _ = run("inspect", output)
    assert status == 0
    assert "it has limits.position, limits.torque" in text
    assert ["rear_left", "1", "position", "0.5", "0.2", "13", "3.1", "10"] in [row.split() for row in text.splitlines()]
    for arguments in (("--json", "inspect", output), ("inspect", output, "--json")):
        shown = json.loads(run(*arguments)[1])
        assert (shown["version"], shown["kp"], shown["needs"]) == (2, [11, 13, 10, 12], ["command", "joint_position"])


def test_names_in_a_policy_stay_text(run, tmp_path):
    write_policy(echo(3), contract(name="[/bold]", joint_names=["[red]a", "b\x1b[2J", ":smile:"]), tmp_path / "p")
    text = run("inspect", tmp_path / "p")[1]
    assert all(name in text for name in ("[/bold]", "[red]a", r"b\x1b[2J", ":smile:"))


@pytest.mark.parametrize(
    "arguments",
    [("inspect", "absent"), ("import", "absent", "-o", "x"), ("bench", "step", "--policy", "absent")],
)
def test_bad_input_gives_status_2_and_one_line(run, arguments):
    status, text, errors = run(*arguments, "--json")
    assert (status, text) == (2, "")
    assert errors.startswith("error: absent: no such file")
    assert errors.count("\n") == 1


def test_an_output_that_cannot_be_written_is_named(run, tmp_path):
    pytest.importorskip("mujoco")
    write_unitree(tmp_path)
    (tmp_path / "file").write_text("mine")
    status, _, errors = run("import", tmp_path, "--robot", ROVER, "--no-check", "-o", tmp_path / "file" / "policy.onnx")
    assert (status, "cannot write" in errors, (tmp_path / "file").read_text()) == (2, True, "mine")


def test_bench_step_reports_both_sides(run):
    status, text, _ = run("bench", "step", "--rounds", "1", "--json")
    result = json.loads(text)
    assert (status, result["device"]) == (0, "cpu")
    for pace in (result, result["paced"]):
        assert pace["ratio"] == pytest.approx(pace["step_us"] / pace["bare_us"])


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("onnxruntime", ["inspect", "p"], "gpu"),
        ("mujoco", ["demo", "--policy", "p", "--robot", "r"], "sim"),
        ("rclpy", ["demo", "--policy", "p", "--robot", "r"], "ros"),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(module, arguments, extra):
    pytest.importorskip("rclpy")
    result = python(
        f"import sys; sys.modules[{module!r}] = None\n"
        f"from thrust_rl_ros.cli.main import main; sys.exit(main({arguments}))"
    )
    assert result.returncode == 2
    assert f"{shlex.quote(sys.executable)} -m pip install 'thrust_rl_ros[{extra}]'" in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", [("inspect", "~nobody1/p.onnx"), ("import", "x" * 300, "-o", "p")])
def test_an_impossible_path_gets_one_message(run, arguments):
    status, text, errors = run(*arguments)
    assert (status, text, errors.count("\n"), "Check the path" in errors) == (2, "", 1, True)


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    write_policy(echo(3), contract(), tmp_path / "p")
    command = [sys.executable, "-m", "thrust_rl_ros", "inspect", "--json", tmp_path / "p"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(30)) == (b"", 141)


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_onnx_runtimes_telemetry_is_off_before_it_loads_unless_asked_for(monkeypatch, given, seen):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    script = "import os, sys, thrust_rl_ros; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert python(script).stdout.split() == [seen, "False"]
