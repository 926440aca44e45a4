"""PPO and DQN work their gradients out without autograd. Here they meet it, on the losses in their plain form."""

import pytest
import torch
from torch.distributions import Categorical, Normal

from support.training import CPU, on_toy, run_trainer, short
from thrust_rl_ros.learn import losses
from thrust_rl_ros.learn.algorithms.dqn import Dqn
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.algorithms.ppo import Ppo
from thrust_rl_ros.learn.backpropagation import Pass
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.recipe import Network
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.learn.storage.replay_buffer import Transitions
from thrust_rl_ros.learn.storage.rollout import Samples

ROWS, PRIVILEGED = 200, 2


def assert_gradients_are_those_of(loss, optimiser):
    expected = torch.autograd.grad(loss, list(optimiser.gradients), materialize_grads=True)
    assert max(float(each.abs().max()) for each in expected) > 1e-2
    torch.testing.assert_close(tuple(optimiser.gradients.values()), expected, rtol=1e-4, atol=2e-6)


def make(kind, recipe, device):
    """Returns a learner whose weights are far from their start, and the width of its observations."""
    torch.manual_seed(0)
    problem = make_env_factory(recipe)
    learner = kind(recipe, problem, width := problem.inputs + PRIVILEGED, ProcessGroup(torch.device(device)))
    for parameter in learner.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return learner, width


@pytest.mark.parametrize("hidden", [[], [7], [9, 30, 5]])
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_a_pass_gives_the_networks_outputs_and_autograds_gradients(activation, hidden, device):
    network = Mlp(4, 3, Network(hidden=hidden, activation=activation), 1.0, seeded(0)).to(device)
    optimiser = Optimiser(network.parameters(), 0.1, 1.0, ProcessGroup(torch.device(device)))
    inputs, slope = (3 * torch.randn(ROWS, 7, generator=seeded(1)).to(device)).split([4, 3], dim=1)
    with torch.no_grad():
        rows = Pass(network, inputs)
        rows.backward(slope / ROWS, optimiser.gradients)
    torch.testing.assert_close(rows.outputs, network(inputs))
    assert_gradients_are_those_of((network(inputs) * slope).sum() / ROWS, optimiser)


@pytest.mark.parametrize("copies", [1, 5000])
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_a_pass_treats_extreme_values_as_torch_does(activation, copies):
    network = Mlp(1, 1, Network(hidden=[1], activation=activation), 1.0, seeded(0)).requires_grad_(False)
    sizes = torch.tensor([0, 1e-30, 1e-6, 0.5, 100, 1e30, torch.inf, torch.nan])
    inputs = torch.cat([sizes, -sizes]).repeat(copies)[:, None]
    outputs = Pass(network, inputs).outputs
    torch.testing.assert_close(outputs, network(inputs), rtol=1e-6, atol=2e-7, equal_nan=True)


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize("extra", [[], ["ppo.value_clip=0.3", "ppo.entropy_weight=0.2", "ppo.value_weight=0.7"]])
@pytest.mark.parametrize("environment", ["Acrobot-v1", "Hopper-v5"])
def test_ppos_gradients_and_figures_are_those_of_its_loss(environment, extra, images, device):
    learner, width = make(Ppo, on_toy("ppo", "Aim", f"environment={environment}", *extra), device)
    settings, observations = learner.settings, torch.randn(ROWS, images, width, device=device)
    outputs, values = learner.policy.on_normalised(observations), learner.critic(observations)[..., 0]
    if environment == "Acrobot-v1":
        distribution = Categorical(logits=outputs)
    else:
        distribution = torch.distributions.Independent(Normal(outputs, learner.log_std.exp()), 1)
    actions = distribution.sample()
    taken, entropy = distribution.log_prob(actions), distribution.entropy().mean()
    noise = torch.randn(4, ROWS, 1, device=device)  # Enough to clip many samples, at both ends.
    old_taken, old_values = taken.detach()[:, :1] + 0.3 * noise[0], values.detach()[:, :1] + 0.4 * noise[1]
    batch = Samples(observations, actions, old_taken, old_values, noise[2], old_values + noise[3])
    policy_loss = losses.ppo_policy_loss(taken, old_taken, batch.advantages, settings.clip)
    value_loss = losses.ppo_value_loss(values, old_values, batch.returns, settings.value_clip)

    with torch.no_grad():
        figures = learner._figures_on(batch, *learner._find_gradients(batch))
    torch.testing.assert_close(figures[2:], torch.stack([policy_loss, value_loss, entropy]))
    assert 0.2 < figures[1] < 0.8
    loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
    assert_gradients_are_those_of(loss, learner.optimiser)


def test_while_the_critic_warms_up_the_actor_has_no_gradient():
    learner, width = make(Ppo, on_toy("ppo", "Aim"), "cpu")
    batch = Samples(torch.randn(ROWS, 1, width), torch.randn(ROWS, 1, 1), *torch.randn(4, ROWS, 1))
    with torch.no_grad():
        learner._find_gradients(batch)
        learner._is_warming_up = True
        learner._find_gradients(batch)
    value_loss = losses.ppo_value_loss(learner.critic(batch.observations)[..., 0], batch.old_values, batch.returns)
    assert_gradients_are_those_of(learner.settings.value_weight * value_loss, learner.optimiser)


@pytest.mark.parametrize("share", [None, 0.3])
@pytest.mark.parametrize(("double", "prioritised"), [(False, False), (True, True)])
def test_dqns_gradient_is_that_of_its_loss_and_of_any_that_is_mixed_in(double, prioritised, share, device, monkeypatch):
    settings = [f"dqn.double={double}", f"dqn.prioritised={prioritised}", "dqn.huber_delta=0.8"]
    learner, width = make(Dqn, on_toy("dqn", "Pick", "environment=Acrobot-v1", *settings), device)
    seen, next_seen = torch.randn(2, ROWS, width, device=device)
    rewards, chances, slots = torch.randn(ROWS).to(device), torch.rand(ROWS).to(device), torch.arange(ROWS).to(device)
    learner.replay.add(Transitions(seen, slots % 3, rewards, chances < 0.2, chances, next_seen))
    learner.replay.report_errors(slots, rewards)
    batch, _, weights = learner.replay.sample(learner.settings.batch_size, learner.random.clone_state(), 0.5)
    step = (learner.policy(batch.observations), batch.actions, batch.rewards, batch.done)
    next_q = [learner.target(learner.policy.inputs_of(batch.next_observations))]
    if double:
        next_q.insert(0, learner.policy(batch.next_observations))
    loss = (losses.double_dqn_loss if double else losses.dqn_loss)(*step, *next_q, batch.discounts, 0.8, weights)

    def other():
        return learner.policy(seen).square().mean()

    monkeypatch.setattr(learner.optimiser, "descend", lambda: True)
    torch.testing.assert_close(learner._step(learner._batches(0.5), share and (other(), share))[0], loss)
    assert_gradients_are_those_of(torch.lerp(loss, other(), share or 0.0), learner.optimiser)


def test_batches_that_are_prepared_together_teach_what_they_would_one_by_one(tmp_path, monkeypatch, no_pictures):
    """The target network is copied in the middle of a rollout's updates."""
    recipe = short("cartpole_dqn", "dqn.double=false", "dqn.prioritised=false", "dqn.learning_rate=1e-2")
    together = run_trainer(recipe, tmp_path / "together").run.learner
    monkeypatch.setattr("thrust_rl_ros.learn.algorithms.dqn._ROWS_PREPARED_AT_ONCE", 1)
    alone = run_trainer(recipe, tmp_path / "alone").run.learner
    assert together.optimiser.taken == alone.optimiser.taken > 40
    torch.testing.assert_close(together.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_loss_that_is_not_finite_stops_one_descent_though_its_gradient_is_finite():
    optimiser = Optimiser(torch.nn.Linear(3, 2).parameters(), 0.1, 2.0, ProcessGroup(CPU))
    outcomes = []
    for loss in (1.0, torch.inf, 1.0):
        optimiser.check(torch.tensor(loss))
        outcomes.append(optimiser.descend())
    assert outcomes == [True, False, True]
