"""The parts of `improve`: the adapted network, the trim, the verdict, recorded holds and fine-tuning."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

pytest.importorskip("mujoco.batch")

from support.policies import DEFAULT, contract, network, state
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inference.many_networks import ManyNetworks
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.session import Backend
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.workflows.improve.adaptation import Adaptation, adapted
from thrust_rl_ros.workflows.improve.holds import Holds, draw_commands
from thrust_rl_ros.workflows.improve.recorded import _held
from thrust_rl_ros.workflows.improve.simulation import Loop, Simulation
from thrust_rl_ros.workflows.improve.trim import LARGEST_TRIM, Trim
from thrust_rl_ros.workflows.improve.verdict import compare_holds
from thrust_rl_ros.workflows.improve.walker import load_walker

LIMITS = np.array([[-1, -0.5, -1], [1, 0.5, 1]])
COMMANDS = draw_commands(LIMITS, 40, np.random.default_rng(0))


def encoder_and_memory():
    """Its history is a second input, of doubles and with a time axis, and it has a recurrent state."""
    random = np.random.default_rng(0)
    weights = {
        "a": random.normal(0, 0.3, (9, 3)).astype(np.float32),
        "b": random.normal(0, 0.3, (12, 3)).astype(np.float32),
    }
    nodes = [
        helper.make_node("Cast", ["past"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("MatMul", ["flat", "b"], ["encoded"]),
        helper.make_node("MatMul", ["obs", "a"], ["mixed"]),
        helper.make_node("Sum", ["mixed", "encoded", "h_in"], ["sum"]),
        helper.make_node("Softsign", ["sum"], ["actions"]),
        helper.make_node("Neg", ["actions"], ["h_out"]),
    ]
    inputs = {"past": ([1, 2, 6], TensorProto.DOUBLE), "obs": [1, 9], "h_in": [1, 3]}
    terms = [
        {"term": "command", "scale": [2, 2, 0.25], "input": "obs"},
        {"term": "joint_position", "scale": 3, "input": "obs"},
        {"term": "joint_velocity", "input": "obs"},
        {"term": "joint_position", "name": "earlier", "history_length": 2, "input": "past"},
        {"term": "command", "name": "asked", "history_length": 2, "input": "past"},
    ]
    ports = {"recurrent": [{"input": "h_in", "output": "h_out"}]}
    spec = PolicySpec(**contract(observation=terms, network=ports, action={"scale": 0.5}))
    return network(nodes, inputs, {"actions": [1, 3], "h_out": [1, 3]}, weights), spec


def runner_of(model, spec):
    return PolicyRunner(model, CompiledPolicy(model, spec), Backend.CPU)


def test_the_adapted_policy_is_the_old_one_between_its_corrections():
    (model, spec), random = encoder_and_memory(), np.random.default_rng(1)
    trim = Trim(LIMITS, random.normal(0, 0.05, (32, 3)))
    gains, zeros, offsets = random.uniform(1, 1.5, 3), *random.normal(0, 0.05, (2, 3))
    residual = [
        (random.normal(size=(9, 4)), random.normal(size=4)),
        (random.normal(size=(4, 3)), random.normal(size=3)),
    ]
    adaptation = Adaptation(gains, zeros, offsets, trim, residual)
    once = adapted(model, CompiledPolicy(model, spec), adaptation)
    twice = adapted(
        once[0],
        CompiledPolicy(*once),
        Adaptation(np.ones(3), np.zeros(3), np.zeros(3), Trim(LIMITS, 0 * trim.weights)),
    )
    old, new, again, command = runner_of(model, spec), runner_of(*once), runner_of(*twice), np.array([0.3, -0.2, 0.7])
    for position in DEFAULT + random.normal(0, 0.1, (5, 3)):
        measured, true = state(joint_position=position), state(joint_position=position - zeros)
        expected = old.apply(old.infer(true, command + trim(command)), true)
        for runner in (new, again):
            targets = runner.apply(runner.infer(measured, command), measured)
            change = np.tanh(runner.frame[:9] @ residual[0][0] + residual[0][1]) @ residual[1][0] + residual[1][1]
            assert targets.position == pytest.approx(expected.position + zeros + offsets + 0.5 * change, abs=1e-5)
            assert (targets.kp, targets.kd) == (pytest.approx(20 * gains), pytest.approx(0.5 * gains))
    assert (once[1].stand, once[1].damping_kd) == (spec.default_pose, [0.5] * 3)


def test_many_robots_each_have_their_own_memory():
    (model, spec), random = encoder_and_memory(), np.random.default_rng(2)
    many, runners = ManyNetworks(model, CompiledPolicy(model, spec), 2), [runner_of(model, spec) for _ in range(2)]
    for step in range(6):
        if step == 3:
            many.reset([1])
            runners[1].reset()
        seen = [state(joint_position=random.normal(size=3)) for _ in runners]
        outputs = [
            runner.apply(runner.infer(own, [0.1, 0, 0]), own).action for runner, own in zip(runners, seen, strict=True)
        ]
        assert many.run(np.array([runner.frame for runner in runners]), np.arange(2)) == pytest.approx(
            np.array(outputs)
        )


def test_the_trim_undoes_a_slow_robot_that_veers_and_leaves_a_standing_one_alone():
    def robot(commands):
        moves = np.abs(commands).sum(axis=-1, keepdims=True) > 0.02
        return moves * (commands * [0.7, 0.8, 1] + [0.1, 0, 0] + commands[..., :1] * [0, 0.1, -0.2])

    trim = Trim(LIMITS)
    for _ in range(3):
        trim = trim.corrected(Holds(COMMANDS, robot(COMMANDS + trim(COMMANDS))))
    before, after = (Holds(COMMANDS, robot(COMMANDS + share * trim(COMMANDS))).mean_errors for share in (0, 1))
    assert (after < before / 5).all()
    assert np.abs(trim(np.zeros(3))).max() < 0.005
    for _ in range(20):  # A robot that does not respond must not wind it up.
        trim = trim.corrected(Holds(COMMANDS, 0 * COMMANDS))
    assert (np.abs(trim(COMMANDS)) < 1.25 * LARGEST_TRIM).all()
    assert (np.abs(COMMANDS + trim(COMMANDS)) < 1.4 * LIMITS[1]).all()


def holds(planar, yaw=0.05, falls=0, seed=0):
    velocities = COMMANDS + np.random.default_rng(seed).normal(size=COMMANDS.shape) * [planar, planar, yaw]
    velocities[:falls, 0] = np.nan
    return Holds(COMMANDS, velocities)


@pytest.mark.parametrize(
    ("after", "margins", "objection"),
    [
        (holds(0.04), (1, 1), ""),
        (holds(0.1), (1, 1), "no clear gain"),
        (holds(0.09), (1, 1), "no clear gain"),
        (holds(0.2, yaw=0.001), (1, 1), "no clear gain"),
        (holds(0.04, yaw=0.1), (1, 1), "yaw rate rises"),
        (holds(0.04, falls=4), (1, 1), "it falls in 4 of 200"),
        (holds(0.04), (0.7, 1), "42 ms of added delay, where it bore 60"),
        (holds(0.04), (1, 0.5), "pushes of 1.00 m/s, where it bore 2.00"),
        (holds(np.nan), (1, 1), "too few commands"),
    ],
)
def test_only_a_clear_gain_without_a_loss_is_better(after, margins, objection):
    before = np.tile([0.06, 2.0], (8, 1))
    comparison = compare_holds(holds(0.1, seed=1), after, (before, before * margins))
    assert (comparison.is_better, objection in comparison.verdict) == (not objection, True)


@pytest.mark.parametrize(("falls", "is_better"), [(2, True), (8, True), (18, False)])
def test_a_policy_that_falls_often_must_clearly_fall_less(falls, is_better):
    assert compare_holds(holds(0.1, falls=24, seed=1), holds(0.04, falls=falls)).is_better == is_better


def test_chance_is_never_called_better():
    assert not any(compare_holds(holds(0.2, seed=seed), holds(0.2, seed=seed + 500)).is_better for seed in range(200))


def test_holds_start_after_the_robot_has_settled_and_a_stick_may_tremble():
    commands = np.repeat([[0.0, 0, 0], [0.5, 0, 0], [0, 0.3, 0], [0, 0, 1]], [100, 60, 100, 300], axis=0)
    commands += np.random.default_rng(0).uniform(-0.02, 0.02, commands.shape)
    assert [(rows[0], rows[-1]) for rows in _held(commands, np.arange(560))] == [
        (25, 99),
        (185, 259),
        (285, 422),
        (423, 559),
    ]


def test_fine_tuning_starts_at_the_old_policy_and_learns_against_a_drift():
    pytest.importorskip("torch")
    from thrust_rl_ros.workflows.improve.fine_tuning import _Learner

    class Drift:
        """The reward is highest for a residual that is half of the observation."""

        random, observation = np.random.default_rng(0), np.zeros((32, 1))

        def step(self, residual):
            reward = -np.abs(residual - self.observation / 2)[:, 0] / 20
            self.observation = self.random.uniform(-1, 1, (32, 1))
            return self.observation, reward, np.zeros(32, dtype=bool)

    def residual(seen):
        (first, bias), (last, offset) = learner.layers()
        return (np.tanh(seen @ first + bias) @ last + offset).ravel()

    learner, seen = _Learner(np.linspace(-1, 2, 50)[:, None], 1, 1), np.array([[-0.6], [0.6]])
    assert not residual(seen).any()
    for _ in range(25):
        learner.update(Drift())
    assert residual(seen) == pytest.approx([-0.3, 0.3], abs=0.12)


def test_a_residual_that_was_trained_on_the_quadruped_runs_in_its_file():
    pytest.importorskip("torch")
    from thrust_rl_ros.workflows.calibration.parameters import choose_parameters
    from thrust_rl_ros.workflows.calibration.posterior import Posterior
    from thrust_rl_ros.workflows.improve.compensation import Search, _candidates
    from thrust_rl_ros.workflows.improve.fine_tuning import fine_tune
    from thrust_rl_ros.workflows.improve.reproduction import Reproduction

    walker = load_walker(WALK, QUADRUPED)
    parameters = choose_parameters(walker.robot, np.ones(12))
    posterior = Posterior(
        walker.robot, parameters, np.array([each.start for each in parameters]), 1e-12 * np.eye(len(parameters))
    )
    posterior.values[1] = 0.9  # The motors' strength.
    exact = Reproduction([0, 0], [0, 0], [0, 0], [0, 0], np.zeros((5, 3)).tolist(), 0.004)
    search = Search(walker, Simulation(walker.robot, None, 1), posterior, exact, COMMANDS[0], 4)
    assert {gain for each in _candidates(replace(search, sets_gains=False)) for gain in each.gains} == {1}
    tuned = fine_tune(search, search.unchanged, 2, np.random.default_rng(0))
    physics, commands = [posterior.best], np.array([[[0.5, 0, 0]]])
    old, new = (search.run(each, physics, commands).velocities for each in (search.unchanged, tuned))
    assert 0 < np.abs(new - old).max() < 0.1


def test_a_robot_that_falls_starts_anew_and_leaves_the_others_alone():
    walker = load_walker(WALK, QUADRUPED)
    sound = Physics.of(walker.robot)
    physics = [sound, replace(sound, motor_strength=0.05 * sound.motor_strength)]
    commands = np.tile([0.5, 0.0, 0.5], (2, 1, 1))
    true, seen = (
        Loop(Simulation(walker.robot, walker.legs, 1), walker.policy, physics, as_recorded=each).hold(commands)
        for each in (False, True)
    )
    assert true.fell.ravel().tolist() == [False, True]
    assert true.velocities[0] == pytest.approx(commands[0], abs=0.04)
    assert 0 < np.abs(seen.velocities[0] - true.velocities[0]).max() < 0.06
