import importlib.metadata
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from support.policies import contract, echo, network, remembering, state
from thrust_rl_ros import Controller, write_policy
from thrust_rl_ros.bench.humanoid import write_humanoid
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.inference import loading, step_graph
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.inference.reference import as_arguments
from thrust_rl_ros.inference.session import Backend, CudaUnavailableError, open_session
from thrust_rl_ros.utils.errors import InputError


@pytest.fixture
def path(tmp_path):
    write_policy(echo(3), contract(observation=[{"term": "joint_position", "ages": [1]}]), tmp_path / "policy.onnx")
    return tmp_path / "policy.onnx"


@pytest.fixture
def gpu_wheel():
    if not any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        pytest.skip("needs the onnxruntime-gpu wheel")


@pytest.mark.usefixtures("no_gpu", "gpu_wheel")
@pytest.mark.parametrize("backend", [Backend.CUDA_GRAPH, Backend.CUDA, Backend.CUDA_PARTLY])
def test_no_cuda_session_opens_on_the_cpu_although_the_wheel_offers_cuda(backend):
    assert "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    with pytest.raises((CudaUnavailableError, RuntimeError, onnxruntime.capi.onnxruntime_pybind11_state.Fail)):
        open_session(echo(3).SerializeToString(), backend)


@pytest.mark.usefixtures("no_gpu", "gpu_wheel")
def test_a_driver_without_cuda_libraries_is_named(path, monkeypatch):
    monkeypatch.setattr(loading, "prepare_cuda", lambda: None)
    with pytest.raises(InputError, match=r"device 'cuda' cannot be used: .*(CUDA|cuda)"):
        Controller.load(path, "cuda")


@pytest.mark.usefixtures("no_gpu")
def test_without_a_gpu_cuda_fails_auto_warns_and_cpu_is_quiet(path, caplog):
    with pytest.raises(InputError, match=r"device 'cuda' cannot be used: .*(driver|CUDA)"):
        Controller.load(path, "cuda")
    assert Controller.load(path, "cpu").device == "cpu"
    assert not caplog.records
    assert Controller.load(path).device == "cpu"
    assert [(record.levelname, record.message[:18]) for record in caplog.records] == [("WARNING", "running on the CPU")]


def test_a_device_is_named_in_any_case(path):
    assert Controller.load(path, "CPU").device == "cpu"


def test_an_unknown_device_is_named(path):
    with pytest.raises(InputError, match=r"unknown device 'cuda:0'. Did you mean 'cuda'"):
        Controller.load(path, "cuda:0")


@pytest.mark.gpu
def test_auto_takes_cuda_graphs_and_agrees_with_the_cpu(tmp_path):
    write_humanoid(tmp_path / "humanoid.onnx", seed=0)
    loaded = load_policy(tmp_path / "humanoid.onnx", "auto")
    assert (loaded.runner.backend, loaded.warning) == (Backend.CUDA_GRAPH, "")
    on_gpu, on_cpu = Controller(loaded.runner), Controller.load(tmp_path / "humanoid.onnx", "cpu")
    for step in read_policy(tmp_path / "humanoid.onnx").reference * 50:
        arguments = as_arguments(step.inputs)
        assert on_gpu.step(*arguments).action == pytest.approx(on_cpu.step(*arguments).action, abs=1e-5)


@pytest.mark.gpu
def test_a_hidden_gpu_is_named(path):
    script = f"from thrust_rl_ros import Controller; Controller.load({str(path)!r}, 'cuda')"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=90)
    assert "device 'cuda' cannot be used: the NVIDIA driver finds no usable GPU" in result.stderr


@pytest.mark.gpu
def test_a_misused_cuda_graph_is_caught_by_the_reference_sequence(path, monkeypatch):
    bind = step_graph.BoundNetwork._bind
    monkeypatch.setattr(
        step_graph.BoundNetwork, "_bind", lambda self, side: (bind(self, side)[0], bind(self, 0)[1])
    )  # One graph id for both bindings.
    loaded = load_policy(path, "cuda")
    assert loaded.runner.backend == Backend.CUDA
    assert "does not reproduce its reference sequence" in loaded.warning


@pytest.mark.gpu
def test_a_network_that_cannot_be_captured_runs_without_a_graph_and_says_so(tmp_path):
    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, [1, 3])
        return helper.make_graph([helper.make_node(operator, ["obs"], [operator])], operator, [], [result])

    nodes = [
        helper.make_node("ReduceMax", ["obs"], ["largest"], keepdims=0),
        helper.make_node("Greater", ["largest", "limit"], ["large"]),
        helper.make_node("If", ["large"], ["actions"], then_branch=branch("Neg"), else_branch=branch("Abs")),
    ]
    model = network(nodes, {"obs": [1, 3]}, {"actions": [1, 3]}, {"limit": np.array(0.2, np.float32)})
    write_policy(model, contract(observation=[{"term": "joint_velocity"}]), tmp_path / "branching.onnx")
    loaded = load_policy(tmp_path / "branching.onnx", "cuda")
    assert loaded.warning.startswith("running on CUDA without a graph")
    assert list(Controller(loaded.runner).step(state(joint_velocity=[1, -2, 0])).action) == [-1, 2, 0]


@pytest.mark.gpu
def test_an_operator_that_only_the_cpu_has_is_reported(tmp_path):
    model = network([helper.make_node("Hardmax", ["obs"], ["actions"])], {"obs": [1, 3]}, {"actions": [1, 3]})
    write_policy(model, contract(), tmp_path / "policy.onnx")
    assert "some operators on the CPU" in load_policy(tmp_path / "policy.onnx", "cuda").warning


@pytest.mark.gpu
def test_auto_leaves_a_gpu_that_is_too_slow_for_the_period(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_SHARE_OF_PERIOD", 0.01)
    write_policy(echo(3), contract(control_dt=1e-4), tmp_path / "policy.onnx")
    loaded = load_policy(tmp_path / "policy.onnx", "auto")
    assert loaded.runner.backend == Backend.CPU
    assert "a step on CUDA takes" in loaded.warning


def test_a_policy_loaded_beside_a_running_one_can_take_over_its_state(tmp_path, device):
    write_policy(*remembering(), tmp_path / "p")
    first, second = (load_policy(tmp_path / "p", device, beside_another).runner for beside_another in (False, True))
    assert second.backend is not Backend.CUDA_GRAPH
    states = [state(joint_position=np.sin([count, 2 * count, 3 * count])) for count in range(12)]
    for count, each in enumerate(states):
        if count == 5:
            second.write_state(first.read_state())
        targets = [runner.apply(runner.infer(each, (0, 0, 0)), each) for runner in (first, second)[: 1 + (count >= 5)]]
        assert targets[-1].position == pytest.approx(targets[0].position, abs=1e-7)


def test_a_policy_is_not_disturbed_by_others_that_another_thread_loads(tmp_path, device):
    write_humanoid(path := tmp_path / "humanoid.onnx", seed=0)
    running, on_cpu = Controller.load(path, device), Controller.load(path, "cpu")
    steps = [as_arguments(step.inputs) for step in read_policy(path).reference]
    expected = np.array([on_cpu.step(*step).action for step in steps])
    with ThreadPoolExecutor(1) as loader:
        loading_others = loader.submit(lambda: [load_policy(path, device, True).runner.backend for _ in range(3)])
        while not loading_others.done():
            running.reset()
            np.testing.assert_allclose([running.step(*step).action for step in steps], expected, rtol=0, atol=1e-5)
    assert loading_others.result() == [Backend.CUDA if device == "cuda" else Backend.CPU] * 3
