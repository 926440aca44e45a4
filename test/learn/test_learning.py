"""Each algorithm learns, and what it exports does in plain ONNX Runtime what it learnt."""

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from support.training import CPU, differences, on_toy, run_trainer, short
from thrust_rl_ros import Controller, RobotState, train
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.models.onnx_export import compare_with_torch

pytestmark = pytest.mark.usefixtures("no_pictures")


def act(path, observations):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["action"], {"obs": np.float32(observations)})[0]


@pytest.mark.parametrize(("recipe", "steps"), [("cartpole_ppo", 32_000), ("cartpole_dqn", 16_000)])
def test_cartpole_is_learnt(recipe, steps, device, tmp_path):
    overrides = [f"steps={steps}", f"device={device}", "validation={times: 4, episodes: 10, test_episodes: 10}"]
    result = train(recipe, overrides, out=tmp_path)
    assert (result["finished"], result["device"]) == (True, device)
    session = onnxruntime.InferenceSession(result["policy"], providers=["CPUExecutionProvider"])
    environment, steps_up = gymnasium.make("CartPole-v1"), 0
    for seed in range(5):
        observation, ended = environment.reset(seed=seed)[0], False
        while not ended:
            observation, _, *ends, _ = environment.step(session.run(["action"], {"obs": observation[None]})[0][0])
            steps_up, ended = steps_up + 1, any(ends)
    assert min(steps_up / 5, result["test_return"]) > 100  # Random actions last 22 steps.


@pytest.mark.parametrize("extra", [[], ["ppo.value_clip=0.2", "ppo.held_out=0.2", "network.normalise=false"]])
def test_ppo_learns_continuous_actions_and_exports_them_within_their_bounds(extra, tmp_path):
    settings = ["steps=12000", "ppo.epochs=8", "ppo.learning_rate=1e-2", "ppo.discount=0", "network.activation=elu"]
    trainer = run_trainer(on_toy("ppo", "Aim", *settings, *extra), tmp_path)
    assert act(tmp_path / "policy.onnx", [[-0.6], [0], [0.6]])[:, 0] == pytest.approx([27, 30, 33], abs=0.5)
    assert act(tmp_path / "policy.onnx", [[1e6]]).tolist() == [[40]]
    assert ("held_out_value_loss" in trainer.registry.values) == bool(extra)


@pytest.mark.parametrize("extra", [["dqn.double=false", "dqn.n_step=1"], ["dqn.prioritised=true"]])
def test_each_kind_of_dqn_learns_and_exports_the_environments_own_action_numbers(extra, tmp_path, device):
    settings = ["steps=4000", "dqn.learning_rate=1e-2", "dqn.discount=0.3", f"device={device}"]
    run_trainer(on_toy("dqn", "Pick", *settings, *extra), tmp_path)
    assert act(tmp_path / "policy.onnx", [[-0.5], [0.5]]).tolist() == [5, 6]


@pytest.mark.parametrize("environment", ["FrozenLake-v1", "Blackjack-v1", "MountainCarContinuous-v0", "Hopper-v5"])
def test_other_kinds_of_space_train(environment, tmp_path):
    trainer = run_trainer(short("cartpole_ppo", f"environment={environment}", "steps=64", "num_envs=2"), tmp_path)
    space = gymnasium.make(environment).observation_space
    frame = gymnasium.spaces.flatten(space, space.sample())
    action = Controller.load(trainer.folder.policy, "cpu").step(RobotState(extra={"obs": frame})).action
    assert action == pytest.approx(act(trainer.folder.policy, [[*frame, *frame]]).ravel())


def test_an_export_carries_statistics_and_a_reference_and_suits_old_runtimes(tmp_path):
    trainer = run_trainer(on_toy("ppo", "Counter", "history=3", "validation.times=1"), tmp_path)
    file = read_policy(trainer.folder.policy)
    onnx.checker.check_model(file.network, full_check=True)
    assert file.network.ir_version <= 10
    assert [opset.version <= 22 for opset in file.network.opset_import] == [True]
    statistics = file.spec.statistics
    assert (statistics.samples, statistics.low, statistics.high, file.spec.joint_names) == (2048, [1], [3], [])
    assert len(file.reference) > 3


def test_an_export_that_differs_from_torch_is_noticed(tmp_path):
    trainer = run_trainer(short("pendulum_ppo"), tmp_path)
    trainer.run.best.normaliser.shift[0] += 0.5
    with pytest.raises(RuntimeError, match="differs from torch"):
        compare_with_torch(read_policy(trainer.folder.policy).reference, trainer.run.best, trainer.factory)


@pytest.mark.parametrize(("target", "expected"), [(1e-12, 2e-3 / 1.3**8), (1e3, 2e-3 * 1.3**8)])
def test_an_adaptive_rate_follows_kl(target, expected, tmp_path):
    trainer = run_trainer(short("pendulum_ppo", f"ppo.target_kl={target:e}"), tmp_path)
    assert trainer.registry.values["learning_rate"] == pytest.approx(expected)


def test_a_linear_rate_falls_and_an_entropy_bonus_widens_the_noise(tmp_path):
    trainer = run_trainer(short("pendulum_ppo", "ppo.schedule=linear", "ppo.entropy_weight=10"), tmp_path)
    assert trainer.registry.values["learning_rate"] == pytest.approx(2e-3 / 8)
    assert trainer.registry.values["exploration"] > 1.05


def test_a_step_is_that_of_torchs_adam_after_clipping():
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    optimiser, adam = (
        Optimiser(ours.parameters(), 0.1, 2.0, ProcessGroup(CPU)),
        torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-6),
    )
    for inputs in torch.randn(6, 3, generator=torch.Generator().manual_seed(0)):
        assert optimiser.step(ours(inputs).square().sum())
        assert not optimiser.step(ours(inputs).sum() + torch.inf)  # Its gradient is finite.
        adam.zero_grad()
        theirs(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.0)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_another_seed_gives_another_result(tmp_path):
    first, second = (run_trainer(short("cartpole_ppo", f"seed={seed}"), tmp_path / str(seed)) for seed in (0, 1))
    assert differences(first.run.best.state_dict(), second.run.best.state_dict())
