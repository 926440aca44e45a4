"""Two ranks on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from support import TEST_FOLDER
from support.training import SHORT, differences, run_trainer, short


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", "-m", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"{TEST_FOLDER}:{TEST_FOLDER.parent}"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.terminate()  # A kill would leave its workers running.
    return process.returncode, output, errors


def test_two_ranks_stop_and_resume_together_with_equal_weights_and_normalisers_and_one_writer(tmp_path):
    for stop_at in (2048, 4096 + 1):
        status, _, errors = torchrun("support.rank", tmp_path, stop_at)
        assert status == 0, errors
        first, second = (torch.load(tmp_path / f"rank{rank}.pt", weights_only=True) for rank in (0, 1))
        assert first["steps"] == second["steps"] == min(stop_at, 4096)
        assert differences(first["learner"], second["learner"]) == []
        assert not torch.equal(first["seen"], second["seen"])
        assert (bool(first["written"]), second["written"]) == (True, [])
    # The normaliser has seen the steps of both, less those spent on resets.
    assert 3800 < first["learner"]["networks"]["policy.normaliser.count"] < 4096
    assert first["learner"]["optimiser"]["taken"] >= 4 * 2 * 2


@pytest.mark.usefixtures("no_pictures")
def test_the_command_spreads_a_run_that_one_process_began_and_prints_one_object(tmp_path):
    run_trainer(short("pendulum_ppo"), tmp_path, stop_at=512)
    status, output, errors = torchrun(
        "thrust_rl_ros", "train", "pendulum_ppo", *SHORT["pendulum_ppo"], "--out", tmp_path, "--json"
    )
    assert status == 0, errors
    assert json.loads(output)["steps"] == 1024


def test_a_refusal_on_the_writer_ends_both_ranks(tmp_path):
    (tmp_path / "policy.onnx").write_text("mine")
    status, _, errors = torchrun("thrust_rl_ros", "train", "cartpole_ppo", "--out", tmp_path)
    assert status != 0
    assert "it holds policy.onnx of another run" in errors
