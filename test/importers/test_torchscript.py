import signal

import numpy as np
import onnx
import pytest
import torch
from torch import Tensor, nn

from support.importing import imported, save_script, step, write_yaml
from support.policies import contract
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.utils.errors import InputError

VELOCITY = [{"term": "joint_velocity"}]


class LstmInBuffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.LSTM(3, 5, num_layers=2), nn.Sequential(nn.Linear(5, 8), nn.ELU(), nn.Linear(8, 3))
        self.register_buffer("hidden", torch.zeros(2, 1, 5))
        self.register_buffer("cell", torch.zeros(2, 1, 5))
        self.register_buffer("mean", torch.full((3,), 0.1))

    def forward(self, x):
        out, (hidden, cell) = self.memory((x - self.mean).unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        return self.actor(out.squeeze(0))

    @torch.jit.export
    def reset_memory(self):
        self.hidden[:] = 0.0
        self.cell[:] = 0.0


class GruInAnAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.hidden = nn.GRU(3, 3), torch.full((1, 1, 3), 0.5)

    def forward(self, x):
        out, self.hidden = self.memory(x.unsqueeze(0), self.hidden)
        return out[0], out.sum()


class HistoryInABuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.actor = GruInAnAttribute(), nn.Linear(12, 2)
        self.register_buffer("frames", torch.zeros(1, 4, 3))

    def forward(self, x):
        self.frames[:, :-1] = self.frames[:, 1:].clone()
        self.frames[:, -1] = self.inner(x)[0]
        actions = torch.zeros(1, 3, dtype=x.dtype)
        actions[:, torch.tensor([2, 0])] = nn.functional.normalize(self.actor(self.frames.flatten(1)))
        return actions


class OddLayers(GruInAnAttribute):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.SELU(), nn.BatchNorm1d(3), nn.PReLU(), nn.LayerNorm(3), nn.Softmax(1))
        self.eval()

    def forward(self, x):
        out, self.hidden = self.memory(x.unsqueeze(0), self.hidden)
        return self.actor(out[0])


def grouped():
    return nn.Sequential(nn.Linear(3, 8), nn.GroupNorm(2, 8), nn.Linear(8, 3))


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if bool(x.sum() > 0) else -x


class ListsItsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(1, 3)

    def forward(self, x):
        values: list[list[float]] = self.last.tolist()
        self.last = x
        return torch.tensor(values)


class StateAsArguments(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(6, 3)

    def forward(self, obs: Tensor, goal: Tensor, state: tuple[Tensor, Tensor]):
        out, state = self.memory(torch.cat([obs, goal], 1)[None], state)
        return out[0], state


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Sampling(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def write(folder, module, terms=VELOCITY):
    save_script(module, folder / "net.pt")
    return write_yaml(folder / "contract.yaml", contract(observation=terms))


@pytest.mark.parametrize(
    ("kind", "states"),
    [(LstmInBuffers, 2), (GruInAnAttribute, 1), (HistoryInABuffer, 2), (OddLayers, 1), (grouped, 0), (Branching, 0)],
)
@torch.no_grad()
def test_state_inside_the_module_is_carried_and_reset(tmp_path, device, kind, states):
    torch.manual_seed(0)
    module, inputs = kind(), torch.randn(9, 1, 3)
    assert len(imported(write(tmp_path, module), robot=None).spec.network.recurrent) == states
    controller = Controller.load(tmp_path / "out.onnx", device)
    expected = [module(x) for x in inputs]
    for _ in range(2):
        actions = [controller.step(RobotState(joint_velocity=x[0].numpy())).action for x in inputs]
        np.testing.assert_allclose(actions, [each[0].ravel() for each in expected], atol=1e-5)
        controller.reset()


@torch.no_grad()
def test_a_module_saved_after_a_run_starts_from_its_reset_in_either_precision(tmp_path):
    module, x = LstmInBuffers(), torch.ones(1, 3)
    first = module(x)[0].numpy()
    for precision, kind in (("float64", onnx.TensorProto.DOUBLE), (None, onnx.TensorProto.FLOAT)):
        runner = imported(write(tmp_path, module), robot=None, precision=precision)
        assert step(runner, None, joint_velocity=[1, 1, 1]).action == pytest.approx(first, abs=1e-6)
        weights = onnx.load(tmp_path / "out.onnx").graph.initializer
        assert {each.data_type for each in weights if len(each.dims) == 2} == {kind}


def test_a_network_that_float32_rounds_coarsely_gets_float64_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr("thrust_rl_ros.importers.network.conversion._FLOAT32_ACTS_THE_SAME", 1e-12)
    for precision, kind in ((None, onnx.TensorProto.DOUBLE), ("float32", onnx.TensorProto.FLOAT)):
        imported(write(tmp_path, LstmInBuffers()), robot=None, precision=precision)
        assert kind in {
            each.data_type for each in onnx.load(tmp_path / "out.onnx").graph.initializer if len(each.dims) == 2
        }


@torch.no_grad()
def test_arguments_are_fed_by_name_and_the_rest_is_state(tmp_path):
    module, state = StateAsArguments(), (torch.zeros(1, 1, 3),) * 2
    runner = imported(write(tmp_path, module, [{"term": "command", "input": "goal"}, *VELOCITY]), robot=None)
    for x in torch.randn(4, 1, 3):
        action, state = module(x, 2 * x, state)
        assert step(runner, None, 2 * x[0].numpy(), joint_velocity=x[0].numpy()).action == pytest.approx(
            action[0].numpy(), abs=1e-6
        )


@pytest.mark.parametrize(
    ("kind", "terms", "message"),
    [
        (Counting, VELOCITY, "state that is no tensor, in calls"),
        (ListsItsState, VELOCITY, "cannot be converted to ONNX: it uses aten::tensor"),
        (Sampling, VELOCITY, "random numbers"),
        (LstmInBuffers, [*VELOCITY, {"term": "command"}], "it takes 3 values, but the terms give 6"),
        (Branching, [{"term": "command", "input": "goal"}], "no argument 'goal'"),
    ],
)
def test_a_module_that_cannot_be_reproduced_is_refused_in_one_line(tmp_path, capfd, kind, terms, message):
    with pytest.raises(InputError, match=message) as refusal:
        imported(write(tmp_path, kind(), terms), robot=None)
    assert ("\n" in str(refusal.value), (tmp_path / "out.onnx").exists(), capfd.readouterr()) == (
        False,
        False,
        ("", ""),
    )


def test_a_checkpoint_and_a_cut_off_file_are_told_apart(tmp_path):
    source, path = write(tmp_path, Branching()), tmp_path / "net.pt"
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="cut off"):
        imported(source, robot=None)
    torch.save({"model_state_dict": {}}, path)
    with pytest.raises(InputError, match="training checkpoint"):
        imported(source, robot=None)


def test_the_command_says_that_it_runs_a_program(tmp_path, capfd):
    assert main(["import", str(write(tmp_path, Branching())), "-o", str(tmp_path / "out.onnx")]) == 0
    text, errors = capfd.readouterr()
    assert ("A TorchScript file is a program" in errors, "a TorchScript program that was run" in text) == (True, True)


def test_a_module_in_half_precision_is_taken(tmp_path):
    layer = nn.Linear(3, 3).half()
    action = step(imported(write(tmp_path, layer), robot=None), None, joint_velocity=[0, 0, 0]).action
    assert list(action) == layer.bias.tolist()


class Interrupted(nn.Module):
    def forward(self, x):
        return torch.ops.thrust_rl_test.interrupt(x)


def test_ctrl_c_inside_the_module_ends_the_import_and_keeps_the_earlier_policy(tmp_path, capfd):
    library = torch.library.Library("thrust_rl_test", "DEF")
    library.define("interrupt(Tensor x) -> Tensor")
    library.impl("interrupt", lambda x: signal.raise_signal(signal.SIGINT) or x.clone(), "CPU")
    output = tmp_path / "out" / "policy.onnx"
    command = ["import", str(write_yaml(tmp_path / "c.yaml", contract(observation=VELOCITY))), "-o", str(output)]
    save_script(nn.Linear(3, 3), tmp_path / "net.pt")
    assert main(command) == 0
    earlier = output.read_bytes()
    save_script(Interrupted(), tmp_path / "net.pt")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        assert main(command) == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert ([path.read_bytes() for path in output.parent.iterdir()], "error" in capfd.readouterr().err) == (
        [earlier],
        False,
    )
