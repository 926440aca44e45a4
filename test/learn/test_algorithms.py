"""Each algorithm descends on the public losses, takes any model, and a new one needs one class and one table line."""

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from support.training import on_toy, run_trainer
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.learn import losses
from thrust_rl_ros.learn.algorithms.base import Algorithm, TrainingSetup
from thrust_rl_ros.learn.algorithms.dqn import Dqn
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.algorithms.ppo import Ppo
from thrust_rl_ros.learn.algorithms.registry import ALGORITHMS, Variants
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.models.base import Model
from thrust_rl_ros.learn.recipe import AlgorithmSettings, Recipe
from thrust_rl_ros.learn.runner.evaluation import evaluate
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.learn.storage.replay_buffer import Transitions
from thrust_rl_ros.learn.storage.rollout import Samples, collect
from thrust_rl_ros.utils.validation import validate

ROWS, PRIVILEGED = 200, 2


def make(kind, recipe, device):
    """Returns an algorithm whose weights are far from their start, and the width of its observations."""
    torch.manual_seed(0)
    factory = make_env_factory(recipe)
    width = factory.inputs + PRIVILEGED
    learner = kind(TrainingSetup(recipe, factory, width, ProcessGroup(torch.device(device))))
    for parameter in learner.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return learner, width


@pytest.mark.parametrize("is_warming_up", [False, True])
@pytest.mark.parametrize("environment", ["Acrobot-v1", "Hopper-v5"])
def test_ppos_loss_is_the_textbooks_and_during_the_warm_up_the_critics_alone(environment, is_warming_up, device):
    weights = ["ppo.value_clip=0.3", "ppo.entropy_weight=0.2", "ppo.value_weight=0.7"]
    learner, width = make(Ppo, on_toy("ppo", "Aim", f"environment={environment}", *weights), device)
    learner._is_warming_up, observations = is_warming_up, torch.randn(ROWS, 2, width, device=device)
    outputs, values = learner.policy(observations)[0], learner.critic(observations)[0][..., 0]
    if environment == "Acrobot-v1":
        distribution = Categorical(logits=outputs)
    else:
        distribution = Independent(Normal(outputs, learner.log_std.exp()), 1)
    actions = distribution.sample()
    taken, noise = distribution.log_prob(actions), torch.randn(4, ROWS, 1, device=device)
    old_taken, old_values = taken.detach()[:, :1] + 0.3 * noise[0], values.detach()[:, :1] + 0.4 * noise[1]
    batch = Samples(observations, actions, old_taken, old_values, noise[2], old_values + noise[3])
    expected = 0.7 * losses.ppo_value_loss(values, old_values, batch.returns, 0.3)
    if not is_warming_up:
        expected += losses.ppo_policy_loss(taken, old_taken, batch.advantages) - 0.2 * distribution.entropy().mean()
    loss, parameters = learner._loss(batch).total, list(learner.parameters())
    ours, theirs = (torch.autograd.grad(each, parameters, materialize_grads=True) for each in (loss, expected))
    torch.testing.assert_close((loss, ours), (expected, theirs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("double", "prioritised"), [(False, False), (True, True)])
def test_dqn_steps_on_the_public_loss_mixed_with_any_other(double, prioritised, device, monkeypatch):
    settings = [f"dqn.double={double}", f"dqn.prioritised={prioritised}", "dqn.huber_delta=0.8"]
    learner, width = make(Dqn, on_toy("dqn", "Pick", "environment=Acrobot-v1", *settings), device)
    seen, next_seen = torch.randn(2, ROWS, width, device=device)
    rewards, chances, slots = torch.randn(ROWS).to(device), torch.rand(ROWS).to(device), torch.arange(ROWS).to(device)
    learner.replay.add(Transitions(seen, slots % 3, rewards, chances < 0.2, chances, next_seen))
    learner.replay.report_errors(slots, rewards)
    batch, _, weights = learner.replay.sample(learner.settings.batch_size, learner.random.clone_state(), 0.5)
    step = (learner.policy(batch.observations)[0], batch.actions, batch.rewards, batch.done)
    next_q = [learner.target(learner.policy.inputs_of(batch.next_observations))[0]]
    if double:
        next_q.insert(0, learner.policy(batch.next_observations)[0])
    expected = (losses.double_dqn_loss if double else losses.dqn_loss)(*step, *next_q, batch.discounts, 0.8, weights)
    stepped = []
    monkeypatch.setattr(learner.optimiser, "step", stepped.append)
    learner._step(0.5, torch.tensor(2.0, device=device), 0.25)
    torch.testing.assert_close(stepped, [0.75 * expected + 0.5])


class Gated(Model):
    """No perceptron: a gated linear unit with layer normalisation."""

    def __init__(self, inputs, outputs, shape, output_gain, random):
        super().__init__()
        self.input_size = inputs
        self.network = nn.Sequential(nn.Linear(inputs, 32), nn.GLU(), nn.LayerNorm(16), nn.Linear(16, outputs))

    def forward(self, inputs, state=None):
        return self.network(inputs), None

    @property
    def output_bias(self):
        return self.network[-1].bias


@pytest.mark.parametrize("kind", [Ppo, Dqn])
def test_an_algorithm_learns_with_a_model_that_is_no_perceptron(kind, monkeypatch):
    for module in ("base", "ppo"):
        monkeypatch.setattr(f"thrust_rl_ros.learn.algorithms.{module}.make_model", Gated)
    torch.manual_seed(0)
    name = kind.__name__.lower()
    recipe, group = (
        on_toy(name, "Pick", f"{name}.learning_rate=0.01", f"{name}.discount=0"),
        ProcessGroup(torch.device("cpu")),
    )
    factory = make_env_factory(recipe)
    environments = HostEnv(factory, recipe.num_envs, group.device, seed=0)
    learner = kind(TrainingSetup(recipe, factory, environments.observations.shape[1], group))

    def score():
        return sum(episode.total_reward for episode in evaluate(learner.policy, factory, 50, 0, lambda _: None)) / 50

    before = score()
    for progress in torch.arange(20).div(20).tolist():
        learner.update(
            collect(environments, lambda seen, p=progress: learner.act(seen, p), 32, lambda _: None), progress
        )
    assert before < -2 < -1 < score()  # Each wrong choice of an episode's ten costs 1.


class Reinforce(Algorithm):
    """The policy gradient on each step's own reward."""

    needs_discrete_actions = True

    def __init__(self, setup):
        super().__init__(setup)
        settings, self.random = setup.recipe.learning, seeded(setup.recipe.seed)
        self.policy = setup.make_policy(0.01, self.random)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, self.group)

    def act(self, observations, progress):
        return self.policy(observations)[0].softmax(-1).multinomial(1, generator=self.random)[:, 0]

    def update(self, rollout, progress):
        taken = losses.gather_q(self.policy(rollout.observations)[0].log_softmax(-1), rollout.actions)
        loss = -(taken * (rollout.rewards - rollout.rewards.mean()))[rollout.valid].mean()
        self.optimiser.step(loss)
        self.policy.normaliser.update(rollout.observations[rollout.valid], self.group)
        return {"reinforce_loss": float(loss.detach())}

    @classmethod
    def metrics(cls, recipe):
        return [update_metric("reinforce_loss", "The surrogate, negated.")]


class RecipeWithReinforce(Recipe):
    reinforce: AlgorithmSettings = AlgorithmSettings(learning_rate=0.05, rollout_steps=16)


@pytest.mark.usefixtures("no_pictures")
def test_a_new_algorithm_trains_reports_and_exports(tmp_path, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "reinforce", Variants(Reinforce))
    values = on_toy("ppo", "Pick").model_dump(include={"environment", "network", "validation"})
    trainer = run_trainer(validate(RecipeWithReinforce, values | {"algorithm": "reinforce", "steps": 4096}), tmp_path)
    assert "reinforce_loss" in trainer.registry.values
    policy = Controller.load(trainer.folder.policy, "cpu")
    assert [policy.step(RobotState(extra={"obs": [seen]})).action[0] for seen in (-0.5, 0.5)] == [5, 6]
