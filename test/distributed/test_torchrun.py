"""Two ranks on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import TEST_FOLDER
from support.training import SHORT, differences, run_trainer, short


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments, spread=("--nproc-per-node=2",), port=None):
    command = [sys.executable, "-m", "torch.distributed.run", *spread, "--master-addr=127.0.0.1"]
    command += [f"--master-port={port or free_port()}", "-m", *map(str, arguments)]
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


def test_two_nodes_train_one_network_with_memory_and_need_no_common_disk(tmp_path):
    port, recipe = free_port(), ["pendulum_ppo", *SHORT["pendulum_ppo"], "network.memory=gru", "--json"]

    def node(rank):
        spread = ("--nnodes=2", f"--node-rank={rank}", "--nproc-per-node=1", "--local-addr=127.0.0.1")
        return torchrun("thrust_rl_ros", "train", *recipe, "--out", tmp_path / str(rank), spread=spread, port=port)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(node, (0, 1))
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert (json.loads(first[1])["steps"], second[1]) == (1024, "")
    assert len(torch.load(tmp_path / "0/checkpoint.pt", weights_only=True)["ranks"]) == 2
    assert not (tmp_path / "1").exists()
